#include "base/lock.h"

#include <limits.h>
#include <linux/futex.h>
#include <time.h>

#include "base/loop_private.h"
#include "base/sanitizers.h"
#include "base/signals.h"
#include "base/sys.h"

#define EXIT_PATIENCE (100 * VB_MILLISECOND)

static void tell_tsan(void (*note)(void *address))
{
	if (vb_program_has_tsan())
		note(&vb_control_loop);
}

static void note_released(void)
{
	atomic_signal_fence(memory_order_seq_cst);
	vb_thread.held = NULL;
	if (vb_thread.has_postponed)
		vb_run_postponed();
}

static void note_taken(struct vb_loop *loop)
{
	loop->without_bias = true;
	tell_tsan(vb_tsan_acquire);
}

void vb_lock_without_bias(struct vb_loop *loop)
{
	vb_bias_turn_back();
	if (vb_unlikely(!vb_loops.used) && !vb_thread.is_forking) {
		vb_signals_wrap();
		vb_loops.used = true;
	}
	vb_mutex_lock(&loop->mutex);
	note_taken(loop);
}

bool vb_trylock_without_bias(struct vb_loop *loop)
{
	vb_bias_turn_back();
	if (!vb_mutex_trylock(&loop->mutex)) {
		note_released();
		return false;
	}
	note_taken(loop);
	return true;
}

void vb_lock(void)
{
	vb_loop_lock(&vb_control_loop);
}

bool vb_lock_for_exit(void)
{
	uint64_t deadline = vb_now() + EXIT_PATIENCE;

	if (vb_thread.held)
		return false;
	while (!vb_loop_trylock(&vb_control_loop)) {
		if (vb_now() > deadline)
			return false;
		vb_sys(SYS_sched_yield);
	}
	return true;
}

static void finish_claim(struct vb_loop *loop)
{
	vb_mutex_finish_claim(&loop->mutex);
	vb_list_append(&vb_loops.claimed, &loop->claim);
	vb_list_splice(&vb_control_loop.deferred, &loop->escalated);
	vb_control_loop.unsettled = true;
}

static bool needs_claim(const struct vb_loop *loop, uint64_t mask)
{
	return loop->bit & mask && !vb_is_held(loop);
}

void vb_claim_other(struct vb_loop *loop)
{
	if (!needs_claim(loop, UINT64_MAX))
		return;
	vb_mutex_begin_claim(&loop->mutex);
	finish_claim(loop);
}

void vb_claim_some(uint64_t mask)
{
	vb_for_each_loop(loop)
		if (needs_claim(loop, mask))
			vb_mutex_begin_claim(&loop->mutex);
	vb_for_each_loop(loop)
		if (needs_claim(loop, mask))
			finish_claim(loop);
}

void vb_claim_all(void)
{
	vb_claim_some(UINT64_MAX);
}

static void release_claims(void)
{
	for (struct vb_list *node; (node = vb_list_pop(&vb_loops.claimed));) {
		struct vb_loop *loop = vb_container_of(node, struct vb_loop, claim);

		loop->unsettled = false;
		vb_mutex_unlock(&loop->mutex);
	}
}

/* Returns whether it has left work for the control lock. */
static bool release(struct vb_loop *loop)
{
	bool escalates, without_bias = loop->without_bias;

	if (loop->unsettled)
		vb_work_run(false);
	loop->unsettled = loop->without_bias = false;
	escalates = !vb_list_empty(&loop->escalated);
	tell_tsan(vb_tsan_release);
	if (loop == &vb_control_loop)
		release_claims();
	if (without_bias)
		vb_mutex_unlock(&loop->mutex);
	else if (!vb_bias_leave(&loop->mutex, vb_thread.bias_slot))
		vb_bias_wake_revoker(vb_thread.bias_slot);
	return escalates;
}

int vb_unlock_in_full(int result)
{
	struct vb_loop *loop = vb_thread.held;

	if (release(loop)) {
		vb_lock();
		vb_claim(loop);
		release(&vb_control_loop);
	}
	note_released();
	return result;
}

int vb_unlock_after_revocation(int result)
{
	vb_bias_wake_revoker(vb_thread.bias_slot);
	note_released();
	return result;
}

int vb_unlock_with_postponed(int result)
{
	vb_run_postponed();
	return result;
}

void vb_unlock_in_call(void)
{
	vb_thread.uninterruptible++;
	vb_unlock();
}

void vb_relock(void)
{
	vb_lock();
	vb_thread.uninterruptible--;
}

int vb_wait(struct vb_condition *condition, uint64_t deadline)
{
	struct timespec until = vb_timespec(deadline);
	unsigned int seen = atomic_load_explicit(&condition->generation, memory_order_relaxed);
	long result;

	condition->waiters++;
	vb_loop_hand_over();
	vb_unlock();
	result = vb_sys(SYS_futex, &condition->generation, FUTEX_WAIT_BITSET_PRIVATE, seen,
			deadline == VB_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
	vb_lock();
	condition->waiters--;
	return result == -ETIMEDOUT || result == -EINTR ? (int)result : 0;
}

int vb_wait_uninterruptibly(struct vb_condition *condition, uint64_t deadline)
{
	int result;

	vb_thread.uninterruptible++;
	result = vb_wait(condition, deadline);
	vb_thread.uninterruptible--;
	return result == -EINTR ? 0 : result;
}

void vb_wake_all(struct vb_condition *condition)
{
	if (!condition->waiters)
		return;
	atomic_fetch_add_explicit(&condition->generation, 1, memory_order_relaxed);
	vb_sys(SYS_futex, &condition->generation, FUTEX_WAKE_PRIVATE, INT_MAX);
}
