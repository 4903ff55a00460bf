#include "base/lock.h"
#include "base/loop_private.h"

struct vb_list vb_deferred_work = VB_LIST_INIT(vb_deferred_work);
struct vb_list vb_lazy_work = VB_LIST_INIT(vb_lazy_work);
uint64_t vb_lazy_batches;

void vb_work_defer(struct vb_work *work)
{
	if (vb_list_linked(&work->node) && !work->lazy)
		return;
	vb_list_remove(&work->node);
	work->lazy = work->late = false;
	vb_list_append(&vb_deferred_work, &work->node);
}

void vb_work_defer_lazily(struct vb_work *work)
{
	if (vb_list_linked(&work->node))
		return;
	if (vb_list_empty(&vb_lazy_work)) {
		vb_lazy_batches++;
		vb_loop_cover_lazy_work();
	}
	work->lazy = true;
	work->late = false;
	vb_list_append(&vb_lazy_work, &work->node);
}

void vb_work_cancel(struct vb_work *work)
{
	vb_list_remove(&work->node);
}

void vb_work_run(bool lazy_too)
{
	for (;;) {
		struct vb_list *node = vb_list_pop(&vb_deferred_work);
		struct vb_work *work;

		if (!node && lazy_too)
			node = vb_list_pop(&vb_lazy_work);
		if (!node)
			return;
		work = vb_container_of(node, struct vb_work, node);
		work->run(work);
	}
}

/* A program may exit right after its last completion, while the peer is owed what we held back. */
__attribute__((destructor)) void vb_work_finish(void)
{
	if (!vb_loop_started_here() || vb_clock_is_virtual() || !vb_lock_for_exit())
		return;
	vb_work_run(true);
	vb_unlock();
}

void vb_work_mark_late(void)
{
	vb_list_for_each(work, &vb_lazy_work, struct vb_work, node)
		work->late = true;
}

void vb_work_forget(void)
{
	while (vb_list_pop(&vb_deferred_work) || vb_list_pop(&vb_lazy_work))
		continue;
}
