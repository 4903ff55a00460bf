/*
 * XRC requests for a shared receive queue that is in another process than the target QP.
 *
 * The target relays such requests to the SRQ's process, where a proxy QP carries them out and
 * answers the requester itself. Only one of them may advance the PSN at a time. So the target lends
 * its sequence for a run of requests to one SRQ, and holds back those for any other until the
 * proxy has reported on the whole run. Either message may be lost or repeated.
 *
 * Both ends are on one host, so after a BTH with a vendor's opcode come plain structs.
 */
#ifndef VB_IB_XRC_H
#define VB_IB_XRC_H

#include "ib/qp.h"

enum {
	VB_OP_XRC_RELAY = 0xc0, /* a vb_xrc_context, then a request; with none, it asks to report */
	VB_OP_XRC_REPORT = 0xc1, /* a vb_xrc_progress */
};

struct vb_xrc_progress {
	uint64_t relayed; /* numbers the target's requests, from a random start */
	uint32_t expected_psn;
	uint32_t msn;
	uint32_t nak_standing;
	uint32_t refusal;
};

struct vb_xrc_context {
	struct vb_xrc_progress start; /* of the run */
	uint64_t relayed;
	uint64_t domain_device, domain_inode;
	uint32_t connection; /* random; differs when the target is connected anew */
	uint32_t target_qpn, requester_qpn;
	uint32_t payload_size;
	uint8_t path[VB_IB_PATH_LEN];
	uint8_t pkey_index, access, max_dest_rd_atomic, min_rnr_timer;
};

/* xrc_relay.c: the target's side. */

/* Takes a request that has reached a target QP. */
void vb_xrc_receive(struct vb_ib_qp *qp, struct vb_inbound *packet);
void vb_xrc_take_report(struct vb_ib_port *port, uint32_t qpn, const uint8_t *body, size_t len);
/* The target has sent what it could, so held requests may be free to go. */
void vb_xrc_relay_resume(struct vb_ib_qp *qp);
void vb_xrc_relay_stop(struct vb_ib_qp *qp);

/*
 * Room for a message to the process that owns a QP or SRQ number, on the way that `qp` would take
 * to its own port; vb_xrc_message_end sends it. Fails with -EAGAIN if it may succeed later.
 */
int vb_xrc_message_begin(struct vb_ib_qp *qp, uint8_t opcode, uint32_t number, size_t len,
			 struct vb_link **link, uint8_t **body);
void vb_xrc_message_end(struct vb_link *link, size_t len);

/* xrc_proxy.c */

void vb_xrc_take_relayed(struct vb_ib_port *port, uint32_t srqn, const uint8_t *body, size_t len);
void vb_xrc_report(struct vb_ib_qp *qp);
void vb_xrc_free_proxies(struct vb_ib_port *port);

static inline bool vb_xrc_is_proxy(const struct vb_ib_qp *qp)
{
	return !qp->base.object.context;
}

#endif
