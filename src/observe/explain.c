/* The lines that the lab prints. */
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "observe/observe.h"

static void say(const struct vb_text *text)
{
	vb_print("%s[%d]: %s", program_invocation_short_name, getpid(), text->chars);
}

void vb_lab_say(const char *format, ...)
{
	struct vb_text text = { 0 };
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(&text, format, arguments);
	va_end(arguments);
	say(&text);
}

void vb_lab_explain(const char *format, ...)
{
	static struct vb_text previous;
	va_list arguments;

	if (!vb_lab.explain)
		return;

	struct vb_text text = { 0 };

	va_start(arguments, format);
	vb_text_add_list(&text, format, arguments);
	va_end(arguments);
	if (strcmp(text.chars, previous.chars) != 0)
		say(&text);
	previous = text;
}

static VB_THREAD_LOCAL int told;

int vb_refusal_is_told(int err)
{
	return told = err;
}

/* Programs post to a full queue until it has room, so a repetition is not said. */
void vb_explain_refusal(int err, const char *format, ...)
{
	static VB_THREAD_LOCAL uint64_t previous;
	va_list arguments;

	if (!vb_lab.explain)
		return;

	struct vb_text text = { 0 };

	told = err;
	vb_text_add(&text, "refused with %s: ", strerrorname_np(-err));
	va_start(arguments, format);
	vb_text_add_list(&text, format, arguments);
	va_end(arguments);
	if (vb_hash_text(text.chars) != previous)
		say(&text);
	previous = vb_hash_text(text.chars);
}

void vb_call_failed(int err)
{
	if (err == -ENOMEM && told != err)
		vb_explain_refusal(err, "the process is out of memory");
	told = 0;
}

const char *vb_right_name(uint32_t right)
{
	switch (right) {
	case IBV_ACCESS_REMOTE_WRITE:
		return "IBV_ACCESS_REMOTE_WRITE";
	case IBV_ACCESS_REMOTE_READ:
		return "IBV_ACCESS_REMOTE_READ";
	case IBV_ACCESS_REMOTE_ATOMIC:
		return "IBV_ACCESS_REMOTE_ATOMIC";
	default:
		return "IBV_ACCESS_LOCAL_WRITE";
	}
}
