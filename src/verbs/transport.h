/* What a transport gives the verbs core. complete.h and access.h have what the core does for it. */
#ifndef VB_VERBS_TRANSPORT_H
#define VB_VERBS_TRANSPORT_H

#include <sys/uio.h>

#include "base/loop.h"
#include "verbs/access.h"
#include "verbs/complete.h"

struct vb_qp_peer {
	const char *link; /* "shm", "udp" or "tcp"; NULL while it has none */
	bool connected;	  /* the rest is known */
	uint8_t gid[VB_GID_LEN];
	uint16_t lid, port;
};

/* Set `passed.run` and zero the rest. */
struct vb_fence {
	struct vb_work passed;
	struct vb_list node;
	int status;
};

static inline void vb_fence_cancel(struct vb_fence *fence)
{
	vb_list_remove(&fence->node);
	vb_work_cancel(&fence->passed);
}

/*
 * Callbacks marked "optional" may be NULL. None is called for an inherited QP.
 * Those for a QP have its shard's lock. Only qp_changed and the two for posting may lack the
 * control lock.
 */
struct vb_transport {
	size_t qp_size;		  /* of the struct that starts with a vb_qp; it arrives zeroed */
	uint32_t qp_types;	  /* one bit for each enum ibv_qp_type */
	uint32_t missing_opcodes; /* one bit for each enum ibv_wr_opcode that RC lacks here */
	/* Which attributes each change of state takes: vb_ib_transition or vb_iwarp_transition. */
	bool (*transition_allowed)(enum ibv_qp_type type, enum ibv_qp_state from,
				   enum ibv_qp_state to, int mask);

	/* Sets qp->ibv.qp_num, to a number that is not 0. */
	int (*qp_create)(struct vb_qp *qp);
	/* The queues are still there, and nothing is flushed. */
	void (*qp_destroy)(struct vb_qp *qp);
	/*
	 * Optional. Before a modify, sets up the link that it will need, and may release the lock.
	 * Returns a shortage; or 1 if it did release the lock, so that the QP may be gone; or 0.
	 */
	int (*qp_await_link)(const struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
	/*
	 * Optional. Gives sends that an adapter would have delivered by now a moment to leave: at
	 * least those of `context`, or with NULL all. May release the lock.
	 */
	void (*await_sends)(struct vb_device *device, const struct vb_context *context);
	/* Optional, for RoCE. Refuses a unicast GID that is sure not to answer. */
	int (*resolve)(struct vb_device *port, const uint8_t gid[VB_GID_LEN]);
	/* Optional. The last chance to refuse a modify that the core found valid. */
	int (*qp_prepare)(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
	/*
	 * The state or the attributes in `mask` have changed, for whatever reason: also from within
	 * the transport's own calls below, with mask 0. On entering Error, SQE or Reset it comes
	 * before the requests are flushed or discarded, and must not complete any itself.
	 */
	void (*qp_changed)(struct vb_qp *qp, enum ibv_qp_state from, int mask);
	/* Optional. Fills in what moves by itself: sequence numbers, sq_draining. */
	void (*qp_query)(struct vb_qp *qp, struct ibv_qp_attr *attr);
	/* Optional. Fills in what it knows of a zeroed `peer`. */
	void (*qp_peer)(struct vb_qp *qp, struct vb_qp_peer *peer);

	/*
	 * Both have the control lock, and those of both shards. The first is optional, and
	 * may refuse a move, or answer -EINPROGRESS while it gets ready; going home is not asked.
	 */
	int (*qp_prepare_move)(struct vb_qp *qp, struct vb_shard *to);
	void (*qp_moved)(struct vb_qp *qp, struct vb_shard *from);

	/* qp->sq.posted has grown. Only in RTS and SQD. */
	void (*send_posted)(struct vb_qp *qp);
	/* Optional. The QP's own receive queue is no longer empty. */
	void (*recv_posted)(struct vb_qp *qp);

	/* For XRC. Proposes a number for a new SRQ, another each time. */
	int (*srq_number)(struct vb_device *device, uint32_t *number);
	/* Optional, for UD. The core has checked the address and dropped repeats. */
	int (*attach)(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
	void (*detach)(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
	/*
	 * Optional. False if every attachment is in force. Otherwise the fence passes once they
	 * are, or with the status of one that failed.
	 */
	bool (*fence_attachments)(struct vb_device *device, struct vb_fence *fence);
	/* Optional. Returns once no other process can still be acting on the entry's old grant. */
	void (*key_revoked)(struct vb_device *device, const struct vb_key *entry);
	/* Optional. The program opens the device, or a forked child uses it. May release the lock.
	 */
	int (*open)(struct vb_device *device);
	/* Optional. Brings the port up to date, whether the device is open or not. */
	void (*refresh)(struct vb_device *device);
	/* Optional. Its last user has gone: close every descriptor. It may be opened again. */
	void (*close)(struct vb_device *device);
};

/* A forked child opens the device for itself, before it makes something that has a number. */
static inline int vb_device_reopen(struct vb_device *device)
{
	int err = 0;

	vb_device_for_each_port(port, device)
		if (!err && port->transport->open)
			err = port->transport->open(port);
	return err;
}

bool vb_ib_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
		      int mask);
bool vb_iwarp_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
			 int mask);

/* Carries out a local request: once, in order, under the control lock. The caller completes it. */
enum ibv_wc_status vb_send_run_local(struct vb_qp *qp, const struct vb_send *send);

/* This process's XRC SRQ of that number in the QP's domain, or NULL. */
struct vb_srq *vb_xrc_find_srq(const struct vb_qp *qp, uint32_t srqn);

#endif
