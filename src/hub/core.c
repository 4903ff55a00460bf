/*
 * The core service: introductions between members. The hub keeps no record of them. When two
 * members ask for each other at once, both get the same two introductions in the same order, and
 * keep the first.
 */
#include <string.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "hub/internal.h"
#include "link/shm.h"
#include "link/udp.h"

/* Those that were told that the fabric lacks a member or a GID, and remember it. */
static struct vb_list denied = VB_LIST_INIT(denied);

static int deny(struct vb_hub_client *client, int status)
{
	if (!vb_list_linked(&client->denied))
		vb_list_append(&denied, &client->denied);
	return status;
}

void vb_hub_announce_newcomer(void)
{
	const struct vb_message news = { .service = VB_SERVICE_CORE, .type = VB_CORE_NEWCOMER };

	vb_list_for_each_safe(client, &denied, struct vb_hub_client, denied)
		if (!vb_hub_send(&client->member, &news))
			vb_list_remove(&client->denied);
}

static bool use_wire(const struct vb_hub_client *a, const struct vb_hub_client *b)
{
	return a->hello.wire_port && b->hello.wire_port;
}

static int send_introduction(struct vb_hub_client *to, const struct vb_hub_client *about,
			     struct vb_introduction body, int socket, int memory)
{
	bool wire = use_wire(to, about);
	struct vb_message message = { .service = VB_SERVICE_CORE,
				      .type = VB_CORE_PEER,
				      .body = &body,
				      .len = sizeof(body),
				      .fd_count = 2,
				      .fds = { [VB_PEER_SOCKET] = socket,
					       [VB_PEER_MEMORY] =
						       wire ? about->wire_memory : memory } };

	body.id = about->member.id;
	body.wire_port = wire ? about->hello.wire_port : 0;
	return vb_hub_send(&to->member, &message);
}

static int introduce(struct vb_hub_client *asker, const struct vb_introduction *wish)
{
	const struct vb_introduction near = { 0, wish->own_shard, wish->peer_shard, 0 };
	const struct vb_introduction far = { 0, wish->peer_shard, wish->own_shard, 1 };
	uint32_t id = wish->id;
	struct vb_hub_member *member = vb_hub_find(id);
	int sockets[2], memory = -1;

	if (id < VB_RANGE_FIRST || id > VB_RANGE_LAST || member == &asker->member)
		return -EHOSTUNREACH;
	if (!member)
		return vb_hub_is_claimed(id) ? -EAGAIN : deny(asker, -EHOSTUNREACH);
	struct vb_hub_client *other = vb_hub_client_of(member);
	if (!use_wire(asker, other)) {
		memory = vb_shm_create_memory();
		if (memory < 0)
			return memory;
	} else if (!asker->has_wire_memory || !other->has_wire_memory) {
		return -EAGAIN; /* back from an earlier hub, and about to tell us */
	}
	int err = vb_shm_create_sockets(sockets);
	if (!err) {
		err = send_introduction(other, asker, far, sockets[1], memory);
		if (!err)
			err = send_introduction(asker, other, near, sockets[0], memory);
		vb_close(&sockets[0]);
		vb_close(&sockets[1]);
	}
	vb_close(&memory);
	return err == -ECONNRESET ? deny(asker, -EHOSTUNREACH) : err;
}

static int give_wire_memory(struct vb_hub_member *member)
{
	int memory = vb_udp_create_memory();

	if (memory < 0)
		return memory;
	vb_hub_reply(member, &(struct vb_message){ .fd_count = 1, .fds = { memory } });
	vb_close(&memory);
	return 0;
}

static void forget_wire_memory(struct vb_hub_client *client)
{
	if (client->has_wire_memory)
		vb_close(&client->wire_memory);
	client->has_wire_memory = false;
}

static int take_wire_port(struct vb_hub_client *client, struct vb_message *message)
{
	const uint16_t *port = vb_message_body(message, sizeof(*port));

	if (!port)
		return -EINVAL;
	if (message->fd_count != 1)
		return -EMFILE;
	forget_wire_memory(client);
	client->hello.wire_port = *port;
	client->wire_memory = vb_message_take_fd(message, 0);
	client->has_wire_memory = true;
	return 0;
}

static int take_gids(struct vb_hello *hello, const struct vb_message *message)
{
	if (message->len > sizeof(hello->gids) || message->len % VB_GID_LEN)
		return -EINVAL;
	vb_hub_remove_gids(hello);
	hello->gid_count = (uint32_t)(message->len / VB_GID_LEN);
	if (message->len)
		memcpy(hello->gids, message->body, message->len);
	vb_hub_add_gids(hello);
	vb_hub_announce_newcomer();
	return 0;
}

static int receive(struct vb_hub_member *member, struct vb_message *message)
{
	struct vb_hub_client *client = vb_hub_client_of(member);
	const uint8_t *gid = vb_message_body(message, VB_GID_LEN);
	const struct vb_introduction *wish = vb_message_body(message, sizeof(*wish));

	switch (message->type) {
	case VB_CORE_HAS_GID:
		if (!gid)
			return -EINVAL;
		return vb_hub_has_gid(gid) ? 1 : deny(client, 0);
	case VB_CORE_GIDS:
		return take_gids(&client->hello, message);
	case VB_CORE_WIRE_MEMORY:
		return give_wire_memory(member);
	case VB_CORE_WIRE_PORT:
		return take_wire_port(client, message);
	case VB_CORE_INTRODUCE:
		return wish ? introduce(client, wish) : -EINVAL;
	case VB_CORE_NETWORK:
		return vb_hub_network_request(client, message);
	default:
		return -EOPNOTSUPP;
	}
}

static void left(struct vb_hub_member *member)
{
	vb_list_remove(&vb_hub_client_of(member)->denied);
	forget_wire_memory(vb_hub_client_of(member));
	vb_hub_network_release(vb_hub_client_of(member));
}

const struct vb_hub_service vb_hub_core_service = { .receive = receive, .left = left };
