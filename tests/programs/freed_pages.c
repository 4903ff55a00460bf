/*
 * freed_pages [LIBRARY]: frees registered blocks of the allocator that the process has, until it
 * gives their pages back to the kernel. The library is UCX's, which is asked to watch memory
 * between the first registration and the rest.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "programs/support/stale.h"

#define BLOCKS 8
#define BLOCK_LEN (STALE_LEN + PAGE) /* too long for tcmalloc's caches */

static void ask_for_release(void)
{
	int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(NULL, "mallctl");
	void (*release)(void) = dlsym(NULL, "MallocExtension_ReleaseFreeMemory");

	if (mallctl)
		assert_int_equal(mallctl("arena.4096.purge", NULL, NULL, NULL, 0), 0);
	else if (release)
		release();
	else
		malloc_trim(0);
}

static bool is_resident(const uint8_t *address)
{
	unsigned char resident = 0;

	mincore((void *)(address - (uintptr_t)address % PAGE), 1, &resident);
	return resident & 1;
}

struct round {
	size_t size;
	bool ask;
	struct ibv_mr *mrs[BLOCKS];
	bool released[BLOCKS];
};

static void *register_and_free(void *argument)
{
	struct round *round = argument;
	void *blocks[BLOCKS];

	/* Registering allocates too, which must not come between the blocks and the heap's end. */
	void *volatile room = malloc(BLOCKS * 4096UL);

	for (int i = 0; i < BLOCKS; i++)
		blocks[i] = malloc(round->size);
	free(room);
	for (int i = 0; i < BLOCKS; i++)
		round->mrs[i] = register_old(blocks[i]);
	for (int i = BLOCKS; i--;)
		free(blocks[i]);
	if (round->ask)
		ask_for_release();
	for (int i = 0; i < BLOCKS; i++)
		round->released[i] = !is_resident((uint8_t *)round->mrs[i]->addr + STALE_LEN / 2);
	return NULL;
}

/* The allocator may have written to the ends of a free block before giving it up. */
static void expect_old_middles(struct round *round)
{
	static uint8_t expected[STALE_LEN];
	uint8_t *blocks[BLOCKS];

	fill_pattern(expected, STALE_LEN, OLD_SEED);
	assert_non_null(memchr(round->released, true, BLOCKS));
	for (int i = 0; i < BLOCKS; i++)
		fill_pattern(blocks[i] = malloc(round->size), STALE_LEN, 1);
	for (int i = 0; i < BLOCKS; i++) {
		const struct ibv_mr *mr = round->mrs[i];

		if (!round->released[i])
			continue;
		end_post(&a,
			 end_request(&a,
				     &(struct qp_end){ .memory = mr->addr, .mr = round->mrs[i] },
				     IBV_WR_RDMA_READ, STALE_LEN / 2, 64));
		end_sent(&a, IBV_WC_SUCCESS);
		assert_memory_equal(a.memory + STALE_LEN / 2, expected + STALE_LEN / 2, 64);
	}
	for (int i = 0; i < BLOCKS; i++) {
		forget(round->mrs[i]);
		free(blocks[i]);
	}
}

static bool is_glibcs(void)
{
	return !dlsym(NULL, "mallctl") && !dlsym(NULL, "MallocExtension_ReleaseFreeMemory");
}

static void play(struct round round, bool on_own_thread)
{
	pthread_t thread;

	round.ask |= !is_glibcs();
	if (on_own_thread)
		assert_int_equal(pthread_create(&thread, NULL, register_and_free, &round) ||
					 pthread_join(thread, NULL),
				 0);
	else
		register_and_free(&round);
	expect_old_middles(&round);
}

static void blocks_with_mappings_of_their_own(void **state)
{
	play((struct round){ 16 * STALE_LEN }, false);
}

static void the_end_of_the_heap(void **state)
{
	play((struct round){ BLOCK_LEN }, false);
}

static void a_threads_own_heap(void **state)
{
	play((struct round){ BLOCK_LEN }, true);
}

static void holes_that_are_given_up_on_request(void **state)
{
	mallopt(M_TRIM_THRESHOLD, 1 << 30);
	play((struct round){ BLOCK_LEN, true }, false);
}

static void a_block_that_realloc_moves(void **state)
{
	uint8_t *block = malloc(16 * STALE_LEN);
	struct ibv_mr *mr = register_old(block);

	if (is_glibcs()) { /* the others copy, and may write to the old block */
		block = realloc(block, 256 * STALE_LEN);
		expect_old_bytes(mr);
		free(block);
	}
	expect_old_bytes(mr);
	forget(mr);
	if (!is_glibcs())
		free(block);
}

static atomic_bool seen_by_ucx;

static void note_unmapping(int type, void *event, void *argument)
{
	seen_by_ucx = true;
}

static void have_ucx_watch(const char *library)
{
	const int unmapped = 1 << 17; /* UCM_EVENT_VM_UNMAPPED */
	int (*set_handler)(int, int, void (*)(int, void *, void *), void *) =
		dlsym(dlopen(library, RTLD_NOW | RTLD_GLOBAL), "ucm_set_event_handler");

	assert_non_null(set_handler);
	assert_int_equal((int8_t)set_handler(unmapped, 0, note_unmapping, NULL), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(blocks_with_mappings_of_their_own),
		cmocka_unit_test(the_end_of_the_heap),
		cmocka_unit_test(a_threads_own_heap),
		cmocka_unit_test(holes_that_are_given_up_on_request),
		cmocka_unit_test(a_block_that_realloc_moves),
	};

	mallopt(M_MMAP_THRESHOLD, 8 * STALE_LEN);
	if (open_joined_pair(NULL))
		return 1;
	if (argc > 1)
		have_ucx_watch(argv[1]);
	return cmocka_run_group_tests(tests, NULL, close_joined_pair) || (argc > 1 && !seen_by_ucx);
}
