/* Sends what a reliable responder owes, in PSN order: read data and atomic results, then an ACK. */
#include "ib/packet.h"

/* Nothing paces replies on UDP, and a peer may ask for 2 GiB at once: let other work in. */
#define PACKETS_PER_BURST 2048
#define BREATHER (50 * VB_MICROSECOND)

/* A refusal shows on the receive that was in use, or else as an event. */
static const struct {
	uint8_t syndrome;
	enum ibv_wc_status status;
	enum ibv_event_type event;
} refusals[] = {
	[VB_REFUSAL_OPCODE] = { VB_NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR,
				IBV_EVENT_QP_REQ_ERR },
	[VB_REFUSAL_MALFORMED] = { VB_NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR,
				   IBV_EVENT_QP_ACCESS_ERR },
	[VB_REFUSAL_TOO_LONG] = { VB_NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR,
				  IBV_EVENT_QP_REQ_ERR },
	[VB_REFUSAL_ACCESS] = { VB_NAK_REMOTE_ACCESS, IBV_WC_LOC_ACCESS_ERR,
				IBV_EVENT_QP_ACCESS_ERR },
	[VB_REFUSAL_RECEIVE_BUFFER] = { VB_NAK_REMOTE_OPERATION, IBV_WC_LOC_PROT_ERR,
					IBV_EVENT_QP_FATAL },
};

void vb_refusal_take_effect(struct vb_ib_qp *qp, enum vb_refusal refusal)
{
	if (qp->base.receiving) {
		vb_recv_fail(&qp->base, refusals[refusal].status);
		return;
	}
	vb_qp_raise(&qp->base, refusals[refusal].event);
	vb_qp_enter(&qp->base, IBV_QPS_ERR);
}

static void make_due(struct vb_responder *resp, uint8_t syndrome, uint32_t psn)
{
	resp->ack_due = true;
	resp->syndrome = syndrome;
	resp->ack_psn = psn & VB_PSN_MASK;
}

void vb_reply_ack(struct vb_ib_qp *qp, bool may_wait)
{
	vb_ack_up_to(qp, vb_psn_add(qp->responder.expected_psn, VB_PSN_MASK),
		     vb_receipt_is_allowed(qp), may_wait);
}

void vb_reply_nak(struct vb_ib_qp *qp, uint8_t syndrome)
{
	make_due(&qp->responder, syndrome, qp->responder.expected_psn);
	qp->responder.nak_standing = true;
	vb_ib_doubt(qp);
	vb_work_defer(&qp->work);
}

void vb_reply_refusal(struct vb_ib_qp *qp, enum vb_refusal refusal)
{
	qp->responder.refusal = refusal;
	vb_reply_nak(qp, refusals[refusal].syndrome);
}

void vb_ack_send(struct vb_ib_qp *qp)
{
	struct vb_ib_headers headers = vb_ack_headers(qp, qp->service);
	struct vb_outbound packet;
	int err = vb_ib_route(qp);

	if (err == -EINPROGRESS)
		return;
	if (!err) {
		if (!vb_ib_packet_begin(qp, &headers, 0, false, &packet))
			return;
		vb_ib_packet_end(qp, &packet);
	}
	qp->responder.ack_due = false;
	if (qp->responder.refusal)
		vb_refusal_take_effect(qp, qp->responder.refusal);
}

/* The program may have seen a message whose acknowledgement is still waiting. */
void vb_replies_stop(struct vb_ib_qp *qp)
{
	struct vb_responder *resp = &qp->responder;

	if (resp->reply_count || (resp->ack_due && resp->refusal)) {
		uint32_t unanswered = resp->reply_count ? resp->replies[resp->first_reply].psn
							: resp->expected_psn;

		make_due(resp, VB_AETH_ACK | VB_ACK_NO_CREDITS, unanswered - 1);
		resp->reply_count = 0;
		resp->refusal = VB_REFUSAL_NONE;
	}
	qp->route.parting = true;
	if (resp->ack_due)
		vb_ack_send(qp);
	qp->route.parting = resp->ack_due = false;
	vb_timer_cancel(&qp->breather);
}

static unsigned int slot(const struct vb_responder *resp, unsigned int position)
{
	return (resp->first_reply + position) % VB_MAX_RD_ATOMIC;
}

bool vb_replies_within_limit(const struct vb_ib_qp *qp)
{
	const struct vb_responder *resp = &qp->responder;
	unsigned int unanswered = 0;

	for (unsigned int i = 0; i < resp->reply_count; i++)
		unanswered += !resp->replies[slot(resp, i)].repeated;
	return unanswered < qp->base.attr.max_dest_rd_atomic;
}

void vb_replies_withdraw(struct vb_ib_qp *qp, uint32_t psn)
{
	struct vb_responder *resp = &qp->responder;

	while (resp->reply_count) {
		const struct vb_reply *newest = &resp->replies[slot(resp, resp->reply_count - 1U)];
		uint32_t last_psn = newest->psn + vb_ib_packets_for(qp, newest->remaining) - 1;

		if (vb_psn_distance(psn, last_psn) >= VB_PSN_HALF)
			break;
		resp->reply_count--;
	}
}

static void drop_first(struct vb_responder *resp)
{
	resp->first_reply = (uint8_t)slot(resp, 1);
	resp->reply_count--;
}

static void breathed(struct vb_timer *timer)
{
	vb_work_defer(&vb_container_of(timer, struct vb_ib_qp, breather)->work);
}

static void breathe(struct vb_ib_qp *qp, uint64_t lasting)
{
	qp->breather.expired = breathed;
	vb_timer_after(&qp->breather, lasting);
}

void vb_reply_queue(struct vb_ib_qp *qp, const struct vb_reply *reply)
{
	struct vb_responder *resp = &qp->responder;

	vb_ib_doubt(qp);
	if (vb_unlikely(vb_lab.chaos) && !resp->reply_count) {
		uint64_t delay = 0;

		vb_observers.answering(&qp->base, &delay);
		if (delay)
			breathe(qp, delay);
	}
	/* Only repeats can fill the queue, and the peer has moved on from the oldest of those. */
	if (resp->reply_count == VB_MAX_RD_ATOMIC)
		drop_first(resp);
	resp->replies[slot(resp, resp->reply_count++)] = *reply;
	/* A reply acknowledges all that came before its request. */
	if (!reply->repeated)
		resp->ack_due = false;
	vb_work_defer(&qp->work);
}

static uint8_t reply_operation(const struct vb_reply *reply, bool last)
{
	if (reply->is_atomic)
		return VB_OP_ATOMIC_ACK;
	if (reply->begun)
		return last ? VB_OP_READ_LAST : VB_OP_READ_MIDDLE;
	return last ? VB_OP_READ_ONLY : VB_OP_READ_FIRST;
}

/* The region went away after the request was accepted. */
static void abandon_read(struct vb_ib_qp *qp, const struct vb_reply *reply)
{
	if (reply->repeated) {
		drop_first(&qp->responder);
		return;
	}
	qp->responder.expected_psn = reply->psn;
	qp->responder.reply_count = 0;
	vb_reply_refusal(qp, VB_REFUSAL_ACCESS);
}

/* False if the link is full. */
static bool send_reply_packet(struct vb_ib_qp *qp, struct vb_reply *reply)
{
	uint32_t len = VB_MIN(reply->remaining, qp->payload_size);
	bool last = len == reply->remaining;
	struct vb_ib_headers headers = {
		.opcode = (uint8_t)(qp->service | reply_operation(reply, last)),
		.psn = reply->psn,
		.syndrome = VB_AETH_ACK | VB_ACK_NO_CREDITS,
		.msn = reply->msn,
		.original = reply->original,
	};
	struct vb_outbound packet;

	if (!vb_ib_packet_begin(qp, &headers, len, false, &packet))
		return false;
	qp->base.pd = reply->pd; /* on an XRC target, each request brings its own */
	if (len && vb_remote_read(&qp->base, reply->rkey, reply->addr, packet.payload, len,
				  qp->route.link->copier) != VB_GRANTED) {
		abandon_read(qp, reply);
		return true;
	}
	vb_ib_packet_end(qp, &packet);
	reply->begun = true;
	reply->addr += len;
	reply->remaining -= len;
	reply->psn = vb_psn_add(reply->psn, 1);
	if (last)
		drop_first(&qp->responder);
	return true;
}

void vb_replies_send(struct vb_ib_qp *qp)
{
	struct vb_responder *resp = &qp->responder;
	int err = vb_ib_route(qp);

	if (err && err != -EINPROGRESS)
		resp->reply_count = 0;
	if (vb_unlikely(vb_lab.chaos) && vb_timer_armed(&qp->breather))
		return;
	for (int sent = 0; !err && resp->reply_count; sent++) {
		if (sent == PACKETS_PER_BURST) {
			breathe(qp, BREATHER);
			return;
		}
		if (!send_reply_packet(qp, &resp->replies[resp->first_reply]))
			return;
	}
}
