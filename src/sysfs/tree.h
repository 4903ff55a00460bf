/* The shape of the tree that sysfs.c walks. */
#ifndef VB_SYSFS_TREE_H
#define VB_SYSFS_TREE_H

#include "sysfs/sysfs.h"
#include "verbs/device.h"

/* What the path so far has chosen. */
struct vb_sysfs_scope {
	struct vb_devices devices; /* all of them, until a name chooses one */
	unsigned index;		   /* within the last row that had several entries */
	bool is_gone;		   /* that entry's device has been removed */
};

static inline struct vb_device *vb_sysfs_device(const struct vb_sysfs_scope *scope)
{
	return scope->devices.at[0];
}

/* A row stands for one entry or, with `name_at`, for several. A table ends with a zeroed row. */
struct vb_sysfs_row {
	const char *name;
	/* May choose a device. Returns false past the last entry. */
	bool (*name_at)(struct vb_sysfs_scope *scope, char *name);
	bool (*present)(const struct vb_sysfs_scope *scope); /* NULL: always */
	const char *warning;				     /* for whoever opens it */

	/* One of these says what it is. */
	const struct vb_sysfs_row *children;
	const char *text;
	void (*show)(const struct vb_sysfs_scope *scope, char *text);
	struct {
		unsigned major, first_minor;
		const struct vb_file_ops *ops;
	} file;
};

/* Named by their whole paths. */
extern const struct vb_sysfs_row vb_sysfs_roots[];

#endif
