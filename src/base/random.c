#include "base/random.h"

#include "base/fork.h"
#include "base/sys.h"
#include "base/timer.h"

static uint64_t pool[32];
static size_t pool_left;
static uint32_t pool_generation;

static bool seeded;
static uint64_t seeded_state;

/* SplitMix64. */
uint64_t vb_random_step(uint64_t *state)
{
	uint64_t mixed = *state += 0x9e3779b97f4a7c15ULL;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ULL;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebULL;
	return mixed ^ mixed >> 31;
}

static void refill(void)
{
	pool_left = VB_COUNT(pool);
	pool_generation = vb_fork_generation;
	if (vb_sys(SYS_getrandom, pool, sizeof(pool)) == sizeof(pool))
		return;
	/* A sandbox forbids the call: distinct numbers still keep connections apart. */
	seeded_state ^= vb_now() ^ (uint64_t)vb_sys(SYS_getpid) << 40;
	for (size_t i = 0; i < VB_COUNT(pool); i++)
		pool[i] = vb_random_step(&seeded_state);
}

uint64_t vb_random64(void)
{
	if (seeded)
		return vb_random_step(&seeded_state);
	if (!pool_left || pool_generation != vb_fork_generation)
		refill();
	return pool[--pool_left];
}

uint32_t vb_random32(void)
{
	return (uint32_t)vb_random64();
}

void vb_random_seed(uint64_t seed)
{
	seeded = true;
	seeded_state = seed;
}
