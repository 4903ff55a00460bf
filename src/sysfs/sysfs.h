/*
 * The RDMA parts of /sys, /dev and /proc, as a tree that exists only in answers. Each look-up reads
 * the devices afresh, so the tree follows port changes and there is nothing on disk to remove.
 *
 * Paths are absolute, with no "." or ".." and no repeated or final slash. Call without the lock.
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

struct vb_sysfs_entry {
	mode_t mode;
	char text[VB_SYSFS_TEXT_MAX]; /* a regular file's content */
	const char *warning;	      /* for whoever opens it, or NULL */
	/* A device file: */
	dev_t number;
	const struct vb_file_ops *ops;
	struct vb_devices devices;
};

/* Whether the tree answers for this path, if only to say that the host's file is not there. */
bool vb_sysfs_owns(const char *path);

int vb_sysfs_lookup(const char *path, struct vb_sysfs_entry *entry);

/* Names a directory's entry at `position`, and returns its mode; -ENOENT after the last. */
int vb_sysfs_list(const char *path, unsigned position, char name[VB_SYSFS_NAME_MAX]);

/* Exported for librdmacm. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer, size_t size);

#endif
