#include "memory/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

static VB_THREAD_LOCAL sigjmp_buf *volatile landing;
/* Our own calls to sigaction pass through the hook too, though libc declares that they cannot. */
static VB_THREAD_LOCAL volatile bool calling_libc;

static atomic_bool installed;
static struct sigaction program_segv, program_bus;

static struct sigaction *program_action(int signal)
{
	return signal == SIGSEGV ? &program_segv : &program_bus;
}

static void libc_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	calling_libc = true;
	sigaction(signal, action, old);
	calling_libc = false;
}

static void pass_on(int signal, siginfo_t *info, void *context)
{
	struct sigaction action = *program_action(signal);
	bool sent = info->si_code <= 0;

	if (action.sa_handler == SIG_IGN && sent)
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		/* Returning repeats a fault, and the core dump then shows its true place. */
		libc_sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		if (sent)
			raise(signal);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		*program_action(signal) = (struct sigaction){ .sa_handler = SIG_DFL };
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(signal, info, context);
	else
		action.sa_handler(signal);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
	if (!landing || info->si_code <= 0) {
		pass_on(signal, info, context);
		return;
	}
	/* Restored here, so that the copies that do not fault need not save it. */
	pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
	siglongjmp(*landing, 1);
}

/* With the program's mask and flags, so that its handler runs as it would without us. */
static void stand_in(int signal)
{
	struct sigaction ours = *program_action(signal);

	ours.sa_sigaction = on_fault;
	ours.sa_flags = (int)(((unsigned int)ours.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
	libc_sigaction(signal, &ours, NULL);
}

void vb_guard_install(void)
{
	if (atomic_load(&installed))
		return;
	libc_sigaction(SIGSEGV, NULL, &program_segv);
	libc_sigaction(SIGBUS, NULL, &program_bus);
	atomic_store(&installed, true);
	stand_in(SIGSEGV);
	stand_in(SIGBUS);
}

bool vb_guard_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction before;

	if ((signal != SIGSEGV && signal != SIGBUS) || calling_libc || !atomic_load(&installed))
		return false;
	before = *program_action(signal);
	if (action) {
		*program_action(signal) = *action;
		stand_in(signal);
	}
	if (old)
		*old = before;
	return true;
}

bool vb_guarded(void (*body)(void *argument), void *argument)
{
	sigjmp_buf *outer = landing;
	sigjmp_buf here;

	if (sigsetjmp(here, 0)) {
		landing = outer;
		return false;
	}
	landing = &here;
	atomic_signal_fence(memory_order_seq_cst);
	body(argument);
	atomic_signal_fence(memory_order_seq_cst);
	landing = outer;
	return true;
}

static void copy_any_way(void *argument)
{
	const struct vb_copy_job *copy = argument;

	memmove(copy->to, copy->from, copy->length);
}

static inline void release_fence(void)
{
#ifdef __SANITIZE_THREAD__
	atomic_signal_fence(memory_order_seq_cst); /* gcc's ThreadSanitizer rejects the other */
#else
	atomic_thread_fence(memory_order_release);
#endif
}

/* The tail is stored once and whole: a program may clear it the moment that it sees it. */
static void copy_tail_last(void *argument)
{
	const struct vb_copy_job *copy = argument;
	size_t tail = copy->length >= 8 ? 8 : copy->length >= 4 ? 4 : 1;
	size_t head = copy->length - tail;

	if (head)
		memmove(copy->to, copy->from, head);
	release_fence();
	if (tail == 8)
		memmove(copy->to + head, copy->from + head, 8);
	else if (tail == 4)
		memmove(copy->to + head, copy->from + head, 4);
	else
		copy->to[head] = copy->from[head];
}

bool vb_copy(void *to, const void *from, size_t length)
{
	return !length || vb_guarded(copy_any_way, &(struct vb_copy_job){ to, from, length });
}

bool vb_place(void *to, const void *from, size_t length)
{
	return !length || vb_guarded(copy_tail_last, &(struct vb_copy_job){ to, from, length });
}
