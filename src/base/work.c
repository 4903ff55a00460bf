#include "base/loop_private.h"

static void defer(struct vb_loop *loop, struct vb_list *queue, struct vb_work *work)
{
	work->lazy = work->late = false;
	vb_list_append(queue, &work->node);
	loop->unsettled = true;
}

void vb_work_queue(struct vb_work *work)
{
	struct vb_loop *loop = vb_loop_or_control(work->loop);

	vb_list_remove(&work->node);
	defer(loop, &loop->deferred, work);
}

void vb_work_escalate(struct vb_work *work)
{
	struct vb_loop *loop = vb_thread.held;

	if (!vb_list_linked(&work->node))
		defer(loop, vb_in_control() ? &loop->deferred : &loop->escalated, work);
}

void vb_work_defer_lazily(struct vb_work *work)
{
	struct vb_loop *loop = vb_loop_or_control(work->loop);

	if (vb_list_linked(&work->node))
		return;
	if (vb_list_empty(&loop->lazy)) {
		loop->lazy_batches++;
		vb_thread.left_lazy = loop;
		if (!vb_timer_armed(&loop->lease.tick_timer) && !loop->thread.serving)
			vb_lease_start_ticking(loop);
	}
	work->lazy = true;
	work->late = false;
	vb_list_append(&loop->lazy, &work->node);
}

void vb_work_move(struct vb_work *work, struct vb_loop *to)
{
	bool queued = vb_list_linked(&work->node);

	vb_work_cancel(work);
	work->loop = to;
	if (queued)
		vb_work_defer(work);
}

static bool run_claimed(bool lazy_too)
{
	vb_list_for_each(loop, &vb_loops.claimed, struct vb_loop, claim)
		if (vb_work_run_first(&loop->deferred) ||
		    (lazy_too && vb_work_run_first(&loop->lazy)))
			return true;
	return false;
}

void vb_work_run(bool lazy_too)
{
	struct vb_loop *loop = vb_thread.held;
	bool in_control = vb_in_control();

	while (vb_work_run_first(&loop->deferred) || (lazy_too && vb_work_run_first(&loop->lazy)) ||
	       (in_control && run_claimed(lazy_too)))
		continue;
	loop->unsettled = !vb_list_empty(in_control ? &vb_loops.claimed : &loop->escalated);
}

/* A program may exit right after its last completion, while the peer is owed what we held back. */
__attribute__((destructor)) void vb_work_finish(void)
{
	if (!vb_loop_started_here() || vb_clock_is_virtual() || !vb_lock_for_exit())
		return;
	vb_claim_all();
	vb_work_run(true);
	vb_unlock();
}

void vb_work_forget(struct vb_loop *loop)
{
	while (vb_list_pop(&loop->deferred) || vb_list_pop(&loop->lazy))
		continue;
}
