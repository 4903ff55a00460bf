/* Hooks that list the tree's directories. */
#include "hooks/hook.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_STREAMS 256
#define DOT_ENTRIES 2

/* A shared directory lists the host's entries first. */
struct stream {
	DIR *hosts;
	int fd;
	long position;
	char path[VB_SYSFS_PATH_MAX];
	struct dirent entry;
};

/* The DIR that a program holds is the address of a slot, which tells ours from libc's at once. */
static struct stream *_Atomic open_streams[MAX_STREAMS];

static struct stream *stream_of(DIR *directory)
{
	uintptr_t offset = (uintptr_t)directory - (uintptr_t)open_streams;

	return offset < sizeof(open_streams) ? open_streams[offset / sizeof(open_streams[0])]
					     : NULL;
}

static DIR *open_stream(const char *path, int fd, DIR *hosts)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->fd = fd;
	stream->hosts = hosts;
	memcpy(stream->path, path, strlen(path) + 1);
	for (size_t i = 0; i < MAX_STREAMS; i++) {
		struct stream *vacant = NULL;

		if (atomic_compare_exchange_strong(&open_streams[i], &vacant, stream))
			return (DIR *)&open_streams[i];
	}
	free(stream);
	return vb_hook_null(-EMFILE);
}

/* With no stream to spare, the program still gets the host's entries. */
static DIR *share(const char *path, DIR *hosts)
{
	DIR *directory = hosts ? open_stream(path, NEXT(dirfd)(hosts), hosts) : NULL;

	return directory ? directory : hosts;
}

VB_EXPORT DIR *fdopendir(int fd)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, fd, ""))
		return open_stream(path.name, fd, NULL);
	return vb_path_of_shared_descriptor(fd, path.buffer)
		       ? share(path.buffer, NEXT(fdopendir)(fd))
		       : NEXT(fdopendir)(fd);
}

static DIR *open_path(const char *path)
{
	int fd = vb_path_open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *directory;

	if (fd < 0)
		return vb_hook_null(fd);
	directory = open_stream(path, fd, NULL);
	if (!directory)
		close(fd);
	return directory;
}

static DIR *open_directory(const char *name)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return open_path(path.name);
	return path.is_shared ? share(path.buffer, NEXT(opendir)(path.name))
			      : NEXT(opendir)(path.name);
}

VB_EXPORT DIR *opendir(const char *name)
{
	return open_directory(name);
}

static int close_stream(DIR *directory)
{
	struct stream *stream = atomic_exchange((struct stream * _Atomic *)directory, NULL);
	int result = stream->hosts ? NEXT(closedir)(stream->hosts) : close(stream->fd);

	free(stream);
	return result;
}

VB_EXPORT int closedir(DIR *directory)
{
	return stream_of(directory) ? close_stream(directory) : NEXT(closedir)(directory);
}

static const char *path_of_entry(const struct stream *stream, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", stream->path, name);
	return path;
}

static struct dirent *next_own_entry(struct stream *stream)
{
	struct dirent *entry = &stream->entry;
	char path[PATH_MAX];
	int mode = S_IFDIR;

	if (stream->position < DOT_ENTRIES)
		snprintf(entry->d_name, sizeof(entry->d_name), stream->position ? ".." : ".");
	else
		mode = vb_sysfs_list(stream->path, stream->position - DOT_ENTRIES, entry->d_name);
	if (mode < 0)
		return NULL;
	entry->d_ino = vb_path_inode(path_of_entry(stream, entry->d_name, path));
	entry->d_off = ++stream->position;
	entry->d_reclen = VB_ALIGN(offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1,
				   sizeof(entry->d_ino));
	entry->d_type = IFTODT(mode);
	return entry;
}

static struct dirent *next_entry(struct stream *stream)
{
	struct dirent *entry;
	char path[PATH_MAX];

	if (!stream->hosts)
		return next_own_entry(stream);
	while ((entry = NEXT(readdir)(stream->hosts)))
		if (!vb_sysfs_owns(path_of_entry(stream, entry->d_name, path)))
			return entry;
	while ((entry = next_own_entry(stream)))
		if (vb_sysfs_owns(path_of_entry(stream, entry->d_name, path)) ||
		    NEXT(access)(path, F_OK))
			return entry;
	return NULL;
}

/* The descriptor's own offset keeps the position. */
VB_EXPORT ssize_t getdents64(int fd, void *buffer, size_t size)
{
	struct stream stream = { .position = 0 };
	struct vb_path path;
	size_t used = 0;

	if (!vb_path_is_ours(&path, fd, ""))
		return NEXT(getdents64)(fd, buffer, size);
	memcpy(stream.path, path.buffer, sizeof(stream.path));
	stream.position = NEXT(lseek)(fd, 0, SEEK_CUR);
	for (struct dirent *entry; (entry = next_own_entry(&stream)); used += entry->d_reclen) {
		if (entry->d_reclen > size - used)
			return used ? (ssize_t)used : vb_hook_result(-EINVAL);
		memcpy((char *)buffer + used, entry, entry->d_reclen);
		NEXT(lseek)(fd, stream.position, SEEK_SET);
	}
	return (ssize_t)used;
}

VB_EXPORT struct dirent *readdir(DIR *directory)
{
	struct stream *stream = stream_of(directory);
	int saved_errno = errno;
	struct dirent *entry;

	if (!stream)
		return NEXT(readdir)(directory);
	entry = next_entry(stream);
	errno = saved_errno; /* it is how callers tell the end from an error */
	return entry;
}
ALSO_AS(readdir, readdir64);

/* Deprecated, but libc's would crash on one of our streams. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
VB_EXPORT int readdir_r(DIR *directory, struct dirent *entry, struct dirent **result)
{
	struct stream *stream = stream_of(directory);

	if (!stream)
		return NEXT(readdir_r)(directory, entry, result);
	*result = next_entry(stream);
	if (*result)
		*result = memcpy(entry, *result,
				 offsetof(struct dirent, d_name) + strlen((*result)->d_name) + 1);
	return 0;
}
ALSO_AS(readdir_r, readdir64_r);
#pragma GCC diagnostic pop

VB_EXPORT int dirfd(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	return stream ? stream->fd : NEXT(dirfd)(directory);
}

/* In a shared directory, our positions are negative. */
VB_EXPORT long telldir(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	if (stream && (stream->position || !stream->hosts))
		return stream->hosts ? -stream->position - 1 : stream->position;
	return NEXT(telldir)(stream ? stream->hosts : directory);
}

VB_EXPORT void seekdir(DIR *directory, long position)
{
	struct stream *stream = stream_of(directory);

	if (stream && stream->hosts)
		stream->position = VB_MAX(-position - 1, 0);
	else if (stream)
		stream->position = position;
	if (!stream || (stream->hosts && position >= 0))
		NEXT(seekdir)(stream ? stream->hosts : directory, position);
	while (stream && stream->hosts && position < 0 && NEXT(readdir)(stream->hosts))
		continue;
}

VB_EXPORT void rewinddir(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	if (stream)
		stream->position = 0;
	if (!stream || stream->hosts)
		NEXT(rewinddir)(stream ? stream->hosts : directory);
}

static bool append_copy(struct dirent ***list, int *count, const struct dirent *entry)
{
	struct dirent **longer = reallocarray(*list, *count + 1, sizeof(struct dirent *));

	if (!longer)
		return false;
	*list = longer;
	longer[*count] = malloc(sizeof(*entry));
	if (!longer[*count])
		return false;
	memcpy(longer[(*count)++], entry, VB_MIN(entry->d_reclen, sizeof(*entry)));
	return true;
}

static int collect(DIR *directory, struct dirent ***result, int (*wanted)(const struct dirent *))
{
	struct dirent **list = NULL, *entry;
	int count = 0;

	while ((entry = readdir(directory))) {
		if ((wanted && !wanted(entry)) || append_copy(&list, &count, entry))
			continue;
		while (count)
			free(list[--count]);
		free(list);
		return -ENOMEM;
	}
	*result = list;
	return count;
}

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);

static int scan(const char *path, struct dirent ***list, entry_filter *wanted, entry_order *compare)
{
	DIR *directory = open_directory(path);
	int count;

	if (!directory)
		return -1;
	count = collect(directory, list, wanted);
	closedir(directory);
	if (count > 1 && compare)
		qsort(*list, count, sizeof(struct dirent *),
		      (int (*)(const void *, const void *))compare);
	return (int)vb_hook_result(count);
}

/* libc's scandir and glob open directories by internal names, which no hook sees. */
VB_EXPORT int scandirat(int directory, const char *name, struct dirent ***list,
			entry_filter *wanted, entry_order *compare)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, directory, name) || path.is_shared)
		return scan(path.buffer, list, wanted, compare);
	return NEXT(scandirat)(directory, path.name, list, wanted, compare);
}
ALSO_AS(scandirat, scandirat64);

VB_EXPORT int scandir(const char *name, struct dirent ***list, entry_filter *wanted,
		      entry_order *compare)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name) || path.is_shared)
		return scan(path.buffer, list, wanted, compare);
	return NEXT(scandir)(path.name, list, wanted, compare);
}
ALSO_AS(scandir, scandir64);

static bool may_match_tree(const char *pattern)
{
	struct vb_path path;

	return vb_path_is_ours(&path, AT_FDCWD, pattern) ||
	       (pattern && (!strncmp(pattern, "/sys/", strlen("/sys/")) ||
			    !strncmp(pattern, "/dev/", strlen("/dev/"))));
}

VB_EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int),
		   glob_t *found)
{
	if (!(flags & GLOB_ALTDIRFUNC) && may_match_tree(pattern)) {
		flags |= GLOB_ALTDIRFUNC;
		found->gl_opendir = (void *(*)(const char *))opendir;
		found->gl_readdir = (struct dirent * (*)(void *)) readdir;
		found->gl_closedir = (void (*)(void *))(void (*)(void))closedir;
		found->gl_stat = stat;
		found->gl_lstat = lstat;
	}
	return NEXT(glob)(pattern, flags, on_error, found);
}
ALSO_AS(glob, glob64);
