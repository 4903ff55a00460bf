/* A native endpoint's life, its events, and what it tells about itself. */
#include "native/native.h"

#include <string.h>

#include "base/alloc.h"

_Static_assert(VB_WRONG_STATE == VERBATIM_WRONG_STATE, "the core's errors are handed up unchanged");
_Static_assert(VB_MAX_PRIVATE_DATA == VERBATIM_MAX_PRIVATE_DATA, "and so is its private data");

static void keep_data(struct verbatim_data *data, const struct vb_conn_params *peer)
{
	data->length = peer->private_data_len;
	if (data->length)
		memcpy(data->bytes, peer->private_data, data->length);
}

/* Its peer gave up while it waited, so the program need never hear of it. */
static void drop_request(struct vb_endpoint *request, const struct vb_conn_event *event)
{
	vb_endpoint_destroy(request);
}

static void on_event(struct vb_endpoint *core, const struct vb_conn_event *event)
{
	struct verbatim_endpoint *endpoint = core->owner;

	switch (event->type) {
	case VB_CONN_REQUEST:
		((struct vb_endpoint *)event->request->owner)->handler = drop_request;
		/* At once, or a burst fills the backlog while endpoints stand by. */
		vb_native_serve_takers(endpoint);
		break;
	case VB_CONN_ESTABLISHED:
		if (vb_endpoint_is_datagram(core))
			endpoint->link.peer_address = event->address;
		else
			keep_data(&endpoint->link.ready_data, &event->peer);
		break;
	case VB_CONN_FAILED:
		if (event->rejection == VB_REJECT_CONSUMER)
			keep_data(&endpoint->link.reject_data, &event->peer);
		break;
	case VB_CONN_PEER_CLOSING:
	case VB_CONN_CLOSED:
		if (!endpoint->link.disconnect_data.length)
			keep_data(&endpoint->link.disconnect_data, &event->peer);
		break;
	case VB_CONN_JOINED:
		vb_native_joined(event);
		break;
	default:
		break;
	}
	vb_work_defer(&endpoint->advance);
}

static void advance(struct vb_work *work)
{
	struct verbatim_endpoint *endpoint =
		vb_container_of(work, struct verbatim_endpoint, advance);

	vb_native_serve_takers(endpoint);
	vb_native_advance_opening(endpoint);
	vb_native_advance_closing(endpoint);
}

void vb_native_adopt(struct verbatim_endpoint *endpoint, struct vb_endpoint *core)
{
	if (endpoint->core)
		vb_endpoint_destroy(endpoint->core);
	endpoint->core = core;
	core->handler = on_event;
	core->owner = endpoint;
}

void vb_native_finish(struct vb_request **slot, int status)
{
	struct vb_request *request = *slot;

	*slot = NULL;
	vb_request_finish(request, status);
}

void vb_native_return_to_idle(struct verbatim_endpoint *endpoint)
{
	vb_requests_cancel(&endpoint->watchers);
	vb_native_leave_all(endpoint);
	vb_endpoint_reset(endpoint->core);
	memset(&endpoint->link, 0, sizeof(endpoint->link));
}

static void cancel_all(struct verbatim_endpoint *endpoint)
{
	struct vb_request *const single[] = { endpoint->taking, endpoint->opening,
					      endpoint->closing };

	vb_requests_cancel(&endpoint->takers);
	vb_requests_cancel(&endpoint->watchers);
	vb_native_cancel_joins(endpoint);
	for (size_t i = 0; i < VB_COUNT(single); i++)
		if (single[i])
			single[i]->cancel(single[i]);
}

static int port_space_for(const struct vb_device *device, enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC)
		return VB_SPACE_TCP;
	if (device->ibv.transport_type == IBV_TRANSPORT_IWARP)
		return -EOPNOTSUPP;
	if (type == IBV_QPT_UC)
		return VB_SPACE_IB;
	return type == IBV_QPT_UD ? VB_SPACE_UDP : -EOPNOTSUPP;
}

VB_EXPORT int verbatim_endpoint_create(struct ibv_context *context, enum ibv_qp_type type,
				       struct verbatim_endpoint **endpoint)
{
	struct vb_device *device = vb_context_of(context)->device;
	int space = port_space_for(device, type);
	struct verbatim_endpoint *created;
	struct vb_endpoint *core;
	int error;

	if (space < 0)
		return space;
	vb_lock();
	error = vb_loop_await_thread();
	vb_unlock();
	if (error)
		return error;
	created = vb_alloc(sizeof(*created));
	error = created ? vb_endpoint_create(device, space, type, &core) : -ENOMEM;
	if (error) {
		vb_free(created);
		return error;
	}
	created->advance.run = advance;
	vb_list_init(&created->takers);
	vb_list_init(&created->watchers);
	vb_list_init(&created->groups);
	vb_native_adopt(created, core);
	vb_lock();
	vb_device_hold(device);
	vb_unlock();
	*endpoint = created;
	return 0;
}

VB_EXPORT void verbatim_endpoint_destroy(struct verbatim_endpoint *endpoint)
{
	struct vb_device *device;

	if (!endpoint)
		return;
	vb_lock();
	vb_turn_take(&endpoint->call);
	device = endpoint->core->device;
	cancel_all(endpoint);
	vb_native_leave_all(endpoint);
	vb_endpoint_destroy(endpoint->core);
	vb_work_cancel(&endpoint->advance);
	vb_free(endpoint);
	vb_device_release(device);
	vb_unlock();
}

VB_EXPORT void verbatim_endpoint_reset(struct verbatim_endpoint *endpoint)
{
	vb_lock();
	vb_turn_take(&endpoint->call);
	cancel_all(endpoint);
	vb_native_return_to_idle(endpoint);
	vb_turn_end(&endpoint->call);
	vb_unlock();
}

VB_EXPORT void verbatim_cancel(struct verbatim_endpoint *endpoint)
{
	vb_lock();
	vb_turn_take(&endpoint->call);
	cancel_all(endpoint);
	vb_turn_end(&endpoint->call);
	vb_unlock();
}

enum verbatim_state vb_native_state(const struct verbatim_endpoint *endpoint)
{
	static const enum verbatim_state states[VB_EP_STATE_COUNT] = {
		[VB_EP_IDLE] = VERBATIM_STATE_IDLE,
		[VB_EP_BOUND] = VERBATIM_STATE_BOUND,
		[VB_EP_LISTENING] = VERBATIM_STATE_LISTENING,
		[VB_EP_ADDRESSED] = VERBATIM_STATE_CONNECTING,
		[VB_EP_RESOLVING] = VERBATIM_STATE_CONNECTING,
		[VB_EP_RESOLVED] = VERBATIM_STATE_CONNECTING,
		[VB_EP_CONNECTING] = VERBATIM_STATE_CONNECTING,
		[VB_EP_REPLIED] = VERBATIM_STATE_REPLIED,
		[VB_EP_REQUESTED] = VERBATIM_STATE_REQUESTED,
		[VB_EP_ACCEPTING] = VERBATIM_STATE_ACCEPTING,
		[VB_EP_CONNECTED] = VERBATIM_STATE_CONNECTED,
		[VB_EP_PEER_CLOSING] = VERBATIM_STATE_PEER_CLOSING,
		[VB_EP_DISCONNECTING] = VERBATIM_STATE_DISCONNECTING,
		[VB_EP_CLOSED] = VERBATIM_STATE_CLOSED,
		[VB_EP_FAILED] = VERBATIM_STATE_FAILED,
	};

	if (endpoint->taking)
		return VERBATIM_STATE_WAITING;
	return endpoint->link.failure ? VERBATIM_STATE_FAILED : states[endpoint->core->state];
}

int vb_native_status(const struct verbatim_endpoint *endpoint)
{
	static const int rejections[] = {
		[VB_REJECT_NO_SERVICE] = VERBATIM_NO_SERVICE,
		[VB_REJECT_STALE] = VERBATIM_STALE,
		[VB_REJECT_CONSUMER] = VERBATIM_REJECTED,
		[VB_REJECT_OTHER] = VERBATIM_REFUSED,
	};
	const struct vb_endpoint *core = endpoint->core;
	int status = endpoint->link.failure ? endpoint->link.failure : core->status;

	if (core->rejection != VB_NOT_REJECTED)
		return rejections[core->rejection];
	/* iWARP's word for a set-up whose QP the program took away, which is no rejection. */
	if (status == -ECONNABORTED)
		return vb_native_has_qp(endpoint) ? VERBATIM_CANCELLED : VERBATIM_UNKNOWN_QP;
	return status == -ENETUNREACH ? VERBATIM_NO_PATH : status;
}

static void describe(const struct verbatim_endpoint *endpoint, struct verbatim_info *info)
{
	const struct vb_endpoint *core = endpoint->core;
	const struct vb_conn_params *agreed =
		endpoint->link.offer.qpn ? &endpoint->link.offer : &core->peer;

	info->state = vb_native_state(endpoint);
	info->status = vb_native_status(endpoint);
	info->reject_reason = core->reason;
	if (!core->conn)
		return;
	memcpy(&info->local, &core->conn->local, sizeof(core->conn->local));
	memcpy(&info->remote, &core->conn->remote, sizeof(core->conn->remote));
	info->local_gid = core->conn->path.sgid;
	info->remote_gid = core->conn->path.dgid;
	info->service_id = core->conn->service_id;
	info->peer.address = endpoint->link.peer_address;
	info->peer.qp_num = core->peer.qpn;
	info->peer.qkey = core->peer.qkey;
	info->responder_resources = agreed->responder_resources;
	info->initiator_depth = agreed->initiator_depth;
	keep_data(&info->private_data, &core->peer);
	info->ready_data = endpoint->link.ready_data;
	info->reject_data = endpoint->link.reject_data;
	info->disconnect_data = endpoint->link.disconnect_data;
}

VB_EXPORT void verbatim_query(struct verbatim_endpoint *endpoint, struct verbatim_info *info)
{
	memset(info, 0, sizeof(*info));
	vb_lock();
	describe(endpoint, info);
	vb_unlock();
}

VB_EXPORT const char *verbatim_state_name(enum verbatim_state state)
{
	static const char *const names[] = {
		[VERBATIM_STATE_IDLE] = "idle",
		[VERBATIM_STATE_BOUND] = "bound",
		[VERBATIM_STATE_LISTENING] = "listening",
		[VERBATIM_STATE_WAITING] = "waiting",
		[VERBATIM_STATE_REQUESTED] = "requested",
		[VERBATIM_STATE_ACCEPTING] = "accepting",
		[VERBATIM_STATE_CONNECTING] = "connecting",
		[VERBATIM_STATE_REPLIED] = "replied",
		[VERBATIM_STATE_CONNECTED] = "connected",
		[VERBATIM_STATE_PEER_CLOSING] = "peer closing",
		[VERBATIM_STATE_DISCONNECTING] = "disconnecting",
		[VERBATIM_STATE_CLOSED] = "closed",
		[VERBATIM_STATE_FAILED] = "failed",
	};

	return (size_t)state < VB_COUNT(names) ? names[state] : "unknown";
}
