/* Timers are a pairing heap; one timerfd, set no later than its root, wakes the thread. */
#include <sys/timerfd.h>

#include "base/loop_private.h"
#include "base/sys.h"

/* Its only child is the earliest timer. */
static struct vb_timer anchor;

static bool is_virtual;
static uint64_t virtual_now = VB_SECOND;

static bool alarm_rang(struct vb_watch *watch, uint32_t events);
static struct vb_watch alarm_watch = { .ready = alarm_rang };
static uint64_t alarm_at = VB_NEVER;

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

static void insert(struct vb_timer *tree)
{
	struct vb_timer *root = meld(anchor.child, tree);

	anchor.child = NULL;
	if (root)
		adopt(&anchor, root);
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
	insert(meld_siblings(timer->child));
	timer->child = timer->sibling = timer->previous = NULL;
}

uint64_t vb_timers_next(void)
{
	return anchor.child ? anchor.child->deadline : VB_NEVER;
}

/* Setting the alarm also silences one that has rung. */
static void set_alarm(void)
{
	struct itimerspec setting = { 0 };

	alarm_at = vb_timers_next();
	if (alarm_at != VB_NEVER)
		setting.it_value = vb_timespec(VB_MAX(alarm_at, 1));
	vb_sys(SYS_timerfd_settime, alarm_watch.fd, TFD_TIMER_ABSTIME, &setting);
}

void vb_timer_at(struct vb_timer *timer, uint64_t deadline)
{
	vb_timer_cancel(timer);
	timer->deadline = deadline;
	insert(timer);
	if (is_virtual || deadline >= alarm_at)
		return;
	if (alarm_watch.added)
		set_alarm();
	else
		vb_loop_start();
}

void vb_timer_after(struct vb_timer *timer, uint64_t delay)
{
	uint64_t now = vb_now();

	vb_timer_at(timer, delay < VB_NEVER - now ? now + delay : VB_NEVER);
}

void vb_timer_postpone(struct vb_timer *timer, uint64_t deadline)
{
	vb_timer_at(timer, deadline);
	if (alarm_watch.added && vb_timers_next() > alarm_at)
		set_alarm();
}

static void expire_first(void)
{
	struct vb_timer *timer = anchor.child;

	vb_timer_cancel(timer);
	timer->expired(timer);
	vb_work_run(is_virtual);
}

static bool alarm_rang(struct vb_watch *watch, uint32_t events)
{
	uint64_t now = vb_now();

	alarm_at = 0; /* so that the callbacks do not each set it */
	while (vb_timers_next() <= now)
		expire_first();
	set_alarm();
	return true;
}

int vb_timers_open(void)
{
	int fd, err;

	if (alarm_watch.added)
		return 0;
	fd = (int)vb_sys(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (fd < 0)
		return fd;
	err = vb_watch_add(&alarm_watch, fd, EPOLLIN, VB_WATCH_CONTROL);
	if (err)
		vb_close(&fd);
	else
		set_alarm();
	return err;
}

void vb_timers_close(void)
{
	vb_watch_close(&alarm_watch);
	alarm_at = VB_NEVER;
}

void vb_timers_forget(void)
{
	while (anchor.child)
		vb_timer_cancel(anchor.child);
	alarm_at = VB_NEVER;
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
	vb_work_run(true);
	while (anchor.child && anchor.child->deadline <= until) {
		virtual_now = VB_MAX(virtual_now, anchor.child->deadline);
		expire_first();
	}
	if (until != VB_NEVER)
		virtual_now = VB_MAX(virtual_now, until);
}
