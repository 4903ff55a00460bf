/*
 * Long copies into a ring that another core reads. An ordinary store must first take its line from
 * that core's cache, which some pairs of cores do ten times slower than others. A store that goes
 * around the caches costs much the same everywhere. So both ways are timed now and then.
 */
#ifndef VB_BASE_COPIER_H
#define VB_BASE_COPIER_H

#include "memory/nofault.h"

#define VB_COPIER_SHORTEST 4096

/* Set `ring_size` and zero the rest. */
struct vb_copier {
	uint64_t ring_size;
	uint32_t phase;
	uint64_t bytes;	       /* copied in this phase */
	uint64_t best_cost[2]; /* in this trial, of ordinary and bypassing stores; 0 if none yet */
	bool prefers_bypass;
};

/* The choice: which way the next copy goes, and what it then took. */
bool vb_copier_bypasses(const struct vb_copier *copier);
void vb_copier_account(struct vb_copier *copier, size_t length, uint64_t nanoseconds);

/* As vb_copy, for areas that do not overlap. Any later store is seen after the copy's. */
bool vb_copy_bypassing(void *to, const void *from, size_t length);
bool vb_copy_long(struct vb_copier *copier, void *to, const void *from, size_t length);

/* `copier` may be NULL. */
VB_INLINE bool vb_copy_by(struct vb_copier *copier, void *to, const void *from, size_t length)
{
	return vb_unlikely(length >= VB_COPIER_SHORTEST) && copier
		       ? vb_copy_long(copier, to, from, length)
		       : vb_copy(to, from, length);
}

#endif
