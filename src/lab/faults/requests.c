/* The rules that act on requests, completions and whole QPs. */
#include <string.h>

#include "base/alloc.h"
#include "lab/faults/faults.h"
#include "lab/held.h"
#include "verbs/cq.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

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

struct vb_completion *vb_faults_completing(struct vb_qp *qp, bool receive, bool solicited)
{
	const struct vb_rule *rule;
	struct vb_match match;

	if (!(vb_faults.actions & VB_BIT(VB_ACTION_HOLD)) || qp->xrcd)
		return NULL;
	vb_qp_identify(qp, &match);
	rule = vb_fault_for(VB_BIT(VB_ACTION_HOLD), receive ? VB_WORK_RECV : VB_WORK_SEND, &match);
	return rule || !vb_lab.chaos
		       ? vb_completion_hold(
				 qp, receive, solicited,
				 (struct vb_holding){ rule ? rule->lasting : 0, .is_ruled = rule })
		       : NULL;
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
	vb_held_completions_drop(qp);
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
			vb_held_completions_release(qp, true);
			vb_faults_qp_discarded(qp, 0);
		}
	}
}
