/* Reading the kernel's text files without stdio, which calls the program's malloc. */
#ifndef VB_BASE_LINES_H
#define VB_BASE_LINES_H

#include "base/base.h"

/*
 * Shows `visit` each line, without its newline, until it returns true; returns whether it did.
 * A line of more than 511 bytes comes in parts.
 */
bool vb_find_line(const char *path, bool (*visit)(char *line, void *argument), void *argument);

/* As sysconf(_SC_NPROCESSORS_CONF), which allocates before glibc 2.36. At least 1. */
int vb_cpu_count(void);

#endif
