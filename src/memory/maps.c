#include "memory/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/kernel.h"

int vb_maps_open(struct vb_maps *maps)
{
	maps->at = maps->length = 0;
	maps->fd = vb_kernel(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	return maps->fd < 0 ? (int)maps->fd : 0;
}

void vb_maps_close(struct vb_maps *maps)
{
	vb_kernel(SYS_close, maps->fd);
}

/* Keeps as much of the line as fits. */
static bool read_line(struct vb_maps *maps, char *line, size_t size)
{
	for (size_t length = 0;; maps->at++) {
		if (maps->at == maps->length) {
			maps->at = 0;
			maps->length =
				vb_kernel(SYS_read, maps->fd, maps->buffer, sizeof(maps->buffer));
			if (maps->length <= 0)
				return false;
		}
		if (maps->buffer[maps->at] == '\n') {
			line[length] = '\0';
			maps->at++;
			return true;
		}
		if (length < size - 1)
			line[length++] = maps->buffer[maps->at];
	}
}

static char *skip_field(char *at)
{
	at += strspn(at, " ");
	return at + strcspn(at, " ");
}

/* start-end permissions offset device inode name */
bool vb_maps_next(struct vb_maps *maps, struct vb_mapping *mapping)
{
	char line[128] = "", *at;

	if (!read_line(maps, line, sizeof(line)))
		return false;
	mapping->start = strtoull(line, &at, 16);
	mapping->end = strtoull(at + 1, &at, 16);
	mapping->offset = strtoull(skip_field(at), &at, 16);
	mapping->inode = strtoull(skip_field(at), &at, 10);
	mapping->is_segment = !strncmp(at + strspn(at, " "), "/SYSV", strlen("/SYSV"));
	return true;
}
