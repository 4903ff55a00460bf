#include "lab/check/check.h"

struct vb_checks vb_checks = { .queues = VB_LIST_INIT(vb_checks.queues) };

static int called(const struct vb_observed_call *call)
{
	bool posts = call->id == VB_CALL_ibv_post_send || call->id == VB_CALL_ibv_post_recv ||
		     call->id == VB_CALL_ibv_post_srq_recv;

	vb_checks.caller = posts ? call->return_address : NULL;
	return 0;
}

static void sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD) {
		qp->lab.checks.returned = qp->lab.checks.compared = end;
		return;
	}
	vb_buffers_track_sends(qp, first, end);
	if (refusal == -ENOMEM)
		vb_check_full_send_queue(qp, end);
}

static void receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	if (!qp || qp->state != IBV_QPS_ERR)
		vb_buffers_track_receives(qp, srq, first);
}

static void receive_wanted(struct vb_qp *qp)
{
	if (qp->state < IBV_QPS_RTR || qp->state >= IBV_QPS_ERR)
		return;
	if (qp->receiving) {
		if (qp->lab.checks.no_receive)
			vb_check_missing_receive(qp, true);
		vb_buffers_peer_answers(qp);
		return;
	}
	qp->lab.checks.no_receive = true;
	if (qp->ibv.qp_type == IBV_QPT_UD || qp->ibv.qp_type == IBV_QPT_UC)
		vb_check_missing_receive(qp, false);
}

static void peer_not_ready(struct vb_qp *qp)
{
	if (!qp->lab.checks.got_rnr)
		qp->lab.checks.rnr_request = qp->sq.done;
	qp->lab.checks.got_rnr = true;
}

static void accessed(const struct vb_qp *qp, const struct vb_access *access, int denial)
{
	if (!denial && !vb_access_is_lost(qp, access) && access->rights & IBV_ACCESS_REMOTE_WRITE)
		vb_buffers_peer_answers((struct vb_qp *)qp);
}

static void polled(const struct vb_cq *cq, struct vb_completion *completion)
{
	struct vb_qp *qp = vb_qp_find(cq->object.context->device, completion->wc.qp_num);

	if (qp && completion->queue == &qp->sq)
		vb_buffers_return_sends(qp, completion->reap_to);
}

void vb_check_qp_end(struct vb_qp *qp)
{
	vb_check_missing_receive(qp, false);
	vb_check_rnr(qp, qp->lab.checks.rnr_request != qp->sq.done);
	vb_buffers_check_mapped(qp);
}

static void qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	if (qp->state != IBV_QPS_ERR && qp->state != IBV_QPS_SQE)
		return;
	vb_check_qp_end(qp);
	qp->lab.checks.returned = qp->lab.checks.compared = qp->sq.posted;
}

static void qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	if (!vb_qp_inherited(qp))
		vb_check_qp_end(qp);
	vb_buffers_forget(&qp->sq);
	vb_buffers_forget(&qp->rq);
	qp->lab.checks = (struct vb_qp_checks){ 0 };
}

static void context_closed(struct vb_context *context)
{
	vb_check_leaks(context, "the device was closed");
}

static void misused(const char *what)
{
	struct vb_finding finding;

	vb_finding_begin(&finding, VB_ERROR, "%s", what);
	vb_finding_add_here(&finding, "called");
	vb_finding_report(&finding);
}

static void allowed(const char *what)
{
	struct vb_finding finding;

	vb_finding_begin(&finding, VB_WARNING, "only an allowance saved the program: %s", what);
	finding.identity = (uintptr_t)what;
	vb_finding_report(&finding);
}

const struct vb_observer vb_check_observer = {
	.call = called,
	.sends_posted = sends_posted,
	.receives_posted = receives_posted,
	.receive_wanted = receive_wanted,
	.peer_not_ready = peer_not_ready,
	.polled = polled,
	.allowed = allowed,
	.misused = misused,
	.access = accessed,
	.qp_changed = qp_changed,
	.qp_discarded = qp_discarded,
	.cq_overran = vb_check_overrun,
	.object_created = vb_check_note_origin,
	.object_destroyed = vb_check_acknowledgements,
	.object_abandoned = vb_object_was_abandoned,
	.queue_destroyed = vb_buffers_forget,
	.region_deregistered = vb_buffers_check_region,
	.context_closed = context_closed,
	.cm_id_destroyed = vb_check_cm_id_destroyed,
};
