/* What a process's MAD port and connection manager say to the hub, as VB_SERVICE_CM. */
#ifndef VB_CM_PROTOCOL_H
#define VB_CM_PROTOCOL_H

#include "cm/cm.h"

enum vb_cm_hub_type {
	VB_CM_HUB_DATAGRAM,	 /* vb_cm_datagram, in both directions */
	VB_CM_HUB_HELLO,	 /* vb_cm_hello, and the connection table, if any */
	VB_CM_HUB_CLAIM_AGENT,	 /* vb_cm_agent_claim */
	VB_CM_HUB_RELEASE_AGENT, /* vb_cm_agent_claim */
	VB_CM_HUB_BIND,		 /* vb_cm_binding; the status is the port, if the hub chose it */
	VB_CM_HUB_UNBIND,	 /* vb_cm_binding, with port 0 if the choice never arrived */
	VB_CM_HUB_LEND_PORTS,	 /* vb_cm_set of the blocks still in use; the status is a block */
	VB_CM_HUB_LOCATE, /* vb_cm_target; the reply is the listener's GID, if there is one */
	VB_CM_HUB_PROBE,  /* uint16_t port; the status is 1 if something listens there */
	VB_CM_HUB_HOLD_MEMBERSHIP, /* vb_cm_membership */
	VB_CM_HUB_DROP_MEMBERSHIP, /* vb_cm_membership */
	VB_CM_HUB_LOOK_FOR,	   /* vb_cm_set of an earlier hub's members */
	VB_CM_HUB_GONE,		   /* from the hub: uint32_t, one of those that is dead */
	VB_CM_HUB_RENEW,	   /* vb_cm_binding; no call, and it comes back if it is refused */
	VB_CM_HUB_KEEP_PORTS,	   /* vb_cm_set of the blocks that an earlier hub lent */
	/*
	 * Datagrams that find the socket full go in a batch at the end of the connection table's
	 * file, which the hub reads as it grows. Each batch is followed by an empty slot. Neither
	 * has a body.
	 */
	VB_CM_HUB_BATCH_BEGINS,
	VB_CM_HUB_BATCH_ENDS,
	VB_CM_HUB_TYPE_COUNT
};

struct vb_cm_hello {
	uint64_t net_namespace, pid_namespace; /* inode numbers */
	uint64_t batch_offset;		       /* of the present or next batch */
	uint32_t pid;
	uint32_t adapter; /* its index among the process's of its kind */
};

struct vb_cm_datagram {
	struct vb_mad_addr peer;
	uint32_t qpn; /* at the process's own end */
	uint8_t mad[VB_MAD_LEN];
};

struct vb_cm_agent_claim {
	struct vb_mad_filter filter;
	uint32_t id;
	uint32_t reserved;
};

/* The member that a response, or a message of a known connection, is for; otherwise 0. */
uint32_t vb_cm_addressee(const uint8_t mad[VB_MAD_LEN]);

/* Where a RoCE datagram that was sent to `to` comes from, in its receiver's eyes. */
struct vb_mad_addr vb_cm_sender_of(const struct vb_mad_addr *to);

#endif
