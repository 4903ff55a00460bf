/* With faults, checks, a capture or hosts, the launcher stays, to report and clean up at the end.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "cli/findings.h"
#include "cli/results.h"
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

static void print_findings(struct vb_findings *findings, bool at_end)
{
	bool is_error;

	for (char *text; (text = vb_findings_next(findings, at_end, &is_error)); free(text)) {
		vb_complain(0, "%s", text);
		vb_results_add("check", text, is_error ? VB_FAILED : VB_WARNED, text);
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

static int await(pid_t child, const sigset_t *passed, struct vb_findings *findings)
{
	const struct timespec look = { 0, LOOK_NANOSECONDS };
	struct supervision job = { child };
	struct vb_run *run = findings->run;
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
		print_findings(findings, false);
	}
	vb_witness_stop(&job.witness);
	print_findings(findings, true);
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
		vb_results_add("fault", plan->rules.at[i].text, fired ? VB_PASSED : VB_FAILED,
			       line.chars);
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
	return VB_EXIT_SIGNAL_BASE + signal;
}

static void report_ending(const struct vb_plan *plan, struct vb_run *run, const char *program,
			  int status)
{
	struct vb_text ending = { 0 };

	if (WIFSIGNALED(status))
		vb_text_add(&ending, "ended by %s", strsignal(WTERMSIG(status)));
	else
		vb_text_add(&ending, "exit %d", WEXITSTATUS(status));
	vb_results_add("program", program, status ? VB_FAILED : VB_PASSED, ending.chars);
	if (!status || !plan->chaos)
		return;
	if (vb_setting_on(VB_SET_EXPLAIN)) {
		vb_chaos_tell_traits(plan->seed);
		vb_liberties_tell(&run->liberties, 0);
	}
	vb_complain(0, "the program failed under --chaos --seed %" PRIu64, plan->seed);
}

static int exit_status(const struct vb_findings *findings, int status, bool all_fired)
{
	if (findings->errors || findings->warnings || findings->suppressed) {
		fprintf(stderr, "verbatim: --check found %u error%s and %u warning%s",
			findings->errors, vb_plural(findings->errors), findings->warnings,
			vb_plural(findings->warnings));
		fprintf(stderr, findings->suppressed ? ", and suppressed %u\n" : "\n",
			findings->suppressed);
	}
	if (findings->errors)
		return VB_EXIT_MISUSE;
	if (WIFSIGNALED(status))
		return VB_EXIT_SIGNAL_BASE + WTERMSIG(status);
	if (WEXITSTATUS(status) || all_fired)
		return WEXITSTATUS(status);
	return vb_complain(VB_EXIT_NEVER_FIRED,
			   "the program passed, but without meeting every fault");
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
	struct vb_findings findings = { plan, run };

	status = await(child, &passed, &findings);
	if (ended)
		ended();

	bool all_fired = report_rules(plan, run);

	report_ending(plan, run, words[0], status);

	int result = vb_results_write(words, plan->seed, exit_status(&findings, status, all_fired));

	return WIFSIGNALED(status) && !findings.errors ? die_by(WTERMSIG(status)) : result;
}
