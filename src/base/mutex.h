/*
 * A futex lock that becomes biased to a thread which takes it many times in a row. That thread
 * comes and goes with plain stores, where a locked instruction would wait for every store to shared
 * memory before it. Any other thread takes the futex and then revokes the bias, paying with
 * membarrier for the fence that the owner left out. Only lock.h and batch_lock.h use this.
 */
#ifndef VB_BASE_MUTEX_H
#define VB_BASE_MUTEX_H

#include <stdalign.h>
#include <stdatomic.h>

#include "base/thread.h"

/* A thread's own word, so that its late store harms no later owner of the bias. */
struct vb_bias_slot {
	alignas(VB_CACHE_LINE) atomic_uint inside; /* the ID of a mutex, or 0 */
	atomic_bool taken;
};

struct vb_mutex {
	_Atomic(struct vb_bias_slot *) owner; /* of the bias; never NULL */
	uint32_t id;
	atomic_uint state, waiters;

	struct vb_bias_slot *leaving; /* revoked, and perhaps still inside */
	const struct vb_thread *last_thread, *last_program_thread;
	uint32_t turns;	    /* of `last_thread`, in a row */
	uint32_t handovers; /* from one of the program's threads to another */
};

extern struct vb_bias_slot vb_bias_nobody;

/* `number` is not 0, and differs from every other mutex's. */
#define VB_MUTEX_INIT(number)                                                                      \
	{                                                                                          \
		.owner = &vb_bias_nobody, .id = (number)                                           \
	}

void vb_bias_wake_revoker(struct vb_bias_slot *slot);
/* A fence in every thread. */
void vb_bias_fence(void);

static inline bool vb_mutex_is_biased_to(const struct vb_mutex *mutex,
					 const struct vb_bias_slot *slot)
{
	return atomic_load_explicit(&mutex->owner, memory_order_relaxed) == slot;
}

/* If false, the bias has been revoked, and the revoker needs waking. */
VB_INLINE bool vb_bias_leave(struct vb_mutex *mutex, struct vb_bias_slot *slot)
{
	atomic_store_explicit(&slot->inside, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	return vb_mutex_is_biased_to(mutex, slot);
}

/* A thread is inside at most one mutex by its bias. If false, call vb_bias_turn_back. */
VB_INLINE bool vb_bias_enter(struct vb_mutex *mutex)
{
	struct vb_bias_slot *slot = vb_thread.bias_slot;

	if (vb_unlikely(!vb_mutex_is_biased_to(mutex, slot)))
		return false;
	atomic_store_explicit(&slot->inside, mutex->id, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst); /* a revoker's membarrier makes it a real one */
	return vb_mutex_is_biased_to(mutex, slot);
}

static inline void vb_bias_turn_back(void)
{
	struct vb_bias_slot *slot = vb_thread.bias_slot;

	if (slot && atomic_load_explicit(&slot->inside, memory_order_relaxed)) {
		atomic_store_explicit(&slot->inside, 0, memory_order_release);
		vb_bias_wake_revoker(slot);
	}
}

/* These two count towards a bias. Trying fails while another thread waits, or it would starve. */
void vb_mutex_lock(struct vb_mutex *mutex);
bool vb_mutex_trylock(struct vb_mutex *mutex);
/* For whatever did not come in by vb_bias_enter. */
void vb_mutex_unlock(struct vb_mutex *mutex);

/*
 * Takes a further mutex, and earns nothing by it. In two steps, so that the owners of several
 * biases can all be leaving at once.
 */
void vb_mutex_begin_claim(struct vb_mutex *mutex);
void vb_mutex_finish_claim(struct vb_mutex *mutex);

/* In the child of a fork, which holds the mutex. */
void vb_mutex_forget_others(struct vb_mutex *mutex);
/* For a thread that ends. The slot's next thread inherits its biases. */
void vb_bias_slot_free(void);

#endif
