/*
 * A copy may fault: the program has protected a page or truncated its file, or nothing is mapped
 * under an on-demand region. Our handlers turn that SIGSEGV or SIGBUS into an error, and pass on
 * every other.
 */
#ifndef VB_MEMORY_NOFAULT_H
#define VB_MEMORY_NOFAULT_H

#include <signal.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "memory/move.h"

/* Installs the handlers, once. */
void vb_nofault_install(void);

/* Runs `body`; returns false if it faulted, abandoning it there. Calls may nest. */
bool vb_nofault_call(void (*body)(void *argument), void *argument);

/* So many bytes at the end of a message land last, and in one store. */
#define VB_LAST_BYTES 8U

bool vb_copy_any(void *to, const void *from, size_t length);
bool vb_place_any(void *to, const void *from, size_t length);

VB_INLINE void vb_release_fence(void)
{
#ifdef __SANITIZE_THREAD__
	atomic_signal_fence(memory_order_seq_cst); /* gcc's ThreadSanitizer rejects the other */
#else
	atomic_thread_fence(memory_order_release);
#endif
}

/* As vb_place with `last_bytes_last`, and otherwise as vb_copy. */
VB_INLINE bool vb_copy_ending(uint8_t *to, const uint8_t *from, size_t length, bool last_bytes_last)
{
#if VB_HAS_MOVES
	size_t head = length - VB_LAST_BYTES;

	if (vb_likely(head < vb_thread.short_copy_limit)) {
		if (head && !vb_copy_any(to, from, head))
			return false;
		if (last_bytes_last)
			vb_release_fence();
		VB_MOVE_8(to + head, from + head);
		return true;
	faulted:
		return false;
	}
#endif
	return (last_bytes_last ? vb_place_any : vb_copy_any)(to, from, length);
}

/* memcpy that returns false on a fault. */
VB_INLINE bool vb_copy(void *to, const void *from, size_t length)
{
	return vb_copy_ending(to, from, length, false);
}

/* The same, with the last bytes landing last, for memory that a program may be spinning on. */
VB_INLINE bool vb_place(void *to, const void *from, size_t length)
{
	return vb_copy_ending(to, from, length, true);
}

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
