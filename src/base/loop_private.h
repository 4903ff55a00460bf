/* What the files behind loop.h, timer.h, lock.h and fork.h know of each other. */
#ifndef VB_BASE_LOOP_PRIVATE_H
#define VB_BASE_LOOP_PRIVATE_H

#include <stdatomic.h>

#include "base/loop.h"
#include "base/timer.h"

/* descriptor.c */
/* The table describes this process from now on. */
void vb_fds_adopt(void);

/* fork.c */
extern atomic_bool vb_fork_watched;
void vb_fork_start_watching(void);

static inline void vb_fork_watch(void)
{
	if (vb_unlikely(!atomic_load_explicit(&vb_fork_watched, memory_order_acquire)))
		vb_fork_start_watching();
}

/* lock.c */
void vb_lock_forget_waiters(void);

/* loop.c */
/* Needs no lock. False in a child of vfork, which sees its parent's loop. */
bool vb_loop_started_here(void);
void vb_loop_forget(void);
/* Returns, perhaps after releasing the lock, once the thread will not use the number again. */
void vb_loop_release_number(int fd);
/* Lazy work now waits: make sure that a tick comes. */
void vb_loop_cover_lazy_work(void);
/* Gives a new source to whoever serves the others. */
void vb_loop_adopt(struct vb_source *source);

/* source.c */
bool vb_sources_poll(void);
/* Returns false if one has work already. */
bool vb_sources_arm(void);
void vb_sources_disarm(void);
void vb_sources_forget(void);

/* timer.c */
int vb_timers_open(void);
/* The timers stay armed, but none expires until vb_timers_open. */
void vb_timers_close(void);
void vb_timers_forget(void);
/* As vb_timer_at, but pays a system call so that the thread is not woken at the old deadline. */
void vb_timer_postpone(struct vb_timer *timer, uint64_t deadline);

/* watch.c */
#define VB_EVENT_BATCH 64
void vb_watches_forget(void);
uint32_t vb_watches_count(void);
/* `to` is a duplicate of `from`, and is about to take its place. */
int vb_watches_renumber(int from, int to);
/* The descriptor that the thread sleeps on. */
int vb_watches_sleep_fd(void);
/* Whether data watches wake the thread. */
void vb_watches_wake_thread(bool wake);
/* Serves what the thread woke for. Returns whether a data watch got anything done. */
bool vb_watches_dispatch(const struct epoll_event *events, int count);
/* Serves every data watch that is ready. */
bool vb_watches_serve_data(void);
/* Control watches too, for simulations, which have no thread. */
bool vb_watches_serve_all(void);
/* As vb_watches_serve_data, for a polling loop, where it saves system calls by guessing. */
bool vb_watches_poll_data(void);

/* work.c */
extern struct vb_list vb_deferred_work;
extern struct vb_list vb_lazy_work;
/* Counts the times that the lazy queue has stopped being empty. */
extern uint64_t vb_lazy_batches;
void vb_work_mark_late(void);
void vb_work_forget(void);

#endif
