/*
 * Hooks that keep the guard's handlers for SIGSEGV and SIGBUS in place. The guard records what the
 * program asks for, reports it back, and calls it for every fault that is not its own. It also
 * unblocks the two, which the program must not see.
 */
#include "abi/hook.h"

#include <signal.h>

#include "memory/guard.h"

/* ThreadSanitizer calls sigaction as it starts, when no instrumented code may run yet. */
static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);

__attribute__((constructor)) static void find_next(void)
{
	next_sigaction = NEXT(sigaction);
}

VB_EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
	vb_guard_restore_mask();
	return NEXT(sigprocmask)(how, set, old);
}

VB_EXPORT int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
	vb_guard_restore_mask();
	return NEXT(pthread_sigmask)(how, set, old);
}

VB_EXPORT __attribute__((no_sanitize("thread"))) int
sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	if (!next_sigaction)
		return ((__typeof__(sigaction) *)dlsym(RTLD_NEXT, "sigaction"))(number, action,
										old);
	return vb_guard_sigaction(number, action, old) ? 0 : next_sigaction(number, action, old);
}

/* libc's variants of signal call sigaction by an internal name, which the hook above misses. */
static bool kept_by_guard(int number, sighandler_t handler, int flags, sighandler_t *previous)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags }, old;

	if (handler == SIG_ERR || !vb_guard_sigaction(number, &action, &old))
		return false;
	*previous = old.sa_handler;
	return true;
}

VB_EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	sighandler_t previous;

	if (kept_by_guard(number, handler, SA_RESTART, &previous))
		return previous;
	return NEXT(signal)(number, handler);
}
ALSO_AS(signal, bsd_signal);

/* What signal means to a program compiled as strict ISO C. */
VB_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	sighandler_t previous;

	if (kept_by_guard(number, handler, SA_RESETHAND | SA_NODEFER, &previous))
		return previous;
	return NEXT(__sysv_signal)(number, handler);
}
ALSO_AS(__sysv_signal, sysv_signal);
