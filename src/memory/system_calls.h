/* The system calls that take pages from an address. They need no lock. */
#ifndef VB_MEMORY_SYSTEM_CALLS_H
#define VB_MEMORY_SYSTEM_CALLS_H

#include "base/base.h"

/* Each makes its call and keeps the pins true. It returns the result or a negative errno. */
long vb_watched_munmap(uintptr_t address, size_t length);
long vb_watched_mmap(uintptr_t address, size_t length, long protection, long flags, long fd,
		     long offset);
long vb_watched_mremap(uintptr_t address, size_t length, size_t new_length, long flags,
		       uintptr_t new_address);
long vb_watched_madvise(uintptr_t address, size_t length, int advice);
long vb_watched_shmat(int id, uintptr_t address, int flags);
long vb_watched_shmdt(uintptr_t address);
/* Returns the break, as the system call does. */
long vb_watched_brk(uintptr_t address);

/* The same around another library's replacement of sbrk. */
void *vb_watched_sbrk(void *(*next)(intptr_t), intptr_t increment);

/* For after a call whose unmapping cannot be seen coming: pinned pages that are gone are lost. */
void vb_pins_notice_unmapped(const char *call);

#endif
