/* The arrows of RoCE and InfiniBand. A packet names only the QP that it is for. */
#include <inttypes.h>

#include "base/bytes.h"
#include "base/text.h"
#include "lab/trace/ladder.h"
#include "wire/cm.h"
#include "wire/transport.h"

/* What a key's number is. */
#define OF_QP (UINT64_C(1) << 32)
#define OF_COMMUNICATION (UINT64_C(2) << 32)
#define OF_PAIRING (UINT64_C(3) << 32)
#define OF_DATAGRAMS (UINT64_C(4) << 32)

#define PSN_HALF 0x800000

struct packet {
	const struct vb_frame *frame;
	struct vb_ib_headers headers;
	unsigned int traits;
	const uint8_t *payload;
	size_t len;
	bool whole, damaged, is_cnp;
};

static bool parse(struct packet *packet, const struct vb_frame *frame)
{
	*packet = (struct packet){ frame };
	if (frame->captured < VB_BTH_LEN)
		return false;

	size_t headers_len = vb_ib_opcodes[frame->data[0]].headers_len;

	packet->headers.dest_qpn = vb_be24(frame->data + 5);
	packet->is_cnp = frame->data[0] == VB_IB_CNP || frame->data[0] == VB_ROCE_CNP;
	if (packet->is_cnp)
		return true;
	packet->damaged = frame->captured < headers_len ||
			  vb_ib_headers_decode(&packet->headers, frame->data, frame->len) < 0;
	if (packet->damaged)
		return true;
	packet->traits = vb_ib_opcodes[packet->headers.opcode].traits;
	packet->payload = frame->data + headers_len;
	packet->len = frame->len - headers_len - packet->headers.pad;
	packet->whole = frame->captured == frame->len;
	return true;
}

static bool has_psn(const struct packet *packet)
{
	return !packet->damaged && !packet->is_cnp;
}

static void pair(struct vb_tracer *tracer, const union vb_address *host, uint32_t qpn,
		 uint32_t peer_qpn)
{
	uint64_t key = vb_trace_key(host, OF_PAIRING | qpn);
	struct vb_ladder_entry *entry =
		vb_trace_find(tracer, key) ? NULL : vb_trace_enter(tracer, key, NULL, false);

	if (entry)
		entry->peer_qpn = peer_qpn;
}

/* Both directions may start from the same PSN, and a QP does not answer itself. */
void vb_trace_pair_qps(struct vb_tracer *tracer, const struct vb_frame *frame)
{
	struct packet packet;

	if (!parse(&packet, frame) || !has_psn(&packet) || packet.traits & VB_HAS_DETH)
		return;

	bool answers = packet.traits & VB_IS_RESPONSE;
	uint64_t key =
		vb_trace_key(answers ? &frame->from : &frame->to,
			     vb_trace_key(answers ? &frame->to : &frame->from, packet.headers.psn));
	__auto_type request = &tracer->requests[key % VB_PAIRING_SLOTS];

	if (!answers) {
		request->key = key;
		request->dest_qpn = packet.headers.dest_qpn;
	} else if (request->key == key &&
		   (request->dest_qpn != packet.headers.dest_qpn ||
		    vb_trace_key(&frame->from, 0) != vb_trace_key(&frame->to, 0))) {
		pair(tracer, &frame->to, packet.headers.dest_qpn, request->dest_qpn);
		pair(tracer, &frame->from, request->dest_qpn, packet.headers.dest_qpn);
	}
}

static const char *connection_title(const struct vb_frame *frame)
{
	return frame->kind == VB_FRAME_ROCE ? "RoCE connection" : "InfiniBand connection";
}

static void place_qp(struct vb_tracer *tracer, struct vb_ladder *ladder,
		     const union vb_address *host, uint32_t qpn, bool right)
{
	ladder->sides[right].qpn = qpn;
	vb_trace_enter(tracer, vb_trace_key(host, OF_QP | qpn), ladder, right);
}

static void describe_answer(struct vb_text *text, const struct vb_ib_headers *headers)
{
	static const char *const naks[] = { "out of sequence", "invalid request",
					    "remote access error", "remote operation error" };
	unsigned int code = headers->syndrome & VB_AETH_VALUE_MASK;

	if ((headers->syndrome & VB_AETH_KIND_MASK) == VB_AETH_ACK)
		vb_text_add(text, "ACK");
	else if ((headers->syndrome & VB_AETH_KIND_MASK) == VB_AETH_RNR)
		vb_text_add(text, "NAK: no receive is posted");
	else
		vb_text_add(text, "NAK: %s", code < VB_COUNT(naks) ? naks[code] : "unknown code");
}

static void describe_data(struct vb_text *text, const struct packet *packet)
{
	static const char *const parts[2][2] = { { ", middle", ", last" }, { ", first", "" } };
	const struct vb_ib_headers *headers = &packet->headers;
	unsigned int traits = packet->traits;

	vb_text_add(text, "%s%s %zu B",
		    traits & VB_IS_SEND	   ? "Send"
		    : traits & VB_IS_WRITE ? "Write"
					   : "Read response",
		    parts[!!(traits & VB_IS_FIRST)][!!(traits & VB_IS_LAST)], packet->len);
	if (traits & VB_HAS_RETH)
		vb_text_add(text, " to %#" PRIx64, headers->addr);
	if (traits & (VB_HAS_IMMEDIATE | VB_HAS_IETH))
		vb_text_add(text, ", %s %#x", traits & VB_HAS_IETH ? "invalidate" : "imm",
			    headers->immediate);
}

static void describe(struct vb_text *text, const struct packet *packet)
{
	const struct vb_ib_headers *headers = &packet->headers;
	unsigned int operation = headers->opcode & VB_OP_MASK;

	if (packet->damaged)
		vb_text_add(text, "damaged or unknown packet");
	else if (packet->is_cnp)
		vb_text_add(text, "Congestion notification");
	else if (operation == VB_OP_ACK)
		describe_answer(text, headers);
	else if (operation == VB_OP_ATOMIC_ACK)
		vb_text_add(text, "Atomic result %#" PRIx64, headers->original);
	else if (operation == VB_OP_READ_REQUEST)
		vb_text_add(text, "Read %u B from %#" PRIx64, headers->dma_len, headers->addr);
	else if (packet->traits & VB_IS_ATOMIC)
		vb_text_add(text, "%s at %#" PRIx64,
			    operation == VB_OP_FETCH_ADD ? "Fetch and add" : "Compare and swap",
			    headers->addr);
	else
		describe_data(text, packet);
}

static bool is_repeat(struct vb_ladder_side *sender, uint32_t psn)
{
	bool repeat = sender->has_psn && vb_psn_distance(psn, sender->last_psn) < PSN_HALF;

	if (!repeat)
		sender->last_psn = psn;
	sender->has_psn = true;
	return repeat;
}

static void take_connected(struct vb_tracer *tracer, const struct packet *packet)
{
	const struct vb_frame *frame = packet->frame;
	uint32_t qpn = packet->headers.dest_qpn;
	const struct vb_ladder_entry *receiver =
		vb_trace_find(tracer, vb_trace_key(&frame->to, OF_QP | qpn));
	struct vb_ladder *ladder =
		receiver ? receiver->ladder
			 : vb_ladder_create(tracer, connection_title(frame), frame);
	bool from_right = receiver && !receiver->right;
	struct vb_text label = { 0 };

	if (!ladder)
		return;
	if (!receiver) {
		const struct vb_ladder_entry *pairing =
			vb_trace_find(tracer, vb_trace_key(&frame->to, OF_PAIRING | qpn));

		place_qp(tracer, ladder, &frame->to, qpn, true);
		if (pairing)
			place_qp(tracer, ladder, &frame->from, pairing->peer_qpn, false);
	}
	if (has_psn(packet) && !(packet->traits & VB_IS_RESPONSE) &&
	    is_repeat(&ladder->sides[from_right], packet->headers.psn))
		vb_text_add(&label, "again: ");
	describe(&label, packet);
	vb_ladder_add(tracer, ladder, frame->time, from_right, "%s", label.chars);
}

static void describe_message(struct vb_text *text, const struct vb_cm_message *message)
{
	static const char *const names[] = { "REQ",  "MRA",  "REJ",	 "REP",	    "RTU",
					     "DREQ", "DREP", "SIDR REQ", "SIDR REP" };

	vb_text_add(text, "%s", names[message->kind - VB_CM_REQ]);
	if (message->kind == VB_CM_SIDR_REP && message->reason)
		vb_text_add(text, ": refused with status %u", message->reason);
	if (message->kind != VB_CM_REJ)
		return;
	if (message->reason == VB_CM_REJ_INVALID_SERVICE_ID)
		vb_text_add(text, ": nothing listens");
	else if (message->reason == VB_CM_REJ_CONSUMER)
		vb_text_add(text, ": by the program");
	else if (message->reason == VB_CM_REJ_STALE_CONNECTION)
		vb_text_add(text, ": stale connection");
	else
		vb_text_add(text, ": reason %u", message->reason);
}

static void take_message(struct vb_tracer *tracer, const struct vb_frame *frame,
			 const struct vb_cm_message *message)
{
	uint64_t own_key = vb_trace_key(&frame->from, OF_COMMUNICATION | message->local_id);
	uint64_t peer_key = vb_trace_key(&frame->to, OF_COMMUNICATION | message->remote_id);
	const struct vb_ladder_entry *sender =
		message->local_id ? vb_trace_find(tracer, own_key) : NULL;
	const struct vb_ladder_entry *receiver =
		message->remote_id ? vb_trace_find(tracer, peer_key) : NULL;
	bool from_right = receiver ? !receiver->right : sender && sender->right;
	struct vb_ladder *ladder =
		receiver ? receiver->ladder
		: sender ? sender->ladder
			 : vb_ladder_create(tracer, connection_title(frame), frame);
	uint32_t bit = 1U << (message->kind - VB_CM_REQ);
	struct vb_text label = { 0 };

	if (!ladder)
		return;
	vb_trace_enter(tracer, own_key, ladder, from_right);
	if (message->kind == VB_CM_REQ || message->kind == VB_CM_REP)
		place_qp(tracer, ladder, &frame->from,
			 message->qpn ? message->qpn : message->xrc_qpn, from_right);
	if (vb_cm_is_ip_service(message->service_id) && !from_right)
		ladder->sides[1].port = (uint16_t)message->service_id;
	if (ladder->sides[from_right].messages_sent & bit)
		vb_text_add(&label, "again: ");
	ladder->sides[from_right].messages_sent |= bit;
	describe_message(&label, message);
	vb_ladder_add(tracer, ladder, frame->time, from_right, "%s", label.chars);
}

static void describe_mad(struct vb_text *text, const uint8_t *mad)
{
	struct vb_mad_header header;

	vb_mad_header_decode(&header, mad);
	if (header.base_version != VB_MAD_BASE_VERSION)
		vb_text_add(text, "damaged MAD");
	else
		vb_text_add(text, "MAD class %#04x method %#04x attribute %#06x", header.mgmt_class,
			    header.method, header.attribute);
}

static void take_datagram(struct vb_tracer *tracer, const struct packet *packet, bool is_mad)
{
	const struct vb_frame *frame = packet->frame;
	uint64_t sender = vb_trace_key(&frame->from, OF_DATAGRAMS | packet->headers.source_qpn);
	uint64_t receiver = vb_trace_key(&frame->to, OF_DATAGRAMS | packet->headers.dest_qpn);
	const struct vb_ladder_entry *entry = vb_trace_find(tracer, sender + receiver);
	struct vb_ladder *ladder =
		entry ? entry->ladder
		      : vb_ladder_create(tracer, is_mad ? "management datagrams" : "datagrams",
					 frame);
	struct vb_text label = { 0 };

	if (!ladder)
		return;
	if (!entry) {
		ladder->sides[0].qpn = packet->headers.source_qpn;
		ladder->sides[1].qpn = packet->headers.dest_qpn;
		/* The key is the same both ways, so it notes which side has the greater half. */
		vb_trace_enter(tracer, sender + receiver, ladder, receiver > sender);
	}
	if (is_mad)
		describe_mad(&label, packet->payload);
	else
		describe(&label, packet);
	vb_ladder_add(tracer, ladder, frame->time,
		      entry && sender != receiver && entry->right == (sender > receiver), "%s",
		      label.chars);
}

void vb_trace_packet(struct vb_tracer *tracer, const struct vb_frame *frame)
{
	struct vb_cm_message message;
	struct packet packet;

	if (!parse(&packet, frame))
		return;

	bool is_mad =
		packet.headers.dest_qpn <= VB_QPN_GSI && packet.whole && packet.len == VB_MAD_LEN;

	if (!(packet.traits & VB_HAS_DETH))
		take_connected(tracer, &packet);
	else if (is_mad && packet.payload[0] == VB_MAD_BASE_VERSION &&
		 !vb_cm_decode(&message, packet.payload))
		take_message(tracer, frame, &message);
	else
		take_datagram(tracer, &packet, is_mad);
}
