#include "base/signals.h"

#include <stdatomic.h>
#include <ucontext.h>

#include "base/heap.h"
#include "base/kernel.h"
#include "base/stack.h"
#include "base/thread.h"

#define BIT(number) (UINT64_C(1) << ((number)-1))
#define SIGNALS 64
#define NEVER_WRAPPED                                                                              \
	(BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS) |     \
	 BIT(SIGABRT))

/* A handler that takes one argument ignores the others, which is how Linux calls it too. */
typedef void handler_function(int number, siginfo_t *info, void *context);

/* The kernel keeps each action's mask and flags, so it goes on acting on them. */
static struct {
	vb_sigaction_function *next;
	atomic_long changer; /* a lock: the PID of its holder, so that a child can take it over */
	long process;	     /* a child of vfork shares this table, but not the actions */
	bool wrapping;
	_Atomic uint64_t ever_wrapped;
	struct program_action {
		handler_function *_Atomic handler; /* kept after a reset, for a signal on its way */
		bool lacks_siginfo;
	} actions[SIGNALS + 1];
} signals;

/* All that the kernel had set up for a handler. */
struct delivery {
	int number;
	long process;
	handler_function *handler;
	siginfo_t info;
	uint64_t mask;
	bool on_signal_stack;
	ucontext_t *context;
	struct delivery *next;
};

static VB_THREAD_LOCAL struct {
	struct delivery *first; /* several only if their frames were stacked on each other */
	uint64_t held_off;	/* blocked meanwhile, so that the kernel keeps them in order */
} postponed;

/* Returns the mask as it was. */
static uint64_t change_mask(int how, uint64_t set)
{
	uint64_t before = 0;

	vb_kernel(SYS_rt_sigprocmask, how, &set, &before, sizeof(set));
	return before;
}

/* The kernel's part of the mask, and all there is of it in a signal frame. */
static uint64_t *mask_in(ucontext_t *context)
{
	return (uint64_t *)(void *)&context->uc_sigmask;
}

static bool postpone(int number, const siginfo_t *info, ucontext_t *context)
{
	struct delivery *delivery = vb_heap_take(sizeof(*delivery), false), **end;
	uintptr_t height = (uintptr_t)context - (uintptr_t)context->uc_stack.ss_sp;
	const uint64_t wrapped = signals.ever_wrapped;

	if (!delivery)
		return false;
	delivery->mask = change_mask(SIG_BLOCK, wrapped);
	atomic_signal_fence(memory_order_seq_cst);
	delivery->mask &= ~postponed.held_off;
	delivery->number = number;
	delivery->process = vb_kernel(SYS_getpid);
	delivery->handler = signals.actions[number].handler;
	delivery->info = *info;
	delivery->on_signal_stack = height < context->uc_stack.ss_size;
	delivery->next = NULL;
	for (end = &postponed.first; *end;)
		end = &(*end)->next;
	*end = delivery;
	postponed.held_off |= wrapped & ~*mask_in(context);
	*mask_in(context) |= wrapped;
	vb_thread.has_postponed = true;
	return true;
}

static void wrapper(int number, siginfo_t *info, void *context)
{
	if (!(vb_thread.held || vb_thread.uninterruptible) || !postpone(number, info, context))
		signals.actions[number].handler(number, info, context);
}

static void call_handler(void *argument)
{
	struct delivery *delivery = argument;

	change_mask(SIG_SETMASK, delivery->mask);
	delivery->handler(delivery->number, &delivery->info, delivery->context);
	change_mask(SIG_BLOCK, signals.ever_wrapped);
}

/*
 * As if the signal came here. Raising it again would not do: SA_RESETHAND has removed the handler,
 * and a queued signal would lose its place. Returns the mask to go on with.
 */
static uint64_t deliver(struct delivery delivery, uint64_t mask)
{
	ucontext_t context = { 0 };
	stack_t *stack = &context.uc_stack;

	getcontext(&context);
	vb_kernel(SYS_sigaltstack, NULL, stack);
	*mask_in(&context) = mask;
	delivery.context = &context;
	if (delivery.on_signal_stack && !(stack->ss_flags & (SS_ONSTACK | SS_DISABLE)))
		vb_call_on_stack(&delivery, call_handler, (char *)stack->ss_sp + stack->ss_size);
	else
		call_handler(&delivery);
	return *mask_in(&context);
}

void vb_signals_resume(void)
{
	struct delivery *next = postponed.first;
	uint64_t mask;

	if (!next)
		return;
	mask = change_mask(SIG_BLOCK, signals.ever_wrapped) & ~postponed.held_off;
	postponed.first = NULL;
	postponed.held_off = 0;
	while (next) {
		struct delivery delivery = *next;

		vb_heap_give(next);
		next = delivery.next;
		/* One that came during a fork is the parent's. */
		if (delivery.process == vb_kernel(SYS_getpid))
			mask = deliver(delivery, mask);
	}
	change_mask(SIG_SETMASK, mask);
}

/* Returns the mask for unlock_actions. A handler may call sigaction, so none may run meanwhile. */
static uint64_t lock_actions(void)
{
	const uint64_t mask = change_mask(SIG_BLOCK, UINT64_MAX);
	const long process = vb_kernel(SYS_getpid);

	while (atomic_exchange(&signals.changer, process) == process)
		vb_kernel(SYS_sched_yield);
	return mask;
}

static void unlock_actions(uint64_t mask)
{
	signals.changer = 0;
	change_mask(SIG_SETMASK, mask);
}

static bool needs_wrapper(int number, const struct sigaction *action)
{
	return signals.wrapping && !(BIT(number) & NEVER_WRAPPED) &&
	       action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
	       action->sa_sigaction != wrapper && signals.process == vb_kernel(SYS_getpid);
}

static int set_wrapped(int number, struct sigaction action, struct sigaction *old)
{
	signals.actions[number].handler = action.sa_sigaction;
	signals.actions[number].lacks_siginfo = !(action.sa_flags & SA_SIGINFO);
	signals.ever_wrapped |= BIT(number);
	action.sa_sigaction = wrapper;
	action.sa_flags |= SA_SIGINFO;
	return signals.next(number, &action, old);
}

static int exchange_action(int number, const struct sigaction *action, struct sigaction *old)
{
	handler_function *handler = signals.actions[number].handler;
	const bool lacks_siginfo = signals.actions[number].lacks_siginfo;
	bool was_reset;

	if (action && needs_wrapper(number, action) ? set_wrapped(number, *action, old)
						    : signals.next(number, action, old))
		return -1;
	was_reset = old->sa_handler == SIG_DFL && old->sa_flags & SA_RESETHAND;
	if (lacks_siginfo && (old->sa_sigaction == wrapper || was_reset))
		old->sa_flags &= ~SA_SIGINFO;
	if (old->sa_sigaction == wrapper)
		old->sa_sigaction = handler;
	return 0;
}

int vb_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction wanted, before = { 0 };
	uint64_t mask;
	int result;

	if (number < 1 || number > SIGNALS)
		return signals.next(number, action, old);
	if (action)
		wanted = *action;
	mask = lock_actions();
	result = exchange_action(number, action ? &wanted : NULL, &before);
	unlock_actions(mask);
	if (!result && old)
		*old = before;
	return result;
}

void vb_signals_wrap(void)
{
	const int saved_errno = errno;
	const uint64_t mask = lock_actions();
	struct sigaction action;

	signals.wrapping = signals.next;
	signals.process = vb_kernel(SYS_getpid);
	for (int number = 1; signals.wrapping && number <= SIGNALS; number++)
		if (!signals.next(number, NULL, &action) && needs_wrapper(number, &action))
			set_wrapped(number, action, NULL);
	unlock_actions(mask);
	errno = saved_errno;
}

void vb_signals_init(vb_sigaction_function *next)
{
	signals.next = next;
}

void vb_signals_after_fork(void)
{
	signals.process = vb_kernel(SYS_getpid);
}
