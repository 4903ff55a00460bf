#include "sysfs/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/lock.h"
#include "base/sys.h"
#include "lab/control/ledger.h"
#include "process/process.h"
#include "sysfs/tree.h"

static mode_t mode_of(const struct vb_sysfs_row *row)
{
	if (row->children)
		return S_IFDIR | 0755;
	if (row->is_link)
		return S_IFLNK | 0777;
	return row->file.major ? S_IFCHR | 0666 : S_IFREG | 0444;
}

/* Where a walk has got to. */
struct place {
	struct vb_sysfs_scope scope;
	const struct vb_sysfs_row *row;
	bool has_counters;
};

/* Steps through a directory's entries. Set `directory`, and zero the rest. */
struct cursor {
	struct place directory;
	unsigned next_row, next_index;
	char name[VB_SYSFS_NAME_MAX];
};

/* Unlike a bad setting, a shortage does not mean that there is no device. */
static int need_devices(struct vb_sysfs_scope *scope)
{
	int error = scope->devices.at ? 0 : vb_process_devices(&scope->devices);

	return !error || error == -ENOMEM || error == -EMFILE || error == -ENFILE ? error : -ENOENT;
}

/* Listing /dev or /sys/class creates no device. */
static int advance(struct cursor *cursor, struct place *place)
{
	for (;; cursor->next_row++, cursor->next_index = 0) {
		const struct vb_sysfs_row *row = &cursor->directory.row->children[cursor->next_row];
		struct vb_sysfs_scope *around = &cursor->directory.scope;
		int error = row->name_at || row->present ? need_devices(around) : 0;

		if (error || (!row->name && !row->name_at))
			return error ? error : -ENOENT;
		*place = (struct place){ *around, row,
					 cursor->directory.has_counters || row->has_counters };
		if (row->present && !row->present(around))
			continue;
		if (row->name && !cursor->next_index++) {
			snprintf(cursor->name, sizeof(cursor->name), "%s", row->name);
			return 0;
		}
		while (row->name_at) {
			place->scope = *around;
			place->scope.index = cursor->next_index++;
			if (!row->name_at(&place->scope, cursor->name))
				break;
			if (!place->scope.is_absent)
				return 0;
		}
	}
}

static int walk(const char *path, struct place *place)
{
	*place = (struct place){ .row = &vb_sysfs_root };
	while (*path) {
		struct cursor cursor = { *place };
		size_t length = strcspn(++path, "/");
		int error;

		if (!place->row->children)
			return -ENOTDIR;
		do {
			if ((error = advance(&cursor, place)))
				return error;
		} while (strlen(cursor.name) != length || strncmp(cursor.name, path, length) != 0);
		path += length;
	}
	return 0;
}

static void describe(const struct place *place, bool with_content, struct vb_sysfs_entry *entry)
{
	const struct vb_sysfs_row *row = place->row;
	const struct vb_sysfs_scope *scope = &place->scope;

	*entry = (struct vb_sysfs_entry){
		.mode = mode_of(row),
		.warning = row->warning,
		.number = makedev(row->file.major, row->file.first_minor + scope->index),
		.ops = row->file.ops,
		.devices = scope->chosen ? (struct vb_devices){ scope->chosen, 1 } : scope->devices,
	};
	if (!row->is_link && !with_content)
		return;
	if (row->show)
		row->show(scope, entry->text);
	else if (row->text)
		snprintf(entry->text, sizeof(entry->text) - 1, "%s", row->text);
	entry->length = row->binary_size ? row->binary_size : strlen(entry->text);
	if (!row->is_link && !row->binary_size)
		entry->text[entry->length++] = '\n';
}

static int look_up(const char *path, bool with_content, struct vb_sysfs_entry *entry)
{
	union vb_counter_list counters;
	struct place place;
	int error = walk(path, &place);

	if (!error && vb_sysfs_owns(path))
		error = need_devices(&place.scope);
	if (error)
		return error;
	with_content &= !place.row->children;
	if (with_content && place.has_counters) {
		vb_unlock();
		vb_ledger_collect();
		vb_lock();
		vb_ledger_read(*place.scope.chosen, &counters);
		place.scope.counters = &counters;
	} else if (with_content && place.scope.is_port) {
		vb_device_refresh(*place.scope.chosen);
	}
	describe(&place, with_content, entry);
	return 0;
}

static int look_up_locked(const char *path, bool with_content, struct vb_sysfs_entry *entry)
{
	vb_lock();

	int error = look_up(path, with_content, entry);

	vb_unlock();
	return error;
}

int vb_sysfs_lookup(const char *path, struct vb_sysfs_entry *entry)
{
	return look_up_locked(path, false, entry);
}

int vb_sysfs_read(const char *path, struct vb_sysfs_entry *entry)
{
	return look_up_locked(path, true, entry);
}

static int list_locked(const char *path, unsigned position, char *name)
{
	struct cursor cursor = { 0 };
	struct place place = { 0 };
	int error = walk(path, &cursor.directory);

	if (!error && !cursor.directory.row->children)
		return -ENOTDIR;
	for (uint64_t left = position + UINT64_C(1); !error && left; left--)
		error = advance(&cursor, &place);
	memcpy(name, cursor.name, sizeof(cursor.name));
	return error ? error : (int)mode_of(place.row);
}

int vb_sysfs_list(const char *path, unsigned position, char name[VB_SYSFS_NAME_MAX])
{
	int result;

	vb_lock();
	result = list_locked(path, position, name);
	vb_unlock();
	return result;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the tree, or as its links lead to links. */
static void visit_below(const char *path, struct place directory, vb_sysfs_visitor *visit,
			void *argument)
{
	struct cursor cursor = { directory };
	union vb_counter_list counters;
	struct vb_sysfs_entry entry;
	char child[VB_SYSFS_PATH_MAX + VB_SYSFS_NAME_MAX];

	for (struct place place; !advance(&cursor, &place);) {
		if (place.scope.is_port && !directory.scope.is_port) {
			vb_device_refresh(*place.scope.chosen);
			vb_ledger_read(*place.scope.chosen, &counters);
			place.scope.counters = &counters;
		}
		snprintf(child, sizeof(child), "%.*s/%s", VB_SYSFS_PATH_MAX - 1, path, cursor.name);
		describe(&place, true, &entry);
		visit(argument, child, &entry);
		if (place.row->children)
			visit_below(child, place, visit, argument);
	}
}

void vb_sysfs_visit(const char *path, vb_sysfs_visitor *visit, void *argument)
{
	struct place directory;

	if (!walk(path, &directory))
		visit_below(path, directory, visit, argument);
}

static void go_up(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
}

/* The root is the empty path here. */
static int follow(char *path, const char *name, bool to_the_end)
{
	int touched = vb_sysfs_owns(path);
	struct vb_sysfs_entry entry;

	for (size_t length; touched >= 0 && *(name += strspn(name, "/")); name += length) {
		size_t end = strlen(path);

		length = strcspn(name, "/");
		if (length <= 2 && !strncmp(name, "..", length)) {
			if (length == 2)
				go_up(path);
			continue;
		}
		if (end + length + 2 > VB_SYSFS_PATH_MAX)
			return -ENAMETOOLONG;
		path[end] = '/';
		*(char *)mempcpy(path + end + 1, name, length) = '\0';
		if (!vb_sysfs_owns(path))
			continue;
		touched = 1;
		if ((to_the_end || name[length]) && !vb_sysfs_lookup(path, &entry) &&
		    S_ISLNK(entry.mode)) {
			go_up(path);
			touched = follow(path, entry.text, true) < 0 ? -ENAMETOOLONG : 1;
		}
	}
	return touched;
}
/* NOLINTEND(misc-no-recursion) */

int vb_sysfs_follow(char path[VB_SYSFS_PATH_MAX], const char *name, bool to_the_end)
{
	int touched;

	if (name[0] == '/' || !strcmp(path, "/"))
		path[0] = '\0';
	touched = follow(path, name, to_the_end);
	if (!path[0])
		memcpy(path, "/", 2);
	return touched;
}

VB_EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Asks the tree itself, because the hooks are not in force in a program that loads us late. */
static long read_file(const char *path, char *buffer, size_t size)
{
	struct vb_sysfs_entry entry;
	char resolved[VB_SYSFS_PATH_MAX] = "";
	long result;
	int fd;

	if (path[0] == '/' && vb_sysfs_follow(resolved, path, true) > 0 &&
	    vb_sysfs_owns(resolved)) {
		result = vb_sysfs_read(resolved, &entry);
		if (result || !S_ISREG(entry.mode))
			return result ? result : -EISDIR;
		size = VB_MIN(size, entry.length);
		memcpy(buffer, entry.text, size);
		return (long)size;
	}
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fd;
	result = vb_sys(SYS_read, fd, buffer, size);
	vb_close(&fd);
	return result;
}

/* Gives the text without its final newline, and fails when there is no room to terminate it. */
VB_EXPORT int ibv_read_sysfs_file(const char *directory, const char *file, char *buffer,
				  size_t size)
{
	char path[PATH_MAX];
	long length = -ENAMETOOLONG;

	if (snprintf(path, sizeof(path), "%s/%s", directory, file) < (int)sizeof(path))
		length = read_file(path, buffer, size);
	if (length > 0 && buffer[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length >= size) {
		errno = length < 0 ? (int)-length : EOVERFLOW;
		return -1;
	}
	buffer[length] = '\0';
	return (int)length;
}
