/* Numbers as people write them, whatever the program's locale. Each parser takes a whole word. */
#ifndef VB_BASE_QUANTITY_H
#define VB_BASE_QUANTITY_H

#include "base/base.h"

/* Decimal, or hexadecimal behind 0x. */
bool vb_parse_number(const char *text, uint64_t *number);
/* 0 to 100, with an optional fraction and % sign; gives a fraction of 1. */
bool vb_parse_percent(const char *text, double *fraction);
/* Bytes, or with a suffix such as K, MB or GiB, all powers of 1024. */
bool vb_parse_size(const char *text, uint64_t *bytes);
/* With the unit ns, us, ms, s or min. A bare number is in `bare_unit`, or refused if that is 0. */
bool vb_parse_duration(const char *text, uint64_t bare_unit, uint64_t *nanoseconds);

#endif
