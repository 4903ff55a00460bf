/* The iWARP device, and what its QPs' changes mean for their connections. */
#include "iwarp/iwarp.h"

#include "base/alloc.h"
#include "base/settings.h"
#include "iwarp/conn.h"
#include "verbs/likeness.h"

enum {
	MAX_QPN = 0xffffff
};

/* Ample for a peer that runs, and all that a stopped one costs. */
#define DELIVERY_PATIENCE (2 * VB_SECOND)

static struct vb_iwarp_qp *iwarp_qp(struct vb_qp *qp)
{
	return vb_container_of(qp, struct vb_iwarp_qp, base);
}

/* Stops the stream at once, before the core flushes or frees the queues. */
static void stop_stream(struct vb_iwarp_qp *qp)
{
	if (qp->conn)
		qp->conn->stream->stopped = true;
}

static void close_or_abandon(struct vb_mpa_conn *conn)
{
	if (vb_mpa_step(conn, VB_MPA_DO_CLOSE) || vb_mpa_step(conn, VB_MPA_DO_ABORT))
		return;
	vb_mpa_push(conn);
}

/* As on Linux: what TCP does not take now is flushed, and so is a read that awaits its data. */
static void close_at_once(struct vb_mpa_conn *conn)
{
	if (!conn->stream->stopped)
		vb_mpa_push(conn);
	if (conn->qp && conn->was_up && conn->qp->base.sq.done != conn->qp->base.sq.posted)
		vb_mpa_release_qp(conn);
	close_or_abandon(conn);
}

/* Deferred, because the change may have come from deep within the stream. */
static void follow_state(struct vb_work *work)
{
	struct vb_iwarp_qp *qp = vb_container_of(work, struct vb_iwarp_qp, changed);
	struct vb_mpa_conn *conn = qp->conn;

	/* The core has cleared the attributes, and a new QP has these. */
	if (qp->base.state == IBV_QPS_RESET)
		qp->base.attr.qp_access_flags = VB_REMOTE_RIGHTS;
	if (qp->base.state == IBV_QPS_SQD) {
		if (conn)
			close_at_once(conn);
		if (!qp->conn && qp->base.state == IBV_QPS_SQD)
			vb_qp_enter(&qp->base, IBV_QPS_ERR);
	} else if (conn) {
		vb_mpa_release_qp(conn);
		if (conn->stream->failed || !vb_mpa_step(conn, VB_MPA_DO_ABORT))
			vb_mpa_push(conn);
	}
}

static void qp_changed(struct vb_qp *base, enum ibv_qp_state from, int mask)
{
	struct vb_iwarp_qp *qp = iwarp_qp(base);
	bool halted = base->state == IBV_QPS_ERR || base->state == IBV_QPS_RESET;

	if (base->state != IBV_QPS_RESET &&
	    (base->state == from || (!halted && base->state != IBV_QPS_SQD)))
		return;
	/* Neither the program nor the stream did this: a CQ has overrun, say. */
	if (halted && !mask && qp->conn && !qp->conn->stream->stopped)
		vb_stream_terminate(qp->conn->stream,
				    &(struct vb_terminate){ .cause = VB_TERM_RDMAP_GLOBAL });
	if (halted)
		stop_stream(qp);
	vb_work_escalate(&qp->changed);
}

static void qp_moved(struct vb_qp *qp, struct vb_shard *from)
{
	struct vb_mpa_conn *conn = iwarp_qp(qp)->conn;
	int err = conn ? vb_mpa_move(conn, vb_qp_loop(qp)) : 0;

	if (err)
		vb_mpa_fail(conn, err);
}

static int qp_create(struct vb_qp *qp)
{
	struct vb_iwarp_device *device = vb_container_of(qp->device, struct vb_iwarp_device, base);

	/* The numbers never leave this process. Programs take 0 and 1 for special. */
	do
		device->last_qpn = device->last_qpn < MAX_QPN ? VB_MAX(device->last_qpn, 1) + 1 : 2;
	while (vb_hash_find(&device->base.qps, device->last_qpn));
	qp->ibv.qp_num = device->last_qpn;
	iwarp_qp(qp)->changed.run = follow_state;
	/* An iWARP QP is born Idle, which shows as Init: it takes receives, and can connect. */
	qp->state = IBV_QPS_INIT;
	qp->attr.qp_access_flags = VB_REMOTE_RIGHTS;
	return 0;
}

static void qp_destroy(struct vb_qp *base)
{
	struct vb_iwarp_qp *qp = iwarp_qp(base);
	struct vb_mpa_conn *conn = qp->conn;

	vb_work_cancel(&qp->changed);
	if (!conn)
		return;
	stop_stream(qp);
	vb_mpa_release_qp(conn);
	close_or_abandon(conn);
}

static void send_posted(struct vb_qp *qp)
{
	if (iwarp_qp(qp)->conn)
		vb_mpa_send_posted(iwarp_qp(qp)->conn);
}

static void recv_posted(struct vb_qp *qp)
{
	if (iwarp_qp(qp)->conn)
		vb_mpa_recv_posted(iwarp_qp(qp)->conn);
}

static size_t undelivered(struct vb_device *port, const struct vb_context *context)
{
	struct vb_iwarp_device *device = vb_container_of(port, struct vb_iwarp_device, base);
	size_t bytes = 0;

	vb_list_for_each(conn, &device->connections, struct vb_mpa_conn, device_node)
		if (conn->was_up && conn->generation == vb_fork_generation &&
		    (!context || !conn->qp || conn->qp->base.object.context == context))
			bytes += vb_tcp_unacknowledged(&conn->tcp);
	return bytes;
}

/*
 * Requests complete once TCP has their bytes. A closed socket would drop those on the peer's next
 * message, so it stays open for as long as they move.
 */
static void await_sends(struct vb_device *device, const struct vb_context *context)
{
	static struct vb_condition never;
	size_t least = SIZE_MAX;

	for (uint64_t deadline = VB_NEVER; vb_now() < deadline && !vb_clock_is_virtual();) {
		size_t bytes = 0;

		vb_device_for_each_port(port, device)
			bytes += undelivered(port, context);
		if (!bytes)
			return;
		if (bytes < least)
			deadline = vb_now() + DELIVERY_PATIENCE;
		least = VB_MIN(least, bytes);
		vb_wait_uninterruptibly(&never, vb_now() + VB_MILLISECOND);
	}
}

/* The kernel finishes a close that we have begun, as it does at exit. */
static void close_device(struct vb_device *base)
{
	struct vb_iwarp_device *device = vb_container_of(base, struct vb_iwarp_device, base);

	vb_list_for_each_safe(conn, &device->connections, struct vb_mpa_conn, device_node) {
		if (!conn->orphaned)
			continue;
		vb_tcp_discard(&conn->tcp); /* unread bytes would make the close a reset */
		vb_mpa_free(conn);
	}
}

static const struct vb_transport transport = {
	.qp_size = sizeof(struct vb_iwarp_qp),
	.qp_types = 1U << IBV_QPT_RC,
	.missing_opcodes = 1U << IBV_WR_SEND_WITH_IMM, /* RFC 7306 has no such message */
	.transition_allowed = vb_iwarp_transition,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.qp_changed = qp_changed,
	.qp_peer = vb_iwarp_qp_peer,
	.qp_moved = qp_moved,
	.send_posted = send_posted,
	.recv_posted = recv_posted,
	.await_sends = await_sends,
	.close = close_device,
};

/* An iWARP port's one GID is a hardware address, not an IP address. */
static void describe_port(struct vb_device *device)
{
	struct vb_port *port = &device->port;

	port->attr.gid_tbl_len = 1;
	port->gids[0].type = IBV_GID_TYPE_IB;
	port->gids[0].gid.global.subnet_prefix = device->attr.node_guid;
	port->gids[0].gid.raw[5] += device->port_num - 1;
	vb_port_imitate(device);
}

int vb_iwarp_device_create(const struct vb_device_config *config, struct vb_device **created)
{
	struct vb_iwarp_device *device = vb_alloc(sizeof(*device));

	if (!device)
		return -ENOMEM;

	int err = vb_device_init(&device->base, config->name, IBV_TRANSPORT_IWARP, &transport);

	if (err) {
		vb_free(device);
		return err;
	}
	device->base.port_num = VB_MAX(config->port, 1);
	describe_port(&device->base);
	vb_list_init(&device->callers);
	vb_list_init(&device->connections);
	device->connector = (struct vb_connector){ &vb_mpa_connector_ops, &device->base };
	device->base.connector = &device->connector;
	device->crc = vb_setting_on(VB_SET_MPA_CRC);
	device->markers = vb_setting_on(VB_SET_MPA_MARKERS);
	device->recv_grace = vb_setting_on(VB_SET_RECV_GRACE) && !vb_lab.chaos;
	device->revision = (uint8_t)(1 + vb_setting_choice(VB_SET_MPA_REVISION));
	*created = &device->base;
	return 0;
}
