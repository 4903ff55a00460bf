/* The MPA request and reply, and the parameters that follow from them. */
#include "iwarp/conn.h"

#include "base/log.h"

/* A Send is not offered: a responder might spend a receive on it. */
#define RTR_OFFERED (VB_MPA_RTR_WRITE | VB_MPA_RTR_READ)

static int prepare(struct vb_mpa_conn *conn, struct vb_mpa_frame *frame,
		   const struct vb_conn_params *params)
{
	frame->private_data = params->private_data;
	frame->private_len = params->private_data_len;

	int len = vb_mpa_frame_encode(conn->outgoing.bytes, frame);

	if (len < 0)
		return vb_refuse(-EINVAL, "%u bytes of private data are more than MPA carries",
				 params->private_data_len);
	if (params->responder_resources > VB_MAX_RD_ATOMIC ||
	    params->initiator_depth > VB_MAX_RD_ATOMIC)
		return vb_refuse(-EINVAL,
				 "responder_resources and initiator_depth may be at most %d",
				 VB_MAX_RD_ATOMIC);
	conn->outgoing.len = (uint32_t)len;
	return 0;
}

static struct vb_stream_params own_params(const struct vb_mpa_conn *conn,
					  const struct vb_conn_params *params)
{
	return (struct vb_stream_params){
		.crc = vb_mpa_device(conn)->crc,
		.receive_markers = vb_mpa_device(conn)->markers,
		.ird = params->responder_resources,
		.ord = params->initiator_depth,
	};
}

static void grant_wishes(struct vb_stream_params *agreed, const struct vb_mpa_frame *theirs)
{
	agreed->crc |= theirs->crc;
	agreed->send_markers = theirs->markers;
	/* An RDMA Consortium adapter negotiates nothing (RFC 5044, appendix C). */
	if (theirs->revision == 0 && theirs->markers)
		agreed->version_0 = agreed->receive_markers = agreed->crc = true;
	if (theirs->enhanced)
		agreed->ord = (uint8_t)VB_MIN(agreed->ord, theirs->ird);
}

static uint8_t choose_rtr(uint8_t kinds)
{
	if (kinds & VB_MPA_RTR_WRITE)
		return VB_MPA_RTR_WRITE;
	return kinds & VB_MPA_RTR_READ ? VB_MPA_RTR_READ : kinds;
}

int vb_mpa_prepare_request(struct vb_mpa_conn *conn, const struct vb_conn_params *params)
{
	uint8_t revision = vb_mpa_device(conn)->revision;

	conn->params = own_params(conn, params);
	conn->params.initiator = true;

	struct vb_mpa_frame frame = {
		.markers = conn->params.receive_markers,
		.crc = conn->params.crc,
		.revision = revision,
		.enhanced = revision >= 2,
		.peer_to_peer = true,
		.rtr = RTR_OFFERED,
		.ird = conn->params.ird,
		.ord = conn->params.ord,
	};

	return prepare(conn, &frame, params);
}

/* A reply is of the request's revision, and leaves unstated the depths that the request did. */
int vb_mpa_prepare_reply(struct vb_mpa_conn *conn, const struct vb_conn_params *params, bool reject)
{
	const struct vb_mpa_frame *theirs = &conn->theirs;
	struct vb_stream_params *agreed = &conn->params;

	*agreed = own_params(conn, params);
	grant_wishes(agreed, theirs);
	if (theirs->peer_to_peer)
		agreed->rtr = choose_rtr(theirs->rtr ? theirs->rtr : RTR_OFFERED);

	struct vb_mpa_frame frame = {
		.reply = true,
		.markers = agreed->receive_markers,
		.crc = agreed->crc,
		.reject = reject,
		.revision = theirs->revision,
		.enhanced = theirs->enhanced,
		.peer_to_peer = theirs->peer_to_peer,
		.rtr = agreed->rtr,
		.ird = theirs->ord == VB_MPA_DEPTH_UNSTATED ? VB_MPA_DEPTH_UNSTATED : agreed->ird,
		.ord = theirs->ird == VB_MPA_DEPTH_UNSTATED ? VB_MPA_DEPTH_UNSTATED : agreed->ord,
	};

	return prepare(conn, &frame, params);
}

uint16_t vb_mpa_settle(struct vb_mpa_conn *conn)
{
	const struct vb_mpa_frame *theirs = &conn->theirs;
	struct vb_stream_params *agreed = &conn->params;

	grant_wishes(agreed, theirs);
	if (theirs->revision > vb_mpa_device(conn)->revision)
		return VB_TERM_MPA_FRAME;
	if (theirs->enhanced && theirs->ord != VB_MPA_DEPTH_UNSTATED) {
		if (theirs->ord > VB_MAX_RD_ATOMIC)
			return VB_TERM_MPA_IRD;
		agreed->ird = (uint8_t)VB_MAX(agreed->ird, theirs->ord);
	}
	agreed->rtr = choose_rtr(theirs->rtr & RTR_OFFERED);
	return theirs->peer_to_peer && !agreed->rtr ? VB_TERM_MPA_NO_RTR : 0;
}

/* A peer that states no depths may want as much as we can give. */
struct vb_conn_params vb_mpa_peer_params(const struct vb_mpa_conn *conn)
{
	const struct vb_mpa_frame *theirs = &conn->theirs;

	return (struct vb_conn_params){
		.private_data = theirs->private_len ? theirs->private_data : NULL,
		.private_data_len = theirs->private_len,
		.responder_resources = (uint8_t)VB_MIN(theirs->enhanced ? theirs->ord : UINT8_MAX,
						       VB_MAX_RD_ATOMIC),
		.initiator_depth = (uint8_t)VB_MIN(theirs->enhanced ? theirs->ird : UINT8_MAX,
						   VB_MAX_RD_ATOMIC),
	};
}

/* It is the socket's first write, and far smaller than any send buffer. */
int vb_mpa_send_frame(struct vb_mpa_conn *conn)
{
	struct iovec frame = { conn->outgoing.bytes, conn->outgoing.len };
	long sent;

	if (vb_mpa_in_lab(conn) && vb_mpa_lab_holds_frame(conn))
		return 0;
	sent = vb_tcp_send(&conn->tcp, &frame, 1);
	if (sent < 0)
		return sent == -EPIPE ? -ECONNRESET : (int)sent;
	return sent == conn->outgoing.len ? 0 : -ENOBUFS;
}

static void take_frame(struct vb_mpa_conn *conn)
{
	char peer[VB_ADDRESS_TEXT_LEN];

	vb_mpa_lab_received(conn, &(struct iovec){ conn->incoming.bytes, conn->incoming.len },
			    conn->incoming.len);
	if (vb_mpa_frame_decode(&conn->theirs, conn->incoming.bytes, conn->incoming.len,
				conn->params.initiator) > 0) {
		vb_mpa_step(conn, VB_MPA_GOT_FRAME);
		return;
	}
	conn->theirs = (struct vb_mpa_frame){ 0 };
	vb_debug("%s does not speak MPA revision 0, 1 or 2",
		 vb_address_text(&conn->base.remote, peer));
	vb_mpa_fail(conn, -EPROTO);
}

/* Reads no byte beyond the frame: what follows it waits in the socket until the QP is ready. */
bool vb_mpa_read_frame(struct vb_mpa_conn *conn)
{
	struct vb_mpa_frame_buffer *frame = &conn->incoming;

	for (;;) {
		int len = vb_mpa_frame_len(frame->bytes, frame->len, conn->params.initiator);

		if (len < 0 || (uint32_t)len == frame->len) {
			take_frame(conn);
			return true;
		}

		struct iovec space = { frame->bytes + frame->len, (uint32_t)len - frame->len };
		long got = vb_tcp_receive(&conn->tcp, &space, 1);

		if (got == -EAGAIN)
			return false;
		if (got == 0)
			return vb_mpa_step(conn, VB_MPA_GOT_FIN);
		if (got < 0) {
			vb_mpa_fail(conn, (int)got);
			return true;
		}
		frame->len += (uint32_t)got;
	}
}
