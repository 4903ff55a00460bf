/* What becomes of pinned pages around one call that changes the mappings. Private to this folder.
 */
#ifndef VB_MEMORY_RELOCATE_H
#define VB_MEMORY_RELOCATE_H

#include "memory/pieces.h"

/* Set `call` and zero the rest. */
struct vb_change {
	const char *call;
	struct vb_range undecided; /* spans the pieces that wait for the call's outcome */
	struct vb_piece *moved;	   /* holds what was moved aside, with its old address as home */
};

/* Before the call, for each range that it affects. All ranges are of whole pages. */

/* Stops the device from using the pinned pages, and returns whether there are any. */
bool vb_change_suspend(struct vb_change *change, struct vb_range range);
/* Moves them out of a range that will be unmapped, or else emptied, and leaves it mapped. */
void vb_change_set_aside(struct vb_change *change, struct vb_range range, bool will_unmap);

/* After it. */

/* The suspended pages of the range are now at `to`. */
void vb_change_follow(struct vb_change *change, struct vb_range range, uintptr_t to);
/* Pages that are still suspended are lost; or, if the call failed, all is put back as it was. */
void vb_change_finish(struct vb_change *change, bool succeeded);

#endif
