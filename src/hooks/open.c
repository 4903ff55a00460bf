/* Hooks that open the tree's files. */
#include "hooks/hook.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "device_file/device_file.h"

/* What _FORTIFY_SOURCE calls. */
int __open_2(const char *name, int flags);
int __openat_2(int directory, const char *name, int flags);

int vb_path_open(const char *path, int flags)
{
	bool writing = (flags & O_ACCMODE) != O_RDONLY;
	struct vb_sysfs_entry entry;
	int error = vb_sysfs_read(path, &entry);

	if (error)
		return error == -ENOENT && flags & O_CREAT ? -EACCES : error;
	if (S_ISDIR(entry.mode))
		return writing ? -EISDIR : vb_path_open_directory(path, flags);
	if (flags & O_DIRECTORY)
		return -ENOTDIR;
	if (S_ISLNK(entry.mode))
		return -ELOOP;
	if (entry.warning)
		vb_warn("%s", entry.warning);
	if (S_ISCHR(entry.mode))
		return vb_file_open(entry.ops, entry.devices, entry.number, flags);
	return writing ? -EACCES : vb_attribute_open(path, &entry, flags);
}

/* The mode argument is there only when the call may create a file. */
static mode_t mode_argument(int flags, va_list arguments)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

VB_EXPORT int open(const char *name, int flags, ...)
{
	struct vb_path path;
	va_list arguments;
	mode_t mode;

	if (vb_path_resolve(&path, AT_FDCWD, name, !(flags & O_NOFOLLOW)))
		return (int)vb_hook_result(vb_path_open(path.name, flags));
	va_start(arguments, flags);
	mode = mode_argument(flags, arguments);
	va_end(arguments);
	return NEXT(open)(path.name, flags, mode);
}
ALSO_AS(open, open64);

VB_EXPORT int openat(int directory, const char *name, int flags, ...)
{
	struct vb_path path;
	va_list arguments;
	mode_t mode;

	if (vb_path_resolve(&path, directory, name, !(flags & O_NOFOLLOW)))
		return (int)vb_hook_result(vb_path_open(path.name, flags));
	va_start(arguments, flags);
	mode = mode_argument(flags, arguments);
	va_end(arguments);
	return NEXT(openat)(directory, path.name, flags, mode);
}
ALSO_AS(openat, openat64);

VB_EXPORT int __openat_2(int directory, const char *name, int flags)
{
	struct vb_path path;

	if (vb_path_resolve(&path, directory, name, !(flags & O_NOFOLLOW)))
		return (int)vb_hook_result(vb_path_open(path.name, flags));
	return NEXT(__openat_2)(directory, path.name, flags);
}
ALSO_AS(__openat_2, __openat64_2);

VB_EXPORT int __open_2(const char *name, int flags)
{
	return __openat_2(AT_FDCWD, name, flags);
}
ALSO_AS(__open_2, __open64_2);

static int open_for_stream(const char *path, const char *mode)
{
	return vb_path_open(path, (strpbrk(mode, "wa+") ? O_RDWR : O_RDONLY) |
					  (strchr(mode, 'e') ? O_CLOEXEC : 0));
}

VB_EXPORT FILE *fopen(const char *name, const char *mode)
{
	struct vb_path path;
	FILE *stream;
	int fd;

	if (!vb_path_is_ours(&path, AT_FDCWD, name))
		return NEXT(fopen)(path.name, mode);
	fd = open_for_stream(path.name, mode);
	if (fd < 0)
		return vb_hook_null(fd);
	stream = fdopen(fd, mode);
	if (!stream)
		close(fd);
	return stream;
}
ALSO_AS(fopen, fopen64);

/* libc must reopen the stream itself, so it gets a file whose descriptor ours then replaces. */
VB_EXPORT FILE *freopen(const char *name, const char *mode, FILE *stream)
{
	struct vb_path path;
	int fd;

	if (!vb_path_is_ours(&path, AT_FDCWD, name))
		return NEXT(freopen)(path.name, mode, stream);
	fd = open_for_stream(path.name, mode);
	stream = NEXT(freopen)(fd < 0 ? "" : "/dev/null", mode, stream);
	if (fd < 0)
		return vb_hook_null(fd);
	if (stream)
		vb_attribute_copied(dup3(fd, fileno(stream), strchr(mode, 'e') ? O_CLOEXEC : 0));
	close(fd);
	return stream;
}
ALSO_AS(freopen, freopen64);
