/*
 * What the library's own calls of these functions are linked to (--wrap). It makes them under a
 * lock, and libc's can run the program's code: UCX and libfabric patch mmap and munmap, and
 * strerror allocates as it looks for a translation.
 */
#include <string.h>
#include <sys/mman.h>

#include "base/kernel.h"
#include "base/sys.h"

void *own_mmap(void *address, size_t length, int protection, int flags, int fd,
	       off_t offset) __asm__("__wrap_mmap");
int own_munmap(void *address, size_t length) __asm__("__wrap_munmap");
const char *own_strerror(int error) __asm__("__wrap_strerror");

static long libc_result(long result)
{
	if (!vb_kernel_failed(result))
		return result;
	errno = (int)-result;
	return -1;
}

void *own_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	long result = vb_sys(SYS_mmap, address, length, protection, flags, fd, offset);

	return vb_pointer((uint64_t)libc_result(result));
}

int own_munmap(void *address, size_t length)
{
	return (int)libc_result(vb_sys(SYS_munmap, address, length));
}

const char *own_strerror(int error)
{
	const char *text = strerrordesc_np(error);

	return text ? text : "Unknown error";
}
