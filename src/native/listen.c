/* Binding, listening, and handing connection requests to the endpoints lent for them. */
#include "native/native.h"

VB_EXPORT int verbatim_bind(struct verbatim_endpoint *endpoint, const struct sockaddr *address)
{
	union vb_address local;
	int error = vb_address_set(&local, address);

	if (error)
		return error;
	vb_lock();
	vb_turn_take(&endpoint->call);
	error = vb_native_state(endpoint) == VERBATIM_STATE_IDLE
			? vb_endpoint_bind(endpoint->core, &local)
			: VERBATIM_WRONG_STATE;
	vb_turn_end(&endpoint->call);
	vb_unlock();
	return error;
}

VB_EXPORT int verbatim_bind_service(struct verbatim_endpoint *endpoint, uint64_t service_id)
{
	int error;

	vb_lock();
	vb_turn_take(&endpoint->call);
	error = vb_native_state(endpoint) == VERBATIM_STATE_IDLE
			? vb_endpoint_bind_service(endpoint->core, NULL, service_id)
			: VERBATIM_WRONG_STATE;
	vb_turn_end(&endpoint->call);
	vb_unlock();
	return error;
}

VB_EXPORT int verbatim_listen(struct verbatim_endpoint *endpoint, int backlog)
{
	int error;

	vb_lock();
	vb_turn_take(&endpoint->call);
	error = vb_native_state(endpoint) == VERBATIM_STATE_BOUND
			? vb_endpoint_listen(endpoint->core, backlog)
			: VERBATIM_WRONG_STATE;
	vb_turn_end(&endpoint->call);
	vb_unlock();
	return error;
}

void vb_native_serve_takers(struct verbatim_endpoint *listener)
{
	vb_list_for_each_safe(request, &listener->core->requests, struct vb_endpoint, node) {
		struct vb_request *taker =
			vb_list_first(&listener->takers, struct vb_request, node);
		struct verbatim_endpoint *endpoint;

		if (!taker)
			return;
		endpoint = taker->object;
		vb_endpoint_take(request);
		vb_native_adopt(endpoint, request);
		vb_native_finish(&endpoint->taking, 0);
	}
}

static void cancel_taking(struct vb_request *request)
{
	struct verbatim_endpoint *endpoint = request->object;

	vb_native_finish(&endpoint->taking, VERBATIM_CANCELLED);
}

static int start_taking(struct verbatim_endpoint *listener, struct verbatim_endpoint *endpoint,
			struct vb_request *request)
{
	if (vb_native_state(listener) != VERBATIM_STATE_LISTENING ||
	    vb_endpoint_is_inherited(listener->core) ||
	    vb_native_state(endpoint) != VERBATIM_STATE_IDLE || vb_turn_is_taken(&endpoint->call))
		return VERBATIM_WRONG_STATE;
	if (endpoint->core->qp_type != listener->core->qp_type ||
	    endpoint->core->device != listener->core->device)
		return -EINVAL;
	request->cancel = cancel_taking;
	request->object = endpoint;
	endpoint->taking = request;
	vb_list_append(&listener->takers, &request->node);
	vb_work_defer(&listener->advance);
	return 0;
}

VB_EXPORT int verbatim_get_request(struct verbatim_endpoint *listener,
				   struct verbatim_endpoint *endpoint,
				   struct verbatim_request *request)
{
	struct vb_call call;
	int error = vb_call_begin(&call, request);

	if (!error)
		error = start_taking(listener, endpoint, call.request);
	return vb_call_end(&call, error);
}
