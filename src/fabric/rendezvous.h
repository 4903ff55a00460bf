/*
 * Where a fabric meets. A named fabric uses abstract Unix sockets, which belong to one network
 * namespace and vanish with their owner; each build has names of its own. A folder's fabric uses a
 * socket in it, and locks on it.
 *
 * The kernel arbitrates two things here, so that both outlast a hub that is killed: the hub lock,
 * whose holder is the one hub, and each member's claim on its ID.
 */
#ifndef VB_FABRIC_RENDEZVOUS_H
#define VB_FABRIC_RENDEZVOUS_H

#include <limits.h>
#include <sys/types.h>

#include "base/base.h"

#define VB_MAX_FABRIC_NAME 64

struct vb_rendezvous {
	char name[PATH_MAX];
	bool is_folder;
	uid_t uid; /* whose named fabric it is */
};

/* The one that the settings name, for the present user. -ENAMETOOLONG is the only error. */
int vb_rendezvous_init(struct vb_rendezvous *rendezvous);

/* A connection; -ECONNREFUSED if no hub listens, and -EPERM if another user's process does. */
int vb_rendezvous_connect(const struct vb_rendezvous *rendezvous);
/* A descriptor that shows the hub of a folder that we may open it. */
int vb_rendezvous_open_folder(const struct vb_rendezvous *rendezvous);
/* A descriptor to start a hub with; -EADDRINUSE if someone else has it. */
int vb_rendezvous_take_hub_lock(const struct vb_rendezvous *rendezvous);
/* A descriptor that keeps `id` from being given out while it is open. */
int vb_rendezvous_claim(const struct vb_rendezvous *rendezvous, uint32_t id);

/* For the hub. Listening turns the hub lock into a listener, and enters the folder if there is one.
 */
int vb_rendezvous_listen(const struct vb_rendezvous *rendezvous, int hub_lock);
void vb_rendezvous_vacate(const struct vb_rendezvous *rendezvous);
bool vb_rendezvous_is_claimed(const struct vb_rendezvous *rendezvous, int hub_lock, uint32_t id);
/* Whether `fd` is the hub lock's folder, opened for reading. */
bool vb_rendezvous_is_opened_by(int hub_lock, int fd);

/* Starts a hub that is not our child, and gives it the hub lock. Logs the cause of a failure. */
int vb_rendezvous_start_hub(const struct vb_rendezvous *rendezvous, int hub_lock);

#endif
