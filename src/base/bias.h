/*
 * A way round the lock for the one thread that takes it nearly always. That thread comes and goes
 * with plain stores, where a locked instruction would wait for every store to shared memory before
 * it. Any other thread takes the real lock and then revokes the bias, paying for the barrier that
 * the favourite left out. Only lock.c uses this.
 */
#ifndef VB_BASE_BIAS_H
#define VB_BASE_BIAS_H

#include <stdalign.h>
#include <stdatomic.h>

#include "base/base.h"

/* One for each thread that has ever been favoured, so that a late store harms no successor. */
struct vb_bias_seat {
	alignas(VB_CACHE_LINE) atomic_uint inside;
};

extern _Atomic(struct vb_bias_seat *) vb_bias_favourite;
extern VB_THREAD_LOCAL struct vb_bias_seat *vb_bias_own_seat;

void vb_bias_wake_revoker(struct vb_bias_seat *seat);

static inline bool vb_bias_is_favoured(const struct vb_bias_seat *seat)
{
	return atomic_load_explicit(&vb_bias_favourite, memory_order_relaxed) == seat;
}

/* Returns false if this thread is not inside by its bias. */
static inline bool vb_bias_leave(void)
{
	struct vb_bias_seat *seat = vb_bias_own_seat;

	if (!seat || !atomic_load_explicit(&seat->inside, memory_order_relaxed))
		return false;
	atomic_store_explicit(&seat->inside, false, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_unlikely(!vb_bias_is_favoured(seat)))
		vb_bias_wake_revoker(seat);
	return true;
}

static inline bool vb_bias_enter(void)
{
	struct vb_bias_seat *seat = vb_bias_own_seat;

	if (!seat || !vb_bias_is_favoured(seat) ||
	    atomic_load_explicit(&seat->inside, memory_order_relaxed))
		return false;
	atomic_store_explicit(&seat->inside, true, memory_order_relaxed);
	atomic_signal_fence(
		memory_order_seq_cst); /* a revoker's membarrier makes this a real one */
	if (vb_likely(vb_bias_is_favoured(seat)))
		return true;
	vb_bias_leave();
	return false;
}

/*
 * Call on taking the real lock. Revokes another thread's bias, or counts towards this one's.
 * Without `wait`, returns false while the favourite is still inside.
 */
bool vb_bias_settle(bool wait);

/* In the child of a fork. Returns whether this thread is inside by its bias. */
bool vb_bias_forget_revoker(void);

#endif
