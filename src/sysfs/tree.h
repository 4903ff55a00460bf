/* The shape of the tree that sysfs.c walks. */
#ifndef VB_SYSFS_TREE_H
#define VB_SYSFS_TREE_H

#include <stdio.h>

#include "sysfs/sysfs.h"
#include "verbs/device.h"

/* What the path so far has chosen. */
struct vb_sysfs_scope {
	struct vb_devices devices;
	struct vb_device *const *chosen; /* among those: a head, or one of its ports */
	unsigned index;			 /* within the last row that had several entries */
	bool is_absent;			 /* that row has no entry with this index */
	bool is_port;			 /* what is below may change */
	const union vb_counter_list *counters;
};

/* A row stands for one entry or, with `name_at`, for several. A table ends with a zeroed row. */
struct vb_sysfs_row {
	const char *name;
	/* May choose a device. Returns false past the last entry. */
	bool (*name_at)(struct vb_sysfs_scope *scope, char *name);
	bool (*present)(const struct vb_sysfs_scope *scope); /* NULL: always */
	const char *warning;				     /* for whoever opens it */
	bool is_link, has_counters;
	size_t binary_size; /* of a file that is no line of text */

	/* One of these says what it is. */
	const struct vb_sysfs_row *children;
	const char *text;
	void (*show)(const struct vb_sysfs_scope *scope, char *text);
	struct {
		unsigned major, first_minor;
		const struct vb_file_ops *ops;
	} file;
};

#define VB_DIRECTORY(...) .children = ((const struct vb_sysfs_row[]){ __VA_ARGS__, { 0 } })

/* Defines show_NAME, whose format arguments may use `device`, `port` and `index`. */
#define VB_SHOW(name, ...)                                                                         \
	static void show_##name(const struct vb_sysfs_scope *scope, char *text)                    \
	{                                                                                          \
		const struct vb_device *device = *scope->chosen;                                   \
		__attribute__((unused)) const struct ibv_port_attr *port = &device->port.attr;     \
		__attribute__((unused)) unsigned index = scope->index;                             \
		snprintf(text, VB_SYSFS_TEXT_MAX - 1, __VA_ARGS__);                                \
	}

#define VB_WORD_FOR(value, ...)                                                                    \
	vb_word_for(value, (const char *const[]){ __VA_ARGS__ },                                   \
		    VB_COUNT(((const char *const[]){ __VA_ARGS__ })))

static inline const char *vb_word_for(unsigned value, const char *const *words, size_t count)
{
	return value < count ? words[value] : "<unknown>";
}

/* port.c */
extern const struct vb_sysfs_row vb_sysfs_port_rows[];
/* As "0002:c903:000a:0001". */
void vb_sysfs_show_groups(char *text, const void *bytes, size_t size);

/* tree.c */
extern const struct vb_sysfs_row vb_sysfs_root;

#endif
