/* Takes a reliable QP's acknowledgements and replies, completes its requests, and retries. */
#include "ib/qp.h"
#include "observe/observe.h"

enum {
	RNR_RETRY_FOREVER = 7,
	PROMPT_RNR_RETRIES = 2,
	ROUND_TRIPS_PER_PROBE = 4,
};

#define TIMEOUT_UNIT UINT64_C(4096)
/* 67 ms: a peer in software can lose the CPU for a good part of that. */
#define LEAST_PATIENCE (TIMEOUT_UNIT << 14)
#define RNR_RETRY_SPACING (100 * VB_MICROSECOND)
#define PROBE_FLOOR_WHEN_CALM (8 * VB_MILLISECOND)
#define PROBE_FLOOR_AFTER_LOSS (250 * VB_MICROSECOND)

/* An XRC request may be waiting for a third process, of which the link knows nothing. */
static bool may_miss_a_stall(const struct vb_ib_qp *qp)
{
	const struct vb_link *link = qp->route.link;

	return qp->service == VB_IB_XRC || (link && !link->ops->peer_stalled);
}

/* Where a slow peer cannot pass for a lost packet, the tries share the least patience. */
static uint64_t ack_timeout(const struct vb_ib_qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->base.attr;
	uint64_t asked = TIMEOUT_UNIT << attr->timeout;

	if (!attr->timeout)
		return VB_NEVER;
	if (asked >= LEAST_PATIENCE)
		return asked;
	return may_miss_a_stall(qp) ? LEAST_PATIENCE
				    : VB_MAX(asked, LEAST_PATIENCE / (attr->retry_cnt + 1U));
}

static struct vb_send *oldest_request(const struct vb_ib_qp *qp)
{
	return vb_send_at(&qp->base, qp->base.sq.done);
}

static void fail_oldest(struct vb_ib_qp *qp, enum ibv_wc_status status)
{
	vb_send_fail(&qp->base, qp->base.sq.done, status);
}

/*
 * Progress does not touch the timer, which would cost more than a small send: the timer finds it
 * on expiring. A timeout thus takes up to twice its length, where four times is allowed.
 */
static void set_timer(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;
	uint64_t timeout = ack_timeout(qp);
	uint64_t left = timeout == VB_NEVER ? VB_NEVER : timeout - VB_MIN(req->silence, timeout);

	req->progressed = false;
	req->openings = qp->route.link ? qp->route.link->usage.openings : 0;
	req->timer_interval = left;
	if (vb_ib_windowed(qp))
		req->timer_interval = VB_MIN(VB_MAX(req->probe_interval, req->probe_floor), left);
	if (req->timer_interval != VB_NEVER)
		vb_timer_after(&req->timer, req->timer_interval);
}

void vb_completer_start_timer(struct vb_ib_qp *qp)
{
	qp->requester.silence = 0;
	set_timer(qp);
}

static void settle_window(struct vb_ib_qp *qp)
{
	if (vb_ib_windowed(qp))
		vb_ib_window_settle(qp);
}

static void go_back(struct vb_ib_qp *qp)
{
	vb_requester_rewind(qp);
	settle_window(qp);
	vb_work_defer(&qp->work);
}

static void retry(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	if (req->retries_used >= qp->base.attr.retry_cnt) {
		fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	req->retries_used++;
	req->stall_mark = 0;
	req->recovering = true;
	req->probe_floor = PROBE_FLOOR_AFTER_LOSS;
	if (vb_ib_windowed(qp))
		vb_ib_window_narrow(qp);
	go_back(qp);
}

/* Waiting out the timeout for a lost NAK or last packet would leave the link idle for ages. */
static void probe(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	req->probe_floor = PROBE_FLOOR_AFTER_LOSS;
	req->cautious = true;
	if (qp->base.attr.retry_cnt && qp->base.attr.timeout)
		go_back(qp);
	else
		settle_window(qp);
}

static bool peer_stalled(struct vb_ib_qp *qp)
{
	struct vb_link *link = qp->route.link;

	return link && link->ops->peer_stalled &&
	       link->ops->peer_stalled(link, &qp->requester.stall_mark);
}

/* Its packet has not left, but only because others' do. */
static bool waits_its_turn(const struct vb_ib_qp *qp)
{
	return qp->requester.refused && qp->route.link->usage.openings != qp->requester.openings;
}

static bool awaits_answer(struct vb_ib_qp *qp)
{
	const struct vb_requester *req = &qp->requester;
	uint32_t end = qp->base.state == IBV_QPS_RTS ? qp->base.sq.posted : req->started;

	if (qp->base.sq.done == end)
		return false;

	bool had_link = qp->route.link;
	int err = vb_ib_route(qp);

	if (!err && !had_link)
		vb_work_defer(&qp->work);
	return err ? err != -EINPROGRESS : req->oldest_psn != req->sent_end || req->refused;
}

static void count_silence(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;
	bool stalled = peer_stalled(qp);

	qp->unhindered = false;
	req->silence += req->timer_interval;
	if (req->silence >= ack_timeout(qp)) {
		req->silence = 0;
		if (stalled)
			return;
		req->cautious = true;
		qp->base.counters->timeouts++;
		retry(qp);
	} else if (vb_ib_windowed(qp)) {
		req->probe_interval = VB_MIN(2 * req->timer_interval, VB_SECOND);
		/* Soon after a loss, another is too likely to wait for the peer's word. */
		if (!req->refused && (!stalled || qp->route.link->usage.withheld))
			probe(qp);
	}
}

void vb_completer_expire(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	if (req->rnr_waiting) {
		req->rnr_waiting = false;
		vb_work_defer(&qp->work);
		return;
	}
	if (!qp->route.link && !vb_in_control()) {
		qp->timer_due = true;
		vb_work_escalate(&qp->escalation);
		return;
	}
	req->probe_floor = VB_MIN(req->probe_floor + req->probe_floor / 4, PROBE_FLOOR_WHEN_CALM);
	if (!awaits_answer(qp))
		return;
	if (req->progressed || waits_its_turn(qp))
		req->silence = 0;
	else
		count_silence(qp);
	if (req->refused)
		req->stall_mark =
			0; /* the question will be about the packet that has yet to leave */
	if (vb_ib_sending(qp))
		set_timer(qp);
}

static void timer_expired(struct vb_timer *timer)
{
	vb_completer_expire(vb_container_of(timer, struct vb_ib_qp, requester.timer));
}

void vb_completer_start(struct vb_ib_qp *qp)
{
	qp->timer_due = false;
	qp->requester.timer.loop = vb_qp_loop(&qp->base);
	qp->requester.timer.expired = timer_expired;
	qp->requester.probe_floor = PROBE_FLOOR_WHEN_CALM;
}

static void measure_round_trip(struct vb_requester *req)
{
	uint64_t interval = ROUND_TRIPS_PER_PROBE * (vb_now() - req->timed_at);

	req->probe_interval = (req->probe_interval + interval) / 2;
	req->timed_at = 0;
}

/* The `count` PSNs from `from` on have been answered. */
static void note_progress(struct vb_ib_qp *qp, uint32_t from, uint32_t count)
{
	struct vb_requester *req = &qp->requester;
	bool was_backing_off = req->cautious || req->rnr_waiting;

	req->progressed = true;
	req->stall_mark = 0;
	req->retries_used = 0;
	req->rnr_retries_used = req->rnr_naks = 0;
	req->recovering = false;
	req->cautious = false;
	if (vb_unlikely(was_backing_off)) {
		req->rnr_waiting = false;
		vb_timer_cancel(&req->timer);
	}
	/* An answer to what was sent before going back can overtake the repetition. */
	if (count > vb_psn_distance(from, req->next_psn))
		vb_requester_rewind(qp);
	if (vb_ib_windowed(qp)) {
		if (req->timed_at && count >= vb_psn_distance(from, req->timed_end))
			measure_round_trip(req);
		vb_ib_window_widen(qp, count);
		vb_ib_window_settle(qp);
	}
	if (was_backing_off || req->draining ||
	    (req->next_request != qp->base.sq.posted && !vb_list_linked(&qp->waiter)))
		vb_work_defer(&qp->work);
}

static uint32_t psns_left(const struct vb_ib_qp *qp, const struct vb_send *send)
{
	return vb_send_packets(send) -
	       vb_psn_distance(vb_send_first_psn(send), qp->requester.oldest_psn);
}

/* Moves on by `count` PSNs within the oldest request. */
static void pass(struct vb_ib_qp *qp, const struct vb_send *send, uint32_t count)
{
	bool finished = count == psns_left(qp, send);

	qp->requester.oldest_psn = vb_psn_add(qp->requester.oldest_psn, count);
	if (finished && send->status != IBV_WC_SUCCESS)
		fail_oldest(qp, send->status);
	else if (finished)
		vb_send_complete(&qp->base);
}

/* Takes all before `psn` as acknowledged. False if that skips a reply, which was then lost. */
static bool acknowledge_before(struct vb_ib_qp *qp, uint32_t psn)
{
	struct vb_requester *req = &qp->requester;
	uint32_t from = req->oldest_psn;

	while (req->oldest_psn != psn && vb_ib_sending(qp)) {
		const struct vb_send *send = oldest_request(qp);

		if (vb_send_awaits_reply(send))
			break;
		pass(qp, send, VB_MIN(psns_left(qp, send), vb_psn_distance(req->oldest_psn, psn)));
	}
	if (!vb_ib_sending(qp))
		return false;
	if (req->oldest_psn != from)
		note_progress(qp, from, vb_psn_distance(from, req->oldest_psn));
	return req->oldest_psn == psn;
}

static void packet_lost(struct vb_ib_qp *qp)
{
	if (vb_ib_sending(qp) && !qp->requester.recovering && !qp->requester.rnr_waiting)
		retry(qp);
}

/*
 * The timer is only the least wait. QPs that are refused again and again take turns, or their
 * retries would crowd out the link's other traffic.
 */
static uint64_t rnr_retry_time(struct vb_ib_qp *qp, uint8_t timer_code)
{
	uint64_t now = vb_now(), due = now + vb_rnr_timer_ns(timer_code);
	struct vb_link *link = qp->route.link;

	if (qp->requester.rnr_naks < PROMPT_RNR_RETRIES) {
		qp->requester.rnr_naks++;
		return due;
	}
	if (!link)
		return due;
	link->usage.last_rnr_retry = VB_MAX(link->usage.last_rnr_retry, now) + RNR_RETRY_SPACING;
	return link->usage.last_rnr_retry > now + RNR_RETRY_SPACING
		       ? VB_MAX(due, link->usage.last_rnr_retry)
		       : due;
}

static void receiver_not_ready(struct vb_ib_qp *qp, uint8_t timer_code)
{
	struct vb_requester *req = &qp->requester;
	uint8_t limit = qp->base.attr.rnr_retry;

	if (req->rnr_waiting)
		return;
	qp->base.counters->rnr_naks++;
	VB_OBSERVE(peer_not_ready, &qp->base);
	if (limit != RNR_RETRY_FOREVER && req->rnr_retries_used++ >= limit) {
		fail_oldest(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	req->retries_used = 0;
	req->stall_mark = 0;
	req->rnr_waiting = true;
	req->cautious = true;
	vb_requester_rewind(qp);
	settle_window(qp);
	vb_timer_at(&req->timer, rnr_retry_time(qp, timer_code));
}

static void request_refused(struct vb_ib_qp *qp, const struct vb_ib_headers *nak)
{
	static const enum ibv_wc_status statuses[] = {
		[VB_NAK_INVALID_REQUEST - VB_AETH_NAK] = IBV_WC_REM_INV_REQ_ERR,
		[VB_NAK_REMOTE_ACCESS - VB_AETH_NAK] = IBV_WC_REM_ACCESS_ERR,
		[VB_NAK_REMOTE_OPERATION - VB_AETH_NAK] = IBV_WC_REM_OP_ERR,
	};
	unsigned int code = nak->syndrome & VB_AETH_VALUE_MASK;
	uint32_t index = qp->base.sq.done;

	/* Earlier reads may still lack their replies; they are flushed. */
	for (;; index++) {
		const struct vb_send *send = vb_send_at(&qp->base, index);

		if (vb_psn_distance(vb_send_first_psn(send), nak->psn) < vb_send_packets(send))
			break;
	}
	vb_send_fail(&qp->base, index,
		     code < VB_COUNT(statuses) ? statuses[code] : IBV_WC_BAD_RESP_ERR);
}

static void take_acknowledgement(struct vb_ib_qp *qp, const struct vb_ib_headers *ack)
{
	unsigned int kind = ack->syndrome & VB_AETH_KIND_MASK;

	if (kind != VB_AETH_ACK && kind != VB_AETH_RNR && kind != VB_AETH_NAK) {
		qp->base.counters->dropped_packets++;
		return;
	}

	bool in_order = acknowledge_before(qp, vb_psn_add(ack->psn, kind == VB_AETH_ACK));

	if (!vb_ib_sending(qp))
		return;
	qp->base.counters->sequence_naks += ack->syndrome == VB_NAK_SEQUENCE;
	if (kind == VB_AETH_NAK && ack->syndrome != VB_NAK_SEQUENCE)
		request_refused(qp, ack);
	else if (!in_order || kind == VB_AETH_NAK)
		packet_lost(qp);
	else if (kind == VB_AETH_RNR)
		receiver_not_ready(qp, ack->syndrome);
}

static enum ibv_wc_status place_reply(struct vb_ib_qp *qp, const struct vb_send *send,
				      uint32_t index, const struct vb_inbound *reply)
{
	struct vb_read_part part = vb_read_part(qp, send, index);
	uint32_t len = VB_MIN(part.len, qp->payload_size);
	const void *data = reply->payload;

	if (reply->traits & VB_IS_ATOMIC) {
		if (!vb_send_is_atomic(send) || reply->len)
			return IBV_WC_BAD_RESP_ERR;
		data = &reply->headers.original;
		len = VB_MIN(len, sizeof(reply->headers.original));
	} else if (send->opcode != IBV_WR_RDMA_READ || reply->len != len ||
		   !(reply->traits & VB_IS_LAST) != (part.packets > 1)) {
		return IBV_WC_BAD_RESP_ERR;
	}
	qp->requester.tail.following =
		vb_send_is_atomic(send) ? 0 : send->length - part.offset - len;
	if (!part.is_trial && vb_send_scatter(&qp->base, send, part.offset, data, len,
					      &qp->requester.tail) != VB_GRANTED)
		return IBV_WC_LOC_PROT_ERR;
	return IBV_WC_SUCCESS;
}

static void take_reply(struct vb_ib_qp *qp, const struct vb_inbound *reply)
{
	struct vb_requester *req = &qp->requester;
	uint32_t psn = reply->headers.psn;

	if (!acknowledge_before(qp, psn)) {
		packet_lost(qp);
		return;
	}

	const struct vb_send *send = oldest_request(qp);
	enum ibv_wc_status status =
		place_reply(qp, send, vb_psn_distance(vb_send_first_psn(send), psn), reply);

	if (status != IBV_WC_SUCCESS) {
		fail_oldest(qp, status);
		return;
	}
	if (reply->traits & VB_IS_LAST && req->reads_in_flight)
		req->reads_in_flight--;
	pass(qp, send, 1);
	if (vb_ib_sending(qp))
		note_progress(qp, psn, 1);
}

void vb_completer_receive(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	const struct vb_requester *req = &qp->requester;

	/* Answers to what is already settled, or was never sent, mean nothing. */
	if (!vb_ib_sending(qp) || vb_psn_distance(req->oldest_psn, packet->headers.psn) >=
					  vb_psn_distance(req->oldest_psn, req->sent_end))
		return;
	if (packet->traits & (VB_IS_READ | VB_IS_ATOMIC))
		take_reply(qp, packet);
	else
		take_acknowledgement(qp, &packet->headers);
}
