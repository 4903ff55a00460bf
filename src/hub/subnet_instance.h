/*
 * The hub's one subnet: built from the first user's topology, and dropped with its last user. One
 * that was loaded onto a named fabric is kept a little longer, for runs that bring no topology.
 */
#ifndef VB_HUB_SUBNET_INSTANCE_H
#define VB_HUB_SUBNET_INSTANCE_H

#include "subnet/protocol.h"

struct vb_subnet_instance {
	struct vb_subnet *subnet; /* NULL while there is none */
	struct vb_topology topology;
	uint64_t digest;
	const void *file;
	size_t file_len;
	int file_fd;
	uint32_t described_nodes; /* without the spare adapters */
	uint32_t spares_in_use;	  /* by node index */
	unsigned users;
	bool had_manager; /* a program, such as opensm */
	bool keep;
	bool recabled; /* since its last user left */
};

extern struct vb_subnet_instance vb_hub_subnet;

/*
 * Builds the subnet, or checks the request against the one there is, and adds a user. `file_fd`
 * is -1 without a file, and stays the caller's. Returns the port asked for, or NULL and the cause.
 */
const struct vb_topology_port *vb_hub_subnet_acquire(const struct vb_subnet_request *request,
						     int file_fd, const struct vb_subnet_ops *ops,
						     struct vb_topology_error *error);
void vb_hub_subnet_release(void);
/* Tells that a cable was moved, which the next run expects to see. */
void vb_hub_subnet_recabled(void);

/* Takes over a user, and the pidfd, and releases both when that process ends. */
void vb_hub_subnet_hold(int pidfd);
/* Releases the holds of ended processes now. */
void vb_hub_subnet_reap(void);
/* Releases every hold, and drops a subnet that was only kept. */
void vb_hub_subnet_stop(void);

#endif
