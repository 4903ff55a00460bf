/* One run of the command that `verbatim explore` tests. */
#ifndef VB_CLI_TRIAL_H
#define VB_CLI_TRIAL_H

#include "cli/run_lab.h"

struct vb_trial {
	int status; /* as from waitpid, unless it hung */
	bool hung;
	int crash_signal; /* of the command, or of any process of it that used the device */
	bool last_rule_fired;
	unsigned int misuses;
	uint64_t duration;
	uint32_t processes;
	struct vb_profile profiles[VB_RUN_PROCESSES];
};

/*
 * Runs the command in a process group of its own, which is killed afterwards, and also when this
 * process is interrupted. With `quiet` its output is discarded. Returns false after complaining.
 */
bool vb_trial_run(struct vb_trial *trial, const struct vb_plan *plan, char **words,
		  uint64_t timeout, bool quiet);

#endif
