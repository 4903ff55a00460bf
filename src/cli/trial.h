/* Runs of the command that `verbatim explore` tests, several at a time. */
#ifndef VB_CLI_TRIAL_H
#define VB_CLI_TRIAL_H

#include "cli/run_lab.h"

struct vb_trial {
	/* To set before it starts. */
	const struct vb_plan *plan; /* it need only last until then, but for its suppressions */
	uint64_t timeout;
	bool is_loud; /* its output is shown */
	bool has_own_fabric;
	struct vb_profile *profiles; /* room for VB_RUN_PROCESSES, or NULL */

	/* While it runs. */
	pid_t child;
	struct vb_run *run;
	int run_fd;
	uint64_t started;

	bool has_ended, hung;
	int status;	  /* as from waitpid, unless it hung */
	int crash_signal; /* of the command, or of any process of it that used the device */
	char *evidence; /* from malloc: who crashed and where, or else the first error of --check */
	bool last_rule_fired;
	unsigned int misuses;
	uint64_t duration;
	uint32_t processes;
};

/* The command gets a process group of its own, which is killed afterwards. Complains if it cannot.
 */
bool vb_trial_start(struct vb_trial *trial, char **words);
/* Returns once one more has ended. A signal that ends this process first kills them all. */
void vb_trials_await(struct vb_trial *trials, size_t count);

#endif
