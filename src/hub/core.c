/*
 * The core service: introductions between members. The hub keeps no record of them. When two
 * members ask for each other at once, both get the same two introductions in the same order, and
 * keep the first.
 */
#include <sys/socket.h>

#include "base/sys.h"
#include "hub/internal.h"
#include "link/shm.h"

static int send_introduction(struct vb_hub_client *to, const struct vb_hub_client *about,
			     uint16_t side, int socket, int memory)
{
	struct vb_introduction body = { .id = about->member.id,
					.side = side,
					.wire_port = memory < 0 ? about->hello.wire_port : 0 };
	struct vb_message message = {
		.service = VB_SERVICE_CORE,
		.type = VB_CORE_PEER,
		.body = &body,
		.len = sizeof(body),
		.fd_count = memory < 0 ? 1 : 2,
		.fds = { [VB_PEER_SOCKET] = socket, [VB_PEER_MEMORY] = memory }
	};

	return vb_hub_send(&to->member, &message);
}

static int introduce(struct vb_hub_client *asker, uint32_t id)
{
	struct vb_hub_member *member = vb_hub_find(id);
	int sockets[2], memory = -1;

	if (id < VB_RANGE_FIRST || id > VB_RANGE_LAST || member == &asker->member)
		return -EHOSTUNREACH;
	if (!member)
		return vb_hub_is_claimed(id) ? -EAGAIN : -EHOSTUNREACH;
	struct vb_hub_client *other = vb_hub_client_of(member);
	if (!asker->hello.wire_port || !other->hello.wire_port) {
		memory = vb_shm_create_memory();
		if (memory < 0)
			return memory;
	}
	int err = vb_shm_create_sockets(sockets);
	if (!err) {
		err = send_introduction(other, asker, 1, sockets[1], memory);
		if (!err)
			err = send_introduction(asker, other, 0, sockets[0], memory);
		vb_close(&sockets[0]);
		vb_close(&sockets[1]);
	}
	vb_close(&memory);
	return err == -ECONNRESET ? -EHOSTUNREACH : err;
}

static int receive(struct vb_hub_member *member, struct vb_message *message)
{
	struct vb_hub_client *client = vb_hub_client_of(member);
	const uint8_t *gid = vb_message_body(message, VB_GID_LEN);
	const uint16_t *port = vb_message_body(message, sizeof(*port));
	const uint32_t *id = vb_message_body(message, sizeof(*id));

	switch (message->type) {
	case VB_CORE_HAS_GID:
		return gid ? vb_hub_has_gid(gid) : -EINVAL;
	case VB_CORE_WIRE_PORT:
		if (!port)
			return -EINVAL;
		client->hello.wire_port = *port;
		return 0;
	case VB_CORE_INTRODUCE:
		return id ? introduce(client, *id) : -EINVAL;
	case VB_CORE_NETWORK:
		return vb_hub_network_request(client, message);
	default:
		return -EOPNOTSUPP;
	}
}

static void left(struct vb_hub_member *member)
{
	vb_hub_network_release(vb_hub_client_of(member));
}

const struct vb_hub_service vb_hub_core_service = { .receive = receive, .left = left };
