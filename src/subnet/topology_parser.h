/* What the two passes over a topology share: reading its lines, then plugging its cables. */
#ifndef VB_SUBNET_TOPOLOGY_PARSER_H
#define VB_SUBNET_TOPOLOGY_PARSER_H

#include "subnet/topology.h"

/* One port line. The node that it names may not have been read yet. */
struct vb_cable_end {
	struct vb_topology_port *port;
	const char *remote_id;
	uint64_t remote_number;
	uint64_t remote_guid; /* or 0 */
	uint32_t line;
};

/* Plugs the cables, fills in what the file left out, and checks the whole. */
int vb_topology_connect(struct vb_topology *topology, const struct vb_cable_end *ends,
			size_t end_count, struct vb_topology_error *error);

#endif
