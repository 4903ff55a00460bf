#include "sysfs/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/lock.h"
#include "base/sys.h"
#include "process/process.h"
#include "sysfs/tree.h"

/* Covers the host's infiniband_cm and the like, as well as the classes that we have. */
#define CLASS_PREFIX "/sys/class/infiniband"

static const struct vb_sysfs_row *root_of(const char *path)
{
	for (const struct vb_sysfs_row *root = vb_sysfs_roots; root->name; root++) {
		size_t length = strlen(root->name);

		if (!strncmp(path, root->name, length) && (!path[length] || path[length] == '/'))
			return root;
	}
	return NULL;
}

bool vb_sysfs_owns(const char *path)
{
	return !strncmp(path, CLASS_PREFIX, strlen(CLASS_PREFIX)) || root_of(path);
}

static mode_t mode_of(const struct vb_sysfs_row *row)
{
	if (row->children)
		return S_IFDIR | 0755;
	return row->file.major ? S_IFCHR | 0666 : S_IFREG | 0444;
}

/* Steps through a directory's entries. Start with its scope and table, and the rest zeroed. */
struct cursor {
	struct vb_sysfs_scope directory;
	const struct vb_sysfs_row *row;
	unsigned next_index;
	char name[VB_SYSFS_NAME_MAX];
};

static bool advance(struct cursor *cursor, struct vb_sysfs_scope *scope)
{
	for (; cursor->row->name || cursor->row->name_at; cursor->row++, cursor->next_index = 0) {
		const struct vb_sysfs_row *row = cursor->row;
		struct vb_sysfs_scope next = { cursor->directory.devices, cursor->next_index++ };

		if (row->present && !row->present(&cursor->directory))
			continue;
		while (row->name_at && row->name_at(&next, cursor->name)) {
			if (!next.is_gone) {
				*scope = next;
				return true;
			}
			next = (struct vb_sysfs_scope){ cursor->directory.devices,
							cursor->next_index++ };
		}
		if (row->name && !next.index) {
			*scope = cursor->directory;
			snprintf(cursor->name, sizeof(cursor->name), "%s", row->name);
			return true;
		}
	}
	return false;
}

/* Unlike a bad setting, this does not mean that there is no device. */
static bool is_shortage(int error)
{
	return error == -ENOMEM || error == -EMFILE || error == -ENFILE;
}

static int walk(const char *path, struct vb_sysfs_scope *scope, const struct vb_sysfs_row **found)
{
	const struct vb_sysfs_row *row = root_of(path);
	int error;

	*scope = (struct vb_sysfs_scope){ 0 };
	error = row ? vb_process_devices(&scope->devices) : -ENOENT;
	if (error)
		return is_shortage(error) ? error : -ENOENT;
	for (path += strlen(row->name); *path;) {
		struct cursor cursor = { *scope, row->children };
		size_t length = strcspn(++path, "/");

		if (!row->children)
			return -ENOTDIR;
		do {
			if (!advance(&cursor, scope))
				return -ENOENT;
		} while (strlen(cursor.name) != length || strncmp(cursor.name, path, length) != 0);
		row = cursor.row;
		path += length;
	}
	*found = row;
	return 0;
}

int vb_sysfs_lookup(const char *path, struct vb_sysfs_entry *entry)
{
	const struct vb_sysfs_row *row;
	struct vb_sysfs_scope scope;
	char text[VB_SYSFS_TEXT_MAX - 1] = "";
	int error;

	vb_lock();
	error = walk(path, &scope, &row);
	if (!error && row->show) {
		vb_device_refresh(vb_sysfs_device(&scope));
		row->show(&scope, text);
	}
	vb_unlock();
	if (error)
		return error;
	*entry = (struct vb_sysfs_entry){
		.mode = mode_of(row),
		.warning = row->warning,
		.number = makedev(row->file.major, row->file.first_minor + scope.index),
		.ops = row->file.ops,
		.devices = scope.devices,
	};
	snprintf(entry->text, sizeof(entry->text), "%s\n", row->text ? row->text : text);
	return 0;
}

static int list_locked(const char *path, unsigned position, char *name)
{
	const struct vb_sysfs_row *directory;
	struct vb_sysfs_scope scope;
	struct cursor cursor;
	int error = walk(path, &scope, &directory);

	if (error)
		return error;
	if (!directory->children)
		return -ENOTDIR;
	cursor = (struct cursor){ scope, directory->children };
	do {
		if (!advance(&cursor, &scope))
			return -ENOENT;
	} while (position--);
	memcpy(name, cursor.name, sizeof(cursor.name));
	return (int)mode_of(cursor.row);
}

int vb_sysfs_list(const char *path, unsigned position, char name[VB_SYSFS_NAME_MAX])
{
	int result;

	vb_lock();
	result = list_locked(path, position, name);
	vb_unlock();
	return result;
}

VB_EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Asks the tree itself, because the hooks are not in force in a program that loads us late. */
static long read_file(const char *path, char *buffer, size_t size)
{
	struct vb_sysfs_entry entry;
	long result;
	int fd;

	if (vb_sysfs_owns(path)) {
		result = vb_sysfs_lookup(path, &entry);
		if (result || !S_ISREG(entry.mode))
			return result ? result : -EISDIR;
		size = VB_MIN(size, strlen(entry.text));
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
