#include "base/heap.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/kernel.h"

#define LINE ((size_t)VB_CACHE_LINE)
#define CHUNK_SIZE ((size_t)1 << 20)
/* Lengths are 1 to 8 lines, and then four to each doubling. Longer blocks are mapped singly. */
#define CLASSES 40
#define LONGEST_IN_CLASS ((size_t)128 << 10)

/*
 * The top of a free list is a block's line number, below a count of the list's changes, which
 * defeats ABA. Linux maps nothing above 48 bits unless it is asked to.
 */
#define LINE_MASK ((UINT64_C(1) << 48) / LINE - 1)

/* It lies just before its block, in the last line of the one before. */
struct header {
	size_t length;	       /* with the header */
	_Atomic uint64_t next; /* the line number of the next free block, or 0 */
};

struct chunk {
	atomic_size_t used;
};

static struct {
	_Atomic uint64_t free_lists[CLASSES];
	struct chunk *_Atomic chunk;
} heap;

static struct header *header_of(void *block)
{
	return (struct header *)block - 1;
}

static void *map(size_t length)
{
	long address = vb_kernel(SYS_mmap, NULL, length, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1);

	return vb_kernel_failed(address) ? NULL : vb_pointer((uint64_t)address);
}

/* Rounds `length` up to that of its class, and returns the class's free list. */
static _Atomic uint64_t *classify(size_t *length)
{
	size_t last_line = (*length - 1) / LINE, doublings = 0;

	while (last_line >> doublings >= 8)
		doublings++;
	*length = (((last_line >> doublings) + 1) << doublings) * LINE;
	return &heap.free_lists[4 * doublings + (last_line >> doublings)];
}

static uint64_t changed(uint64_t top, uint64_t line)
{
	return (top | LINE_MASK) + 1 + line;
}

static void *pop(_Atomic uint64_t *list)
{
	for (uint64_t top = *list; top & LINE_MASK;) {
		void *block = vb_pointer((top & LINE_MASK) * LINE);

		if (atomic_compare_exchange_weak(list, &top, changed(top, header_of(block)->next)))
			return block;
	}
	return NULL;
}

static void push(_Atomic uint64_t *list, void *block)
{
	uint64_t top = *list;

	do
		atomic_store_explicit(&header_of(block)->next, top & LINE_MASK,
				      memory_order_relaxed);
	while (!atomic_compare_exchange_weak(list, &top, changed(top, (uintptr_t)block / LINE)));
}

static void *carve(size_t length)
{
	for (;;) {
		struct chunk *chunk = heap.chunk, *fresh;
		size_t offset = chunk ? LINE + atomic_fetch_add(&chunk->used, length) : CHUNK_SIZE;

		if (offset + length <= CHUNK_SIZE)
			return (char *)chunk + offset;
		fresh = map(CHUNK_SIZE);
		if (!fresh)
			return NULL;
		if (!atomic_compare_exchange_strong(&heap.chunk, &chunk, fresh))
			vb_kernel(SYS_munmap, fresh, CHUNK_SIZE);
	}
}

void *vb_heap_take(size_t size, bool zeroed)
{
	size_t length = size + sizeof(struct header);
	char *block;

	if (size > PTRDIFF_MAX)
		return NULL;
	if (length > LONGEST_IN_CLASS) {
		block = map(LINE + size);
		block = block ? block + LINE : NULL;
	} else {
		block = pop(classify(&length));
		if (block)
			return zeroed ? memset(block, 0, size) : block;
		block = carve(length);
	}
	if (block)
		header_of(block)->length = length;
	return block;
}

size_t vb_heap_size_of(void *block)
{
	return header_of(block)->length - sizeof(struct header);
}

void vb_heap_give(void *block)
{
	size_t length = header_of(block)->length;

	if (length > LONGEST_IN_CLASS)
		vb_kernel(SYS_munmap, (char *)block - LINE, LINE + vb_heap_size_of(block));
	else
		push(classify(&length), block);
}
