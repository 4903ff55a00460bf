/*
 * Decides which paths lead into the tree.
 *
 * The kernel knows none of the tree's directories, so each has a placeholder that records its path:
 * an open one is a sealed memory file, and a working directory is a deleted temporary folder, which
 * a child process inherits and which leaves nothing behind.
 */
#include "hooks/hook.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/storage.h"

#define MARK "verbatim-directory"
#define MARK_LENGTH (sizeof(MARK) - 1)
#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

/* These spare the processes that never enter the tree a system call on every relative path. */
static struct {
	atomic_bool opened_a_directory;
	atomic_bool cwd_is_real;
} hints;

int vb_path_memory_file(const char *text, int flags)
{
	unsigned options = MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
	int fd = memfd_create("verbatim-sysfs", options);
	long written;
	int error;

	if (fd < 0)
		return -errno;
	written = vb_write(fd, text, strlen(text));
	if (written >= 0 && !lseek(fd, 0, SEEK_SET) && !fcntl(fd, F_ADD_SEALS, SEALS))
		return fd;
	error = written < 0 ? (int)written : -errno;
	close(fd);
	return error;
}

int vb_path_open_directory(const char *path, int flags)
{
	char record[MARK_LENGTH + VB_SYSFS_PATH_MAX];

	snprintf(record, sizeof(record), MARK "%s", path);
	atomic_store(&hints.opened_a_directory, true);
	return vb_path_memory_file(record, flags);
}

static bool path_of_descriptor(int fd, char *path)
{
	char record[MARK_LENGTH + VB_SYSFS_PATH_MAX] = "";
	long seals;

	if (!atomic_load(&hints.opened_a_directory))
		return false;
	seals = syscall(SYS_fcntl, fd, F_GET_SEALS);
	if (seals < 0 || (seals & SEALS) != SEALS ||
	    syscall(SYS_pread64, fd, record, sizeof(record) - 1, 0L) < 0 ||
	    strncmp(record, MARK, MARK_LENGTH) != 0)
		return false;
	memcpy(path, record + MARK_LENGTH, VB_SYSFS_PATH_MAX);
	return true;
}

static void replace_all(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

/* The placeholder for /a/b is named MARK|a|b|XXXXXX. */
static int enter_placeholder(const char *parent, const char *path)
{
	char folder[2 * VB_SYSFS_PATH_MAX];
	int error;

	if (snprintf(folder, sizeof(folder), "%s/" MARK "%s/XXXXXX", parent, path) >=
	    (int)sizeof(folder))
		return -ENAMETOOLONG;
	replace_all(folder + strlen(parent) + 1, '/', '|');
	if (!mkdtemp(folder))
		return -errno;
	error = NEXT(chdir)(folder) ? -errno : 0;
	rmdir(folder);
	return error;
}

int vb_path_enter_directory(const char *path)
{
	int error = enter_placeholder("/tmp", path);

	if (error)
		error = enter_placeholder("/dev/shm", path);
	atomic_store(&hints.cwd_is_real, false);
	return error;
}

static bool path_of_deleted_cwd(char *path)
{
	char link[2 * VB_SYSFS_PATH_MAX] = "";
	char *start;

	if (syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/cwd", link, sizeof(link) - 1) < 0)
		return false;
	start = strstr(link, MARK "|");
	if (!start)
		return false;
	*strrchr(start, '|') = '\0';
	replace_all(start, '|', '/');
	return snprintf(path, VB_SYSFS_PATH_MAX, "%s", start + MARK_LENGTH) < VB_SYSFS_PATH_MAX;
}

static bool path_of_cwd(char *path, bool even_if_real)
{
	long length;

	if (atomic_load(&hints.cwd_is_real) && !even_if_real)
		return false;
	length = syscall(SYS_getcwd, path, VB_SYSFS_PATH_MAX);
	if (length < 0 && errno == ENOENT)
		return path_of_deleted_cwd(path);
	atomic_store(&hints.cwd_is_real, true);
	return length > 0 && even_if_real;
}

/* Follows `name` from `path`, and reports whether the way led through the tree. */
static bool follow(char *path, const char *name)
{
	size_t end = strcmp(path, "/") ? strlen(path) : 0;
	bool touched = vb_sysfs_owns(path);

	for (; *name; name += strspn(name, "/")) {
		size_t length = strcspn(name, "/");

		if (length == 2 && !strncmp(name, "..", 2)) {
			while (end && path[--end] != '/')
				;
		} else if (length > 1 || (length == 1 && name[0] != '.')) {
			if (end + length + 2 > VB_SYSFS_PATH_MAX)
				return false;
			path[end++] = '/';
			memcpy(path + end, name, length);
			end += length;
		}
		path[end] = '\0';
		touched = touched || vb_sysfs_owns(path);
		name += length;
	}
	if (!end)
		memcpy(path, "/", 2);
	return touched;
}

static bool find_start(char *path, int directory, const char *name)
{
	bool suspect = strstr(name, "infiniband") || strstr(name, "rdma_");

	if (name[0] == '/') {
		path[0] = '\0';
		return suspect;
	}
	if (directory == AT_FDCWD)
		return path_of_cwd(path, suspect);
	return path_of_descriptor(directory, path);
}

bool vb_path_is_ours(struct vb_path *path, int directory, const char *name)
{
	int saved_errno = errno;

	path->name = name;
	if (name && find_start(path->buffer, directory, name) && follow(path->buffer, name))
		path->name = path->buffer;
	errno = saved_errno;
	return path->name == path->buffer && vb_sysfs_owns(path->name);
}
