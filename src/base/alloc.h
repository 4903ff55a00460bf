/*
 * The library's own heap. Its callers hold a lock, so it keeps away from the program's allocator
 * and from libc's mmap, whose hooks may call verbs. Any thread may use it at any time.
 */
#ifndef VB_BASE_ALLOC_H
#define VB_BASE_ALLOC_H

#include "base/base.h"

/* Zeroed memory, or NULL. No two blocks share a cache line, unless a checker supplies them. */
void *vb_alloc(size_t size);
void *vb_alloc_array(size_t count, size_t size);
/* As realloc: the added part is not zeroed, and on failure the old block stays. */
void *vb_resize(void *block, size_t size);
void vb_free(void *block);

/* Lets `successes` more allocations succeed and fails all later ones; negative ends that. */
void vb_alloc_fail_after(long successes);

#endif
