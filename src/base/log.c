#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/settings.h"
#include "base/sys.h"

/* Programs repeat a call that has failed, and librdmacm does so for them. */
static bool repeats_last_warning(const char *line)
{
	static _Atomic uint64_t last;
	uint64_t hash = vb_hash_text(line);

	return atomic_exchange_explicit(&last, hash, memory_order_relaxed) == hash;
}

/* One write for each line, so that the lines of several processes do not mix. */
VB_PRINTF(2, 0) static void print(enum vb_log_level level, const char *format, va_list arguments)
{
	char line[2048] = "verbatim: ";
	size_t length = strlen(line);

	if (vb_setting_choice(VB_SET_LOG) < (int)level)
		return;
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	if (level == VB_LOG_WARN && repeats_last_warning(line))
		return;
	length = strlen(line);
	line[length++] = '\n';
	vb_sys(SYS_write, STDERR_FILENO, line, length);
}

void vb_warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print(VB_LOG_WARN, format, arguments);
	va_end(arguments);
}

void vb_print(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print(VB_LOG_NONE, format, arguments);
	va_end(arguments);
}

void vb_debug(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print(VB_LOG_DEBUG, format, arguments);
	va_end(arguments);
}
