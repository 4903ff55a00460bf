#include "memory/pieces.h"

#include <signal.h>
#include <sys/mman.h>

#include "base/kernel.h"
#include "base/timer.h"

#define HOLDER_BITS UINT64_C(0xffffffff)
#define YIELDS_BEFORE_NAP 16
#define NAP (50 * VB_MICROSECOND)
#define POOL_BYTES (64U << 10)
#define HUGE_PAGE (UINT64_C(2) << 20)
#define DISTANT_AREA (UINT64_C(1) << 40)

struct vb_pieces vb_pieces = { .pins = VB_LIST_INIT(vb_pieces.pins),
			       .exporters = VB_LIST_INIT(vb_pieces.exporters) };

static struct {
	_Atomic uint64_t word; /* a count of unlocks, above the holder's process ID or 0 */
	uint64_t holders_signals;
} lock;

/* Never unmapped, since vb_pieces_may_overlap may be reading any piece. */
static struct {
	struct vb_piece *free, *fresh, *end;
} pool;

uint64_t vb_back_off(unsigned int round)
{
	if (round < YIELDS_BEFORE_NAP) {
		vb_kernel(SYS_sched_yield);
		return 0;
	}
	vb_kernel(SYS_nanosleep, &(struct timespec){ .tv_nsec = NAP });
	return (round - YIELDS_BEFORE_NAP) * NAP;
}

/*
 * A fork cannot wait for the lock: it goes on to take malloc's, whose holder may be waiting for
 * ours. So a child may find a change half made, and then trusts none of what it has inherited.
 */
static void lose_everything(void)
{
	vb_list_for_each(pin, &vb_pieces.pins, struct vb_pin, node) {
		pin->pieces = NULL;
		pin->displaced = 1;
	}
	vb_pieces.index.root = NULL;
	pool.free = pool.fresh = pool.end = NULL;
}

void vb_pieces_lock(void)
{
	uint64_t all = UINT64_MAX, before = 0, process = (uint64_t)vb_kernel(SYS_getpid), word;

	vb_kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
	for (unsigned int round = 0;; vb_back_off(round++)) {
		word = lock.word;
		if ((word & HOLDER_BITS) != process &&
		    atomic_compare_exchange_strong(&lock.word, &word,
						   (word & ~HOLDER_BITS) | process))
			break;
	}
	lock.holders_signals = before;
	if (word & HOLDER_BITS)
		lose_everything();
}

void vb_pieces_unlock(void)
{
	uint64_t signals = lock.holders_signals;

	lock.word = (lock.word | HOLDER_BITS) + 1;
	vb_kernel(SYS_rt_sigprocmask, SIG_SETMASK, &signals, NULL, sizeof(signals));
}

bool vb_pieces_may_overlap(uintptr_t start, uintptr_t end)
{
	uint64_t word = lock.word;

	return word & HOLDER_BITS || vb_intervals_may_overlap(&vb_pieces.index, start, end) ||
	       lock.word != word;
}

/* Mappings grow down from the libraries. The same offset in a huge page lets one move whole. */
uintptr_t vb_distant_address(uintptr_t like, size_t length)
{
	static _Atomic uint64_t used;
	uintptr_t libraries = (uintptr_t)&vb_thread / DISTANT_AREA * DISTANT_AREA;
	uint64_t offset = atomic_fetch_add(&used, VB_ALIGN(length, HUGE_PAGE) + HUGE_PAGE);

	if (libraries < 4 * DISTANT_AREA)
		return 0;
	return libraries - 3 * DISTANT_AREA + offset % DISTANT_AREA + like % HUGE_PAGE;
}

static struct vb_piece *allocate(void)
{
	struct vb_piece *piece = pool.free;

	if (piece) {
		pool.free = piece->next;
		return piece;
	}
	if (pool.fresh == pool.end) {
		long block = vb_kernel(SYS_mmap, vb_distant_address(0, POOL_BYTES), POOL_BYTES,
				       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

		if (vb_kernel_failed(block))
			return NULL;
		pool.fresh = vb_pointer((uint64_t)block);
		pool.end = pool.fresh + POOL_BYTES / sizeof(*piece);
	}
	return pool.fresh++;
}

struct vb_piece *vb_piece_create(uintptr_t start, uintptr_t end)
{
	struct vb_piece *piece = allocate();

	if (!piece)
		return NULL;
	piece->now.start = piece->home = start;
	piece->now.end = end;
	piece->pin = NULL;
	piece->next = NULL;
	piece->mover = piece->stale_by = NULL;
	piece->state = VB_PIECE_MAPPED;
	piece->displaced = false;
	vb_intervals_add(&vb_pieces.index, &piece->now);
	return piece;
}

static void place(struct vb_piece *piece, uintptr_t start, size_t length, enum vb_piece_state state)
{
	bool displaced = piece->mover || state != VB_PIECE_MAPPED || start != piece->home;

	if (piece->state != VB_PIECE_LOST)
		vb_intervals_remove(&vb_pieces.index, &piece->now);
	piece->now.start = start;
	piece->now.end = start + length;
	if (state != VB_PIECE_LOST)
		vb_intervals_add(&vb_pieces.index, &piece->now);
	vb_pieces.kept += (state == VB_PIECE_KEPT) - (piece->state == VB_PIECE_KEPT);
	if (piece->pin)
		piece->pin->displaced += displaced - piece->displaced;
	piece->state = state;
	piece->displaced = displaced;
}

void vb_piece_set(struct vb_piece *piece, uintptr_t start, enum vb_piece_state state)
{
	place(piece, start, vb_piece_length(piece), state);
}

void vb_piece_destroy(struct vb_piece *piece)
{
	vb_piece_set(piece, 0, VB_PIECE_LOST);
	piece->next = pool.free;
	pool.free = piece;
}

static bool split(struct vb_piece *piece, uintptr_t at)
{
	struct vb_piece *rest = vb_piece_create(at, piece->now.end);

	if (!rest) {
		piece->mover = NULL;
		vb_piece_set(piece, 0, VB_PIECE_LOST);
		return false;
	}
	rest->home = piece->home + (at - piece->now.start);
	rest->pin = piece->pin;
	rest->next = piece->next;
	rest->mover = piece->mover;
	rest->stale_by = piece->stale_by;
	vb_piece_set(rest, at, piece->state);
	piece->next = rest;
	place(piece, piece->now.start, at - piece->now.start, piece->state);
	return true;
}

bool vb_piece_clip(struct vb_piece *piece, const struct vb_interval_walk *walk)
{
	if (piece->now.start < walk->start) {
		split(piece, walk->start);
		return false;
	}
	return piece->now.end <= walk->end || split(piece, walk->end);
}

struct vb_range vb_pieces_first_gap(uintptr_t start, uintptr_t end)
{
	while (start < end) {
		struct vb_piece *piece = vb_pieces_next(&(struct vb_interval_walk){ start, end });

		if (!piece || piece->now.start > start)
			return (struct vb_range){ start, piece ? piece->now.start : end };
		start = piece->now.end;
	}
	return (struct vb_range){ end, end };
}

/* What is left of the piece stays in the index, so that no two threads unmap the same page. */
static struct vb_range give_up_first_gap(struct vb_piece **list)
{
	struct vb_piece *piece = *list;
	uintptr_t start = piece->now.start, end = piece->now.end;
	struct vb_range gap = { end, end };

	if (piece->state == VB_PIECE_KEPT) {
		vb_piece_set(piece, start, VB_PIECE_LOST);
		gap = vb_pieces_first_gap(start, end);
	}
	if (gap.end < end) {
		place(piece, gap.end, end - gap.end, VB_PIECE_KEPT);
	} else {
		*list = piece->next;
		vb_piece_destroy(piece);
	}
	return gap;
}

void vb_pieces_release(struct vb_piece *list)
{
	while (list) {
		vb_pieces_lock();
		struct vb_range gap = give_up_first_gap(&list);
		vb_pieces_unlock();
		if (gap.start < gap.end)
			vb_kernel(SYS_munmap, gap.start, gap.end - gap.start);
	}
}
