/* Only a kernel makes a dma-buf, so with this library some memory files pass for one. */
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "gpu/cuda.h"

__attribute__((visibility("default"))) int fstatfs(int fd, struct statfs *status)
{
	char link[32], name[64] = "";
	int result = (int)syscall(SYS_fstatfs, fd, status);

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (!result && readlink(link, name, sizeof(name) - 1) > 0 && strstr(name, PRETEND_DMABUF))
		status->f_type = DMA_BUF_MAGIC;
	return result;
}
