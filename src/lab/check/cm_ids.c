/*
 * --check: rdma_destroy_id stuck on an event that was never acknowledged. Acknowledgements and the
 * wait are librdmacm's own, so all that shows is a thread that stays asleep on a word of the ID.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "lab/check/check.h"
#include "memory/nofault.h"

#define ID_SIZE 1024 /* more than librdmacm's private structure has */

static bool sleeps_in_id(const struct vb_destroy_watchdog *watchdog)
{
	char path[64], state[64] = "", *arguments;
	void *beginning[VB_COUNT(watchdog->beginning)];
	int fd;

	snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", watchdog->thread);
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	vb_sys(SYS_read, fd, state, sizeof(state) - 1);
	vb_close(&fd);
	return strtol(state, &arguments, 10) == SYS_futex &&
	       strtoull(arguments, NULL, 16) - watchdog->id < ID_SIZE &&
	       vb_copy(beginning, vb_pointer(watchdog->id), sizeof(beginning)) &&
	       !memcmp(beginning, watchdog->beginning, sizeof(beginning));
}

static void watchdog_expired(struct vb_timer *timer)
{
	struct vb_destroy_watchdog *watchdog =
		vb_container_of(timer, struct vb_destroy_watchdog, timer);
	struct vb_finding finding;

	if (!sleeps_in_id(watchdog))
		return;
	vb_finding_begin(&finding, VB_ERROR,
			 "destroying the rdma_cm ID %p is stuck on an event that the program never "
			 "acknowledged; the call will not return",
			 vb_pointer(watchdog->id));
	vb_finding_add_site(&finding, "destroyed", &watchdog->site);
	vb_finding_report(&finding);
	if (vb_lab_process.run)
		atomic_store(&vb_lab_process.run->stuck, true);
}

void vb_check_cm_id_destroyed(uint64_t address, uint32_t events)
{
	long thread = vb_sys(SYS_gettid);
	struct vb_destroy_watchdog *watchdog =
		&vb_checks.watchdogs[(size_t)thread % VB_COUNT(vb_checks.watchdogs)];

	vb_timer_cancel(&watchdog->timer);
	*watchdog =
		(struct vb_destroy_watchdog){ { .expired = watchdog_expired }, thread, address };
	vb_site_take(&watchdog->site);
	if (events &&
	    vb_copy(watchdog->beginning, vb_pointer(address), sizeof(watchdog->beginning)))
		vb_timer_after(&watchdog->timer, VB_ACKNOWLEDGEMENT_PATIENCE);
}
