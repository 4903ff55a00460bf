/* The system call instruction itself, for code that runs beneath libc. Others use sys.h. */
#ifndef VB_BASE_KERNEL_H
#define VB_BASE_KERNEL_H

#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"

/* As vb_sys, but inline, so that it is instrumented only if its caller is. */
#define vb_kernel(...) VB_KERNEL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define VB_KERNEL_PADDED(number, a, b, c, d, e, f, ...)                                            \
	vb_kernel_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline long vb_kernel_call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
	register long x5 __asm__("x5") = f;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
#else
	int saved = errno;
	long result = syscall(number, a, b, c, d, e, f);

	if (result == -1)
		result = -errno;
	errno = saved;
	return result;
#endif
}

/* Whether a result that may be an address is a negative errno. */
static inline bool vb_kernel_failed(long result)
{
	return (unsigned long)result >= -4095UL;
}

#endif
