/* What the libc hooks share. Include it first: it switches off libc's inline wrappers. */
#ifndef VB_HOOKS_HOOK_H
#define VB_HOOKS_HOOK_H

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "base/base.h"
#include "sysfs/sysfs.h"

_Static_assert(sizeof(long) == 8, "the large-file calls are hooked as aliases of the plain ones");

struct vb_hook_next {
	const char *name;
	void *_Atomic function;
};

/* next.c */
void *vb_hook_find_next(struct vb_hook_next *next);

/* The definition of `name` that ours hides: libc's, or another preloaded library's. */
#define NEXT(name)                                                                                 \
	__extension__({                                                                            \
		static struct vb_hook_next next_hook                                               \
			__attribute__((section("vb_hook_nexts"), aligned(16))) = { #name };        \
		void *next_function =                                                              \
			atomic_load_explicit(&next_hook.function, memory_order_relaxed);           \
		(__typeof__(name) *)(next_function ? next_function                                 \
						   : vb_hook_find_next(&next_hook));               \
	})

/* Exports the hook `name` a second time, whatever type libc's headers give `other`. */
#define ALSO_AS(name, other) __asm__(".globl " #other "\n.set " #other ", " #name)

/* Turns a negative errno into libc's convention. */
static inline long vb_hook_result(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

/* For calls that fail with NULL. */
static inline void *vb_hook_null(int error)
{
	errno = -error;
	return NULL;
}

/* netlink.c: for a call that sent, or failed to send, on what may be our netlink socket. */
ssize_t vb_hook_after_send(ssize_t result, int fd, const void *buffer, size_t size);

/* path.c: which paths are ours. */

struct vb_path {
	const char *name; /* what to look up in the tree, or else to hand to libc */
	bool is_shared; /* `buffer` has a directory of the host's, to which the tree adds entries */
	char buffer[VB_SYSFS_PATH_MAX];
};

/*
 * Whether `name`, taken relative to `directory`, leads into the tree. An empty name means
 * `directory` itself. For other paths this takes no lock, allocates nothing and keeps errno.
 */
bool vb_path_resolve(struct vb_path *path, int directory, const char *name, bool follows_link);

static inline bool vb_path_is_ours(struct vb_path *path, int directory, const char *name)
{
	return vb_path_resolve(path, directory, name, true);
}

/* The same for a link itself. */
static inline bool vb_path_itself_is_ours(struct vb_path *path, int directory, const char *name)
{
	return vb_path_resolve(path, directory, name, false);
}

/* The same for a call with AT_* flags. */
#define vb_path_at_is_ours(path, directory, name, flags)                                           \
	vb_path_resolve(path, directory, name, !((flags)&AT_SYMLINK_NOFOLLOW))

/* Whether a real descriptor is that of a shared directory. */
bool vb_path_of_shared_descriptor(int fd, char path[VB_SYSFS_PATH_MAX]);

/* A sealed descriptor from which the bytes can be read. Of the open flags, only O_CLOEXEC counts.
 */
int vb_path_memory_file(const char *label, const void *bytes, size_t size, int flags);

/* A descriptor that stands for one of the tree's directories. */
int vb_path_open_directory(const char *path, int flags);
/* Makes a placeholder for one the working directory. */
int vb_path_enter_directory(const char *path);

/* attribute.c: a descriptor for a regular file of the tree, which is read anew from its start. */
int vb_attribute_open(const char *path, const struct vb_sysfs_entry *entry, int flags);
/* The descriptor may now be one. */
void vb_attribute_copied(int fd);
bool vb_attribute_path(int fd, char path[VB_SYSFS_PATH_MAX]);

/* fts.c: a walk that begins in the tree, through our hooks. It never changes directory. */
bool vb_walk_begins_in_tree(const char *name);

/* open.c and stat.c: open and stat within the tree. */
int vb_path_open(const char *path, int flags);
ino_t vb_path_inode(const char *path);

#endif
