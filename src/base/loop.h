/*
 * The event loop. A program that polls drives it inline through vb_loop_progress; one background
 * thread covers whenever the program does not. Callbacks run with the lock held, one at a time,
 * and may add, remove or free anything, their own object included.
 */
#ifndef VB_BASE_LOOP_H
#define VB_BASE_LOOP_H

#include <sys/epoll.h>

#include "base/list.h"

/*
 * Makes sure that the background thread runs. Watches do so themselves; whoever will rely on
 * timers, sources or lazy work calls this when creating its object, where it can still fail.
 */
int vb_loop_start(void);
/*
 * If nothing is watched, ends the thread and closes the loop's descriptors, and releases the lock
 * until the kernel no longer counts the thread. vb_loop_start starts another.
 */
void vb_loop_stop(void);
/* Calls off a stop that is under way, and starts a stopped loop if it has timers left. */
void vb_loop_resume(void);
/* From now on the thread ends once it is the last, so that the process does. */
void vb_loop_note_end_of_main(void);
/* The process's threads, less the loop's; 0 without /proc. Needs no lock. */
long vb_loop_count_other_threads(void);
/* For a server: waits, while the thread serves, until vb_loop_quit. Call without the lock. */
int vb_loop_run(void);
void vb_loop_quit(void);

/* One round of non-blocking progress for a program that polls. Returns whether anything moved. */
bool vb_loop_progress(void);
/* The program is about to sleep: the thread takes over now instead of at its next tick. */
void vb_loop_hand_over(void);
/* Call after each poll, without the lock: a long run of idle ones yields the core. */
void vb_loop_pace(bool idle);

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
};

/* On success the watch owns `fd`: a forked child closes it. */
int vb_watch_add(struct vb_watch *watch, int fd, uint32_t events, enum vb_watch_kind kind);
/* Changes the events, at no cost when they are the same. Errors and hang-ups are always seen. */
void vb_watch_set(struct vb_watch *watch, uint32_t events);
int vb_watch_set_kind(struct vb_watch *watch, enum vb_watch_kind kind);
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
	/* The program polls, so wake-ups are not wanted until the next `arm`. */
	void (*disarm)(struct vb_source *source);
	struct vb_list node;
};

void vb_source_add(struct vb_source *source);
void vb_source_remove(struct vb_source *source);

/* A call to make later. Set `run` and zero the rest. Queueing it twice runs it once. */
struct vb_work {
	void (*run)(struct vb_work *work);
	struct vb_list node;
	bool lazy;
	bool late; /* in `run`: lazy work that the program never came back for */
};

/* Runs once the current callback or call has unwound, before the lock is released. */
void vb_work_defer(struct vb_work *work);
/*
 * Runs at the program's next vb_loop_progress or hand-over, or before the thread next sleeps, and
 * within about a millisecond at the latest. For batching sends and delaying acknowledgements.
 */
void vb_work_defer_lazily(struct vb_work *work);
void vb_work_cancel(struct vb_work *work);
/* Runs the deferred work, and with `lazy_too` the lazy work, until none is left. */
void vb_work_run(bool lazy_too);
/* The same for a process that is ending. Call it without the lock. */
void vb_work_finish(void);

#endif
