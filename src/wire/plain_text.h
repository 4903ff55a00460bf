/* Text files as people and their editors save them. */
#ifndef VB_WIRE_PLAIN_TEXT_H
#define VB_WIRE_PLAIN_TEXT_H

#include <stddef.h>

/*
 * Gives the file as an allocated string in which lines end in \n, blanks are spaces, and NULs and
 * other marks that cannot be seen are gone. UTF-16 with a BOM becomes UTF-8. Anything else is taken
 * for UTF-8 unchecked, since a node's description is just bytes. Returns 0 or a negative errno.
 */
int vb_plain_text_decode(char **text, const void *file, size_t len);
const char *vb_plain_text_error(int err);
/* Cuts the characters of `margin` from both ends, in place. */
char *vb_plain_text_trim(char *text, const char *margin);

#endif
