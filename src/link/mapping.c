/*
 * Not through the C library: libfabric and UCX patch its mmap and munmap with hooks that take their
 * own locks, and remove them at exit, just when a peer leaves and our thread unmaps its link.
 */
#include "link/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/storage.h"
#include "base/sys.h"

int vb_mapping_create(const char *name, size_t size)
{
	int fd = vb_memory_file(name, size);

	if (fd < 0)
		return fd;
	long err = vb_sys(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
	if (err)
		vb_close(&fd);
	return err ? (int)err : fd;
}

static bool is_safe_to_map(int fd, size_t size)
{
	long seals = vb_sys(SYS_fcntl, fd, F_GET_SEALS);

	return seals >= 0 && (seals & F_SEAL_SHRINK) &&
	       vb_sys(SYS_lseek, fd, 0, SEEK_END) == (long)size;
}

long vb_mapping_open(int fd, size_t size)
{
	if (fd >= 0 && !is_safe_to_map(fd, size))
		return -EPROTO;
	long address = vb_sys(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
			      fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	if (address >= 0)
		vb_sys(SYS_madvise, address, size, MADV_DONTFORK);
	return address;
}

void vb_mapping_close(void *address, size_t size)
{
	vb_sys(SYS_munmap, address, size);
}
