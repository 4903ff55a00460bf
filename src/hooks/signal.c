/*
 * Hooks that keep our handlers in front of the program's, unseen: those of memory/nofault.h for
 * SIGSEGV and SIGBUS, which also unblock the two, and the wrapper of base/signals.h for the rest.
 */
#include "hooks/hook.h"

#include <signal.h>

#include "base/signals.h"
#include "memory/nofault.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct {
	/* ThreadSanitizer calls sigaction as it starts, when no instrumented code may run yet. */
	bool ready;
	atomic_bool interrupts[NSIG]; /* as siginterrupt has asked of later calls to signal */
} hooks;

__attribute__((constructor)) static void get_ready(void)
{
	vb_signals_init(NEXT(sigaction));
	hooks.ready = true;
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
	if (!hooks.ready)
		return ((vb_sigaction_function *)dlsym(RTLD_NEXT, "sigaction"))(number, action,
										old);
	return vb_nofault_sigaction(number, action, old) ? 0 : vb_sigaction(number, action, old);
}
ALSO_AS(sigaction, __sigaction);

/* libc's variants of signal call sigaction by an internal name, which the hook above misses. */
static sighandler_t set_handler(int number, struct sigaction action)
{
	struct sigaction old;

	if (action.sa_handler != SIG_ERR)
		return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
	errno = EINVAL;
	return SIG_ERR;
}

VB_EXPORT int siginterrupt(int number, int interrupts)
{
	if (NEXT(siginterrupt)(number, interrupts))
		return -1;
	hooks.interrupts[number] = interrupts;
	return 0;
}

VB_EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler };

	if (sigaddset(&action.sa_mask, number))
		return SIG_ERR;
	action.sa_flags = hooks.interrupts[number] ? 0 : SA_RESTART;
	return set_handler(number, action);
}
ALSO_AS(signal, bsd_signal);
ALSO_AS(signal, ssignal);

/* What signal means to a program compiled as strict ISO C. */
VB_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	return set_handler(number, (struct sigaction){ .sa_handler = handler,
						       .sa_flags = SA_RESETHAND | SA_NODEFER });
}
ALSO_AS(__sysv_signal, sysv_signal);

VB_EXPORT sighandler_t sigset(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler }, old;
	const bool holds = handler == SIG_HOLD;
	sigset_t only, mask;

	sigemptyset(&only);
	if (sigaddset(&only, number) || sigaction(number, holds ? NULL : &action, &old) ||
	    sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &only, &mask))
		return SIG_ERR;
	return sigismember(&mask, number) ? SIG_HOLD : old.sa_handler;
}
