/* The launcher's half of the lab: plans a run, stays beside it, and reports. */
#ifndef VB_CLI_RUN_LAB_H
#define VB_CLI_RUN_LAB_H

#include "cli/cli.h"
#include "lab/run.h"

#define VB_NEEDS_HOSTS "is a rule for `verbatim hosts`, or for `verbatim fault add` under that"

enum {
	VB_EXIT_NEVER_FIRED = 3,
	VB_EXIT_MISUSE = 4,
};

/* What the lab's settings ask of a run. */
struct vb_plan {
	struct vb_rules rules;
	uint64_t seed;
	bool check, is_strict, chaos, reports;
	char capture[PATH_MAX];
	char **suppressions;
	size_t suppression_count;
};

/* Reads and checks the settings, and starts the capture. Returns NULL after complaining. */
struct vb_plan *vb_plan_read(bool for_hosts);
/* Whether the launcher must stay, for the run's processes to share their results. */
bool vb_plan_needs_launcher(const struct vb_plan *plan);
/* Moves the plan from the environment into a new run. Returns NULL after complaining. */
struct vb_run *vb_plan_share(const struct vb_plan *plan, int *fd);

/*
 * Runs the program as a child, passing signals on, and returns the status to exit with. `run` is
 * NULL for a plan that needs none. `ended`, which may be NULL, comes before the report.
 */
int vb_supervise(const struct vb_plan *plan, struct vb_run *run, char **words, void (*ended)(void));
#endif
