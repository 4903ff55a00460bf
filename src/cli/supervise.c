/* A run with faults, checks or a capture: the launcher stays, in order to report at the end. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run_lab.h"
#include "lab/faults.h"

#define LOOK_NANOSECONDS 50000000

/* Job control is left alone, so that the shell sees the launcher stop with its program. */
static sigset_t signals_to_pass(void)
{
	sigset_t set;

	sigfillset(&set);
	sigdelset(&set, SIGTSTP);
	sigdelset(&set, SIGTTIN);
	sigdelset(&set, SIGTTOU);
	return set;
}

/* SIGKILL cannot be passed on, so the program is tied to the launcher's life. */
static pid_t start(char **words, const sigset_t *passed)
{
	struct sigaction on_child;
	pid_t launcher = getpid(), child;
	sigset_t mask;

	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &on_child);
	sigprocmask(SIG_BLOCK, passed, &mask);
	child = fork();
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigaction(SIGCHLD, &on_child, NULL);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	_exit(getppid() == launcher ? vb_become(words) : VB_EXIT_FAILURE);
}

/* At the end, one that is not ready never will be: its process died while writing it. */
static void print_findings(struct vb_run *run, unsigned int *next, bool at_end)
{
	for (; *next < VB_MIN(atomic_load(&run->finding_count), VB_RUN_FINDINGS); ++*next) {
		if (atomic_load(&run->findings[*next].ready))
			vb_print_finding(&run->findings[*next].text);
		else if (!at_end)
			return;
	}
}

static int await(pid_t child, const sigset_t *passed, struct vb_run *run)
{
	const struct timespec look = { 0, LOOK_NANOSECONDS };
	unsigned int next_finding = 0;
	siginfo_t info;
	int status = 0;

	while (!waitpid(child, &status, WNOHANG)) {
		int signal = sigtimedwait(passed, &info, run->check ? &look : NULL);

		/* The terminal signals the program itself, and the program knows what it sent. */
		if (signal > 0 && signal != SIGCHLD && info.si_code != SI_KERNEL &&
		    info.si_pid != child && info.si_pid != getpid())
			kill(child, signal);
		if (atomic_exchange(&run->stuck, false))
			kill(child, SIGTERM);
		print_findings(run, &next_finding, false);
	}
	print_findings(run, &next_finding, true);
	return status;
}

/* Returns whether every rule fired. */
static bool report_rules(const struct vb_plan *plan, struct vb_run *run)
{
	bool all = true;

	for (uint32_t i = 0; i < plan->rules.count; i++) {
		uint64_t fired = atomic_load(&run->fired[i]);
		struct vb_text line = { 0 };

		vb_fault_describe_count(&line, &plan->rules.at[i], fired);
		vb_complain(0, "%s", line.chars);
		all = all && fired;
	}
	return all;
}

/* The program has left its own core, if any. */
static int die_by(int signal)
{
	sigset_t only;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	prctl(PR_SET_DUMPABLE, 0);
	sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	sigemptyset(&only);
	sigaddset(&only, signal);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	return 128 + signal;
}

int vb_supervise(const struct vb_plan *plan, char **words)
{
	sigset_t passed = signals_to_pass();
	int fd, status;
	struct vb_run *run = vb_plan_share(plan, &fd);
	pid_t child = run ? start(words, &passed) : 0;

	if (!run)
		return VB_EXIT_FAILURE;
	if (child < 0)
		return vb_complain(VB_EXIT_CANNOT_RUN, "cannot run %s: %s", words[0],
				   strerror(errno));
	status = await(child, &passed, run);

	bool all_fired = report_rules(plan, run);
	unsigned int errors = atomic_load(&run->errors), warnings = atomic_load(&run->warnings);

	if (errors || warnings)
		vb_complain(0, "--check found %u error%s and %u warning%s", errors,
			    vb_plural(errors), warnings, vb_plural(warnings));
	if (errors)
		return VB_EXIT_MISUSE;
	if (WIFSIGNALED(status))
		return die_by(WTERMSIG(status));
	if (WEXITSTATUS(status) || all_fired)
		return WEXITSTATUS(status);
	return vb_complain(VB_EXIT_NEVER_FIRED,
			   "the program passed, but without meeting every fault");
}
