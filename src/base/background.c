/* A loop's background thread, from its start to its end. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/loop_private.h"
#include "base/sys.h"

#define ROUNDS_OF_A_STREAM 4
#define LINGER (30 * VB_MICROSECOND)
/* Reading right behind a stream's writer would keep taking the lines that it is writing. */
#define LINGER_PAUSE VB_MICROSECOND
#define LINGER_ROUNDS_PER_EPOLL 16
#define THREAD_SLICE (100 * VB_MICROSECOND)
/* For a thread that cannot be woken, as when raw system calls have closed its descriptors. */
#define ROUND_PATIENCE (5 * VB_SECOND)
#define THREAD_COUNT_PAUSE (50 * VB_MILLISECOND)
#define THREAD_POLL (10 * VB_MICROSECOND)

static void kicked(struct vb_timer *timer)
{
	/* Waking the thread was all. */
}

void vb_background_kick(struct vb_loop *loop)
{
	if (!vb_timer_armed(&loop->thread.kick) && !vb_clock_is_virtual())
		vb_loop_timer_after(loop, &loop->thread.kick, kicked, 0);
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
static bool lingers(struct vb_loop *loop, bool moved)
{
	struct vb_background *thread = &loop->thread;

	thread->unbroken_rounds = moved ? thread->unbroken_rounds + 1 : 0;
	if (moved) {
		if (++thread->busy_rounds == ROUNDS_OF_A_STREAM)
			vb_sources_disarm(loop);
		thread->last_busy = vb_now();
	} else if (thread->busy_rounds < ROUNDS_OF_A_STREAM ||
		   vb_now() - thread->last_busy > LINGER) {
		thread->busy_rounds = 0;
	}
	return thread->busy_rounds > 0;
}

static bool is_lingering(const struct vb_loop *loop)
{
	return loop->thread.busy_rounds >= ROUNDS_OF_A_STREAM && !loop->lease.held;
}

/* Returns whether the thread may sleep. */
static bool serve_once(struct vb_loop *loop, const struct epoll_event *events, int count)
{
	/* Lazy work that the program queued is its own to come back for, unless we add to it. */
	bool flush = vb_list_empty(&loop->lazy);
	bool moved = vb_watches_dispatch(&loop->watches, events, count);

	moved |= !loop->lease.held && vb_sources_poll(loop);
	if (is_lingering(loop))
		moved |= vb_watches_poll_data(&loop->watches);
	vb_work_run(flush || moved);
	return loop->lease.held || (!lingers(loop, moved) && vb_sources_arm(loop));
}

/* The alarm of the timers is always watched. */
static bool should_stop(const struct vb_loop *loop)
{
	return loop->thread.stopping && loop->watches.count <= 1 && !loop->users;
}

static void note_thread_gone(struct vb_loop *loop)
{
	vb_loops.threads -= loop->thread.id != 0;
	loop->thread.started = loop->thread.creating = false;
	loop->thread.id = 0;
}

static void close_loop(struct vb_loop *loop)
{
	vb_lease_forget(loop);
	vb_timer_cancel(&loop->thread.kick);
	vb_timer_cancel(&loop->sources.sweep);
	if (loop == &vb_control_loop)
		vb_timer_cancel(&vb_loops.thread_count);
	vb_timers_close(loop);
	vb_watches_forget(loop);
	note_thread_gone(loop);
	loop->thread.stopping = false;
	loop->thread.sleep_fd = -1;
}

/* The kernel goes on counting a main thread that has ended. */
static void count_threads(struct vb_timer *timer)
{
	vb_loops.alone = vb_loop_count_other_threads() == 1;
}

/* Once libc has counted the last thread out, any other that ends would call exit a second time. */
static void keep_threads_through_exit(void)
{
	if (!vb_lock_for_exit())
		return;
	vb_loops.exiting = true;
	vb_unlock();
}

void vb_loop_note_end_of_main(void)
{
	(void)atexit(keep_threads_through_exit);
	vb_lock();
	vb_loops.main_ended = true;
	if (vb_control_loop.thread.started)
		vb_background_kick(&vb_control_loop);
	vb_unlock();
}

/*
 * libc has the last thread to end call exit, whose handlers may need signals, or a new thread. They
 * may need the shards' threads too, so where there are any, we make that call in its place.
 */
static void become_last_thread(void)
{
	sigset_t none;

	vb_loops.alone = false;
	note_thread_gone(&vb_control_loop);
	vb_unlock();
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	if (vb_loops.threads)
		exit(0);
}

/* Returns false, having released the lock, if the thread is to end. */
static bool goes_on(struct vb_loop *loop)
{
	if (loop->thread.stopping && !vb_in_control()) {
		vb_unlock();
		vb_lock();
		vb_claim(loop);
	}
	if (should_stop(loop)) {
		vb_work_run(true);
		close_loop(loop);
		vb_unlock();
		return false;
	}
	if (!vb_list_empty(&loop->lazy))
		vb_lease_start_ticking(loop);
	if (loop != &vb_control_loop)
		return true;
	if (vb_loops.alone) {
		become_last_thread();
		return false;
	}
	if (vb_loops.main_ended && !vb_timer_armed(&vb_loops.thread_count))
		vb_loop_timer_after(loop, &vb_loops.thread_count, count_threads,
				    THREAD_COUNT_PAUSE);
	return true;
}

struct birth {
	struct vb_loop *loop;
	atomic_bool running;
};

static struct vb_loop *settle_in(struct birth *birth)
{
	struct vb_loop *loop = birth->loop;

	pthread_setname_np(pthread_self(), "verbatim");
	ask_for_short_slice();
	vb_thread.is_background = true;
	vb_loop_lock(loop);
	vb_loops.threads++;
	loop->thread.id = loop->thread.created_id = vb_sys(SYS_gettid);
	loop->thread.creating = false;
	vb_unlock();
	birth->running = true;
	return loop;
}

static void *serve(void *birth)
{
	struct vb_loop *loop = settle_in(birth);
	struct epoll_event events[VB_EVENT_BATCH];
	long count = 0;

	while (count >= 0 || count == -EINTR) {
		bool may_sleep, skip_asking;
		uint64_t next_look;
		int set;

		vb_loop_lock(loop);
		loop->thread.serving = true;
		may_sleep = serve_once(loop, events, (int)count);
		loop->thread.serving = false;
		if (!goes_on(loop))
			break;
		set = loop->thread.sleep_fd = loop->watches.sets[VB_WATCH_CONTROL];
		/* Asking epoll contends with the sender for its lock. */
		skip_asking = is_lingering(loop) &&
			      ++loop->thread.linger_rounds % LINGER_ROUNDS_PER_EPOLL;
		next_look = loop->thread.unbroken_rounds >= ROUNDS_OF_A_STREAM && skip_asking
				    ? loop->thread.last_busy + LINGER_PAUSE
				    : 0;
		vb_unlock();
		while (next_look && vb_now() < next_look)
			continue;
		count = skip_asking ? 0
				    : vb_sys(SYS_epoll_pwait, set, events, VB_EVENT_BATCH,
					     may_sleep ? -1 : 0);
	}
	return NULL;
}

/* The program's signals are for its own threads; faults cannot be blocked. */
static int start_thread(struct vb_loop *loop)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS };
	struct birth birth = { loop };
	sigset_t blocked, before;
	pthread_t thread;
	int err;

	sigfillset(&blocked);
	for (size_t i = 0; i < VB_COUNT(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	err = pthread_create(&thread, NULL, serve, &birth);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	/* A sanitizer holds its locks while a thread starts, and a fork would copy them held. */
	while (!err && !birth.running)
		vb_nap(THREAD_POLL);
	if (!err)
		return -pthread_detach(thread);
	vb_warn("cannot start a thread: %s. Look at ulimit -u, ulimit -v and pids.max",
		strerror(err));
	/* To a program, and to a device file's reader, EAGAIN would mean "wait for an event". */
	return err == EAGAIN ? -ENOMEM : -err;
}

static void create_thread(struct vb_postponed *call)
{
	struct vb_loop *loop = vb_container_of(call, struct vb_loop, thread.creation);
	int err = start_thread(loop);

	if (!err)
		return;
	vb_loop_lock(loop);
	loop->thread.error = err;
	loop->thread.started = loop->thread.creating = false;
	vb_unlock();
}

int vb_background_start(struct vb_loop *loop)
{
	struct vb_background *thread = &loop->thread;

	if (thread->started || vb_clock_is_virtual())
		return 0;
	vb_loops.starter = vb_sys(SYS_getpid);
	thread->started = true; /* the timers' own watch comes back here */
	thread->error = vb_timers_open(loop);
	thread->started = thread->creating = !thread->error;
	if (thread->error)
		return thread->error;
	thread->created_id = 0;
	vb_postpone(&thread->creation, create_thread);
	return 0;
}

int vb_loop_start(void)
{
	return vb_background_start(&vb_control_loop);
}

/* It does not wait for another thread's creation, which may be waiting for the caller. */
int vb_loop_await_thread(void)
{
	const struct vb_background *thread = &vb_control_loop.thread;
	int err = vb_loop_start();

	if (err || !thread->creating)
		return err;
	vb_unlock_in_call();
	vb_relock();
	return thread->started ? 0 : thread->error;
}

void vb_loop_resume(void)
{
	vb_control_loop.thread.stopping = false;
	if (vb_timers_next() != VB_NEVER)
		vb_loop_start();
}

/* Gives the thread a moment without the lock. Returns false once `deadline` has passed. */
static bool give_way(struct vb_loop *loop, uint64_t deadline)
{
	vb_background_kick(loop);
	vb_unlock_in_call();
	vb_nap(THREAD_POLL);
	vb_relock();
	vb_claim(loop);
	return vb_now() < deadline;
}

void vb_loop_release_number(int fd)
{
	uint64_t deadline = vb_now() + ROUND_PATIENCE;

	vb_for_each_loop(loop) {
		vb_claim(loop);
		while (loop->thread.started && loop->thread.sleep_fd == fd &&
		       give_way(loop, deadline))
			continue;
	}
}

/* pthread_join returns too early for unshare and /proc, which count a thread until it is reaped. */
static void await_reaping(long thread)
{
	uint64_t pending;

	while (vb_sys(SYS_tgkill, vb_sys(SYS_getpid), thread, 0) == 0)
		vb_nap(THREAD_POLL);
	/* This takes the lock under which the kernel drops first its ID, then its count. */
	vb_sys(SYS_rt_sigpending, &pending, sizeof(pending));
}

static void stop(struct vb_loop *loop, uint64_t deadline)
{
	bool has_thread;
	long thread;

	vb_claim(loop);
	has_thread = loop->thread.id || loop->thread.creating;
	loop->thread.stopping = !loop->users;
	while (loop->thread.creating && should_stop(loop) && give_way(loop, deadline))
		continue;
	thread = has_thread ? loop->thread.created_id : 0;
	if (!thread && !loop->thread.creating && should_stop(loop))
		close_loop(loop); /* what a failed start has left */
	while (thread && loop->thread.id == thread && should_stop(loop) && give_way(loop, deadline))
		continue;
	if (loop->thread.id == thread)
		return;
	vb_unlock_in_call();
	await_reaping(thread);
	vb_relock();
}

/* The control loop first, while nobody can have opened a device since the caller looked. */
void vb_loop_stop(void)
{
	uint64_t deadline = vb_now() + ROUND_PATIENCE;

	if (vb_loops.exiting || vb_clock_is_virtual())
		return;
	vb_for_each_loop(loop)
		stop(loop, deadline);
}

long vb_loop_count_other_threads(void)
{
	struct stat tasks = { 0 };

	if (vb_sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0))
		return 0;
	return (long)tasks.st_nlink - 2 - vb_loops.threads;
}

bool vb_loop_started_here(void)
{
	long starter = vb_loops.starter;

	return starter && starter == vb_sys(SYS_getpid);
}

int vb_loop_run(void)
{
	int err;

	vb_lock();
	err = vb_loop_await_thread();
	while (!err && !vb_loops.quitting)
		vb_wait(&vb_loops.quit, VB_NEVER);
	vb_unlock();
	return err;
}

void vb_loop_quit(void)
{
	vb_loops.quitting = true;
	vb_wake_all(&vb_loops.quit);
}

void vb_loops_forget(void)
{
	vb_for_each_loop(loop) {
		vb_mutex_forget_others(&loop->mutex);
		vb_work_forget(loop);
		vb_sources_forget(loop);
		vb_timers_forget(loop);
		vb_watches_forget(loop); /* first, since the sets are still the parent's */
		close_loop(loop);
		loop->owned = loop == vb_thread.shard;
	}
	vb_loops.main_ended = false;
}
