#include "lab/held.h"

#include "base/alloc.h"
#include "lab/lab.h"

struct held_completion {
	struct vb_completion completion;
	struct vb_list node;
	struct vb_holding holding;
	uint64_t due;
	bool solicited;
};

struct vb_held_completions {
	struct vb_qp *qp;
	struct vb_list queues[2]; /* of sends and of receives */
	struct vb_timer timer;
	struct vb_list node; /* among the holders, while the timer runs */
};

static struct vb_cq *cq_of(const struct vb_qp *qp, bool receives)
{
	return receives ? qp->recv_cq : qp->send_cq;
}

static void let_go(struct vb_qp *qp, struct held_completion *held)
{
	if (held->holding.released)
		held->holding.released(qp, &held->holding.buffer);
	vb_list_remove(&held->node);
	vb_free(held);
}

/* Each kind has its own time. Returns when the first of the rest is due. */
static uint64_t release(struct vb_qp *qp, bool receives, uint64_t until, uint64_t ruled_until)
{
	struct vb_cq *cq = cq_of(qp, receives);

	vb_list_for_each_safe(held, &qp->lab.held->queues[receives], struct held_completion, node) {
		if (held->due > (held->holding.is_ruled ? ruled_until : until))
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
		let_go(qp, held);
	}
	return VB_NEVER;
}

static void holding_expired(struct vb_timer *timer)
{
	struct vb_held_completions *holder =
		vb_container_of(timer, struct vb_held_completions, timer);
	uint64_t now = vb_now();
	uint64_t next_send = release(holder->qp, false, now, now);
	uint64_t next_receive = release(holder->qp, true, now, now);

	if (VB_MIN(next_send, next_receive) != VB_NEVER)
		vb_timer_at(timer, VB_MIN(next_send, next_receive));
	else
		vb_list_remove(&holder->node);
}

static struct vb_held_completions *holder_of(struct vb_qp *qp)
{
	struct vb_held_completions *holder = qp->lab.held;

	if (holder)
		return holder;
	holder = qp->lab.held = vb_alloc(sizeof(*holder));
	if (!holder)
		return NULL;
	holder->qp = qp;
	holder->timer.expired = holding_expired;
	vb_list_init(&holder->queues[false]);
	vb_list_init(&holder->queues[true]);
	return holder;
}

struct vb_completion *vb_completion_hold(struct vb_qp *qp, bool receive, bool solicited,
					 struct vb_holding holding)
{
	bool behind = qp->lab.held && !vb_list_empty(&qp->lab.held->queues[receive]);
	struct vb_held_completions *holder = holding.lasting || behind ? holder_of(qp) : NULL;
	struct held_completion *held = holder ? vb_alloc(sizeof(*held)) : NULL;

	if (!held) {
		if (behind) /* without memory, their order matters more than their delay */
			release(qp, receive, VB_NEVER, VB_NEVER);
		return NULL;
	}
	held->holding = holding;
	held->due = holding.lasting ? vb_now() + holding.lasting : 0;
	held->solicited = solicited;
	vb_list_append(&holder->queues[receive], &held->node);
	if (!vb_list_linked(&holder->node))
		vb_list_append(&vb_lab_process.holders, &holder->node);
	if (!behind && (!vb_timer_armed(&holder->timer) || held->due < holder->timer.deadline))
		vb_timer_at(&holder->timer, held->due);
	return &held->completion;
}

/* What a rule still holds is found when the timer next expires. */
void vb_held_completions_release(struct vb_qp *qp, bool ruled_too)
{
	for (int receives = 0; qp->lab.held && receives < 2; receives++)
		release(qp, receives, VB_NEVER, ruled_too ? VB_NEVER : 0);
}

struct vb_qp *vb_held_completions_release_to(const struct vb_cq *cq)
{
	struct vb_qp *found = NULL;

	vb_list_for_each(holder, &vb_lab_process.holders, struct vb_held_completions, node) {
		for (int receives = 0; receives < 2; receives++) {
			if (cq_of(holder->qp, receives) != cq ||
			    vb_list_empty(&holder->queues[receives]))
				continue;
			release(holder->qp, receives, VB_NEVER, 0);
			found = holder->qp;
		}
	}
	return found;
}

void vb_held_completions_drop(struct vb_qp *qp)
{
	struct vb_held_completions *holder = qp->lab.held;

	if (!holder)
		return;
	vb_list_splice(&holder->queues[false], &holder->queues[true]);
	vb_list_for_each_safe(held, &holder->queues[false], struct held_completion, node)
		let_go(qp, held);
	vb_timer_cancel(&holder->timer);
	vb_list_remove(&holder->node);
	vb_free(holder);
	qp->lab.held = NULL;
}
