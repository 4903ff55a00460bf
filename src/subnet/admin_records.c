/* Node, PortInfo and Link records. */
#include "subnet/admin.h"
#include "subnet/agent.h"
#include "wire/sa_records.h"

#include <string.h>

#define BODY(field) VB_FIELD_AT(VB_RECORD_BODY, field)

/*
 * A query's component mask has a bit for each field of the record, reserved ones included, so
 * the fields' widths in bits say all that matching needs.
 */
static const uint16_t node_widths[] = { 16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512, 0 };
static const uint16_t link_widths[] = { 16, 8, 8, 16, 0 };
static const uint16_t port_widths[] = {
	16, 8,	8, 64, 64, 16, 16, 32, 16, 16, 8,  8, 8,  8,  4, 4, 4, 4, 2, 3,
	3,  4,	4, 4,  4,  4,  4,  8,  8,  8,  4,  4, 3,  5,  4, 1, 1, 1, 1, 16,
	16, 16, 8, 1,  2,  5,  3,  5,  4,  4,  16, 8, 24, 16, 4, 4, 3, 5, 0,
};

enum {
	LID_COMPONENT = 1 << 0,
	CAPABILITIES_COMPONENT = 1 << 7,
	TO_LID_COMPONENT = 1 << 3
};

static bool matches(const uint8_t *record, const uint8_t *wanted, const uint16_t *widths,
		    uint64_t components)
{
	for (unsigned offset = 0; *widths && components; offset += *widths++, components >>= 1) {
		unsigned field = VB_FIELD(offset, *widths);

		if (!(components & 1))
			continue;
		if (*widths > 64
			    ? memcmp(record + offset / 8, wanted + offset / 8, *widths / 8) != 0
			    : vb_field_get(record, field) != vb_field_get(wanted, field))
			return false;
	}
	return true;
}

/* A port answers to each of its LIDs, though its records show the first. */
static bool at_wanted_lid(const struct vb_query *query, struct vb_subnet_port *port,
			  uint64_t component, unsigned field)
{
	if (!(query->components & component))
		return vb_query_sees(query, port);
	return vb_query_find_lid(query, vb_field_get(query->wanted, field)) == vb_end_port(port);
}

static struct vb_subnet_port *next_candidate(const struct vb_query *query,
					     struct vb_subnet_port *port)
{
	do
		port = vb_subnet_next_port(query->manager->subnet, port);
	while (port && !at_wanted_lid(query, port, LID_COMPONENT, VB_RECORD_LID));
	return port;
}

int vb_query_nodes(struct vb_query *query)
{
	for (struct vb_subnet_port *port = NULL; (port = next_candidate(query, port));) {
		uint8_t record[VB_NODE_RECORD_LEN] = { 0 };

		if (port != vb_end_port(port))
			continue;
		vb_field_set(record, VB_RECORD_LID, vb_port_lid(port));
		vb_node_info_encode(port, record + VB_RECORD_BODY);
		vb_node_description_encode(port->node, record + VB_NODE_RECORD_DESCRIPTION);
		if (matches(record, query->wanted, node_widths, query->components & ~LID_COMPONENT))
			vb_query_add(query, record);
	}
	return 0;
}

int vb_query_ports(struct vb_query *query)
{
	uint64_t components = query->components & ~LID_COMPONENT;
	uint64_t needed = 0;

	if ((query->modifier & VB_SA_MATCH_CAPABILITIES) && (components & CAPABILITIES_COMPONENT)) {
		needed = vb_field_get(query->wanted, BODY(VB_PI_CAPABILITIES));
		components &= ~CAPABILITIES_COMPONENT;
	}
	for (struct vb_subnet_port *port = NULL; (port = next_candidate(query, port));) {
		uint8_t record[VB_PORT_INFO_RECORD_LEN] = { 0 };

		vb_field_set(record, VB_RECORD_LID, vb_port_lid(vb_end_port(port)));
		vb_field_set(record, VB_RECORD_PORT, port->number);
		memcpy(record + VB_RECORD_BODY, port->info, sizeof(port->info));
		vb_field_set(record, BODY(VB_PI_MKEY), 0);
		vb_field_set(record, BODY(VB_PI_LOCAL_PORT), port->number);
		if (!(needed & ~vb_port_get(port, VB_PI_CAPABILITIES)) &&
		    matches(record, query->wanted, port_widths, components))
			vb_query_add(query, record);
	}
	return 0;
}

int vb_query_links(struct vb_query *query)
{
	uint64_t components = query->components & ~(LID_COMPONENT | TO_LID_COMPONENT);

	for (struct vb_subnet_port *port = NULL; (port = next_candidate(query, port));) {
		uint8_t record[VB_LINK_RECORD_LEN] = { 0 };

		if (!port->peer || !vb_port_is_up(port) ||
		    !at_wanted_lid(query, port->peer, TO_LID_COMPONENT, VB_LINK_RECORD_TO_LID))
			continue;
		vb_field_set(record, VB_RECORD_LID, vb_port_lid(vb_end_port(port)));
		vb_field_set(record, VB_RECORD_PORT, port->number);
		vb_field_set(record, VB_LINK_RECORD_TO_PORT, port->peer->number);
		vb_field_set(record, VB_LINK_RECORD_TO_LID, vb_port_lid(vb_end_port(port->peer)));
		if (matches(record, query->wanted, link_widths, components))
			vb_query_add(query, record);
	}
	return 0;
}
