/* The launcher's half of --check: which findings count, and how they read. */
#ifndef VB_CLI_FINDINGS_H
#define VB_CLI_FINDINGS_H

#include "cli/run_lab.h"

/* Zero it, but for the first two. */
struct vb_findings {
	const struct vb_plan *plan;
	struct vb_run *run;
	unsigned next, errors, warnings, suppressed;
};

/* Reads the patterns of --suppress. Complains if it cannot. */
bool vb_suppressions_read(struct vb_plan *plan, const char *path);
/*
 * The next that is not suppressed, from malloc; or NULL. At the end, one that is not ready never
 * will be, since its process died while writing it.
 */
char *vb_findings_next(struct vb_findings *findings, bool at_end, bool *is_error);
/* symbolize.c: its text with functions, files and lines, from malloc. */
char *vb_symbolize(const struct vb_shared_finding *finding);

#endif
