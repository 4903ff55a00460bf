#include "lab/explain/explain.h"

#include "lab/check/check.h"

static void explain_late_post(const struct vb_qp *qp, const char *what)
{
	vb_lab_explain(
		"QP %#x: a %s was posted after the QP had failed or disconnected, so it is flushed",
		qp->ibv.qp_num, what);
}

static void sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	if (first != end && qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD)
		explain_late_post(qp, "request");
}

static void receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	if (qp && qp->state == IBV_QPS_ERR)
		explain_late_post(qp, "receive");
}

/* A reliable sender tries again, which is not news. */
static void receive_wanted(struct vb_qp *qp)
{
	bool missing = !qp->receiving && qp->state >= IBV_QPS_RTR && qp->state < IBV_QPS_ERR;

	if (missing && !qp->lab.explained_no_receive)
		vb_lab_explain("QP %#x: a message arrived while no receive was posted%s",
			       qp->ibv.qp_num, qp->srq ? " to its SRQ" : "");
	qp->lab.explained_no_receive =
		missing && qp->ibv.qp_type != IBV_QPT_UD && qp->ibv.qp_type != IBV_QPT_UC;
}

static void accessed(const struct vb_qp *qp, const struct vb_access *access, int denial)
{
	if (!denial && vb_access_is_lost(qp, access))
		denial = VB_DENIED_UNMAPPED;
	if (denial)
		vb_explain_denial(qp, access, (enum vb_denial)denial);
}

static void qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
		vb_explain_flush(qp, request, status);
}

static void qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	if (unpolled && !vb_qp_inherited(qp))
		vb_lab_explain("QP %#x: destroying or resetting it discards %u successful "
			       "completion%s that the program never polled",
			       qp->ibv.qp_num, unpolled, vb_plural(unpolled));
	qp->lab.explained_no_receive = false;
}

static void cq_overran(const struct vb_cq *cq)
{
	vb_lab_explain("CQ %u overran: all %d entries were waiting to be polled, so it fails, and "
		       "its QPs with it",
		       cq->ibv.handle, cq->ibv.cqe);
}

const struct vb_observer vb_explain_observer = {
	.sends_posted = sends_posted,
	.receives_posted = receives_posted,
	.receive_wanted = receive_wanted,
	.access = accessed,
	.qp_changed = qp_changed,
	.qp_discarded = qp_discarded,
	.cq_overran = cq_overran,
	.endpoint_changed = vb_explain_connection,
	.object_created = vb_check_note_origin, /* to say where a stale region was registered */
};
