/* Connecting, accepting and rejecting. */
#include <string.h>

#include "base/timer.h"
#include "native/native.h"
#include "verbs/qp.h"
#include "wire/cm.h"

#define PATH_TIMEOUT (5 * VB_SECOND)

VB_EXPORT struct verbatim_params verbatim_params_for(const struct ibv_qp *qp)
{
	const struct ibv_device_attr *limits = &vb_context_of(qp->context)->device->attr;
	bool reads = qp->qp_type == IBV_QPT_RC;

	return (struct verbatim_params){
		.qp_num = qp->qp_num,
		.responder_resources = reads ? limits->max_qp_rd_atom : 0,
		.initiator_depth = reads ? limits->max_qp_init_rd_atom : 0,
		.retry_count = VB_CM_MAX_RETRY_COUNT,
		.rnr_retry_count = VB_CM_MAX_RETRY_COUNT,
	};
}

static bool is_valid(const struct verbatim_params *params, const struct ibv_device_attr *limits)
{
	static const struct verbatim_params zero;

	return params && !memcmp(params->reserved, zero.reserved, sizeof(zero.reserved)) &&
	       params->private_data_len <= VB_MAX_PRIVATE_DATA &&
	       (params->private_data || !params->private_data_len) &&
	       params->responder_resources <= limits->max_qp_rd_atom &&
	       params->initiator_depth <= limits->max_qp_init_rd_atom &&
	       params->retry_count <= VB_CM_MAX_RETRY_COUNT &&
	       params->rnr_retry_count <= VB_CM_MAX_RETRY_COUNT &&
	       !(params->flags & ~VERBATIM_STOP_AT_REPLY);
}

static int make_offer(struct verbatim_endpoint *endpoint, const struct verbatim_params *params)
{
	int error = is_valid(params, &endpoint->core->device->attr) ? 0 : -EINVAL;
	const struct vb_qp *qp;

	if (!error)
		error = vb_native_prepare_qp(endpoint, params->qp_num);
	if (error)
		return error;
	qp = vb_native_find_qp(endpoint, params->qp_num);
	endpoint->link.offer = (struct vb_conn_params){
		.private_data = endpoint->link.offer_data,
		.private_data_len = params->private_data_len,
		.qpn = params->qp_num,
		.qkey = qp->attr.qkey,
		.responder_resources = params->responder_resources,
		.initiator_depth = params->initiator_depth,
		.retry_count = params->retry_count,
		.rnr_retry_count = params->rnr_retry_count,
		.flow_control = true,
		.srq = qp->srq != NULL,
	};
	if (params->private_data_len)
		memcpy(endpoint->link.offer_data, params->private_data, params->private_data_len);
	endpoint->link.stop_at_reply = params->flags & VERBATIM_STOP_AT_REPLY;
	return 0;
}

static void agree_on_depths(struct verbatim_endpoint *endpoint)
{
	const struct vb_conn_params *peer = &endpoint->core->peer;
	struct vb_conn_params *offer = &endpoint->link.offer;

	offer->responder_resources = VB_MIN(offer->responder_resources, peer->responder_resources);
	offer->initiator_depth = VB_MIN(offer->initiator_depth, peer->initiator_depth);
}

/* Gives up for a reason of our own, and tells the peer if it is waiting. */
static int fail(struct verbatim_endpoint *endpoint, int error)
{
	endpoint->link.failure = error;
	vb_endpoint_reject(endpoint->core, 0, NULL, 0);
	return vb_native_status(endpoint);
}

/* The QP is ready before the peer hears that it may send. */
static int accept_reply(struct verbatim_endpoint *endpoint, const void *data, size_t length)
{
	int error = vb_native_start_qp(endpoint);

	if (!error)
		error = vb_endpoint_confirm(endpoint->core, data, length);
	return error ? fail(endpoint, error) : 0;
}

/* Returns the status that the connect or accept finishes with, or VERBATIM_PENDING. */
static int take_next_step(struct verbatim_endpoint *endpoint)
{
	struct vb_endpoint *core = endpoint->core;
	int error;

	if (endpoint->link.failure)
		return vb_native_status(endpoint);
	switch (core->state) {
	case VB_EP_ADDRESSED:
		return fail(endpoint, core->status);
	case VB_EP_RESOLVED:
		error = vb_endpoint_connect(core, &endpoint->link.offer);
		return error ? fail(endpoint, error) : VERBATIM_PENDING;
	case VB_EP_RESOLVING:
	case VB_EP_CONNECTING:
	case VB_EP_ACCEPTING:
		return VERBATIM_PENDING;
	case VB_EP_FAILED:
		return vb_native_status(endpoint);
	case VB_EP_REPLIED:
		agree_on_depths(endpoint);
		return endpoint->link.stop_at_reply ? 0 : accept_reply(endpoint, NULL, 0);
	default: /* It came up, though it may be closing already. */
		agree_on_depths(endpoint);
		return vb_native_has_qp(endpoint) ? 0 : VERBATIM_UNKNOWN_QP;
	}
}

void vb_native_advance_opening(struct verbatim_endpoint *endpoint)
{
	int status = endpoint->opening ? take_next_step(endpoint) : VERBATIM_PENDING;

	if (status == VERBATIM_PENDING)
		return;
	/* Nothing will arrive now, so the receives that were posted ahead come back. */
	if (status && !vb_endpoint_is_datagram(endpoint->core))
		vb_native_flush_qp(endpoint, endpoint->link.offer.qpn);
	vb_native_finish(&endpoint->opening, status);
}

static void cancel_opening(struct vb_request *request)
{
	struct verbatim_endpoint *endpoint = request->object;
	uint32_t qpn = endpoint->link.offer.qpn;

	vb_native_return_to_idle(endpoint);
	if (!vb_endpoint_is_datagram(endpoint->core))
		vb_native_flush_qp(endpoint, qpn);
	vb_native_finish(&endpoint->opening, VERBATIM_CANCELLED);
}

static void begin_opening(struct verbatim_endpoint *endpoint, struct vb_request *request)
{
	request->cancel = cancel_opening;
	request->object = endpoint;
	endpoint->opening = request;
	vb_work_defer(&endpoint->advance);
}

/* The peer is at `address`, or else at `gid`. */
struct target {
	const struct sockaddr *address;
	const union ibv_gid *gid;
	uint64_t service_id;
};

static int aim(struct vb_endpoint *core, const struct target *target)
{
	union vb_address remote;
	int error;

	if (!target->address)
		return vb_endpoint_aim_at_service(core, target->gid, target->service_id);
	error = vb_address_set(&remote, target->address);
	return error ? error : vb_endpoint_aim(core, &remote);
}

static int start_connect(struct verbatim_endpoint *endpoint, const struct target *target,
			 const struct verbatim_params *params, struct vb_request *request)
{
	enum verbatim_state state = vb_native_state(endpoint);
	struct vb_endpoint *core = endpoint->core;
	int error;

	if (state != VERBATIM_STATE_IDLE && state != VERBATIM_STATE_BOUND)
		return VERBATIM_WRONG_STATE;
	error = target->address || target->gid ? make_offer(endpoint, params) : -EINVAL;
	if (error)
		return error;
	/* From here on, every way of not reaching the peer looks the same to the program. */
	error = aim(core, target);
	if (!error)
		error = vb_endpoint_resolve(core, PATH_TIMEOUT);
	endpoint->link.failure = error;
	begin_opening(endpoint, request);
	return 0;
}

static int connect_to(struct verbatim_endpoint *endpoint, const struct target *target,
		      const struct verbatim_params *params, struct verbatim_request *request)
{
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	vb_turn_take(&endpoint->call);
	if (!error)
		error = start_connect(endpoint, target, params, call.request);
	vb_turn_end(&endpoint->call);
	return vb_call_end(&call, error);
}

VB_EXPORT int verbatim_connect(struct verbatim_endpoint *endpoint, const struct sockaddr *address,
			       const struct verbatim_params *params,
			       struct verbatim_request *request)
{
	return connect_to(endpoint, &(struct target){ .address = address }, params, request);
}

VB_EXPORT int verbatim_connect_service(struct verbatim_endpoint *endpoint, const union ibv_gid *gid,
				       uint64_t service_id, const struct verbatim_params *params,
				       struct verbatim_request *request)
{
	return connect_to(endpoint, &(struct target){ .gid = gid, .service_id = service_id },
			  params, request);
}

static int accept_request(struct verbatim_endpoint *endpoint, const struct verbatim_params *params)
{
	int error = make_offer(endpoint, params);

	if (error)
		return error;
	agree_on_depths(endpoint);
	error = vb_native_start_qp(endpoint);
	if (!error)
		error = vb_endpoint_accept(endpoint->core, &endpoint->link.offer);
	if (error)
		fail(endpoint, error);
	return 0;
}

/* What goes wrong after the arguments have been checked is reported through the request. */
static int start_accept(struct verbatim_endpoint *endpoint, const struct verbatim_params *params,
			struct vb_request *request)
{
	static const struct verbatim_params nothing;
	const struct verbatim_params *given = params ? params : &nothing;
	int error = 0;

	switch (vb_native_state(endpoint)) {
	case VERBATIM_STATE_REQUESTED:
		error = accept_request(endpoint, params);
		break;
	case VERBATIM_STATE_REPLIED:
		if (!is_valid(given, &endpoint->core->device->attr))
			return -EINVAL;
		accept_reply(endpoint, given->private_data, given->private_data_len);
		break;
	case VERBATIM_STATE_FAILED: /* The peer may give up at any moment: say why. */
		error = vb_native_status(endpoint);
		return error ? error : VERBATIM_WRONG_STATE;
	default:
		return VERBATIM_WRONG_STATE;
	}
	if (!error)
		begin_opening(endpoint, request);
	return error;
}

VB_EXPORT int verbatim_accept(struct verbatim_endpoint *endpoint,
			      const struct verbatim_params *params,
			      struct verbatim_request *request)
{
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	if (!error)
		error = start_accept(endpoint, params, call.request);
	return vb_call_end(&call, error);
}

VB_EXPORT int verbatim_reject(struct verbatim_endpoint *endpoint, const void *private_data,
			      size_t length)
{
	int error;

	if (length > VB_MAX_PRIVATE_DATA || (length && !private_data))
		return -EINVAL;
	vb_lock();
	error = endpoint->opening ? VERBATIM_WRONG_STATE
				  : vb_endpoint_reject(endpoint->core, 0, private_data, length);
	if (!error)
		vb_work_defer(&endpoint->advance);
	vb_unlock();
	return error;
}
