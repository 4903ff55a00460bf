/* Hooks that describe the tree's files, and our open device files. */
#include "hooks/hook.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/hash.h"
#include "device_file/device_file.h"

/* What programs built against a glibc older than 2.33 call. */
int __xstat(int version, const char *name, struct stat *status);
int __lxstat(int version, const char *name, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstatat(int version, int directory, const char *name, struct stat *status, int flags);
/* What _FORTIFY_SOURCE calls. */
char *__realpath_chk(const char *name, char *resolved, size_t size);
ssize_t __readlink_chk(const char *name, char *buffer, size_t size, size_t room);
ssize_t __readlinkat_chk(int directory, const char *name, char *buffer, size_t size, size_t room);

#define FILE_SYSTEM_NUMBER makedev(0, 0xfffff)
#define ATTRIBUTE_SIZE 4096 /* sysfs reports a page, whatever the content */

/* find and ls tell directories apart by inode. */
ino_t vb_path_inode(const char *path)
{
	return vb_hash_text(path) >> 1;
}

static int describe(const char *path, struct stat *status)
{
	struct vb_sysfs_entry entry;
	int error = vb_sysfs_lookup(path, &entry);

	if (error)
		return (int)vb_hook_result(error);
	*status = (struct stat){
		.st_dev = FILE_SYSTEM_NUMBER,
		.st_ino = vb_path_inode(path),
		.st_mode = entry.mode,
		.st_nlink = 1,
		.st_rdev = entry.number,
		.st_size = S_ISREG(entry.mode) ? ATTRIBUTE_SIZE : 0,
		.st_blksize = ATTRIBUTE_SIZE,
	};
	return 0;
}

/* Stock libraries refuse a descriptor that is not a character device. */
static void disguise_device_file(int fd, struct stat *status)
{
	if (S_ISSOCK(status->st_mode) && vb_file_suspected(fd) &&
	    !vb_file_number(fd, &status->st_rdev))
		status->st_mode = S_IFCHR | 0666;
}

VB_EXPORT int stat(const char *name, struct stat *status)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return describe(path.name, status);
	return NEXT(stat)(path.name, status);
}
ALSO_AS(stat, stat64);

VB_EXPORT int lstat(const char *name, struct stat *status)
{
	struct vb_path path;

	if (vb_path_itself_is_ours(&path, AT_FDCWD, name))
		return describe(path.name, status);
	return NEXT(lstat)(path.name, status);
}
ALSO_AS(lstat, lstat64);

VB_EXPORT int fstat(int fd, struct stat *status)
{
	struct vb_path path;

	if (NEXT(fstat)(fd, status))
		return -1;
	if (!status->st_nlink && vb_path_is_ours(&path, fd, ""))
		return describe(path.name, status);
	if (!status->st_nlink && vb_attribute_path(fd, path.buffer) &&
	    !describe(path.buffer, status))
		return 0;
	disguise_device_file(fd, status);
	return 0;
}
ALSO_AS(fstat, fstat64);

VB_EXPORT int fstatat(int directory, const char *name, struct stat *status, int flags)
{
	struct vb_path path;

	if (vb_path_at_is_ours(&path, directory, name, flags))
		return describe(path.name, status);
	if (NEXT(fstatat)(directory, path.name, status, flags))
		return -1;
	if (flags & AT_EMPTY_PATH && (!path.name || !*path.name))
		return fstat(directory, status) && directory != AT_FDCWD ? -1 : 0;
	return 0;
}
ALSO_AS(fstatat, fstatat64);

VB_EXPORT int __xstat(int version, const char *name, struct stat *status)
{
	return stat(name, status);
}
ALSO_AS(__xstat, __xstat64);

VB_EXPORT int __lxstat(int version, const char *name, struct stat *status)
{
	return lstat(name, status);
}
ALSO_AS(__lxstat, __lxstat64);

VB_EXPORT int __fxstat(int version, int fd, struct stat *status)
{
	return fstat(fd, status);
}
ALSO_AS(__fxstat, __fxstat64);

VB_EXPORT int __fxstatat(int version, int directory, const char *name, struct stat *status,
			 int flags)
{
	return fstatat(directory, name, status, flags);
}
ALSO_AS(__fxstatat, __fxstatat64);

VB_EXPORT int statx(int directory, const char *name, int flags, unsigned mask,
		    struct statx *extended)
{
	struct vb_path path;
	struct stat status;

	if (!vb_path_at_is_ours(&path, directory, name, flags))
		return NEXT(statx)(directory, path.name, flags, mask, extended);
	if (describe(path.name, &status))
		return -1;
	*extended = (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_blksize = status.st_blksize,
		.stx_nlink = status.st_nlink,
		.stx_mode = status.st_mode,
		.stx_ino = status.st_ino,
		.stx_size = status.st_size,
		.stx_rdev_major = major(status.st_rdev),
		.stx_rdev_minor = minor(status.st_rdev),
		.stx_dev_major = major(status.st_dev),
		.stx_dev_minor = minor(status.st_dev),
	};
	return 0;
}

/* Everyone has the rights of "others", whose bits line up with R_OK, W_OK and X_OK. */
static int check_access(const char *path, int wanted)
{
	struct stat status;

	if (describe(path, &status))
		return -1;
	return (int)vb_hook_result(wanted & ~(status.st_mode & S_IRWXO) ? -EACCES : 0);
}

VB_EXPORT int access(const char *name, int wanted)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return check_access(path.name, wanted);
	return NEXT(access)(path.name, wanted);
}

VB_EXPORT int eaccess(const char *name, int wanted)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return check_access(path.name, wanted);
	return NEXT(eaccess)(path.name, wanted);
}
ALSO_AS(eaccess, euidaccess);

VB_EXPORT int faccessat(int directory, const char *name, int wanted, int flags)
{
	struct vb_path path;

	if (vb_path_at_is_ours(&path, directory, name, flags))
		return check_access(path.name, wanted);
	return NEXT(faccessat)(directory, path.name, wanted, flags);
}

static ssize_t read_link(const char *path, char *buffer, size_t size)
{
	struct vb_sysfs_entry entry;
	int error = vb_sysfs_lookup(path, &entry);

	if (error || !S_ISLNK(entry.mode) || !size)
		return vb_hook_result(error ? error : -EINVAL);
	size = VB_MIN(size, entry.length);
	memcpy(buffer, entry.text, size);
	return (ssize_t)size;
}

VB_EXPORT ssize_t readlink(const char *name, char *buffer, size_t size)
{
	struct vb_path path;

	if (vb_path_itself_is_ours(&path, AT_FDCWD, name))
		return read_link(path.name, buffer, size);
	return NEXT(readlink)(path.name, buffer, size);
}

VB_EXPORT ssize_t readlinkat(int directory, const char *name, char *buffer, size_t size)
{
	struct vb_path path;

	if (vb_path_itself_is_ours(&path, directory, name))
		return read_link(path.name, buffer, size);
	return NEXT(readlinkat)(directory, path.name, buffer, size);
}

VB_EXPORT ssize_t __readlink_chk(const char *name, char *buffer, size_t size, size_t room)
{
	return size <= room ? readlink(name, buffer, size)
			    : NEXT(__readlink_chk)(name, buffer, size, room);
}

VB_EXPORT ssize_t __readlinkat_chk(int directory, const char *name, char *buffer, size_t size,
				   size_t room)
{
	return size <= room ? readlinkat(directory, name, buffer, size)
			    : NEXT(__readlinkat_chk)(directory, name, buffer, size, room);
}

/* The host's folder that the path is in: /sys, /dev or /proc. */
static const char *file_system_of(const char *path)
{
	return path[1] == 's' ? "/sys" : path[1] == 'd' ? "/dev" : "/proc";
}

VB_EXPORT int statfs(const char *name, struct statfs *status)
{
	struct vb_path path;

	if (!vb_path_is_ours(&path, AT_FDCWD, name))
		return NEXT(statfs)(path.name, status);
	return check_access(path.name, F_OK) ? -1 : NEXT(statfs)(file_system_of(path.name), status);
}
ALSO_AS(statfs, statfs64);

VB_EXPORT int fstatfs(int fd, struct statfs *status)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, fd, "") || vb_attribute_path(fd, path.buffer))
		return NEXT(statfs)(file_system_of(path.buffer), status);
	return NEXT(fstatfs)(fd, status);
}
ALSO_AS(fstatfs, fstatfs64);

VB_EXPORT int statvfs(const char *name, struct statvfs *status)
{
	struct vb_path path;

	if (!vb_path_is_ours(&path, AT_FDCWD, name))
		return NEXT(statvfs)(path.name, status);
	return check_access(path.name, F_OK) ? -1
					     : NEXT(statvfs)(file_system_of(path.name), status);
}
ALSO_AS(statvfs, statvfs64);

/* The tree has no extended attributes. */
static ssize_t refuse_if_present(const char *path, int error)
{
	return check_access(path, F_OK) ? -1 : vb_hook_result(error);
}

VB_EXPORT ssize_t getxattr(const char *name, const char *attribute, void *value, size_t size)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return refuse_if_present(path.name, -ENODATA);
	return NEXT(getxattr)(path.name, attribute, value, size);
}

VB_EXPORT ssize_t lgetxattr(const char *name, const char *attribute, void *value, size_t size)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return refuse_if_present(path.name, -ENODATA);
	return NEXT(lgetxattr)(path.name, attribute, value, size);
}

VB_EXPORT ssize_t listxattr(const char *name, char *list, size_t size)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return check_access(path.name, F_OK);
	return NEXT(listxattr)(path.name, list, size);
}

VB_EXPORT ssize_t llistxattr(const char *name, char *list, size_t size)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return check_access(path.name, F_OK);
	return NEXT(llistxattr)(path.name, list, size);
}

VB_EXPORT char *realpath(const char *name, char *resolved)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name)) {
		if (check_access(path.name, F_OK))
			return NULL;
		if (!resolved)
			return strdup(path.name);
		return memcpy(resolved, path.name, strlen(path.name) + 1);
	}
	/* dlsym may find the oldest version of realpath, which cannot allocate its result. */
	return resolved ? NEXT(realpath)(path.name, resolved)
			: NEXT(canonicalize_file_name)(path.name);
}

VB_EXPORT char *canonicalize_file_name(const char *name)
{
	return realpath(name, NULL);
}

VB_EXPORT char *__realpath_chk(const char *name, char *resolved, size_t size)
{
	if (size >= PATH_MAX)
		return realpath(name, resolved);
	return NEXT(__realpath_chk)(name, resolved, size);
}
