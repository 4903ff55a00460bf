/* A request's attributes, and the messages that answer it. */
#ifndef VB_NETLINK_REPLY_H
#define VB_NETLINK_REPLY_H

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#include "verbs/device.h"

/* All the messages of a reply, one after another. Set `request` and `port_id`; zero the rest. */
struct vb_netlink_reply {
	const struct nlmsghdr *request;
	uint32_t port_id;
	uint8_t *bytes; /* from vb_alloc */
	size_t length, capacity;
	bool is_short; /* of memory */
};

static inline bool vb_is_dump(const struct vb_netlink_reply *reply)
{
	return (reply->request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
}

/* False if the request has no such attribute. */
bool vb_request_u32(const struct vb_netlink_reply *reply, uint16_t type, uint32_t *value);

/* Each `begin` returns what its `end` needs. */
size_t vb_netlink_message_begin(struct vb_netlink_reply *reply);
void vb_netlink_message_end(struct vb_netlink_reply *reply, size_t begun);
size_t vb_nest_begin(struct vb_netlink_reply *reply, uint16_t type);
void vb_nest_end(struct vb_netlink_reply *reply, size_t begun);
/* The last message, if the request calls for one. */
void vb_netlink_reply_end(struct vb_netlink_reply *reply, int err);

void vb_attribute(struct vb_netlink_reply *reply, uint16_t type, const void *value, size_t size);
void vb_attribute_text(struct vb_netlink_reply *reply, uint16_t type, const char *text);

#define VB_ATTRIBUTE(reply, name, type, value)                                                     \
	vb_attribute(reply, RDMA_NLDEV_ATTR_##name, &(type){ (type)(value) }, sizeof(type))

/* A port as it was when the request came. */
struct vb_device_view {
	uint32_t index;
	struct vb_device *device; /* for what never changes */
	struct ibv_port_attr port;
	uint64_t subnet_prefix;
	struct vb_host_address interface;
};

/* Begins a message that names the device. */
size_t vb_netlink_message_about(struct vb_netlink_reply *reply, const struct vb_device_view *view);

/* devices.c. This and those below return 0 or a negative errno. */
int vb_netlink_answer(struct vb_netlink_reply *reply);

/* resources.c. Each answers for one device. */
int vb_netlink_summary(struct vb_netlink_reply *reply, const struct vb_device_view *view);
int vb_netlink_resources(struct vb_netlink_reply *reply, const struct vb_device_view *view);
int vb_netlink_statistics(struct vb_netlink_reply *reply, const struct vb_device_view *view);

#endif
