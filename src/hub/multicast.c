/* Multicast within the fabric: who is in which group, and a copy of each packet for them. */
#include <string.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/hash.h"
#include "hub/internal.h"
#include "verbs/verbs.h"
#include "wire/transport.h"

struct membership {
	struct vb_hash_node by_group;
	struct vb_list link;
	struct vb_hub_member *member;
	uint8_t mgid[VB_GID_LEN];
};

struct memberships {
	struct vb_list list;
	unsigned int count;
};

static struct vb_hash groups;

static uint64_t key_of(const uint8_t mgid[VB_GID_LEN])
{
	return vb_be64(mgid) * 31 + vb_be64(mgid + 8);
}

/* The group's membership after `previous`, or its first. */
static struct membership *next_in_group(const uint8_t *mgid, struct membership *previous)
{
	struct vb_hash_node *node = previous ? vb_hash_find_next(&previous->by_group)
					     : vb_hash_find(&groups, key_of(mgid));

	for (; node; node = vb_hash_find_next(node)) {
		struct membership *found = vb_container_of(node, struct membership, by_group);

		if (memcmp(found->mgid, mgid, VB_GID_LEN) == 0)
			return found;
	}
	return NULL;
}

static struct membership *find(const struct vb_hub_member *member, const uint8_t *mgid)
{
	struct membership *found = next_in_group(mgid, NULL);

	while (found && found->member != member)
		found = next_in_group(mgid, found);
	return found;
}

static int join(struct vb_hub_member *member, const uint8_t *mgid)
{
	struct memberships *own = member->state[VB_SERVICE_MULTICAST];

	if (find(member, mgid))
		return 0;
	if (!own) {
		own = member->state[VB_SERVICE_MULTICAST] = vb_alloc(sizeof(*own));
		if (!own)
			return -ENOMEM;
		vb_list_init(&own->list);
	}
	struct membership *added = own->count < VB_MAX_GROUPS ? vb_alloc(sizeof(*added)) : NULL;
	if (!added)
		return -ENOMEM;
	added->member = member;
	memcpy(added->mgid, mgid, VB_GID_LEN);
	vb_hash_insert(&groups, &added->by_group, key_of(mgid));
	vb_list_append(&own->list, &added->link);
	own->count++;
	return 0;
}

static int leave(struct membership *membership)
{
	if (!membership)
		return -ENOENT;
	struct memberships *own = membership->member->state[VB_SERVICE_MULTICAST];
	own->count--;
	vb_hash_remove(&groups, &membership->by_group);
	vb_list_remove(&membership->link);
	vb_free(membership);
	return 0;
}

static bool reaches(struct vb_hub_member *from, struct vb_hub_member *to, uint16_t mlid,
		    uint16_t pkey)
{
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i]->multicast_reaches &&
		    !vb_hub_services[i]->multicast_reaches(from, to, mlid, pkey))
			return false;
	return true;
}

/* The sender gets a copy too, as an adapter loops its own multicast back. */
static int spread(struct vb_hub_member *from, const struct vb_message *packet)
{
	const struct vb_group_id *group = packet->body;
	struct vb_ib_headers headers;
	const struct vb_message copy = { .service = VB_SERVICE_MULTICAST,
					 .type = VB_MULTICAST_PACKET,
					 .body = packet->body,
					 .len = packet->len };

	if (vb_ib_headers_decode(&headers, (const uint8_t *)(group + 1),
				 packet->len - sizeof(*group)) < 0 ||
	    (headers.opcode & VB_IB_SERVICE_MASK) != VB_IB_UD)
		return -EINVAL;
	for (struct membership *to = next_in_group(group->mgid, NULL); to;
	     to = next_in_group(group->mgid, to))
		if (reaches(from, to->member, (uint16_t)group->mlid, headers.pkey))
			vb_hub_send(to->member, &copy);
	return 0;
}

static int receive(struct vb_hub_member *member, struct vb_message *message)
{
	if (message->len < sizeof(struct vb_group_id))
		return -EINVAL;
	switch (message->type) {
	case VB_MULTICAST_JOIN:
		return join(member, message->body);
	case VB_MULTICAST_LEAVE:
		return leave(find(member, message->body));
	case VB_MULTICAST_PACKET:
		return spread(member, message);
	default:
		return -EOPNOTSUPP;
	}
}

static void left(struct vb_hub_member *member)
{
	struct memberships *own = member->state[VB_SERVICE_MULTICAST];

	if (!own)
		return;
	vb_list_for_each_safe(membership, &own->list, struct membership, link)
		leave(membership);
	vb_free(own);
}

const struct vb_hub_service vb_hub_multicast_service = { .receive = receive, .left = left };
