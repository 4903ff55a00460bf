#include "base/fork.h"

#include <pthread.h>

#include "base/lock.h"
#include "base/loop_private.h"
#include "base/notifier.h"

uint32_t vb_fork_generation;
atomic_bool vb_fork_watched;

static struct vb_list hooks = VB_LIST_INIT(hooks);

void vb_fork_hook_add(struct vb_fork_hook *hook)
{
	if (!vb_list_linked(&hook->node))
		vb_list_append(&hooks, &hook->node);
}

void vb_fork_hook_remove(struct vb_fork_hook *hook)
{
	vb_list_remove(&hook->node);
}

static void in_child(void)
{
	struct vb_list pending = VB_LIST_INIT(pending);
	struct vb_list *node;

	vb_fork_generation++;
	vb_fds_adopt();
	vb_loops_forget();
	vb_notifiers_renew();
	/* One at a time, since a hook may remove others. */
	vb_list_splice(&pending, &hooks);
	while ((node = vb_list_pop(&pending))) {
		struct vb_fork_hook *hook = vb_container_of(node, struct vb_fork_hook, node);

		vb_list_append(&hooks, node);
		hook->in_child(hook);
	}
	vb_unlock();
}

/* Holding every lock across the fork hands the child every structure whole. */
static void before_fork(void)
{
	vb_lock();
	vb_claim_all();
}

static void register_handlers(void)
{
	pthread_atfork(before_fork, vb_unlock, in_child);
	atomic_store_explicit(&vb_fork_watched, true, memory_order_release);
}

void vb_fork_start_watching(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_handlers);
}
