/* The part of CUDA's driver API that the tests use, or that the double has for the library. */
#ifndef VB_TESTS_CUDA_H
#define VB_TESTS_CUDA_H

#include <stddef.h>
#include <stdint.h>

#define GRANULE ((size_t)2 << 20)

struct location {
	int type, id;
};

struct allocation_properties {
	int type, handle_types;
	struct location location;
	void *windows_only;
	uint8_t compression, is_for_rdma, rest[6];
};

struct access {
	struct location location;
	int flags;
};

#define CUDA_CALLS(X)                                                                              \
	X(cuInit, (unsigned flags))                                                                \
	X(cuDevicePrimaryCtxRetain, (void **context, int device))                                  \
	X(cuCtxSetCurrent, (void *context))                                                        \
	X(cuCtxSynchronize, (void))                                                                \
	X(cuMemAlloc_v2, (uint64_t * memory, size_t size))                                         \
	X(cuMemAllocHost_v2, (void **memory, size_t size))                                         \
	X(cuMemFree_v2, (uint64_t memory))                                                         \
	X(cuMemcpyHtoD_v2, (uint64_t to, const void *from, size_t size))                           \
	X(cuMemcpyDtoH_v2, (void *to, uint64_t from, size_t size))                                 \
	X(cuMemAddressReserve,                                                                     \
	  (uint64_t * memory, size_t size, size_t alignment, uint64_t wish, uint64_t flags))       \
	X(cuMemCreate, (uint64_t * handle, size_t size,                                            \
			const struct allocation_properties *properties, uint64_t flags))           \
	X(cuMemMap,                                                                                \
	  (uint64_t memory, size_t size, size_t offset, uint64_t handle, uint64_t flags))          \
	X(cuMemSetAccess,                                                                          \
	  (uint64_t memory, size_t size, const struct access *access, size_t count))               \
	X(cuMemUnmap, (uint64_t memory, size_t size))                                              \
	X(cuMemGetHandleForAddressRange,                                                           \
	  (void *fd, uint64_t memory, size_t size, int type, uint64_t flags))                      \
	X(cuStreamWaitValue32_v2, (void *stream, uint64_t word, uint32_t value, unsigned flags))   \
	X(cuLaunchHostFunc, (void *stream, void (*function)(void *argument), void *argument))

/* The double's exported descriptors are memory files of this name, which nobody can map. */
#define PRETEND_DMABUF "pretend-dmabuf"

#endif
