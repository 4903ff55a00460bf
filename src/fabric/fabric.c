/* The connection to the hub: joining, calls, delivery to services, and finding the next hub. */
#include "fabric/fabric.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/sys.h"
#include "base/timer.h"
#include "fabric/core.h"
#include "fabric/mailbox.h"
#include "fabric/place.h"

#define PATIENCE (10 * VB_SECOND)
#define JOIN_PAUSE (500 * VB_MICROSECOND)
#define REJOIN_PAUSE VB_SECOND
#define CALL_TRIES 3
#define MOST_HUBS_TO_START 32
#define MESSAGES_PER_ROUND 32

void vb_member_add_service(struct vb_member *member, struct vb_fabric_service *service)
{
	vb_list_append(&member->services, &service->link);
}

void vb_member_remove_service(struct vb_fabric_service *service)
{
	vb_list_remove(&service->link);
}

static void deliver(struct vb_member *member, struct vb_message *message, bool urgent)
{
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->id == message->service && service->urgent == urgent &&
		    service->receive)
			service->receive(service, message);
}

static void disconnect(struct vb_member *member)
{
	vb_mailbox_close(&member->mailbox);
	member->connected = false;
	if (member->own_id)
		vb_work_defer(&member->catch_up_work);
}

/* Messages other than replies wait until the caller has unwound. */
static void set_aside(struct vb_member *member, struct vb_message *message)
{
	if (!message->is_reply) {
		struct vb_letter *letter = vb_letter_new(message);

		if (letter)
			vb_list_append(&member->arrived, &letter->link);
		vb_work_defer(&member->catch_up_work);
		deliver(member, message, true);
	}
	vb_message_close_fds(message);
}

static int wait_for_mail(struct vb_member *member, uint64_t deadline)
{
	struct pollfd hub = { .fd = member->mailbox.watch.fd, .events = POLLIN };
	uint64_t now = vb_now();

	if (now >= deadline)
		return -ETIMEDOUT;
	struct timespec left = vb_timespec(deadline - now);
	if (!vb_list_empty(&member->mailbox.backlog))
		hub.events |= POLLOUT;
	vb_sys(SYS_ppoll, &hub, 1, &left, NULL, 0);
	if (hub.revents & POLLOUT)
		vb_mailbox_flush(&member->mailbox);
	return 0;
}

static int take_reply(struct vb_message *message, struct vb_fabric_reply *reply)
{
	int status = message->status;

	if (reply && message->len > reply->capacity) {
		status = -EMSGSIZE;
	} else if (reply) {
		reply->len = message->len;
		if (message->len)
			memcpy(reply->body, message->body, message->len);
		for (unsigned int i = 0; i < VB_HUB_MAX_FDS; i++)
			reply->fds[i] = vb_message_take_fd(message, i);
	}
	vb_message_close_fds(message);
	return status;
}

/* Disconnects if the hub is gone. */
static int exchange(struct vb_member *member, struct vb_message message,
		    struct vb_fabric_reply *reply)
{
	uint64_t deadline = vb_now() + PATIENCE;

	member->last_call = member->last_call % UINT32_MAX + 1;
	message.call = member->last_call;
	int err = vb_mailbox_send(&member->mailbox, &message);
	if (err && err != -ECONNRESET)
		return err;
	for (;;) {
		err = wait_for_mail(member, deadline);
		if (err)
			return err;
		err = vb_message_read(member->mailbox.watch.fd, &message, &member->reply_buffer);
		if (err == -EAGAIN)
			continue;
		if (err)
			break;
		if (message.is_reply && (message.call == member->last_call || !message.call))
			return take_reply(&message, reply);
		set_aside(member, &message);
	}
	disconnect(member);
	return -ECONNRESET;
}

/* A number that no other socket has had; 0 for anything but a socket. */
static uint64_t cookie_of(int fd)
{
	uint64_t cookie = 0;
	socklen_t size = sizeof(cookie);

	vb_sys(SYS_getsockopt, fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
	return cookie;
}

static int knock_at_door(struct vb_member *member)
{
	int ends[2];
	int err = (int)vb_sys(SYS_socketpair, AF_UNIX,
			      SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);

	if (err)
		return err;
	err = vb_message_write(member->door,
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
	if (member->door >= 0 && cookie_of(member->door) != member->door_cookie)
		member->door = -1;
	if (member->door >= 0) {
		int fd = knock_at_door(member);

		vb_close(&member->door);
		if (fd >= 0)
			return fd;
	}
	member->place.uid = geteuid();
	int fd = vb_place_connect(&member->place);
	if (fd != -ECONNREFUSED)
		return fd;
	int seat = vb_place_take_seat(&member->place);
	if (seat < 0)
		return seat == -EADDRINUSE ? -EAGAIN : seat;
	int err = member->hubs_started++ < MOST_HUBS_TO_START
			  ? vb_place_start_hub(&member->place, seat)
			  : -ECHILD;
	vb_close(&seat);
	return err ? err : -EAGAIN;
}

static int list_gids(struct vb_hello *hello)
{
	struct vb_host_address addresses[VB_MAX_ADDRESSES];
	int count = vb_host_addresses(addresses, VB_MAX_ADDRESSES);

	for (int i = 0; i < count; i++)
		vb_address_to_gid(&addresses[i].address, hello->gids[hello->gid_count++]);
	return VB_MIN(count, 0);
}

/* Returns the ID. */
static int say_hello(struct vb_member *member)
{
	struct vb_hello hello = { .id = member->own_id,
				  .wire_port = member->wire_port,
				  .uses_network = *vb_setting_text(VB_SET_NETDEV) != '\0' };
	struct vb_message message = { .service = VB_SERVICE_CORE,
				      .type = VB_CORE_HELLO,
				      .body = &hello,
				      .len = sizeof(hello) };
	struct vb_fabric_reply reply = { .fds = { -1 } };
	int err = list_gids(&hello);

	memcpy(hello.build_id, vb_build_id, sizeof(hello.build_id));
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM)
		return err;
	if (member->place.is_folder) {
		message.fds[message.fd_count++] = vb_place_open_folder(&member->place);
		if (message.fds[0] < 0)
			return message.fds[0];
	}
	int id = exchange(member, message, &reply);
	vb_message_close_fds(&message);
	member->door = reply.fds[0];
	member->door_cookie = cookie_of(member->door);
	return id == 0 || id > VB_MEMBER_LAST ? -EPROTO : id;
}

static int try_to_connect(struct vb_member *member)
{
	int fd = dial(member);

	if (fd < 0)
		return fd;
	int err = vb_mailbox_open(&member->mailbox, fd);
	if (err)
		return err;
	int id = say_hello(member);
	if (id > 0 && !member->own_id) {
		member->claim = vb_place_claim(&member->place, (uint32_t)id);
		if (member->claim < 0)
			id = member->claim == -EADDRINUSE ? -EAGAIN : member->claim;
		vb_fd_hold(&member->claim);
	}
	if (id < 0) {
		vb_mailbox_close(&member->mailbox);
		return id == -ECONNRESET ? -EAGAIN : id;
	}
	member->connected = true;
	member->hub_is_new = member->own_id != 0;
	member->own_id = (uint32_t)id;
	vb_work_defer(&member->catch_up_work);
	return 0;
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

static int connect_to_hub(struct vb_member *member)
{
	uint64_t deadline = vb_now() + PATIENCE;
	int err = member->own_id ? 0 : vb_place_init(&member->place);

	member->hubs_started = 0;
	while (!err && !member->connected) {
		err = try_to_connect(member);
		if (err == -EAGAIN) {
			err = vb_now() < deadline ? 0 : -ETIMEDOUT;
			vb_nap(JOIN_PAUSE);
		}
	}
	if (err)
		vb_warn("cannot join fabric %s: %s", member->place.name, explain(err));
	return err;
}

int vb_member_join(struct vb_member *member)
{
	int err = member->own_id ? 0 : connect_to_hub(member);

	return err ? err : (int)member->own_id;
}

static void catch_up(struct vb_work *work)
{
	struct vb_member *member = vb_container_of(work, struct vb_member, catch_up_work);

	while (!vb_list_empty(&member->arrived)) {
		struct vb_letter *letter =
			vb_container_of(vb_list_pop(&member->arrived), struct vb_letter, link);

		deliver(member, &letter->message, false);
		vb_letter_free(letter);
	}
	if (!member->connected && !vb_timer_armed(&member->rejoin_timer) && connect_to_hub(member))
		vb_timer_after(&member->rejoin_timer, REJOIN_PAUSE);
	if (!member->connected || !member->hub_is_new)
		return;
	member->hub_is_new = false;
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->rejoined)
			service->rejoined(service);
}

static void retry_rejoin(struct vb_timer *timer)
{
	vb_work_defer(&vb_container_of(timer, struct vb_member, rejoin_timer)->catch_up_work);
}

static bool hub_ready(struct vb_watch *watch, uint32_t events)
{
	struct vb_member *member = vb_container_of(watch, struct vb_member, mailbox.watch);

	if (events & EPOLLOUT)
		vb_mailbox_flush(&member->mailbox);
	/* What a handler's own call set aside is older than what is still unread. */
	for (int i = 0;
	     i < MESSAGES_PER_ROUND && member->connected && vb_list_empty(&member->arrived); i++) {
		struct vb_message message;
		int err = vb_message_read(watch->fd, &message, &member->buffer);

		if (err == -EAGAIN)
			return i > 0;
		if (err) {
			disconnect(member);
			break;
		}
		if (!message.is_reply) {
			deliver(member, &message, true);
			deliver(member, &message, false);
		}
		vb_message_close_fds(&message);
	}
	return true;
}

static void forget_membership(struct vb_fork_hook *hook)
{
	struct vb_member *member = vb_container_of(hook, struct vb_member, fork_hook);

	vb_mailbox_close(&member->mailbox);
	vb_letters_free(&member->arrived);
	vb_close(&member->claim);
	member->own_id = member->wire_port = 0;
	member->connected = member->hub_is_new = false;
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->forked)
			service->forked(service);
}

void vb_member_leave(struct vb_member *member)
{
	if (member->connected)
		vb_mailbox_flush(&member->mailbox);
	forget_membership(&member->fork_hook);
	vb_work_cancel(&member->catch_up_work);
	vb_timer_cancel(&member->rejoin_timer);
	if (cookie_of(member->door) == member->door_cookie)
		vb_close(&member->door);
	member->door = -1;
}

int vb_member_send(struct vb_member *member, const struct vb_message *message)
{
	int err = member->connected ? 0 : connect_to_hub(member);

	if (!err)
		err = vb_mailbox_send(&member->mailbox, message);
	/* Like those it had not read, a message to a hub that has just died is lost. */
	return err == -ECONNRESET ? 0 : err;
}

int vb_member_call(struct vb_member *member, const struct vb_message *request,
		   struct vb_fabric_reply *reply)
{
	int status = -ECONNRESET;

	if (reply) {
		reply->len = 0;
		memset(reply->fds, -1, sizeof(reply->fds));
	}
	for (int i = 0; i < CALL_TRIES; i++) {
		status = member->connected ? 0 : connect_to_hub(member);
		if (status)
			break;
		status = exchange(member, *request, reply);
		if (member->connected)
			break;
	}
	return status;
}

int vb_member_announce_addresses(struct vb_member *member)
{
	struct vb_hello hello = { 0 };
	int err = list_gids(&hello);

	return err ? err
		   : vb_member_send(member,
				    &(struct vb_message){ .service = VB_SERVICE_CORE,
							  .type = VB_CORE_GIDS,
							  .body = hello.gids,
							  .len = hello.gid_count * VB_GID_LEN });
}

int vb_member_announce_wire(struct vb_member *member, uint16_t port, int memory)
{
	int err = vb_member_call(member,
				 &(struct vb_message){ .service = VB_SERVICE_CORE,
						       .type = VB_CORE_WIRE_PORT,
						       .body = &port,
						       .len = sizeof(port),
						       .fd_count = 1,
						       .fds = { memory } },
				 NULL);

	if (!err)
		member->wire_port = port;
	return err;
}

void vb_member_init(struct vb_member *member)
{
	*member = (struct vb_member){ .mailbox.watch.ready = hub_ready,
				      .catch_up_work.run = catch_up,
				      .rejoin_timer.expired = retry_rejoin,
				      .fork_hook.in_child = forget_membership,
				      .claim = -1,
				      .door = -1 };
	vb_list_init(&member->services);
	vb_list_init(&member->arrived);
	vb_list_init(&member->mailbox.backlog);
	vb_fork_hook_add(&member->fork_hook);
}

void vb_member_fini(struct vb_member *member)
{
	vb_member_leave(member);
	vb_fork_hook_remove(&member->fork_hook);
}
