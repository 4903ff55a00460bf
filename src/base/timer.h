/* The clock, in nanoseconds, and timers on it. Arming a timer allocates nothing. */
#ifndef VB_BASE_TIMER_H
#define VB_BASE_TIMER_H

#include <time.h>

#include "base/base.h"

#define VB_MICROSECOND UINT64_C(1000)
#define VB_MILLISECOND UINT64_C(1000000)
#define VB_SECOND UINT64_C(1000000000)
#define VB_NEVER UINT64_MAX

static inline struct timespec vb_timespec(uint64_t nanoseconds)
{
	return (struct timespec){ .tv_sec = (time_t)(nanoseconds / VB_SECOND),
				  .tv_nsec = (long)(nanoseconds % VB_SECOND) };
}

/* Set `expired` and zero the rest. It is disarmed before the call, which may arm or free it. */
struct vb_timer {
	void (*expired)(struct vb_timer *timer);
	struct vb_loop *loop; /* NULL for the control loop */
	uint64_t deadline;
	struct vb_timer *child, *sibling, *previous;
};

/* CLOCK_MONOTONIC, unless the clock is virtual. */
uint64_t vb_now(void);

/* These move a timer that is already armed. */
void vb_timer_at(struct vb_timer *timer, uint64_t deadline);
void vb_timer_after(struct vb_timer *timer, uint64_t delay);
void vb_timer_cancel(struct vb_timer *timer);
void vb_timer_move(struct vb_timer *timer, struct vb_loop *to);

static inline bool vb_timer_armed(const struct vb_timer *timer)
{
	return timer->previous != NULL;
}

/* The control loop's earliest deadline, or VB_NEVER. */
uint64_t vb_timers_next(void);

/*
 * For simulations: from this call on, time stands still, no thread starts, and only
 * vb_clock_advance runs timers. Call it before anything else.
 */
void vb_clock_make_virtual(void);
bool vb_clock_is_virtual(void);
/* Moves virtual time to `until`, running each timer at its deadline. Hold the lock. */
void vb_clock_advance(uint64_t until);

#endif
