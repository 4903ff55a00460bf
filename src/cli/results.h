/* --report: what a run or an exploration found, as JSON or as JUnit's XML. */
#ifndef VB_CLI_RESULTS_H
#define VB_CLI_RESULTS_H

#include <stdbool.h>
#include <stdint.h>

enum vb_verdict {
	VB_PASSED,
	VB_WARNED,
	VB_SKIPPED,
	VB_FAILED,
};

/* Creates the file, so that a bad name shows before the run. Complains if it cannot. */
bool vb_results_open(const char *path);
/* These do nothing unless a file is open. `details` may be NULL. */
void vb_results_add(const char *kind, const char *name, enum vb_verdict verdict,
		    const char *details);
/* Returns `status`; or, after complaining, a failure in place of 0. */
int vb_results_write(char **command, uint64_t seed, int status);

#endif
