/* Turns the send requests of a connected QP into packets. */
#include "ib/packet.h"

enum {
	/* Neither the packets in flight nor one read may span more, so together they fit half. */
	MAX_PSN_SPAN = VB_PSN_HALF / 2,
	SPLIT_READ_BYTES = 128 * 1024,
	SPLIT_READ_PACKETS = 64,
	/* Within a long message, so that the window keeps moving and the timer sees progress. */
	ACK_REQUESTS_PER_WINDOW = 3,
	PACKETS_PER_ACK_REQUEST = 16, /* where there is no window */
};

enum position {
	FIRST,
	MIDDLE,
	LAST,
	ONLY,
};

static const uint8_t operations[][4] = {
	[IBV_WR_SEND] = { VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST, VB_OP_SEND_ONLY },
	[IBV_WR_SEND_WITH_IMM] = { VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST_IMM,
				   VB_OP_SEND_ONLY_IMM },
	[IBV_WR_SEND_WITH_INV] = { VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST_INVALIDATE,
				   VB_OP_SEND_ONLY_INVALIDATE },
	[IBV_WR_RDMA_WRITE] = { VB_OP_WRITE_FIRST, VB_OP_WRITE_MIDDLE, VB_OP_WRITE_LAST,
				VB_OP_WRITE_ONLY },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { VB_OP_WRITE_FIRST, VB_OP_WRITE_MIDDLE,
					 VB_OP_WRITE_LAST_IMM, VB_OP_WRITE_ONLY_IMM },
	[IBV_WR_RDMA_READ] = { [ONLY] = VB_OP_READ_REQUEST },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { [ONLY] = VB_OP_COMPARE_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { [ONLY] = VB_OP_FETCH_ADD },
};

void vb_requester_start(struct vb_ib_qp *qp, uint32_t psn)
{
	vb_timer_cancel(&qp->requester.timer);
	qp->requester = (struct vb_requester){
		.oldest_psn = psn,
		.next_psn = psn,
		.sent_end = psn,
		.next_request = qp->base.sq.done,
		.started = qp->base.sq.done,
	};
	vb_completer_start(qp);
}

void vb_requester_rewind(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	qp->unhindered = false;
	req->next_psn = req->oldest_psn;
	req->next_request = qp->base.sq.done;
	req->reads_in_flight = 0;
	req->timed_at = 0;
	req->refused = false;
}

static uint32_t packets_per_part(const struct vb_ib_qp *qp)
{
	return qp->splits_reads ? VB_MIN(SPLIT_READ_BYTES / qp->payload_size, SPLIT_READ_PACKETS)
				: MAX_PSN_SPAN;
}

/*
 * The responder checks each part by itself. So a split read opens with a trial of its last byte:
 * with that and the first part granted, all that lies between is too.
 */
static bool opens_with_trial(const struct vb_ib_qp *qp, const struct vb_send *send)
{
	return send->opcode == IBV_WR_RDMA_READ &&
	       vb_ib_packets_for(qp, send->length) > packets_per_part(qp);
}

/* The parts begin at fixed places, so that a retry repeats a request already seen. */
struct vb_read_part vb_read_part(const struct vb_ib_qp *qp, const struct vb_send *send,
				 uint32_t index)
{
	uint32_t trials = opens_with_trial(qp, send);

	if (index < trials)
		return (struct vb_read_part){
			.offset = send->length - 1, .len = 1, .packets = 1, .is_trial = true
		};

	uint32_t whole = packets_per_part(qp);
	uint32_t done = index - trials;
	struct vb_read_part part = {
		.offset = done * qp->payload_size,
		.packets = VB_MIN(whole - done % whole, vb_send_packets(send) - index),
	};

	part.len = VB_MIN(part.packets * qp->payload_size, send->length - part.offset);
	return part;
}

static bool is_oldest(const struct vb_ib_qp *qp)
{
	return qp->requester.next_request == qp->base.sq.done;
}

/* Completes the oldest request, which needs no packets. */
static void finish_unsent(struct vb_ib_qp *qp)
{
	qp->requester.started = ++qp->requester.next_request;
	vb_send_complete(&qp->base);
}

static bool copy_directly(struct vb_ib_qp *qp, const struct vb_send *send)
{
	struct vb_link *link = qp->route.link;
	struct vb_spans spans;

	if (vb_ib_mtus_differ(qp) ||
	    vb_send_map(&qp->base, send, 0, send->length, &spans) != VB_GRANTED)
		return false;

	struct vb_direct_copy copy = {
		.write = send->opcode == IBV_WR_RDMA_WRITE,
		.source_qpn = qp->base.ibv.qp_num,
		.dest_qpn = qp->dest_qpn,
		.rkey = send->remote.rkey,
		.remote_addr = send->remote.address,
		.len = send->length,
		.local = spans.at,
		.local_count = (unsigned int)spans.count,
		.alone = qp->base.sq.posted - qp->base.sq.reaped == 1,
	};

	if (!link->ops->copy_directly(link, &copy))
		return false;
	vb_ib_count(qp, copy.write, vb_ib_packets_for(qp, send->length), send->length);
	return true;
}

static bool may_copy_directly(const struct vb_ib_qp *qp, const struct vb_send *send)
{
	return (send->opcode == IBV_WR_RDMA_WRITE || send->opcode == IBV_WR_RDMA_READ) &&
	       qp->route.link->ops->copy_directly && qp->service == VB_IB_RC && send->length &&
	       is_oldest(qp);
}

/* With no link, an unreliable request is as good as sent, and a reliable one as good as lost. */
static bool do_without_link(struct vb_ib_qp *qp, int why)
{
	if (why == -EINPROGRESS)
		return false;
	if (vb_ib_reliable(qp)) {
		vb_completer_watch(qp);
		return false;
	}
	finish_unsent(qp);
	return true;
}

static bool start_local(struct vb_ib_qp *qp, struct vb_send *send)
{
	if (!is_oldest(qp))
		return false;
	if (!vb_in_control()) {
		vb_work_escalate(&qp->escalation);
		return false;
	}
	send->status = (uint8_t)vb_send_run_local(&qp->base, send);
	if (send->status == IBV_WC_SUCCESS)
		finish_unsent(qp);
	return true;
}

/* Gives the next request its PSNs, or settles it some other way. False if it has to wait. */
static bool start_request(struct vb_ib_qp *qp, struct vb_send *send)
{
	struct vb_requester *req = &qp->requester;

	if (qp->base.state != IBV_QPS_RTS || (send->flags & IBV_SEND_FENCE && req->reads_in_flight))
		return false;
	if (vb_unlikely(vb_send_is_local(send)))
		return start_local(qp, send);

	int err = vb_ib_route(qp);

	/*
	 * Filling a lone packet is check enough, since it does not leave if that fails. An adapter
	 * meets the local key of a read or an atomic only with the response.
	 */
	if ((err || send->length > qp->payload_size) && !vb_send_awaits_reply(send) &&
	    vb_send_check(&qp->base, send) != VB_GRANTED) {
		send->status = IBV_WC_LOC_PROT_ERR;
		return true;
	}
	if (err)
		return do_without_link(qp, err);
	if (may_copy_directly(qp, send) && copy_directly(qp, send)) {
		finish_unsent(qp);
		return true;
	}
	send->scratch[0] = req->next_psn;
	send->scratch[1] = vb_ib_packets_for(qp, send->length) + opens_with_trial(qp, send);
	req->started++;
	return true;
}

VB_INLINE struct vb_ib_headers describe(const struct vb_ib_qp *qp, const struct vb_send *send,
					uint8_t opcode, bool ack_request)
{
	unsigned int traits = vb_ib_opcodes[opcode].traits;

	return (struct vb_ib_headers){
		.opcode = opcode,
		.solicited = send->flags & IBV_SEND_SOLICITED && traits & VB_IS_LAST &&
			     traits & (VB_IS_SEND | VB_HAS_IMMEDIATE),
		.ack_request = ack_request,
		.psn = qp->requester.next_psn,
		.srqn = send->remote_srqn,
		.rkey = send->remote.rkey,
		.addr = send->remote.address,
		.dma_len = send->length,
		.immediate = traits & VB_HAS_IETH ? send->invalidate_rkey : be32toh(send->imm_data),
	};
}

static uint8_t opcode_for(const struct vb_ib_qp *qp, const struct vb_send *send,
			  enum position position)
{
	return (uint8_t)(qp->service | operations[send->opcode][position]);
}

/* False if the link is full, or the request has failed. The link is left to be flushed. */
VB_INLINE bool send_packet(struct vb_ib_qp *qp, struct vb_send *send, struct vb_ib_headers headers,
			   uint32_t offset, uint32_t len, bool with_ack)
{
	struct vb_outbound packet;

	if (vb_unlikely(!vb_ib_packet_begin(qp, &headers, len, with_ack, &packet)))
		return false;
	if (vb_unlikely(!vb_send_gather(&qp->base, send, offset, packet.payload, len,
					qp->route.link->copier))) {
		send->status = IBV_WC_LOC_PROT_ERR;
		return false;
	}
	vb_ib_packet_commit(qp, &packet);
	return true;
}

static void start_timing(struct vb_requester *req)
{
	req->timed_at = vb_now();
	req->timed_end = req->next_psn;
}

static void advance(struct vb_ib_qp *qp, uint32_t psns, bool request_ends)
{
	struct vb_requester *req = &qp->requester;
	uint32_t sent_before = vb_psn_distance(req->next_psn, req->sent_end);

	req->refused = false;
	req->next_psn = vb_psn_add(req->next_psn, psns);
	if (sent_before)
		qp->base.counters->retransmissions++;
	else if (qp->route.link->window && !req->timed_at)
		start_timing(req);
	if (psns > sent_before)
		req->sent_end = req->next_psn;
	req->next_request += request_ends;
	if (vb_ib_reliable(qp))
		return;
	req->oldest_psn = req->next_psn;
	if (request_ends)
		vb_send_complete(&qp->base);
}

static bool wants_ack(struct vb_ib_qp *qp, bool must)
{
	uint32_t *since = &qp->requester.since_ack_request;

	if (!must &&
	    ++*since < (vb_ib_windowed(qp) ? vb_ib_window_packets(qp) / ACK_REQUESTS_PER_WINDOW
					   : PACKETS_PER_ACK_REQUEST))
		return false;
	*since = 0;
	return true;
}

/* These two return whether the packet left. */
static bool send_data(struct vb_ib_qp *qp, struct vb_send *send, uint32_t index, uint32_t room)
{
	bool last = index + 1 == vb_send_packets(send);
	uint32_t offset = index * qp->payload_size;
	uint32_t len = last ? send->length - offset : qp->payload_size;
	uint8_t opcode =
		opcode_for(qp, send, index ? (last ? LAST : MIDDLE) : (last ? ONLY : FIRST));
	bool ack_request = vb_ib_reliable(qp) && wants_ack(qp, last || room == 1);

	if (send_packet(qp, send, describe(qp, send, opcode, ack_request), offset, len,
			vb_ib_can_carry_ack(qp)))
		qp->needs_flush = true;
	else if (send->status != IBV_WC_SUCCESS || vb_ib_reliable(qp) || !vb_ib_gives_up(qp))
		return false;
	advance(qp, 1, last);
	return true;
}

static bool ask_for_reply(struct vb_ib_qp *qp, const struct vb_send *send, uint32_t index)
{
	struct vb_read_part part = vb_read_part(qp, send, index);
	bool swaps = send->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	struct vb_ib_headers headers = describe(qp, send, opcode_for(qp, send, ONLY), true);
	struct vb_outbound packet;

	/* Like hardware, which keeps the limit as a power of two, take 0 to mean 1. */
	if (qp->requester.reads_in_flight >= VB_MAX(qp->base.attr.max_rd_atomic, 1))
		return false;
	headers.addr += part.offset;
	headers.dma_len = part.len;
	headers.swap_add = swaps ? send->remote.swap : send->remote.compare_add;
	headers.compare = swaps ? send->remote.compare_add : 0;
	if (!vb_ib_packet_begin(qp, &headers, 0, vb_ib_can_carry_ack(qp), &packet))
		return false;
	vb_ib_packet_end(qp, &packet);
	qp->requester.reads_in_flight++;
	advance(qp, part.packets, index + part.packets == vb_send_packets(send));
	return true;
}

/* How many more packets may be in flight. With none, the QP runs again when that changes. */
static uint32_t room_in_flight(struct vb_ib_qp *qp)
{
	const struct vb_requester *req = &qp->requester;
	uint32_t in_flight = vb_psn_distance(req->oldest_psn, req->next_psn);

	if (vb_unlikely(req->cautious))
		return !in_flight;
	if (!vb_ib_windowed(qp))
		return in_flight < MAX_PSN_SPAN ? MAX_PSN_SPAN - in_flight : 0;

	vb_ib_window_settle(qp);

	uint32_t room = vb_ib_window_room(qp);

	/* What left before the link was full may have asked for no acknowledgement. */
	if (!room && req->refused)
		return 1;
	if (!room)
		vb_ib_wait_for_link(qp);
	return room;
}

/* False if the request has to wait. */
static bool continue_request(struct vb_ib_qp *qp, struct vb_send *send)
{
	int err = vb_ib_route(qp);

	if (vb_unlikely(err))
		return do_without_link(qp, err);

	uint32_t index = vb_psn_distance(vb_send_first_psn(send), qp->requester.next_psn);
	uint32_t room = room_in_flight(qp);

	if (!room)
		return false;
	if (vb_send_awaits_reply(send))
		return ask_for_reply(qp, send, index);
	for (uint32_t end = vb_send_packets(send); room && index < end; room--, index++) {
		if (!send_data(qp, send, index, room))
			return send->status != IBV_WC_SUCCESS;
	}
	return true;
}

static bool step(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;
	struct vb_send *send = vb_send_at(&qp->base, req->next_request);

	if (vb_unlikely(send->status != IBV_WC_SUCCESS)) {
		if (is_oldest(qp) && send->status != VB_SEND_WITHHELD)
			vb_send_fail(&qp->base, req->next_request, send->status);
		return false;
	}
	return req->next_request == req->started ? start_request(qp, send)
						 : continue_request(qp, send);
}

void vb_requester_run(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	while (vb_ib_sending(qp) && req->next_request != qp->base.sq.posted && !req->rnr_waiting &&
	       step(qp))
		continue;
	if (!vb_ib_sending(qp) || !vb_ib_reliable(qp) ||
	    (req->oldest_psn == req->sent_end && !req->refused))
		return;
	if (vb_ib_windowed(qp))
		vb_ib_window_settle(qp);
	vb_completer_watch(qp);
}

VB_INLINE bool send_only(struct vb_ib_qp *qp, struct vb_send *send, enum ibv_wr_opcode opcode)
{
	const uint8_t only = operations[opcode][ONLY];

	if (!vb_ib_can_carry_ack(qp))
		return send_packet(qp, send, describe(qp, send, only, true), 0, send->length,
				   false);
	if (!send_packet(qp, send, describe(qp, send, only, true), 0, send->length, true))
		return false;
	vb_work_cancel(&qp->work);
	return true;
}

/* The steps above, as they fall out for an unhindered QP and a request of one packet. */
VB_INLINE bool send_whole(struct vb_ib_qp *qp, struct vb_send *send)
{
	struct vb_requester *req = &qp->requester;
	bool sent;

	if (vb_unlikely(send->status != IBV_WC_SUCCESS || send->length > qp->payload_size))
		return false;
	/* A call for each, in which the compiler knows the headers. */
	if (vb_likely(send->opcode == IBV_WR_SEND))
		sent = send_only(qp, send, IBV_WR_SEND);
	else if (send->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		sent = send_only(qp, send, IBV_WR_RDMA_WRITE_WITH_IMM);
	else if (send->opcode == IBV_WR_RDMA_WRITE)
		sent = !may_copy_directly(qp, send) && send_only(qp, send, IBV_WR_RDMA_WRITE);
	else
		sent = send->opcode == IBV_WR_SEND_WITH_IMM &&
		       send_only(qp, send, IBV_WR_SEND_WITH_IMM);
	if (vb_unlikely(!sent))
		return false;
	send->scratch[0] = req->next_psn;
	send->scratch[1] = 1;
	req->sent_end = req->next_psn = vb_psn_add(req->next_psn, 1);
	req->next_request = ++req->started;
	return true;
}

VB_OUT_OF_LINE static void transmit_posted(struct vb_ib_qp *qp)
{
	/* One that waits for its link keeps its turn, unless no timer covers the request. */
	if (vb_list_linked(&qp->waiter) &&
	    (vb_timer_armed(&qp->requester.timer) || !vb_ib_owes_responses(qp)))
		return;
	if (qp->service == VB_IB_UD)
		vb_datagram_send(qp);
	else
		vb_ib_transmit(qp);
}

void vb_requester_take(struct vb_qp *base)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);

	qp->responder.conversing = true;
	if (vb_unlikely(!qp->unhindered)) {
		transmit_posted(qp);
		return;
	}
	do {
		if (vb_unlikely(!send_whole(qp, vb_send_at(base, qp->requester.started)))) {
			/* With nothing in flight, a flush would wake the peer for a direct copy. */
			qp->needs_flush |= qp->requester.oldest_psn != qp->requester.next_psn;
			vb_ib_transmit(qp);
			return;
		}
	} while (vb_unlikely(qp->requester.started != base->sq.posted));
	vb_completer_watch(qp);
	vb_ib_flush_link(qp->route.link);
}
