/* Building a sentence in a fixed buffer. What does not fit is cut off. */
#ifndef VB_BASE_TEXT_H
#define VB_BASE_TEXT_H

#include <locale.h>
#include <stdarg.h>

#include "base/base.h"

/* Zeroed, it is empty. */
struct vb_text {
	size_t length;
	char chars[1500];
};

void vb_text_add(struct vb_text *text, const char *format, ...) VB_PRINTF(2, 3);
void vb_text_add_list(struct vb_text *text, const char *format, va_list arguments) VB_PRINTF(2, 0);

/* For reading text whatever locale the program has set. glibc has this one built in. */
static inline locale_t vb_c_locale(void)
{
	return newlocale(LC_ALL_MASK, "C", NULL);
}

static inline const char *vb_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

#endif
