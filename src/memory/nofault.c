#include "memory/nofault.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

#include "base/sanitizers.h"
#include "base/sys.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
/* From here on, libc's copy makes up for the sigsetjmp that it needs. */
#define SHORT_COPY_LIMIT 256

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
	vb_thread.short_copy_limit = vb_sanitizer_watches_copies() ? 0 : SHORT_COPY_LIMIT;
}

static void forget_mask(void)
{
	thread.takes_faults = false;
	vb_thread.short_copy_limit = 0;
}

void vb_nofault_restore_mask(void)
{
	uint64_t faults = thread.unblocked;

	forget_mask();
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
	forget_mask();
	if (info->si_code == SI_TKILL)
		vb_sys(SYS_tgkill, process, vb_sys(SYS_gettid), signal);
	else if (info->si_code <= 0)
		vb_sys(SYS_kill, process, signal);
}

/* So many bytes land last. */
static size_t tail_of(size_t length)
{
	return length >= VB_LAST_BYTES ? VB_LAST_BYTES : length >= 4 ? 4 : length > 0;
}

#if VB_HAS_MOVES
extern const struct vb_move first_move[] __asm__("__start_vb_moves") VB_HIDDEN;
extern const struct vb_move end_of_moves[] __asm__("__stop_vb_moves") VB_HIDDEN;

static uintptr_t address_in(const int32_t *member)
{
	return (uintptr_t)member + (uintptr_t)(intptr_t)*member;
}

static bool land_move(ucontext_t *context)
{
	uintptr_t at = (uintptr_t)VB_PROGRAM_COUNTER(context);

	for (const struct vb_move *move = first_move; move != end_of_moves; move++) {
		if (at >= address_in(&move->begin) && at < address_in(&move->end)) {
			VB_PROGRAM_COUNTER(context) = (intptr_t)address_in(&move->landing);
			return true;
		}
	}
	return false;
}

/* Pieces may overlap, so that any length takes few of them. */
static bool copy_short(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length >= 16) {
		for (size_t at = 0; at < length - 16; at += 16)
			VB_MOVE_16(to + at, from + at);
		VB_MOVE_16(to + length - 16, from + length - 16);
	} else if (length >= 8) {
		VB_MOVE_8(to, from);
		VB_MOVE_8(to + length - 8, from + length - 8);
	} else if (length >= 4) {
		VB_MOVE_4(to, from);
		VB_MOVE_4(to + length - 4, from + length - 4);
	} else {
		for (size_t at = 0; at < length; at++)
			VB_MOVE_1(to + at, from + at);
	}
	return true;
faulted:
	return false;
}

static bool place_tiny(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t head = length - tail_of(length);

	for (size_t at = 0; at < head; at++)
		VB_MOVE_1(to + at, from + at);
	vb_release_fence();
	if (length >= 4)
		VB_MOVE_4(to + head, from + head);
	else if (length)
		VB_MOVE_1(to + head, from + head);
	return true;
faulted:
	return false;
}
#endif

static void on_fault(int signal, siginfo_t *info, void *context)
{
#if VB_HAS_MOVES
	if (info->si_code > 0 && land_move(context))
		return;
#endif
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

/* The tail is stored once and whole: a program may clear it the moment that it sees it. */
__attribute__((noinline)) static void copy_tail_last(uint8_t *to, const uint8_t *from,
						     size_t length)
{
	size_t tail = tail_of(length);
	size_t head = length - tail;

	if (head)
		memmove(to, from, head);
	vb_release_fence();
	if (tail == VB_LAST_BYTES)
		memmove(to + head, from + head, VB_LAST_BYTES);
	else if (tail == 4)
		memmove(to + head, from + head, 4);
	else if (tail)
		to[head] = from[head];
}

VB_OUT_OF_LINE static bool copy_long(void *to, const void *from, size_t length)
{
	NOFAULT(length ? memmove(to, from, length) : NULL);
}

VB_OUT_OF_LINE static bool place_long(void *to, const void *from, size_t length)
{
	NOFAULT(copy_tail_last(to, from, length));
}

bool vb_copy_any(void *to, const void *from, size_t length)
{
#if VB_HAS_MOVES
	if (length < vb_thread.short_copy_limit)
		return copy_short(to, from, length);
#endif
	return copy_long(to, from, length);
}

bool vb_place_any(void *to, const void *from, size_t length)
{
#if VB_HAS_MOVES
	if (length < VB_LAST_BYTES && vb_thread.short_copy_limit)
		return place_tiny(to, from, length);
#endif
	return place_long(to, from, length);
}
