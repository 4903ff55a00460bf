/*
 * No lock is held while pages move: if the program watches them with userfaultfd, mremap waits for
 * its monitor, which may be calling verbs.
 */
#include "memory/relocate.h"

#include <linux/membarrier.h>

#include "base/kernel.h"
#include "base/stack.h"
#include "base/timer.h"
#include "memory/mman.h"

/* Each takes one of the 65,530 mappings that Linux allows the program by default. */
#define MOST_KEPT 16384
/* No processor holds a store this long. */
#define STORES_DRAIN VB_MILLISECOND

static void fence_all_threads(void)
{
	if (vb_kernel(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 ||
	    (vb_kernel(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 &&
	     vb_kernel(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0))
		return;
	for (unsigned int round = 0; vb_back_off(round) < STORES_DRAIN; round++)
		continue;
}

/* An access of our own thread is one that a signal interrupted, and cannot end before we do. */
static void await_accesses(void)
{
	fence_all_threads();
	vb_for_each_loop(loop)
		for (unsigned int round = 0; loop->accessing && loop != vb_thread.held; round++)
			vb_back_off(round);
	vb_pieces_lock();
	vb_list_for_each(exporter, &vb_pieces.exporters, struct vb_exporter, node)
		if (exporter->process == vb_kernel(SYS_getpid))
			exporter->withdraw(exporter);
	vb_pieces_unlock();
}

static void record_stack(struct vb_pin *pin, void *const *stack, int depth)
{
	for (int i = 0; pin && pin->unmap_stack && i < VB_UNMAP_FRAMES; i++)
		pin->unmap_stack[i] = i < depth ? stack[i] : NULL;
}

bool vb_change_suspend(struct vb_change *change, struct vb_range range)
{
	struct vb_interval_walk walk = { range.start, range.end };
	struct vb_range *undecided = &change->undecided;
	void *stack[VB_UNMAP_FRAMES];
	bool found = false;

	if (range.start >= range.end || !vb_pieces_may_overlap(range.start, range.end))
		return false;

	int depth = vb_pieces.traced ? vb_backtrace(stack, VB_UNMAP_FRAMES) : 0;

	vb_pieces_lock();
	for (struct vb_piece *piece; (piece = vb_pieces_next(&walk));) {
		if (piece->mover || !vb_piece_clip(piece, &walk))
			continue;
		piece->mover = change;
		vb_piece_set(piece, piece->now.start, piece->state);
		record_stack(piece->pin, stack, depth);
		found = true;
	}
	vb_pieces_unlock();
	if (!found)
		return false;
	undecided->start = undecided->end ? VB_MIN(undecided->start, range.start) : range.start;
	undecided->end = VB_MAX(undecided->end, range.end);
	await_accesses();
	return true;
}

static struct vb_piece *next_suspended(const struct vb_change *change,
				       struct vb_interval_walk *walk)
{
	struct vb_piece *piece;

	while ((piece = vb_pieces_next(walk)))
		if (piece->mover == change && vb_piece_clip(piece, walk))
			break;
	return piece;
}

static void resume(struct vb_piece *piece, uintptr_t at, enum vb_piece_state state,
		   const char *stale_by)
{
	piece->mover = NULL;
	piece->stale_by = state == VB_PIECE_MAPPED && at == piece->home ? NULL : stale_by;
	vb_piece_set(piece, at, state);
}

static void resume_range(struct vb_change *change, struct vb_range range, uintptr_t to,
			 enum vb_piece_state state, const char *stale_by)
{
	struct vb_interval_walk walk = { range.start, range.end };

	for (struct vb_piece *piece; (piece = next_suspended(change, &walk));)
		resume(piece, to + (piece->now.start - range.start), state, stale_by);
}

/*
 * Moves the start of the range, as far as one mapping goes or nearly so, and shortens it to that.
 * The empty mapping that stays behind keeps other threads from taking the address.
 */
static long move_start_aside(struct vb_range *range)
{
	size_t page = (size_t)getpagesize(), length = range->end - range->start;
	uintptr_t hint = vb_distant_address(range->start, length);
	long to;

	while ((to = vb_kernel(SYS_mremap, range->start, length, length,
			       MREMAP_MAYMOVE | MREMAP_DONTUNMAP, hint)) == -EFAULT &&
	       length > page)
		length = VB_ALIGN(length / 2, page);
	if (!vb_kernel_failed(to))
		range->end = range->start + length;
	return to;
}

/*
 * A move would unlock the whole mapping, so only the range is unlocked first. Locked pages cannot
 * be emptied: that call will fail, and must find them as they are.
 */
static bool may_move(struct vb_range range, bool will_unmap)
{
	size_t length = range.end - range.start;

	if (vb_pieces.kept >= MOST_KEPT)
		return false;
	if (vb_kernel(SYS_msync, range.start, length, MS_ASYNC | MS_INVALIDATE) != -EBUSY)
		return true;
	return will_unmap && vb_kernel(SYS_munlock, range.start, length) == 0;
}

/* Pages of a file or of shared memory outlive their mapping, which will find them again. */
static bool is_still_backed(uintptr_t address)
{
	unsigned char resident = 0;

	vb_kernel(SYS_mincore, address, 1, &resident);
	return resident & 1;
}

/* `holder` is a piece with no pin, which keeps the pages even if their regions go meanwhile. */
static void keep(struct vb_change *change, struct vb_range range, uintptr_t to, bool stale)
{
	struct vb_piece *holder;

	vb_pieces_lock();
	resume_range(change, range, to, VB_PIECE_KEPT, stale ? change->call : NULL);
	holder = vb_piece_create(range.start, range.end);
	if (holder) {
		vb_piece_set(holder, to, VB_PIECE_KEPT);
		holder->next = change->moved;
		change->moved = holder;
	}
	vb_pieces_unlock();
}

static bool first_suspended(const struct vb_change *change, struct vb_range within,
			    struct vb_range *found)
{
	vb_pieces_lock();

	const struct vb_piece *piece =
		next_suspended(change, &(struct vb_interval_walk){ within.start, within.end });

	if (piece)
		*found = (struct vb_range){ piece->now.start, piece->now.end };
	vb_pieces_unlock();
	return piece;
}

void vb_change_set_aside(struct vb_change *change, struct vb_range range, bool will_unmap)
{
	if (!vb_change_suspend(change, range))
		return;
	for (struct vb_range run; first_suspended(change, range, &run); range.start = run.end) {
		long to = may_move(run, will_unmap) ? move_start_aside(&run) : -EPERM;

		if (!vb_kernel_failed(to))
			keep(change, run, (uintptr_t)to, will_unmap || !is_still_backed(run.start));
	}
}

void vb_change_follow(struct vb_change *change, struct vb_range range, uintptr_t to)
{
	struct vb_interval_walk walk = { range.start, range.end };

	if (!change->undecided.end)
		return;
	vb_pieces_lock();
	for (struct vb_piece *piece; (piece = next_suspended(change, &walk));)
		resume(piece, to + (piece->now.start - range.start), piece->state,
		       to == range.start ? piece->stale_by : change->call);
	vb_pieces_unlock();
}

static void put_back(struct vb_change *change, const struct vb_piece *holder)
{
	const struct vb_range aside = { holder->now.start, holder->now.end };
	size_t length = aside.end - aside.start;
	struct vb_change undoing = { .call = change->call };

	vb_change_suspend(&undoing, aside);
	if (vb_kernel_failed(vb_kernel(SYS_mremap, aside.start, length, length,
				       MREMAP_MAYMOVE | MREMAP_FIXED, holder->home))) {
		vb_change_follow(&undoing, aside, aside.start);
		return;
	}
	vb_pieces_lock();
	resume_range(&undoing, aside, holder->home, VB_PIECE_MAPPED, "mremap");
	vb_pieces_unlock();
}

void vb_change_finish(struct vb_change *change, bool succeeded)
{
	if (!change->undecided.end)
		return;
	if (succeeded) {
		vb_pieces_lock();
		resume_range(change, change->undecided, 0, VB_PIECE_LOST, change->call);
		vb_pieces_unlock();
	} else {
		vb_change_follow(change, change->undecided, change->undecided.start);
		for (const struct vb_piece *holder = change->moved; holder; holder = holder->next)
			put_back(change, holder);
	}
	vb_pieces_release(change->moved);
}
