/* Hooks on the calls that close and duplicate descriptors, some of which are ours. */
#include "hooks/hook.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/lock.h"
#include "base/loop.h"
#include "base/notifier.h"
#include "base/sys.h"

static bool concerns_us(int fd)
{
	return vb_fd_is_known(fd) && vb_fds_are_current();
}

/* One of ours that cannot move stays open: for all that the program knows, it never was. */
static int close_known(int fd)
{
	int result;

	vb_lock();
	result = vb_notifier_close_descriptor(fd) ? 1 : vb_fd_vacate(fd);
	vb_unlock();
	if (!result)
		return (int)vb_sys(SYS_close, fd);
	return result < 0 ? -EBADF : 0;
}

VB_EXPORT int close(int fd)
{
	return concerns_us(fd) ? (int)vb_hook_result(close_known(fd)) : NEXT(close)(fd);
}

static bool range_concerns_us(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < (unsigned)vb_fd_limit(); fd++)
		if (vb_fd_is_known((int)fd))
			return vb_fds_are_current();
	return false;
}

/* Closes as far as there can be any of ours, and returns the first number beyond that. */
static unsigned close_known_part(unsigned first, unsigned last)
{
	while (first <= last && first < (unsigned)vb_fd_limit()) {
		unsigned end = VB_MIN(last, (unsigned)vb_fd_limit() - 1);

		vb_fds_close((int)first, (int)end);
		first = end + 1;
	}
	return first;
}

/* Unsharing means nothing to a program with one thread, and must not part it from ours. */
static bool really_closes_here(unsigned flags)
{
	return !flags || (flags == CLOSE_RANGE_UNSHARE && vb_loop_count_other_threads() == 1);
}

static int close_known_range(unsigned first, unsigned last)
{
	int result = 0;

	vb_lock();
	first = close_known_part(first, last);
	if (first <= last)
		result = (int)vb_sys(SYS_close_range, first, last, 0);
	vb_unlock();
	return result;
}

VB_EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	if (range_concerns_us(first, last) && really_closes_here((unsigned)flags))
		return (int)vb_hook_result(close_known_range(first, last));
	return NEXT(close_range)(first, last, flags);
}

VB_EXPORT void closefrom(int first)
{
	if (!range_concerns_us(VB_MAX(first, 0), INT_MAX)) {
		NEXT(closefrom)(first);
		return;
	}
	vb_lock();
	NEXT(closefrom)((int)close_known_part(VB_MAX(first, 0), INT_MAX));
	vb_unlock();
}

static int duplicate_known(int fd, int command, long lowest)
{
	int copy, err;

	vb_lock();
	copy = (int)vb_sys(SYS_fcntl, fd, command, lowest);
	err = copy < 0 ? copy : vb_notifier_note_duplicate(fd, copy);
	vb_unlock();
	return err ? err : copy;
}

VB_EXPORT int dup(int fd)
{
	return concerns_us(fd) ? (int)vb_hook_result(duplicate_known(fd, F_DUPFD, 0))
			       : NEXT(dup)(fd);
}

static bool duplicates_known(int fd, int command)
{
	return (command == F_DUPFD || command == F_DUPFD_CLOEXEC) && concerns_us(fd);
}

VB_EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;
	long argument;

	va_start(arguments, command);
	argument = va_arg(arguments, long);
	va_end(arguments);
	if (duplicates_known(fd, command))
		return (int)vb_hook_result(duplicate_known(fd, command, (int)argument));
	return NEXT(fcntl)(fd, command, argument);
}
ALSO_AS(fcntl, fcntl64);

static bool replaces_known(int fd, int target)
{
	return fd != target && (concerns_us(fd) || concerns_us(target));
}

static int replace_known(int fd, int target, int flags)
{
	int result;

	vb_lock();
	result = vb_fd_vacate(target);
	if (result >= 0)
		result = (int)vb_sys(SYS_dup3, fd, target, flags);
	if (result >= 0)
		result = vb_notifier_note_duplicate(fd, target);
	vb_unlock();
	return result ? result : target;
}

VB_EXPORT int dup2(int fd, int target)
{
	return replaces_known(fd, target) ? (int)vb_hook_result(replace_known(fd, target, 0))
					  : NEXT(dup2)(fd, target);
}

VB_EXPORT int dup3(int fd, int target, int flags)
{
	return replaces_known(fd, target) ? (int)vb_hook_result(replace_known(fd, target, flags))
					  : NEXT(dup3)(fd, target, flags);
}

/* Elsewhere our own system calls go through this function (kernel.h). */
#if defined(__x86_64__) || defined(__aarch64__)
/*
 * Code that is older than libc's close_range and dup3 makes those calls by number. So does a raw
 * clone's child, which no sanitizer expects.
 */
VB_EXPORT __attribute__((no_sanitize("address", "thread"))) long syscall(long number, ...)
{
	va_list list;
	long argument[6];

	va_start(list, number);
	for (size_t i = 0; i < VB_COUNT(argument); i++)
		argument[i] = va_arg(list, long);
	va_end(list);

	const int a = (int)argument[0], b = (int)argument[1], c = (int)argument[2];

	if (number == SYS_close && concerns_us(a))
		return vb_hook_result(close_known(a));
	if (number == SYS_close_range && range_concerns_us(a, b) && really_closes_here(c))
		return vb_hook_result(close_known_range(a, b));
	if (number == SYS_dup && concerns_us(a))
		return vb_hook_result(duplicate_known(a, F_DUPFD, 0));
	if (number == SYS_fcntl && duplicates_known(a, b))
		return vb_hook_result(duplicate_known(a, b, c));
	if (number == SYS_dup3 && replaces_known(a, b))
		return vb_hook_result(replace_known(a, b, c));
#ifdef SYS_dup2
	if (number == SYS_dup2 && replaces_known(a, b))
		return vb_hook_result(replace_known(a, b, 0));
#endif
	return NEXT(syscall)(number, argument[0], argument[1], argument[2], argument[3],
			     argument[4], argument[5]);
}
#endif
