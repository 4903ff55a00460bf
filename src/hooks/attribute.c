/*
 * An open file of the tree is a copy in memory, labelled with its path. sysfs makes the content
 * anew for each read from the start, so the hooks that go back there put a fresh copy under the
 * number.
 */
#include "hooks/hook.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LABEL "verbatim-sysfs:"
#define IN_PROC "/memfd:" LABEL
#define UNLINKED " (deleted)"

/* What _FORTIFY_SOURCE calls. */
ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room);

/* By their numbers, so that the program's other files cost one load. */
static atomic_bool suspects[1024];

static atomic_bool *suspicion(int fd)
{
	return &suspects[(unsigned)fd % VB_COUNT(suspects)];
}

static int copy_of(const char *path, const struct vb_sysfs_entry *entry, int flags)
{
	char label[sizeof(LABEL) + VB_SYSFS_PATH_MAX];

	snprintf(label, sizeof(label), LABEL "%s", path);
	return vb_path_memory_file(label, entry->text, entry->length, flags);
}

void vb_attribute_copied(int fd)
{
	if (fd >= 0)
		*suspicion(fd) = true;
}

int vb_attribute_open(const char *path, const struct vb_sysfs_entry *entry, int flags)
{
	int fd = copy_of(path, entry, flags);

	vb_attribute_copied(fd);
	return fd;
}

bool vb_attribute_path(int fd, char path[VB_SYSFS_PATH_MAX])
{
	char link[32], target[sizeof(IN_PROC UNLINKED) + VB_SYSFS_PATH_MAX] = "";
	int saved_errno = errno;

	if (!*suspicion(fd))
		return false;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof(target) - 1);
	errno = saved_errno;
	if (strncmp(target, IN_PROC, strlen(IN_PROC)) != 0) {
		if (fd < (int)VB_COUNT(suspects))
			*suspicion(fd) = false;
		return false;
	}
	snprintf(path, VB_SYSFS_PATH_MAX, "%.*s", (int)strcspn(target + strlen(IN_PROC), " "),
		 target + strlen(IN_PROC));
	return true;
}

static void renew(int fd)
{
	char path[VB_SYSFS_PATH_MAX];
	struct vb_sysfs_entry entry;
	int saved_errno, fresh;

	if (!vb_attribute_path(fd, path))
		return;
	saved_errno = errno;
	fresh = vb_sysfs_read(path, &entry) ? -1 : copy_of(path, &entry, O_CLOEXEC);
	if (fresh >= 0) {
		NEXT(lseek)(fresh, NEXT(lseek)(fd, 0, SEEK_CUR), SEEK_SET);
		syscall(SYS_dup3, fresh, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
		syscall(SYS_close, fresh);
	}
	errno = saved_errno;
}

VB_EXPORT off_t lseek(int fd, off_t offset, int whence)
{
	if (!offset && whence == SEEK_SET)
		renew(fd);
	return NEXT(lseek)(fd, offset, whence);
}
ALSO_AS(lseek, lseek64);

VB_EXPORT ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
	if (!offset)
		renew(fd);
	return NEXT(pread)(fd, buffer, size, offset);
}
ALSO_AS(pread, pread64);

VB_EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room)
{
	return size <= room ? pread(fd, buffer, size, offset)
			    : NEXT(__pread_chk)(fd, buffer, size, offset, room);
}
ALSO_AS(__pread_chk, __pread64_chk);

static void renew_stream(FILE *stream)
{
	int saved_errno = errno, fd = fileno(stream);

	errno = saved_errno;
	renew(fd);
}

VB_EXPORT int fseek(FILE *stream, long offset, int whence)
{
	if (!offset && whence == SEEK_SET)
		renew_stream(stream);
	return NEXT(fseek)(stream, offset, whence);
}
ALSO_AS(fseek, fseeko);
ALSO_AS(fseek, fseeko64);

VB_EXPORT void rewind(FILE *stream)
{
	renew_stream(stream);
	NEXT(rewind)(stream);
}
