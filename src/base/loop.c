/*
 * Who serves the links: the program or the thread.
 *
 * Waking the thread costs more than a whole round trip, so a program that keeps polling takes a
 * lease, and data wakes nobody. A tick ends the lease once the polling has stopped. If work was
 * left waiting then, as when a program polls and then spins on memory, the next lease is put off
 * for longer each time, and such a program soon has the thread's full attention.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/lock.h"
#include "base/log.h"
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
#define IDLE_POLLS_PER_BUSY 32 /* one that finds work may take long */
#define ROUNDS_OF_A_STREAM 4
#define LINGER (30 * VB_MICROSECOND)
#define LINGER_ROUNDS_PER_EPOLL 16
#define THREAD_SLICE (100 * VB_MICROSECOND)
/* For a thread that cannot be woken, as when raw system calls have closed its descriptors. */
#define ROUND_PATIENCE (5 * VB_SECOND)
#define THREAD_COUNT_PAUSE (50 * VB_MILLISECOND)
#define THREAD_POLL (10 * VB_MICROSECOND)

static struct {
	bool started, stopping;
	bool exiting;
	bool main_ended, alone; /* the program has no main thread, or no thread at all */
	atomic_long thread;	/* its ID, or 0 */
	int sleep_fd;		/* what it uses while it is without the lock */
	struct vb_condition round_done;
	atomic_long starter; /* its PID */
	bool in_thread;
	bool leased;
	uint32_t polls; /* since the last tick of a lease, or the last try for one */
	uint32_t lease_ticks;
	uint64_t tick;
	uint64_t penalty, no_lease_until;
	uint64_t batches_at_tick;
	uint64_t busy_rounds, last_busy; /* of the thread, since it last slept */
	uint32_t linger_rounds;
	uint32_t since_clock_read;
} loop;

static void tick_expired(struct vb_timer *timer);
static void grace_expired(struct vb_timer *timer);
static void kicked(struct vb_timer *timer);
static void count_threads(struct vb_timer *timer);

static struct vb_timer tick_timer = { .expired = tick_expired };
static struct vb_timer grace_timer = { .expired = grace_expired };
static struct vb_timer kick_timer = { .expired = kicked };
static struct vb_timer thread_count_timer = { .expired = count_threads };

static void kicked(struct vb_timer *timer)
{
	/* Waking the thread was all. */
}

/* Has the thread go round once. */
static void kick(void)
{
	if (!vb_timer_armed(&kick_timer) && !vb_clock_is_virtual())
		vb_timer_at(&kick_timer, 0);
}

static void start_ticking(void)
{
	if (vb_timer_armed(&tick_timer) || vb_clock_is_virtual())
		return;
	loop.tick = FIRST_TICK;
	vb_timer_after(&tick_timer, loop.tick);
}

void vb_loop_adopt(struct vb_source *source)
{
	if (loop.leased)
		source->disarm(source);
	else
		kick();
}

void vb_loop_cover_lazy_work(void)
{
	if (!loop.in_thread)
		start_ticking();
}

static void take_lease(void)
{
	loop.polls = 0;
	if (!loop.started || vb_now() < loop.no_lease_until)
		return;
	loop.leased = true;
	loop.polls = POLLS_TO_RENEW; /* the first tick may be due at once */
	loop.lease_ticks = 0;
	vb_watches_wake_thread(false);
	vb_sources_disarm();
	start_ticking();
}

static void end_lease(void)
{
	loop.leased = false;
	vb_watches_wake_thread(true);
}

static void renew_lease(void)
{
	if (++loop.lease_ticks == TICKS_TO_FORGIVE)
		loop.penalty = 0;
	loop.polls = 0;
}

/* A tick takes some 30 us from a program that shares its core, so one that polls puts it off. */
static void put_off_tick(void)
{
	uint64_t now = vb_now();

	loop.since_clock_read = 0;
	if (!vb_timer_armed(&tick_timer) || now + loop.tick / 2 < tick_timer.deadline)
		return;
	renew_lease();
	loop.tick = VB_MIN(loop.tick * 2, LONGEST_TICK);
	vb_timer_postpone(&tick_timer, now + loop.tick);
}

static void review_lease(void)
{
	bool left_waiting;

	if (loop.polls >= POLLS_TO_RENEW) {
		renew_lease();
		return;
	}
	end_lease();
	left_waiting = vb_sources_poll();
	left_waiting |= vb_watches_serve_data();
	if (left_waiting) {
		loop.penalty = VB_MIN(loop.penalty * 4 + LONGEST_TICK, LONGEST_PENALTY);
		loop.no_lease_until = vb_now() + loop.penalty;
	}
}

static void tick_expired(struct vb_timer *timer)
{
	bool batching = loop.batches_at_tick != vb_lazy_batches;

	loop.batches_at_tick = vb_lazy_batches;
	if (!vb_list_empty(&vb_lazy_work))
		vb_timer_after(&grace_timer, LAZY_GRACE);
	if (loop.leased)
		review_lease();
	if (loop.leased || batching) {
		loop.tick = VB_MIN(loop.tick * 2, LONGEST_TICK);
		vb_timer_after(timer, loop.tick);
	}
}

static void grace_expired(struct vb_timer *timer)
{
	if (loop.batches_at_tick != vb_lazy_batches)
		return;
	vb_work_mark_late();
	vb_work_run(true);
}

bool vb_loop_progress(void)
{
	bool moved = !vb_list_empty(&vb_lazy_work);

	if (moved)
		vb_work_run(true);
	moved |= vb_sources_poll();
	moved |= vb_likely(loop.started) ? vb_watches_poll_data() : vb_watches_serve_all();
	if (!vb_list_empty(&vb_deferred_work))
		vb_work_run(false);
	if (++loop.polls >= POLLS_TO_LEASE && !loop.leased)
		take_lease();
	loop.since_clock_read += moved ? IDLE_POLLS_PER_BUSY : 1;
	if (loop.leased && loop.since_clock_read >= POLLS_PER_TICK_CHECK)
		put_off_tick();
	return moved;
}

void vb_loop_hand_over(void)
{
	vb_work_run(true);
	loop.polls = 0;
	if (!loop.leased)
		return;
	end_lease();
	if (!vb_sources_arm())
		kick();
}

/*
 * Since Linux 6.12, a waking thread with a shorter slice preempts the one that is running, which
 * may be the very program that spins until we have placed its data. Older kernels ignore this.
 */
static void ask_for_short_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };

	if (vb_sys(SYS_sched_getattr, 0, &attr, sizeof(attr)) != 0 || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = THREAD_SLICE;
	vb_sys(SYS_sched_setattr, 0, &attr);
}

/*
 * In a stream, the next piece comes sooner than the thread could be woken for it. After a single
 * message it sleeps at once, since the program may need the core to answer.
 */
static bool lingers(bool moved)
{
	if (moved) {
		loop.busy_rounds++;
		loop.last_busy = vb_now();
	} else if (loop.busy_rounds < ROUNDS_OF_A_STREAM || vb_now() - loop.last_busy > LINGER) {
		loop.busy_rounds = 0;
	}
	return loop.busy_rounds > 0;
}

static bool is_lingering(void)
{
	return loop.busy_rounds >= ROUNDS_OF_A_STREAM && !loop.leased;
}

/* Returns whether the thread may sleep. */
static bool serve_once(const struct epoll_event *events, int count)
{
	/* Lazy work that the program queued is its own to come back for, unless we add to it. */
	bool flush = vb_list_empty(&vb_lazy_work);
	bool moved = vb_watches_dispatch(events, count);

	moved |= !loop.leased && vb_sources_poll();
	if (is_lingering())
		moved |= vb_watches_poll_data();
	vb_work_run(flush || moved);
	return loop.leased || (!lingers(moved) && vb_sources_arm());
}

/* The alarm of the timers is always watched. */
static bool should_stop(void)
{
	return loop.stopping && vb_watches_count() <= 1;
}

static void close_loop(void)
{
	vb_timer_cancel(&tick_timer);
	vb_timer_cancel(&grace_timer);
	vb_timer_cancel(&kick_timer);
	vb_timer_cancel(&thread_count_timer);
	vb_timers_close();
	vb_watches_forget();
	loop.started = loop.stopping = loop.leased = false;
	loop.polls = 0;
	loop.thread = 0;
	loop.sleep_fd = -1;
}

/* The kernel goes on counting a main thread that has ended. */
static void count_threads(struct vb_timer *timer)
{
	loop.alone = vb_loop_count_other_threads() == 1;
}

/* Once libc has counted the last thread out, any other that ends would call exit a second time. */
static void keep_thread_through_exit(void)
{
	if (!vb_lock_for_exit())
		return;
	loop.exiting = true;
	vb_unlock();
}

void vb_loop_note_end_of_main(void)
{
	(void)atexit(keep_thread_through_exit);
	loop.main_ended = true;
	if (loop.started)
		kick();
}

/* libc has the last thread to end call exit, whose handlers may need signals, or a new thread. */
static void become_last_thread(void)
{
	sigset_t none;

	loop.started = loop.alone = false;
	loop.thread = 0;
	vb_unlock();
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	vb_lock();
}

/* Returns whether the thread is to go on. */
static bool finish_round(void)
{
	vb_wake_all(&loop.round_done);
	if (should_stop()) {
		vb_work_run(true);
		close_loop();
		return false;
	}
	if (loop.alone) {
		become_last_thread();
		return false;
	}
	if (loop.main_ended && !vb_timer_armed(&thread_count_timer))
		vb_timer_after(&thread_count_timer, THREAD_COUNT_PAUSE);
	if (!vb_list_empty(&vb_lazy_work))
		start_ticking();
	return true;
}

static void *serve(void *unused)
{
	struct epoll_event events[VB_EVENT_BATCH];
	long count = 0;

	pthread_setname_np(pthread_self(), "verbatim");
	ask_for_short_slice();
	loop.thread = vb_sys(SYS_gettid);
	while (count >= 0 || count == -EINTR) {
		bool may_sleep, skip_asking;
		int set;

		vb_lock();
		loop.in_thread = true;
		may_sleep = serve_once(events, (int)count);
		loop.in_thread = false;
		if (!finish_round()) {
			vb_unlock();
			break;
		}
		set = loop.sleep_fd = vb_watches_sleep_fd();
		/* Asking epoll contends with the sender for its lock. */
		skip_asking = is_lingering() && ++loop.linger_rounds % LINGER_ROUNDS_PER_EPOLL;
		vb_unlock();
		count = skip_asking ? 0
				    : vb_sys(SYS_epoll_pwait, set, events, VB_EVENT_BATCH,
					     may_sleep ? -1 : 0);
	}
	return NULL;
}

/* The program's signals are for its own threads; faults cannot be blocked. */
static int start_thread(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS };
	sigset_t blocked, before;
	pthread_t thread;
	int err;

	sigfillset(&blocked);
	for (size_t i = 0; i < VB_COUNT(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	err = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	/* A sanitizer holds its locks while a thread starts, and a fork would copy them held. */
	while (!err && !loop.thread)
		vb_nap(THREAD_POLL);
	if (!err)
		return -pthread_detach(thread);
	vb_warn("cannot start a thread: %s. Look at ulimit -u, ulimit -v and pids.max",
		strerror(err));
	/* To a program, and to a device file's reader, EAGAIN would mean "wait for an event". */
	return err == EAGAIN ? -ENOMEM : -err;
}

int vb_loop_start(void)
{
	int err;

	if (loop.started || vb_clock_is_virtual())
		return 0;
	loop.started = true; /* the timers' own watch comes back here */
	err = vb_timers_open();
	if (!err)
		err = start_thread();
	loop.started = !err;
	atomic_store(&loop.starter, vb_sys(SYS_getpid));
	return err;
}

void vb_loop_resume(void)
{
	loop.stopping = false;
	if (vb_timers_next() != VB_NEVER)
		vb_loop_start();
}

/* Returns false once `deadline` has passed. */
static bool await_round(uint64_t deadline)
{
	kick();
	return vb_wait(&loop.round_done, deadline) != -ETIMEDOUT;
}

void vb_loop_release_number(int fd)
{
	uint64_t deadline = vb_now() + ROUND_PATIENCE;

	while (loop.started && loop.sleep_fd == fd && await_round(deadline))
		continue;
}

/* pthread_join returns too early for unshare and /proc, which count a thread until it is reaped. */
static void await_reaping(long thread)
{
	uint64_t pending;

	while (vb_sys(SYS_tgkill, vb_sys(SYS_getpid), thread, 0) == 0)
		vb_nap(THREAD_POLL);
	/* This takes the kernel's lock under which the thread loses first its ID, then its place.
	 */
	vb_sys(SYS_rt_sigpending, &pending, sizeof(pending));
}

void vb_loop_stop(void)
{
	uint64_t deadline = vb_now() + ROUND_PATIENCE;
	long thread = loop.thread;

	if (loop.exiting || vb_clock_is_virtual())
		return;
	loop.stopping = true;
	if (!thread && should_stop())
		close_loop(); /* what a failed start has left */
	while (thread && loop.thread == thread && should_stop() && await_round(deadline))
		continue;
	if (loop.thread == thread)
		return;
	vb_unlock();
	await_reaping(thread);
	vb_lock();
}

long vb_loop_count_other_threads(void)
{
	struct stat tasks = { 0 };

	if (vb_sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0))
		return 0;
	return (long)tasks.st_nlink - 2 - (loop.thread != 0);
}

bool vb_loop_started_here(void)
{
	long starter = atomic_load(&loop.starter);

	return starter && starter == vb_sys(SYS_getpid);
}

static struct vb_condition quit_condition;
static bool quitting;

int vb_loop_run(void)
{
	int err;

	vb_lock();
	err = vb_loop_start();
	while (!err && !quitting)
		vb_wait(&quit_condition, VB_NEVER);
	vb_unlock();
	return err;
}

void vb_loop_quit(void)
{
	quitting = true;
	vb_wake_all(&quit_condition);
}

void vb_loop_forget(void)
{
	vb_work_forget();
	vb_sources_forget();
	vb_timers_forget();
	vb_watches_forget(); /* first, since the sets are still the parent's */
	close_loop();
	loop.round_done.waiters = 0;
	loop.main_ended = false;
}
