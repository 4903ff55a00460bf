/*
 * A small subnet on virtual time, and the last datagram that it delivered to a host.
 *
 *   a (LID 4) -1- left (1) -3- top (2) -1- right (3) -1- b (5)
 *                  '-4----------------------4-'      '-2- c (6, on a 1xSDR cable)
 */
#ifndef VB_TESTS_SUBNET_RIG_H
#define VB_TESTS_SUBNET_RIG_H

#include "subnet/subnet.h"

enum {
	LID_LEFT = 1,
	LID_TOP,
	LID_RIGHT,
	LID_A,
	LID_B,
	LID_C
};

struct subnet_rig {
	struct vb_topology topology;
	struct vb_subnet *subnet;
	struct vb_subnet_port *a, *b, *c;
	unsigned deliveries;
	uint64_t port_guid;
	struct vb_mad_addr from;
	uint8_t mad[VB_MAD_LEN];
};

/* Takes the process's lock, which subnet_rig_close() releases. */
void subnet_rig_open(struct subnet_rig *rig, bool managed);
/* The same for another topology, which must also have adapters called a, b and c. */
void subnet_rig_open_topology(struct subnet_rig *rig, const char *text, bool managed);
void subnet_rig_close(struct subnet_rig *rig);
struct vb_subnet_port *subnet_rig_port(struct subnet_rig *rig, const char *node, unsigned number);
void subnet_rig_set_cable(struct subnet_rig *rig, const char *node, unsigned number, bool plugged);
/* It travels with the next one that is sent, as the datagrams of one round of the hub do. */
void subnet_rig_queue(struct vb_subnet_port *from, uint16_t dlid, const uint8_t mad[VB_MAD_LEN]);
/* Returns how many datagrams were delivered because of this one. */
unsigned subnet_rig_send(struct subnet_rig *rig, struct vb_subnet_port *from, uint16_t dlid,
			 const uint8_t mad[VB_MAD_LEN]);

#endif
