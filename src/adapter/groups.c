/* Multicast: the groups that this process is in, and a link to all groups by way of the hub. */
#include <string.h>

#include "adapter/parts.h"
#include "base/alloc.h"
#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/sys.h"

#define LARGEST_MTU 4096

struct group {
	struct vb_hash_node node;
	struct vb_groups *groups;
	struct vb_group_id id;
	struct vb_hub_call joining;
	int outside; /* what the device's open_group() gave, or -1 */
};

struct vb_groups {
	struct vb_adapter *adapter;
	struct vb_fabric_service service;
	struct vb_hash joined;
	uint32_t unconfirmed; /* joins that the hub has yet to answer */
	struct vb_list fences;
	struct vb_link link;
	struct {
		struct vb_group_id to;
		uint8_t packet[LARGEST_MTU + VB_LINK_MAX_HEADERS];
	} outgoing;
};

static struct vb_groups *groups_of_link(struct vb_link *link)
{
	return vb_container_of(link, struct vb_groups, link);
}

static struct vb_groups *groups_of_service(struct vb_fabric_service *service)
{
	return vb_container_of(service, struct vb_groups, service);
}

static struct vb_message message_about(const struct vb_group_id *id, enum vb_multicast_type type)
{
	return (struct vb_message){
		.service = VB_SERVICE_MULTICAST, .type = type, .body = id, .len = sizeof(*id)
	};
}

static uint8_t *reserve(struct vb_link *link, const struct vb_route *route, size_t len)
{
	struct vb_groups *groups = groups_of_link(link);

	memcpy(groups->outgoing.to.mgid, route->path.dgid, VB_GID_LEN);
	groups->outgoing.to.mlid = route->path.dlid;
	return groups->outgoing.packet;
}

/* A datagram that the hub has no room for is lost. */
static void commit(struct vb_link *link, size_t len)
{
	struct vb_message message =
		message_about(&groups_of_link(link)->outgoing.to, VB_MULTICAST_PACKET);

	message.len += len;
	vb_member_send(&groups_of_link(link)->adapter->member, &message);
}

/* Each packet went as it was committed. */
static void flush(struct vb_link *link)
{
}

static const struct vb_link_ops link_ops = { .reserve = reserve, .commit = commit, .flush = flush };

struct vb_link *vb_groups_link(struct vb_groups *groups)
{
	return &groups->link;
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	struct vb_link_sink *sink = &groups_of_service(service)->adapter->port.sink;
	size_t skip = sizeof(struct vb_group_id);

	if (message->type == VB_MULTICAST_PACKET && message->len > skip)
		sink->receive(sink,
			      &(struct vb_packet){ .data = (const uint8_t *)message->body + skip,
						   .len = message->len - skip });
}

static void count_answer(struct vb_groups *groups, int status)
{
	groups->unconfirmed--;
	vb_list_for_each_safe(fence, &groups->fences, struct vb_fence, node) {
		if (status)
			fence->status = status;
		if (groups->unconfirmed)
			continue;
		vb_list_remove(&fence->node);
		vb_work_defer(&fence->passed);
	}
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	count_answer(vb_container_of(call, struct group, joining)->groups, reply->status);
}

bool vb_groups_fence(struct vb_device *device, struct vb_fence *fence)
{
	struct vb_groups *groups = vb_adapter_of(device)->groups;

	if (groups->unconfirmed)
		vb_list_append(&groups->fences, &fence->node);
	return groups->unconfirmed;
}

static struct group *group_at(struct vb_hash_node *node)
{
	return vb_container_of(node, struct group, node);
}

static void group_free(struct group *group)
{
	if (vb_hub_call_is_pending(&group->joining))
		count_answer(group->groups, 0);
	vb_hub_call_cancel(&group->joining);
	vb_hash_remove(&group->groups->joined, &group->node);
	vb_close(&group->outside);
	vb_free(group);
}

static uint64_t key_of(const uint8_t mgid[VB_GID_LEN])
{
	return vb_be64(mgid) * 31 + vb_be64(mgid + 8);
}

static struct group *find(struct vb_groups *groups, const uint8_t mgid[VB_GID_LEN])
{
	for (struct vb_hash_node *node = vb_hash_find(&groups->joined, key_of(mgid)); node;
	     node = vb_hash_find_next(node))
		if (memcmp(group_at(node)->id.mgid, mgid, VB_GID_LEN) == 0)
			return group_at(node);
	return NULL;
}

/* A call, so that a fence can tell when whatever is sent to the group will reach us. */
static int enter(struct vb_adapter *adapter, struct group *group)
{
	if (adapter->ops->open_group) {
		group->outside = adapter->ops->open_group(adapter, group->id.mgid);
		if (group->outside < 0 && group->outside != -ENETUNREACH)
			return group->outside;
		vb_fd_hold(&group->outside);
	}
	group->joining.request = message_about(&group->id, VB_MULTICAST_JOIN);
	group->joining.done = hub_answered;

	int err = vb_member_ask(&adapter->member, &group->joining);

	adapter->groups->unconfirmed += !err;
	return err;
}

int vb_groups_join(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid)
{
	struct vb_adapter *adapter = vb_adapter_of_port(port);
	struct group *group = vb_alloc(sizeof(*group));

	if (!group)
		return -ENOMEM;
	memcpy(group->id.mgid, mgid, VB_GID_LEN);
	group->id.mlid = mlid;
	group->outside = -1;
	group->groups = adapter->groups;
	vb_hash_insert(&adapter->groups->joined, &group->node, key_of(mgid));
	int err = enter(adapter, group);
	if (err)
		group_free(group);
	return err;
}

void vb_groups_leave(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid)
{
	struct vb_groups *groups = vb_adapter_of_port(port)->groups;
	struct group *group = find(groups, mgid);

	if (!group)
		return;
	const struct vb_group_id id = group->id;
	const struct vb_message message = message_about(&id, VB_MULTICAST_LEAVE);

	group_free(group);
	/* The same GID may have been joined under another LID too. */
	if (!find(groups, mgid))
		vb_member_send(&groups->adapter->member, &message);
}

static void rejoined(struct vb_fabric_service *service)
{
	struct vb_groups *groups = groups_of_service(service);

	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&groups->joined, node));) {
		const struct vb_message message =
			message_about(&group_at(node)->id, VB_MULTICAST_JOIN);

		vb_member_send(&groups->adapter->member, &message);
	}
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_groups *groups = groups_of_service(service);

	for (struct vb_hash_node *node = vb_hash_next(&groups->joined, NULL), *next; node;
	     node = next) {
		next = vb_hash_next(&groups->joined, node);
		group_free(group_at(node));
	}
	vb_hash_clear(&groups->joined);
	vb_link_init(&groups->link, &link_ops);
}

int vb_groups_create(struct vb_adapter *adapter)
{
	struct vb_groups *groups = vb_alloc(sizeof(*groups));

	if (!groups)
		return -ENOMEM;
	groups->adapter = adapter;
	groups->service = (struct vb_fabric_service){ .id = VB_SERVICE_MULTICAST,
						      .receive = receive,
						      .rejoined = rejoined,
						      .forked = forked };
	vb_list_init(&groups->fences);
	vb_link_init(&groups->link, &link_ops);
	vb_member_add_service(&adapter->member, &groups->service);
	adapter->groups = groups;
	return 0;
}

void vb_groups_destroy(struct vb_groups *groups)
{
	vb_member_remove_service(&groups->service);
	vb_free(groups);
}
