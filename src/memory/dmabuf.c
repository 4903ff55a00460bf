#include "memory/dmabuf.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/sys.h"

struct mapping {
	struct vb_pin pin;
	uint8_t *start;
	size_t length;
};

static void unmap(struct vb_postponed *release)
{
	struct mapping *mapping = vb_container_of(release, struct mapping, pin.release);

	vb_sys(SYS_munmap, mapping->start, mapping->length);
	vb_free(mapping);
}

static const struct vb_memory_kind dmabuf_kind = { .destroy = unmap };

int vb_dmabuf_check(int fd, uint64_t offset, size_t length)
{
	struct statfs file_system;
	uint64_t end;

	if (fstatfs(fd, &file_system))
		return -EBADF;
	if (file_system.f_type != DMA_BUF_MAGIC || !length ||
	    __builtin_add_overflow(offset, length, &end))
		return -EINVAL;

	long size = vb_sys(SYS_lseek, fd, 0, SEEK_END);

	return size >= 0 && end <= (uint64_t)size ? 0 : -EINVAL;
}

int vb_dmabuf_pin(int fd, uint64_t offset, size_t length, bool writable, struct vb_span *span)
{
	size_t skipped = offset % (uint64_t)sysconf(_SC_PAGESIZE);
	struct mapping *mapping = vb_alloc(sizeof(*mapping));

	if (!mapping)
		return -ENOMEM;

	long start = vb_sys(SYS_mmap, 0, skipped + length, PROT_READ | (writable ? PROT_WRITE : 0),
			    MAP_SHARED, fd, offset - skipped);

	if (start < 0) {
		vb_free(mapping);
		return start == -ENOMEM ? -ENOMEM : -EOPNOTSUPP;
	}
	*mapping = (struct mapping){ { .kind = &dmabuf_kind },
				     vb_pointer((uintptr_t)start),
				     skipped + length };
	*span = (struct vb_span){ &mapping->pin, mapping->start + skipped, length };
	return 0;
}
