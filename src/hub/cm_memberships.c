/* An InfiniBand port leaves a multicast group when the last of its processes has, or has died. */
#include "hub/cm_internal.h"

#include "base/alloc.h"

#include <string.h>

struct hold {
	struct vb_cm_membership membership;
	struct vb_hub_cm_client *client;
	struct vb_list link;
};

static struct vb_list holds = VB_LIST_INIT(holds);

int vb_hub_cm_hold_membership(struct vb_hub_cm_client *client, const void *body)
{
	struct hold *hold =
		client->claim_count < VB_HUB_CM_MAX_CLAIMS ? vb_alloc(sizeof(*hold)) : NULL;

	if (!hold)
		return -ENOMEM;
	hold->membership = *(const struct vb_cm_membership *)body;
	hold->client = client;
	client->claim_count++;
	vb_list_append(&holds, &hold->link);
	return 0;
}

static bool is_held(const struct vb_cm_membership *membership)
{
	vb_list_for_each(hold, &holds, struct hold, link)
		if (!memcmp(hold->membership.leave, membership->leave, VB_MAD_LEN))
			return true;
	return false;
}

static void drop(struct hold *hold)
{
	struct vb_cm_datagram leave = { .peer = hold->membership.administrator, .qpn = VB_QPN_GSI };

	vb_list_remove(&hold->link);
	hold->client->claim_count--;
	memcpy(leave.mad, hold->membership.leave, VB_MAD_LEN);
	if (!is_held(&hold->membership))
		vb_hub_cm_send(vb_hub_cm_port(hold->client), hold->client, &leave);
	vb_free(hold);
}

int vb_hub_cm_drop_membership(struct vb_hub_cm_client *client, const void *body)
{
	const struct vb_cm_membership *membership = body;

	vb_list_for_each_safe(hold, &holds, struct hold, link)
		if (hold->client == client && hold->membership.handle == membership->handle)
			drop(hold);
	return 0;
}

void vb_hub_cm_drop_memberships(struct vb_hub_cm_client *client)
{
	vb_list_for_each_safe(hold, &holds, struct hold, link)
		if (hold->client == client)
			drop(hold);
}
