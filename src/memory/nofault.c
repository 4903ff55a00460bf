#include "memory/nofault.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

#include "base/sys.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

static VB_THREAD_LOCAL struct {
	sigjmp_buf *volatile landing;
	volatile bool takes_faults;  /* both signals are known to be unblocked */
	volatile uint64_t unblocked; /* by us, against the program's wish */
} thread;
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

__attribute__((noinline)) static void unblock_faults(void)
{
	uint64_t faults = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS), blocked = 0;

	vb_sys(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof(blocked));
	faults &= blocked;
	thread.unblocked |= faults;
	if (faults)
		vb_sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &faults, NULL, sizeof(faults));
	thread.takes_faults = true;
}

void vb_nofault_restore_mask(void)
{
	uint64_t faults = thread.unblocked;

	thread.takes_faults = false;
	if (faults)
		vb_sys(SYS_rt_sigprocmask, SIG_BLOCK, &faults, NULL, sizeof(faults));
	thread.unblocked = 0;
}

/* Has it happen again with the signal blocked: a fault then kills, and one that was sent waits. */
static void repeat_blocked(int signal, const siginfo_t *info, ucontext_t *context)
{
	uint64_t bit = SIGNAL_BIT(signal);
	long process = vb_sys(SYS_getpid);

	vb_sys(SYS_rt_sigprocmask, SIG_BLOCK, &bit, NULL, sizeof(bit));
	sigaddset(&context->uc_sigmask, signal);
	thread.unblocked &= ~bit;
	thread.takes_faults = false;
	if (info->si_code == SI_TKILL)
		vb_sys(SYS_tgkill, process, vb_sys(SYS_gettid), signal);
	else if (info->si_code <= 0)
		vb_sys(SYS_kill, process, signal);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
	if (thread.landing && info->si_code > 0) {
		/* Restored here, so that the copies that do not fault need not save it. */
		vb_sys(SYS_rt_sigprocmask, SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL,
		       sizeof(uint64_t));
		siglongjmp(*thread.landing, 1);
	}
	if (thread.unblocked & SIGNAL_BIT(signal))
		repeat_blocked(signal, info, context);
	else
		pass_on(signal, info, context);
}

/* With the program's mask and flags, so that its handler runs as it would without us. */
static void install_handler(int signal)
{
	struct sigaction ours = *program_action(signal);

	ours.sa_sigaction = on_fault;
	ours.sa_flags = (int)(((unsigned int)ours.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
	libc_sigaction(signal, &ours, NULL);
}

void vb_nofault_install(void)
{
	if (atomic_load(&installed))
		return;
	libc_sigaction(SIGSEGV, NULL, &program_segv);
	libc_sigaction(SIGBUS, NULL, &program_bus);
	atomic_store(&installed, true);
	install_handler(SIGSEGV);
	install_handler(SIGBUS);
}

bool vb_nofault_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction before;

	if ((signal != SIGSEGV && signal != SIGBUS) || calling_libc || !atomic_load(&installed))
		return false;
	before = *program_action(signal);
	if (action) {
		*program_action(signal) = *action;
		install_handler(signal);
	}
	if (old)
		*old = before;
	return true;
}

/* The body of a function that returns whether `call` did not fault. */
#define NOFAULT(call)                                                                              \
	sigjmp_buf *outer = thread.landing, here;                                                  \
	if (vb_unlikely(!thread.takes_faults))                                                     \
		unblock_faults();                                                                  \
	if (sigsetjmp(here, 0)) {                                                                  \
		thread.landing = outer;                                                            \
		return false;                                                                      \
	}                                                                                          \
	thread.landing = &here;                                                                    \
	atomic_signal_fence(memory_order_seq_cst);                                                 \
	call;                                                                                      \
	atomic_signal_fence(memory_order_seq_cst);                                                 \
	thread.landing = outer;                                                                    \
	return true

bool vb_nofault_call(void (*body)(void *argument), void *argument)
{
	NOFAULT(body(argument));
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
__attribute__((noinline)) static void copy_tail_last(uint8_t *to, const uint8_t *from,
						     size_t length)
{
	size_t tail = length >= VB_LAST_BYTES ? VB_LAST_BYTES : length >= 4 ? 4 : length > 0;
	size_t head = length - tail;

	if (head)
		memmove(to, from, head);
	release_fence();
	if (tail == VB_LAST_BYTES)
		memmove(to + head, from + head, VB_LAST_BYTES);
	else if (tail == 4)
		memmove(to + head, from + head, 4);
	else if (tail)
		to[head] = from[head];
}

bool vb_copy(void *to, const void *from, size_t length)
{
	NOFAULT(length ? memmove(to, from, length) : NULL);
}

bool vb_place(void *to, const void *from, size_t length)
{
	NOFAULT(copy_tail_last(to, from, length));
}
