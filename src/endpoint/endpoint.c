#include "endpoint/endpoint.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "endpoint/private.h"
#include "endpoint/redial.h"

#define ANY_STATE ((1U << VB_EP_STATE_COUNT) - 1)
#define EVER_CONNECTING (ANY_STATE & ~(IN(CONNECTING) - 1))

/* What each event does to each state that can meet it. In any other state it is dropped. */
static const struct rule {
	unsigned from;
	enum vb_endpoint_state to; /* VB_EP_IDLE: no change */
} rules[] = {
	[VB_CONN_RESOLVED] = { IN(RESOLVING), VB_EP_RESOLVED },
	[VB_CONN_REQUEST] = { IN(LISTENING) },
	[VB_CONN_REPLY] = { IN(CONNECTING), VB_EP_REPLIED },
	[VB_CONN_ESTABLISHED] = { IN(ACCEPTING) | IN(CONNECTING), VB_EP_CONNECTED },
	[VB_CONN_FAILED] = { EVER_CONNECTING & ~(IN(CLOSED) | IN(FAILED)), VB_EP_FAILED },
	/* A DREQ may overtake the RTU, and an iWARP peer may close before we confirm. */
	[VB_CONN_PEER_CLOSING] = { IN(REPLIED) | IN(ACCEPTING) | IN(CONNECTED),
				   VB_EP_PEER_CLOSING },
	[VB_CONN_CLOSED] = { IN(REPLIED) | IN(ACCEPTING) | IN(CONNECTED) | IN(PEER_CLOSING) |
				     IN(DISCONNECTING),
			     VB_EP_CLOSED },
	[VB_CONN_TIMEWAIT_EXIT] = { IN(CLOSED) | IN(FAILED) },
	[VB_CONN_JOINED] = { ANY_STATE },
};

static void on_event(struct vb_conn *conn, const struct vb_conn_event *event);

bool vb_endpoint_is_inherited(const struct vb_endpoint *endpoint)
{
	return endpoint->conn && endpoint->generation != vb_fork_generation;
}

static const struct vb_connector_ops *ops(const struct vb_endpoint *endpoint)
{
	return ops_of(endpoint->conn);
}

void vb_endpoint_attach(struct vb_endpoint *endpoint, struct vb_conn *conn)
{
	conn->handler = on_event;
	conn->owner = endpoint;
	conn->options = endpoint->options;
	endpoint->generation = vb_fork_generation;
}

static void remember_peer(struct vb_endpoint *endpoint, const struct vb_conn_params *peer)
{
	endpoint->peer = *peer;
	endpoint->peer.private_data = endpoint->peer_data;
	if (peer->private_data_len)
		memcpy(endpoint->peer_data, peer->private_data, peer->private_data_len);
}

static bool admit(struct vb_endpoint *listener, const struct vb_conn_event *event)
{
	struct vb_conn *conn = event->request;
	struct vb_endpoint *request;

	if (conn->connector->device->is_removed)
		return false;
	if (!listener->backlog_room ||
	    vb_endpoint_create(conn->connector->device, listener->space, conn->qp_type, &request)) {
		vb_lab_explain("a connection request to port %u is rejected: %s",
			       vb_address_port(&listener->conn->local),
			       listener->backlog_room
				       ? "memory is short"
				       : "the backlog is full of requests not yet fetched");
		return false;
	}
	request->options = listener->options;
	request->conn = conn;
	vb_endpoint_attach(request, conn);
	remember_peer(request, &event->peer);
	request->state = VB_EP_REQUESTED;
	request->listener = listener;
	vb_list_append(&listener->requests, &request->node);
	listener->backlog_room--;
	return true;
}

static void record(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	enum vb_endpoint_state next = rules[event->type].to;

	if (next == VB_EP_IDLE)
		return;
	if (next == VB_EP_REPLIED && vb_redial_was_needed(endpoint))
		VB_OBSERVE(allowed, "a connect found no listener, and got through on being "
				    "repeated; on Linux it is rejected");
	vb_redial_forget(endpoint);
	if (endpoint->state == VB_EP_CONNECTING && next != VB_EP_FAILED)
		remember_peer(endpoint, &event->peer);
	endpoint->state = next == VB_EP_RESOLVED && event->status ? VB_EP_ADDRESSED : next;
	endpoint->status = event->status;
	endpoint->rejection = event->rejection;
	endpoint->reason = event->reason;
	vb_observers.endpoint_changed(endpoint, event);
}

static void on_event(struct vb_conn *conn, const struct vb_conn_event *event)
{
	struct vb_endpoint *endpoint = conn->owner;
	bool expected = is_in(endpoint, rules[event->type].from);

	if (event->type == VB_CONN_REQUEST && !(expected && admit(endpoint, event))) {
		ops_of(conn)->destroy(event->request);
		return;
	}
	if (!expected || vb_redial_absorbs(endpoint, event))
		return;
	record(endpoint, event);
	if (endpoint->handler)
		endpoint->handler(endpoint, event);
}

int vb_endpoint_create(struct vb_device *device, enum vb_port_space space, enum ibv_qp_type qp_type,
		       struct vb_endpoint **endpoint)
{
	struct vb_endpoint *created = vb_alloc(sizeof(*created));

	if (!created)
		return -ENOMEM;
	created->device = device;
	created->space = space;
	created->qp_type = qp_type;
	vb_list_init(&created->requests);
	*endpoint = created;
	return 0;
}

int vb_endpoint_create_among(struct vb_devices devices, enum vb_port_space space,
			     enum ibv_qp_type qp_type, struct vb_endpoint **endpoint)
{
	int error = vb_endpoint_create(NULL, space, qp_type, endpoint);

	if (!error)
		(*endpoint)->devices = devices;
	return error;
}

void vb_endpoint_reset(struct vb_endpoint *endpoint)
{
	vb_list_for_each_safe(request, &endpoint->requests, struct vb_endpoint, node)
		vb_endpoint_destroy(request);
	vb_redial_forget(endpoint);
	enter(endpoint, VB_EP_IDLE, 0);
	for (struct vb_conn *conn; (conn = endpoint->conn);) {
		endpoint->conn = conn->next;
		ops_of(conn)->destroy(conn);
	}
	if (endpoint->devices.count)
		endpoint->device = NULL;
	endpoint->options.outgoing = endpoint->options.on_all_devices = false;
	endpoint->status = 0;
	endpoint->rejection = VB_NOT_REJECTED;
	endpoint->reason = 0;
	endpoint->peer = (struct vb_conn_params){ 0 };
}

void vb_endpoint_destroy(struct vb_endpoint *endpoint)
{
	vb_endpoint_take(endpoint);
	vb_endpoint_reset(endpoint);
	vb_free(endpoint);
}

void vb_endpoint_apply_options(struct vb_endpoint *endpoint)
{
	for (struct vb_conn *conn = endpoint->conn; conn; conn = conn->next)
		conn->options = endpoint->options;
}

void vb_endpoint_take(struct vb_endpoint *request)
{
	if (!request->listener)
		return;
	vb_list_remove(&request->node);
	request->listener->backlog_room++;
	request->listener = NULL;
}

int vb_endpoint_resolve(struct vb_endpoint *endpoint, uint64_t timeout)
{
	if (!is_in(endpoint, IN(ADDRESSED)))
		return VB_WRONG_STATE;
	return enter(endpoint, VB_EP_RESOLVING, ops(endpoint)->resolve(endpoint->conn, timeout));
}

int vb_endpoint_set_path(struct vb_endpoint *endpoint, const struct vb_path *path)
{
	if (!is_in(endpoint, IN(ADDRESSED)))
		return VB_WRONG_STATE;
	if (vb_endpoint_is_iwarp(endpoint))
		return -EOPNOTSUPP;
	endpoint->conn->path = *path;
	return enter(endpoint, VB_EP_RESOLVED, 0);
}

int vb_endpoint_connect(struct vb_endpoint *endpoint, const struct vb_conn_params *params)
{
	int error;

	if (!is_in(endpoint, IN(RESOLVED)))
		return VB_WRONG_STATE;
	endpoint->own_qpn = params->qpn;
	error = ops(endpoint)->connect(endpoint->conn, params);
	if (!error)
		vb_redial_note_connect(endpoint, params);
	return enter(endpoint, VB_EP_CONNECTING, error);
}

int vb_endpoint_accept(struct vb_endpoint *endpoint, const struct vb_conn_params *params)
{
	if (!is_in(endpoint, IN(REQUESTED)))
		return VB_WRONG_STATE;
	endpoint->own_qpn = params->qpn;
	return enter(endpoint,
		     vb_endpoint_is_datagram(endpoint) ? VB_EP_CONNECTED : VB_EP_ACCEPTING,
		     ops(endpoint)->accept(endpoint->conn, params));
}

int vb_endpoint_confirm(struct vb_endpoint *endpoint, const void *data, uint16_t length)
{
	int error;

	if (!is_in(endpoint, IN(REPLIED)))
		return VB_WRONG_STATE;
	error = ops(endpoint)->confirm(endpoint->conn, data, length);
	if (!error)
		vb_redial_note_established(endpoint);
	return enter(endpoint, VB_EP_CONNECTED, error);
}

int vb_endpoint_reject(struct vb_endpoint *endpoint, int reason, const void *data, uint16_t length)
{
	/* Until the RTU comes, InfiniBand lets the passive side take its reply back. */
	if (!is_in(endpoint, IN(REQUESTED) | IN(REPLIED) | IN(ACCEPTING)))
		return VB_WRONG_STATE;
	return enter(endpoint, VB_EP_FAILED,
		     ops(endpoint)->reject(endpoint->conn, reason, data, length));
}

int vb_endpoint_notify(struct vb_endpoint *endpoint)
{
	if (!is_in(endpoint, EVER_CONNECTING))
		return VB_WRONG_STATE;
	return ops(endpoint)->notify ? ops(endpoint)->notify(endpoint->conn) : 0;
}

int vb_endpoint_disconnect(struct vb_endpoint *endpoint, const void *data, uint16_t length)
{
	if (!is_in(endpoint, IN(ACCEPTING) | IN(CONNECTED) | IN(PEER_CLOSING)) ||
	    vb_endpoint_is_datagram(endpoint))
		return VB_WRONG_STATE;
	return enter(endpoint, VB_EP_DISCONNECTING,
		     ops(endpoint)->disconnect(endpoint->conn, data, length));
}

int vb_endpoint_qp_attr(struct vb_endpoint *endpoint, struct ibv_qp_attr *attr, int *mask)
{
	if (!is_in(endpoint, ~IN(IDLE)))
		return VB_WRONG_STATE;
	return ops(endpoint)->qp_attr(endpoint->conn, attr, mask);
}

int vb_endpoint_join(struct vb_endpoint *endpoint, const union vb_address *address, bool send_only,
		     void *group)
{
	if (!is_in(endpoint, IN(BOUND) | IN(ADDRESSED)) || !endpoint->device)
		return VB_WRONG_STATE;
	if (!vb_endpoint_is_datagram(endpoint))
		return vb_refuse(-EINVAL, "only a datagram ID can join a group");
	if (!ops(endpoint)->join)
		return -EOPNOTSUPP;
	return ops(endpoint)->join(endpoint->conn, address, send_only, group);
}

void vb_endpoint_leave(struct vb_endpoint *endpoint, void *group)
{
	if (!vb_endpoint_is_inherited(endpoint))
		ops(endpoint)->leave(endpoint->conn, group);
}
