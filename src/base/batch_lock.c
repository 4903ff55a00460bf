#include "base/batch_lock.h"

#include <linux/futex.h>

#include "base/sys.h"

#define TURNS_TO_EARN 1024

void vb_batch_lock_init(struct vb_batch_lock *lock, bool is_needed)
{
	*lock = (struct vb_batch_lock){ .owner = &vb_bias_nobody,
					.is_needed = is_needed,
					.mutex = PTHREAD_MUTEX_INITIALIZER };
}

void vb_batch_wake_revoker(struct vb_batch_lock *lock)
{
	vb_sys(SYS_futex, &lock->inside, FUTEX_WAKE_PRIVATE, 1);
}

static void revoke_bias(struct vb_batch_lock *lock)
{
	lock->revoking = true;
	lock->owner = &vb_bias_nobody;
	vb_bias_fence();
	while (lock->inside)
		vb_sys(SYS_futex, &lock->inside, FUTEX_WAIT_PRIVATE, 1);
	lock->revoking = false;
}

/* A thread has a slot only where a bias can be revoked. */
static void count_turn(struct vb_batch_lock *lock, struct vb_bias_slot *slot)
{
	lock->turns = lock->last == slot ? lock->turns + 1 : 1;
	lock->last = slot;
	if (slot && lock->turns == TURNS_TO_EARN && (!lock->favourite || lock->favourite == slot))
		lock->owner = lock->favourite = slot;
}

void vb_batch_lock_by_mutex(struct vb_batch_lock *lock)
{
	struct vb_bias_slot *slot = vb_thread.bias_slot;

	/* It may have been on its way in when the bias was revoked. */
	if (slot && lock->favourite == slot)
		vb_batch_leave(lock);
	pthread_mutex_lock(&lock->mutex);
	if (!vb_batch_is_biased_to(lock, &vb_bias_nobody))
		revoke_bias(lock);
	lock->by_mutex = true;
	count_turn(lock, slot);
}
