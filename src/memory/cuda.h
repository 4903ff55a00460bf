/* The memory of an NVIDIA GPU, which only the driver can copy. Call these without the lock. */
#ifndef VB_MEMORY_CUDA_H
#define VB_MEMORY_CUDA_H

#include "memory/pin.h"

bool vb_cuda_has(const void *address);
/* For an address that it has. -EFAULT unless all of the range is that GPU's. */
int vb_cuda_pin(const void *address, size_t length, struct vb_pin **pin);

#endif
