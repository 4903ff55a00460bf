/* Accesses to pinned pages that are not in place, or that the program has protected. */
#include <fcntl.h>

#include "base/sys.h"
#include "base/timer.h"
#include "memory/pieces.h"

/* A move ends in microseconds, unless its thread was left behind by a fork. */
#define MOVE_PATIENCE (5 * VB_SECOND)

static const struct vb_piece *piece_for(const struct vb_pin *pin, uintptr_t address)
{
	const struct vb_piece *piece = pin->pieces;

	while (piece && address - piece->home >= vb_piece_length(piece))
		piece = piece->next;
	return piece;
}

/*
 * Begins an access to the start of the span, and shortens it to what lies together. Returns where
 * that is; or NULL, with no access begun.
 */
static uint8_t *locate(struct vb_span *span)
{
	uint8_t *at = NULL;
	unsigned int round = 0;
	bool moving;

	if (span->pin == &vb_unpinned)
		return NULL;
	do {
		vb_access_begin();
		vb_pieces_lock();

		const struct vb_piece *piece = piece_for(span->pin, (uintptr_t)span->at);

		moving = piece && piece->mover;
		if (piece && !moving && piece->state != VB_PIECE_LOST) {
			size_t offset = (uintptr_t)span->at - piece->home;

			at = vb_pointer(piece->now.start + offset);
			span->length = VB_MIN(span->length, vb_piece_length(piece) - offset);
		}
		vb_pieces_unlock();
		if (at)
			return at;
		vb_access_end();
	} while (moving && vb_back_off(round++) < MOVE_PATIENCE);
	return NULL;
}

/* mprotect binds the processor, not an adapter. This file is the debuggers' way round it. */
static bool force(long call, uint8_t *at, const void *bytes, size_t length)
{
	int fd = (int)vb_sys(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	bool done = fd >= 0 && vb_sys(call, fd, bytes, length, at) == (long)length;

	vb_close(&fd);
	return done;
}

static bool is_out_of_reach(const struct vb_pin *pin)
{
	return pin->kind && pin->kind->copy;
}

static bool transfer(struct vb_span span, uint8_t *bytes, bool writing)
{
	if (is_out_of_reach(span.pin) && span.length)
		return span.pin->kind->copy(
			span.pin,
			&(struct vb_memory_copy){ (uintptr_t)span.at, span.length,
						  writing ? NULL : bytes, writing ? bytes : NULL });
	while (span.length) {
		struct vb_span part = span;
		uint8_t *at = locate(&part);

		if (!at)
			return false;

		bool done = (writing ? vb_place(at, bytes, part.length)
				     : vb_copy(bytes, at, part.length)) ||
			    force(writing ? SYS_pwrite64 : SYS_pread64, at, bytes, part.length);

		vb_access_end();
		if (!done)
			return false;
		bytes += part.length;
		span.at += part.length;
		span.length -= part.length;
	}
	return true;
}

bool vb_read_displaced(const struct vb_pin *pin, uint8_t *at, size_t length, void *to)
{
	const struct vb_span span = { pin, at, length };

	return transfer(span, to, false);
}

bool vb_write_displaced(const struct vb_pin *pin, uint8_t *at, size_t length, const void *from)
{
	const struct vb_span span = { pin, at, length };
	return transfer(span, (uint8_t *)from, true);
}

struct update {
	uint64_t (*change)(const void *how, uint64_t value);
	const void *how;
	void *word;
	uint64_t *original;
};

/* ThreadSanitizer does an atomic under a lock of its own, which a fault would leave held. */
__attribute__((no_sanitize("thread"))) static void run_update(void *argument)
{
	const struct update *update = argument;
	_Atomic uint64_t *word = update->word;
	uint64_t value = atomic_load_explicit(word, memory_order_relaxed);

	while (!atomic_compare_exchange_weak(word, &value, update->change(update->how, value)))
		continue;
	*update->original = value;
}

/* The program cannot write to the page, so it has nothing to be atomic against. */
static bool force_update(const struct update *update)
{
	uint64_t value;

	if (!force(SYS_pread64, update->word, update->original, sizeof(value)))
		return false;
	value = update->change(update->how, *update->original);
	return force(SYS_pwrite64, update->word, &value, sizeof(value));
}

bool vb_span_update(struct vb_span span, uint64_t (*change)(const void *how, uint64_t value),
		    const void *how, uint64_t *original)
{
	struct update update = { change, how, span.at, original };
	bool done;

	if (is_out_of_reach(span.pin))
		return span.pin->kind->copy(
			span.pin, &(struct vb_memory_copy){ (uintptr_t)span.at, sizeof(*original),
							    original, NULL, change, how });
	vb_access_begin();
	done = vb_pin_in_place(span.pin) && vb_nofault_call(run_update, &update);
	vb_access_end();
	if (done || !(update.word = locate(&span)))
		return done;
	done = vb_nofault_call(run_update, &update) || force_update(&update);
	vb_access_end();
	return done;
}

struct vb_staleness vb_pin_staleness(const struct vb_pin *pin, const void *address, size_t length)
{
	struct vb_staleness staleness = { NULL };
	uintptr_t start = (uintptr_t)address;

	if (vb_pin_in_place(pin))
		return staleness;
	if (pin->kind)
		return pin->kind->is_current(pin, start, length)
			       ? staleness
			       : (struct vb_staleness){ pin->kind->freed_by, true };
	vb_pieces_lock();
	for (const struct vb_piece *piece = piece_for(pin, start);
	     piece && piece->home < start + length; piece = piece->next) {
		staleness.call = piece->stale_by ? piece->stale_by : staleness.call;
		staleness.lost |= piece->state == VB_PIECE_LOST;
	}
	vb_pieces_unlock();
	return staleness;
}
