/* The library's own heap. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/heap.h"

#define THREADS 4
#define KEPT 64

static bool is_all(const uint8_t *bytes, size_t size, uint8_t value)
{
	return !size || (bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
}

static void check_size(size_t size)
{
	uint8_t *first = vb_heap_take(size, true), *second = vb_heap_take(size, true);

	assert_int_equal((uintptr_t)first % VB_CACHE_LINE, 0);
	assert_in_range(vb_heap_size_of(first), size, size + size / 4 + VB_CACHE_LINE * 2UL);
	assert_true(is_all(first, size, 0) && is_all(second, size, 0));
	memset(second, 2, vb_heap_size_of(second));
	memset(first, 1, vb_heap_size_of(first));
	assert_true(vb_heap_size_of(second) >= size && is_all(second, size, 2));
	vb_heap_give(first);
	vb_heap_give(second);
}

static void blocks_of_every_class_are_zeroed_and_apart(void **state)
{
	for (size_t size = 0; size < 1024; size++)
		check_size(size);
	for (size_t size = 1024; size < 300000; size += 128) {
		check_size(size - 16);
		check_size(size - 15);
	}
}

static void a_freed_block_is_used_again(void **state)
{
	void *block = vb_heap_take(100, false);

	vb_heap_give(block);
	assert_ptr_equal(vb_heap_take(100, false), block);
}

static void absurd_sizes_are_refused(void **state)
{
	assert_null(vb_heap_take(SIZE_MAX, true));
	assert_null(vb_heap_take(PTRDIFF_MAX, true));
	assert_null(vb_alloc_array(SIZE_MAX / 2 + 2, 2));
}

static void resizing_keeps_the_contents(void **state)
{
	uint8_t *block = NULL;

	for (size_t size = 1, before = 0; size < 1000000; before = size, size *= 3) {
		block = vb_resize(block, size);
		assert_true(is_all(block, before, 7));
		memset(block, 7, size);
	}
	vb_free(block);
}

/* Returns a block that another thread has written to, if there is one. */
/* The heap is beneath ThreadSanitizer, which so sees nothing order its blocks' users. */
__attribute__((no_sanitize("thread"))) static void *churn(void *mark)
{
	void **kept[KEPT] = { 0 };

	for (unsigned int i = 0; i < 200000; i++) {
		void ***slot = &kept[i * i % KEPT];

		if (*slot && **slot != mark)
			return *slot;
		if (*slot)
			vb_heap_give(*slot);
		*slot = vb_heap_take(8 + i % 2 * 100, false);
		**slot = mark;
	}
	return NULL;
}

static void threads_never_get_the_same_block(void **state)
{
	pthread_t threads[THREADS];
	char marks[THREADS];
	void *shared;

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn, &marks[i]), 0);
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], &shared);
		assert_null(shared);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(blocks_of_every_class_are_zeroed_and_apart),
		cmocka_unit_test(a_freed_block_is_used_again),
		cmocka_unit_test(absurd_sizes_are_refused),
		cmocka_unit_test(resizing_keeps_the_contents),
		cmocka_unit_test(threads_never_get_the_same_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
