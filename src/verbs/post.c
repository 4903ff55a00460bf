#include "verbs/post.h"

#define ATOMIC_LENGTH 8

#define NO_SUCH_OPCODE "a QP of its type and device has no such opcode"
#define NO_ADDRESS "the datagram has no address handle"

bool vb_send_set_bind(struct vb_send *send, const struct ibv_mw *mw, enum ibv_mw_type type,
		      uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type || (info->length && !info->mr))
		return false;
	send->bind.window_key = mw->rkey;
	send->bind.new_key = rkey;
	send->bind.region_key = info->mr ? info->mr->lkey : 0;
	send->bind.access = info->mw_access_flags;
	send->bind.iova = info->addr;
	send->bind.length = info->length;
	return true;
}

static bool refuse(const struct vb_qp *qp, const char *why)
{
	vb_explain_refusal(-EINVAL, "QP %#x: %s", qp->ibv.qp_num, why);
	return false;
}

static int refuse_too_early(const struct vb_qp *qp)
{
	return vb_refuse(-EINVAL, "QP %#x is in %s, and takes sends only from RTS on",
			 qp->ibv.qp_num, vb_qp_state_name(qp->state));
}

int vb_send_slot_refusal(const struct vb_qp *qp, uint32_t index)
{
	if (vb_unlikely(qp->state < IBV_QPS_RTS))
		return refuse_too_early(qp);
	if (vb_likely(index - qp->sq.reaped < qp->sq.capacity))
		return 0;
	return vb_refuse(
		-ENOMEM,
		"QP %#x: all %u slots of max_send_wr are taken, until a later completion is polled",
		qp->ibv.qp_num, qp->sq.capacity);
}

bool vb_send_finish(const struct vb_qp *qp, struct vb_send *send)
{
	if (!vb_opcode_is_in(qp->opcodes, send->opcode))
		return refuse(qp, NO_SUCH_OPCODE);
	if (qp->ibv.qp_type == IBV_QPT_UD)
		return vb_send_finish_datagram(qp, send) || refuse(qp, NO_ADDRESS);
	if (vb_send_is_local(send)) {
		send->status = IBV_WC_SUCCESS;
		send->length = send->num_sge = 0;
		return true;
	}
	if (vb_opcode_is_in(VB_ATOMIC_OPCODES, send->opcode) && send->length != ATOMIC_LENGTH)
		send->status = IBV_WC_LOC_LEN_ERR;
	return !(send->flags & IBV_SEND_INLINE) ||
	       vb_opcode_is_in(qp->plain_opcodes, send->opcode) ||
	       refuse(qp, "a read or an atomic cannot be IBV_SEND_INLINE");
}

static bool copy_send(const struct vb_qp *qp, struct vb_send *send, const struct ibv_send_wr *wr)
{
	if (!vb_opcode_is_in(qp->opcodes, wr->opcode))
		return refuse(qp, NO_SUCH_OPCODE);
	if (wr->send_flags & ~VB_SEND_FLAGS)
		return refuse(qp, "send_flags has unknown bits");
	if (!vb_send_copy_fields(qp, send, wr))
		return refuse(qp, NO_ADDRESS);
	if (vb_send_is_local(send))
		return wr->opcode != IBV_WR_BIND_MW ||
		       vb_send_set_bind(send, wr->bind_mw.mw, IBV_MW_TYPE_2, wr->bind_mw.rkey,
					&wr->bind_mw.bind_info) ||
		       refuse(qp, VB_BAD_BIND);
	if (vb_opcode_is_in(VB_ATOMIC_OPCODES, wr->opcode)) {
		send->remote.rkey = wr->wr.atomic.rkey;
		send->remote.compare_add = wr->wr.atomic.compare_add;
		send->remote.swap = wr->wr.atomic.swap;
	}
	if ((uint32_t)wr->num_sge > qp->max_send_sge)
		return refuse(qp, "num_sge is more than its max_send_sge");
	if (!vb_send_copy_data(qp, send, wr->sg_list, (uint32_t)wr->num_sge,
			       wr->send_flags & IBV_SEND_INLINE))
		return refuse(qp, VB_TOO_MUCH_INLINE);
	return vb_send_finish(qp, send);
}

void vb_sends_post(struct vb_qp *qp, uint32_t end, int refusal)
{
	VB_OBSERVE(sends_posted, qp, qp->sq.posted, end, refusal);
	if (end == qp->sq.posted)
		return;
	qp->sq.posted = end;
	if (qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD)
		qp->send_posted(qp);
	else
		vb_qp_flush(qp);
}

int vb_qp_post_send(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	uint32_t end = qp->sq.posted;
	int err = qp->state < IBV_QPS_RTS ? refuse_too_early(qp) : 0;

	for (; wr; wr = wr->next, end++) {
		err = vb_send_slot_refusal(qp, end);
		if (!err && !copy_send(qp, vb_send_at(qp, end), wr))
			err = -EINVAL;
		if (err)
			break;
	}
	if (err && bad_wr)
		*bad_wr = wr;
	vb_sends_post(qp, end, err);
	return err;
}

int vb_qp_post_type_1_bind(struct vb_qp *qp, const struct ibv_mw *mw, uint32_t rkey,
			   const struct ibv_mw_bind *bind)
{
	struct vb_send *send = vb_send_at(qp, qp->sq.posted);
	int err = vb_send_slot_refusal(qp, qp->sq.posted);

	if (!err) {
		vb_send_begin(qp, send, bind->wr_id, IBV_WR_BIND_MW, bind->send_flags);
		if (bind->send_flags & ~VB_SEND_FLAGS || !vb_send_finish(qp, send) ||
		    !vb_send_set_bind(send, mw, IBV_MW_TYPE_1, rkey, &bind->bind_info))
			err = vb_refuse(-EINVAL, "QP %#x: send_flags is wrong, or " VB_BAD_BIND,
					qp->ibv.qp_num);
	}
	vb_sends_post(qp, qp->sq.posted + !err, err);
	return err;
}

static int post_receives(struct vb_queue *queue, uint32_t max_sge, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		bool full = queue->posted - queue->reaped >= queue->capacity;
		struct vb_recv *recv;
		uint64_t length = 0;

		if (full || (uint32_t)wr->num_sge > max_sge) {
			if (bad_wr)
				*bad_wr = wr;
			return full ? vb_refuse(-ENOMEM,
						"all %u slots for receives are taken, until "
						"completions are polled",
						queue->capacity)
				    : vb_refuse(
					      -EINVAL,
					      "the receive's num_sge is %d, and its queue takes %u",
					      wr->num_sge, max_sge);
		}
		recv = vb_queue_at(queue, queue->posted++);
		recv->sge[0] = (struct ibv_sge){ 0 };
		for (int i = 0; i < wr->num_sge; i++) {
			recv->sge[i] = wr->sg_list[i];
			length += wr->sg_list[i].length;
		}
		recv->wr_id = wr->wr_id;
		recv->length = (uint32_t)VB_MIN(length, UINT32_MAX);
		recv->num_sge = (uint32_t)wr->num_sge;
	}
	return 0;
}

int vb_srq_post(struct vb_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	uint32_t first = srq->queue.posted;
	int err = post_receives(&srq->queue, srq->max_sge, wr, bad_wr);

	VB_OBSERVE(receives_posted, NULL, srq, first);
	return err;
}

int vb_qp_post_recv(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	const struct vb_transport *transport = qp->device->transport;
	uint32_t first = qp->rq.posted;
	int err;

	if (qp->state == IBV_QPS_RESET || qp->receives != &qp->rq) {
		if (bad_wr)
			*bad_wr = wr;
		return vb_refuse(-EINVAL, "QP %#x takes no receives, since it %s", qp->ibv.qp_num,
				 qp->state == IBV_QPS_RESET ? "is in RESET"
							    : "has an SRQ or only sends");
	}
	err = post_receives(&qp->rq, qp->attr.cap.max_recv_sge, wr, bad_wr);
	VB_OBSERVE(receives_posted, qp, NULL, first);
	if (qp->state == IBV_QPS_ERR)
		vb_qp_flush(qp);
	else if (qp->rq.done == first && transport->recv_posted && qp->rq.done != qp->rq.posted)
		transport->recv_posted(qp);
	return err;
}
