#include "netlink/reply.h"

#include <string.h>

#include "base/alloc.h"

bool vb_request_u32(const struct vb_netlink_reply *reply, uint16_t type, uint32_t *value)
{
	const uint8_t *bytes = (const uint8_t *)reply->request;
	size_t length = reply->request->nlmsg_len;
	struct nlattr attribute;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN <= length;
	     at += NLA_ALIGN(attribute.nla_len)) {
		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.nla_len < NLA_HDRLEN || attribute.nla_len > length - at)
			return false;
		if ((attribute.nla_type & NLA_TYPE_MASK) == type &&
		    attribute.nla_len == NLA_HDRLEN + sizeof(*value)) {
			memcpy(value, bytes + at + NLA_HDRLEN, sizeof(*value));
			return true;
		}
	}
	return false;
}

/* Pads it, and returns where it begins. */
static size_t append(struct vb_netlink_reply *reply, const void *bytes, size_t size)
{
	size_t at = reply->length, end = at + NLMSG_ALIGN(size);

	if (end > reply->capacity && !reply->is_short) {
		uint8_t *larger = vb_resize(reply->bytes, 2 * end);

		reply->is_short = !larger;
		reply->bytes = larger ? larger : reply->bytes;
		reply->capacity = larger ? 2 * end : reply->capacity;
	}
	if (reply->is_short)
		return at;
	memset(reply->bytes + at, 0, end - at);
	memcpy(reply->bytes + at, bytes, size);
	reply->length = end;
	return at;
}

static size_t begin(struct vb_netlink_reply *reply, uint16_t type, uint16_t flags)
{
	const struct nlmsghdr header = { 0, type, flags, reply->request->nlmsg_seq,
					 reply->port_id };

	return append(reply, &header, sizeof(header));
}

size_t vb_netlink_message_begin(struct vb_netlink_reply *reply)
{
	return begin(reply, reply->request->nlmsg_type, vb_is_dump(reply) ? NLM_F_MULTI : 0);
}

void vb_netlink_message_end(struct vb_netlink_reply *reply, size_t begun)
{
	if (!reply->is_short)
		memcpy(reply->bytes + begun, &(uint32_t){ (uint32_t)(reply->length - begun) },
		       sizeof(uint32_t));
}

size_t vb_nest_begin(struct vb_netlink_reply *reply, uint16_t type)
{
	return append(reply, &(struct nlattr){ 0, type }, sizeof(struct nlattr));
}

void vb_nest_end(struct vb_netlink_reply *reply, size_t begun)
{
	if (!reply->is_short)
		memcpy(reply->bytes + begun, &(uint16_t){ (uint16_t)(reply->length - begun) },
		       sizeof(uint16_t));
}

void vb_netlink_reply_end(struct vb_netlink_reply *reply, int err)
{
	const struct nlmsgerr error = { err, *reply->request };
	size_t begun;

	if (vb_is_dump(reply) && !err) {
		begun = begin(reply, NLMSG_DONE, NLM_F_MULTI);
		append(reply, &err, sizeof(err));
	} else if (err || reply->request->nlmsg_flags & NLM_F_ACK) {
		begun = begin(reply, NLMSG_ERROR, NLM_F_CAPPED);
		append(reply, &error, sizeof(error));
	} else {
		return;
	}
	vb_netlink_message_end(reply, begun);
}

void vb_attribute(struct vb_netlink_reply *reply, uint16_t type, const void *value, size_t size)
{
	append(reply, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type }, NLA_HDRLEN);
	append(reply, value, size);
}

void vb_attribute_text(struct vb_netlink_reply *reply, uint16_t type, const char *text)
{
	vb_attribute(reply, type, text, strlen(text) + 1);
}

size_t vb_netlink_message_about(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	size_t begun = vb_netlink_message_begin(reply);

	VB_ATTRIBUTE(reply, DEV_INDEX, uint32_t, view->index);
	vb_attribute_text(reply, RDMA_NLDEV_ATTR_DEV_NAME, view->device->ibv.name);
	return begun;
}
