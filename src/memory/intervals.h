/* A set of address ranges that may overlap: a treap, ordered by start, that allocates nothing. */
#ifndef VB_MEMORY_INTERVALS_H
#define VB_MEMORY_INTERVALS_H

#include <stdatomic.h>

#include "base/base.h"

/* Atomic, so that vb_intervals_may_overlap can race with a change. */
struct vb_interval {
	atomic_uintptr_t start, end; /* fixed while it is in a set */
	atomic_uintptr_t reach;	     /* the greatest end in its subtree */
	_Atomic(struct vb_interval *) left, right;
};

/* Zeroed, it is empty. */
struct vb_intervals {
	_Atomic(struct vb_interval *) root;
};

void vb_intervals_add(struct vb_intervals *set, struct vb_interval *interval);
void vb_intervals_remove(struct vb_intervals *set, struct vb_interval *interval);

/* A walk over those that overlap a range, which survives changes to the set. Zero the rest. */
struct vb_interval_walk {
	uintptr_t start, end;
	uintptr_t last_start, last;
};

/* In order of start; NULL at the end. */
struct vb_interval *vb_intervals_next(const struct vb_intervals *set,
				      struct vb_interval_walk *walk);

/*
 * Ends even while another thread changes the set, if removed intervals stay readable. The answer
 * then means nothing.
 */
bool vb_intervals_may_overlap(const struct vb_intervals *set, uintptr_t start, uintptr_t end);

#endif
