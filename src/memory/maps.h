/* Reads /proc/self/maps with no help from libc, whose stdio allocates. Private to this folder. */
#ifndef VB_MEMORY_MAPS_H
#define VB_MEMORY_MAPS_H

#include "base/base.h"

struct vb_mapping {
	uintptr_t start, end;
	uint64_t offset, inode;
	bool is_segment; /* of System V shared memory */
};

struct vb_maps {
	long fd, at, length;
	char buffer[1024];
};

int vb_maps_open(struct vb_maps *maps);
bool vb_maps_next(struct vb_maps *maps, struct vb_mapping *mapping);
void vb_maps_close(struct vb_maps *maps);

#endif
