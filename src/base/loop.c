/* The loops of a process, and which thread has which. */
#include "base/descriptor.h"
#include "base/loop_private.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `loop` is a name. */
#define LOOP_INIT(loop, number)                                                                    \
	{                                                                                          \
		.mutex = VB_MUTEX_INIT((number) + 1), .index = (number),                           \
		.bit = (number) ? UINT64_C(2) << ((number)-1U) % 63 : 1,                           \
		.deferred = VB_LIST_INIT((loop).deferred), .lazy = VB_LIST_INIT((loop).lazy),      \
		.escalated = VB_LIST_INIT((loop).escalated),                                       \
		.sources.active = VB_LIST_INIT((loop).sources.active),                             \
		.sources.parked = VB_LIST_INIT((loop).sources.parked), .watches.sets = { -1, -1 }, \
		.timers.alarm_at = VB_NEVER, .thread.sleep_fd = -1,                                \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

struct vb_loop vb_control_loop = LOOP_INIT(vb_control_loop, 0);
struct vb_loops vb_loops = { .all = { &vb_control_loop },
			     .claimed = VB_LIST_INIT(vb_loops.claimed) };

/* Never freed, so that a thread may lock a loop that its object has just left. */
static struct vb_loop shard_loops[VB_MAX_LOOPS - 1];

struct vb_loop *vb_loop_at(uint32_t index)
{
	return index < VB_MAX_LOOPS ? vb_loops.all[index] : NULL;
}

static struct vb_loop *find_unowned(void)
{
	for (uint32_t index = 1; index < VB_MAX_LOOPS; index++) {
		struct vb_loop *loop = &shard_loops[index - 1];

		if (!vb_loops.all[index]) {
			*loop = (struct vb_loop)LOOP_INIT(*loop, index);
			vb_loops.all[index] = loop;
		}
		if (!loop->owned)
			return loop;
	}
	return NULL;
}

struct vb_loop *vb_loop_for_thread(void)
{
	struct vb_loop *loop = vb_thread.shard ? vb_thread.shard : find_unowned();

	if (!loop || vb_clock_is_virtual() || vb_fds_are_scarce())
		return NULL;
	loop->owned = true;
	vb_thread.shard = loop;
	vb_thread_tidy_at_end();
	vb_claim(loop);
	loop->thread.stopping = false;
	return !vb_background_start(loop) && loop->thread.id ? loop : NULL;
}

void vb_loop_disown(void)
{
	if (vb_thread.shard)
		vb_thread.shard->owned = false;
	vb_thread.shard = NULL;
}
