/*
 * base/ offers what every other folder builds on: containers (list.h, hash.h), locks (lock.h),
 * event loops (loop.h, timer.h, notifier.h, fork.h), raw system calls (sys.h), the
 * library's descriptors (descriptor.h), settings, the log, allocation, randomness and addresses.
 * This header holds the small macros they share.
 */
#ifndef VB_BASE_BASE_H
#define VB_BASE_BASE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VB_EXPORT __attribute__((visibility("default")))
/* For a variable that the data path reads, which then needs no look at the offset table. */
#define VB_HIDDEN __attribute__((visibility("hidden")))
#define VB_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* The default model for shared libraries may call into the loader, which signal handlers cannot. */
#define VB_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* For the path of a small message, where a call costs as much as most callees do. */
#define VB_INLINE static inline __attribute__((always_inline))
/* For what leaves that path, so that it takes none of the caller's registers. */
#define VB_OUT_OF_LINE __attribute__((noinline))

#define VB_CACHE_LINE 64
#define VB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VB_BIT(n) (UINT64_C(1) << (n))
#define VB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VB_MAX(a, b) ((a) > (b) ? (a) : (b))
#define VB_ALIGN(n, to) (((n) + (to)-1) / (to) * (to))

#define vb_likely(condition) __builtin_expect(!!(condition), 1)
#define vb_unlikely(condition) __builtin_expect(!!(condition), 0)
#define vb_container_of(pointer, type, member)                                                     \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The least power of two that is at least n. */
static inline uint32_t vb_power_of_two(uint32_t n)
{
	return n <= 1 ? 1 : 1U << (32 - __builtin_clz(n - 1));
}

/* For addresses that the verbs and kernel interfaces carry as integers. */
static inline void *vb_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
