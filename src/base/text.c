#include "base/text.h"

#include <stdio.h>

void vb_text_add_list(struct vb_text *text, const char *format, va_list arguments)
{
	size_t room = sizeof(text->chars) - text->length;
	int wanted = vsnprintf(text->chars + text->length, room, format, arguments);

	if (wanted > 0)
		text->length += VB_MIN((size_t)wanted, room - 1);
}

void vb_text_add(struct vb_text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(text, format, arguments);
	va_end(arguments);
}
