/* The sanitizers that the program may have been built with. */
#ifndef VB_BASE_SANITIZERS_H
#define VB_BASE_SANITIZERS_H

#include <stdbool.h>

void vb_asan_init(void) __asm__("__asan_init") __attribute__((weak));
void vb_tsan_acquire(void *address) __asm__("__tsan_acquire") __attribute__((weak));
void vb_tsan_release(void *address) __asm__("__tsan_release") __attribute__((weak));

/* They check the program's buffers as those pass through libc's copy, and see no copy of ours. */
static inline bool vb_sanitizer_watches_copies(void)
{
	return vb_asan_init || vb_tsan_acquire;
}

/* Unless we are built with it too, it sees our copies but not our atomics, and must be told. */
static inline bool vb_program_has_tsan(void)
{
#ifdef __SANITIZE_THREAD__
	return false;
#else
	return vb_tsan_acquire;
#endif
}

#endif
