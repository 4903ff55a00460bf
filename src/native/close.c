/* Disconnecting, and hearing that the peer does. Nothing here allocates. */
#include "native/native.h"

static bool has_ended(enum verbatim_state state)
{
	return state == VERBATIM_STATE_CLOSED || state == VERBATIM_STATE_FAILED;
}

/* The QP goes to Error whatever happened, and the first failure is the one reported. */
static void finish_closing(struct verbatim_endpoint *endpoint, int status)
{
	uint32_t qpn = endpoint->link.closing_qpn;
	int error = qpn == VERBATIM_NO_QP ? 0 : vb_native_flush_qp(endpoint, qpn);

	vb_native_finish(&endpoint->closing, status ? status : error);
}

void vb_native_advance_closing(struct verbatim_endpoint *endpoint)
{
	enum verbatim_state state = vb_native_state(endpoint);
	int status = vb_native_status(endpoint);

	if (endpoint->closing && has_ended(state))
		finish_closing(endpoint, status);
	if (!has_ended(state) && state != VERBATIM_STATE_PEER_CLOSING)
		return;
	/* With no status, it failed because the program itself rejected it. */
	if (state == VERBATIM_STATE_FAILED && !status)
		status = VERBATIM_CANCELLED;
	vb_list_for_each_safe(watcher, &endpoint->watchers, struct vb_request, node)
		vb_request_finish(watcher, status);
}

static void cancel_watching(struct vb_request *request)
{
	vb_request_finish(request, VERBATIM_CANCELLED);
}

static int start_watching(struct verbatim_endpoint *endpoint, struct vb_request *request)
{
	if (vb_native_state(endpoint) < VERBATIM_STATE_REQUESTED ||
	    vb_endpoint_is_datagram(endpoint->core) || vb_endpoint_is_inherited(endpoint->core))
		return VERBATIM_WRONG_STATE;
	request->cancel = cancel_watching;
	vb_list_append(&endpoint->watchers, &request->node);
	vb_work_defer(&endpoint->advance);
	return 0;
}

VB_EXPORT int verbatim_notify_disconnect(struct verbatim_endpoint *endpoint,
					 struct verbatim_request *request)
{
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	if (!error)
		error = start_watching(endpoint, call.request);
	return vb_call_end(&call, error);
}

static void cancel_closing(struct vb_request *request)
{
	finish_closing(request->object, VERBATIM_CANCELLED);
}

/* A connection that has closed by itself still has its QP to flush, once. */
static bool may_disconnect(const struct verbatim_endpoint *endpoint)
{
	enum verbatim_state state = vb_native_state(endpoint);

	if (state == VERBATIM_STATE_CLOSED)
		return !endpoint->link.disconnect_called;
	return state == VERBATIM_STATE_CONNECTED || state == VERBATIM_STATE_PEER_CLOSING;
}

static int start_closing(struct verbatim_endpoint *endpoint, uint32_t qpn, const void *data,
			 size_t length, struct vb_request *request)
{
	int error = 0;

	if (!may_disconnect(endpoint))
		return VERBATIM_WRONG_STATE;
	if (qpn != VERBATIM_NO_QP && !vb_native_find_qp(endpoint, qpn))
		return VERBATIM_UNKNOWN_QP;
	if (length > VB_MAX_PRIVATE_DATA || (length && !data))
		return -EINVAL;
	if (endpoint->core->state != VB_EP_CLOSED)
		error = vb_endpoint_disconnect(endpoint->core, data, length);
	if (error)
		return error;
	request->cancel = cancel_closing;
	request->object = endpoint;
	endpoint->closing = request;
	endpoint->link.closing_qpn = qpn;
	endpoint->link.disconnect_called = true;
	vb_work_defer(&endpoint->advance);
	return 0;
}

VB_EXPORT int verbatim_disconnect_with_data(struct verbatim_endpoint *endpoint, uint32_t qp_num,
					    const void *private_data, size_t length,
					    struct verbatim_request *request)
{
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	if (!error)
		error = start_closing(endpoint, qp_num, private_data, length, call.request);
	return vb_call_end(&call, error);
}

VB_EXPORT int verbatim_disconnect(struct verbatim_endpoint *endpoint, uint32_t qp_num,
				  struct verbatim_request *request)
{
	return verbatim_disconnect_with_data(endpoint, qp_num, NULL, 0, request);
}
