/*
 * The program's signal handlers never run while their thread holds a lock, just as they never run
 * inside the kernel. Each is wrapped, and a signal that comes too early waits for the release.
 * Faults and SIGABRT cannot wait, and are left alone.
 */
#ifndef VB_BASE_SIGNALS_H
#define VB_BASE_SIGNALS_H

#include <signal.h>

#include "base/base.h"

typedef int vb_sigaction_function(int number, const struct sigaction *action,
				  struct sigaction *old);

/* For the hooks, with the sigaction that they hide. Without this call nothing is wrapped. */
void vb_signals_init(vb_sigaction_function *next);
/* At the library's first use: wraps the handlers that are set, and from now on each new one. */
void vb_signals_wrap(void);
/* sigaction, as the program is to see it. */
int vb_sigaction(int number, const struct sigaction *action, struct sigaction *old);

/* Runs the handler of the calling thread's postponed signal, if it has one. */
void vb_signals_resume(void);
void vb_signals_after_fork(void);

#endif
