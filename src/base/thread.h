/* What the library knows of the calling thread. */
#ifndef VB_BASE_THREAD_H
#define VB_BASE_THREAD_H

#include "base/base.h"

struct vb_thread {
	/* The loop whose lock it holds: set before the taking, and cleared after the release. */
	struct vb_loop *volatile held;
	struct vb_bias_slot *bias_slot; /* once a mutex has been biased to it */
	struct vb_loop *shard;		/* the loop that its CQs move to, once it has one */
	struct vb_loop *left_lazy;	/* where it last left lazy work, or NULL */
	uint32_t idle_polls;		/* in a row */
	uint32_t short_copy_limit;	/* memory/nofault.h's */
	volatile bool has_postponed;	/* calls or signals, until it holds no lock */
	/* While it is not 0, signals stay postponed although the lock is released in mid-call. */
	volatile uint16_t uninterruptible;
	bool is_forking;
	bool is_background; /* one of ours */
};

extern VB_THREAD_LOCAL struct vb_thread vb_thread;

/* Has the calling thread give back its bias slot and its shard when it ends. */
void vb_thread_tidy_at_end(void);

#endif
