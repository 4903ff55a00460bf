/* The rules that act on requests, completions and whole QPs. */
#include <string.h>

#include "base/alloc.h"
#include "lab/faults/faults.h"
#include "verbs/cq.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

struct held_completion {
	struct vb_completion completion;
	struct vb_list node;
	uint64_t due;
	bool solicited;
};

/* A work queue's completions stay in order, so those that follow a held one wait behind it. */
struct vb_held_completions {
	struct vb_qp *qp;
	struct vb_list queues[2]; /* of sends and of receives */
	struct vb_timer timer;
};

void vb_qp_identify(struct vb_qp *qp, struct vb_match *match)
{
	const struct vb_transport *transport = qp->device->transport;
	struct vb_qp_peer peer = { 0 };

	if (transport->qp_peer && !qp->target && !vb_qp_inherited(qp))
		transport->qp_peer(qp, &peer);
	*match = (struct vb_match){ qp->device, qp->ibv.qp_num, qp->lab.nth, peer.lid };
	match->port = qp->port_device->port_num;
	memcpy(match->peer_gid, peer.gid, VB_GID_LEN);
}

void vb_faults_sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	struct vb_match match;

	if (!(vb_faults.actions & VB_BIT(VB_ACTION_ERROR)) ||
	    (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD))
		return;
	vb_qp_identify(qp, &match);
	for (uint32_t i = first; i != end; i++) {
		struct vb_send *send = vb_send_at(qp, i);
		const struct vb_rule *rule;

		/* Only the first can fail: the others are flushed. */
		if (qp->lab.injected)
			return;
		if (qp->ibv.qp_type == IBV_QPT_UD) {
			match.peer_lid = send->ud.address.dlid;
			memcpy(match.peer_gid, send->ud.address.grh.dgid.raw, VB_GID_LEN);
		}
		rule = vb_fault_for(VB_BIT(VB_ACTION_ERROR), vb_operation_of(send->opcode), &match);
		if (!rule)
			continue;
		send->status = rule->outcome ? rule->outcome : IBV_WC_RETRY_EXC_ERR;
		qp->lab.injected = send;
	}
}

/* The receive is spoilt, so that the message that meets it fails on both sides as it should. */
void vb_faults_receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	struct vb_queue *queue = qp ? &qp->rq : &srq->queue;
	struct vb_match match = { 0 };

	if (!(vb_faults.actions & VB_BIT(VB_ACTION_ERROR)) || (qp && qp->state == IBV_QPS_ERR))
		return;
	if (qp)
		vb_qp_identify(qp, &match);
	else
		match.device = srq->object.context->device;
	for (uint32_t i = first; i != queue->posted; i++) {
		struct vb_recv *recv = vb_queue_at(queue, i);
		const struct vb_rule *rule =
			vb_fault_for(VB_BIT(VB_ACTION_ERROR), VB_WORK_RECV, &match);

		if (rule && rule->outcome != IBV_WC_LOC_PROT_ERR)
			recv->length = 0;
		for (uint32_t k = 0; rule && recv->length && k < recv->num_sge; k++)
			recv->sge[k].lkey = 0;
	}
}

/* Returns when the first of the rest is due. */
static uint64_t release_until(struct vb_qp *qp, bool receives, uint64_t until)
{
	struct vb_cq *cq = receives ? qp->recv_cq : qp->send_cq;

	vb_list_for_each_safe(held, &qp->lab.held->queues[receives], struct held_completion, node) {
		if (held->due > until)
			return held->due;

		struct vb_completion *completion =
			vb_cq_add(cq, held->completion.queue, held->solicited);

		if (completion) {
			held->completion.timestamp = vb_now();
			held->completion.previous = completion->previous;
			*completion = held->completion;
		} else if (cq->overrun) {
			vb_work_defer(&qp->overrun);
		}
		vb_list_remove(&held->node);
		vb_free(held);
	}
	return VB_NEVER;
}

static void holding_expired(struct vb_timer *timer)
{
	struct vb_qp *qp = vb_container_of(timer, struct vb_held_completions, timer)->qp;
	uint64_t next_send = release_until(qp, false, vb_now());
	uint64_t next_receive = release_until(qp, true, vb_now());

	if (VB_MIN(next_send, next_receive) != VB_NEVER)
		vb_timer_at(timer, VB_MIN(next_send, next_receive));
}

static struct vb_held_completions *holding_of(struct vb_qp *qp)
{
	struct vb_held_completions *holding = qp->lab.held;

	if (holding)
		return holding;
	holding = qp->lab.held = vb_alloc(sizeof(*holding));
	if (!holding)
		return NULL;
	holding->qp = qp;
	holding->timer.expired = holding_expired;
	vb_list_init(&holding->queues[false]);
	vb_list_init(&holding->queues[true]);
	return holding;
}

struct vb_completion *vb_faults_completing(struct vb_qp *qp, bool receive, bool solicited)
{
	bool behind = qp->lab.held && !vb_list_empty(&qp->lab.held->queues[receive]);
	struct held_completion *held;
	const struct vb_rule *rule;
	struct vb_held_completions *holding;
	struct vb_match match;

	/* An XRC target only borrows its CQ. */
	if (!(vb_faults.actions & VB_BIT(VB_ACTION_HOLD)) || qp->xrcd)
		return NULL;
	vb_qp_identify(qp, &match);
	rule = vb_fault_for(VB_BIT(VB_ACTION_HOLD), receive ? VB_WORK_RECV : VB_WORK_SEND, &match);
	holding = rule || behind ? holding_of(qp) : NULL;
	held = holding ? vb_alloc(sizeof(*held)) : NULL;
	if (!held) {
		if (behind) /* without memory, their order matters more than their delay */
			release_until(qp, receive, VB_NEVER);
		return NULL;
	}
	held->due = vb_now() + (rule ? rule->lasting : 0);
	held->solicited = solicited;
	vb_list_append(&holding->queues[receive], &held->node);
	if (!behind && (!vb_timer_armed(&holding->timer) || held->due < holding->timer.deadline))
		vb_timer_at(&holding->timer, held->due);
	return &held->completion;
}

static void drop_held(struct vb_qp *qp)
{
	struct vb_held_completions *holding = qp->lab.held;

	if (!holding)
		return;
	vb_list_splice(&holding->queues[false], &holding->queues[true]);
	vb_list_for_each_safe(held, &holding->queues[false], struct held_completion, node)
		vb_free(held);
	vb_timer_cancel(&holding->timer);
	vb_free(holding);
	qp->lab.held = NULL;
}

static struct vb_qp *qp_of(struct vb_fault_target *target)
{
	return vb_container_of(target, struct vb_qp, lab.target);
}

static void identify(struct vb_fault_target *target, struct vb_match *match)
{
	vb_qp_identify(qp_of(target), match);
}

/* The other QPs of an overrun CQ fail when they next complete something. */
static void inject(struct vb_fault_target *target, const struct vb_rule *rule)
{
	struct vb_qp *qp = qp_of(target);

	if (rule->action == VB_ACTION_CQ_OVERRUN && qp->send_cq)
		vb_cq_overrun(qp->send_cq);
	vb_qp_raise(qp, IBV_EVENT_QP_FATAL);
	vb_qp_enter(qp, IBV_QPS_ERR);
}

static const struct vb_fault_target_type qp_type = {
	VB_BIT(VB_ACTION_QP_FATAL) | VB_BIT(VB_ACTION_CQ_OVERRUN), identify, inject
};

void vb_faults_qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	if (qp->state == IBV_QPS_RTS && vb_faults.count)
		vb_fault_target_add(&qp->lab.target, &qp_type);
	else if (qp->state == IBV_QPS_ERR)
		vb_fault_target_remove(&qp->lab.target);
	if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD)
		qp->lab.injected = NULL;
}

void vb_faults_qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	vb_fault_target_remove(&qp->lab.target);
	drop_held(qp);
	qp->lab.injected = NULL;
}

void vb_faults_follow_qps(void)
{
	vb_lab_for_each_device(device)
		for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
			if (qp->state >= IBV_QPS_RTS && qp->state != IBV_QPS_ERR)
				vb_fault_target_add(&qp->lab.target, &qp_type);
}

void vb_faults_leave_qps(void)
{
	vb_list_for_each_safe(target, &vb_faults.timed.targets, struct vb_fault_target, node)
		if (target->type == &qp_type)
			vb_fault_target_remove(target);
	vb_lab_for_each_device(device) {
		for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));) {
			if (qp->lab.held) {
				release_until(qp, false, VB_NEVER);
				release_until(qp, true, VB_NEVER);
			}
			vb_faults_qp_discarded(qp, 0);
		}
	}
}
