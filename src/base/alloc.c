#include "base/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"

enum supplier {
	UNDECIDED,
	OWN_HEAP,
	MALLOC
};

static struct {
	_Atomic enum supplier supplier;
	atomic_long successes_left;
} allocator = { .successes_left = -1 };

/* Each sanitizer that replaces malloc has this. */
size_t sanitizers_size_of(const void *block) __asm__("__sanitizer_get_allocated_size")
	__attribute__((weak));

static bool variable_has(const char *name, const char *text)
{
	const char *value = secure_getenv(name);

	return value && strstr(value, text);
}

/* A checker must see our blocks, and the program's pointers in them. Its malloc calls no verbs. */
static enum supplier choose_supplier(void)
{
	if (sanitizers_size_of || variable_has("LD_PRELOAD", "/vgpreload_memcheck") ||
	    variable_has("VERBATIM_HEAP", "malloc"))
		return MALLOC;
	return OWN_HEAP;
}

static bool uses_malloc(void)
{
	enum supplier undecided = UNDECIDED;

	if (vb_unlikely(allocator.supplier == UNDECIDED))
		atomic_compare_exchange_strong(&allocator.supplier, &undecided, choose_supplier());
	return allocator.supplier == MALLOC;
}

static bool must_fail(void)
{
	long left = atomic_load_explicit(&allocator.successes_left, memory_order_relaxed);

	if (left > 0)
		atomic_store_explicit(&allocator.successes_left, left - 1, memory_order_relaxed);
	return left == 0;
}

void *vb_alloc(size_t size)
{
	if (must_fail())
		return NULL;
	return uses_malloc() ? calloc(1, size ? size : 1) : vb_heap_take(size, true);
}

void *vb_alloc_array(size_t count, size_t size)
{
	size_t total;

	return __builtin_mul_overflow(count, size, &total) ? NULL : vb_alloc(total);
}

void *vb_resize(void *block, size_t size)
{
	void *larger;

	if (must_fail())
		return NULL;
	if (uses_malloc())
		return realloc(block, size ? size : 1);
	if (block && size <= vb_heap_size_of(block))
		return block;
	larger = vb_heap_take(size, false);
	if (larger && block) {
		memcpy(larger, block, vb_heap_size_of(block));
		vb_heap_give(block);
	}
	return larger;
}

void vb_free(void *block)
{
	if (!block)
		return;
	if (uses_malloc())
		free(block);
	else
		vb_heap_give(block);
}

void vb_alloc_fail_after(long successes)
{
	atomic_store_explicit(&allocator.successes_left, successes, memory_order_relaxed);
}
