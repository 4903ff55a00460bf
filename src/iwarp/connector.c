/* The connection as its owner sees it: the calls of verbs/connector.h, and the events. */
#include "iwarp/conn.h"

#include "base/alloc.h"

static struct vb_mpa_conn *mpa_of(struct vb_conn *base)
{
	struct vb_mpa_conn *conn = vb_container_of(base, struct vb_mpa_conn, base);

	vb_mpa_claim(conn);
	return conn;
}

static bool socket_ready(struct vb_watch *watch, uint32_t events)
{
	struct vb_mpa_conn *conn = vb_container_of(watch, struct vb_mpa_conn, tcp.watch);

	if (vb_unlikely(conn->state != VB_MPA_FPDU_MODE) && !vb_in_control()) {
		conn->escalated_events |= events;
		vb_work_escalate(&conn->escalation);
		return false;
	}
	if (vb_unlikely(vb_mpa_port_down(conn))) {
		vb_mpa_lab_stall(conn);
		return false;
	}
	switch (conn->state) {
	case VB_MPA_LISTEN:
		return vb_mpa_take_calls(conn);
	case VB_MPA_CONNECTING:
		return vb_mpa_step(conn, VB_MPA_GOT_CONNECTED);
	case VB_MPA_REQUEST_WAIT:
	case VB_MPA_REQUEST_SENT:
		return vb_mpa_read_frame(conn);
	case VB_MPA_REQUEST_RECEIVED:
		return (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) &&
		       vb_mpa_step(conn, VB_MPA_GOT_FIN);
	default:
		return vb_mpa_pump(conn, events);
	}
}

static void escalated(struct vb_work *work)
{
	struct vb_mpa_conn *conn = vb_container_of(work, struct vb_mpa_conn, escalation);
	uint32_t events = conn->escalated_events;

	conn->escalated_events = 0;
	if (conn->flush.run)
		vb_mpa_catch_up(conn);
	if (events && conn->state != VB_MPA_DEAD)
		socket_ready(&conn->tcp.watch, events);
}

int vb_mpa_move(struct vb_mpa_conn *conn, struct vb_loop *to)
{
	int err = vb_watch_move(&conn->tcp.watch, to);

	if (err)
		return err;
	vb_work_move(&conn->flush, to);
	vb_timer_move(&conn->pause, to);
	return 0;
}

void vb_mpa_report(struct vb_mpa_conn *conn, enum vb_conn_event_type type)
{
	conn->events |= 1U << type;
	vb_work_defer(&conn->report);
}

static struct vb_conn_event describe(struct vb_mpa_conn *conn, enum vb_conn_event_type type)
{
	struct vb_conn_event event = { .type = type };
	bool rejected = type == VB_CONN_FAILED && conn->status == -ECONNREFUSED;

	if (type == VB_CONN_FAILED || type == VB_CONN_CLOSED)
		event.status = conn->status;
	if (rejected)
		event.rejection = conn->theirs.reject ? VB_REJECT_CONSUMER : VB_REJECT_NO_SERVICE;
	if (rejected || type == VB_CONN_REQUEST || type == VB_CONN_REPLY)
		event.peer = vb_mpa_peer_params(conn);
	if (type == VB_CONN_ESTABLISHED) {
		event.peer.responder_resources = conn->params.ird;
		event.peer.initiator_depth = conn->params.ord;
	}
	return event;
}

static void set_path(struct vb_conn *base)
{
	const struct vb_port *port = &base->connector->device->port;

	base->path = (struct vb_path){
		.sgid = port->gids[0].gid,
		.pkey = port->pkeys[0],
		.mtu = (uint8_t)port->attr.active_mtu,
	};
}

/* One event a run, and the handler comes last: it may destroy the connection. */
static void tell_owner(struct vb_work *work)
{
	struct vb_mpa_conn *conn = vb_container_of(work, struct vb_mpa_conn, report);
	struct vb_conn *hearer = &conn->base;

	if (conn->orphaned && conn->state == VB_MPA_REQUEST_RECEIVED) {
		hearer = &conn->listener->base;
		conn->orphaned = false;
		set_path(&conn->base);
	}
	if (conn->orphaned && conn->state == VB_MPA_DEAD) {
		vb_mpa_free(conn);
		return;
	}
	if (conn->orphaned || !conn->events)
		return;

	/* The types are numbered in the order in which they can happen. */
	struct vb_conn_event event = describe(conn, __builtin_ctz(conn->events));

	if (event.type == VB_CONN_REQUEST)
		event.request = &conn->base;
	conn->events &= conn->events - 1;
	if (conn->events)
		vb_work_defer(work);
	hearer->handler(hearer, &event);
}

struct vb_mpa_conn *vb_mpa_create(struct vb_connector *connector)
{
	struct vb_mpa_conn *conn = vb_alloc(sizeof(*conn));

	if (!conn)
		return NULL;
	conn->base.connector = connector;
	conn->base.space = VB_SPACE_TCP;
	conn->base.qp_type = IBV_QPT_RC;
	conn->generation = vb_fork_generation;
	conn->report.run = tell_owner;
	conn->escalation.run = escalated;
	vb_list_init(&conn->unanswered);
	vb_tcp_init(&conn->tcp, socket_ready);
	vb_list_append(&vb_mpa_device(conn)->connections, &conn->device_node);
	return conn;
}

void vb_mpa_free(struct vb_mpa_conn *conn)
{
	vb_mpa_claim(conn);
	vb_work_cancel(&conn->escalation);
	vb_list_remove(&conn->device_node);
	vb_mpa_leave_listener(conn);
	vb_mpa_pump_stop(conn);
	vb_tcp_close(&conn->tcp);
	vb_timer_cancel(&conn->deadline);
	vb_work_cancel(&conn->report);
	vb_stream_destroy(conn->stream);
	vb_free(conn);
}

static int mpa_create(struct vb_connector *connector, enum vb_port_space space,
		      enum ibv_qp_type qp_type, struct vb_conn **base)
{
	struct vb_mpa_conn *conn = vb_mpa_create(connector);

	if (!conn)
		return -ENOMEM;
	conn->base.space = space;
	conn->base.qp_type = qp_type;
	*base = &conn->base;
	return 0;
}

static int mpa_reject(struct vb_conn *base, int reason, const void *private_data, uint16_t length)
{
	struct vb_mpa_conn *conn = mpa_of(base);
	struct vb_conn_params params = { .private_data = private_data, .private_data_len = length };

	/* MPA has no answer to a reply: all that an initiator can do is break the connection. */
	if (conn->params.initiator && conn->was_up) {
		conn->ended = true;
		conn->events = 0;
		if (conn->stream->stopped) {
			vb_mpa_fail(conn, -ECONNRESET);
		} else {
			vb_stream_terminate(conn->stream,
					    &(struct vb_terminate){ .cause = VB_TERM_MPA_LOCAL });
			vb_qp_enter(conn->stream->qp, IBV_QPS_ERR);
			vb_mpa_push(conn);
		}
		return 0;
	}
	if (!vb_mpa_can(conn, VB_MPA_DO_REJECT) || vb_mpa_prepare_reply(conn, &params, true))
		return -EINVAL;
	vb_mpa_step(conn, VB_MPA_DO_REJECT);
	return 0;
}

/* The teardown may take a while, and the connection then lingers without an owner. */
static void tear_down(struct vb_mpa_conn *conn)
{
	if (vb_mpa_can(conn, VB_MPA_DO_REJECT))
		mpa_reject(&conn->base, 0, NULL, 0);
	else if (!vb_mpa_step(conn, VB_MPA_DO_CLOSE))
		vb_mpa_step(conn, VB_MPA_DO_ABORT);
	vb_mpa_release_qp(conn);
	if (conn->state == VB_MPA_CLOSING)
		vb_mpa_push(conn);
}

static void mpa_destroy(struct vb_conn *base)
{
	struct vb_mpa_conn *conn = mpa_of(base);
	bool inherited = conn->generation != vb_fork_generation;

	if (conn->state == VB_MPA_LISTEN)
		vb_mpa_drop_callers(conn);
	conn->orphaned = true;
	if (!inherited)
		tear_down(conn);
	if (inherited || !vb_mpa_can(conn, VB_MPA_TIMED_OUT))
		vb_mpa_free(conn);
}

static int mpa_bind(struct vb_conn *base, const union vb_address *address)
{
	struct vb_mpa_conn *conn = mpa_of(base);

	if (!vb_mpa_can(conn, VB_MPA_DO_LISTEN) || vb_tcp_is_bound(&conn->tcp))
		return -EINVAL;
	return vb_mpa_bind(conn, address);
}

/* Listening and connecting both need a bound socket, and a kind of service that iWARP has. */
static int check_opening(struct vb_mpa_conn *conn, enum vb_mpa_event event)
{
	const struct vb_conn *base = &conn->base;

	if (base->space != VB_SPACE_TCP || base->qp_type != IBV_QPT_RC || base->service_id)
		return -EOPNOTSUPP;
	if (!vb_mpa_can(conn, event) || !vb_tcp_is_bound(&conn->tcp))
		return -EINVAL;
	return 0;
}

static int mpa_listen(struct vb_conn *base)
{
	struct vb_mpa_conn *conn = mpa_of(base);
	int err = check_opening(conn, VB_MPA_DO_LISTEN);

	if (err)
		return err;
	vb_mpa_set_type_of_service(conn);
	err = vb_tcp_listen(&conn->tcp, VB_MPA_REQUEST_WAIT_S);
	if (!err)
		vb_mpa_step(conn, VB_MPA_DO_LISTEN);
	return err;
}

/* TCP finds its own way. */
static int mpa_resolve(struct vb_conn *base, uint64_t timeout)
{
	if (base->service_id)
		return -EOPNOTSUPP;
	if (!vb_mpa_can(mpa_of(base), VB_MPA_DO_CONNECT))
		return -EINVAL;
	set_path(base);
	vb_mpa_report(mpa_of(base), VB_CONN_RESOLVED);
	return 0;
}

static int claim_qp(struct vb_mpa_conn *conn, uint32_t qpn)
{
	struct vb_iwarp_qp *qp =
		(struct vb_iwarp_qp *)vb_qp_find(conn->base.connector->device, qpn);

	if (qp)
		vb_placement_claim(&qp->base.placement);
	if (!qp || qp->conn || qp->base.state > IBV_QPS_RTS)
		return vb_refuse(-EINVAL, "QP %#x %s", qpn,
				 qp ? "is connected already, or has failed"
				    : "does not exist on the ID's device");

	int err = vb_mpa_move(conn, vb_qp_loop(&qp->base));

	if (err)
		return err;
	conn->stream = vb_stream_create();
	if (!conn->stream)
		return -ENOMEM;
	conn->qp = qp;
	qp->conn = conn;
	return 0;
}

static int mpa_connect(struct vb_conn *base, const struct vb_conn_params *params)
{
	struct vb_mpa_conn *conn = mpa_of(base);
	int err = check_opening(conn, VB_MPA_DO_CONNECT);

	if (!err)
		err = vb_mpa_prepare_request(conn, params);
	if (!err)
		err = claim_qp(conn, params->qpn);
	if (!err)
		vb_mpa_step(conn, VB_MPA_DO_CONNECT);
	return err;
}

static int mpa_accept(struct vb_conn *base, const struct vb_conn_params *params)
{
	struct vb_mpa_conn *conn = mpa_of(base);
	int err = vb_mpa_can(conn, VB_MPA_DO_ACCEPT) ? vb_mpa_prepare_reply(conn, params, false)
						     : -EINVAL;

	if (!err)
		err = claim_qp(conn, params->qpn);
	if (err)
		return err;
	vb_mpa_set_type_of_service(conn);
	vb_mpa_step(conn, VB_MPA_DO_ACCEPT);
	return 0;
}

static int mpa_confirm(struct vb_conn *base, const void *private_data, uint16_t length)
{
	return mpa_of(base)->was_up && !length ? 0 : -EINVAL;
}

/* SQD or the peer may have begun the close already, and a FIN carries no private data. */
static int mpa_disconnect(struct vb_conn *base, const void *private_data, uint16_t length)
{
	struct vb_mpa_conn *conn = mpa_of(base);

	if (length)
		return -EINVAL;
	return vb_mpa_step(conn, VB_MPA_DO_CLOSE) || conn->was_up ? 0 : -EINVAL;
}

/* As Linux answers, but with atomics. The connection itself takes the QP to RTS. */
static int mpa_qp_attr(struct vb_conn *base, struct ibv_qp_attr *attr, int *mask)
{
	if (attr->qp_state == IBV_QPS_RTS) {
		*mask = 0;
		return 0;
	}
	if (attr->qp_state != IBV_QPS_INIT && attr->qp_state != IBV_QPS_RTR)
		return vb_refuse(-EINVAL, "rdma_init_qp_attr takes a qp_state of INIT, RTR or RTS");
	attr->qp_access_flags = VB_REMOTE_RIGHTS;
	attr->port_num = base->connector->device->port_num;
	*mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
	return 0;
}

const struct vb_connector_ops vb_mpa_connector_ops = {
	.create = mpa_create,
	.destroy = mpa_destroy,
	.bind = mpa_bind,
	.listen = mpa_listen,
	.resolve = mpa_resolve,
	.connect = mpa_connect,
	.accept = mpa_accept,
	.confirm = mpa_confirm,
	.reject = mpa_reject,
	.disconnect = mpa_disconnect,
	.qp_attr = mpa_qp_attr,
};
