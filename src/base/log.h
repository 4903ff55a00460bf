/* Messages on standard error, one line each, behind "verbatim: ". Needs no lock. */
#ifndef VB_BASE_LOG_H
#define VB_BASE_LOG_H

#include "base/base.h"

/*
 * Something is wrong that the user can mend, and an errno alone would not tell them how. The same
 * warning several times in a row is printed once.
 */
void vb_warn(const char *format, ...) VB_PRINTF(1, 2);
/* What the user asked for, so --log does not hold it back. */
void vb_print(const char *format, ...) VB_PRINTF(1, 2);
/* Printed only with --log debug. Not for the data path. */
void vb_debug(const char *format, ...) VB_PRINTF(1, 2);

#endif
