/* The native MAD API: sends, and the responses that they wait for. */
#include "native_mad/native_mad.h"

#include "base/alloc.h"
#include "base/bytes.h"

#define TID_LOWER_HALF (VB_MAD_TID_OFFSET + 4)
/* Our numbers keep clear of the small ones that programs count up from 1. */
#define CHOSEN_TID 0x80000000u

struct native_send {
	struct vb_mad_send core;
	struct vb_request *request;
	struct verbatim_mad_incoming *response;
	uint8_t data[];
};

static int take_response(struct native_send *send, const struct vb_mad_received *response)
{
	struct vb_native_agent *agent =
		vb_container_of(send->core.agent, struct vb_native_agent, core);
	int status = 0;
	int err;

	if (send->response) {
		status = vb_native_copy_mad(send->response, agent, response);
		if (!status)
			return 0;
	}
	err = vb_native_queue_mad(agent, response);
	return err ? err : status;
}

static void done(struct vb_mad_send *core, int status, const struct vb_mad_received *response)
{
	struct native_send *send = vb_container_of(core, struct native_send, core);

	if (response)
		status = take_response(send, response);
	vb_request_finish(send->request, status == -ECONNABORTED ? VERBATIM_RESET : status);
	vb_free(send);
}

static void cancel(struct vb_request *request)
{
	vb_mad_cancel(request->object);
}

static bool is_valid(const struct verbatim_mad_address *to, const struct vb_port *port)
{
	static const union ibv_gid unused;

	if (to->pkey_index >= port->attr.pkey_tbl_len ||
	    !vb_all_zero(to->reserved, VB_COUNT(to->reserved)))
		return false;
	if (!to->is_global)
		return port->attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	return to->grh.sgid_index < port->attr.gid_tbl_len &&
	       memcmp(port->gids[to->grh.sgid_index].gid.raw, unused.raw, sizeof(unused.raw)) != 0;
}

static struct vb_mad_addr address_from(const struct verbatim_mad_address *given)
{
	struct vb_mad_addr address = { .qpn = given->qp_num,
				       .qkey = given->qkey,
				       .lid = given->lid,
				       .pkey_index = given->pkey_index,
				       .sl = given->sl,
				       .path_bits = given->path_bits,
				       .rate = given->rate,
				       .has_grh = given->is_global != 0 };

	if (!address.qkey && address.qpn == VB_QPN_GSI)
		address.qkey = VB_QKEY_GSI;
	if (address.has_grh) {
		memcpy(address.gid, given->grh.dgid.raw, sizeof(address.gid));
		address.flow_label = given->grh.flow_label;
		address.gid_index = given->grh.sgid_index;
		address.hop_limit = given->grh.hop_limit;
		address.traffic_class = given->grh.traffic_class;
	}
	return address;
}

static void complete_headers(struct vb_native_agent *agent, uint8_t *data, size_t len)
{
	struct vb_mad_header header;

	vb_mad_header_decode(&header, data);
	if (!vb_mad_is_response(&header) && !(uint32_t)header.tid)
		vb_put_be32(data + TID_LOWER_HALF, ++agent->last_tid | CHOSEN_TID);
	if (len > VB_MAD_LEN && agent->core.rmpp)
		vb_rmpp_header_encode(&(struct vb_rmpp_header){ .flags = VB_RMPP_ACTIVE }, data);
}

static int start(struct verbatim_mad *mad, const struct verbatim_mad_outgoing *message,
		 struct verbatim_mad_incoming *response, struct vb_request *request)
{
	struct vb_native_agent *agent = vb_native_find_agent(mad, message->agent);
	struct native_send *send;
	int err;

	if (!agent)
		return -ENOENT;
	if (!message->data || message->length < VB_MAD_HEADER_LEN ||
	    !vb_all_zero(message->reserved, VB_COUNT(message->reserved)) ||
	    !is_valid(&message->to, agent->port) ||
	    (response && (!message->timeout_ms || (response->capacity && !response->data))))
		return -EINVAL;
	if (message->length > VERBATIM_MAD_MAX_SIZE)
		return -EMSGSIZE;
	send = vb_alloc(sizeof(*send) + message->length);
	if (!send)
		return -ENOMEM;
	send->request = request;
	send->response = response;
	send->core =
		(struct vb_mad_send){ .to = address_from(&message->to),
				      .data = memcpy(send->data, message->data, message->length),
				      .len = message->length,
				      .timeout_ms = message->timeout_ms,
				      .retries = message->retries,
				      .done = done };
	complete_headers(agent, send->data, message->length);
	err = vb_mad_send(&agent->core, &send->core);
	if (err) {
		vb_free(send);
		return err;
	}
	request->cancel = cancel;
	request->object = &send->core;
	vb_list_append(&agent->sends, &request->node);
	return 0;
}

VB_EXPORT int verbatim_mad_send(struct verbatim_mad *mad,
				const struct verbatim_mad_outgoing *message,
				struct verbatim_mad_incoming *response,
				struct verbatim_request *request)
{
	struct vb_call call;
	int err = vb_call_begin(&call, request);

	if (!err)
		err = start(mad, message, response, call.request);
	return vb_call_end(&call, err);
}
