#include "base/lock.h"

#include <limits.h>
#include <linux/futex.h>
#include <time.h>

#include "base/bias.h"
#include "base/loop_private.h"
#include "base/sys.h"

enum {
	FREE,
	HELD,
	CONTENDED
};

/* Most holders are done within this many looks, which is cheaper than sleeping. */
#define SPINS_BEFORE_SLEEP 100
#define EXIT_PATIENCE (100 * VB_MILLISECOND)

static atomic_uint lock_state;
static atomic_uint lock_waiters;

/*
 * Present in a program built with ThreadSanitizer, which sees our copies but not our atomics, and
 * would otherwise report each one that our thread makes as a race.
 */
void tsan_acquire(void *address) __asm__("__tsan_acquire") __attribute__((weak));
void tsan_release(void *address) __asm__("__tsan_release") __attribute__((weak));

static bool take(void)
{
	unsigned int expected = FREE;

	return atomic_compare_exchange_strong_explicit(&lock_state, &expected, HELD,
						       memory_order_acquire, memory_order_relaxed);
}

static bool take_by_spinning(void)
{
	for (int i = 0; i < SPINS_BEFORE_SLEEP; i++)
		if (atomic_load_explicit(&lock_state, memory_order_relaxed) == FREE && take())
			return true;
	return false;
}

static void take_contended(void)
{
	atomic_fetch_add_explicit(&lock_waiters, 1, memory_order_relaxed);
	if (!take_by_spinning())
		while (atomic_exchange_explicit(&lock_state, CONTENDED, memory_order_acquire) !=
		       FREE)
			vb_sys(SYS_futex, &lock_state, FUTEX_WAIT_PRIVATE, CONTENDED);
	atomic_fetch_sub_explicit(&lock_waiters, 1, memory_order_relaxed);
}

__attribute__((noinline)) static void lock_really(void)
{
	vb_fork_watch();
	if (vb_unlikely(atomic_load_explicit(&lock_waiters, memory_order_relaxed) || !take()))
		take_contended();
	vb_bias_settle(true);
}

__attribute__((noinline)) static void unlock_really(void)
{
	if (atomic_exchange_explicit(&lock_state, FREE, memory_order_release) == CONTENDED)
		vb_sys(SYS_futex, &lock_state, FUTEX_WAKE_PRIVATE, 1);
}

__attribute__((noinline)) static bool trylock_really(void)
{
	if (atomic_load_explicit(&lock_waiters, memory_order_relaxed) ||
	    atomic_load_explicit(&lock_state, memory_order_relaxed) != FREE || !take())
		return false;
	if (vb_bias_settle(false))
		return true;
	unlock_really();
	return false;
}

void vb_lock(void)
{
	if (!vb_bias_enter())
		lock_really();
	if (vb_unlikely(tsan_acquire))
		tsan_acquire(&lock_waiters);
}

bool vb_trylock(void)
{
	if (!vb_bias_enter() && !trylock_really())
		return false;
	if (vb_unlikely(tsan_acquire))
		tsan_acquire(&lock_waiters);
	return true;
}

bool vb_lock_for_exit(void)
{
	for (uint64_t deadline = vb_now() + EXIT_PATIENCE; !vb_trylock(); vb_sys(SYS_sched_yield))
		if (vb_now() > deadline)
			return false;
	return true;
}

void vb_unlock(void)
{
	if (!vb_list_empty(&vb_deferred_work))
		vb_work_run(false);
	if (vb_unlikely(tsan_release))
		tsan_release(&lock_waiters);
	if (!vb_bias_leave())
		unlock_really();
}

void vb_lock_forget_waiters(void)
{
	atomic_store_explicit(&lock_waiters, 0, memory_order_relaxed);
	if (vb_bias_forget_revoker())
		atomic_store_explicit(&lock_state, FREE, memory_order_relaxed);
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

void vb_wake_all(struct vb_condition *condition)
{
	if (!condition->waiters)
		return;
	atomic_fetch_add_explicit(&condition->generation, 1, memory_order_relaxed);
	vb_sys(SYS_futex, &condition->generation, FUTEX_WAKE_PRIVATE, INT_MAX);
}
