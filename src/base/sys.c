#include "base/sys.h"

#include <unistd.h>

long vb_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	int saved = errno;
	long result = syscall(number, a, b, c, d, e, f);

	if (result == -1) {
		result = -errno;
		errno = saved;
	}
	return result;
}

void vb_close(int *fd)
{
	if (*fd >= 0)
		vb_sys(SYS_close, *fd);
	*fd = -1;
}
