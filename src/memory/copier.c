#include "memory/copier.h"

#include <string.h>

#include "base/sanitizers.h"
#include "base/timer.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* A way shows its true cost once the whole ring was last written that way. */
static const struct phase {
	uint32_t laps;
	bool other_way, timed;
} phases[] = {
	{ 2 },
	{ 1, .timed = true },
	{ 1, .other_way = true },
	{ 1, .other_way = true, .timed = true },
	{ 512 }, /* about 10 ms: threads move between cores, and so do virtual cores */
};

bool vb_copier_bypasses(const struct vb_copier *copier)
{
	return copier->prefers_bypass != phases[copier->phase].other_way;
}

/* Bypassing leaves the reader to fetch from memory, so it must win by a quarter. */
static void choose(struct vb_copier *copier)
{
	copier->prefers_bypass = copier->best_cost[true] * 5 < copier->best_cost[false] * 4;
	copier->best_cost[false] = copier->best_cost[true] = 0;
}

/* The best time counts, since any one copy may be interrupted. */
void vb_copier_account(struct vb_copier *copier, size_t length, uint64_t nanoseconds)
{
	const struct phase *phase = &phases[copier->phase];

	if (phase->timed) {
		uint64_t *best = &copier->best_cost[vb_copier_bypasses(copier)];
		uint64_t cost = nanoseconds * copier->ring_size / length;

		*best = *best ? VB_MIN(*best, cost) : cost;
	}
	copier->bytes += length;
	if (copier->bytes < phase->laps * copier->ring_size)
		return;
	if (phase->timed && phase->other_way)
		choose(copier);
	copier->bytes = 0;
	copier->phase = (copier->phase + 1) % VB_COUNT(phases);
}

#ifdef __x86_64__
static bool may_bypass(void)
{
	return !vb_sanitizer_watches_copies();
}

struct copy_job {
	uint8_t *to;
	const uint8_t *from;
	size_t length;
};

static void stream_lines(void *argument)
{
	const struct copy_job job = *(const struct copy_job *)argument;
	size_t at = VB_MIN(-(uintptr_t)job.to % VB_CACHE_LINE, job.length);

	memcpy(job.to, job.from, at);
	for (; job.length - at >= VB_CACHE_LINE; at += VB_CACHE_LINE) {
		const __m128i_u *from = (const void *)(job.from + at);
		__m128i *to = (void *)(job.to + at);

		for (size_t i = 0; i < VB_CACHE_LINE / sizeof(*to); i++)
			_mm_stream_si128(to + i, _mm_loadu_si128(from + i));
	}
	memcpy(job.to + at, job.from + at, job.length - at);
}

/* C11's release does not order these stores, so they get a fence of their own. */
bool vb_copy_bypassing(void *to, const void *from, size_t length)
{
	bool done = vb_nofault_call(stream_lines, &(struct copy_job){ to, from, length });

	_mm_sfence();
	return done;
}
#else
static bool may_bypass(void)
{
	return false;
}

bool vb_copy_bypassing(void *to, const void *from, size_t length)
{
	return vb_copy(to, from, length);
}
#endif

bool vb_copy_long(struct vb_copier *copier, void *to, const void *from, size_t length)
{
	if (!may_bypass())
		return vb_copy(to, from, length);

	bool timed = phases[copier->phase].timed;
	uint64_t start = timed ? vb_now() : 0;

	if (!(vb_copier_bypasses(copier) ? vb_copy_bypassing : vb_copy)(to, from, length))
		return false;
	vb_copier_account(copier, length, timed ? vb_now() - start : 0);
	return true;
}
