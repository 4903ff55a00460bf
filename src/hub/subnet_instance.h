/*
 * The hub's one subnet: built from the first user's topology, and dropped with its last user, so
 * that what a run finds never depends on how long an idle hub lingers.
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
	unsigned users;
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

/* Takes over a user, and the pidfd, and releases both when that process ends. */
void vb_hub_subnet_hold(int pidfd);
/* Releases the holds of ended processes now, or with `all` every hold. */
void vb_hub_subnet_reap(bool all);

#endif
