/*
 * What a forked child does about state that belongs to its parent. By the time the hooks run, the
 * loops have closed every watched descriptor and dropped all timers, sources and work.
 */
#ifndef VB_BASE_FORK_H
#define VB_BASE_FORK_H

#include "base/list.h"

/* Set `in_child` and zero the rest. It runs with the lock held, in the order of adding. */
struct vb_fork_hook {
	void (*in_child)(struct vb_fork_hook *hook);
	struct vb_list node;
};

/* Adding a hook twice adds it once. */
void vb_fork_hook_add(struct vb_fork_hook *hook);
void vb_fork_hook_remove(struct vb_fork_hook *hook);

/* Registers our handlers with libc, once. Those registered later run outside ours. */
void vb_fork_register(void);

/* Grows by one in each child: an object that recorded another value is inherited. */
extern uint32_t vb_fork_generation;

#endif
