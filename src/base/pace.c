/* When a program that polls in vain gives up its core. */
#include "base/lock.h"
#include "base/sys.h"
#include "base/timer.h"

/* A peer that is running answers sooner; one that is not may need our core. */
#define SPIN_BEFORE_YIELD (30 * VB_MICROSECOND)
#define SPIN_IN_A_CROWD (VB_MICROSECOND / 2)
#define YIELD_TO_NOBODY (VB_MICROSECOND * 3 / 2)
#define YIELD_TO_A_HOG (500 * VB_MICROSECOND)

/* What the program waits for on one loop may follow from what it has left undone on another. */
static void finish_lazy_work(void)
{
	if (!vb_thread.left_lazy || !vb_loop_trylock(vb_thread.left_lazy))
		return;
	vb_work_run(true);
	vb_thread.left_lazy = NULL;
	vb_unlock();
}

/*
 * A yield that comes back soon, but not at once, let another poller run: then our peer may well be
 * among those waiting for a core, and spinning only delays it. One that takes a whole time slice
 * fed a process that computes, and is worth putting off.
 */
void vb_loop_pause(void)
{
	static VB_THREAD_LOCAL uint64_t idle_since;
	static VB_THREAD_LOCAL bool crowded;

	finish_lazy_work();

	uint64_t now = vb_now();

	if (vb_thread.idle_polls == VB_POLLS_PER_PAUSE)
		idle_since = now;
	if (now - idle_since < (crowded ? SPIN_IN_A_CROWD : SPIN_BEFORE_YIELD))
		return;
	vb_thread.idle_polls = 0;
	vb_sys(SYS_sched_yield);
	uint64_t away = vb_now() - now;
	crowded = away > YIELD_TO_NOBODY && away < YIELD_TO_A_HOG;
}
