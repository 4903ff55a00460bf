/*
 * Keeps other threads out from ibv_wr_start or ibv_start_poll until the batch ends. The program's
 * code runs under it, so it is no loop's lock. Like those, it is biased (mutex.h), but only ever to
 * one thread, whose late store therefore harms nobody.
 */
#ifndef VB_BASE_BATCH_LOCK_H
#define VB_BASE_BATCH_LOCK_H

#include <pthread.h>

#include "base/mutex.h"

struct vb_batch_lock {
	_Atomic(struct vb_bias_slot *) owner; /* of the bias; never NULL */
	atomic_uint inside;		      /* whether it is */
	atomic_bool revoking;
	bool by_mutex; /* how the holder came in */
	bool is_needed;

	pthread_mutex_t mutex;
	_Atomic(struct vb_bias_slot *) favourite; /* the one that has ever owned it */
	struct vb_bias_slot *last;
	uint32_t turns; /* of `last`, in a row */
};

/* One that is not needed does nothing. */
void vb_batch_lock_init(struct vb_batch_lock *lock, bool is_needed);
void vb_batch_lock_by_mutex(struct vb_batch_lock *lock);
void vb_batch_wake_revoker(struct vb_batch_lock *lock);

VB_INLINE bool vb_batch_is_biased_to(const struct vb_batch_lock *lock,
				     const struct vb_bias_slot *slot)
{
	return atomic_load_explicit(&lock->owner, memory_order_relaxed) == slot;
}

VB_INLINE void vb_batch_leave(struct vb_batch_lock *lock)
{
	atomic_store_explicit(&lock->inside, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_unlikely(atomic_load_explicit(&lock->revoking, memory_order_relaxed)))
		vb_batch_wake_revoker(lock);
}

VB_INLINE void vb_batch_lock(struct vb_batch_lock *lock)
{
	const struct vb_bias_slot *slot = vb_thread.bias_slot;

	if (vb_likely(vb_batch_is_biased_to(lock, slot))) {
		atomic_store_explicit(&lock->inside, 1, memory_order_relaxed);
		atomic_signal_fence(memory_order_seq_cst);
		if (vb_likely(vb_batch_is_biased_to(lock, slot)))
			return;
	}
	if (lock->is_needed)
		vb_batch_lock_by_mutex(lock);
}

VB_INLINE void vb_batch_unlock(struct vb_batch_lock *lock)
{
	if (vb_likely(!lock->by_mutex)) {
		vb_batch_leave(lock);
		return;
	}
	lock->by_mutex = false;
	pthread_mutex_unlock(&lock->mutex);
}

#endif
