/* The CM service's clients and their messages. */
#include "hub/cm_internal.h"

#include "base/alloc.h"
#include "base/loop.h"
#include "base/sys.h"

#include <linux/fcntl.h>
#include <string.h>

#define MAX_CLAIMS 65536

void *vb_hub_cm_new_claim(struct vb_hub_cm_client *client, size_t size)
{
	void *claim = client->claim_count < MAX_CLAIMS ? vb_alloc(size) : NULL;

	client->claim_count += claim != NULL;
	return claim;
}

void vb_hub_cm_free_claim(struct vb_hub_cm_client *client, void *claim)
{
	client->claim_count--;
	vb_free(claim);
}

int vb_hub_cm_take_datagram(struct vb_hub_cm_client *client, const void *body)
{
	vb_hub_cm_send(vb_hub_cm_port(client), client, body);
	/* The subnet defers deliveries, and the client's next message must not overtake this. */
	vb_work_run(false);
	return 0;
}

static const struct handler {
	int (*take)(struct vb_hub_cm_client *client, const void *body);
	size_t body_len;
} handlers[VB_CM_HUB_TYPE_COUNT] = {
	[VB_CM_HUB_DATAGRAM] = { vb_hub_cm_take_datagram, sizeof(struct vb_cm_datagram) },
	[VB_CM_HUB_CLAIM_AGENT] = { vb_hub_cm_claim_agent, sizeof(struct vb_cm_agent_claim) },
	[VB_CM_HUB_RELEASE_AGENT] = { vb_hub_cm_release_agent, sizeof(struct vb_cm_agent_claim) },
	[VB_CM_HUB_BIND] = { vb_hub_cm_bind, sizeof(struct vb_cm_binding) },
	[VB_CM_HUB_RENEW] = { vb_hub_cm_renew, sizeof(struct vb_cm_binding) },
	[VB_CM_HUB_KEEP_PORTS] = { vb_hub_cm_keep_ports, sizeof(struct vb_cm_set) },
	[VB_CM_HUB_BATCH_BEGINS] = { vb_hub_cm_batch_begins, 0 },
	[VB_CM_HUB_BATCH_ENDS] = { vb_hub_cm_batch_ends, 0 },
	[VB_CM_HUB_UNBIND] = { vb_hub_cm_unbind, sizeof(struct vb_cm_binding) },
	[VB_CM_HUB_LEND_PORTS] = { vb_hub_cm_lend_ports, sizeof(struct vb_cm_set) },
	[VB_CM_HUB_LOOK_FOR] = { vb_hub_cm_look_for, sizeof(struct vb_cm_set) },
	[VB_CM_HUB_LOCATE] = { vb_hub_cm_locate, sizeof(struct vb_cm_target) },
	[VB_CM_HUB_HOLD_MEMBERSHIP] = { vb_hub_cm_hold_membership,
					sizeof(struct vb_cm_membership) },
	[VB_CM_HUB_DROP_MEMBERSHIP] = { vb_hub_cm_drop_membership,
					sizeof(struct vb_cm_membership) },
};

/* A call that is repeated to a restarted hub comes before the hello. */
static struct vb_hub_cm_client *client_for(struct vb_hub_member *member)
{
	struct vb_hub_cm_client *client = vb_hub_cm_client(member);

	if (client)
		return client;
	client = vb_alloc(sizeof(*client));
	if (!client)
		return NULL;
	client->member = member;
	client->table_fd = -1;
	vb_list_init(&client->bindings);
	vb_list_init(&client->agents);
	vb_list_init(&client->memberships);
	member->state[VB_SERVICE_CM] = client;
	return client;
}

static int take_hello(struct vb_hub_cm_client *client, struct vb_message *hello)
{
	const struct vb_cm_hello *body = vb_message_body(hello, sizeof(*body));

	if (!body)
		return -EINVAL;
	client->hello = *body;
	client->next_in_batch = body->batch_offset;
	vb_close(&client->table_fd);
	client->table_fd = vb_message_take_fd(hello, 0);
	/* Only memory files have seals, and reading one cannot block. */
	if (client->table_fd >= 0 && vb_sys(SYS_fcntl, client->table_fd, F_GET_SEALS) < 0)
		vb_close(&client->table_fd);
	return 0;
}

static int receive(struct vb_hub_member *member, struct vb_message *message)
{
	struct vb_hub_cm_client *client = client_for(member);

	if (!client)
		return -ENOMEM;
	if (message->type == VB_CM_HUB_HELLO)
		return take_hello(client, message);
	if (message->type == VB_CM_HUB_PROBE && message->len == sizeof(uint16_t))
		return vb_hub_cm_is_listening(*(const uint16_t *)message->body);
	if (message->type >= VB_CM_HUB_TYPE_COUNT || !handlers[message->type].take ||
	    message->len != handlers[message->type].body_len)
		return -EINVAL;
	return handlers[message->type].take(client, message->body);
}

static void left(struct vb_hub_member *member)
{
	struct vb_hub_cm_client *client = vb_hub_cm_client(member);

	if (!client)
		return;
	vb_timer_cancel(&client->batch_timer);
	vb_hub_cm_unbind_all(client);
	vb_hub_cm_release_agents(client);
	vb_hub_cm_drop_memberships(client);
	if (client->table_fd >= 0)
		vb_hub_cm_tear_down(client);
	vb_close(&client->table_fd);
	member->state[VB_SERVICE_CM] = NULL;
	vb_free(client);
}

static void from_network(const uint8_t source_gid[VB_GID_LEN], const uint8_t dest_gid[VB_GID_LEN],
			 const uint8_t *mad, size_t len)
{
	struct vb_mad_addr to = { .hop_limit = UINT8_MAX };
	struct vb_mad_addr from;

	if (len != VB_MAD_LEN)
		return;
	memcpy(to.local_gid, source_gid, VB_GID_LEN);
	memcpy(to.gid, dest_gid, VB_GID_LEN);
	from = vb_cm_sender_of(&to);
	vb_hub_mad_deliver(0, VB_QPN_GSI, &from, mad);
}

const struct vb_hub_service vb_hub_cm_service = { .receive = receive,
						  .left = left,
						  .busy = vb_hub_cm_owes_teardowns,
						  .from_network = from_network };
