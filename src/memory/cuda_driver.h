/* The libcuda.so.1 that the program has loaded, and a thread to call it on. We never load or
 * initialise it. */
#ifndef VB_MEMORY_CUDA_DRIVER_H
#define VB_MEMORY_CUDA_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum vb_cuda_constant {
	VB_CUDA_CONTEXT_OF = 1, /* attributes of a pointer */
	VB_CUDA_MEMORY_TYPE_OF = 2,
	VB_CUDA_BUFFER_ID_OF = 7,
	VB_CUDA_ORDINAL_OF = 9,
	VB_CUDA_DEVICE_MEMORY = 2,
	VB_CUDA_NON_BLOCKING = 1,
	VB_CUDA_CAPTURE_RELAXED = 2,
};

/* Each returns 0 for success. */
#define VB_CUDA_CALLS(X)                                                                           \
	X(cuPointerGetAttribute, (void *value, int attribute, uint64_t pointer))                   \
	X(cuMemGetAddressRange_v2, (uint64_t * start, size_t * size, uint64_t pointer))            \
	X(cuDeviceGet, (int *device, int ordinal))                                                 \
	X(cuDevicePrimaryCtxRetain, (void **context, int device))                                  \
	X(cuDevicePrimaryCtxRelease_v2, (int device))                                              \
	X(cuCtxSetCurrent, (void *context))                                                        \
	X(cuThreadExchangeStreamCaptureMode, (int *mode))                                          \
	X(cuStreamCreate, (void **stream, unsigned flags))                                         \
	X(cuStreamSynchronize, (void *stream))                                                     \
	X(cuMemAllocHost_v2, (void **memory, size_t size))                                         \
	X(cuMemcpyHtoDAsync_v2, (uint64_t to, const void *from, size_t size, void *stream))        \
	X(cuMemcpyDtoHAsync_v2, (void *to, uint64_t from, size_t size, void *stream))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define VB_CUDA_MEMBER(name, parameters) int(*name) parameters;

extern struct vb_cuda {
	VB_CUDA_CALLS(VB_CUDA_MEMBER)
} vb_cuda;

/* These three are for use without the lock. False unless the program has the driver; a forked child
 * has not. */
bool vb_cuda_find(void);
/* The thread runs while anybody holds it. */
int vb_cuda_hold(void);
void vb_cuda_release(void);
/*
 * Runs `job` on that thread, and gives its result. The caller's own thread may be in a CUDA
 * callback, where no call is allowed, and its current context is the program's business.
 */
bool vb_cuda_run(bool (*job)(void *argument), void *argument);

#endif
