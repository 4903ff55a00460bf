/* An InfiniBand port leaves a multicast group when the last of its processes has, or has died. */
#include "hub/cm_internal.h"

#include "base/bytes.h"

#include <string.h>

struct hold {
	struct vb_cm_membership membership;
	struct vb_hub_cm_client *client;
	struct vb_hash_node by_group;
	struct vb_list link;
};

static struct vb_hash holds;

static uint64_t group_key(const struct vb_cm_membership *membership)
{
	uint64_t key = 0;

	for (size_t at = 0; at < VB_MAD_LEN; at += sizeof(key))
		key = key * 31 + vb_be64(membership->leave + at);
	return key;
}

/* A hold on the same group: this client's with the same handle, or without a client, anybody's. */
static struct hold *find(const struct vb_hub_cm_client *client,
			 const struct vb_cm_membership *membership)
{
	for (struct vb_hash_node *node = vb_hash_find(&holds, group_key(membership)); node;
	     node = vb_hash_find_next(node)) {
		struct hold *hold = vb_container_of(node, struct hold, by_group);

		if (client &&
		    (hold->client != client || hold->membership.handle != membership->handle))
			continue;
		if (!memcmp(hold->membership.leave, membership->leave, VB_MAD_LEN))
			return hold;
	}
	return NULL;
}

/* A call that met the last hub's death comes twice: repeated, and then renewed. */
int vb_hub_cm_hold_membership(struct vb_hub_cm_client *client, const void *body)
{
	struct hold *hold;

	if (find(client, body))
		return 0;
	hold = vb_hub_cm_new_claim(client, sizeof(*hold));
	if (!hold)
		return -ENOMEM;
	hold->membership = *(const struct vb_cm_membership *)body;
	hold->client = client;
	vb_hash_insert(&holds, &hold->by_group, group_key(body));
	vb_list_append(&client->memberships, &hold->link);
	return 0;
}

static void drop(struct hold *hold)
{
	struct vb_cm_datagram leave = { .peer = hold->membership.administrator, .qpn = VB_QPN_GSI };

	vb_list_remove(&hold->link);
	vb_hash_remove(&holds, &hold->by_group);
	memcpy(leave.mad, hold->membership.leave, VB_MAD_LEN);
	if (!find(NULL, &hold->membership))
		vb_hub_cm_send(vb_hub_cm_port(hold->client), hold->client, &leave);
	vb_hub_cm_free_claim(hold->client, hold);
}

int vb_hub_cm_drop_membership(struct vb_hub_cm_client *client, const void *body)
{
	struct hold *hold = find(client, body);

	if (hold)
		drop(hold);
	return 0;
}

void vb_hub_cm_drop_memberships(struct vb_hub_cm_client *client)
{
	vb_list_for_each_safe(hold, &client->memberships, struct hold, link)
		drop(hold);
}
