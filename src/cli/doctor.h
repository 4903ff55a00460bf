/* What the two halves of verbatim doctor share. */
#ifndef VB_CLI_DOCTOR_H
#define VB_CLI_DOCTOR_H

#include "cli/cli.h"

enum vb_finding {
	VB_FINE,
	VB_NOTE,    /* it will work, but less well, or not with every option */
	VB_PROBLEM, /* it will not work as asked */
};

void vb_report(enum vb_finding finding, const char *format, ...) VB_PRINTF(2, 3);

/* Reports whether the launcher can get underneath a program. Never runs it. */
void vb_examine_program(const char *name);

#endif
