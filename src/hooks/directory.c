/* Hooks that list the tree's directories. */
#include "hooks/hook.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_STREAMS 256
#define DOT_ENTRIES 2

struct stream {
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

static DIR *open_stream(const char *path, int fd)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->fd = fd;
	memcpy(stream->path, path, strlen(path) + 1);
	for (size_t i = 0; i < MAX_STREAMS; i++) {
		struct stream *vacant = NULL;

		if (atomic_compare_exchange_strong(&open_streams[i], &vacant, stream))
			return (DIR *)&open_streams[i];
	}
	free(stream);
	return vb_hook_null(-EMFILE);
}

VB_EXPORT DIR *fdopendir(int fd)
{
	struct vb_path path;

	return vb_path_is_ours(&path, fd, "") ? open_stream(path.name, fd) : NEXT(fdopendir)(fd);
}

static DIR *open_path(const char *path)
{
	int fd = vb_path_open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *directory;

	if (fd < 0)
		return vb_hook_null(fd);
	directory = open_stream(path, fd);
	if (!directory)
		close(fd);
	return directory;
}

VB_EXPORT DIR *opendir(const char *name)
{
	struct vb_path path;

	return vb_path_is_ours(&path, AT_FDCWD, name) ? open_path(path.name)
						      : NEXT(opendir)(path.name);
}

static int close_stream(DIR *directory)
{
	struct stream *stream = atomic_exchange((struct stream * _Atomic *)directory, NULL);
	int fd = stream->fd;

	free(stream);
	return close(fd);
}

VB_EXPORT int closedir(DIR *directory)
{
	return stream_of(directory) ? close_stream(directory) : NEXT(closedir)(directory);
}

static struct dirent *next_entry(struct stream *stream)
{
	char path[VB_SYSFS_PATH_MAX + sizeof(stream->entry.d_name)];
	struct dirent *entry = &stream->entry;
	int mode = S_IFDIR;

	if (stream->position < DOT_ENTRIES)
		snprintf(entry->d_name, sizeof(entry->d_name), stream->position ? ".." : ".");
	else
		mode = vb_sysfs_list(stream->path, stream->position - DOT_ENTRIES, entry->d_name);
	if (mode < 0)
		return NULL;
	snprintf(path, sizeof(path), "%s/%s", stream->path, entry->d_name);
	entry->d_ino = vb_path_inode(path);
	entry->d_off = ++stream->position;
	entry->d_reclen = sizeof(*entry);
	entry->d_type = IFTODT(mode);
	return entry;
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
	*result = next_entry(stream) ? memcpy(entry, &stream->entry,
					      offsetof(struct dirent, d_name) + VB_SYSFS_NAME_MAX)
				     : NULL;
	return 0;
}
ALSO_AS(readdir_r, readdir64_r);
#pragma GCC diagnostic pop

VB_EXPORT int dirfd(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	return stream ? stream->fd : NEXT(dirfd)(directory);
}

VB_EXPORT long telldir(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	return stream ? stream->position : NEXT(telldir)(directory);
}

VB_EXPORT void seekdir(DIR *directory, long position)
{
	struct stream *stream = stream_of(directory);

	if (stream)
		stream->position = position;
	else
		NEXT(seekdir)(directory, position);
}

VB_EXPORT void rewinddir(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	if (stream)
		stream->position = 0;
	else
		NEXT(rewinddir)(directory);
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
	*longer[(*count)++] = *entry;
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

/* libc's scandir and glob open directories by internal names, which no hook sees. */
VB_EXPORT int scandir(const char *name, struct dirent ***list, int (*wanted)(const struct dirent *),
		      int (*compare)(const struct dirent **, const struct dirent **))
{
	struct vb_path path;
	DIR *directory;
	int count;

	if (!vb_path_is_ours(&path, AT_FDCWD, name))
		return NEXT(scandir)(path.name, list, wanted, compare);
	directory = open_path(path.name);
	if (!directory)
		return -1;
	count = collect(directory, list, wanted);
	close_stream(directory);
	if (count > 1 && compare)
		qsort(*list, count, sizeof(struct dirent *),
		      (int (*)(const void *, const void *))compare);
	return (int)vb_hook_result(count);
}
ALSO_AS(scandir, scandir64);

VB_EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int),
		   glob_t *found)
{
	struct vb_path path;

	if (!(flags & GLOB_ALTDIRFUNC) && vb_path_is_ours(&path, AT_FDCWD, pattern)) {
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
