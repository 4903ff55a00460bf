#include "verbs/lab.h"

#include "verbs/transport.h"

static bool is_connected(const struct vb_qp *qp)
{
	return qp->state >= IBV_QPS_RTR && qp->state < IBV_QPS_ERR;
}

void vb_lab_sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD) {
		if (first != end)
			vb_lab_explain("QP %#x: a request was posted after the QP had failed or "
				       "disconnected, so it is flushed",
				       qp->ibv.qp_num);
		qp->lab.returned = qp->lab.compared = end;
		return;
	}
	vb_inject_send_errors(qp, first, end);
	if (!vb_lab.check)
		return;
	vb_buffers_lend_sends(qp, first, end);
	if (refusal == -ENOMEM)
		vb_check_full_send_queue(qp, end);
}

void vb_lab_receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	if (qp && qp->state == IBV_QPS_ERR) {
		vb_lab_explain("QP %#x: a receive was posted after the QP had failed or "
			       "disconnected, so it is flushed",
			       qp->ibv.qp_num);
		return;
	}
	if (vb_lab.check)
		vb_buffers_lend_receives(qp, srq, first);
	vb_inject_receive_errors(qp, srq, first);
}

void vb_lab_receive_wanted(struct vb_qp *qp)
{
	if (!is_connected(qp))
		return;
	if (qp->receiving) {
		vb_check_starved_receiver(qp, true);
		vb_buffers_peer_answers(qp);
		return;
	}
	if (!qp->lab.starved)
		vb_lab_explain("QP %#x: a message arrived while no receive was posted%s",
			       qp->ibv.qp_num, qp->srq ? " to its SRQ" : "");
	qp->lab.starved = true;
	if (qp->ibv.qp_type == IBV_QPT_UD || qp->ibv.qp_type == IBV_QPT_UC)
		vb_check_starved_receiver(qp, false);
}

void vb_lab_peer_not_ready(struct vb_qp *qp)
{
	if (!qp->lab.refused)
		qp->lab.refused_request = qp->sq.done;
	qp->lab.refused = true;
}

void vb_lab_access(const struct vb_qp *qp, const struct vb_access *access, enum vb_denial denial)
{
	if (!vb_lab.explain && !vb_lab.check)
		return;
	if (!denial && vb_lab_access_is_lost(qp, access))
		denial = VB_DENIED_UNMAPPED;
	if (denial)
		vb_explain_denial(qp, access, denial);
	else if (access->rights & IBV_ACCESS_REMOTE_WRITE)
		vb_buffers_peer_answers((struct vb_qp *)qp);
}

void vb_lab_polled(const struct vb_cq *cq, const struct vb_completion *completion)
{
	struct vb_qp *qp = vb_qp_find(cq->object.context->device, completion->wc.qp_num);

	if (qp && completion->reaped == &qp->sq.reaped)
		vb_buffers_return_sends(qp, completion->reap_to);
}

void vb_lab_close_accounts(struct vb_qp *qp)
{
	vb_check_starved_receiver(qp, false);
	vb_check_refused_sender(qp, qp->lab.refused_request != qp->sq.done);
	vb_buffers_check_mapped(qp);
}

void vb_lab_flushing(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	if (qp->state != IBV_QPS_ERR && qp->state != IBV_QPS_SQE)
		return;
	vb_explain_flush(qp, request, status);
	vb_lab_close_accounts(qp);
	qp->lab.returned = qp->lab.compared = qp->sq.posted;
}

void vb_lab_qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	if (unpolled && !vb_qp_inherited(qp))
		vb_lab_explain("QP %#x: destroying or resetting it discards %u successful "
			       "completion%s that the program never polled",
			       qp->ibv.qp_num, unpolled, vb_plural(unpolled));
	if (vb_lab.check && !vb_qp_inherited(qp))
		vb_lab_close_accounts(qp);
	vb_subject_remove(&qp->lab.subject);
	vb_drop_held_completions(qp);
	vb_buffers_forget(&qp->sq);
	vb_buffers_forget(&qp->rq);
	qp->lab = (struct vb_qp_lab){ .nth = qp->lab.nth };
}
