#include "cli/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/timer.h"
#include "cli/cli.h"
#include "cli/findings.h"

static sigset_t awaited, original_mask;

static void block_signals(void)
{
	static const int signals[] = { SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };

	if (sigismember(&awaited, SIGCHLD))
		return;
	for (size_t i = 0; i < VB_COUNT(signals); i++)
		sigaddset(&awaited, signals[i]);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, &original_mask);
}

static int become_trial(const struct vb_trial *trial, char **words)
{
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC), status = 0;
	char fabric[32];

	setpgid(0, 0);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	dup2(nothing, STDIN_FILENO);
	if (!trial->is_loud)
		dup2(nothing, STDERR_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (trial->has_own_fabric) {
		snprintf(fabric, sizeof(fabric), "trial-%d", getpid());
		status = vb_set_variable(vb_settings[VB_SET_FABRIC].variable, fabric, true)
				 ? vb_prepare_run()
				 : VB_EXIT_FAILURE;
	}
	return status ? status : vb_become(words);
}

bool vb_trial_start(struct vb_trial *trial, char **words)
{
	trial->run = vb_plan_share(trial->plan, &trial->run_fd);
	if (!trial->run)
		return false;
	trial->run->exploring = true;
	block_signals();
	fflush(stdout);
	trial->started = vb_now();
	trial->child = fork();
	if (!trial->child)
		_exit(become_trial(trial, words));
	if (trial->child < 0)
		return vb_complain(false, "cannot run %s: %s", words[0], strerror(errno));
	setpgid(trial->child, trial->child);
	fcntl(trial->run_fd, F_SETFD, FD_CLOEXEC);
	return true;
}

/* Leaves the child unreaped, so that its ID still names its group. */
static bool has_exited(pid_t child)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

/* A shell reports the signal that ended its command as an exit status. */
static int crash_in(int status)
{
	int signal =
		WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - VB_EXIT_SIGNAL_BASE;

	return vb_signal_is_crash(signal) ? signal : 0;
}

static void collect(struct vb_trial *trial, struct vb_run *run)
{
	struct vb_findings findings = { trial->plan, run };
	bool is_error;

	trial->crash_signal = run->crash_signal ? run->crash_signal : crash_in(trial->status);
	if (run->crash.ready)
		trial->evidence = vb_symbolize(&run->crash);
	for (char *text; (text = vb_findings_next(&findings, true, &is_error));) {
		if (is_error && !trial->evidence && !trial->crash_signal)
			trial->evidence = text;
		else
			free(text);
	}
	trial->misuses = findings.errors;
	trial->last_rule_fired = run->rules.count && run->fired[run->rules.count - 1];
	trial->processes = VB_MIN(atomic_load(&run->processes), VB_RUN_PROCESSES);
	if (trial->profiles)
		memcpy(trial->profiles, run->profiles, sizeof(run->profiles));
}

static bool is_running(const struct vb_trial *trial)
{
	return trial->child > 0 && !trial->has_ended;
}

static void end(struct vb_trial *trial)
{
	trial->hung = !has_exited(trial->child);
	trial->duration = vb_now() - trial->started;
	kill(-trial->child, SIGKILL);
	kill(trial->child, SIGKILL);
	waitpid(trial->child, &trial->status, 0);
	collect(trial, trial->run);
	vb_run_release(trial->run, trial->run_fd);
	trial->has_ended = true;
}

static void die_of(int signal, struct vb_trial *trials, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (is_running(&trials[i]))
			end(&trials[i]);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	raise(signal);
	exit(VB_EXIT_SIGNAL_BASE + signal);
}

void vb_trials_await(struct vb_trial *trials, size_t count)
{
	for (;;) {
		uint64_t pause = VB_SECOND - 1;

		for (struct vb_trial *trial = trials; trial < trials + count; trial++) {
			if (!is_running(trial))
				continue;

			uint64_t age = vb_now() - trial->started;

			if (age >= trial->timeout || has_exited(trial->child)) {
				end(trial);
				return;
			}
			pause = VB_MIN(pause, trial->timeout - age);
		}

		int signal = sigtimedwait(&awaited, NULL, &(struct timespec){ 0, (long)pause });

		if (signal > 0 && signal != SIGCHLD)
			die_of(signal, trials, count);
	}
}
