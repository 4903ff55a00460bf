#include "base/sys.h"

#include "base/descriptor.h"
#include "base/kernel.h"
#include "base/timer.h"

long vb_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	return vb_kernel_call(number, a, b, c, d, e, f);
}

void vb_close(int *fd)
{
	if (*fd >= 0 && vb_fd_drop(fd))
		vb_sys(SYS_close, *fd);
	*fd = -1;
}

int vb_set_socket_option(int fd, int level, int name, int value)
{
	return (int)vb_sys(SYS_setsockopt, fd, level, name, &value, sizeof(value));
}

void vb_nap(uint64_t nanoseconds)
{
	struct timespec left = vb_timespec(nanoseconds);

	while (vb_sys(SYS_ppoll, NULL, 0, &left) == -EINTR)
		continue;
}
