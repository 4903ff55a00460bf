/* A loop's timers are a pairing heap; a timerfd, set no later than its root, wakes the thread. */
#include <sys/timerfd.h>

#include "base/loop_private.h"
#include "base/sys.h"

static bool is_virtual;
static uint64_t virtual_now = VB_SECOND;

uint64_t vb_now(void)
{
	struct timespec now;

	if (vb_unlikely(is_virtual))
		return virtual_now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * VB_SECOND + (uint64_t)now.tv_nsec;
}

static void adopt(struct vb_timer *parent, struct vb_timer *child)
{
	child->sibling = parent->child;
	if (child->sibling)
		child->sibling->previous = child;
	child->previous = parent;
	parent->child = child;
}

static struct vb_timer *meld(struct vb_timer *a, struct vb_timer *b)
{
	if (!a || !b)
		return a ? a : b;
	if (b->deadline < a->deadline) {
		adopt(b, a);
		return b;
	}
	adopt(a, b);
	return a;
}

/* Two passes, in pairs and then back, are what keep the heap shallow. */
static struct vb_timer *meld_siblings(struct vb_timer *first)
{
	struct vb_timer *pairs = NULL, *root = NULL;

	while (first) {
		struct vb_timer *second = first->sibling;
		struct vb_timer *rest = second ? second->sibling : NULL;
		struct vb_timer *pair = meld(first, second);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct vb_timer *rest = pairs->sibling;

		root = meld(root, pairs);
		pairs = rest;
	}
	return root;
}

static struct vb_timers *timers_of(const struct vb_timer *timer)
{
	return &vb_loop_or_control(timer->loop)->timers;
}

static void insert(struct vb_timers *timers, struct vb_timer *tree)
{
	struct vb_timer *root = meld(timers->anchor.child, tree);

	timers->anchor.child = NULL;
	if (root)
		adopt(&timers->anchor, root);
}

void vb_timer_cancel(struct vb_timer *timer)
{
	struct vb_timer *previous = timer->previous;

	if (!previous)
		return;
	if (previous->child == timer)
		previous->child = timer->sibling;
	else
		previous->sibling = timer->sibling;
	if (timer->sibling)
		timer->sibling->previous = previous;
	insert(timers_of(timer), meld_siblings(timer->child));
	timer->child = timer->sibling = timer->previous = NULL;
}

static uint64_t earliest(const struct vb_timers *timers)
{
	return timers->anchor.child ? timers->anchor.child->deadline : VB_NEVER;
}

uint64_t vb_timers_next(void)
{
	return earliest(&vb_control_loop.timers);
}

/* Setting the alarm also silences one that has rung. */
static void set_alarm(struct vb_timers *timers)
{
	struct itimerspec setting = { 0 };

	timers->alarm_at = earliest(timers);
	if (timers->alarm_at != VB_NEVER)
		setting.it_value = vb_timespec(VB_MAX(timers->alarm_at, 1));
	vb_sys(SYS_timerfd_settime, timers->alarm.fd, TFD_TIMER_ABSTIME, &setting);
}

void vb_timer_at(struct vb_timer *timer, uint64_t deadline)
{
	struct vb_timers *timers = timers_of(timer);

	vb_timer_cancel(timer);
	timer->deadline = deadline;
	insert(timers, timer);
	if (is_virtual || deadline >= timers->alarm_at)
		return;
	if (timers->alarm.added)
		set_alarm(timers);
	else if (timers == &vb_control_loop.timers)
		vb_loop_start();
}

void vb_timer_after(struct vb_timer *timer, uint64_t delay)
{
	uint64_t now = vb_now();

	vb_timer_at(timer, delay < VB_NEVER - now ? now + delay : VB_NEVER);
}

void vb_timer_move(struct vb_timer *timer, struct vb_loop *to)
{
	bool armed = vb_timer_armed(timer);

	vb_timer_cancel(timer);
	timer->loop = to;
	if (armed)
		vb_timer_at(timer, timer->deadline);
}

void vb_timer_postpone(struct vb_timer *timer, uint64_t deadline)
{
	struct vb_timers *timers = timers_of(timer);

	vb_timer_at(timer, deadline);
	if (timers->alarm.added && earliest(timers) > timers->alarm_at)
		set_alarm(timers);
}

static void expire_first(struct vb_timers *timers)
{
	struct vb_timer *timer = timers->anchor.child;

	vb_timer_cancel(timer);
	timer->expired(timer);
	vb_work_run(is_virtual);
}

static bool alarm_rang(struct vb_watch *watch, uint32_t events)
{
	struct vb_timers *timers = vb_container_of(watch, struct vb_timers, alarm);
	uint64_t now = vb_now();

	timers->alarm_at = 0; /* so that the callbacks do not each set it */
	while (earliest(timers) <= now)
		expire_first(timers);
	set_alarm(timers);
	return true;
}

int vb_timers_open(struct vb_loop *loop)
{
	struct vb_timers *timers = &loop->timers;
	int fd, err;

	if (timers->alarm.added)
		return 0;
	fd = (int)vb_sys(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (fd < 0)
		return fd;
	timers->alarm = (struct vb_watch){ .ready = alarm_rang, .loop = loop };
	err = vb_watch_add(&timers->alarm, fd, EPOLLIN, VB_WATCH_CONTROL);
	if (err)
		vb_close(&fd);
	else
		set_alarm(timers);
	return err;
}

void vb_timers_close(struct vb_loop *loop)
{
	vb_watch_close(&loop->timers.alarm);
	loop->timers.alarm_at = VB_NEVER;
}

void vb_timers_forget(struct vb_loop *loop)
{
	while (loop->timers.anchor.child)
		vb_timer_cancel(loop->timers.anchor.child);
}

void vb_clock_make_virtual(void)
{
	is_virtual = true;
}

bool vb_clock_is_virtual(void)
{
	return is_virtual;
}

void vb_clock_advance(uint64_t until)
{
	struct vb_timers *timers = &vb_control_loop.timers;

	vb_work_run(true);
	while (timers->anchor.child && earliest(timers) <= until) {
		virtual_now = VB_MAX(virtual_now, earliest(timers));
		expire_first(timers);
	}
	if (until != VB_NEVER)
		virtual_now = VB_MAX(virtual_now, until);
}
