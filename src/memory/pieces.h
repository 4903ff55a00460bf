/* Where every pinned page is now, under a lock of its own. Private to this folder. */
#ifndef VB_MEMORY_PIECES_H
#define VB_MEMORY_PIECES_H

#include "memory/intervals.h"
#include "memory/pin.h"

enum vb_piece_state {
	VB_PIECE_MAPPED, /* by the program */
	VB_PIECE_KEPT,	 /* by us: the last piece on a page unmaps it */
	VB_PIECE_LOST,
};

/* Consecutive pages of one pin that have shared a fate. The pieces of several pins may overlap. */
struct vb_piece {
	struct vb_interval now; /* in vb_pieces unless it is lost */
	uintptr_t home;		/* where its first page was registered */
	struct vb_pin *pin;	/* NULL if it only holds its pages until they are unmapped */
	struct vb_piece *next;
	const void *mover; /* the change that is deciding its fate */
	const char *stale_by;
	enum vb_piece_state state;
	bool displaced;
};

/* Pinned memory's part of the process. */
extern struct vb_pieces {
	struct vb_intervals index;
	struct vb_list pins, exporters;
	atomic_uint kept; /* pieces in that state */
	atomic_bool traced;
} vb_pieces;

/* It blocks all signals. Its holder calls nothing that may wait for this process. */
void vb_pieces_lock(void);
void vb_pieces_unlock(void);

/* These three need no lock. */
bool vb_pieces_may_overlap(uintptr_t start, uintptr_t end);
/* An address far from the program's mappings, so that ours take no hole that it will use again. */
uintptr_t vb_distant_address(uintptr_t like, size_t length);
/* One round of waiting for another thread. Returns roughly the nanoseconds slept in all rounds. */
uint64_t vb_back_off(unsigned int round);

/* A piece with no pin that is mapped at home; NULL if there is no memory. */
struct vb_piece *vb_piece_create(uintptr_t start, uintptr_t end);
void vb_piece_destroy(struct vb_piece *piece);
/* Gives it a new address and state, and brings its pin up to date, also with a new mover. */
void vb_piece_set(struct vb_piece *piece, uintptr_t start, enum vb_piece_state state);
/*
 * Splits it where the walk's range ends, and returns whether it now lies inside. If not, the walk
 * comes to the part that does. With no memory for that, the piece is lost.
 */
bool vb_piece_clip(struct vb_piece *piece, const struct vb_interval_walk *walk);

static inline struct vb_piece *vb_pieces_next(struct vb_interval_walk *walk)
{
	return (struct vb_piece *)vb_intervals_next(&vb_pieces.index, walk);
}

static inline size_t vb_piece_length(const struct vb_piece *piece)
{
	return piece->now.end - piece->now.start;
}

struct vb_range {
	uintptr_t start, end;
};

/* The first part of the range that no piece covers; or an empty one at its end. */
struct vb_range vb_pieces_first_gap(uintptr_t start, uintptr_t end);

/* Without the lock: destroys a list of pieces with no pin, and unmaps what only they kept. */
void vb_pieces_release(struct vb_piece *list);

#endif
