/*
 * Words of shared memory that a peer can read even after we are killed, and that cost next to
 * nothing to write. The transport keeps there the acknowledgements that have yet to leave.
 */
#ifndef VB_LINK_RECEIPTS_H
#define VB_LINK_RECEIPTS_H

#include "link/link.h"

/* One for each QP of a process. Only the pages that are used take memory. */
#define VB_RECEIPTS 16384

struct vb_receipts {
	atomic_uint last; /* the highest index ever claimed */
	_Atomic uint64_t words[VB_RECEIPTS];
};

/*
 * A word that is 0, or NULL. `index` starts at 0 and is kept for the next call, which then seldom
 * has to search. Storing 0 gives the word back.
 */
static inline _Atomic uint64_t *vb_receipts_claim(struct vb_receipts *receipts, uint32_t *index)
{
	for (uint32_t tries = 0; tries < VB_RECEIPTS; tries++) {
		if (!atomic_load_explicit(&receipts->words[*index], memory_order_relaxed))
			return &receipts->words[*index];
		*index = (*index + 1) % VB_RECEIPTS;
		if (*index > atomic_load_explicit(&receipts->last, memory_order_relaxed))
			atomic_store_explicit(&receipts->last, *index, memory_order_relaxed);
	}
	return NULL;
}

/*
 * Gives the sink the peer's words that are not 0. They must not overtake the packets that were sent
 * before them, so `drain` delivers those first; it returns false if the link has broken.
 */
void vb_receipts_deliver(const struct vb_receipts *receipts, struct vb_link *link,
			 struct vb_link_sink *sink, bool (*drain)(struct vb_link *link));

#endif
