/*
 * A copy may fault: the program has protected a page or truncated its file, or nothing is mapped
 * under an on-demand region. Our handlers turn that SIGSEGV or SIGBUS into an error, and pass on
 * every other.
 */
#ifndef VB_MEMORY_NOFAULT_H
#define VB_MEMORY_NOFAULT_H

#include <signal.h>

#include "base/base.h"

/* Installs the handlers, once. */
void vb_nofault_install(void);

/* Runs `body`; returns false if it faulted, abandoning it there. Calls may nest. */
bool vb_nofault_call(void (*body)(void *argument), void *argument);

/* So many bytes at the end of a message land last, and in one store. */
#define VB_LAST_BYTES 8U

/* memcpy that returns false on a fault. */
bool vb_copy(void *to, const void *from, size_t length);
/* The same, with the last bytes landing last, for memory that a program may be spinning on. */
bool vb_place(void *to, const void *from, size_t length);

/*
 * For the sigaction hook. Once the handlers are installed, it keeps the program's action for
 * SIGSEGV and SIGBUS on the program's behalf and returns true; otherwise the call is libc's to
 * make.
 */
bool vb_nofault_sigaction(int signal, const struct sigaction *action, struct sigaction *old);

/*
 * A fault kills a thread that blocks its signal, so a thread's first call here unblocks both,
 * and the handlers act as if they were blocked. This blocks them again, for the hooks on the calls
 * that show and change the mask.
 */
void vb_nofault_restore_mask(void);

#endif
