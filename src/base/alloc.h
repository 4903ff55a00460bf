/* All allocation goes through here, so that tests can make it fail. */
#ifndef VB_BASE_ALLOC_H
#define VB_BASE_ALLOC_H

#include "base/base.h"

/* Zeroed memory, or NULL. */
void *vb_alloc(size_t size);
void *vb_alloc_array(size_t count, size_t size);
/* As realloc: the added part is not zeroed, and on failure the old block stays. */
void *vb_resize(void *block, size_t size);
void vb_free(void *block);

/* Lets `successes` more allocations succeed and fails all later ones; negative ends that. */
void vb_alloc_fail_after(long successes);

#endif
