#include "endpoint/endpoint.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "endpoint/redial.h"

#define IN(state) (1U << VB_EP_##state)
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

static bool is_in(const struct vb_endpoint *endpoint, unsigned states)
{
	return states & 1U << endpoint->state && !vb_endpoint_is_inherited(endpoint);
}

static const struct vb_connector_ops *ops(const struct vb_endpoint *endpoint)
{
	return endpoint->device->connector->ops;
}

static int enter(struct vb_endpoint *endpoint, enum vb_endpoint_state state, int error)
{
	if (!error)
		endpoint->state = state;
	vb_endpoint_lab_follow(endpoint);
	return error;
}

static void attach(struct vb_endpoint *endpoint, struct vb_conn *conn)
{
	conn->handler = on_event;
	conn->owner = endpoint;
	conn->options = endpoint->options;
	endpoint->conn = conn;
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
	struct vb_endpoint *request;

	if (!listener->backlog_room || vb_endpoint_create(listener->device, listener->space,
							  event->request->qp_type, &request))
		return false;
	request->options = listener->options;
	attach(request, event->request);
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
	vb_redial_forget(endpoint);
	if (endpoint->state == VB_EP_CONNECTING && next != VB_EP_FAILED)
		remember_peer(endpoint, &event->peer);
	endpoint->state = next == VB_EP_RESOLVED && event->status ? VB_EP_ADDRESSED : next;
	endpoint->status = event->status;
	endpoint->rejection = event->rejection;
	endpoint->reason = event->reason;
	vb_endpoint_lab_follow(endpoint);
	if (vb_lab.explain)
		vb_endpoint_explain(endpoint, event);
}

static void on_event(struct vb_conn *conn, const struct vb_conn_event *event)
{
	struct vb_endpoint *endpoint = conn->owner;
	bool expected = is_in(endpoint, rules[event->type].from);

	if (event->type == VB_CONN_REQUEST && !(expected && admit(endpoint, event))) {
		vb_endpoint_explain_refusal(endpoint);
		ops(endpoint)->destroy(event->request);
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

void vb_endpoint_reset(struct vb_endpoint *endpoint)
{
	vb_list_for_each_safe(request, &endpoint->requests, struct vb_endpoint, node)
		vb_endpoint_destroy(request);
	vb_redial_forget(endpoint);
	if (endpoint->conn)
		ops(endpoint)->destroy(endpoint->conn);
	endpoint->conn = NULL;
	enter(endpoint, VB_EP_IDLE, 0);
	endpoint->options.outgoing = false;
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
	if (endpoint->conn)
		endpoint->conn->options = endpoint->options;
}

static int open_conn(struct vb_endpoint *endpoint)
{
	struct vb_conn *conn;
	int error;

	if (!is_in(endpoint, IN(IDLE)))
		return VB_WRONG_STATE;
	if (!endpoint->device->connector)
		return -EOPNOTSUPP;
	error = ops(endpoint)->create(endpoint->device->connector, endpoint->space,
				      endpoint->qp_type, &conn);
	if (!error)
		attach(endpoint, conn);
	return error;
}

int vb_endpoint_bind(struct vb_endpoint *endpoint, const union vb_address *address)
{
	int error = open_conn(endpoint);

	if (error)
		return error;
	error = ops(endpoint)->bind(endpoint->conn, address);
	if (error)
		vb_endpoint_reset(endpoint);
	return enter(endpoint, VB_EP_BOUND, error);
}

int vb_endpoint_bind_source(struct vb_endpoint *endpoint, const union vb_address *address)
{
	int error = vb_address_is_wildcard(address) ? 0 : vb_address_check_local(address);

	if (error)
		return error;
	endpoint->options.outgoing = true;
	return vb_endpoint_bind(endpoint, address);
}

int vb_endpoint_bind_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			     uint64_t service_id)
{
	int error;

	if (vb_endpoint_is_iwarp(endpoint))
		return -EAFNOSUPPORT;
	if (!service_id)
		return -EINVAL;
	if (gid && vb_port_find_gid(&endpoint->device->port, gid) < 0)
		return -EADDRNOTAVAIL;
	error = open_conn(endpoint);
	if (error)
		return error;
	endpoint->conn->service_id = service_id;
	if (gid)
		endpoint->conn->path.sgid = *gid;
	return enter(endpoint, VB_EP_BOUND, 0);
}

static int bind_if_idle(struct vb_endpoint *endpoint, sa_family_t family,
			int (*bind)(struct vb_endpoint *, const union vb_address *))
{
	union vb_address any = { .v6.sin6_family = family };

	if (endpoint->state == VB_EP_IDLE)
		return bind(endpoint, &any);
	return is_in(endpoint, IN(BOUND)) ? 0 : VB_WRONG_STATE;
}

int vb_endpoint_listen(struct vb_endpoint *endpoint, int backlog)
{
	int error = bind_if_idle(endpoint, AF_INET, vb_endpoint_bind);

	if (error)
		return error;
	endpoint->backlog_room = backlog > 0 ? backlog : VB_DEFAULT_BACKLOG;
	return enter(endpoint, VB_EP_LISTENING, ops(endpoint)->listen(endpoint->conn));
}

void vb_endpoint_take(struct vb_endpoint *request)
{
	if (!request->listener)
		return;
	vb_list_remove(&request->node);
	request->listener->backlog_room++;
	request->listener = NULL;
}

/* As with sockets, connecting to the wildcard address means this host. */
static void point_at_this_host(union vb_address *address)
{
	if (address->any.sa_family == AF_INET)
		address->v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else
		address->v6.sin6_addr = in6addr_loopback;
}

static int choose_source(struct vb_conn *conn, const union vb_address *remote)
{
	union vb_address source;
	int error;

	if (!vb_address_is_wildcard(&conn->local))
		return 0;
	error = vb_address_source_for(remote, &source);
	if (error)
		return error;
	vb_address_set_port(&source, vb_address_port(&conn->local));
	conn->local = source;
	return 0;
}

int vb_endpoint_aim(struct vb_endpoint *endpoint, const union vb_address *destination)
{
	union vb_address remote = *destination;
	int error = bind_if_idle(endpoint, remote.any.sa_family, vb_endpoint_bind_source);

	if (error)
		return error;
	if (endpoint->conn->local.any.sa_family != remote.any.sa_family)
		return -EINVAL;
	if (vb_address_is_wildcard(&remote))
		point_at_this_host(&remote);
	error = choose_source(endpoint->conn, &remote);
	if (!error)
		endpoint->conn->remote = remote;
	return enter(endpoint, VB_EP_ADDRESSED, error);
}

int vb_endpoint_aim_at_service(struct vb_endpoint *endpoint, const union ibv_gid *gid,
			       uint64_t service_id)
{
	int error = 0;

	if (endpoint->state == VB_EP_IDLE)
		error = vb_endpoint_bind_service(endpoint, NULL, service_id);
	if (error)
		return error;
	if (!is_in(endpoint, IN(BOUND)))
		return VB_WRONG_STATE;
	if (!endpoint->conn->service_id || !service_id)
		return -EINVAL;
	endpoint->conn->service_id = service_id;
	endpoint->conn->path.dgid = *gid;
	return enter(endpoint, VB_EP_ADDRESSED, 0);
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
	if (!is_in(endpoint, IN(BOUND) | IN(ADDRESSED)))
		return VB_WRONG_STATE;
	if (!vb_endpoint_is_datagram(endpoint))
		return -EINVAL;
	if (!ops(endpoint)->join)
		return -EOPNOTSUPP;
	return ops(endpoint)->join(endpoint->conn, address, send_only, group);
}

void vb_endpoint_leave(struct vb_endpoint *endpoint, void *group)
{
	if (!vb_endpoint_is_inherited(endpoint))
		ops(endpoint)->leave(endpoint->conn, group);
}
