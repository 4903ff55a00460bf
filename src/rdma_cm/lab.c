/*
 * --check: rdma_destroy_id stuck on an event that was never acknowledged. Acknowledgements and the
 * wait are librdmacm's own, so all that shows is a thread that stays asleep on a word of the ID.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "memory/nofault.h"
#include "process/lab.h"
#include "rdma_cm/rdma_cm.h"

#define ID_SIZE 1024 /* more than librdmacm's private structure has */

/* The latest destroy of a thread. */
static struct vigil {
	struct vb_timer timer;
	long thread;
	uint64_t id;
	void *beginning[3]; /* of the ID, which freeing it would overwrite */
	struct vb_site site;
} vigils[16];

static bool sleeps_in_id(const struct vigil *vigil)
{
	char path[64], state[64] = "", *arguments;
	void *beginning[VB_COUNT(vigil->beginning)];
	int fd;

	snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", vigil->thread);
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	vb_sys(SYS_read, fd, state, sizeof(state) - 1);
	vb_close(&fd);
	return strtol(state, &arguments, 10) == SYS_futex &&
	       strtoull(arguments, NULL, 16) - vigil->id < ID_SIZE &&
	       vb_copy(beginning, vb_pointer(vigil->id), sizeof(beginning)) &&
	       !memcmp(beginning, vigil->beginning, sizeof(beginning));
}

static void look_in(struct vb_timer *timer)
{
	struct vigil *vigil = vb_container_of(timer, struct vigil, timer);
	struct vb_finding finding;

	if (!sleeps_in_id(vigil))
		return;
	vb_finding_begin(&finding, VB_ERROR,
			 "destroying the rdma_cm ID %p is stuck on an event that the program never "
			 "acknowledged; the call will not return",
			 vb_pointer(vigil->id));
	vb_finding_place(&finding, "destroyed", &vigil->site);
	vb_finding_report(&finding);
	if (vb_lab.run)
		atomic_store(&vb_lab.run->stuck, true);
}

void vb_lab_watch_destroy(const struct vb_ucm_id *id)
{
	long thread = vb_sys(SYS_gettid);
	struct vigil *vigil = &vigils[(size_t)thread % VB_COUNT(vigils)];

	vb_timer_cancel(&vigil->timer);
	*vigil = (struct vigil){ { .expired = look_in }, thread, id->uid };
	vb_site_take(&vigil->site);
	if (id->events_reported &&
	    vb_copy(vigil->beginning, vb_pointer(id->uid), sizeof(vigil->beginning)))
		vb_timer_after(&vigil->timer, VB_ACKNOWLEDGEMENT_PATIENCE);
}
