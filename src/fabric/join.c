/* Finding or starting a hub and being admitted, the first time and after each hub's death. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/sys.h"
#include "fabric/core.h"
#include "fabric/internal.h"

#define JOIN_PAUSE (500 * VB_MICROSECOND)
#define REJOIN_PAUSE VB_SECOND
#define MOST_HUBS_TO_START 32

/* A number that no other socket has had; 0 for anything but a socket. */
static uint64_t cookie_of(int fd)
{
	uint64_t cookie = 0;
	socklen_t size = sizeof(cookie);

	vb_sys(SYS_getsockopt, fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
	return cookie;
}

static int dial_by_join_socket(struct vb_member *member)
{
	int ends[2];
	int err = (int)vb_sys(SYS_socketpair, AF_UNIX,
			      SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);

	if (err)
		return err;
	err = vb_message_write(member->join_socket,
			       &(struct vb_message){ .fd_count = 1, .fds = { ends[1] } });
	vb_close(&ends[1]);
	if (err)
		vb_close(&ends[0]);
	return err ? err : ends[0];
}

/* -EAGAIN while a hub is coming or going. */
static int dial(struct vb_member *member)
{
	/* A daemon closes all it inherited, and the number may be one of its own files by now. */
	if (member->join_socket >= 0 &&
	    cookie_of(member->join_socket) != member->join_socket_cookie)
		member->join_socket = -1;
	if (member->join_socket >= 0) {
		int fd = dial_by_join_socket(member);

		vb_close(&member->join_socket);
		if (fd >= 0)
			return fd;
	}
	member->rendezvous.uid = geteuid();
	int fd = vb_rendezvous_connect(&member->rendezvous);
	if (fd != -ECONNREFUSED)
		return fd;
	int hub_lock = vb_rendezvous_take_hub_lock(&member->rendezvous);
	if (hub_lock < 0)
		return hub_lock == -EADDRINUSE ? -EAGAIN : hub_lock;
	int err = member->hubs_started++ < MOST_HUBS_TO_START
			  ? vb_rendezvous_start_hub(&member->rendezvous, hub_lock)
			  : -ECHILD;
	vb_close(&hub_lock);
	return err ? err : -EAGAIN;
}

static int list_gids(const struct vb_member *member, struct vb_hello *hello)
{
	struct vb_host_address addresses[VB_MAX_ADDRESSES];
	int count = vb_host_addresses(addresses, VB_MAX_ADDRESSES);

	for (int i = 0; i < count; i++)
		if (!member->rail || addresses[i].interface_index == member->rail)
			vb_address_to_gid(&addresses[i].address, hello->gids[hello->gid_count++]);
	return VB_MIN(count, 0);
}

void vb_join_close_socket(struct vb_member *member)
{
	if (cookie_of(member->join_socket) == member->join_socket_cookie)
		vb_close(&member->join_socket);
	member->join_socket = -1;
}

static int say_hello(struct vb_member *member)
{
	struct vb_hello hello = { .id = member->id,
				  .wire_port = member->wire_port,
				  .uses_network = member->uses_network,
				  .is_rail = member->rail != 0 };
	struct vb_message message = { .service = VB_SERVICE_CORE,
				      .type = VB_CORE_HELLO,
				      .call = 1,
				      .body = &hello,
				      .len = sizeof(hello) };
	int err = list_gids(member, &hello);

	memcpy(hello.build_id, vb_build_id, sizeof(hello.build_id));
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM)
		return err;
	if (member->rendezvous.is_folder) {
		message.fds[message.fd_count++] = vb_rendezvous_open_folder(&member->rendezvous);
		if (message.fds[0] < 0)
			return message.fds[0];
	}
	err = vb_mailbox_send(&member->mailbox, &message);
	vb_message_close_fds(&message);
	/* A hub that has turned us away has left its reason to read. */
	return err == -ECONNRESET ? 0 : err;
}

static const char *explain(int err)
{
	switch (err) {
	case -EPERM:
		return "another user's process poses as its hub; choose another with --fabric NAME";
	case -EPROTONOSUPPORT:
		return "its hub belongs to another build of verbatim; run one build throughout, or "
		       "choose another --fabric";
	case -ETIMEDOUT:
		return "its hub does not answer";
	case -ECHILD:
		return "its hub ends as soon as it starts, perhaps for a hard limit (ulimit -aH)";
	case -EUSERS:
		return "it has as many processes as it can take";
	case -ENAMETOOLONG:
		return "the name is too long";
	default:
		return strerror(-err);
	}
}

static void give_up(struct vb_member *member, int err)
{
	vb_warn("cannot join fabric %s: %s", member->rendezvous.name, explain(err));
	member->state = VB_MEMBER_OFFLINE;
	member->join_error = err;
	vb_message_queue_free(&member->held);
	member->held_count = 0;
	vb_calls_fail_all(member, err);
	if (member->id)
		vb_timer_after(&member->join_timer, REJOIN_PAUSE);
	else
		vb_timer_cancel(&member->join_timer);
	vb_wake_all(&member->progress);
}

static void step_failed(struct vb_member *member, int err)
{
	vb_mailbox_close(&member->mailbox);
	member->state = VB_MEMBER_DIALING;
	if (err != -EAGAIN)
		give_up(member, err);
	else if (vb_now() >= member->join_deadline)
		give_up(member, -ETIMEDOUT);
	else
		vb_timer_after(&member->join_timer, JOIN_PAUSE);
	vb_wake_all(&member->progress);
}

static void try_to_connect(struct vb_member *member)
{
	int fd = dial(member);
	int err = fd < 0 ? fd : vb_mailbox_open(&member->mailbox, fd);

	if (!err)
		err = say_hello(member);
	if (err) {
		step_failed(member, err);
		return;
	}
	member->state = VB_MEMBER_GREETING;
	vb_timer_at(&member->join_timer, member->join_deadline);
}

void vb_join_start(struct vb_member *member)
{
	if (member->state != VB_MEMBER_OFFLINE)
		return;
	int err = member->id ? 0 : vb_rendezvous_init(&member->rendezvous);

	member->join_deadline = vb_now() + VB_HUB_PATIENCE;
	member->hubs_started = 0;
	if (err)
		give_up(member, err);
	else
		try_to_connect(member);
}

void vb_join_timer_expired(struct vb_timer *timer)
{
	struct vb_member *member = vb_container_of(timer, struct vb_member, join_timer);

	if (member->state == VB_MEMBER_OFFLINE) {
		vb_join_start(member);
	} else if (member->state == VB_MEMBER_DIALING) {
		try_to_connect(member);
	} else {
		vb_member_read_ahead(member); /* it may be this process that was stopped */
		if (member->state == VB_MEMBER_GREETING)
			step_failed(member, -ETIMEDOUT);
	}
}

static int claim_id(struct vb_member *member, uint32_t id)
{
	member->claim = vb_rendezvous_claim(&member->rendezvous, id);
	if (member->claim < 0)
		return member->claim == -EADDRINUSE ? -EAGAIN : member->claim;
	vb_fd_hold(&member->claim);
	return 0;
}

void vb_join_take_reply(struct vb_member *member, struct vb_message *reply)
{
	int id = reply->status;
	int err = !reply->is_reply || id == 0 || id > VB_MEMBER_LAST ? -EPROTO : VB_MIN(id, 0);

	member->join_socket = vb_message_take_fd(reply, 0);
	member->join_socket_cookie = cookie_of(member->join_socket);
	if (!err && !member->id)
		err = claim_id(member, (uint32_t)id);
	if (err) {
		step_failed(member, err);
		return;
	}
	vb_timer_cancel(&member->join_timer);
	member->state = member->id ? VB_MEMBER_ADMITTED : VB_MEMBER_ONLINE;
	member->id = (uint32_t)id;
	vb_work_defer(&member->catch_up);
	vb_wake_all(&member->progress);
}

int vb_member_join(struct vb_member *member)
{
	if (!member->id)
		vb_join_start(member);
	while (!member->id && member->state != VB_MEMBER_OFFLINE)
		vb_member_wait(member);
	return member->id ? (int)member->id : member->join_error;
}

int vb_member_announce_addresses(struct vb_member *member)
{
	struct vb_hello hello = { 0 };
	int err = list_gids(member, &hello);

	return err ? err
		   : vb_member_send(member,
				    &(struct vb_message){ .service = VB_SERVICE_CORE,
							  .type = VB_CORE_GIDS,
							  .body = hello.gids,
							  .len = hello.gid_count * VB_GID_LEN });
}
