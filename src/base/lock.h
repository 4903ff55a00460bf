/*
 * Each loop has a lock, which guards all that the loop serves. Entry points take one; everything
 * below them, callbacks included, runs with it held, and nothing waits while holding it.
 *
 * "The lock", or the control lock, is the control loop's. It guards all but what has moved to a
 * shard. Its holder may claim any shards too, in any order. The holder of a shard's lock alone
 * takes no other, and leaves what needs the control lock to vb_work_escalate.
 */
#ifndef VB_BASE_LOCK_H
#define VB_BASE_LOCK_H

#include "base/loop.h"
#include "base/postpone.h"

void vb_lock(void);
/* Gives up after a while, since a holder may have faulted, and be in the handler for good. */
bool vb_lock_for_exit(void);

static inline bool vb_in_control(void)
{
	return vb_thread.held == &vb_control_loop;
}

/* Each takes the lock when vb_bias_enter has not. */
void vb_lock_without_bias(struct vb_loop *loop);
bool vb_trylock_without_bias(struct vb_loop *loop);

/* Follow it with one of the two above if it fails. */
VB_INLINE bool vb_lock_by_bias(struct vb_loop *loop)
{
	vb_thread.held = loop;
	return vb_likely(vb_bias_enter(&loop->mutex));
}

static inline void vb_loop_lock(struct vb_loop *loop)
{
	if (!vb_lock_by_bias(loop))
		vb_lock_without_bias(loop);
}

/* Fails also while another thread waits, so that a polling loop cannot starve it. */
static inline bool vb_loop_trylock(struct vb_loop *loop)
{
	return vb_lock_by_bias(loop) || vb_trylock_without_bias(loop);
}

/* These three take up vb_unlock_with where it leaves off. */
int vb_unlock_in_full(int result);
int vb_unlock_after_revocation(int result);
int vb_unlock_with_postponed(int result);

/* As vb_unlock, and returns `result`, which so needs no register that survives a call. */
VB_INLINE int vb_unlock_with(int result)
{
	struct vb_loop *loop = vb_thread.held;

	if (vb_unlikely(loop->unsettled || loop->without_bias))
		return vb_unlock_in_full(result);
	if (vb_unlikely(!vb_bias_leave(&loop->mutex, vb_thread.bias_slot)))
		return vb_unlock_after_revocation(result);
	atomic_signal_fence(memory_order_seq_cst);
	vb_thread.held = NULL;
	return vb_unlikely(vb_thread.has_postponed) ? vb_unlock_with_postponed(result) : result;
}

/* Releases whichever lock is held, and the claims. Deferred work runs first. */
static inline void vb_unlock(void)
{
	vb_unlock_with(0);
}

/*
 * Release the control lock in mid-call, and take it again. Signals stay postponed in between, as
 * in an uninterruptible sleep, so that no handler meets a call half done, or jumps out of it.
 */
void vb_unlock_in_call(void);
void vb_relock(void);

void vb_claim_other(struct vb_loop *loop);

/*
 * Makes sure that this thread has the loop's lock, until vb_unlock or vb_wait. It must have either
 * that or the control lock already.
 */
static inline void vb_claim(struct vb_loop *loop)
{
	if (loop != vb_thread.held)
		vb_claim_other(loop);
}

/* Under the control lock. */
static inline bool vb_is_held(const struct vb_loop *loop)
{
	return loop == &vb_control_loop || vb_list_linked(&loop->claim);
}

void vb_claim_all(void);
/* Those whose `bit` is in the mask. */
void vb_claim_some(uint64_t mask);

/* Something to wait for. Zeroed, it is ready for use; it may be freed once nobody waits. */
struct vb_condition {
	atomic_uint generation;
	uint32_t waiters;
};

/*
 * Releases the control lock until the condition is signalled or the real clock reaches `deadline`
 * (VB_NEVER for none), and takes it again. Returns 0, -ETIMEDOUT or -EINTR; 0 may be spurious.
 */
int vb_wait(struct vb_condition *condition, uint64_t deadline);
/* The same with signals postponed, for a wait that ends by itself. Never -EINTR. */
int vb_wait_uninterruptibly(struct vb_condition *condition, uint64_t deadline);
void vb_wake_all(struct vb_condition *condition);

#endif
