/*
 * The RDMA parts of /sys, /dev and /proc, as a tree that exists only in answers. Each look-up reads
 * the devices afresh, so each process sees its own, and there is nothing on disk to remove.
 *
 * Paths are absolute, with no "." or "..", no repeated or final slash, and no link but at the end.
 * Call without the lock.
 */
#ifndef VB_SYSFS_SYSFS_H
#define VB_SYSFS_SYSFS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "verbs/devices.h"

#define VB_SYSFS_PATH_MAX 200
#define VB_SYSFS_NAME_MAX 64
#define VB_SYSFS_TEXT_MAX 128

/* No real bus is likely to have this domain. */
#define VB_PCI_DOMAIN "7662"

struct vb_sysfs_entry {
	mode_t mode;
	char text[VB_SYSFS_TEXT_MAX]; /* where a link leads; after a read, a file's content */
	size_t length;
	const char *warning; /* for whoever opens it, or NULL */
	/* A device file: */
	dev_t number;
	const struct vb_file_ops *ops;
	struct vb_devices devices;
};

/* Whether the tree answers for this path, if only to say that the host's file is not there. */
bool vb_sysfs_owns(const char *path);
/* Whether it is a directory above those, which has the host's entries too. */
bool vb_sysfs_shares(const char *path);

int vb_sysfs_lookup(const char *path, struct vb_sysfs_entry *entry);
/* The same, with a file's content. It may wait for other processes' counters. */
int vb_sysfs_read(const char *path, struct vb_sysfs_entry *entry);

/* Names a directory's entry at `position`, and returns its mode; -ENOENT after the last. */
int vb_sysfs_list(const char *path, unsigned position, char name[VB_SYSFS_NAME_MAX]);

/*
 * Follows `name` from the directory `path`, and with `to_the_end` also a link that it ends with.
 * Returns 1 if the way led through the tree, 0 if not, or -ENAMETOOLONG. It takes no lock for
 * other paths.
 */
int vb_sysfs_follow(char path[VB_SYSFS_PATH_MAX], const char *name, bool to_the_end);

/* Reads everything below a directory, parents first. This one needs the lock. */
typedef void vb_sysfs_visitor(void *argument, const char *path, const struct vb_sysfs_entry *entry);
void vb_sysfs_visit(const char *path, vb_sysfs_visitor *visit, void *argument);

/* Exported for librdmacm. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer, size_t size);

#endif
