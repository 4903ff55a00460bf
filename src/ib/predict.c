/*
 * Header prediction. Once a QP has admitted a packet from its own link, the next is likely to begin
 * the same, and to be an acknowledgement or the whole of the expected message. Such a packet is
 * taken here. Any surprise is found before anything has changed, and leaves it to receive.c.
 */
#include "ib/packet.h"

/* Of a BTH's first bits, those that decide whether a QP admits it. */
#define ADMISSION                                                                                  \
	((uint64_t)VB_IB_SERVICE_MASK << VB_BTH_OPCODE_SHIFT | VB_BTH_VERSION | VB_BTH_PKEY |      \
	 VB_24_BITS)

/* Never 0. */
static uint64_t prediction_for(uint64_t start)
{
	return start | ~ADMISSION;
}

static bool is_between_messages(const struct vb_ib_qp *qp, const struct vb_packet *from)
{
	const struct vb_responder *resp = &qp->responder;

	return qp->service == VB_IB_RC && from->link == qp->route.link && !resp->message &&
	       !resp->refusal && !resp->nak_standing && !resp->reply_count &&
	       !vb_ib_mtus_differ(qp);
}

void vb_ib_predict(struct vb_ib_qp *qp, const struct vb_packet *from,
		   const struct vb_ib_headers *headers)
{
	uint64_t start = (uint64_t)headers->opcode << VB_BTH_OPCODE_SHIFT |
			 vb_bth_template(headers->pkey, headers->dest_qpn);
	bool holds = from->link && !from->path && vb_ib_receiving(qp) && !qp->base.receiving &&
		     (qp->service == VB_IB_UD || is_between_messages(qp, from));

	qp->predicted = holds ? prediction_for(start) : 0;
}

VB_INLINE void count(struct vb_ib_qp *qp, size_t len)
{
	qp->base.counters->received_packets++;
	qp->base.counters->received_bytes += len;
}

VB_INLINE bool take_ack(struct vb_ib_qp *qp, uint64_t start, const uint8_t *bytes)
{
	struct vb_requester *req = &qp->requester;
	struct vb_ib_headers ack;
	uint32_t last;

	vb_bth_decode(&ack, start, bytes);
	vb_ib_decode_extensions(&ack, bytes + VB_BTH_LEN, VB_HAS_AETH);
	last = vb_psn_distance(req->oldest_psn, ack.psn);
	if (vb_unlikely(!qp->unhindered || ack.syndrome & VB_AETH_KIND_MASK ||
			last >= req->started - qp->base.sq.done))
		return false;
	req->oldest_psn = vb_psn_add(ack.psn, 1);
	req->progressed = true;
	count(qp, VB_ACK_LEN);
	vb_sends_complete(&qp->base, last + 1);
	return true;
}

VB_INLINE bool place_write(struct vb_ib_qp *qp, const struct vb_ib_headers *headers,
			   const uint8_t *payload, size_t len)
{
	struct vb_span span;

	return qp->base.attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE && headers->dma_len == len &&
	       (!len || (vb_map_plainly(&qp->base, VB_TO_BE_WRITTEN, headers->rkey, headers->addr,
					len, &span) &&
			 vb_span_write(span, payload)));
}

VB_INLINE bool take_message(struct vb_ib_qp *qp, uint8_t opcode, uint64_t start,
			    const uint8_t *bytes, size_t size)
{
	const unsigned int traits = vb_ib_opcodes[opcode].traits;
	const bool delivers = traits & (VB_IS_SEND | VB_HAS_IMMEDIATE);
	const uint8_t *payload = bytes + vb_ib_opcodes[opcode].headers_len;
	struct vb_responder *resp = &qp->responder;
	const struct vb_recv *recv = NULL;
	struct vb_ib_headers headers;
	struct vb_span span;
	size_t len;

	vb_bth_decode(&headers, start, bytes);
	len = size - vb_ib_opcodes[opcode].headers_len - headers.pad; /* huge if they do not fit */
	if (vb_unlikely(headers.psn != resp->expected_psn || len > qp->payload_size ||
			(delivers && !vb_recv_is_ready(&qp->base))))
		return false;
	vb_ib_decode_extensions(&headers, bytes + VB_BTH_LEN, traits);
	if (delivers)
		recv = vb_recv_next(&qp->base);
	if (vb_unlikely(traits & VB_IS_WRITE ? !place_write(qp, &headers, payload, len)
					     : !vb_map_element_plainly(&qp->base, VB_TO_RECEIVE,
								       recv->sge, len, &span) ||
						       !vb_span_write(span, payload)))
		return false;

	count(qp, size);
	if (delivers) {
		struct ibv_wc *wc = vb_recv_complete_next(&qp->base, recv, headers.solicited);

		if (vb_likely(wc))
			vb_ib_describe_message(wc, &headers, traits, (uint32_t)len, qp->dest_qpn);
	}

	uint32_t psn = resp->expected_psn;
	bool may_wait = delivers && resp->conversing;

	resp->expected_psn = vb_psn_add(psn, 1);
	resp->msn++;
	if (delivers)
		resp->conversing = false;
	vb_ack_up_to(qp, psn, true, may_wait);
	return true;
}

/* Each opcode has a function of its own, in which the compiler knows the headers. */
#define MESSAGE_TAKER(name, opcode)                                                                \
	VB_OUT_OF_LINE static bool name(struct vb_ib_qp *qp, const uint8_t *bytes, size_t len,     \
					uint64_t start)                                            \
	{                                                                                          \
		return take_message(qp, opcode, start, bytes, len) ||                              \
		       vb_ib_receive_unforeseen(qp->route.link, bytes, len);                       \
	}

MESSAGE_TAKER(take_send, VB_OP_SEND_ONLY)
MESSAGE_TAKER(take_send_with_immediate, VB_OP_SEND_ONLY_IMM)
MESSAGE_TAKER(take_write, VB_OP_WRITE_ONLY)
MESSAGE_TAKER(take_write_with_immediate, VB_OP_WRITE_ONLY_IMM)

VB_INLINE bool take_request(struct vb_ib_qp *qp, const uint8_t *bytes, size_t len, uint64_t start)
{
	uint8_t opcode = (uint8_t)(start >> VB_BTH_OPCODE_SHIFT);

	if (opcode == VB_OP_SEND_ONLY)
		return take_send(qp, bytes, len, start);
	if (opcode == VB_OP_WRITE_ONLY_IMM)
		return take_write_with_immediate(qp, bytes, len, start);
	if (opcode == VB_OP_WRITE_ONLY)
		return take_write(qp, bytes, len, start);
	if (opcode == VB_OP_SEND_ONLY_IMM)
		return take_send_with_immediate(qp, bytes, len, start);
	return vb_ib_receive_unforeseen(qp->route.link, bytes, len);
}

/* On a link of our own, a request may follow in the same packet. */
VB_OUT_OF_LINE static bool take_ack_and_request(struct vb_ib_qp *qp, const uint8_t *bytes,
						size_t len, uint64_t start)
{
	if ((len != VB_ACK_LEN &&
	     (len < VB_ACK_LEN + VB_BTH_LEN || !qp->route.link->payload_size)) ||
	    start >> VB_BTH_PAD_SHIFT & 3 || !take_ack(qp, start, bytes))
		return vb_ib_receive_unforeseen(qp->route.link, bytes, len);
	if (len == VB_ACK_LEN)
		return true;
	bytes += VB_ACK_LEN;
	len -= VB_ACK_LEN;
	start = vb_bth_start(bytes);
	return qp->predicted == prediction_for(start)
		       ? take_request(qp, bytes, len, start)
		       : vb_ib_receive_unforeseen(qp->route.link, bytes, len);
}

VB_INLINE bool take(struct vb_ib_qp *qp, const uint8_t *bytes, size_t len, uint64_t start)
{
	return start >> VB_BTH_OPCODE_SHIFT == VB_OP_ACK
		       ? take_ack_and_request(qp, bytes, len, start)
		       : take_request(qp, bytes, len, start);
}

VB_OUT_OF_LINE static bool take_for_another(struct vb_link *link, const uint8_t *bytes, size_t len,
					    uint64_t start)
{
	struct vb_qp *base = vb_shard_find_qp(link->sink->owner, start & VB_24_BITS);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;

	if (!qp || qp->predicted != prediction_for(start))
		return vb_ib_receive_unforeseen(link, bytes, len);
	if (qp->service == VB_IB_UD)
		return vb_datagram_take_predicted(qp, bytes, len, start) ||
		       vb_ib_receive_unforeseen(link, bytes, len);
	if (qp->route.link != link)
		return vb_ib_receive_unforeseen(link, bytes, len);
	*vb_ib_recent_slot(link, start) = qp;
	return take(qp, bytes, len, start);
}

bool vb_ib_receive_from(struct vb_link *link, const uint8_t *bytes, size_t len)
{
	if (vb_unlikely(vb_lab.verbs || len < VB_BTH_LEN))
		return vb_ib_receive_unforeseen(link, bytes, len);

	uint64_t start = vb_bth_start(bytes);
	struct vb_ib_qp *qp = *vb_ib_recent_slot(link, start);

	if (vb_likely(qp && qp->predicted == prediction_for(start)))
		return take(qp, bytes, len, start);
	return take_for_another(link, bytes, len, start);
}
