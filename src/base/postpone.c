#include "base/postpone.h"

#include <stdatomic.h>

#include "base/signals.h"
#include "base/thread.h"

/* Atomic, since a handler that calls a verb may interrupt the release. */
static VB_THREAD_LOCAL struct vb_postponed *_Atomic calls;

void vb_postpone(struct vb_postponed *call, void (*run)(struct vb_postponed *call))
{
	if (!vb_thread.held) {
		run(call);
		return;
	}
	*call = (struct vb_postponed){ run, calls };
	calls = call;
	vb_thread.has_postponed = true;
}

void vb_run_postponed(void)
{
	const int saved_errno = errno;

	vb_thread.uninterruptible++;
	for (struct vb_postponed *call = atomic_exchange(&calls, NULL), *next; call; call = next) {
		next = call->next;
		call->run(call);
	}
	if (!--vb_thread.uninterruptible) {
		vb_thread.has_postponed = false;
		vb_signals_resume();
	}
	errno = saved_errno;
}
