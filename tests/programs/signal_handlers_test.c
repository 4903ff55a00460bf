/* devices: iwarp roce */
/*
 * Signals that interrupt a thread inside the library. Its handler may do what it could on hardware,
 * and is run as the kernel would run it.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/process.h"

#define ROUNDS 100
#define QUEUED 500
#define VALUE 1234
#define EXITED_CLEANLY 42

static timer_t timer;
static atomic_int handled, wrong;
static sigjmp_buf landing;
static char signal_stack[256 << 10];

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): that these are safe is what is tested. */
static void call_verbs(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(a.context);

	wrong += !pd || ibv_dealloc_pd(pd);
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

/* Nearly all of the time goes by under a lock. */
static void work_until(int count)
{
	struct ibv_wc wc;

	while (handled < count) {
		end_state(&a);
		wrong += ibv_poll_cq(a.send_cq, 1, &wc) != 0;
	}
}

static void signal_soon(void)
{
	struct itimerspec once = { .it_value.tv_nsec = 50000 };

	assert_int_equal(timer_settime(timer, 0, &once, NULL), 0);
}

static void interrupt_work(void)
{
	int before = handled;

	signal_soon();
	work_until(before + 1);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), unsigned int flags)
{
	struct sigaction action = { .sa_sigaction = handler,
				    .sa_flags = (int)(flags | SA_SIGINFO) };

	sigaddset(&action.sa_mask, SIGUSR2);
	assert_int_equal(sigaction(number, &action, NULL), 0);
}

static bool is_blocked(int number)
{
	sigset_t mask;

	pthread_sigmask(SIG_BLOCK, NULL, &mask);
	return sigismember(&mask, number);
}

static bool is_on_signal_stack(void)
{
	return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)signal_stack <
	       sizeof(signal_stack);
}

static int set_up(void **state)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL,
				  .sigev_signo = SIGINT,
				  .sigev_value.sival_int = VALUE };

	handled = wrong = 0;
	return timer_create(CLOCK_MONOTONIC, &event, &timer) || open_joined_pair(state);
}

static int tear_down(void **state)
{
	return timer_delete(timer) || close_joined_pair(state) || wrong || is_blocked(SIGINT);
}

static void use_verbs(int number)
{
	call_verbs();
	handled++;
}

/* main has set it. */
static void a_handler_from_before_the_first_call_may_use_verbs(void **state)
{
	for (int i = 0; i < ROUNDS; i++)
		interrupt_work();
	assert_ptr_equal(signal(SIGINT, SIG_DFL), use_verbs);
}

static void look_around(int number, siginfo_t *info, void *context)
{
	const sigset_t *interrupted = &((ucontext_t *)context)->uc_sigmask;

	wrong += number != SIGINT || info->si_code != SI_TIMER || info->si_int != VALUE;
	wrong += !is_blocked(SIGINT) || !is_blocked(SIGUSR2) || !is_blocked(SIGHUP);
	wrong += is_blocked(SIGUSR1) || is_on_signal_stack();
	wrong += sigismember(interrupted, SIGINT) || !sigismember(interrupted, SIGHUP);
	use_verbs(number);
}

static void a_handler_gets_its_siginfo_and_mask(void **state)
{
	sigset_t hangup;

	sigemptyset(&hangup);
	sigaddset(&hangup, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &hangup, NULL);
	handle(SIGHUP, look_around, 0);
	handle(SIGUSR1, look_around, 0);
	handle(SIGINT, look_around, 0);
	for (int i = 0; i < ROUNDS; i++) {
		interrupt_work();
		assert_true(is_blocked(SIGHUP) && !is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
	}
	pthread_sigmask(SIG_UNBLOCK, &hangup, NULL);
}

static void run_once(int number, siginfo_t *info, void *context)
{
	struct sigaction action;

	sigaction(number, NULL, &action);
	wrong += action.sa_handler != SIG_DFL || is_blocked(number) || !is_on_signal_stack();
	use_verbs(number);
}

static void a_one_shot_handler_runs_once_on_its_own_stack(void **state)
{
	stack_t stack = { .ss_sp = signal_stack, .ss_size = sizeof(signal_stack) };

	assert_int_equal(sigaltstack(&stack, NULL), 0);
	for (int i = 0; i < ROUNDS; i++) {
		handle(SIGINT, run_once, SA_RESETHAND | SA_NODEFER | SA_ONSTACK);
		interrupt_work();
	}
	assert_int_equal(handled, ROUNDS);
}

static void take_in_order(int number, siginfo_t *info, void *context)
{
	static int expected[2];

	wrong += info->si_int != expected[number - SIGRTMIN]++;
	use_verbs(number);
}

static void *queue_signals(void *target)
{
	for (int i = 0; i < 2 * QUEUED; i++) {
		while (i - handled > 8)
			usleep(50);
		wrong += pthread_sigqueue(*(pthread_t *)target, SIGRTMIN + i % 2,
					  (union sigval){ i / 2 });
	}
	return NULL;
}

static void queued_signals_all_arrive_in_order(void **state)
{
	pthread_t self = pthread_self(), sender;

	handle(SIGRTMIN, take_in_order, 0);
	handle(SIGRTMIN + 1, take_in_order, 0);
	assert_int_equal(pthread_create(&sender, NULL, queue_signals, &self), 0);
	work_until(2 * QUEUED);
	pthread_join(sender, NULL);
	assert_false(is_blocked(SIGRTMIN) || is_blocked(SIGRTMIN + 1));
}

static void jump_out(int number)
{
	handled++;
	siglongjmp(landing, 1);
}

static void a_handler_may_jump_out(void **state)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(a.context);
	struct ibv_cq *cq;
	void *context;

	signal(SIGINT, jump_out);
	sigsetjmp(landing, 1);
	if (handled < ROUNDS)
		interrupt_work();
	if (handled < 2 * ROUNDS) {
		signal_soon();
		ibv_get_cq_event(channel, &cq, &context);
		fail();
	}
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
}

static void leave(int number)
{
	exit(1); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do */
}

static void destroy_everything(void)
{
	_exit(close_joined_pair(NULL) ? 1 : EXITED_CLEANLY);
}

static void work_until_interrupted(void)
{
	assert_int_equal(set_up(NULL), 0);
	atexit(destroy_everything);
	signal(SIGINT, leave);
	interrupt_work();
}

static void exit_from_a_handler_may_destroy_everything(void **state)
{
	for (int i = 0; i < 20; i++)
		assert_int_equal(in_child(work_until_interrupted), W_EXITCODE(EXITED_CLEANLY, 0));
}

static unsigned int flags_of(int number)
{
	struct sigaction action;

	assert_int_equal(sigaction(number, NULL, &action), 0);
	return (unsigned int)action.sa_flags &
	       (SA_SIGINFO | SA_RESTART | SA_RESETHAND | SA_NODEFER | SA_ONSTACK);
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void the_program_sees_only_its_own_actions(void **state)
{
	struct sigaction action = { .sa_handler = use_verbs, .sa_flags = SA_ONSTACK };

	handle(SIGUSR1, look_around, SA_RESTART);
	assert_int_equal(flags_of(SIGUSR1), SA_SIGINFO | SA_RESTART);
	assert_int_equal(sigaction(SIGUSR1, &action, NULL), 0);
	assert_int_equal(flags_of(SIGUSR1), SA_ONSTACK);
	assert_ptr_equal(signal(SIGUSR1, leave), use_verbs);
	assert_int_equal(flags_of(SIGUSR1), SA_RESTART);
	assert_int_equal(siginterrupt(SIGUSR1, 1), 0);
	assert_ptr_equal(signal(SIGUSR1, jump_out), leave);
	assert_int_equal(flags_of(SIGUSR1), 0);
	assert_ptr_equal(sigset(SIGUSR1, SIG_HOLD), jump_out);
	assert_ptr_equal(sigset(SIGUSR1, leave), SIG_HOLD);
	assert_ptr_equal(sysv_signal(SIGUSR1, use_verbs), leave);
	raise(SIGUSR1);
	assert_int_equal(handled, 1);
	assert_int_equal(flags_of(SIGUSR1), SA_RESETHAND | SA_NODEFER);
	assert_ptr_equal(signal(SIGUSR1, SIG_DFL), SIG_DFL);
	assert_ptr_equal(signal(SIGKILL, leave), SIG_ERR);
	assert_ptr_equal(signal(SIGUSR1, SIG_ERR), SIG_ERR);
	assert_int_equal(sigaction(NSIG, &action, NULL), -1);
	assert_int_equal(errno, EINVAL);
}

#define signal_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		signal_test(a_handler_from_before_the_first_call_may_use_verbs),
		signal_test(a_handler_gets_its_siginfo_and_mask),
		signal_test(a_one_shot_handler_runs_once_on_its_own_stack),
		signal_test(queued_signals_all_arrive_in_order),
		signal_test(a_handler_may_jump_out),
		signal_test(the_program_sees_only_its_own_actions),
		cmocka_unit_test(exit_from_a_handler_may_destroy_everything),
	};

	if (dlsym(RTLD_DEFAULT, "__tsan_init"))
		return 77; /* it holds signals back, and runs their handlers where it likes */
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	signal(SIGINT, use_verbs);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
