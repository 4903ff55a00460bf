/*
 * Where a fabric meets. A named fabric uses abstract Unix sockets, which belong to one network
 * namespace and vanish with their owner; each build has names of its own. A folder's fabric uses a
 * socket in it, and locks on it.
 *
 * The kernel arbitrates two things here, so that both outlast a hub that is killed: the seat, whose
 * holder is the one hub, and each member's claim on its ID.
 */
#ifndef VB_FABRIC_PLACE_H
#define VB_FABRIC_PLACE_H

#include <limits.h>
#include <sys/types.h>

#include "base/base.h"

#define VB_MAX_FABRIC_NAME 64

struct vb_place {
	char name[PATH_MAX];
	bool is_folder;
	uid_t uid; /* whose named fabric it is */
};

/* The place that the settings name, for the present user. -ENAMETOOLONG is the only error. */
int vb_place_init(struct vb_place *place);

/* A connection; -ECONNREFUSED if no hub listens, and -EPERM if another user's process does. */
int vb_place_connect(const struct vb_place *place);
/* A descriptor that shows the hub of a folder that we may open it. */
int vb_place_open_folder(const struct vb_place *place);
/* A descriptor to start a hub with; -EADDRINUSE if someone else has it. */
int vb_place_take_seat(const struct vb_place *place);
/* A descriptor that keeps `id` from being given out while it is open. */
int vb_place_claim(const struct vb_place *place, uint32_t id);

/* For the hub. Listening turns the seat into a listener, and enters the folder if there is one. */
int vb_place_listen(const struct vb_place *place, int seat);
void vb_place_vacate(const struct vb_place *place);
bool vb_place_is_claimed(const struct vb_place *place, int seat, uint32_t id);
/* Whether `fd` is the seat's folder, opened for reading. */
bool vb_place_is_opened_by(int seat, int fd);

/* Starts a hub that is not our child, and gives it the seat. Logs the cause of a failure. */
int vb_place_start_hub(const struct vb_place *place, int seat);

#endif
