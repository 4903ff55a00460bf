/*
 * Making files grow. Past `ulimit -f`, which also holds for files in memory, the kernel would end
 * the program with SIGXFSZ; these fail with -EFBIG instead.
 */
#ifndef VB_BASE_STORAGE_H
#define VB_BASE_STORAGE_H

#include "base/base.h"

/* One write. Returns how much it took, or a negative errno. */
long vb_write(int fd, const void *data, size_t len);

/*
 * A file in memory that can be sealed and is closed on exec, or a negative errno. Where the kernel
 * may refuse a page at its first touch, which would be a SIGBUS, all are taken now.
 */
int vb_memory_file(const char *name, size_t size);

#endif
