/*
 * Event loops. A program that polls drives one inline through vb_loop_progress; the loop's
 * background thread covers whenever the program does not. Callbacks run with the loop's lock held
 * (lock.h), one at a time, and may add, remove or free anything, their own object included.
 *
 * A process has the control loop, and a further loop for each thread that needs a shard. Timers,
 * watches, sources and work name theirs in a member `loop`, where NULL means the control loop.
 */
#ifndef VB_BASE_LOOP_H
#define VB_BASE_LOOP_H

#include <sys/epoll.h>

#include "base/list.h"
#include "base/mutex.h"
#include "base/postpone.h"
#include "base/timer.h"

#define VB_MAX_LOOPS 256

enum vb_watch_kind {
	VB_WATCH_CONTROL, /* always served by the thread */
	VB_WATCH_DATA,	  /* left to the program while it polls */
};

/* A level-triggered watch on a non-blocking descriptor. Set `ready` and zero the rest. */
struct vb_watch {
	/*
	 * `events` is a hint that may be wrong: the busiest data watch is called with EPOLLIN on
	 * every poll, which saves asking first. Returns whether it got anything done.
	 */
	bool (*ready)(struct vb_watch *watch, uint32_t events);
	int fd; /* -1 once closed */
	uint32_t events;
	enum vb_watch_kind kind;
	bool added;
	struct vb_loop *loop;
};

/* Adding, moving and closing need the control lock too. The watch then owns `fd`. */
int vb_watch_add(struct vb_watch *watch, int fd, uint32_t events, enum vb_watch_kind kind);
/* Changes the events, at no cost when they are the same. Errors and hang-ups are always seen. */
void vb_watch_set(struct vb_watch *watch, uint32_t events);
int vb_watch_set_kind(struct vb_watch *watch, enum vb_watch_kind kind);
int vb_watch_move(struct vb_watch *watch, struct vb_loop *to);
/* Stops watching and closes the descriptor. Harmless on a watch that was not added. */
void vb_watch_close(struct vb_watch *watch);

/* Input that is found by looking at memory. Set the callbacks and zero the rest. */
struct vb_source {
	/* Does a bounded amount of work; returns whether there was any. */
	bool (*poll)(struct vb_source *source);
	/*
	 * The thread is about to sleep and nobody polls: have the peer wake a control watch when
	 * there is work. Returns false if there is some already. Called before each such sleep.
	 */
	bool (*arm)(struct vb_source *source);
	/* Somebody keeps polling, so wake-ups are not wanted until the next `arm`. */
	void (*disarm)(struct vb_source *source);
	struct vb_loop *loop;
	struct vb_list node;
	bool was_busy; /* since the last sweep */
	bool parked;   /* long idle, and so armed whether the program polls or not */
};

void vb_source_add(struct vb_source *source);
void vb_source_remove(struct vb_source *source);
void vb_source_unpark(struct vb_source *source);

/* Call when it has found work, and when its peer has woken the watch. */
static inline void vb_source_wake(struct vb_source *source)
{
	source->was_busy = true;
	if (vb_unlikely(source->parked))
		vb_source_unpark(source);
}

/* A call to make later. Set `run` and zero the rest. Queueing it twice runs it once. */
struct vb_work {
	void (*run)(struct vb_work *work);
	struct vb_loop *loop;
	struct vb_list node;
	bool lazy;
	bool late; /* in `run`: lazy work that the program never came back for */
};

void vb_work_queue(struct vb_work *work);

/* Runs once the current callback or call has unwound, before the lock is released. */
static inline void vb_work_defer(struct vb_work *work)
{
	if (!vb_list_linked(&work->node) || work->lazy)
		vb_work_queue(work);
}

/*
 * Runs at the program's next vb_loop_progress or hand-over, or before the thread next sleeps, and
 * within about a millisecond at the latest. For batching sends and delaying acknowledgements.
 */
void vb_work_defer_lazily(struct vb_work *work);
/*
 * For work of the control loop's, from any: runs it under the control lock and the one that is held
 * now, before the entry point returns. Only the holder of both may cancel it.
 */
void vb_work_escalate(struct vb_work *work);
void vb_work_move(struct vb_work *work, struct vb_loop *to);

static inline void vb_work_cancel(struct vb_work *work)
{
	vb_list_remove(&work->node);
}

/* Runs the deferred work of the locks that are held, and with `lazy_too` their lazy work. */
void vb_work_run(bool lazy_too);
/* All work, for a process that is ending. Call it without the lock. */
void vb_work_finish(void);

/* Only base/ looks inside, but for the members that say otherwise. */
struct vb_loop {
	alignas(VB_CACHE_LINE) struct vb_mutex mutex;
	bool unsettled;	       /* releasing the lock has work to run, or claims to give up */
	bool without_bias;     /* how the holder came in */
	atomic_bool accessing; /* memory/pin.h's */
	uint64_t bit;	       /* for others' masks; shards may share one, but not the first */
	uint32_t index;	       /* for others' tables; 0 in the control loop */

	struct vb_list deferred, lazy, escalated;
	uint64_t lazy_batches; /* times that `lazy` has stopped being empty */

	struct vb_sources {
		struct vb_list active, parked;
		struct vb_list *cursor; /* the next to visit, since a callback may remove it */
		struct vb_source *only; /* set if it is active, and there is no other */
		uint32_t active_count;
		struct vb_timer sweep;
	} sources;

	struct vb_watches {
		int sets[2];		 /* epoll's, for each kind */
		struct vb_watch **by_fd; /* events carry the descriptor, as a watch may be freed */
		size_t by_fd_size;
		struct vb_watch *busiest;
		bool busiest_muted, program_polls;
		uint32_t count, data_count, direct_polls, spread_polls;
	} watches;

	struct vb_timers {
		struct vb_timer anchor; /* its only child is the earliest */
		struct vb_watch alarm;
		uint64_t alarm_at;
	} timers;

	struct vb_lease {
		bool held;
		uint32_t polls; /* since its last tick, or the last try for one */
		uint32_t ticks, since_clock_read;
		uint64_t tick, penalty, not_before;
		_Atomic uint64_t last_polled; /* roughly; other loops read it */
		uint64_t batches_at_tick;
		struct vb_timer tick_timer, grace_timer;
	} lease;

	struct vb_background {
		bool started, stopping, serving;
		atomic_long id;	 /* of the thread, or 0 */
		bool creating;	 /* from its start until it runs */
		int error;	 /* of the last creation */
		long created_id; /* kept after its end */
		struct vb_postponed creation;
		int sleep_fd;			 /* what it uses while it is without the lock */
		uint64_t busy_rounds, last_busy; /* since it last slept */
		uint64_t unbroken_rounds;	 /* busy ones, with no idle one between */
		uint32_t linger_rounds;
		struct vb_timer kick;
	} thread;

	/* Guarded by the control lock. */
	alignas(VB_CACHE_LINE) struct vb_list claim;
	uint32_t users;	   /* others count here what keeps it running, */
	uint32_t queues;   /* and the CQs and SRQs that it serves */
	atomic_bool owned; /* by one of the program's threads */
};

extern struct vb_loop vb_control_loop;

static inline struct vb_loop *vb_loop_or_control(struct vb_loop *loop)
{
	return loop ? loop : &vb_control_loop;
}

/* Needs no lock. NULL past the last; a loop is never freed. */
struct vb_loop *vb_loop_at(uint32_t index);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define vb_for_each_loop(loop)                                                                     \
	for (struct vb_loop *loop = &vb_control_loop; loop; loop = vb_loop_at(loop->index + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* The caller's own loop, claimed. NULL until its thread runs, or if the process cannot spare one.
 */
struct vb_loop *vb_loop_for_thread(void);

/*
 * Has the control loop's thread started at the next release, since libc calls the program's
 * allocator for that. Watches do so themselves; whoever relies on timers or lazy work calls this.
 */
int vb_loop_start(void);
/* The same, releasing the lock until it runs, for a call that can still report a failure. */
int vb_loop_await_thread(void);
/*
 * Ends the thread and closes the descriptors of each loop with no watch and no user, and releases
 * the lock until the kernel no longer counts those threads.
 */
void vb_loop_stop(void);
/* Calls off a stop that is under way, and starts a stopped control loop if it has timers left. */
void vb_loop_resume(void);
/* From now on our threads end once they are the last, so that the process does. Takes the lock. */
void vb_loop_note_end_of_main(void);
/* The process's threads, less the loops'; 0 without /proc. Needs no lock. */
long vb_loop_count_other_threads(void);
/* For a server: waits, while the thread serves, until vb_loop_quit. Call without the lock. */
int vb_loop_run(void);
void vb_loop_quit(void);

/* For a program that polls: one round on the loop that is held. Returns whether anything moved. */
bool vb_loop_progress(struct vb_loop *loop);
/*
 * The program is about to sleep: the thread of the loop that is held takes over now, instead of at
 * its next tick. Under the control lock, so does that of the caller's own loop.
 */
void vb_loop_hand_over(void);

#define VB_POLLS_PER_PAUSE 16
void vb_loop_pause(void);

/* Call before each poll, without a lock: a long run of idle ones yields the core. */
static inline void vb_loop_pace(void)
{
	if (vb_unlikely(++vb_thread.idle_polls % VB_POLLS_PER_PAUSE == 0))
		vb_loop_pause();
}

static inline void vb_loop_note_busy_poll(void)
{
	vb_thread.idle_polls = 0;
}

#endif
