#include "base/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_long successes_left = -1;

static bool must_fail(void)
{
	long left = atomic_load_explicit(&successes_left, memory_order_relaxed);

	if (left > 0)
		atomic_store_explicit(&successes_left, left - 1, memory_order_relaxed);
	return left == 0;
}

void *vb_alloc(size_t size)
{
	return vb_alloc_array(1, size);
}

void *vb_alloc_array(size_t count, size_t size)
{
	return must_fail() ? NULL : calloc(count ? count : 1, size ? size : 1);
}

void *vb_resize(void *block, size_t size)
{
	return must_fail() ? NULL : realloc(block, size ? size : 1);
}

void vb_free(void *block)
{
	free(block);
}

void vb_alloc_fail_after(long successes)
{
	atomic_store_explicit(&successes_left, successes, memory_order_relaxed);
}
