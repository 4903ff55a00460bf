/*
 * UDP port 4791 of one interface, shared by a fabric's processes. Each has a socket of its own in
 * one SO_REUSEPORT group, and a filter steers packets by QP number. Slot 0 gets those for QP 1.
 *
 * The kernel numbers a group's sockets in the order of binding, and renumbers them when one
 * closes. So none ever does: a copy of each lies unread in a socket pair, the descriptor store,
 * which the hub and all members hold. Steering goes on whoever dies, and the next hub reads the
 * descriptor store.
 */
#ifndef VB_HUB_PORT_H
#define VB_HUB_PORT_H

#include "hub/internal.h"

enum vb_port_family {
	VB_PORT_IPV4,
	VB_PORT_IPV6,
	VB_PORT_FAMILIES,
};

struct vb_shared_port {
	char interface[IF_NAMESIZE];
	int fd_store[2];
	unsigned int families; /* 1 on a host without IPv6 */
	unsigned int slots;    /* 0 while the port is closed */
	int sockets[VB_PORT_SLOTS][VB_PORT_FAMILIES];
};

/* Binds slot 0; -EADDRINUSE if anybody else has the port. */
int vb_shared_port_open(struct vb_shared_port *port, const char interface[IF_NAMESIZE]);
/* Takes over the port of an earlier hub, and its descriptor store also on failure. */
int vb_shared_port_adopt(struct vb_shared_port *port, const char interface[IF_NAMESIZE],
			 const int fd_store[2]);
/* Binds the slots up to this one. */
int vb_shared_port_extend(struct vb_shared_port *port, unsigned int slot);
void vb_shared_port_close(struct vb_shared_port *port);

#endif
