#include "cli/trial.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/timer.h"

#define SHELL_SIGNAL_BASE 128

static pid_t start(char **words, bool quiet, const sigset_t *mask)
{
	pid_t child = fork();
	int nothing;

	if (child > 0)
		setpgid(child, child);
	if (child)
		return child;
	setpgid(0, 0);
	sigprocmask(SIG_SETMASK, mask, NULL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	dup2(nothing, STDIN_FILENO);
	if (quiet)
		dup2(nothing, STDERR_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	_exit(vb_become(words));
}

/* Leaves the child unreaped, so that its ID still names its group. */
static bool has_ended(pid_t child)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

/* Returns the signal that interrupted us, or 0. */
static int await(pid_t child, const sigset_t *awaited, uint64_t deadline)
{
	for (uint64_t now; !has_ended(child) && (now = vb_now()) < deadline;) {
		uint64_t left = VB_MIN(deadline - now, VB_SECOND - 1);
		int signal = sigtimedwait(awaited, NULL, &(struct timespec){ 0, (long)left });

		if (signal > 0 && signal != SIGCHLD)
			return signal;
	}
	return 0;
}

/* A shell reports the signal that ended its command as an exit status. */
static int crash_in(int status)
{
	int signal =
		WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - SHELL_SIGNAL_BASE;

	return vb_signal_is_crash(signal) ? signal : 0;
}

static void collect(struct vb_trial *trial, const struct vb_plan *plan, struct vb_run *run)
{
	trial->crash_signal = atomic_load(&run->crash_signal);
	if (!trial->crash_signal)
		trial->crash_signal = crash_in(trial->status);
	trial->last_rule_fired =
		plan->rules.count && atomic_load(&run->fired[plan->rules.count - 1]);
	trial->misuses = atomic_load(&run->errors);
	trial->processes = VB_MIN(atomic_load(&run->processes), VB_RUN_PROCESSES);
	memcpy(trial->profiles, run->profiles, sizeof(trial->profiles));
}

bool vb_trial_run(struct vb_trial *trial, const struct vb_plan *plan, char **words,
		  uint64_t timeout, bool quiet)
{
	static const int signals[] = { SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	uint64_t started = vb_now();
	sigset_t awaited, mask;
	int fd, interruption;
	struct vb_run *run = vb_plan_share(plan, &fd);
	pid_t child;

	if (!run)
		return false;
	run->exploring = true;
	sigemptyset(&awaited);
	for (size_t i = 0; i < VB_COUNT(signals); i++)
		sigaddset(&awaited, signals[i]);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, &mask);
	child = start(words, quiet, &mask);
	if (child < 0)
		return vb_complain(false, "cannot run %s: %s", words[0], strerror(errno));
	interruption = await(child, &awaited, timeout == VB_NEVER ? timeout : started + timeout);
	trial->hung = !has_ended(child);
	trial->duration = vb_now() - started;
	kill(-child, SIGKILL);
	kill(child, SIGKILL);
	waitpid(child, &trial->status, 0);
	collect(trial, plan, run);
	vb_run_release(run, fd);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (interruption)
		raise(interruption);
	return !interruption;
}
