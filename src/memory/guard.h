/*
 * Hardware pins registered pages; we cannot, so a program may unmap them or truncate their file.
 * The guard turns the SIGSEGV or SIGBUS that follows into an error, and passes on every other.
 */
#ifndef VB_BASE_GUARD_H
#define VB_BASE_GUARD_H

#include <signal.h>

#include "base/base.h"

/* Installs the handlers, once. */
void vb_guard_install(void);

/* Runs `body`; returns false if it faulted, abandoning it there. Calls may nest. */
bool vb_guarded(void (*body)(void *argument), void *argument);

/* The argument of a body that copies. */
struct vb_copy_job {
	uint8_t *to;
	const uint8_t *from;
	size_t length;
};

/* memcpy that returns false on a fault. */
bool vb_copy(void *to, const void *from, size_t length);
/* The same, with the last bytes landing last, for memory that a program may be spinning on. */
bool vb_place(void *to, const void *from, size_t length);

/*
 * For the sigaction hook. Once the guard is installed, it keeps the program's action for SIGSEGV
 * and SIGBUS on the program's behalf and returns true; otherwise the call is libc's to make.
 */
bool vb_guard_sigaction(int signal, const struct sigaction *action, struct sigaction *old);

#endif
