/* A launcher that stays beside its program gives it each signal once, and stops when it does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/qp_end.h"

/* Real-time signals queue up, so none hides another, and the lower numbers come first. */
#define COUNTED SIGRTMIN
#define REPORT (SIGRTMIN + 1)

static char *self;
static pid_t launcher, program;
static int answers;

static void answer(int value)
{
	if (write(STDOUT_FILENO, &value, sizeof(value)) < 0)
		exit(1);
}

_Noreturn static void count_signals(const char *group)
{
	sigset_t awaited;
	int count = 0;

	sigemptyset(&awaited);
	sigaddset(&awaited, COUNTED);
	sigaddset(&awaited, REPORT);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	if (!strcmp(group, "own"))
		setpgid(0, 0);
	answer(getpid());
	for (;;) {
		int number = sigwaitinfo(&awaited, NULL);

		count += number == COUNTED;
		if (number == REPORT)
			answer(count);
	}
}

static int next_answer(void)
{
	int value;

	assert_int_equal(read(answers, &value, sizeof(value)), sizeof(value));
	return value;
}

/* By way of the launcher, which has then dealt with all that came before. */
static int signals_counted(void)
{
	kill(launcher, REPORT);
	return next_answer();
}

static void launch(const char *group)
{
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	launcher = fork();
	if (!launcher) {
		setpgid(0, 0);
		signal(SIGTSTP, SIG_DFL);
		dup2(ends[1], STDOUT_FILENO);
		execlp("verbatim", "verbatim", "run", "--check", "--", self, group, NULL);
		_exit(1);
	}
	close(ends[1]);
	answers = ends[0];
	program = next_answer();
	assert_int_equal(signals_counted(), 0);
}

static int end_launcher(void **state)
{
	int status;

	kill(launcher, SIGTERM);
	waitpid(launcher, &status, 0);
	close(answers);
	return WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM ? 0 : -1;
}

static bool is_stopped(pid_t process)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", process);
	file = fopen(path, "re");
	assert_non_null(file);
	assert_int_equal(fscanf(file, "%*s (%*[^)]) %c", &state), 1);
	fclose(file);
	return state == 'T';
}

static void send_both_ways(void)
{
	for (int round = 1; round <= 20; round++) {
		kill(-launcher, COUNTED);
		assert_int_equal(signals_counted(), 2 * round - 1);
		kill(launcher, COUNTED);
		assert_int_equal(signals_counted(), 2 * round);
	}
}

static void a_signal_for_the_launcher_or_its_group_arrives_once(void **state)
{
	launch("same");
	send_both_ways();
}

static void a_program_that_leaves_the_group_still_gets_them(void **state)
{
	launch("own");
	send_both_ways();
}

static void stop_and_continue(pid_t stop, pid_t resume)
{
	int status;

	kill(stop, SIGTSTP);
	assert_int_equal(waitpid(launcher, &status, WUNTRACED), launcher);
	assert_true(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTSTP);
	assert_true(is_stopped(program));
	kill(resume, SIGCONT);
	assert_int_equal(signals_counted(), 0);
}

static void both_stop_and_both_continue(void **state)
{
	launch("same");
	stop_and_continue(launcher, launcher);
	stop_and_continue(-launcher, -launcher);
	stop_and_continue(-launcher, launcher);
	stop_and_continue(launcher, -launcher);
}

static void the_launcher_runs_on_when_only_the_program_is_stopped(void **state)
{
	launch("same");
	kill(program, SIGSTOP);
	while (!is_stopped(program))
		usleep(1000);
	kill(launcher, COUNTED);
	kill(program, SIGCONT);
	assert_int_equal(signals_counted(), 1);
}

#define launcher_test(name) cmocka_unit_test_teardown(name, end_launcher)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		launcher_test(a_signal_for_the_launcher_or_its_group_arrives_once),
		launcher_test(a_program_that_leaves_the_group_still_gets_them),
		launcher_test(both_stop_and_both_continue),
		launcher_test(the_launcher_runs_on_when_only_the_program_is_stopped),
	};

	self = argv[0];
	if (argc > 1)
		count_signals(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
