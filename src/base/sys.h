/*
 * Raw system calls. They are no cancellation points, so a cancelled thread cannot die holding the
 * lock; and no preloaded library sees them, whether our own hooks or librspreload.
 */
#ifndef VB_BASE_SYS_H
#define VB_BASE_SYS_H

#include <sys/syscall.h>

#include "base/base.h"

/* vb_sys(SYS_close, fd) returns the result or a negative errno, and leaves errno alone. */
#define vb_sys(...) VB_SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define VB_SYS_PADDED(number, a, b, c, d, e, f, ...)                                               \
	vb_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

long vb_syscall(long number, long a, long b, long c, long d, long e, long f);

/* Closes *fd unless it is negative, and sets it to -1. */
void vb_close(int *fd);
int vb_set_socket_option(int fd, int level, int name, int value);
/* Sleeps for all of this long on the real clock, whatever signals come. */
void vb_nap(uint64_t nanoseconds);

#endif
