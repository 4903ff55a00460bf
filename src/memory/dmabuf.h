/* Memory that a dma-buf descriptor stands for. */
#ifndef VB_MEMORY_DMABUF_H
#define VB_MEMORY_DMABUF_H

#include "memory/pin.h"

/* Linux's answer for the descriptor and the range: 0, -EBADF or -EINVAL. Call it without the lock.
 */
int vb_dmabuf_check(int fd, uint64_t offset, size_t length);
/* Maps a range that has passed, which then outlives the descriptor. -EOPNOTSUPP if its exporter
 * will not. */
int vb_dmabuf_pin(int fd, uint64_t offset, size_t length, bool writable, struct vb_span *span);

#endif
