/* A member's life, and the messages between its services and the hub. */
#include <poll.h>

#include "base/sys.h"
#include "fabric/internal.h"

#define MESSAGES_PER_ROUND 32
#define MOST_TO_READ_AHEAD 1024 /* more than the socket holds */
#define MOST_HELD 4096
/* A Unix socket is writable while a quarter full at most, and then takes far more than these. */
#define SENDS_PER_CHECK 32
#define LOOK_AGAIN_AFTER (50 * VB_MILLISECOND)

void vb_member_add_service(struct vb_member *member, struct vb_fabric_service *service)
{
	vb_list_append(&member->services, &service->link);
}

void vb_member_remove_service(struct vb_fabric_service *service)
{
	vb_list_remove(&service->link);
}

/* Returns whether the message has listeners of the other kind. */
static bool deliver(struct vb_member *member, struct vb_message *message, bool urgent)
{
	bool has_others = false;

	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link) {
		if (service->id != message->service || !service->receive)
			continue;
		if (service->urgent == urgent)
			service->receive(service, message);
		else
			has_others = true;
	}
	return has_others;
}

static void tell_of_room(struct vb_member *member)
{
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->writable)
			service->writable(service);
}

void vb_member_disconnect(struct vb_member *member)
{
	vb_mailbox_close(&member->mailbox);
	member->state = VB_MEMBER_OFFLINE;
	vb_calls_hub_lost(member);
}

static void set_aside(struct vb_member *member, const struct vb_message *message)
{
	struct vb_queued_message *queued = vb_queued_message_new(message);

	if (queued)
		vb_list_append(&member->arrived, &queued->link);
	vb_work_defer(&member->catch_up);
}

static bool holds_back_messages(const struct vb_member *member)
{
	return member->waking && vb_timer_armed(&member->waking_timer);
}

/* Returns whether there was anything. */
static bool take_message(struct vb_member *member, bool ahead)
{
	struct vb_message message;

	if (member->state < VB_MEMBER_GREETING)
		return false;
	int err = vb_message_read(member->mailbox.watch.fd, &message,
				  ahead ? &member->read_ahead_buffer : &member->buffer);

	if (err == -EAGAIN)
		return false;
	if (err)
		message = (struct vb_message){ .is_reply = true, .status = -EAGAIN };
	if (member->state == VB_MEMBER_GREETING) {
		vb_join_take_reply(member, &message);
	} else if (err) {
		vb_member_disconnect(member);
		vb_work_defer(&member->catch_up);
	} else if (message.is_reply) {
		vb_calls_take_reply(member, &message);
	} else if (deliver(member, &message, true)) {
		if (ahead || holds_back_messages(member) || !vb_list_empty(&member->arrived))
			set_aside(member, &message);
		else
			deliver(member, &message, false);
	}
	vb_message_close_fds(&message);
	return true;
}

void vb_member_read_ahead(struct vb_member *member)
{
	for (int i = 0; i < MOST_TO_READ_AHEAD && take_message(member, true); i++)
		continue;
}

void vb_member_preview(struct vb_member *member, void (*look)(void *, struct vb_message *),
		       void *argument)
{
	vb_member_read_ahead(member);
	vb_list_for_each(queued, &member->arrived, struct vb_queued_message, link)
		look(argument, &queued->message);
}

static bool hub_ready(struct vb_watch *watch, uint32_t events)
{
	struct vb_member *member = vb_container_of(watch, struct vb_member, mailbox.watch);
	int count = 0;

	if (events & EPOLLOUT) {
		vb_mailbox_flush(&member->mailbox);
		tell_of_room(member);
	}
	while (count < MESSAGES_PER_ROUND && take_message(member, false))
		count++;
	return count > 0;
}

/* The services' state goes first, since what was sent meanwhile may build on it. */
static void go_online(struct vb_member *member)
{
	member->state = VB_MEMBER_ONLINE;
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->rejoined)
			service->rejoined(service);
	if (member->state != VB_MEMBER_ONLINE)
		return;
	vb_list_for_each(queued, &member->held, struct vb_queued_message, link)
		vb_mailbox_send(&member->mailbox, &queued->message);
	vb_message_queue_free(&member->held);
	member->held_count = 0;
	vb_calls_send_unsent(member);
	tell_of_room(member);
	vb_wake_all(&member->progress);
}

static void catch_up(struct vb_work *work)
{
	struct vb_member *member = vb_container_of(work, struct vb_member, catch_up);

	if (member->state == VB_MEMBER_ADMITTED && !holds_back_messages(member))
		go_online(member);
	while (!vb_list_empty(&member->arrived) && !holds_back_messages(member)) {
		struct vb_queued_message *queued = vb_container_of(vb_list_pop(&member->arrived),
								   struct vb_queued_message, link);

		deliver(member, &queued->message, false);
		vb_queued_message_free(queued);
	}
	if (member->id && !vb_timer_armed(&member->join_timer))
		vb_join_start(member);
}

static void stop_holding_back(struct vb_timer *timer)
{
	vb_work_defer(&vb_container_of(timer, struct vb_member, waking_timer)->catch_up);
}

static void expire_if_due(struct vb_timer *timer)
{
	if (!vb_timer_armed(timer) || vb_now() < timer->deadline)
		return;
	vb_timer_cancel(timer);
	timer->expired(timer);
}

/* A waiter can do without the loop's thread, which another device's last user may be ending. */
void vb_member_wait(struct vb_member *member)
{
	uint64_t until = vb_now() + LOOK_AGAIN_AFTER;

	if (vb_timer_armed(&member->join_timer))
		until = VB_MIN(until, member->join_timer.deadline);
	if (vb_wait_uninterruptibly(&member->progress, until) != -ETIMEDOUT)
		return;
	vb_member_read_ahead(member);
	expire_if_due(&member->join_timer);
	expire_if_due(&member->call_timer);
}

static int hold(struct vb_member *member, const struct vb_message *message)
{
	if (member->held_count == MOST_HELD)
		return -ENOBUFS;
	struct vb_queued_message *queued = vb_queued_message_new(message);

	if (!queued)
		return -ENOMEM;
	vb_list_append(&member->held, &queued->link);
	member->held_count++;
	vb_join_start(member);
	return 0;
}

int vb_member_send(struct vb_member *member, const struct vb_message *message)
{
	if (member->state != VB_MEMBER_ONLINE)
		return member->id ? hold(member, message) : -ENODEV;
	int err = vb_mailbox_send(&member->mailbox, message);

	member->unchecked++;
	/* Like those it had not read, a message to a hub that has just died is lost. */
	return err == -ECONNRESET ? 0 : err;
}

bool vb_member_has_room(struct vb_member *member)
{
	struct pollfd hub = { .fd = member->mailbox.watch.fd, .events = POLLOUT };

	if (member->state != VB_MEMBER_ONLINE || !vb_list_empty(&member->mailbox.backlog))
		return false;
	if (member->unchecked < SENDS_PER_CHECK)
		return true;
	vb_sys(SYS_ppoll, &hub, 1, &(struct timespec){ 0 }, NULL, 0);
	if (hub.revents == POLLOUT)
		member->unchecked = 0;
	else
		vb_watch_set(&member->mailbox.watch, EPOLLIN | EPOLLOUT);
	return !member->unchecked;
}

static void forget_membership(struct vb_member *member)
{
	vb_mailbox_close(&member->mailbox);
	vb_message_queue_free(&member->arrived);
	vb_message_queue_free(&member->held);
	vb_close(&member->claim);
	member->state = VB_MEMBER_OFFLINE;
	member->id = member->wire_port = member->held_count = 0;
	member->join_error = -ENODEV;
	vb_calls_fail_all(member, -ENODEV);
	vb_list_for_each_safe(service, &member->services, struct vb_fabric_service, link)
		if (service->forked)
			service->forked(service);
	vb_work_cancel(&member->catch_up);
	vb_timer_cancel(&member->join_timer);
	vb_timer_cancel(&member->call_timer);
	vb_timer_cancel(&member->waking_timer);
	vb_wake_all(&member->progress);
}

/* The threads that were waiting are not here. */
static void in_child(struct vb_fork_hook *hook)
{
	struct vb_member *member = vb_container_of(hook, struct vb_member, fork_hook);

	forget_membership(member);
	member->waking = 0;
	member->progress = (struct vb_condition){ 0 };
}

void vb_member_leave(struct vb_member *member)
{
	if (member->state == VB_MEMBER_ONLINE)
		vb_mailbox_flush(&member->mailbox);
	forget_membership(member);
	vb_join_close_socket(member);
}

void vb_member_init(struct vb_member *member)
{
	*member = (struct vb_member){ .mailbox.watch.ready = hub_ready,
				      .catch_up.run = catch_up,
				      .join_timer.expired = vb_join_timer_expired,
				      .call_timer.expired = vb_calls_timer_expired,
				      .waking_timer.expired = stop_holding_back,
				      .fork_hook.in_child = in_child,
				      .claim = -1,
				      .join_socket = -1 };
	vb_list_init(&member->services);
	vb_list_init(&member->arrived);
	vb_list_init(&member->held);
	vb_list_init(&member->calls);
	vb_list_init(&member->mailbox.backlog);
	vb_fork_hook_add(&member->fork_hook);
}

void vb_member_fini(struct vb_member *member)
{
	vb_member_leave(member);
	vb_fork_hook_remove(&member->fork_hook);
}
