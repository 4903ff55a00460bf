/* Checking work requests and copying them into a QP's queues. */
#include <string.h>

#include "observe/observe.h"
#include "verbs/queue.h"
#include "verbs/transport.h"

#define CARRY_DATA                                                                                 \
	(VB_OPCODE(SEND) | VB_OPCODE(SEND_WITH_IMM) | VB_OPCODE(SEND_WITH_INV) |                   \
	 VB_OPCODE(RDMA_WRITE) | VB_OPCODE(RDMA_WRITE_WITH_IMM))
#define KNOWN_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)
#define ATOMIC_LENGTH 8
#define USE_OWN_QKEY 0x80000000U

enum posting {
	UP_TO_FIRST_REFUSAL,
	ALL_OR_NONE,
	TYPE_1_BIND, /* which only ibv_bind_mw may post */
};

static int copy_inline(const struct vb_qp *qp, struct vb_send *send, const struct ibv_send_wr *wr)
{
	uint32_t room = qp->attr.cap.max_inline_data;

	if (!(1U << wr->opcode & CARRY_DATA))
		return -EINVAL;
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (sge->length > room - send->length)
			return -EINVAL;
		if (sge->length)
			memcpy((uint8_t *)send->sge + send->length, vb_pointer(sge->addr),
			       sge->length);
		send->length += sge->length;
	}
	return 0;
}

static void copy_elements(const struct vb_qp *qp, struct vb_send *send,
			  const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++) {
		send->sge[i] = wr->sg_list[i];
		length += wr->sg_list[i].length;
	}
	send->num_sge = (uint8_t)wr->num_sge;
	if (vb_unlikely(length > qp->device->port.attr.max_msg_sz))
		send->status = IBV_WC_LOC_LEN_ERR;
	else
		send->length = (uint32_t)length;
}

static int copy_bind(struct vb_send *send, const struct ibv_send_wr *wr, enum posting posting)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	const struct ibv_mw *mw = wr->bind_mw.mw;

	if (!mw || (mw->type == IBV_MW_TYPE_1) != (posting == TYPE_1_BIND) ||
	    (info->length && !info->mr))
		return -EINVAL;
	send->bind.window_key = mw->rkey;
	send->bind.new_key = wr->bind_mw.rkey;
	send->bind.region_key = info->mr ? info->mr->lkey : 0;
	send->bind.access = info->mw_access_flags;
	send->bind.iova = info->addr;
	send->bind.length = info->length;
	return 0;
}

static int copy_destination(const struct vb_qp *qp, struct vb_send *send,
			    const struct ibv_send_wr *wr)
{
	const struct vb_ah *ah;

	if (!wr->wr.ud.ah)
		return -EINVAL;
	ah = vb_ah_of(wr->wr.ud.ah);
	if (ah->pd != qp->pd)
		send->status = IBV_WC_LOC_QP_OP_ERR;
	send->ud.address = ah->attr;
	send->ud.qpn = wr->wr.ud.remote_qpn & VB_QPN_MASK;
	send->ud.qkey =
		wr->wr.ud.remote_qkey & USE_OWN_QKEY ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	return 0;
}

static void copy_atomic(struct vb_send *send, const struct ibv_send_wr *wr)
{
	if (send->length < ATOMIC_LENGTH)
		send->status = IBV_WC_LOC_LEN_ERR;
	else
		send->length = ATOMIC_LENGTH;
	send->remote.address = wr->wr.atomic.remote_addr;
	send->remote.rkey = wr->wr.atomic.rkey;
	send->remote.compare_add = wr->wr.atomic.compare_add;
	send->remote.swap = wr->wr.atomic.swap;
}

static inline int fill(const struct vb_qp *qp, struct vb_send *send, const struct ibv_send_wr *wr,
		       enum posting posting)
{
	if (vb_unlikely((uint32_t)wr->opcode > IBV_WR_SEND_WITH_INV ||
			!(qp->opcodes & 1U << wr->opcode) || wr->send_flags & ~KNOWN_FLAGS))
		return -EINVAL;
	send->wr_id = wr->wr_id;
	send->opcode = (uint8_t)wr->opcode;
	send->flags = (uint8_t)(wr->send_flags | (qp->signal_all ? IBV_SEND_SIGNALED : 0));
	send->status = IBV_WC_SUCCESS;
	send->num_sge = 0;
	send->length = 0;
	send->imm_data = wr->imm_data;
	send->remote_srqn = wr->qp_type.xrc.remote_srqn;
	if (vb_unlikely(vb_send_is_local(send)))
		return wr->opcode == IBV_WR_BIND_MW ? copy_bind(send, wr, posting) : 0;

	if (vb_unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
		return -EINVAL;
	if (!(wr->send_flags & IBV_SEND_INLINE))
		copy_elements(qp, send, wr);
	else if (copy_inline(qp, send, wr))
		return -EINVAL;

	if (qp->ibv.qp_type == IBV_QPT_UD)
		return copy_destination(qp, send, wr);
	if (1U << wr->opcode & (VB_OPCODE(ATOMIC_CMP_AND_SWP) | VB_OPCODE(ATOMIC_FETCH_AND_ADD))) {
		copy_atomic(send, wr);
	} else {
		send->remote.address = wr->wr.rdma.remote_addr;
		send->remote.rkey = wr->wr.rdma.rkey;
	}
	return 0;
}

static int post(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		enum posting posting)
{
	struct vb_queue *sq = &qp->sq;
	uint32_t next = sq->posted;
	int err = qp->state < IBV_QPS_RTS ? -EINVAL : 0;

	while (wr && !err) {
		err = next - sq->reaped < sq->capacity ? fill(qp, vb_send_at(qp, next), wr, posting)
						       : -ENOMEM;
		if (!err) {
			next++;
			wr = wr->next;
		}
	}
	if (err)
		*bad_wr = wr;
	if (err && posting == ALL_OR_NONE)
		next = sq->posted;
	VB_OBSERVE(sends_posted, qp, sq->posted, next, err);
	if (next == sq->posted)
		return err;
	sq->posted = next;
	if (vb_likely(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD))
		qp->device->transport->send_posted(qp);
	else
		vb_qp_flush(qp);
	return err;
}

int vb_qp_post_send(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post(qp, wr, bad_wr, UP_TO_FIRST_REFUSAL);
}

int vb_qp_post_all(struct vb_qp *qp, struct ibv_send_wr *wr)
{
	return post(qp, wr, &wr, ALL_OR_NONE);
}

int vb_qp_post_type_1_bind(struct vb_qp *qp, struct ibv_send_wr *wr)
{
	return post(qp, wr, &wr, TYPE_1_BIND);
}

int vb_qp_post_recv(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	const struct vb_transport *transport = qp->device->transport;
	uint32_t first = qp->rq.posted;
	int err;

	if (vb_unlikely(qp->state == IBV_QPS_RESET || qp->shared_recv || !qp->recv_cq)) {
		*bad_wr = wr;
		return -EINVAL;
	}
	err = vb_queue_post_recv(&qp->rq, qp->attr.cap.max_recv_sge, wr, bad_wr);
	VB_OBSERVE(receives_posted, qp, NULL, first);
	if (vb_unlikely(qp->state == IBV_QPS_ERR))
		vb_qp_flush(qp);
	else if (qp->rq.done == first && transport->recv_posted && qp->rq.done != qp->rq.posted)
		transport->recv_posted(qp);
	return err;
}
