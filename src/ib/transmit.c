/* What a QP sends next. */
#include "ib/packet.h"
#include "ib/xrc.h"

uint8_t *vb_ib_reserve(struct vb_ib_qp *qp, uint32_t size, bool is_response)
{
	struct vb_link *link = qp->route.link;
	uint8_t *room;

	qp->route.responding = is_response;
	room = link->ops->reserve(link, &qp->route, size);
	if (room)
		return room;
	qp->requester.refused |= !is_response;
	vb_ib_wait_for_link(qp);
	return NULL;
}

static void report_if_drained(struct vb_ib_qp *qp)
{
	if (!qp->requester.draining || qp->base.sq.done != qp->requester.started)
		return;
	qp->requester.draining = false;
	if (qp->base.attr.en_sqd_async_notify)
		vb_qp_raise(&qp->base, IBV_EVENT_SQ_DRAINED);
}

/*
 * An RC QP on a link that loses nothing has sent all that it has, owes at most an acknowledgement,
 * and awaits one PSN for each unfinished request.
 */
static bool is_unhindered(const struct vb_ib_qp *qp)
{
	const struct vb_requester *req = &qp->requester;
	const struct vb_queue *sq = &qp->base.sq;

	return qp->service == VB_IB_RC && qp->base.state == IBV_QPS_RTS && qp->route.link &&
	       !qp->route.link->window && !vb_list_linked(&qp->waiter) &&
	       req->next_request == sq->posted && req->next_psn == req->sent_end &&
	       vb_psn_distance(req->oldest_psn, req->sent_end) == sq->posted - sq->done &&
	       !req->reads_in_flight && !req->cautious && !req->rnr_waiting && !req->recovering &&
	       !req->retries_used && !req->rnr_naks && !req->stall_mark &&
	       !qp->responder.reply_count && !qp->responder.refusal;
}

void vb_ib_transmit(struct vb_ib_qp *qp)
{
	qp->unhindered = false;
	vb_list_remove(&qp->waiter);
	vb_work_cancel(&qp->work);
	if (qp->responder.reply_count)
		vb_replies_send(qp);
	if (qp->service == VB_IB_UD)
		vb_datagram_send(qp);
	else
		vb_requester_run(qp);
	/* Last: a request may have carried it, and only a batch's last packet may be short. */
	if (qp->responder.ack_due && !qp->responder.reply_count)
		vb_ack_send(qp);
	vb_ib_flush(qp);
	if (!vb_ib_owes_responses(qp))
		vb_receipt_withdraw(qp);
	report_if_drained(qp);
	if (vb_unlikely(qp->relay))
		vb_xrc_relay_resume(qp);
	else if (vb_unlikely(vb_xrc_is_proxy(qp)))
		vb_xrc_report(qp);
	qp->unhindered = is_unhindered(qp);
}

VB_INLINE void send_ack(struct vb_ib_qp *qp)
{
	struct vb_ib_headers headers = vb_ack_headers(qp, VB_IB_RC);
	struct vb_outbound packet;

	if (!vb_ib_packet_begin(qp, &headers, 0, false, &packet))
		return;
	vb_ib_packet_commit(qp, &packet);
	vb_ack_has_left(qp);
	vb_ib_flush_link(qp->route.link);
}

void vb_ib_transmit_later(struct vb_work *work)
{
	struct vb_ib_qp *qp = vb_container_of(work, struct vb_ib_qp, work);

	if (!qp->unhindered)
		vb_ib_transmit(qp);
	else if (qp->responder.ack_due)
		send_ack(qp);
}
