/* Calls to the hub: requests with completions, and waiting for one. */
#include <fcntl.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/sys.h"
#include "fabric/internal.h"

#define MOST_TRIES 3
/* A caller may never wake, as when a signal handler has taken its thread into exit. */
#define TIME_TO_WAKE VB_SECOND

static struct vb_hub_call *oldest(const struct vb_member *member)
{
	return vb_list_first(&member->calls, struct vb_hub_call, link);
}

void vb_hub_call_cancel(struct vb_hub_call *call)
{
	if (!vb_hub_call_is_pending(call))
		return;
	vb_list_remove(&call->link);
	vb_message_close_fds(&call->request);
}

static void complete(struct vb_member *member, struct vb_hub_call *call, struct vb_message *reply)
{
	vb_hub_call_cancel(call);
	call->done(call, reply);
	vb_wake_all(&member->progress);
}

static void fail(struct vb_member *member, struct vb_hub_call *call, int err)
{
	complete(member, call, &(struct vb_message){ .is_reply = true, .status = err });
}

void vb_calls_take_reply(struct vb_member *member, struct vb_message *reply)
{
	vb_list_for_each(call, &member->calls, struct vb_hub_call, link) {
		if (call->request.call == reply->call) {
			complete(member, call, reply);
			return;
		}
	}
}

void vb_calls_fail_all(struct vb_member *member, int err)
{
	while (oldest(member))
		fail(member, oldest(member), err);
}

void vb_calls_timer_expired(struct vb_timer *timer)
{
	struct vb_member *member = vb_container_of(timer, struct vb_member, call_timer);

	vb_member_read_ahead(member); /* it may be this process that was stopped */
	while (oldest(member) && oldest(member)->deadline <= vb_now())
		fail(member, oldest(member), -ETIMEDOUT);
	if (oldest(member))
		vb_timer_at(timer, oldest(member)->deadline);
}

/* A call may be what kills each hub. */
void vb_calls_hub_lost(struct vb_member *member)
{
	vb_list_for_each_safe(call, &member->calls, struct vb_hub_call, link) {
		call->sent = false;
		if (call->tries == MOST_TRIES)
			fail(member, call, -ECONNRESET);
	}
}

static int transmit(struct vb_member *member, struct vb_hub_call *call)
{
	call->sent = true;
	call->tries++;
	return vb_member_send(member, &call->request);
}

void vb_calls_send_unsent(struct vb_member *member)
{
	vb_list_for_each_safe(call, &member->calls, struct vb_hub_call, link) {
		int err = call->sent ? 0 : transmit(member, call);

		if (err)
			fail(member, call, err);
	}
}

/* For sending them again; the owner's may have moved or gone by then. */
static int duplicate_fds(struct vb_message *request)
{
	unsigned int count = request->fd_count;

	for (request->fd_count = 0; request->fd_count < count; request->fd_count++) {
		int *fd = &request->fds[request->fd_count];

		*fd = (int)vb_sys(SYS_fcntl, *fd, F_DUPFD_CLOEXEC, 0);
		if (*fd < 0)
			return *fd;
		vb_fd_hold(fd);
	}
	return 0;
}

int vb_member_ask(struct vb_member *member, struct vb_hub_call *call)
{
	if (!member->id)
		return -ENODEV;
	vb_join_start(member);
	member->last_call = member->last_call % UINT32_MAX + 1;
	call->request.call = member->last_call;
	call->deadline = vb_now() + VB_HUB_PATIENCE;
	call->tries = 0;
	call->sent = false;

	int err = member->state == VB_MEMBER_OFFLINE ? member->join_error : 0;

	if (err)
		return err;
	err = duplicate_fds(&call->request);
	if (!err && member->state == VB_MEMBER_ONLINE)
		err = transmit(member, call);
	if (err) {
		vb_message_close_fds(&call->request);
		return err;
	}
	vb_list_append(&member->calls, &call->link);
	if (!vb_timer_armed(&member->call_timer))
		vb_timer_at(&member->call_timer, call->deadline);
	return 0;
}

struct awaited_call {
	struct vb_hub_call call;
	struct vb_member *member;
	struct vb_fabric_reply *reply;
	int status;
	int fds[VB_HUB_MAX_FDS];
};

static void hand_to_waiter(struct vb_hub_call *call, struct vb_message *message)
{
	struct awaited_call *awaited = vb_container_of(call, struct awaited_call, call);
	struct vb_fabric_reply *reply = awaited->reply;
	struct vb_member *member = awaited->member;

	awaited->status = message->status;
	member->waking++;
	if (!vb_timer_armed(&member->waking_timer))
		vb_timer_after(&member->waking_timer, TIME_TO_WAKE);
	if (!reply)
		return;
	if (message->len > reply->capacity) {
		awaited->status = -EMSGSIZE;
		return;
	}
	reply->len = message->len;
	if (message->len)
		memcpy(reply->body, message->body, message->len);
	for (unsigned int i = 0; i < message->fd_count; i++) {
		awaited->fds[i] = vb_message_take_fd(message, i);
		vb_fd_hold(&awaited->fds[i]);
	}
}

int vb_member_call(struct vb_member *member, const struct vb_message *request,
		   struct vb_fabric_reply *reply)
{
	struct awaited_call awaited = { .call = { .request = *request, .done = hand_to_waiter },
					.member = member,
					.reply = reply };

	memset(awaited.fds, -1, sizeof(awaited.fds));
	if (reply) {
		reply->len = 0;
		memset(reply->fds, -1, sizeof(reply->fds));
	}
	int err = vb_member_join(member);

	if (err > 0)
		err = vb_member_ask(member, &awaited.call);
	if (err)
		return err;
	while (vb_hub_call_is_pending(&awaited.call))
		vb_member_wait(member);
	if (!--member->waking)
		vb_timer_cancel(&member->waking_timer);
	vb_work_defer(&member->catch_up);
	for (unsigned int i = 0; reply && i < VB_HUB_MAX_FDS; i++)
		if (awaited.fds[i] >= 0 && vb_fd_drop(&awaited.fds[i]))
			reply->fds[i] = awaited.fds[i];
	return awaited.status;
}

bool vb_member_settle(struct vb_member *member, uint64_t deadline)
{
	uint32_t last = member->last_call;
	bool any = oldest(member);

	while (oldest(member) && (int32_t)(oldest(member)->request.call - last) <= 0 &&
	       vb_now() < deadline)
		vb_member_wait(member);
	return any;
}
