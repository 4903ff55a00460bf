/* How a transport ends requests, and changes a QP's state. */
#ifndef VB_VERBS_COMPLETE_H
#define VB_VERBS_COMPLETE_H

#include "verbs/cq.h"

/* Changes state with no check. Error flushes both queues and SQE the send queue, in order. */
void vb_qp_enter(struct vb_qp *qp, enum ibv_qp_state state);
void vb_qp_raise(struct vb_qp *qp, enum ibv_event_type event);

struct vb_completion *vb_completion_add_in_full(struct vb_qp *qp, struct vb_cq *cq,
						struct vb_queue *queue, bool solicited);

/*
 * The caller fills in the rest of a successful completion, unless the CQ has overrun: then NULL.
 * `queue` is the SRQ's for an XRC target's receive.
 */
VB_INLINE struct ibv_wc *vb_completion_add(struct vb_qp *qp, struct vb_cq *cq,
					   struct vb_queue *queue, uint64_t wr_id, bool solicited)
{
	uint32_t count = vb_cq_count(cq);
	struct vb_completion *completion;

	if (vb_likely(vb_cq_has_plain_room(cq, count) && !vb_lab.verbs))
		completion = vb_cq_add_plainly(cq, count, queue);
	else if (!(completion = vb_completion_add_in_full(qp, cq, queue, solicited)))
		return NULL;
	completion->queue = queue;
	completion->reap_to = queue->done;
	completion->wc = (struct ibv_wc){ .wr_id = wr_id, .qp_num = qp->ibv.qp_num };
	return &completion->wc;
}

/* The send queue: requests from qp->sq.done up to qp->sq.posted are the transport's to do. */

extern const uint8_t vb_completion_opcodes[IBV_WR_SEND_WITH_INV + 1];

/* The oldest request has succeeded. Only a read or an atomic has a byte_len. */
VB_INLINE void vb_send_complete(struct vb_qp *qp)
{
	const struct vb_send *send = vb_send_at(qp, qp->sq.done++);
	struct ibv_wc *wc;

	if (!(send->flags & IBV_SEND_SIGNALED))
		return;
	wc = vb_completion_add(qp, qp->send_cq, &qp->sq, send->wr_id, false);
	if (vb_likely(wc)) {
		wc->opcode = vb_completion_opcodes[send->opcode];
		wc->byte_len = send->opcode - (unsigned)IBV_WR_RDMA_READ <=
					       IBV_WR_ATOMIC_FETCH_AND_ADD - IBV_WR_RDMA_READ
				       ? send->length
				       : 0;
	}
}

/* The same for `count` of them, which is not 0. */
VB_INLINE void vb_sends_complete(struct vb_qp *qp, uint32_t count)
{
	uint32_t last = qp->sq.done + count - 1;

	for (uint32_t index = qp->sq.done;; index++) {
		while (index != last && !(vb_send_at(qp, index)->flags & IBV_SEND_SIGNALED))
			index++;
		qp->sq.done = index;
		vb_send_complete(qp);
		if (index == last)
			return;
	}
}

/* Request `index` keeps `status` and all others are flushed: in SQE for UC and UD, else Error. */
void vb_send_fail(struct vb_qp *qp, uint32_t index, enum ibv_wc_status status);

/* Receiving. */

/* Makes the next receive, from the QP or its SRQ, qp->receiving, unless there is one; or NULL. */
struct vb_recv *vb_recv_take(struct vb_qp *qp);
/* The same for an XRC target, from the SRQ that the packet names. */
struct vb_recv *vb_recv_take_from(struct vb_qp *qp, struct vb_srq *srq);
/* Completes qp->receiving, as vb_completion_add. */
struct ibv_wc *vb_recv_complete(struct vb_qp *qp, bool solicited);
/* qp->receiving keeps `status`, and the QP enters Error. */
void vb_recv_fail(struct vb_qp *qp, enum ibv_wc_status status);

/*
 * A message that comes whole can use the next receive where it lies. Not for XRC, nor while there
 * is a qp->receiving. False if there is none, or if taking it would raise an SRQ's event.
 */
VB_INLINE bool vb_recv_is_ready(const struct vb_qp *qp)
{
	return qp->receives->posted - qp->receives->done > qp->receives->limit;
}

VB_INLINE const struct vb_recv *vb_recv_next(const struct vb_qp *qp)
{
	return vb_queue_at(qp->receives, qp->receives->done);
}

VB_INLINE struct ibv_wc *vb_recv_complete_next(struct vb_qp *qp, const struct vb_recv *next,
					       bool solicited)
{
	struct vb_queue *queue = qp->receives;

	queue->done++;
	if (qp->srq)
		qp->rq.posted = ++qp->rq.done;
	return vb_completion_add(qp, qp->recv_cq, &qp->rq, next->wr_id, solicited);
}

#endif
