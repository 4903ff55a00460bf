/*
 * Size classes carved from mapped chunks, behind alloc.h. It has no lock, so neither a fork nor a
 * signal can find it half changed. Small blocks are used again but never given back.
 */
#ifndef VB_BASE_HEAP_H
#define VB_BASE_HEAP_H

#include "base/base.h"

/* Aligned to a cache line; NULL if there is no memory. */
void *vb_heap_take(size_t size, bool zeroed);
void vb_heap_give(void *block);
/* At least what was asked for. */
size_t vb_heap_size_of(void *block);

#endif
