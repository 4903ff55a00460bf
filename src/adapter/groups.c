/* Multicast: the groups that this process is in, and a link to all groups by way of the hub. */
#include <string.h>

#include "adapter/parts.h"
#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/sys.h"

#define LARGEST_MTU 4096

struct group {
	struct vb_list node;
	struct vb_group_id id;
	int outside; /* what the device's open_group() gave, or -1 */
};

struct vb_groups {
	struct vb_adapter *adapter;
	struct vb_fabric_service service;
	struct vb_list joined;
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

static void group_free(struct group *group)
{
	vb_list_remove(&group->node);
	vb_close(&group->outside);
	vb_free(group);
}

static struct group *find(struct vb_groups *groups, const uint8_t mgid[VB_GID_LEN])
{
	vb_list_for_each(group, &groups->joined, struct group, node)
		if (memcmp(group->id.mgid, mgid, VB_GID_LEN) == 0)
			return group;
	return NULL;
}

/* A call, so that whatever is sent after the QP is attached reaches it. */
static int enter(struct vb_adapter *adapter, struct group *group)
{
	const struct vb_message message = message_about(&group->id, VB_MULTICAST_JOIN);

	if (adapter->ops->open_group) {
		group->outside = adapter->ops->open_group(adapter, group->id.mgid);
		if (group->outside < 0 && group->outside != -ENETUNREACH)
			return group->outside;
		vb_fd_hold(&group->outside);
	}
	return vb_member_call(&adapter->member, &message, NULL);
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
	vb_list_append(&adapter->groups->joined, &group->node);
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
	vb_list_for_each(group, &groups_of_service(service)->joined, struct group, node) {
		const struct vb_message message = message_about(&group->id, VB_MULTICAST_JOIN);

		vb_member_send(&groups_of_service(service)->adapter->member, &message);
	}
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_groups *groups = groups_of_service(service);

	vb_list_for_each_safe(group, &groups->joined, struct group, node)
		group_free(group);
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
	vb_list_init(&groups->joined);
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
