/* Carries out the requests that reach a connected QP. */
#include "ib/qp.h"
#include "verbs/srq.h"

static bool enabled(const struct vb_ib_qp *qp, unsigned int right)
{
	return qp->base.attr.qp_access_flags & right;
}

/* An XRC target acts for the SRQ that each request names, in that SRQ's protection domain. */
static bool find_target(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	packet->srq = NULL;
	if (!(packet->traits & VB_HAS_XRCETH))
		return true;
	packet->srq = vb_xrc_find_srq(&qp->base, packet->headers.srqn);
	if (packet->srq)
		qp->base.pd = packet->srq->pd;
	return packet->srq;
}

static struct vb_recv *take_receive(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	return packet->srq ? vb_recv_take_from(&qp->base, packet->srq) : vb_recv_take(&qp->base);
}

static struct vb_tail *tail_for(struct vb_ib_qp *qp, const struct vb_inbound *packet,
				uint32_t following)
{
	struct vb_tail *tail = &qp->responder.tail;

	if (packet->traits & VB_IS_FIRST && packet->traits & VB_IS_LAST)
		return NULL;
	if (packet->traits & VB_IS_FIRST)
		tail->length = 0;
	tail->following = packet->traits & VB_IS_LAST ? 0 : following;
	return tail;
}

static enum vb_refusal place_send(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	const struct vb_recv *recv = take_receive(qp, packet);
	uint32_t offset = qp->responder.received;
	struct vb_tail *tail = tail_for(qp, packet, VB_MORE_MAY_FOLLOW);

	if (!recv)
		return VB_REFUSAL_NOT_READY;
	if (packet->len > VB_MIN(recv->length, VB_MAX_MESSAGE) - offset)
		return VB_REFUSAL_TOO_LONG;
	if (vb_recv_scatter(&qp->base, offset, packet->payload, packet->len, tail) != VB_GRANTED)
		return VB_REFUSAL_RECEIVE_BUFFER;
	if (packet->traits & VB_HAS_IETH &&
	    vb_remote_invalidate(&qp->base, packet->headers.immediate) != VB_GRANTED)
		return VB_REFUSAL_ACCESS;
	return VB_REFUSAL_NONE;
}

static enum vb_refusal place_write(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	struct vb_responder *resp = &qp->responder;
	bool last = packet->traits & VB_IS_LAST;
	struct vb_span whole;

	if (!enabled(qp, IBV_ACCESS_REMOTE_WRITE))
		return VB_REFUSAL_OPCODE;
	if (packet->traits & VB_IS_FIRST) {
		resp->write_addr = packet->headers.addr;
		resp->write_rkey = packet->headers.rkey;
		resp->write_len = packet->headers.dma_len;
	}
	if (packet->traits & VB_HAS_IMMEDIATE && !take_receive(qp, packet))
		return VB_REFUSAL_NOT_READY;

	uint32_t left = resp->write_len - resp->received;

	if (resp->write_len > VB_MAX_MESSAGE || (last ? packet->len != left : packet->len >= left))
		return VB_REFUSAL_MALFORMED;
	if (packet->traits & VB_IS_FIRST && !last &&
	    vb_remote_map(&qp->base, resp->write_rkey, resp->write_addr, left,
			  IBV_ACCESS_REMOTE_WRITE, &whole) != VB_GRANTED)
		return VB_REFUSAL_ACCESS;
	if (vb_remote_write(&qp->base, resp->write_rkey, resp->write_addr + resp->received,
			    packet->payload, packet->len,
			    tail_for(qp, packet, left - packet->len)) != VB_GRANTED)
		return VB_REFUSAL_ACCESS;
	return VB_REFUSAL_NONE;
}

static void pass_psns(struct vb_responder *resp, uint32_t count, bool message_ends)
{
	resp->expected_psn = vb_psn_add(resp->expected_psn, count);
	resp->msn += message_ends;
}

static enum vb_refusal take_data(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	struct vb_responder *resp = &qp->responder;
	bool last = packet->traits & VB_IS_LAST;
	bool delivers = last && packet->traits & (VB_IS_SEND | VB_HAS_IMMEDIATE);

	if (last ? packet->len > qp->payload_size : packet->len != qp->payload_size)
		return VB_REFUSAL_MALFORMED;
	if (packet->traits & VB_IS_FIRST)
		resp->received = 0;

	enum vb_refusal refusal =
		packet->traits & VB_IS_SEND ? place_send(qp, packet) : place_write(qp, packet);

	if (refusal)
		return refusal;
	resp->received += packet->len;
	resp->message = last ? 0 : packet->traits & (VB_IS_SEND | VB_IS_WRITE);
	pass_psns(resp, 1, last);
	if (vb_ib_reliable(qp) && (packet->headers.ack_request || last))
		vb_reply_ack(qp, delivers && resp->conversing);
	if (delivers) {
		struct ibv_wc *wc = vb_recv_complete(&qp->base, packet->headers.solicited);

		resp->conversing = false;
		if (wc)
			vb_ib_describe_message(wc, &packet->headers, packet->traits, resp->received,
					       qp->dest_qpn);
	}
	return VB_REFUSAL_NONE;
}

static enum vb_refusal check_read(const struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	const struct vb_ib_headers *headers = &packet->headers;
	struct vb_span span;

	if (!enabled(qp, IBV_ACCESS_REMOTE_READ))
		return VB_REFUSAL_OPCODE;
	if (packet->len || headers->dma_len > VB_MAX_MESSAGE)
		return VB_REFUSAL_MALFORMED;
	if (vb_remote_map(&qp->base, headers->rkey, headers->addr, headers->dma_len,
			  IBV_ACCESS_REMOTE_READ, &span) != VB_GRANTED)
		return VB_REFUSAL_ACCESS;
	return VB_REFUSAL_NONE;
}

static void answer_read(struct vb_ib_qp *qp, const struct vb_ib_headers *request, bool repeated)
{
	vb_reply_queue(qp, &(struct vb_reply){ .addr = request->addr,
					       .rkey = request->rkey,
					       .pd = qp->base.pd,
					       .remaining = request->dma_len,
					       .psn = request->psn,
					       .msn = qp->responder.msn,
					       .repeated = repeated });
}

static void answer_atomic(struct vb_ib_qp *qp, uint32_t psn, uint64_t original, bool repeated)
{
	vb_reply_queue(qp, &(struct vb_reply){ .original = original,
					       .psn = psn,
					       .msn = qp->responder.msn,
					       .pd = qp->base.pd,
					       .is_atomic = true,
					       .repeated = repeated });
}

static enum vb_refusal take_read(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	enum vb_refusal refusal = check_read(qp, packet);

	if (refusal)
		return refusal;
	pass_psns(&qp->responder, vb_ib_packets_for(qp, packet->headers.dma_len), true);
	answer_read(qp, &packet->headers, false);
	return VB_REFUSAL_NONE;
}

static enum vb_refusal take_atomic(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	const struct vb_ib_headers *headers = &packet->headers;
	struct vb_responder *resp = &qp->responder;
	bool swaps = (headers->opcode & VB_OP_MASK) == VB_OP_COMPARE_SWAP;
	struct vb_atomic atomic = {
		.is_swap = swaps,
		.operand = headers->swap_add,
		.operand_mask = swaps ? UINT64_MAX : 0,
		.compare = headers->compare,
		.compare_mask = UINT64_MAX,
	};
	uint64_t original;

	if (!enabled(qp, IBV_ACCESS_REMOTE_ATOMIC))
		return VB_REFUSAL_OPCODE;
	if (packet->len || headers->addr % sizeof(original))
		return VB_REFUSAL_MALFORMED;
	if (vb_remote_atomic(&qp->base, headers->rkey, headers->addr, &atomic, &original) !=
	    VB_GRANTED)
		return VB_REFUSAL_ACCESS;
	resp->atomics[resp->next_atomic].psn = headers->psn;
	resp->atomics[resp->next_atomic].original = original;
	resp->next_atomic = (resp->next_atomic + 1) % VB_MAX_RD_ATOMIC;
	resp->atomic_count += resp->atomic_count < VB_MAX_RD_ATOMIC;
	pass_psns(resp, 1, true);
	answer_atomic(qp, headers->psn, original, false);
	return VB_REFUSAL_NONE;
}

/* Between two path MTUs, only what fits one packet of each gets through. */
static bool breaks_on_mtus(const struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	uint32_t len = packet->traits & VB_HAS_RETH ? packet->headers.dma_len : packet->len;

	if (!vb_ib_mtus_differ(qp) ||
	    len <= vb_mtu_bytes(VB_MIN(qp->responder.peer_mtu, qp->base.attr.path_mtu)))
		return false;
	vb_lab_explain("QP %#x has a path_mtu of %u, and its peer has another", qp->base.ibv.qp_num,
		       vb_mtu_bytes(qp->base.attr.path_mtu));
	return true;
}

/* For the packet that was expected next. */
static enum vb_refusal execute(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	unsigned int message = qp->responder.message;

	if ((packet->traits & VB_IS_FIRST ? message : !(packet->traits & message)) ||
	    !find_target(qp, packet))
		return VB_REFUSAL_OPCODE;
	if (breaks_on_mtus(qp, packet))
		return VB_REFUSAL_MALFORMED;
	if (packet->traits & (VB_IS_SEND | VB_IS_WRITE))
		return take_data(qp, packet);
	if (!vb_replies_within_limit(qp))
		return VB_REFUSAL_MALFORMED;
	return packet->traits & VB_IS_READ ? take_read(qp, packet) : take_atomic(qp, packet);
}

static void repeat_atomic(struct vb_ib_qp *qp, uint32_t psn)
{
	const struct vb_responder *resp = &qp->responder;

	for (unsigned int age = 1; age <= resp->atomic_count; age++) {
		unsigned int slot = (resp->next_atomic + VB_MAX_RD_ATOMIC - age) % VB_MAX_RD_ATOMIC;

		if (resp->atomics[slot].psn == psn) {
			vb_replies_withdraw(qp, psn);
			answer_atomic(qp, psn, resp->atomics[slot].original, true);
			return;
		}
	}
}

/* A duplicate that no longer makes sense may be a stray from long ago, so it is only ignored. */
static void take_duplicate(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	const struct vb_ib_headers *headers = &packet->headers;

	if (packet->traits & VB_IS_ATOMIC) {
		repeat_atomic(qp, headers->psn);
	} else if (!(packet->traits & VB_IS_READ)) {
		if (!qp->responder.ack_due)
			vb_reply_ack(qp, false);
	} else if (find_target(qp, packet) && !check_read(qp, packet) &&
		   vb_ib_packets_for(qp, headers->dma_len) <=
			   vb_psn_distance(headers->psn, qp->responder.expected_psn)) {
		vb_replies_withdraw(qp, headers->psn);
		answer_read(qp, headers, true);
	}
}

static void receive_reliably(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	struct vb_responder *resp = &qp->responder;
	uint32_t ahead = vb_psn_distance(resp->expected_psn, packet->headers.psn);

	if (resp->refusal)
		return;
	if (ahead >= VB_PSN_HALF) {
		qp->base.counters->duplicate_requests++;
		take_duplicate(qp, packet);
		return;
	}
	if (ahead) {
		qp->base.counters->early_requests++;
		if (!resp->nak_standing)
			vb_reply_nak(qp, VB_NAK_SEQUENCE);
		return;
	}
	if (vb_unlikely(resp->nak_standing)) {
		/* If the NAK has not left yet, it is no longer true. */
		resp->nak_standing = false;
		if (resp->ack_due)
			vb_reply_ack(qp, false);
	}

	enum vb_refusal refusal = execute(qp, packet);

	if (vb_unlikely(refusal && vb_lab.explain))
		vb_ib_explain_refusal(qp, packet, refusal);
	if (refusal == VB_REFUSAL_NOT_READY)
		vb_reply_nak(qp, VB_AETH_RNR | (qp->base.attr.min_rnr_timer & VB_AETH_VALUE_MASK));
	else if (refusal)
		vb_reply_refusal(qp, refusal);
}

/* UC drops a message that lost a packet or cannot be taken, and keeps its receive for the next. */
static void receive_unreliably(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	struct vb_responder *resp = &qp->responder;

	if (packet->traits & VB_IS_FIRST || packet->headers.psn != resp->expected_psn)
		resp->message = 0;
	resp->expected_psn = packet->headers.psn;

	enum vb_refusal refusal = execute(qp, packet);

	if (vb_unlikely(refusal && vb_lab.explain))
		vb_ib_explain_refusal(qp, packet, refusal);
	if (refusal == VB_REFUSAL_TOO_LONG || refusal == VB_REFUSAL_RECEIVE_BUFFER) {
		vb_refusal_take_effect(qp, refusal);
	} else if (refusal) {
		resp->message = 0;
		qp->base.counters->dropped_packets++;
	}
}

void vb_responder_receive(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	if (vb_ib_reliable(qp))
		receive_reliably(qp, packet);
	else
		receive_unreliably(qp, packet);
}
