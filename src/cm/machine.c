/*
 * The connection manager's state machine. An action runs in the new state. If it raises an event,
 * that is the last thing it does, because the handler may destroy the connection.
 */
#include "cm/conn.h"

typedef void action(struct vb_cm_conn *conn, const struct vb_cm_message *message);

/* Whenever the process is killed, the connection table must show at least what it owes. */
static void publish(struct vb_cm_conn *conn)
{
	if (!conn->table_entry)
		return;
	if (conn->record.state != VB_CM_TIMEWAIT) {
		vb_cm_table_update(conn->table_entry, &conn->record);
		return;
	}
	vb_cm_table_remove(conn->cm->table, conn->table_entry);
	conn->table_entry = NULL;
}

static void raise_event(struct vb_cm_conn *conn, const struct vb_conn_event *event)
{
	publish(conn);
	conn->base.handler(&conn->base, event);
}

void vb_cm_post(struct vb_cm *cm, const struct vb_mad_addr *to, const struct vb_cm_message *message)
{
	uint8_t mad[VB_MAD_LEN];

	vb_cm_encode(message, mad);
	vb_mad_post(&cm->agent, to, mad, sizeof(mad));
}

void vb_cm_refuse(struct vb_cm *cm, const struct vb_mad_addr *to,
		  const struct vb_cm_message *message, enum vb_cm_reject_reason reason)
{
	struct vb_cm_message refusal;

	vb_cm_answer_stray(&refusal, message);
	if (refusal.kind == VB_CM_REJ)
		refusal.reason = reason;
	vb_cm_post(cm, to, &refusal);
}

/* A message that cannot be sent counts as lost: whoever waits for it asks again. */
static void repeat(struct vb_cm_conn *conn, const struct vb_cm_message *cause)
{
	vb_mad_post(&conn->cm->agent, &conn->record.peer, conn->sent, sizeof(conn->sent));
}

static void send_once(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	bool last_word = conn->record.state == VB_CM_TIMEWAIT;

	if (!last_word)
		publish(conn);
	conn->sent_kind = message->kind;
	vb_cm_encode(message, conn->sent);
	repeat(conn, NULL);
	if (last_word)
		publish(conn);
}

static void send_until_answered(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	conn->retries_left = conn->max_retries;
	conn->patient = false;
	vb_timer_after(&conn->timer, conn->retry_interval);
	send_once(conn, message);
}

void vb_cm_timer_expired(struct vb_timer *timer)
{
	struct vb_cm_conn *conn = vb_container_of(timer, struct vb_cm_conn, timer);

	if (conn->record.state == VB_CM_TIMEWAIT || !conn->retries_left) {
		vb_cm_step(conn, VB_CM_NO_ANSWER, NULL);
		return;
	}
	conn->retries_left--;
	conn->patient = false;
	vb_timer_after(timer, conn->retry_interval);
	repeat(conn, NULL);
}

static void send_mra(struct vb_cm_conn *conn, const struct vb_cm_message *repeated)
{
	const struct vb_cm_message mra = {
		.tid = repeated->tid,
		.kind = VB_CM_MRA,
		.local_id = conn->record.local_id,
		.remote_id = conn->record.remote_id,
		.subject = repeated->kind == VB_CM_REQ ? VB_CM_ABOUT_REQ : VB_CM_ABOUT_REP,
		.service_time = VB_CM_SERVICE_TIME,
	};

	vb_cm_post(conn->cm, &conn->record.peer, &mra);
}

/* One MRA counts for each try, so that a peer cannot keep us waiting for ever. */
static void take_mra(struct vb_cm_conn *conn, const struct vb_cm_message *mra)
{
	uint8_t awaited = conn->sent_kind == VB_CM_REQ ? VB_CM_ABOUT_REQ : VB_CM_ABOUT_REP;

	if (conn->patient || mra->subject != awaited)
		return;
	conn->patient = true;
	vb_timer_after(&conn->timer, vb_cm_duration(mra->service_time) + conn->retry_interval);
}

static void take_rep(struct vb_cm_conn *conn, const struct vb_cm_message *rep)
{
	vb_cm_take_reply(conn, rep);
	raise_event(conn, &(struct vb_conn_event){ .type = VB_CONN_REPLY,
						   .peer = vb_cm_peer_params(conn, rep) });
}

static void take_rtu(struct vb_cm_conn *conn, const struct vb_cm_message *rtu)
{
	raise_event(conn, &(struct vb_conn_event){ .type = VB_CONN_ESTABLISHED,
						   .peer = vb_cm_peer_params(conn, rtu) });
}

static void take_data_as_rtu(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	publish(conn);
	vb_cm_raise_later(conn, VB_CONN_ESTABLISHED, 0);
}

static enum vb_reject_kind rejection_in(const struct vb_cm_message *message)
{
	bool sidr = message->kind == VB_CM_SIDR_REP;

	if (message->reason == (sidr ? VB_SIDR_REJECTED : VB_CM_REJ_CONSUMER))
		return VB_REJECT_CONSUMER;
	if (message->reason == (sidr ? VB_SIDR_UNSUPPORTED : VB_CM_REJ_INVALID_SERVICE_ID))
		return VB_REJECT_NO_SERVICE;
	return !sidr && message->reason == VB_CM_REJ_STALE_CONNECTION ? VB_REJECT_STALE
								      : VB_REJECT_OTHER;
}

static void take_rejection(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	struct vb_conn_event event = { .type = VB_CONN_FAILED,
				       .status = -ECONNREFUSED,
				       .rejection = rejection_in(message),
				       .reason = message->reason };

	event.peer = vb_cm_peer_params(conn, message);
	raise_event(conn, &event);
}

static void take_sidr_rep(struct vb_cm_conn *conn, const struct vb_cm_message *rep)
{
	if (rep->reason != VB_SIDR_SUCCESS) {
		take_rejection(conn, rep);
		return;
	}
	raise_event(conn, &(struct vb_conn_event){
				  .type = VB_CONN_ESTABLISHED,
				  .peer = vb_cm_peer_params(conn, rep),
				  .address = vb_cm_address_vector(conn->cm, &conn->base.path) });
}

static void time_out(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	struct vb_cm *cm = conn->cm;

	if (!conn->passive && !conn->patient && cm->host->unanswered)
		cm->host->unanswered(cm, &conn->record.peer);
	raise_event(conn, &(struct vb_conn_event){ .type = VB_CONN_FAILED, .status = -ETIMEDOUT });
}

/* It may be only the answers that were lost, so the peer is told. */
static void give_up(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	struct vb_cm_record unanswered = conn->record;
	struct vb_cm_message rej;

	unanswered.state = VB_CM_REQ_SENT;
	vb_cm_teardown_message(&rej, &unanswered);
	send_once(conn, &rej);
	time_out(conn, none);
}

/* The peer's REP names a QP of another of our connections, and has been refused. */
static void fail_as_stale(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	take_rejection(conn, &(struct vb_cm_message){ .kind = VB_CM_REJ,
						      .reason = VB_CM_REJ_STALE_CONNECTION });
}

/* The peer has reused this connection's QP, so it has forgotten the connection. */
static void close_as_stale(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	struct vb_cm_message dreq;

	conn->close_status = -ECONNRESET;
	vb_cm_teardown_message(&dreq, &conn->record);
	send_until_answered(conn, &dreq);
}

static void hold_drep(struct vb_cm_conn *conn, const struct vb_cm_message *dreq)
{
	conn->record.tid = dreq->tid;
	raise_event(conn, &(struct vb_conn_event){ .type = VB_CONN_PEER_CLOSING,
						   .peer = vb_cm_peer_params(conn, dreq) });
}

/* Timewait lasts as long as the QPs' packets may still be on their way. */
static void mark_closed(struct vb_cm_conn *conn)
{
	conn->closed = true;
	vb_timer_after(&conn->timer, vb_cm_duration(conn->qp.ack_timeout));
}

static void release_drep(struct vb_cm_conn *conn, const struct vb_cm_message *drep)
{
	mark_closed(conn);
	send_once(conn, drep);
	vb_cm_raise_later(conn, VB_CONN_CLOSED, 0);
}

/* `cause` is a DREP, a DREQ that crossed ours, a REJ, or NULL after the last retry. */
static void finish_closing(struct vb_cm_conn *conn, const struct vb_cm_message *cause)
{
	struct vb_conn_event event = { .type = VB_CONN_CLOSED, .status = conn->close_status };

	if (cause)
		event.peer = vb_cm_peer_params(conn, cause);
	else
		event.status = -ETIMEDOUT;
	if (cause && cause->kind == VB_CM_REJ) {
		event.status = -ECONNRESET;
		event.reason = cause->reason;
	}
	mark_closed(conn);
	raise_event(conn, &event);
}

/* A late copy of our REP draws a REJ from a peer that has closed, which is as good as its DREP. */
static void take_rej_while_closing(struct vb_cm_conn *conn, const struct vb_cm_message *rej)
{
	bool peer_has_closed = rej->reason == VB_CM_REJ_STALE_CONNECTION ||
			       rej->reason == VB_CM_REJ_INVALID_COMM_ID;

	finish_closing(conn, peer_has_closed ? &(struct vb_cm_message){ .kind = VB_CM_DREP } : rej);
}

/* Once it is over, whoever asks again gets our last word, or else what a stranger would. */
static void answer_late(struct vb_cm_conn *conn, const struct vb_cm_message *late)
{
	bool answered = late->kind == VB_CM_DREQ
				? conn->sent_kind == VB_CM_DREP && late->tid == conn->record.tid
				: conn->sent_kind == VB_CM_REJ || conn->sent_kind == VB_CM_SIDR_REP;

	if (answered)
		repeat(conn, late);
	else
		vb_cm_refuse(conn->cm, &conn->record.peer, late, VB_CM_REJ_STALE_CONNECTION);
}

static void take_crossing_dreq(struct vb_cm_conn *conn, const struct vb_cm_message *dreq)
{
	answer_late(conn, dreq);
	finish_closing(conn, dreq);
}

static void leave_timewait(struct vb_cm_conn *conn, const struct vb_cm_message *none)
{
	vb_cm_conn_forget(conn);
	if (conn->orphaned)
		vb_cm_conn_free(conn);
	else if (conn->closed)
		raise_event(conn, &(struct vb_conn_event){ .type = VB_CONN_TIMEWAIT_EXIT });
}

static void send_teardown(struct vb_cm_conn *conn, const struct vb_cm_message *teardown)
{
	if (teardown->kind == VB_CM_DREQ || teardown->kind == VB_CM_DREP)
		mark_closed(conn);
	send_once(conn, teardown);
}

static void say_no_more(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	publish(conn);
}

/* A message with no rule is a harmless repeat, or out of place, and is dropped. */
static const struct rule {
	action *act;
	enum vb_cm_state next;
} rules[VB_CM_STATE_COUNT][VB_CM_INPUT_COUNT] = {
	[VB_CM_IDLE] = {
		[VB_CM_DO_CONNECT] = { send_until_answered, VB_CM_REQ_SENT },
		[VB_CM_DO_LOOK_UP] = { send_until_answered, VB_CM_SIDR_SENT },
	},
	[VB_CM_REQ_SENT] = {
		[VB_CM_GOT_REP] = { take_rep, VB_CM_REP_RECEIVED },
		[VB_CM_GOT_MRA] = { take_mra, VB_CM_REQ_SENT },
		[VB_CM_GOT_REJ] = { take_rejection, VB_CM_TIMEWAIT },
		[VB_CM_FOUND_STALE] = { fail_as_stale, VB_CM_TIMEWAIT },
		[VB_CM_NO_ANSWER] = { give_up, VB_CM_TIMEWAIT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_REQ_RECEIVED] = {
		[VB_CM_GOT_REQ] = { send_mra, VB_CM_REQ_RECEIVED },
		[VB_CM_GOT_REJ] = { take_rejection, VB_CM_TIMEWAIT },
		[VB_CM_DO_ACCEPT] = { send_until_answered, VB_CM_REP_SENT },
		[VB_CM_DO_REJECT] = { send_once, VB_CM_TIMEWAIT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_REP_SENT] = {
		[VB_CM_GOT_RTU] = { take_rtu, VB_CM_ESTABLISHED },
		[VB_CM_GOT_REQ] = { repeat, VB_CM_REP_SENT },
		[VB_CM_GOT_MRA] = { take_mra, VB_CM_REP_SENT },
		[VB_CM_GOT_REJ] = { take_rejection, VB_CM_TIMEWAIT },
		[VB_CM_GOT_DREQ] = { hold_drep, VB_CM_DREQ_RECEIVED }, /* the RTU was lost */
		[VB_CM_NO_ANSWER] = { give_up, VB_CM_TIMEWAIT },
		[VB_CM_DO_NOTIFY] = { take_data_as_rtu, VB_CM_ESTABLISHED },
		[VB_CM_DO_REJECT] = { send_once, VB_CM_TIMEWAIT },
		[VB_CM_DO_DISCONNECT] = { send_until_answered, VB_CM_DREQ_SENT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_REP_RECEIVED] = {
		[VB_CM_GOT_REP] = { send_mra, VB_CM_REP_RECEIVED },
		[VB_CM_GOT_REJ] = { take_rejection, VB_CM_TIMEWAIT },
		[VB_CM_DO_CONFIRM] = { send_once, VB_CM_ESTABLISHED },
		[VB_CM_DO_REJECT] = { send_once, VB_CM_TIMEWAIT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_ESTABLISHED] = {
		[VB_CM_GOT_REP] = { repeat, VB_CM_ESTABLISHED }, /* our RTU was lost */
		[VB_CM_GOT_DREQ] = { hold_drep, VB_CM_DREQ_RECEIVED },
		[VB_CM_GOT_REJ] = { finish_closing, VB_CM_TIMEWAIT },
		[VB_CM_FOUND_STALE] = { close_as_stale, VB_CM_DREQ_SENT },
		[VB_CM_DO_DISCONNECT] = { send_until_answered, VB_CM_DREQ_SENT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_DREQ_SENT] = {
		[VB_CM_GOT_DREP] = { finish_closing, VB_CM_TIMEWAIT },
		[VB_CM_GOT_DREQ] = { take_crossing_dreq, VB_CM_TIMEWAIT },
		[VB_CM_GOT_REJ] = { take_rej_while_closing, VB_CM_TIMEWAIT },
		[VB_CM_NO_ANSWER] = { finish_closing, VB_CM_TIMEWAIT },
		[VB_CM_DO_DISCONNECT] = { say_no_more, VB_CM_DREQ_SENT },
		[VB_CM_DO_DESTROY] = { say_no_more, VB_CM_TIMEWAIT },
	},
	[VB_CM_DREQ_RECEIVED] = {
		[VB_CM_DO_DISCONNECT] = { release_drep, VB_CM_TIMEWAIT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_SIDR_SENT] = {
		[VB_CM_GOT_SIDR_REP] = { take_sidr_rep, VB_CM_TIMEWAIT },
		[VB_CM_NO_ANSWER] = { time_out, VB_CM_TIMEWAIT },
	},
	[VB_CM_SIDR_RECEIVED] = {
		[VB_CM_DO_ANSWER] = { send_once, VB_CM_TIMEWAIT },
		[VB_CM_DO_REJECT] = { send_once, VB_CM_TIMEWAIT },
		[VB_CM_DO_DESTROY] = { send_teardown, VB_CM_TIMEWAIT },
	},
	[VB_CM_TIMEWAIT] = {
		[VB_CM_GOT_REQ] = { answer_late, VB_CM_TIMEWAIT },
		[VB_CM_GOT_REP] = { answer_late, VB_CM_TIMEWAIT },
		[VB_CM_GOT_DREQ] = { answer_late, VB_CM_TIMEWAIT },
		[VB_CM_GOT_SIDR_REQ] = { answer_late, VB_CM_TIMEWAIT },
		[VB_CM_NO_ANSWER] = { leave_timewait, VB_CM_DONE },
	},
};

static void enter(struct vb_cm_conn *conn, enum vb_cm_state state)
{
	conn->record.state = state;
	conn->announcing = false;
	vb_timer_cancel(&conn->timer);
	/* A peer that is closing may use its QP again. */
	if (state > VB_CM_ESTABLISHED)
		vb_hash_remove(&conn->cm->by_remote_qpn, &conn->by_remote_qpn);
	if (state != VB_CM_TIMEWAIT)
		return;
	/* Unless mark_closed() shortens it: as long as the peer may repeat its request. */
	vb_timer_after(&conn->timer, conn->retry_interval * (conn->max_retries + 1));
}

bool vb_cm_allows(const struct vb_cm_conn *conn, enum vb_cm_input input)
{
	return rules[conn->record.state][input].act != NULL;
}

int vb_cm_step(struct vb_cm_conn *conn, enum vb_cm_input input, const struct vb_cm_message *message)
{
	const struct rule *rule = &rules[conn->record.state][input];

	if (!rule->act)
		return -EINVAL;
	if (rule->next != conn->record.state)
		enter(conn, rule->next);
	rule->act(conn, message);
	return 0;
}
