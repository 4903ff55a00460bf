/*
 * Hooks that keep the SIGSEGV and SIGBUS handlers of memory/nofault.h in place. Those record what
 * the program asks for, report it back, and call it for every fault that is not their own. They
 * also unblock the two, which the program must not see.
 */
#include "hooks/hook.h"

#include <signal.h>

#include "memory/nofault.h"

/* ThreadSanitizer calls sigaction as it starts, when no instrumented code may run yet. */
static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);

__attribute__((constructor)) static void find_next(void)
{
	next_sigaction = NEXT(sigaction);
}

VB_EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
	vb_nofault_restore_mask();
	return NEXT(sigprocmask)(how, set, old);
}

VB_EXPORT int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
	vb_nofault_restore_mask();
	return NEXT(pthread_sigmask)(how, set, old);
}

VB_EXPORT __attribute__((no_sanitize("thread"))) int
sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	if (!next_sigaction)
		return ((__typeof__(sigaction) *)dlsym(RTLD_NEXT, "sigaction"))(number, action,
										old);
	return vb_nofault_sigaction(number, action, old) ? 0 : next_sigaction(number, action, old);
}

/* libc's variants of signal call sigaction by an internal name, which the hook above misses. */
static bool kept_by_nofault(int number, sighandler_t handler, int flags, sighandler_t *previous)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags }, old;

	if (handler == SIG_ERR || !vb_nofault_sigaction(number, &action, &old))
		return false;
	*previous = old.sa_handler;
	return true;
}

VB_EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	sighandler_t previous;

	if (kept_by_nofault(number, handler, SA_RESTART, &previous))
		return previous;
	return NEXT(signal)(number, handler);
}
ALSO_AS(signal, bsd_signal);

/* What signal means to a program compiled as strict ISO C. */
VB_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	sighandler_t previous;

	if (kept_by_nofault(number, handler, SA_RESETHAND | SA_NODEFER, &previous))
		return previous;
	return NEXT(__sysv_signal)(number, handler);
}
ALSO_AS(__sysv_signal, sysv_signal);
