/*
 * Takes calls on a listening socket. The kernel keeps those that have sent nothing for a while.
 * Those that reach us without a whole request are limited in number, over all listeners, and the
 * oldest makes way for the newest.
 */
#include "iwarp/conn.h"

#include <sys/resource.h>

#include "base/sys.h"

enum {
	MAX_STALLED = 128,
	DESCRIPTORS_PER_STALLED = 8, /* the rest of the process's limit stays the program's */
	CALLS_AT_ONCE = 16,
};

#define SHORTAGE_PAUSE (100 * VB_MILLISECOND)

void vb_mpa_leave_listener(struct vb_mpa_conn *caller)
{
	vb_list_remove(&caller->caller_node);
	caller->listener = NULL;
}

void vb_mpa_drop_callers(struct vb_mpa_conn *listener)
{
	struct vb_iwarp_device *device = vb_mpa_device(listener);

	vb_list_for_each_safe(caller, &device->callers, struct vb_mpa_conn, caller_node)
		if (caller->listener == listener)
			vb_mpa_free(caller);
}

static bool drop_oldest_stalled(struct vb_iwarp_device *device)
{
	vb_list_for_each(caller, &device->callers, struct vb_mpa_conn, caller_node) {
		if (caller->state == VB_MPA_REQUEST_WAIT) {
			vb_mpa_free(caller);
			return true;
		}
	}
	return false;
}

static uint64_t most_stalled(void)
{
	struct rlimit64 limit = { .rlim_cur = RLIM64_INFINITY };

	vb_sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	return VB_MIN(VB_MAX(limit.rlim_cur / DESCRIPTORS_PER_STALLED, 1), MAX_STALLED);
}

static void limit_stalled(struct vb_iwarp_device *device)
{
	uint64_t stalled = 0;

	vb_list_for_each(caller, &device->callers, struct vb_mpa_conn, caller_node)
		stalled += caller->state == VB_MPA_REQUEST_WAIT;
	for (uint64_t most = most_stalled(); stalled > most; stalled--)
		drop_oldest_stalled(device);
}

/* A socket for both families shows an IPv4 peer in its mapped form, and rdma_cm does not. */
static void unmap(union vb_address *address)
{
	uint16_t port = vb_address_port(address);
	uint8_t gid[VB_GID_LEN];

	if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return;
	vb_address_to_gid(address, gid);
	vb_address_from_gid(address, gid);
	vb_address_set_port(address, port);
}

static int take_call(struct vb_mpa_conn *listener)
{
	struct vb_mpa_conn *caller = vb_mpa_create(listener->base.connector);

	if (!caller)
		return -ENOMEM;

	int err = vb_tcp_accept(&caller->tcp, &listener->tcp, &caller->base.remote);

	if (!err)
		err = vb_tcp_local_address(&caller->tcp, &caller->base.local);
	if (err) {
		vb_mpa_free(caller);
		return err;
	}
	unmap(&caller->base.local);
	unmap(&caller->base.remote);
	caller->base.options = listener->base.options;
	caller->orphaned = true;
	caller->listener = listener;
	vb_list_append(&vb_mpa_device(listener)->callers, &caller->caller_node);
	vb_mpa_step(caller, VB_MPA_GOT_CALL);
	vb_mpa_read_frame(caller);
	if (caller->state == VB_MPA_REQUEST_WAIT)
		limit_stalled(vb_mpa_device(listener));
	return 0;
}

static void resume_listening(struct vb_timer *timer)
{
	vb_watch_set(&vb_container_of(timer, struct vb_mpa_conn, pause)->tcp.watch, EPOLLIN);
}

bool vb_mpa_take_calls(struct vb_mpa_conn *listener)
{
	int taken = 0;
	int err = 0;

	while (taken < CALLS_AT_ONCE && !(err = take_call(listener)))
		taken++;
	/*
	 * Out of descriptors or memory. Only a first failure shows that a call is waiting, and it
	 * would wake us again at once.
	 */
	if (!taken && err != -EAGAIN && err != -ECONNABORTED &&
	    !drop_oldest_stalled(vb_mpa_device(listener))) {
		vb_watch_set(&listener->tcp.watch, 0);
		listener->pause.expired = resume_listening;
		vb_timer_after(&listener->pause, SHORTAGE_PAUSE);
	}
	return taken;
}
