#include "base/lines.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"

#define LONGEST_LINE 511

bool vb_find_line(const char *path, bool (*visit)(char *line, void *argument), void *argument)
{
	int fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	char buffer[LONGEST_LINE + 1];
	bool found = false;
	size_t held = 0;

	while (fd >= 0 && !found) {
		char *end = memchr(buffer, '\n', held);
		size_t taken = end ? (size_t)(end + 1 - buffer) : held;
		long got = end ? 0 : vb_sys(SYS_read, fd, buffer + held, LONGEST_LINE - held);

		if (got > 0) {
			held += (size_t)got;
			continue;
		}
		if (!taken)
			break;
		*(end ? end : buffer + held) = '\0';
		found = visit(buffer, argument);
		held -= taken;
		memmove(buffer, buffer + taken, held);
	}
	vb_close(&fd);
	return found;
}

/* The line is as "0-3,6". */
static bool count_listed(char *line, void *result)
{
	int *count = result;

	do {
		long first = strtol(line, &line, 10);
		long last = *line == '-' ? strtol(line + 1, &line, 10) : first;

		*count += (int)(last - first + 1);
	} while (*line++ == ',');
	return true;
}

int vb_cpu_count(void)
{
	cpu_set_t allowed = { 0 };
	int count = 0;

	if (!vb_find_line("/sys/devices/system/cpu/possible", count_listed, &count) &&
	    vb_sys(SYS_sched_getaffinity, 0, sizeof(allowed), &allowed) > 0)
		count = CPU_COUNT(&allowed);
	return VB_MAX(count, 1);
}
