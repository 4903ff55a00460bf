/*
 * Takes calls on a listening socket. The kernel keeps those that have sent nothing for a while.
 * Those that reach us without a whole request are limited in number, over all listeners, and the
 * oldest makes way for the newest. Whole ones wait in the kernel too, rather than take the
 * program's last descriptors.
 */
#include "iwarp/conn.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/sys.h"

enum {
	MAX_STALLED = 128,
	CALLS_AT_ONCE = 16,
};

#define SHORTAGE_PAUSE (100 * VB_MILLISECOND)

void vb_mpa_await_answer(struct vb_mpa_conn *caller)
{
	vb_list_remove(&caller->caller_node);
	vb_list_append(&caller->listener->unanswered, &caller->caller_node);
}

void vb_mpa_leave_listener(struct vb_mpa_conn *caller)
{
	struct vb_mpa_conn *listener = caller->listener;

	vb_list_remove(&caller->caller_node);
	caller->listener = NULL;
	if (listener && vb_timer_armed(&listener->pause) && vb_list_empty(&listener->unanswered))
		vb_timer_after(&listener->pause, 0);
}

void vb_mpa_drop_callers(struct vb_mpa_conn *listener)
{
	struct vb_iwarp_device *device = vb_mpa_device(listener);

	vb_list_for_each_safe(caller, &device->callers, struct vb_mpa_conn, caller_node)
		if (caller->listener == listener)
			vb_mpa_free(caller);
	vb_list_for_each_safe(caller, &listener->unanswered, struct vb_mpa_conn, caller_node)
		(caller->orphaned ? vb_mpa_free : vb_mpa_leave_listener)(caller);
}

static bool drop_oldest_stalled(struct vb_iwarp_device *device)
{
	if (vb_list_empty(&device->callers))
		return false;
	vb_mpa_free(vb_list_first(&device->callers, struct vb_mpa_conn, caller_node));
	return true;
}

static uint64_t descriptor_limit(void)
{
	struct rlimit64 limit = { .rlim_cur = RLIM64_INFINITY };

	vb_sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	return limit.rlim_cur;
}

static uint64_t most_stalled(void)
{
	uint64_t share = descriptor_limit() / 8;

	return VB_MIN(VB_MAX(share, 1), MAX_STALLED);
}

/* A new descriptor gets the lowest free number, so that tells how many are in use. */
static bool must_spare_descriptors(const struct vb_mpa_conn *listener)
{
	if (vb_list_empty(&listener->unanswered))
		return false;

	int next = (int)vb_sys(SYS_fcntl, listener->tcp.watch.fd, F_DUPFD_CLOEXEC, 0);
	bool scarce = next < 0 || (uint64_t)next >= descriptor_limit() / 8 * 7;

	vb_close(&next);
	return scarce;
}

static void limit_stalled(struct vb_iwarp_device *device)
{
	uint64_t stalled = 0;

	vb_list_for_each(caller, &device->callers, struct vb_mpa_conn, caller_node)
		stalled++;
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
	if (must_spare_descriptors(listener))
		return -EMFILE;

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
