#include "lab/chaos/chaos.h"

#include <rdma/rdma_cma.h>

#include "base/random.h"
#include "base/settings.h"
#include "endpoint/endpoint.h"
#include "lab/faults/faults.h"
#include "lab/held.h"
#include "lab/lab.h"
#include "verbs/srq.h"
#include "wire/opcodes.h"

enum {
	EAGER_CHANCES = 1024,
	RAREST = 4096, /* times as rare as at first */
	LOSS_ODDS = 16,
};

/* What a round trip through two kernels and a switch adds. */
#define NETWORK_DELAY VB_MILLISECOND

struct vb_chaos vb_chaos;

struct vb_chaos vb_chaos_of_seed(uint64_t seed)
{
	uint64_t dice = vb_random_step(&seed);

	/* The ways that hide a bug are the rarer. */
	return (struct vb_chaos){
		.traits = (dice & 1 ? VB_ROUNDS_QUEUES_UP : 0) |
			  (dice & 2 ? VB_KEEPS_DEAD_QPS_COMPLETIONS : 0) |
			  (dice >> 2 & 3 ? 0 : VB_ARMING_SEES_OLD_COMPLETIONS),
		.is_slow = dice & 16,
		.loses_packets = dice >> 5 & 3,
		.random = seed,
	};
}

void vb_chaos_start(void)
{
	static struct vb_liberty_log own_log;
	struct vb_run *run = vb_lab_process.run;
	uint64_t seed = run ? run->seed : 0;

	vb_setting_amount(VB_SET_SEED, &seed);
	vb_chaos = vb_chaos_of_seed(seed);
	vb_chaos.random ^= (uint64_t)vb_lab_process_number() << 32;
	vb_list_init(&vb_chaos.withholding);
	vb_chaos.log = run ? &run->liberties : &own_log;
	vb_lab.chaos = true;
	vb_lab.traits = vb_chaos.traits;
}

uint32_t vb_chaos_roll(uint32_t sides)
{
	return (uint32_t)((vb_random_step(&vb_chaos.random) >> 32) * sides >> 32);
}

bool vb_chaos_dares(uint32_t *chances, uint32_t odds)
{
	uint32_t rounds = *chances / EAGER_CHANCES + 1;

	*chances += rounds * rounds < RAREST;
	return !vb_chaos_roll(odds * rounds * rounds);
}

static bool takes(struct vb_qp *qp, enum vb_liberty liberty, uint32_t odds)
{
	if (!vb_chaos_dares(&qp->lab.chaos.chances, odds))
		return false;
	vb_liberty_note(liberty, qp->ibv.qp_num);
	return true;
}

static bool sends(const struct vb_qp *qp)
{
	return qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD;
}

static void end_withholding(struct vb_qp *qp)
{
	struct vb_send *send = vb_send_at(qp, qp->lab.chaos.withheld);

	vb_timer_cancel(&qp->lab.chaos.release);
	vb_list_remove(&qp->lab.chaos.node);
	if (send->status == VB_SEND_WITHHELD)
		send->status = IBV_WC_SUCCESS;
}

static void start_withheld(struct vb_timer *timer)
{
	struct vb_qp *qp = vb_container_of(timer, struct vb_qp, lab.chaos.release);

	end_withholding(qp);
	if (sends(qp))
		qp->send_posted(qp);
}

/* Those behind it wait too, and then leave together, as from an adapter that was busy. */
static void sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal)
{
	struct vb_qp_chaos *chaos = &qp->lab.chaos;

	for (uint32_t i = first;
	     i != end && qp->state == IBV_QPS_RTS && !vb_timer_armed(&chaos->release); i++) {
		if (vb_send_at(qp, i)->status != IBV_WC_SUCCESS ||
		    !takes(qp, VB_LIBERTY_LATE_START, 3))
			continue;
		vb_send_at(qp, i)->status = VB_SEND_WITHHELD;
		chaos->withheld = i;
		chaos->release.expired = start_withheld;
		vb_timer_after(&chaos->release, vb_chaos_allowed_delay(true));
		vb_list_append(&vb_chaos.withholding, &chaos->node);
	}
}

static void answering(struct vb_qp *qp, uint64_t *delay)
{
	if (takes(qp, VB_LIBERTY_LATE_ANSWER, 3))
		*delay = vb_chaos_allowed_delay(false);
}

static void receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first)
{
	const struct vb_queue *queue = qp ? &qp->rq : &srq->queue;

	for (uint32_t i = first; i != queue->posted; i++)
		if (vb_chaos_dares(qp ? &qp->lab.chaos.chances : &vb_chaos.chances, 2))
			vb_chaos_spoil(qp ? qp->device : srq->object.context->device, qp,
				       ((const struct vb_recv *)vb_queue_at(queue, i))->sge);
}

/* What the message leaves untouched must end as it was. */
static void receive_wanted(struct vb_qp *qp)
{
	if (!qp->receiving)
		return;
	qp->lab.chaos.taken = qp->receiving->sge[0];
	vb_chaos_restore(qp, qp->receiving->sge);
}

/* IBV_EVENT_SQ_DRAINED and IBV_EVENT_QP_LAST_WQE_REACHED say that the completions are there. */
static bool promises_completions(const struct vb_qp *qp)
{
	return qp->state == IBV_QPS_SQD || (qp->state == IBV_QPS_ERR && qp->srq);
}

static struct vb_completion *completing(struct vb_qp *qp, bool receive, bool solicited)
{
	struct vb_holding holding = { .buffer = qp->lab.chaos.taken };
	struct vb_completion *held;

	if (qp->xrcd) /* it only borrows its CQ */
		return NULL;
	if (!promises_completions(qp) &&
	    takes(qp,
		  receive ? VB_LIBERTY_LATE_RECEIVE_COMPLETION : VB_LIBERTY_LATE_SEND_COMPLETION,
		  3))
		holding.lasting = vb_chaos_allowed_delay(true);
	if (holding.lasting && receive && qp->state != IBV_QPS_ERR)
		holding.released = vb_chaos_restore;
	held = vb_completion_hold(qp, receive, solicited, holding);
	if (held && holding.released)
		vb_chaos_spoil(qp->device, qp, &holding.buffer);
	return held;
}

/* What it waits for comes first, so that the rest stays behind. */
static void polled_in_vain(struct vb_cq *cq)
{
	if (!vb_chaos_has_waited_enough() || vb_held_completions_release_to(cq))
		return;
	vb_list_for_each(chaos, &vb_chaos.withholding, struct vb_qp_chaos, node) {
		if (vb_timer_armed(&chaos->release)) { /* an inherited QP's is not */
			start_withheld(&chaos->release);
			return;
		}
	}
}

/* An event with nothing to poll comes of a completion that the poll after arming has taken. */
static void arming(struct vb_cq *cq, bool is_armed)
{
	if (vb_chaos_roll(2))
		return;
	/* The adapter has been at work since the last poll. */
	if (!is_armed)
		vb_loop_progress(vb_thread.held);

	struct vb_qp *qp = vb_held_completions_release_to(cq);

	if (qp)
		vb_liberty_note(is_armed ? VB_LIBERTY_AFTER_ARMING : VB_LIBERTY_BEFORE_ARMING,
				qp->ibv.qp_num);
}

static void qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status)
{
	if (request && vb_lab.explain)
		vb_liberties_tell(vb_chaos.log, qp->ibv.qp_num);
	if (!sends(qp) && vb_timer_armed(&qp->lab.chaos.release))
		end_withholding(qp);
	if (promises_completions(qp))
		vb_held_completions_release(qp, false);
}

static void qp_discarded(struct vb_qp *qp, uint32_t unpolled)
{
	vb_timer_cancel(&qp->lab.chaos.release);
	vb_list_remove(&qp->lab.chaos.node);
	vb_chaos_restore_queue(qp, &qp->rq);
}

static void queue_destroyed(struct vb_queue *queue)
{
	if (queue->is_shared)
		vb_chaos_restore_queue(NULL, queue);
}

static void cm_event(const struct vb_endpoint *endpoint, uint32_t type, uint64_t *delay)
{
	bool races_data = type == RDMA_CM_EVENT_ESTABLISHED || type == RDMA_CM_EVENT_DISCONNECTED;

	if (vb_chaos.is_slow ? vb_chaos_dares(&vb_chaos.chances, 1)
			     : races_data && vb_chaos_dares(&vb_chaos.chances, 2)) {
		*delay = vb_chaos_random_delay() + (vb_chaos.is_slow ? NETWORK_DELAY : 0);
		vb_liberty_note(VB_LIBERTY_LATE_EVENT, endpoint->own_qpn);
	}
}

static bool packet_leaves(struct vb_observed_packet *packet)
{
	unsigned service = packet->data[0] & VB_IB_SERVICE_MASK;

	if (!vb_chaos.loses_packets || !packet->qpn ||
	    (service != VB_IB_UD && service != VB_IB_UC) ||
	    !vb_chaos_dares(&vb_chaos.chances, LOSS_ODDS))
		return true;
	if (service == VB_IB_UD && vb_chaos_roll(2)) {
		vb_liberty_note(VB_LIBERTY_REORDERING, packet->qpn);
		vb_packet_hold(packet, vb_chaos_random_delay(), true);
	} else {
		vb_liberty_note(VB_LIBERTY_LOSS, packet->qpn);
		packet->device->lab.dropped++;
	}
	return false;
}

const struct vb_observer vb_chaos_observer = {
	.sends_posted = sends_posted,
	.answering = answering,
	.receives_posted = receives_posted,
	.receive_wanted = receive_wanted,
	.write_lands = vb_chaos_write_lands,
	.completing = completing,
	.polled = vb_chaos_polled,
	.polled_in_vain = polled_in_vain,
	.arming = arming,
	.qp_changed = qp_changed,
	.qp_discarded = qp_discarded,
	.queue_destroyed = queue_destroyed,
	.cm_event = cm_event,
	.packet_leaves = packet_leaves,
};
