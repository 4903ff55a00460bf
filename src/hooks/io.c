/* Hooks that carry a program's calls to our device files. */
#include "hooks/hook.h"

#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "device_file/device_file.h"

/* What _FORTIFY_SOURCE calls. */
ssize_t __read_chk(int fd, void *buffer, size_t size, size_t buffer_size);

VB_EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
	ssize_t result = vb_file_suspected(fd) ? vb_file_write(fd, buffer, size) : VB_FILE_FOREIGN;

	if (result != VB_FILE_FOREIGN)
		return vb_hook_result(result);
	result = NEXT(write)(fd, buffer, size);
	if (result < 0 && errno == EBADF)
		return vb_hook_result(vb_file_after_bad_write(buffer, size));
	return vb_hook_after_send(result, fd, buffer, size);
}

VB_EXPORT ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t result = vb_file_suspected(fd) ? vb_file_read(fd, buffer, size) : VB_FILE_FOREIGN;

	return result == VB_FILE_FOREIGN ? NEXT(read)(fd, buffer, size) : vb_hook_result(result);
}

VB_EXPORT ssize_t __read_chk(int fd, void *buffer, size_t size, size_t buffer_size)
{
	if (size <= buffer_size)
		return read(fd, buffer, size);
	return NEXT(__read_chk)(fd, buffer, size, buffer_size);
}

static bool applies_to_any_descriptor(unsigned long request)
{
	return request == FIONBIO || request == FIOASYNC || request == FIOCLEX ||
	       request == FIONCLEX;
}

VB_EXPORT int ioctl(int fd, unsigned long request, ...)
{
	int result = VB_FILE_FOREIGN;
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	/* The kernel ignores the upper half, which callers that pass an int leave sign-extended. */
	if (vb_file_suspected(fd) && !applies_to_any_descriptor(request))
		result = vb_file_ioctl(fd, (unsigned)request, argument);
	if (result == VB_FILE_FOREIGN)
		return NEXT(ioctl)(fd, request, argument);
	return (int)vb_hook_result(result);
}
