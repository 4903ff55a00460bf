#include "base/fork.h"

#include <pthread.h>

#include "base/lock.h"
#include "base/loop_private.h"
#include "base/notifier.h"
#include "base/signals.h"

uint32_t vb_fork_generation;

static struct vb_list hooks = VB_LIST_INIT(hooks);
/* Those made with a lock held, as by a crash handler that starts a debugger. We stay out of them.
 */
static VB_THREAD_LOCAL unsigned int interrupting_forks;

void vb_fork_hook_add(struct vb_fork_hook *hook)
{
	if (!vb_list_linked(&hook->node))
		vb_list_append(&hooks, &hook->node);
}

void vb_fork_hook_remove(struct vb_fork_hook *hook)
{
	vb_list_remove(&hook->node);
}

static void disown_parents(void)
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
}

/* Holding every lock across the fork hands the child every structure whole. */
static void before_fork(void)
{
	if (vb_thread.held) {
		interrupting_forks++;
		return;
	}
	vb_thread.is_forking = true;
	vb_lock();
	vb_claim_all();
	vb_thread.is_forking = false;
}

static void after_fork(void)
{
	if (interrupting_forks)
		interrupting_forks--;
	else
		vb_unlock();
}

static void in_child(void)
{
	vb_signals_after_fork();
	if (!interrupting_forks)
		disown_parents();
	after_fork();
}

/* Another library's constructor may bring us here before ThreadSanitizer has started. */
__attribute__((constructor, no_sanitize("thread"))) void vb_fork_register(void)
{
	static atomic_bool registered;

	if (!atomic_exchange(&registered, true))
		pthread_atfork(before_fork, after_fork, in_child);
}
