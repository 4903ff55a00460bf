/*
 * Decides which paths lead into the tree.
 *
 * The kernel knows none of the tree's directories, so each has a placeholder that records its path:
 * an open one is a sealed memory file, and a working directory is a deleted temporary folder, which
 * a child process inherits and which leaves nothing behind.
 */
#include "hooks/hook.h"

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
	atomic_bool named_a_shared_directory;
	atomic_bool cwd_is_real;
} hints;

int vb_path_memory_file(const char *label, const void *bytes, size_t size, int flags)
{
	unsigned options = MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
	int fd = memfd_create(label, options);
	long written;
	int error;

	if (fd < 0)
		return -errno;
	written = vb_write(fd, bytes, size);
	if (written >= 0 && !NEXT(lseek)(fd, 0, SEEK_SET) && !fcntl(fd, F_ADD_SEALS, SEALS))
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
	return vb_path_memory_file(MARK, record, strlen(record), flags);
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

static bool path_of_real_descriptor(int fd, char *path)
{
	char link[32];
	long length;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	length = syscall(SYS_readlinkat, AT_FDCWD, link, path, VB_SYSFS_PATH_MAX - 1);
	path[VB_MAX(length, 0)] = '\0';
	return path[0] == '/' && length < VB_SYSFS_PATH_MAX - 1;
}

bool vb_path_of_shared_descriptor(int fd, char path[VB_SYSFS_PATH_MAX])
{
	int saved_errno = errno;
	bool found = atomic_load(&hints.named_a_shared_directory) &&
		     path_of_real_descriptor(fd, path) && vb_sysfs_shares(path);

	errno = saved_errno;
	return found;
}

static bool find_start(char *path, int directory, const char *name)
{
	bool suspect = strstr(name, "infiniband") || strstr(name, "rdma_") ||
		       strstr(name, VB_PCI_DOMAIN ":");

	path[0] = '\0';
	if (name[0] == '/')
		return suspect || !strncmp(name, "/sys", strlen("/sys")) ||
		       !strncmp(name, "/dev", strlen("/dev"));
	if (directory == AT_FDCWD)
		return path_of_cwd(path, suspect || (!strcmp(name, ".") &&
						     atomic_load(&hints.named_a_shared_directory)));
	return path_of_descriptor(directory, path) ||
	       (suspect && path_of_real_descriptor(directory, path));
}

/* A shared directory that the host lacks, as a small virtual machine lacks PCI, is ours alone. */
bool vb_path_resolve(struct vb_path *path, int directory, const char *name, bool follows_link)
{
	int saved_errno = errno, touched = -1;
	bool is_ours;

	if (name && find_start(path->buffer, directory, name)) {
		bool starts_in_tree = name[0] != '/' && vb_sysfs_shares(path->buffer);

		touched = vb_sysfs_follow(path->buffer, name, follows_link);
		touched = touched ? touched : starts_in_tree;
	}
	path->is_shared = touched >= 0 && vb_sysfs_shares(path->buffer);
	if (path->is_shared)
		atomic_store(&hints.named_a_shared_directory, true);
	is_ours = path->is_shared
			  ? syscall(SYS_faccessat, AT_FDCWD, path->buffer, F_OK) && errno == ENOENT
			  : touched > 0 && vb_sysfs_owns(path->buffer);
	path->is_shared &= !is_ours;
	path->name = touched > 0 || is_ours ? path->buffer : name;
	errno = saved_errno;
	return is_ours;
}
