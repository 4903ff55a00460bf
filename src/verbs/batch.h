/* The ibv_wr_* calls, which build a chain of requests and post it whole or not at all. */
#ifndef VB_VERBS_BATCH_H
#define VB_VERBS_BATCH_H

#include "base/batch_lock.h"
#include "verbs/post.h"

struct vb_batch {
	struct vb_batch_lock lock; /* not needed in a thread domain */
	int err;
	uint32_t opcodes; /* that the QP was created with */
	size_t stride;
	struct vb_send *last;
	/* One more than the send queue holds: requests beyond it all land in that spare. */
	uint8_t *next, *spare;
	_Alignas(struct vb_send) uint8_t slots[];
};

/*
 * Sets qp->batch, a single allocation, and all of qp->ex's calls but wr_complete. The calls run
 * without a loop's lock.
 */
int vb_batch_create(struct vb_qp *qp, uint32_t opcodes);

VB_INLINE void vb_batch_copy(struct vb_send *to, const struct vb_send *from)
{
	size_t size = from->flags & IBV_SEND_INLINE ? from->length
						    : from->num_sge * sizeof(struct ibv_sge);

	memcpy(to, from, sizeof(*to) + sizeof(struct ibv_sge));
	if (vb_unlikely(size > sizeof(struct ibv_sge)))
		memcpy(to->sge, from->sge, size);
}

/* Posts what was built, under the QP's lock. */
int vb_batch_post(struct vb_qp *qp);

/* As vb_qp_post_send_plainly. */
VB_INLINE bool vb_batch_post_plainly(struct vb_qp *qp)
{
	const struct vb_batch *batch = qp->batch;
	const struct vb_send *built = (const void *)batch->slots;

	if (vb_unlikely(batch->err || batch->next != batch->slots + batch->stride ||
			!(qp->plain_opcodes >> built->opcode & 1) || !vb_qp_can_send_plainly(qp)))
		return false;

	struct vb_send *send = vb_send_at(qp, qp->sq.posted);

	vb_batch_copy(send, built);
	if (qp->ibv.qp_type == IBV_QPT_UD && !vb_send_finish_datagram(qp, send))
		return false;
	vb_qp_post_next(qp);
	return true;
}

#endif
