/* Lets one thread at a time do a job during which it releases the lock. Call with the lock held. */
#ifndef VB_BASE_TURN_H
#define VB_BASE_TURN_H

#include "base/fork.h"
#include "base/lock.h"
#include "base/timer.h"

/* Zeroed, it is free. So it is in a forked child, which lacks the thread that took it. */
struct vb_turn {
	bool taken;
	uint32_t generation;
	struct vb_condition over;
};

static inline bool vb_turn_is_taken(const struct vb_turn *turn)
{
	return turn->taken && turn->generation == vb_fork_generation;
}

static inline void vb_turn_take(struct vb_turn *turn)
{
	while (vb_turn_is_taken(turn))
		vb_wait_uninterruptibly(&turn->over, VB_NEVER);
	turn->taken = true;
	turn->generation = vb_fork_generation;
}

static inline void vb_turn_end(struct vb_turn *turn)
{
	turn->taken = false;
	vb_wake_all(&turn->over);
}

#endif
