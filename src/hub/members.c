/* The hub's connections: giving each an ID, and handing its messages to the services. */
#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/timer.h"
#include "hub/internal.h"

#define MESSAGES_PER_ROUND 32
#define MOST_IN_SOCKET 1024
#define DEEPEST_CATCH_UP 4
#define LONGEST_RECOVERY VB_SECOND
/* What a returning member needs after its hello to tell the services its state. */
#define TIME_TO_REGISTER (100 * VB_MILLISECOND)

const struct vb_hub_service *const vb_hub_services[VB_SERVICE_COUNT] = {
	[VB_SERVICE_CORE] = &vb_hub_core_service,
	[VB_SERVICE_MULTICAST] = &vb_hub_multicast_service,
	[VB_SERVICE_CM] = &vb_hub_cm_service,
	[VB_SERVICE_SUBNET] = &vb_hub_subnet_service,
};

struct vb_list vb_hub_members = VB_LIST_INIT(vb_hub_members);

static struct {
	struct vb_hub_member *by_id[VB_MEMBER_LAST + 1];
	uint32_t last_range;
	uint8_t slot_turns[VB_PORT_SLOTS];
	uint64_t first_hello, registering_until;
	bool all_back;
	unsigned int catch_up_depth;
} members;

struct vb_hub_member *vb_hub_find(uint32_t id)
{
	return id <= VB_MEMBER_LAST ? members.by_id[id] : NULL;
}

static bool is_somebody_missing(void)
{
	for (uint32_t id = VB_RANGE_FIRST; id <= VB_RANGE_LAST; id++)
		if (!members.by_id[id] && vb_hub_is_claimed(id))
			return true;
	return false;
}

bool vb_hub_is_recovering(void)
{
	uint64_t now = vb_now();

	if (now < members.registering_until)
		return true;
	members.all_back = members.all_back || now - members.first_hello > LONGEST_RECOVERY ||
			   !is_somebody_missing();
	return !members.all_back;
}

int vb_hub_send(struct vb_hub_member *member, const struct vb_message *message)
{
	return vb_mailbox_send(&vb_hub_client_of(member)->mailbox, message);
}

void vb_hub_reply(struct vb_hub_member *member, const struct vb_message *reply)
{
	struct vb_hub_client *client = vb_hub_client_of(member);
	struct vb_message message = *reply;

	if (!client->open_call)
		return;
	message.is_reply = true;
	message.call = client->open_call;
	client->open_call = 0;
	int err = vb_hub_send(member, &message);
	if (err) {
		message = (struct vb_message){ .is_reply = true,
					       .call = message.call,
					       .status = err };
		vb_hub_send(member, &message);
	}
}

/* In turn, from a random start, so that packets for the dead do not reach the living. */
static int free_range(void)
{
	if (!members.last_range)
		members.last_range = VB_RANGE_FIRST + vb_random32() % VB_RANGE_LAST;
	for (int i = 0; i < VB_RANGE_LAST; i++) {
		members.last_range = members.last_range % VB_RANGE_LAST + 1;
		if (!vb_hub_is_claimed(members.last_range))
			return (int)members.last_range;
	}
	for (uint32_t id = VB_RANGE_LAST + 1; id <= VB_MEMBER_LAST; id++)
		if (!vb_hub_is_claimed(id))
			return (int)id;
	return -EUSERS;
}

static bool slot_is_free(uint32_t slot)
{
	for (uint32_t id = slot; id <= VB_RANGE_LAST; id += VB_PORT_SLOTS)
		if (vb_hub_is_claimed(id))
			return false;
	return true;
}

/* The lowest slot, since port 4791 needs a socket for each one up to the highest in use. */
static int free_range_on_network(void)
{
	for (uint32_t slot = 1; slot < VB_PORT_SLOTS - 1; slot++)
		if (slot_is_free(slot))
			return (int)(slot + VB_PORT_SLOTS * (members.slot_turns[slot]++ % 4));
	return -EUSERS;
}

static int choose_id(const struct vb_hello *hello)
{
	if (hello->id)
		return vb_hub_find(hello->id) ? -EAGAIN : (int)hello->id;
	return hello->uses_network ? free_range_on_network() : free_range();
}

static int greet(struct vb_hub_client *client, const struct vb_message *message)
{
	const struct vb_hello *hello = vb_message_body(message, sizeof(*hello));

	if (message->service != VB_SERVICE_CORE || message->type != VB_CORE_HELLO)
		return -EPROTO;
	if (!vb_hub_accepts_proof(message->fd_count ? message->fds[0] : -1))
		return -EACCES;
	if (!hello || memcmp(hello->build_id, vb_build_id, sizeof(hello->build_id)) != 0)
		return -EPROTONOSUPPORT;
	if (hello->id > VB_MEMBER_LAST || hello->gid_count > VB_MAX_ADDRESSES)
		return -EINVAL;
	int id = choose_id(hello);
	if (id < 0)
		return id;
	if (!members.first_hello)
		members.first_hello = vb_now();
	if (hello->id)
		members.registering_until = vb_now() + TIME_TO_REGISTER;
	client->hello = *hello;
	vb_hub_add_gids(&client->hello);
	client->member.id = (uint16_t)id;
	members.by_id[id] = &client->member;
	vb_list_append(&vb_hub_members, &client->member.link);
	vb_hub_announce_newcomer();
	vb_hub_reply(&client->member, &(struct vb_message){ .status = id,
							    .fd_count = 1,
							    .fds = { vb_hub_join_socket() } });
	return 0;
}

static void dispatch(struct vb_hub_client *client, struct vb_message *message)
{
	client->open_call = message->call;
	client->is_dispatching = true;
	int status = client->member.id
			     ? vb_hub_services[message->service]->receive(&client->member, message)
			     : greet(client, message);
	vb_hub_reply(&client->member, &(struct vb_message){ .status = status });
	client->is_dispatching = false;
	vb_message_close_fds(message);
}

static void dismiss(struct vb_hub_client *client)
{
	if (client->member.id) {
		members.by_id[client->member.id] = NULL;
		vb_list_remove(&client->member.link);
		vb_hub_remove_gids(&client->hello);
		for (int i = 0; i < VB_SERVICE_COUNT; i++)
			if (vb_hub_services[i]->left)
				vb_hub_services[i]->left(&client->member);
	}
	vb_mailbox_close(&client->mailbox);
	vb_free(client);
	vb_hub_count_client(-1);
}

/* Returns whether there was anything to read. */
static bool serve(struct vb_hub_client *client, int most)
{
	struct vb_message_buffer buffer;

	for (int i = 0; i < most; i++) {
		struct vb_message message;
		int err = vb_message_read(client->mailbox.watch.fd, &message, &buffer);

		if (err == -EAGAIN)
			return i > 0;
		if (err) {
			dismiss(client);
			break;
		}
		dispatch(client, &message);
	}
	return true;
}

static bool client_ready(struct vb_watch *watch, uint32_t events)
{
	struct vb_hub_client *client = vb_container_of(watch, struct vb_hub_client, mailbox.watch);

	if (events & EPOLLOUT)
		vb_mailbox_flush(&client->mailbox);
	return serve(client, MESSAGES_PER_ROUND);
}

bool vb_hub_catch_up_with(struct vb_hub_member *holder)
{
	struct vb_hub_client *client = vb_hub_client_of(holder);

	if (client->is_dispatching || members.catch_up_depth == DEEPEST_CATCH_UP)
		return false;
	members.catch_up_depth++;
	bool any = serve(client, MOST_IN_SOCKET);

	members.catch_up_depth--;
	return any;
}

void vb_hub_admit(int fd)
{
	struct vb_hub_client *client = vb_alloc(sizeof(*client));

	if (!client) {
		vb_close(&fd);
		return;
	}
	client->mailbox.watch.ready = client_ready;
	if (vb_mailbox_open(&client->mailbox, fd))
		vb_free(client);
	else
		vb_hub_count_client(1);
}

bool vb_hub_member_uses_network(const struct vb_hub_member *member)
{
	return vb_hub_client_of(member)->hello.uses_network;
}
