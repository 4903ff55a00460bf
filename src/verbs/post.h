/* Checking work requests and copying them into a QP's queues. */
#ifndef VB_VERBS_POST_H
#define VB_VERBS_POST_H

#include <string.h>

#include "verbs/queue.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

#define VB_SEND_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)
/* In a request's flags, once it has an address handle. */
#define VB_SEND_ADDRESSED 0x80
#define VB_USE_OWN_QKEY 0x80000000U

#define VB_BAD_BIND "the bind lacks a region, or a window of the right type"
#define VB_TOO_MUCH_INLINE "the inline data is more than its max_inline_data"

/* The steps of making a struct vb_send, which ibv_post_send and the ibv_wr_* calls share. */

VB_INLINE bool vb_opcode_is_in(uint32_t opcodes, uint32_t opcode)
{
	return opcode <= IBV_WR_SEND_WITH_INV && opcodes >> opcode & 1;
}

VB_INLINE void vb_send_begin(const struct vb_qp *qp, struct vb_send *send, uint64_t wr_id,
			     uint32_t opcode, uint32_t flags)
{
	send->wr_id = wr_id;
	send->opcode = (uint8_t)opcode;
	send->flags = (uint8_t)(flags | qp->forced_flags);
	send->status = IBV_WC_SUCCESS;
	send->num_sge = 0;
	send->length = 0;
}

VB_INLINE void vb_send_set_elements(const struct vb_qp *qp, struct vb_send *send,
				    const struct ibv_sge *list, uint32_t count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++) {
		send->sge[i] = list[i];
		length += list[i].length;
	}
	send->num_sge = (uint8_t)count;
	send->length = (uint32_t)length;
	if (vb_unlikely(length > qp->device->port.attr.max_msg_sz)) {
		send->status = IBV_WC_LOC_LEN_ERR;
		send->length = 0;
	}
}

/* False if there is no room. */
VB_INLINE bool vb_send_add_inline(const struct vb_qp *qp, struct vb_send *send, const void *bytes,
				  size_t length)
{
	uint32_t offset = send->length;

	if (vb_unlikely(length > qp->max_inline_data - offset))
		return false;
	send->length += (uint32_t)length;
	if (length)
		memcpy((uint8_t *)send->sge + offset, bytes, length);
	return true;
}

VB_INLINE void vb_send_set_destination(const struct vb_qp *qp, struct vb_send *send,
				       struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (vb_unlikely(!ah))
		return;
	if (vb_unlikely(vb_ah_of(ah)->pd != qp->pd))
		send->status = IBV_WC_LOC_QP_OP_ERR;
	send->flags |= VB_SEND_ADDRESSED;
	send->ud.address = vb_ah_of(ah)->attr;
	send->ud.qpn = qpn & VB_QPN_MASK;
	send->ud.qkey = qkey;
}

VB_INLINE bool vb_send_finish_datagram(const struct vb_qp *qp, struct vb_send *send)
{
	if (vb_unlikely(send->ud.qkey & VB_USE_OWN_QKEY))
		send->ud.qkey = qp->attr.qkey;
	return send->flags & VB_SEND_ADDRESSED;
}

/* False unless the window is of that type. */
bool vb_send_set_bind(struct vb_send *send, const struct ibv_mw *mw, enum ibv_mw_type type,
		      uint32_t rkey, const struct ibv_mw_bind_info *info);
/* The last step, and the only one under the lock. False to refuse it. */
bool vb_send_finish(const struct vb_qp *qp, struct vb_send *send);

VB_INLINE bool vb_send_copy_data(const struct vb_qp *qp, struct vb_send *send,
				 const struct ibv_sge *list, uint32_t count, bool is_inline)
{
	if (!is_inline) {
		vb_send_set_elements(qp, send, list, count);
		return true;
	}
	for (const struct ibv_sge *sge = list; count--; sge++)
		if (!vb_send_add_inline(qp, send, vb_pointer(sge->addr), sge->length))
			return false;
	return true;
}

/* All of a work request but its data, and the operands of an atomic or a bind. */
VB_INLINE bool vb_send_copy_fields(const struct vb_qp *qp, struct vb_send *send,
				   const struct ibv_send_wr *wr)
{
	send->imm_data = wr->imm_data;
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		vb_send_begin(qp, send, wr->wr_id, wr->opcode, wr->send_flags);
		vb_send_set_destination(qp, send, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					wr->wr.ud.remote_qkey);
		return vb_send_finish_datagram(qp, send);
	}
	send->remote_srqn = wr->qp_type.xrc.remote_srqn;
	send->remote.address = wr->wr.rdma.remote_addr;
	send->remote.rkey = wr->wr.rdma.rkey;
	vb_send_begin(qp, send, wr->wr_id, wr->opcode, wr->send_flags);
	return true;
}

/* Why the slot with this index cannot be used, or 0. */
int vb_send_slot_refusal(const struct vb_qp *qp, uint32_t index);
/* Posts the slots up to `end`. */
void vb_sends_post(struct vb_qp *qp, uint32_t end, int refusal);

/* Each of these posts requests until one is refused, which it leaves in `*bad_wr`, if any. */
int vb_qp_post_send(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int vb_qp_post_recv(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int vb_srq_post(struct vb_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int vb_qp_post_type_1_bind(struct vb_qp *qp, const struct ibv_mw *mw, uint32_t rkey,
			   const struct ibv_mw_bind *bind);

/*
 * Most calls post one request, with one element, to a queue that has room. These do that, with no
 * observer. If they return false nothing has changed, and it is for the calls above.
 */

VB_INLINE bool vb_qp_can_send_plainly(const struct vb_qp *qp)
{
	return qp->state == IBV_QPS_RTS && qp->sq.posted - qp->sq.reaped < qp->sq.capacity;
}

/* The request in the next slot is complete. */
VB_INLINE void vb_qp_post_next(struct vb_qp *qp)
{
	qp->sq.posted++;
	qp->send_posted(qp);
}

VB_INLINE bool vb_qp_post_send_plainly(struct vb_qp *qp, const struct ibv_send_wr *wr,
				       bool is_inline)
{
	if (vb_unlikely(wr->next || wr->num_sge != 1 || wr->send_flags & ~VB_SEND_FLAGS ||
			!vb_opcode_is_in(qp->plain_opcodes, wr->opcode) ||
			!vb_qp_can_send_plainly(qp)))
		return false;

	struct vb_send *send = vb_send_at(qp, qp->sq.posted);

	if (!vb_send_copy_fields(qp, send, wr) ||
	    !vb_send_copy_data(qp, send, wr->sg_list, 1, is_inline))
		return false;
	vb_qp_post_next(qp);
	return true;
}

/* A queue that has room takes at least one element. */
VB_INLINE bool vb_queue_post_plainly(struct vb_queue *queue, const struct ibv_recv_wr *wr)
{
	uint32_t posted = queue->posted;

	if (vb_unlikely(!wr || wr->next || (uint32_t)wr->num_sge > 1 ||
			posted - queue->reaped >= queue->capacity))
		return false;

	struct vb_recv *recv = vb_queue_at(queue, posted);

	recv->num_sge = (uint32_t)wr->num_sge;
	recv->sge[0] = vb_likely(wr->num_sge) ? wr->sg_list[0] : (struct ibv_sge){ 0 };
	recv->length = recv->sge[0].length;
	recv->wr_id = wr->wr_id;
	queue->posted = posted + 1;
	return true;
}

VB_INLINE bool vb_qp_post_recv_plainly(struct vb_qp *qp, const struct ibv_recv_wr *wr)
{
	return qp->takes_receives && vb_queue_post_plainly(&qp->rq, wr);
}

VB_INLINE bool vb_srq_post_plainly(struct vb_srq *srq, const struct ibv_recv_wr *wr)
{
	return vb_queue_post_plainly(&srq->queue, wr);
}

#endif
