/* With faults, checks, a capture or hosts, the launcher stays, to report and clean up at the end.
 */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run_lab.h"
#include "cli/witness.h"
#include "lab/faults/faults.h"

#define LOOK_NANOSECONDS 50000000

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

/* Lets a signal do to the launcher what it does by default. */
static void suffer(int signal)
{
	sigset_t only;

	sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	sigemptyset(&only);
	sigaddset(&only, signal);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

struct supervision {
	pid_t child;
	struct vb_witness witness;
	bool stopped;	 /* the child */
	int stop_signal; /* one that the launcher has taken, and no SIGCONT since */
};

static void pass_on(struct supervision *job, const siginfo_t *info)
{
	int signal = info->si_signo;
	bool has_it = vb_witness_saw(&job->witness, info) && getpgid(job->child) == getpgrp();

	/* The program knows what it sent, and a broken pipe of ours is not its own. */
	if (!has_it && info->si_pid != job->child && info->si_pid != getpid())
		kill(job->child, signal);
	if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU)
		job->stop_signal = signal;
	else if (signal == SIGCONT)
		job->stop_signal = 0;
}

/*
 * The shell must see the launcher stop when the program has, which may first restore the terminal.
 * If the program alone was told to stop, nobody would continue the launcher.
 */
static void follow_stop(struct supervision *job)
{
	sigset_t pending;

	if (!job->stopped || !job->stop_signal)
		return;
	if (!sigpending(&pending) && !sigismember(&pending, SIGCONT))
		suffer(job->stop_signal);
	job->stop_signal = 0;
}

static bool has_ended(struct supervision *job, int *status)
{
	pid_t changed = waitpid(job->child, status, WNOHANG | WUNTRACED | WCONTINUED);

	if (changed > 0)
		job->stopped = WIFSTOPPED(*status);
	return changed < 0 || (changed && (WIFEXITED(*status) || WIFSIGNALED(*status)));
}

static int await(pid_t child, const sigset_t *passed, struct vb_run *run)
{
	const struct timespec look = { 0, LOOK_NANOSECONDS };
	struct supervision job = { child };
	unsigned int next_finding = 0;
	siginfo_t info;
	int status = 0;

	vb_witness_start(&job.witness);
	while (!has_ended(&job, &status)) {
		follow_stop(&job);
		if (sigtimedwait(passed, &info, run->check ? &look : NULL) > 0 &&
		    info.si_signo != SIGCHLD)
			pass_on(&job, &info);
		if (atomic_exchange(&run->stuck, false))
			kill(child, SIGTERM);
		print_findings(run, &next_finding, false);
	}
	vb_witness_stop(&job.witness);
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
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	prctl(PR_SET_DUMPABLE, 0);
	suffer(signal);
	return 128 + signal;
}

int vb_supervise(const struct vb_plan *plan, struct vb_run *run, char **words, void (*ended)(void))
{
	static struct vb_run idle;
	int status;
	sigset_t passed;
	pid_t child;

	if (!run)
		run = &idle;
	sigfillset(&passed);
	child = start(words, &passed);
	if (child < 0)
		return vb_complain(VB_EXIT_CANNOT_RUN, "cannot run %s: %s", words[0],
				   strerror(errno));
	status = await(child, &passed, run);
	if (ended)
		ended();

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
