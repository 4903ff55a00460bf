/* How requests end: one by one, or all together when the QP changes state. */
#include "verbs/complete.h"

#include "verbs/queue.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

const uint8_t vb_completion_opcodes[] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
};

/* The request at fault, if any, when a queue is flushed. */
struct culprit {
	const void *request;
	enum ibv_wc_status status;
};

void vb_qp_raise(struct vb_qp *qp, enum ibv_event_type event)
{
	struct ibv_async_event raised = { .element.qp = &qp->ibv, .event_type = event };

	/* A transport's proxy for another process's QP has no context. */
	if (qp->object.context)
		vb_event_raise(qp->object.context, &qp->object, &raised);
}

void vb_qp_fail_after_overrun(struct vb_work *work)
{
	struct vb_qp *qp = vb_container_of(work, struct vb_qp, overrun);

	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_RESET)
		return;
	vb_qp_raise(qp, IBV_EVENT_QP_FATAL);
	vb_qp_enter(qp, IBV_QPS_ERR);
}

struct vb_completion *vb_completion_add_in_full(struct vb_qp *qp, struct vb_cq *cq,
						struct vb_queue *queue, bool solicited)
{
	struct vb_completion *completion = NULL;

	if (vb_lab.verbs)
		completion = vb_observers.completing(qp, queue != &qp->sq, solicited);
	if (!completion)
		completion = vb_cq_add(cq, queue, solicited);
	/* Later, since the transport that called us expects the QP to stay as it is. */
	if (!completion && cq->overrun)
		vb_work_defer(&qp->overrun);
	return completion;
}

/* As on hardware, a failed completion says nothing but whose it is and why. */
static void add_failure(struct vb_qp *qp, struct vb_cq *cq, struct vb_queue *queue, uint64_t wr_id,
			enum ibv_wc_status status)
{
	struct ibv_wc *wc = vb_completion_add(qp, cq, queue, wr_id, true);
	struct vb_counters *counters = qp->counters;
	bool is_send = queue == &qp->sq;

	++*(is_send ? &counters->failed_sends : &counters->failed_receives);
	if (status == IBV_WC_WR_FLUSH_ERR)
		++*(is_send ? &counters->flushed_sends : &counters->flushed_receives);

	if (wc)
		wc->status = status;
}

struct vb_recv *vb_recv_take(struct vb_qp *qp)
{
	if (qp->receiving)
		return qp->receiving;
	if (!qp->srq && qp->rq.done != qp->rq.posted)
		qp->receiving = vb_queue_at(&qp->rq, qp->rq.done);
	else if (qp->srq && vb_srq_take(qp->srq, qp->shared_recv))
		qp->receiving = qp->shared_recv;
	qp->counters->missing_receives += !qp->receiving && qp->state != IBV_QPS_ERR;
	VB_OBSERVE(receive_wanted, qp);
	return qp->receiving;
}

struct vb_recv *vb_recv_take_from(struct vb_qp *qp, struct vb_srq *srq)
{
	if (!qp->receiving) {
		qp->srq = srq;
		qp->recv_cq = srq->cq;
		qp->recv_pd = srq->pd;
	}
	return vb_recv_take(qp);
}

/* Returns the queue whose slot the completion will free. */
static struct vb_queue *finish_receiving(struct vb_qp *qp)
{
	qp->receiving = NULL;
	if (qp->xrcd)
		return &qp->srq->queue;
	qp->rq.done++;
	qp->rq.posted += qp->srq != NULL;
	return &qp->rq;
}

struct ibv_wc *vb_recv_complete(struct vb_qp *qp, bool solicited)
{
	uint64_t wr_id = qp->receiving->wr_id;

	return vb_completion_add(qp, qp->recv_cq, finish_receiving(qp), wr_id, solicited);
}

static enum ibv_wc_status status_of(const void *request, struct culprit culprit)
{
	return request == culprit.request ? culprit.status : IBV_WC_WR_FLUSH_ERR;
}

static void flush_sends(struct vb_qp *qp, struct culprit culprit)
{
	while (qp->sq.done != qp->sq.posted) {
		const struct vb_send *send = vb_send_at(qp, qp->sq.done++);

		add_failure(qp, qp->send_cq, &qp->sq, send->wr_id, status_of(send, culprit));
	}
}

/* An SRQ keeps its requests for the other QPs, except one that this QP had begun. */
static void flush_receives(struct vb_qp *qp, struct culprit culprit)
{
	const struct vb_recv *recv;

	while ((recv = qp->srq ? qp->receiving : vb_recv_take(qp)))
		add_failure(qp, qp->recv_cq, finish_receiving(qp), recv->wr_id,
			    status_of(recv, culprit));
}

/* The queue at fault goes first, so that a shared CQ shows the cause before its effects. */
static void flush(struct vb_qp *qp, struct culprit culprit)
{
	bool in_error = qp->state == IBV_QPS_ERR;

	if (in_error && culprit.request && culprit.request == qp->receiving)
		flush_receives(qp, culprit);
	if (in_error || qp->state == IBV_QPS_SQE)
		flush_sends(qp, culprit);
	if (in_error)
		flush_receives(qp, culprit);
}

void vb_qp_flush(struct vb_qp *qp)
{
	flush(qp, (struct culprit){ 0 });
}

void vb_qp_discard(struct vb_qp *qp)
{
	uint32_t unpolled = 0;

	if (qp->send_cq)
		unpolled += vb_cq_purge(qp->send_cq, &qp->sq);
	if (qp->recv_cq && !qp->xrcd)
		unpolled += vb_cq_purge(qp->recv_cq, &qp->rq);
	VB_OBSERVE(qp_discarded, qp, unpolled);
	if (qp->rq.shared)
		qp->rq.shared->reaped += qp->rq.done - qp->rq.reaped + (qp->receiving != NULL);
	qp->sq.posted = qp->sq.done = qp->sq.reaped = 0;
	qp->rq.posted = qp->rq.done = qp->rq.reaped = 0;
	qp->receiving = NULL;
	vb_work_cancel(&qp->overrun);
}

static void change(struct vb_qp *qp, enum ibv_qp_state state, int mask, struct culprit culprit)
{
	enum ibv_qp_state from = qp->state;

	if (from == state && !mask)
		return;
	qp->state = state;
	qp->takes_receives = qp->receives == &qp->rq && !qp->device->transport->recv_posted &&
			     state != IBV_QPS_RESET && state != IBV_QPS_ERR;
	if (!vb_qp_inherited(qp))
		qp->device->transport->qp_changed(qp, from, mask);
	VB_OBSERVE(qp_changed, qp, culprit.request, culprit.status);
	flush(qp, culprit);
	if (state == IBV_QPS_RESET) {
		vb_qp_discard(qp);
		qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	} else if (state == IBV_QPS_ERR && from != IBV_QPS_ERR && qp->shared_recv) {
		vb_qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
}

void vb_qp_change(struct vb_qp *qp, enum ibv_qp_state state, int mask)
{
	change(qp, state, mask, (struct culprit){ 0 });
}

void vb_qp_enter(struct vb_qp *qp, enum ibv_qp_state state)
{
	vb_placement_claim(&qp->placement);
	vb_qp_change(qp, state, 0);
}

void vb_send_fail(struct vb_qp *qp, uint32_t index, enum ibv_wc_status status)
{
	bool unreliable = qp->ibv.qp_type == IBV_QPT_UC || qp->ibv.qp_type == IBV_QPT_UD;

	if (qp->state != IBV_QPS_ERR)
		change(qp, unreliable ? IBV_QPS_SQE : IBV_QPS_ERR, 0,
		       (struct culprit){ vb_send_at(qp, index), status });
}

void vb_recv_fail(struct vb_qp *qp, enum ibv_wc_status status)
{
	change(qp, IBV_QPS_ERR, 0, (struct culprit){ qp->receiving, status });
}
