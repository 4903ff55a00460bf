/* Memory that links share between processes. */
#ifndef VB_LINK_MAPPING_H
#define VB_LINK_MAPPING_H

#include <stddef.h>

/* A descriptor or a negative errno. Sealed, because a peer that could shrink it could crash us. */
int vb_mapping_create(const char *name, size_t size);
/*
 * Returns the address, or a negative errno: -EPROTO unless `fd` is sealed at `size`. With -1 for
 * `fd`, the memory is private. A forked child does not inherit it.
 */
long vb_mapping_open(int fd, size_t size);
void vb_mapping_close(void *address, size_t size);

#endif
