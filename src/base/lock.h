/*
 * The one lock that guards all of a process's RDMA state. Entry points take it; everything below
 * them, callbacks included, runs with it held, and nothing waits while holding it.
 */
#ifndef VB_BASE_LOCK_H
#define VB_BASE_LOCK_H

#include <stdatomic.h>

#include "base/base.h"

void vb_lock(void);
/* Fails also while another thread waits, so that a polling loop cannot starve it. */
bool vb_trylock(void);
/* Gives up after a while, since exit may come from a signal that interrupted the holder. */
bool vb_lock_for_exit(void);
/* Runs the deferred work (loop.h) first. */
void vb_unlock(void);

/* Something to wait for. Zeroed, it is ready for use; it may be freed once nobody waits. */
struct vb_condition {
	atomic_uint generation;
	uint32_t waiters;
};

/*
 * Releases the lock until the condition is signalled or the real clock reaches `deadline`
 * (VB_NEVER for none), and takes it again. Returns 0, -ETIMEDOUT or -EINTR; 0 may be spurious.
 */
int vb_wait(struct vb_condition *condition, uint64_t deadline);
void vb_wake_all(struct vb_condition *condition);

#endif
