/*
 * A stand-in for libcuda.so.1, as awkward as the real one. Its pointers fault. A copy happens only
 * when its stream is waited for, and from the far end. The default stream holds up every stream
 * that is not non-blocking. Its calls share a lock, under which it unmaps memory, and a callback
 * may make none.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/cuda.h"
#include "memory/cuda_driver.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a function */
#define DECLARE(name, parameters) __attribute__((visibility("default"))) int name parameters;
#pragma GCC diagnostic ignored "-Wredundant-decls"
CUDA_CALLS(DECLARE)
VB_CUDA_CALLS(DECLARE)

enum {
	INVALID_VALUE = 1,
	NOT_INITIALIZED = 3,
	INVALID_CONTEXT = 201,
	NOT_PERMITTED = 800,
	HOST_MEMORY = 1,
};

static struct block {
	uint64_t start, size, id; /* no ID: free */
	uint8_t *bytes;
	bool is_host, is_virtual;
} blocks[64];

struct stream {
	bool is_blocking;
	size_t count;
	struct copy {
		uint8_t *to;
		const uint8_t *from;
		size_t size;
	} copies[4];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local void *current;
static _Thread_local bool in_callback;
static bool is_initialized;
static uint64_t last_id;
static int the_context;
/* The default stream runs a kernel while this word has yet to get its value. */
static const uint8_t *awaited_word;
static uint32_t awaited_value;

static int enter(bool needs_context)
{
	if (in_callback)
		return NOT_PERMITTED;
	if (!is_initialized || (needs_context && !current))
		return is_initialized ? INVALID_CONTEXT : NOT_INITIALIZED;
	pthread_mutex_lock(&lock);
	return 0;
}

static int leave(int result)
{
	pthread_mutex_unlock(&lock);
	return result;
}

#define CALL(needs_context, result)                                                                \
	__extension__({                                                                            \
		int refusal = enter(needs_context);                                                \
		refusal ? refusal : leave(result);                                                 \
	})

static struct block *block_at(uint64_t address)
{
	for (struct block *block = blocks; block < blocks + sizeof(blocks) / sizeof(*blocks);
	     block++)
		if (block->id && address - block->start < block->size)
			return block;
	return NULL;
}

static void await_kernel(void)
{
	while (awaited_word && memcmp(awaited_word, &awaited_value, sizeof(awaited_value)) != 0) {
		pthread_mutex_unlock(&lock);
		usleep(100);
		pthread_mutex_lock(&lock);
	}
	awaited_word = NULL;
}

static void *map(size_t size, int protection)
{
	return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* As on a GPU, a freed address is the first to be used again. */
static int allocate(uint64_t *start, size_t size, bool is_host, bool is_virtual)
{
	struct block *block = blocks;

	while (block->id ||
	       (block->size && (block->size != size || is_host || is_virtual || block->is_virtual)))
		block++;

	uint8_t *bytes = map(size, PROT_READ | PROT_WRITE);

	if (!is_virtual)
		*start = block->size ? block->start
				     : (uintptr_t)(is_host ? bytes : map(size, PROT_NONE));
	*block = (struct block){ *start, size, ++last_id, bytes, is_host, is_virtual };
	return 0;
}

static int release(uint64_t start)
{
	struct block *block = block_at(start);

	if (!block)
		return INVALID_VALUE;
	await_kernel();
	block->id = 0;
	return munmap(block->bytes, block->size);
}

/* A copy may run on from one mapping into the next. */
static int enqueue(struct stream *stream, uint64_t device, uint8_t *host, size_t size,
		   bool to_device)
{
	for (size_t part; size; size -= part, device += part, host += part) {
		const struct block *block = block_at(device);

		if (!block || block->is_host ||
		    stream->count == sizeof(stream->copies) / sizeof(*stream->copies))
			return INVALID_VALUE;

		uint8_t *bytes = block->bytes + (device - block->start);

		part = block->start + block->size - device < size
			       ? block->start + block->size - device
			       : size;
		stream->copies[stream->count++] =
			(struct copy){ to_device ? bytes : host, to_device ? host : bytes, part };
	}
	return 0;
}

static int drain(struct stream *stream)
{
	if (stream->is_blocking)
		await_kernel();
	for (const struct copy *copy = stream->copies; copy < stream->copies + stream->count;
	     copy++)
		for (size_t left = copy->size, part; left; left -= part) {
			part = left < 4096 ? left : 4096;
			memcpy(copy->to + left - part, copy->from + left - part, part);
		}
	stream->count = 0;
	return 0;
}

/* With memory that is not pinned, it waits as the default stream does. */
static int copy_later(struct stream *stream, uint64_t device, const void *host, size_t size,
		      bool to_device)
{
	struct stream by_default = { .is_blocking = true };
	bool is_asynchronous = stream && block_at((uintptr_t)host);
	int err = enqueue(is_asynchronous ? stream : &by_default, device, (uint8_t *)host, size,
			  to_device);

	return err || is_asynchronous ? err : drain(&by_default);
}

static int describe(void *value, int attribute, const struct block *block)
{
	if (!block)
		return INVALID_VALUE;
	if (attribute == VB_CUDA_CONTEXT_OF)
		*(void **)value = block->is_virtual ? NULL : &the_context;
	else if (attribute == VB_CUDA_BUFFER_ID_OF)
		*(uint64_t *)value = block->id;
	else
		*(int *)value = attribute == VB_CUDA_ORDINAL_OF ? 0
				: block->is_host		? HOST_MEMORY
								: VB_CUDA_DEVICE_MEMORY;
	return 0;
}

static int find_range(uint64_t *start, size_t *size, const struct block *block)
{
	if (!block)
		return INVALID_VALUE;
	*start = block->start;
	*size = block->size;
	return 0;
}

static int launch_kernel(uint64_t word, uint32_t value)
{
	awaited_word = block_at(word)->bytes + (word - block_at(word)->start);
	awaited_value = value;
	return 0;
}

int cuInit(unsigned flags)
{
	is_initialized = true;
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	return CALL(false, *device = ordinal);
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	return CALL(false, (*context = &the_context, 0));
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
	return CALL(false, 0);
}

int cuCtxSetCurrent(void *context)
{
	return CALL(false, (current = context, 0));
}

int cuCtxSynchronize(void)
{
	return CALL(true, (await_kernel(), 0));
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	return *mode = 0;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t pointer)
{
	return CALL(false, describe(value, attribute, block_at(pointer)));
}

int cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t pointer)
{
	return CALL(true, find_range(start, size, block_at(pointer)));
}

int cuMemAlloc_v2(uint64_t *memory, size_t size)
{
	return CALL(true, allocate(memory, size, false, false));
}

int cuMemAllocHost_v2(void **memory, size_t size)
{
	uint64_t start = 0;
	int err = CALL(true, allocate(&start, size, true, false));

	memcpy(memory, &start, sizeof(*memory));
	return err;
}

int cuMemFree_v2(uint64_t memory)
{
	return CALL(true, release(memory));
}

int cuMemAddressReserve(uint64_t *memory, size_t size, size_t alignment, uint64_t wish,
			uint64_t flags)
{
	return CALL(false, (*memory = (uintptr_t)map(size, PROT_NONE), 0));
}

int cuMemCreate(uint64_t *handle, size_t size, const struct allocation_properties *properties,
		uint64_t flags)
{
	return CALL(false, (*handle = 1, 0));
}

int cuMemMap(uint64_t memory, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
	return CALL(false, allocate(&memory, size, false, true));
}

int cuMemSetAccess(uint64_t memory, size_t size, const struct access *access, size_t count)
{
	return CALL(false, 0);
}

int cuMemUnmap(uint64_t memory, size_t size)
{
	return CALL(false, release(memory));
}

int cuMemGetHandleForAddressRange(void *fd, uint64_t memory, size_t size, int type, uint64_t flags)
{
	int file = *(int *)fd = memfd_create(PRETEND_DMABUF, MFD_ALLOW_SEALING);

	return ftruncate(file, (off_t)size) || fcntl(file, F_ADD_SEALS, F_SEAL_WRITE);
}

int cuStreamCreate(void **stream, unsigned flags)
{
	static struct stream streams[8];
	static atomic_uint count;
	struct stream *created = *stream = &streams[count++];

	return CALL(true, (created->is_blocking = !(flags & VB_CUDA_NON_BLOCKING), 0));
}

int cuStreamSynchronize(void *stream)
{
	return CALL(true, drain(stream));
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream)
{
	return CALL(true, copy_later(stream, to, from, size, true));
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream)
{
	return CALL(true, copy_later(stream, from, to, size, false));
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size)
{
	return cuMemcpyHtoDAsync_v2(to, from, size, NULL);
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size)
{
	return cuMemcpyDtoHAsync_v2(to, from, size, NULL);
}

int cuStreamWaitValue32_v2(void *stream, uint64_t word, uint32_t value, unsigned flags)
{
	return CALL(true, launch_kernel(word, value));
}

int cuLaunchHostFunc(void *stream, void (*function)(void *argument), void *argument)
{
	in_callback = true;
	function(argument);
	in_callback = false;
	return 0;
}
