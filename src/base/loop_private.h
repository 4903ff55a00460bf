/* What the files behind loop.h, timer.h, lock.h and fork.h know of each other. */
#ifndef VB_BASE_LOOP_PRIVATE_H
#define VB_BASE_LOOP_PRIVATE_H

#include "base/lock.h"

/* What a process has once, whatever the number of its loops. The control lock guards it. */
extern struct vb_loops {
	struct vb_loop *_Atomic all[VB_MAX_LOOPS];
	struct vb_list claimed;
	atomic_int threads;
	atomic_long starter; /* the PID of the process that started them */
	atomic_bool used;    /* a lock has been taken, and not just for a fork */
	bool exiting;
	bool main_ended, alone; /* the program has no main thread, or no thread at all */
	struct vb_timer thread_count;
	struct vb_condition quit;
	bool quitting;
} vb_loops;

/* descriptor.c */
/* The table describes this process from now on. */
void vb_fds_adopt(void);

/* background.c */
/* Needs no lock. False in a child of vfork, which sees its parent's loops. */
bool vb_loop_started_here(void);
int vb_background_start(struct vb_loop *loop);
/* Has the thread go round once. */
void vb_background_kick(struct vb_loop *loop);
void vb_loops_forget(void);
/* Returns, perhaps after releasing the lock, once no thread will use the number again. */
void vb_loop_release_number(int fd);

/* lease.c */
/* Lazy work now waits: make sure that a tick comes. */
void vb_lease_start_ticking(struct vb_loop *loop);
void vb_lease_forget(struct vb_loop *loop);

/* loop.c */
/* For a thread that ends: another may have its loop. */
void vb_loop_disown(void);

/* source.c */
bool vb_sources_poll_all(struct vb_loop *loop);

VB_INLINE bool vb_sources_poll(struct vb_loop *loop)
{
	struct vb_source *only = loop->sources.only;

	return only ? only->poll(only) : vb_sources_poll_all(loop);
}

/* Returns false if one has work already. */
bool vb_sources_arm(struct vb_loop *loop);
void vb_sources_disarm(struct vb_loop *loop);
void vb_sources_forget(struct vb_loop *loop);

/* timer.c */
int vb_timers_open(struct vb_loop *loop);
/* The timers stay armed, but none expires until vb_timers_open. */
void vb_timers_close(struct vb_loop *loop);
void vb_timers_forget(struct vb_loop *loop);
/* As vb_timer_at, but pays a system call so that the thread is not woken at the old deadline. */
void vb_timer_postpone(struct vb_timer *timer, uint64_t deadline);

/* Arms one of a loop's own timers. */
static inline void vb_loop_timer_after(struct vb_loop *loop, struct vb_timer *timer,
				       void (*expired)(struct vb_timer *), uint64_t delay)
{
	timer->loop = loop;
	timer->expired = expired;
	vb_timer_after(timer, delay);
}

/* watch.c */
#define VB_EVENT_BATCH 64
void vb_watches_forget(struct vb_loop *loop);
/* `to` is a duplicate of `from`, and is about to take its place in any loop. */
int vb_watches_renumber(int from, int to);
/* Whether data watches wake the thread. */
void vb_watches_wake_thread(struct vb_watches *watches, bool wake);
/* Serves what the thread woke for. Returns whether a data watch got anything done. */
bool vb_watches_dispatch(struct vb_watches *watches, const struct epoll_event *events, int count);
/* Serves every data watch that is ready. */
bool vb_watches_serve_data(struct vb_watches *watches);
/* Control watches too, for simulations, which have no thread. */
bool vb_watches_serve_all(struct vb_watches *watches);
/* As vb_watches_serve_data, for a polling loop, where it saves system calls by guessing. */
bool vb_watches_poll_data(struct vb_watches *watches);

/* work.c */
void vb_work_forget(struct vb_loop *loop);

/* False if the queue is empty. */
VB_INLINE bool vb_work_run_first(struct vb_list *queue)
{
	struct vb_list *node = vb_list_pop(queue);
	struct vb_work *work;

	if (!node)
		return false;
	work = vb_container_of(node, struct vb_work, node);
	work->run(work);
	return true;
}

#endif
