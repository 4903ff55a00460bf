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

static bool hub_ready(struct vb_watch *watch, uint32_t events);
static void catch_up(struct vb_work *work);
static void retry_rejoin(struct vb_timer *timer);
static void forget_membership(struct vb_fork_hook *hook);

static struct vb_list services = VB_LIST_INIT(services);
static struct vb_list arrived = VB_LIST_INIT(arrived); /* during a call, for delivery after it */
static struct vb_mailbox mailbox = { .watch.ready = hub_ready,
				     .backlog = VB_LIST_INIT(mailbox.backlog) };
static struct vb_work catch_up_work = { .run = catch_up };
static struct vb_timer rejoin_timer = { .expired = retry_rejoin };
static struct vb_fork_hook fork_hook = { .in_child = forget_membership };
static struct vb_place place;
static uint32_t own_id, last_call;
static unsigned int hubs_started; /* in this attempt to join */
static uint16_t wire_port;
static bool connected, hub_is_new;
static int claim = -1;
/* Lets a forked child join the same hub, even if it has become another user by then. */
static int door = -1;
static uint64_t door_cookie;

void vb_fabric_add_service(struct vb_fabric_service *service)
{
	vb_fork_hook_add(&fork_hook);
	vb_list_append(&services, &service->link);
}

void vb_fabric_remove_service(struct vb_fabric_service *service)
{
	vb_list_remove(&service->link);
}

static void deliver(struct vb_message *message, bool urgent)
{
	vb_list_for_each_safe(service, &services, struct vb_fabric_service, link)
		if (service->id == message->service && service->urgent == urgent &&
		    service->receive)
			service->receive(service, message);
}

static void disconnect(void)
{
	vb_mailbox_close(&mailbox);
	connected = false;
	if (own_id)
		vb_work_defer(&catch_up_work);
}

/* Messages other than replies wait until the caller has unwound. */
static void set_aside(struct vb_message *message)
{
	if (!message->is_reply) {
		struct vb_letter *letter = vb_letter_new(message);

		if (letter)
			vb_list_append(&arrived, &letter->link);
		vb_work_defer(&catch_up_work);
		deliver(message, true);
	}
	vb_message_close_fds(message);
}

static int wait_for_mail(uint64_t deadline)
{
	struct pollfd hub = { .fd = mailbox.watch.fd, .events = POLLIN };
	uint64_t now = vb_now();

	if (now >= deadline)
		return -ETIMEDOUT;
	struct timespec left = vb_timespec(deadline - now);
	if (!vb_list_empty(&mailbox.backlog))
		hub.events |= POLLOUT;
	vb_sys(SYS_ppoll, &hub, 1, &left, NULL, 0);
	if (hub.revents & POLLOUT)
		vb_mailbox_flush(&mailbox);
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
static int exchange(struct vb_message message, struct vb_fabric_reply *reply)
{
	static struct vb_message_buffer buffer;
	uint64_t deadline = vb_now() + PATIENCE;

	last_call = last_call % UINT32_MAX + 1;
	message.call = last_call;
	int err = vb_mailbox_send(&mailbox, &message);
	if (err && err != -ECONNRESET)
		return err;
	for (;;) {
		err = wait_for_mail(deadline);
		if (err)
			return err;
		err = vb_message_read(mailbox.watch.fd, &message, &buffer);
		if (err == -EAGAIN)
			continue;
		if (err)
			break;
		if (message.is_reply && (message.call == last_call || !message.call))
			return take_reply(&message, reply);
		set_aside(&message);
	}
	disconnect();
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

static int knock_at_door(void)
{
	int ends[2];
	int err = (int)vb_sys(SYS_socketpair, AF_UNIX,
			      SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);

	if (err)
		return err;
	err = vb_message_write(door, &(struct vb_message){ .fd_count = 1, .fds = { ends[1] } });
	vb_close(&ends[1]);
	if (err)
		vb_close(&ends[0]);
	return err ? err : ends[0];
}

/* -EAGAIN while a hub is coming or going. */
static int dial(void)
{
	/* A daemon closes all it inherited, and the number may be one of its own files by now. */
	if (door >= 0 && cookie_of(door) != door_cookie)
		door = -1;
	if (door >= 0) {
		int fd = knock_at_door();

		vb_close(&door);
		if (fd >= 0)
			return fd;
	}
	place.uid = geteuid();
	int fd = vb_place_connect(&place);
	if (fd != -ECONNREFUSED)
		return fd;
	int seat = vb_place_take_seat(&place);
	if (seat < 0)
		return seat == -EADDRINUSE ? -EAGAIN : seat;
	int err = hubs_started++ < MOST_HUBS_TO_START ? vb_place_start_hub(&place, seat) : -ECHILD;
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
static int say_hello(void)
{
	struct vb_hello hello = { .id = own_id,
				  .wire_port = wire_port,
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
	if (place.is_folder) {
		message.fds[message.fd_count++] = vb_place_open_folder(&place);
		if (message.fds[0] < 0)
			return message.fds[0];
	}
	int id = exchange(message, &reply);
	vb_message_close_fds(&message);
	door = reply.fds[0];
	door_cookie = cookie_of(door);
	return id == 0 || id > VB_MEMBER_LAST ? -EPROTO : id;
}

static int try_to_connect(void)
{
	int fd = dial();

	if (fd < 0)
		return fd;
	int err = vb_mailbox_open(&mailbox, fd);
	if (err)
		return err;
	int id = say_hello();
	if (id > 0 && !own_id) {
		claim = vb_place_claim(&place, (uint32_t)id);
		if (claim < 0)
			id = claim == -EADDRINUSE ? -EAGAIN : claim;
		vb_fd_hold(&claim);
	}
	if (id < 0) {
		vb_mailbox_close(&mailbox);
		return id == -ECONNRESET ? -EAGAIN : id;
	}
	connected = true;
	hub_is_new = own_id != 0;
	own_id = (uint32_t)id;
	vb_work_defer(&catch_up_work);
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

static int connect_to_hub(void)
{
	static int reported;
	uint64_t deadline = vb_now() + PATIENCE;
	int err = own_id ? 0 : vb_place_init(&place);

	vb_fork_hook_add(&fork_hook);
	hubs_started = 0;
	while (!err && !connected) {
		err = try_to_connect();
		if (err == -EAGAIN) {
			err = vb_now() < deadline ? 0 : -ETIMEDOUT;
			vb_nap(JOIN_PAUSE);
		}
	}
	if (err && err != reported)
		vb_warn("cannot join fabric %s: %s", place.name, explain(err));
	reported = err;
	return err;
}

int vb_fabric_join(void)
{
	int err = own_id ? 0 : connect_to_hub();

	return err ? err : (int)own_id;
}

static void catch_up(struct vb_work *work)
{
	while (!vb_list_empty(&arrived)) {
		struct vb_letter *letter =
			vb_container_of(vb_list_pop(&arrived), struct vb_letter, link);

		deliver(&letter->message, false);
		vb_letter_free(letter);
	}
	if (!connected && !vb_timer_armed(&rejoin_timer) && connect_to_hub())
		vb_timer_after(&rejoin_timer, REJOIN_PAUSE);
	if (!connected || !hub_is_new)
		return;
	hub_is_new = false;
	vb_list_for_each_safe(service, &services, struct vb_fabric_service, link)
		if (service->rejoined)
			service->rejoined(service);
}

static void retry_rejoin(struct vb_timer *timer)
{
	vb_work_defer(&catch_up_work);
}

static bool hub_ready(struct vb_watch *watch, uint32_t events)
{
	static struct vb_message_buffer buffer;

	if (events & EPOLLOUT)
		vb_mailbox_flush(&mailbox);
	/* What a handler's own call set aside is older than what is still unread. */
	for (int i = 0; i < MESSAGES_PER_ROUND && connected && vb_list_empty(&arrived); i++) {
		struct vb_message message;
		int err = vb_message_read(watch->fd, &message, &buffer);

		if (err == -EAGAIN)
			return i > 0;
		if (err) {
			disconnect();
			break;
		}
		if (!message.is_reply) {
			deliver(&message, true);
			deliver(&message, false);
		}
		vb_message_close_fds(&message);
	}
	return true;
}

static void forget_membership(struct vb_fork_hook *hook)
{
	vb_mailbox_close(&mailbox);
	vb_letters_free(&arrived);
	vb_close(&claim);
	own_id = wire_port = 0;
	connected = hub_is_new = false;
	vb_list_for_each_safe(service, &services, struct vb_fabric_service, link)
		if (service->forked)
			service->forked(service);
}

void vb_fabric_leave(void)
{
	if (connected)
		vb_mailbox_flush(&mailbox);
	forget_membership(&fork_hook);
	vb_work_cancel(&catch_up_work);
	vb_timer_cancel(&rejoin_timer);
	if (cookie_of(door) == door_cookie)
		vb_close(&door);
	door = -1;
}

int vb_fabric_send(const struct vb_message *message)
{
	int err = connected ? 0 : connect_to_hub();

	if (!err)
		err = vb_mailbox_send(&mailbox, message);
	/* Like those it had not read, a message to a hub that has just died is lost. */
	return err == -ECONNRESET ? 0 : err;
}

int vb_fabric_call(const struct vb_message *request, struct vb_fabric_reply *reply)
{
	int status = -ECONNRESET;

	if (reply) {
		reply->len = 0;
		memset(reply->fds, -1, sizeof(reply->fds));
	}
	for (int i = 0; i < CALL_TRIES; i++) {
		status = connected ? 0 : connect_to_hub();
		if (status)
			break;
		status = exchange(*request, reply);
		if (connected)
			break;
	}
	return status;
}

int vb_fabric_announce_addresses(void)
{
	struct vb_hello hello = { 0 };
	int err = list_gids(&hello);

	return err ? err
		   : vb_fabric_send(&(struct vb_message){ .service = VB_SERVICE_CORE,
							  .type = VB_CORE_GIDS,
							  .body = hello.gids,
							  .len = hello.gid_count * VB_GID_LEN });
}

int vb_fabric_announce_wire(uint16_t port, int memory)
{
	int err = vb_fabric_call(&(struct vb_message){ .service = VB_SERVICE_CORE,
						       .type = VB_CORE_WIRE_PORT,
						       .body = &port,
						       .len = sizeof(port),
						       .fd_count = 1,
						       .fds = { memory } },
				 NULL);

	if (!err)
		wire_port = port;
	return err;
}
