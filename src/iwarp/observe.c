/*
 * Shows a stream to the lab. A delay closes a gate before the socket, so all that follows waits
 * too, and a port that is down keeps it closed both ways.
 */
#include "observe/observe.h"
#include "base/sys.h"
#include "iwarp/conn.h"
#include "wire/pcap.h"

#define OUTAGE_POLL (5 * VB_MILLISECOND)
#define DAMAGED_BYTE 7 /* of an FPDU: in its DDP header, which is never borrowed memory */

void vb_iwarp_qp_peer(struct vb_qp *qp, struct vb_qp_peer *peer)
{
	const struct vb_mpa_conn *conn = vb_container_of(qp, struct vb_iwarp_qp, base)->conn;

	if (!conn)
		return;
	*peer = (struct vb_qp_peer){ "tcp", true, .port = vb_address_port(&conn->base.remote) };
	vb_address_to_gid(&conn->base.remote, peer->gid);
}

void vb_mpa_lab_stop(struct vb_mpa_conn *conn)
{
	vb_timer_cancel(&conn->lab.gate);
	if (conn->lab.delaying && conn->generation == vb_fork_generation)
		vb_lab.delayed--;
	conn->lab.closed = conn->lab.delaying = false;
}

static void open_gate(struct vb_timer *timer)
{
	struct vb_mpa_conn *conn = vb_container_of(timer, struct vb_mpa_conn, lab.gate);
	int err = 0;

	vb_mpa_lab_stop(conn);
	if (vb_mpa_port_down(conn)) {
		vb_mpa_lab_stall(conn);
		return;
	}
	if (conn->lab.stalled_events && conn->tcp.watch.events == EPOLLET)
		vb_watch_set(&conn->tcp.watch, conn->lab.stalled_events);
	conn->lab.stalled_events = 0;
	if (conn->lab.frame_waits)
		err = vb_mpa_send_frame(conn);
	if (err)
		vb_mpa_fail(conn, err);
	else if (conn->stream && conn->state >= VB_MPA_REPLY_SENT)
		vb_mpa_push(conn);
}

static void close_gate(struct vb_mpa_conn *conn, uint64_t delay)
{
	uint64_t until = vb_now() + delay;

	conn->lab.gate.expired = open_gate;
	if (!conn->lab.closed || until > conn->lab.gate.deadline)
		vb_timer_at(&conn->lab.gate, until);
	conn->lab.closed = true;
}

static void delay(struct vb_mpa_conn *conn, uint64_t by)
{
	close_gate(conn, by);
	vb_lab.delayed += !conn->lab.delaying;
	conn->lab.delaying = true;
}

void vb_mpa_lab_stall(struct vb_mpa_conn *conn)
{
	if (conn->tcp.watch.events != EPOLLET)
		conn->lab.stalled_events = conn->tcp.watch.events;
	vb_watch_set(&conn->tcp.watch, EPOLLET);
	if (!conn->lab.closed)
		close_gate(conn, OUTAGE_POLL);
}

static bool is_closed(struct vb_mpa_conn *conn)
{
	if (vb_mpa_port_down(conn) && !conn->lab.closed)
		close_gate(conn, OUTAGE_POLL);
	return conn->lab.closed;
}

static void consult(struct vb_mpa_conn *conn, enum vb_packet_kind kind)
{
	struct vb_observed_message message = { conn->base.connector->device,
					       conn->qp ? &conn->qp->base : NULL,
					       &conn->base.remote, kind };

	vb_observers.message_leaves(&message);
	if (message.delay)
		delay(conn, message.delay);
}

static struct vb_stream_capture *capture_of(struct vb_mpa_conn *conn)
{
	conn->lab.capture.local = conn->base.local;
	conn->lab.capture.remote = conn->base.remote;
	return &conn->lab.capture;
}

static bool is_connected(const struct vb_mpa_conn *conn)
{
	union vb_address peer;
	socklen_t size = sizeof(peer);

	return !vb_sys(SYS_getpeername, conn->tcp.watch.fd, &peer, &size);
}

bool vb_mpa_lab_holds_frame(struct vb_mpa_conn *conn)
{
	const struct iovec frame = { conn->outgoing.bytes, conn->outgoing.len };
	bool rejects = conn->state == VB_MPA_DEAD;

	if (!conn->lab.frame_waits && !rejects)
		consult(conn, conn->params.initiator ? VB_PACKET_REQ : VB_PACKET_REP);
	conn->lab.frame_waits = !rejects && is_closed(conn);
	if (!conn->lab.frame_waits && is_connected(conn))
		vb_observers.stream_bytes(capture_of(conn), &frame, 0, frame.iov_len, true);
	return conn->lab.frame_waits;
}

static enum vb_packet_kind kind_of(uint8_t opcode)
{
	switch (opcode) {
	case VB_RDMAP_WRITE:
	case VB_RDMAP_IMMEDIATE:
	case VB_RDMAP_IMMEDIATE_SOLICITED:
		return VB_PACKET_WRITE;
	case VB_RDMAP_READ_REQUEST:
		return VB_PACKET_READ;
	case VB_RDMAP_ATOMIC_REQUEST:
		return VB_PACKET_ATOMIC;
	case VB_RDMAP_READ_RESPONSE:
	case VB_RDMAP_ATOMIC_RESPONSE:
		return VB_PACKET_RESPONSE;
	default:
		return VB_PACKET_SEND;
	}
}

void vb_stream_lab_begin(struct vb_stream *stream, uint8_t opcode)
{
	struct vb_stream_out *out = &stream->out;
	struct vb_observed_message message = { stream->qp->device, stream->qp,
					       .kind = kind_of(opcode),
					       .has_crc = out->framer.crc };

	/* The ready-to-receive message, which comes before RTS, is not the program's. */
	if (opcode == VB_RDMAP_TERMINATE || stream->qp->state < IBV_QPS_RTS)
		return;
	vb_observers.message_leaves(&message);
	out->delay = VB_MAX(out->delay, message.delay);
	if (message.corrupt && !out->damage_at)
		out->damage_at = out->framer.end + DAMAGED_BYTE;
}

/* What the socket refuses is offered again, and must not be recorded again. */
bool vb_mpa_lab_holds_output(struct vb_mpa_conn *conn, const struct iovec *iov, size_t len)
{
	struct vb_stream_out *out = &conn->stream->out;
	uint32_t fresh = VB_MIN(out->framer.position - conn->lab.recorded, len);

	if (out->damage_at && out->damage_at < out->framer.end)
		out->framer.buffer[out->damage_at] ^= 1;
	if (out->delay)
		delay(conn, out->delay);
	out->damage_at = out->delay = 0;
	if (is_closed(conn))
		return true;
	vb_observers.stream_bytes(capture_of(conn), iov, len - fresh, fresh, true);
	conn->lab.recorded = out->framer.position;
	return false;
}

bool vb_mpa_lab_holds_close(struct vb_mpa_conn *conn)
{
	if (!conn->lab.closing && conn->state == VB_MPA_CLOSING)
		consult(conn, conn->stream->in.ended ? VB_PACKET_DREP : VB_PACKET_DREQ);
	conn->lab.closing = true;
	if (is_closed(conn))
		return true;
	vb_observers.stream_ended(&conn->lab.capture, VB_TCP_FIN, true);
	return false;
}

void vb_mpa_lab_received(struct vb_mpa_conn *conn, const struct iovec *iov, long result)
{
	if (!vb_lab.packets || result == -EAGAIN || result == -EFAULT)
		return;
	if (result > 0)
		vb_observers.stream_bytes(capture_of(conn), iov, 0, (size_t)result, false);
	else
		vb_observers.stream_ended(&conn->lab.capture, result ? VB_TCP_RST : VB_TCP_FIN,
					  false);
}
