/* The native MAD API: messages that wait for a receive, and receives that wait for a message. */
#include "native_mad/native_mad.h"

#include "base/alloc.h"

#include <string.h>

#define MAX_UNREAD 16384
#define MAX_UNREAD_BYTES (2 * (size_t)VB_RMPP_MAX_LEN)

struct unread {
	struct vb_list link;
	struct vb_native_agent *agent;
	struct vb_mad_addr from;
	size_t len;
	uint8_t data[];
};

int vb_native_copy_mad(struct verbatim_mad_incoming *to, const struct vb_native_agent *agent,
		       const struct vb_mad_received *message)
{
	const struct vb_mad_addr *from = message->from;

	memset(to->reserved, 0, sizeof(to->reserved));
	to->length = message->len;
	to->agent = agent->core.id;
	if (message->len > to->capacity)
		return -ENOSPC;
	memcpy(to->data, message->data, message->len);
	to->from = (struct verbatim_mad_address){ .qp_num = from->qpn,
						  .qkey = from->qkey,
						  .lid = from->lid,
						  .pkey_index = from->pkey_index,
						  .sl = from->sl,
						  .path_bits = from->path_bits,
						  .rate = from->rate,
						  .is_global = from->has_grh,
						  .grh = { .flow_label = from->flow_label,
							   .sgid_index = from->gid_index,
							   .hop_limit = from->hop_limit,
							   .traffic_class = from->traffic_class } };
	memcpy(to->from.grh.dgid.raw, from->gid, sizeof(from->gid));
	return 0;
}

int vb_native_queue_mad(struct vb_native_agent *agent, const struct vb_mad_received *message)
{
	struct verbatim_mad *mad = agent->mad;
	struct unread *unread;

	vb_list_for_each_safe(receive, &mad->receives, struct vb_request, node) {
		int status;

		if (receive->object && receive->object != agent)
			continue;
		status = vb_native_copy_mad(receive->arguments[0], agent, message);
		vb_request_finish(receive, status);
		if (!status)
			return 0;
	}
	if (mad->unread_count == MAX_UNREAD || mad->unread_bytes + message->len > MAX_UNREAD_BYTES)
		return -ENOBUFS;
	unread = vb_alloc(sizeof(*unread) + message->len);
	if (!unread)
		return -ENOMEM;
	unread->agent = agent;
	unread->from = *message->from;
	unread->len = message->len;
	memcpy(unread->data, message->data, message->len);
	vb_list_append(&mad->unread, &unread->link);
	mad->unread_count++;
	mad->unread_bytes += message->len;
	return 0;
}

static void drop(struct unread *unread)
{
	struct verbatim_mad *mad = unread->agent->mad;

	mad->unread_count--;
	mad->unread_bytes -= unread->len;
	vb_list_remove(&unread->link);
	vb_free(unread);
}

void vb_native_drop_unread(struct vb_native_agent *agent)
{
	vb_list_for_each_safe(unread, &agent->mad->unread, struct unread, link)
		if (unread->agent == agent)
			drop(unread);
}

static void cancel(struct vb_request *receive)
{
	vb_request_finish(receive, VERBATIM_CANCELLED);
}

void vb_native_cancel_receives(struct verbatim_mad *mad, const struct vb_native_agent *agent)
{
	vb_list_for_each_safe(receive, &mad->receives, struct vb_request, node)
		if (!agent || receive->object == agent)
			cancel(receive);
}

static int start(struct verbatim_mad *mad, uint32_t id, struct verbatim_mad_incoming *message,
		 struct vb_request *receive)
{
	struct vb_native_agent *agent = vb_native_find_agent(mad, id);

	if (!agent && id != VERBATIM_ANY_AGENT)
		return -ENOENT;
	if (!message || (message->capacity && !message->data))
		return -EINVAL;
	vb_list_for_each(unread, &mad->unread, struct unread, link) {
		const struct vb_mad_received oldest = { .from = &unread->from,
							.data = unread->data,
							.len = unread->len };
		int status;

		if (agent && unread->agent != agent)
			continue;
		status = vb_native_copy_mad(message, unread->agent, &oldest);
		if (!status)
			drop(unread);
		vb_request_finish(receive, status);
		return 0;
	}
	receive->cancel = cancel;
	receive->object = agent;
	receive->arguments[0] = message;
	vb_list_append(&mad->receives, &receive->node);
	return 0;
}

VB_EXPORT int verbatim_mad_receive(struct verbatim_mad *mad, uint32_t id,
				   struct verbatim_mad_incoming *message,
				   struct verbatim_request *request)
{
	struct vb_call call;
	int err = vb_call_begin(&call, request);

	if (!err)
		err = start(mad, id, message, call.request);
	return vb_call_end(&call, err);
}
