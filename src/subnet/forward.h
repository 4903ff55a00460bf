/* Where the forwarding tables lead. */
#ifndef VB_SUBNET_FORWARD_H
#define VB_SUBNET_FORWARD_H

#include "subnet/model.h"

/* In place of a P_Key: an SMP, which ignores partitions and crosses links that are only in Init. */
#define VB_UNPARTITIONED (-1)

struct vb_trail {
	unsigned hops;
	struct vb_subnet_port *exits[VB_SMP_MAX_HOPS + 1];
	struct vb_subnet_port *last; /* where the packet last came in, or else started */
	/* The counter of `blame` that a loss raises, if the port is set. */
	struct vb_subnet_port *blame;
	enum vb_counter fault;
};

/* Follows a packet from an end port. Returns the end port that takes it, or NULL. */
struct vb_subnet_port *vb_trail_follow(struct vb_trail *trail, struct vb_subnet_port *from,
				       uint16_t dlid, int pkey);
/* `bytes` runs from the routing header to the invariant CRC. */
void vb_trail_count(const struct vb_trail *trail, uint64_t packets, uint64_t bytes);
void vb_hop_count(struct vb_subnet_port *exit, bool multicast, uint64_t packets, uint64_t bytes);

/* The index of the port's P_Key that admits a packet with `pkey`, or -1. */
int vb_port_match_pkey(const struct vb_subnet_port *port, uint16_t pkey);

#endif
