/* The one place where packets leave. */
#ifndef VB_IB_PACKET_H
#define VB_IB_PACKET_H

#include "base/counter.h"
#include "ib/qp.h"

#define VB_ACK_LEN (VB_BTH_LEN + VB_AETH_LEN)

/* A packet that is being built. */
struct vb_outbound {
	uint8_t *start, *payload;
	uint32_t size; /* of all that was reserved */
	bool carries_ack;
};

/* NULL if the link is full: the QP then waits its turn. */
uint8_t *vb_ib_reserve(struct vb_ib_qp *qp, uint32_t size, bool is_response);

VB_INLINE struct vb_ib_headers vb_ack_headers(const struct vb_ib_qp *qp, enum vb_ib_service service)
{
	return (struct vb_ib_headers){ .opcode = (uint8_t)(service | VB_OP_ACK),
				       .psn = qp->responder.ack_psn,
				       .syndrome = qp->responder.syndrome,
				       .msn = qp->responder.msn };
}

/* Ahead of a request. In a ping-pong the acknowledgement and the answer then cross in one cache
 * line. */
VB_INLINE bool vb_ib_can_carry_ack(const struct vb_ib_qp *qp)
{
	return qp->responder.ack_due && qp->service == VB_IB_RC && qp->route.link->payload_size &&
	       !qp->responder.refusal && !qp->responder.reply_count && !vb_lab.lossy;
}

/*
 * Lays out a packet on the QP's link, filling in the P_Key, destination and padding, and leaves
 * the payload to the caller. False if the link is full.
 */
VB_INLINE bool vb_ib_packet_begin(struct vb_ib_qp *qp, struct vb_ib_headers *headers,
				  uint32_t payload_len, bool with_ack, struct vb_outbound *packet)
{
	const struct vb_ib_opcode opcode = vb_ib_opcodes[headers->opcode];
	uint8_t *p = qp->route.link->next;

	headers->pad = -payload_len & 3;
	packet->carries_ack = with_ack;
	packet->size =
		(with_ack ? VB_ACK_LEN : 0) + opcode.headers_len + payload_len + headers->pad;
	if (vb_unlikely(!p || packet->size >= VB_LINK_SMALL) &&
	    !(p = vb_ib_reserve(qp, packet->size, opcode.traits & VB_IS_RESPONSE)))
		return false;
	packet->start = p;
	memset(p + packet->size - 4, 0, 4);
	if (packet->carries_ack) {
		const struct vb_ib_headers ack = vb_ack_headers(qp, VB_IB_RC);

		vb_ib_headers_encode_from(p, qp->bth_template, &ack);
		p += VB_ACK_LEN;
	}
	vb_ib_headers_encode_from(p, qp->bth_template, headers);
	packet->payload = p + opcode.headers_len;
	return true;
}

/* Counts what was sent, or else fetched by a direct copy. */
VB_INLINE void vb_ib_count(struct vb_ib_qp *qp, bool sent, uint32_t packets, uint32_t bytes)
{
	struct vb_counters *counters = qp->base.counters;
	struct vb_lid_traffic *traffic = qp->traffic;

	*(sent ? &counters->sent_packets : &counters->received_packets) += packets;
	*(sent ? &counters->sent_bytes : &counters->received_bytes) += bytes;
	if (!traffic)
		return;
	vb_counter_add(sent ? &traffic->sent_packets : &traffic->fetched_packets, packets);
	vb_counter_add(sent ? &traffic->sent_bytes : &traffic->fetched_bytes, bytes);
}

VB_INLINE void vb_ack_has_left(struct vb_ib_qp *qp)
{
	qp->responder.ack_due = false;
	vb_receipt_withdraw(qp);
}

/* The link is left to be flushed. */
VB_INLINE void vb_ib_packet_commit(struct vb_ib_qp *qp, const struct vb_outbound *packet)
{
	if (vb_likely(!vb_lab.packets) ||
	    vb_ib_lab_lets_out(qp, packet->start, packet->size, packet->carries_ack))
		qp->route.link->ops->commit(qp->route.link, packet->size);
	if (packet->carries_ack)
		vb_ack_has_left(qp);
	vb_ib_count(qp, true, 1U + packet->carries_ack, packet->size);
}

/* The same, for vb_ib_flush to follow. */
VB_INLINE void vb_ib_packet_end(struct vb_ib_qp *qp, const struct vb_outbound *packet)
{
	vb_ib_packet_commit(qp, packet);
	qp->needs_flush = true;
}

#endif
