/* Text files as people and their editors save them. */
#ifndef VB_WIRE_PLAIN_TEXT_H
#define VB_WIRE_PLAIN_TEXT_H

#include <stddef.h>

/*
 * Returns the file as an allocated string in which lines end in \n, blanks are spaces and quotes
 * are straight; or NULL without memory. UTF-16 becomes UTF-8, and a NUL becomes \1.
 */
char *vb_plain_text_decode(const void *file, size_t len);

#endif
