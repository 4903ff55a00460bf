#include "base/storage.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#include "base/sys.h"

/* The signal goes to the calling thread, which can therefore hold it back and take it away. */
static long grow(long call, int fd, long first, long second)
{
	const uint64_t too_large = UINT64_C(1) << (SIGXFSZ - 1);
	const struct timespec at_once = { 0 };
	uint64_t blocked = 0;
	long result;

	vb_sys(SYS_rt_sigprocmask, SIG_BLOCK, &too_large, &blocked, sizeof(blocked));
	result = vb_sys(call, fd, first, second);
	if (result == -EFBIG)
		vb_sys(SYS_rt_sigtimedwait, &too_large, NULL, &at_once, sizeof(too_large));
	if (!(blocked & too_large))
		vb_sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &too_large, NULL, sizeof(too_large));
	return result;
}

long vb_write(int fd, const void *data, size_t len)
{
	return grow(SYS_write, fd, (long)data, (long)len);
}

static bool overcommit_is_strict(void)
{
	int fd = (int)vb_sys(SYS_openat, AT_FDCWD, "/proc/sys/vm/overcommit_memory",
			     O_RDONLY | O_CLOEXEC);
	char mode = 0;

	vb_sys(SYS_read, fd, &mode, 1);
	vb_close(&fd);
	return mode == '2';
}

int vb_memory_file(const char *name, size_t size)
{
	bool take_pages = size && overcommit_is_strict();
	int fd = (int)vb_sys(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int err = fd >= 0 && size ? (int)grow(SYS_ftruncate, fd, (long)size, 0) : 0;

	if (!err && fd >= 0 && take_pages && vb_sys(SYS_fallocate, fd, 0, 0, size))
		err = -ENOMEM;
	if (err)
		vb_close(&fd);
	return err ? err : fd;
}
