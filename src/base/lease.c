/*
 * Who serves a loop's links: the program or the thread.
 *
 * Waking the thread costs more than a whole round trip, so a program that keeps polling takes a
 * lease, and data wakes nobody. A tick ends the lease once the polling has stopped. If work was
 * left waiting then, as when a program polls and then spins on memory, the next lease is put off
 * for longer each time, and such a program soon has the thread's full attention.
 */
#include <sched.h>

#include "base/loop_private.h"
#include "base/sys.h"

#define POLLS_TO_LEASE 64
#define POLLS_TO_RENEW 2
#define FIRST_TICK (250 * VB_MICROSECOND)
#define LONGEST_TICK VB_MILLISECOND
#define TICKS_TO_FORGIVE 20
#define LONGEST_PENALTY VB_SECOND
/* A program still posting when a tick finds lazy work polls well within this time. */
#define LAZY_GRACE (100 * VB_MICROSECOND)
#define POLLS_PER_TICK_CHECK 128
#define IDLE_POLLS_PER_BUSY 8 /* one that finds work may take long */
#define RECENTLY (200 * VB_MILLISECOND)

static void tick_expired(struct vb_timer *timer);

/*
 * Pollers that outnumber the cores take turns, and one that waits for its turn has not stopped
 * polling. Their ticks are longer by this factor, or the ticks alone would fill the cores.
 */
static uint64_t pollers_per_core(void)
{
	uint64_t now = vb_now(), pollers = 0;
	cpu_set_t cores = { 0 };

	vb_for_each_loop(loop)
		pollers += loop->lease.last_polled + RECENTLY > now;
	if (pollers < 2 ||
	    vb_sys(SYS_sched_getaffinity, vb_loops.starter, sizeof(cores), &cores) <= 0)
		return 1;
	return VB_MAX(pollers / (uint64_t)CPU_COUNT(&cores), 1);
}

static void lengthen_tick(struct vb_lease *lease)
{
	uint64_t longest = LONGEST_TICK * pollers_per_core();

	lease->tick = VB_MIN(lease->tick * 2, longest);
}

static uint64_t note_polling(struct vb_lease *lease)
{
	uint64_t now = vb_now();

	atomic_store_explicit(&lease->last_polled, now, memory_order_relaxed);
	return now;
}

void vb_lease_start_ticking(struct vb_loop *loop)
{
	struct vb_lease *lease = &loop->lease;

	if (vb_timer_armed(&lease->tick_timer) || vb_clock_is_virtual())
		return;
	lease->tick = FIRST_TICK * pollers_per_core();
	vb_loop_timer_after(loop, &lease->tick_timer, tick_expired, lease->tick);
}

VB_OUT_OF_LINE static void take_lease(struct vb_loop *loop)
{
	struct vb_lease *lease = &loop->lease;

	lease->polls = 0;
	if (!loop->thread.started || note_polling(lease) < lease->not_before)
		return;
	lease->held = true;
	lease->polls = POLLS_TO_RENEW; /* the first tick may be due at once */
	lease->ticks = 0;
	vb_watches_wake_thread(&loop->watches, false);
	vb_sources_disarm(loop);
	vb_lease_start_ticking(loop);
}

static void end_lease(struct vb_loop *loop)
{
	loop->lease.held = false;
	vb_watches_wake_thread(&loop->watches, true);
}

static void renew_lease(struct vb_lease *lease)
{
	if (++lease->ticks == TICKS_TO_FORGIVE)
		lease->penalty = 0;
	lease->polls = 0;
}

/* A tick takes some 30 us from a program that shares its core, so one that polls puts it off. */
VB_OUT_OF_LINE static void put_off_tick(struct vb_lease *lease)
{
	uint64_t now = note_polling(lease);

	lease->since_clock_read = 0;
	if (!vb_timer_armed(&lease->tick_timer) ||
	    now + lease->tick / 2 < lease->tick_timer.deadline)
		return;
	renew_lease(lease);
	lengthen_tick(lease);
	vb_timer_postpone(&lease->tick_timer, now + lease->tick);
}

static void review_lease(struct vb_loop *loop)
{
	struct vb_lease *lease = &loop->lease;
	bool left_waiting;

	if (lease->polls >= POLLS_TO_RENEW) {
		renew_lease(lease);
		return;
	}
	end_lease(loop);
	left_waiting = vb_sources_poll(loop);
	left_waiting |= vb_watches_serve_data(&loop->watches);
	if (left_waiting) {
		lease->penalty = VB_MIN(lease->penalty * 4 + LONGEST_TICK, LONGEST_PENALTY);
		lease->not_before = vb_now() + lease->penalty;
	}
}

static void grace_expired(struct vb_timer *timer)
{
	struct vb_loop *loop = timer->loop;

	if (loop->lease.batches_at_tick != loop->lazy_batches)
		return;
	vb_list_for_each(work, &loop->lazy, struct vb_work, node)
		work->late = true;
	vb_work_run(true);
}

static void tick_expired(struct vb_timer *timer)
{
	struct vb_loop *loop = timer->loop;
	struct vb_lease *lease = &loop->lease;
	bool batching = lease->batches_at_tick != loop->lazy_batches;

	lease->batches_at_tick = loop->lazy_batches;
	if (!vb_list_empty(&loop->lazy))
		vb_loop_timer_after(loop, &lease->grace_timer, grace_expired, LAZY_GRACE);
	if (lease->held)
		review_lease(loop);
	if (lease->held || batching) {
		lengthen_tick(lease);
		vb_timer_after(timer, lease->tick);
	}
}

bool vb_loop_progress(struct vb_loop *loop)
{
	struct vb_lease *lease = &loop->lease;
	bool moved = false;

	while (vb_work_run_first(&loop->lazy))
		moved = true;
	moved |= vb_sources_poll(loop);
	if (vb_unlikely(!loop->thread.started))
		moved |= vb_watches_serve_all(&loop->watches);
	else if (loop->watches.data_count)
		moved |= vb_watches_poll_data(&loop->watches);
	if (loop->unsettled)
		vb_work_run(false);
	lease->polls++;
	if (vb_unlikely(!lease->held)) {
		if (lease->polls >= POLLS_TO_LEASE)
			take_lease(loop);
	} else if ((lease->since_clock_read += moved ? IDLE_POLLS_PER_BUSY : 1) >=
		   POLLS_PER_TICK_CHECK) {
		put_off_tick(lease);
	}
	return moved;
}

static void give_up_lease(struct vb_loop *loop)
{
	loop->lease.polls = 0;
	if (!loop->lease.held)
		return;
	end_lease(loop);
	if (!vb_sources_arm(loop))
		vb_background_kick(loop);
}

void vb_loop_hand_over(void)
{
	struct vb_loop *own = vb_in_control() ? vb_thread.shard : NULL;

	if (own)
		vb_claim(own);
	vb_work_run(true);
	give_up_lease(vb_thread.held);
	if (own)
		give_up_lease(own);
}

void vb_lease_forget(struct vb_loop *loop)
{
	vb_timer_cancel(&loop->lease.tick_timer);
	vb_timer_cancel(&loop->lease.grace_timer);
	loop->lease.held = false;
	loop->lease.polls = 0;
}
