/* The connection's state table. */
#include "iwarp/conn.h"

#include "wire/pcap.h"

/* Every wait ends. A connection that is merely idle, or listening, waits for nothing. */
static const uint32_t timeouts_s[VB_MPA_STATE_COUNT] = {
	[VB_MPA_CONNECTING] = 30,   [VB_MPA_REQUEST_WAIT] = VB_MPA_REQUEST_WAIT_S,
	[VB_MPA_REQUEST_SENT] = 60, [VB_MPA_REQUEST_RECEIVED] = 120,
	[VB_MPA_REPLY_SENT] = 30,   [VB_MPA_PEER_CLOSING] = 120,
	[VB_MPA_CLOSING] = 30,	    [VB_MPA_ABORTING] = 10,
	[VB_MPA_MORIBUND] = 30,
};

void vb_mpa_release_qp(struct vb_mpa_conn *conn)
{
	struct vb_iwarp_qp *qp = conn->qp;

	if (!qp)
		return;

	bool running = !conn->stream->stopped;

	conn->stream->stopped = true;
	conn->qp = NULL;
	qp->conn = NULL;
	if (running)
		vb_qp_enter(&qp->base, IBV_QPS_ERR);
}

/* For the program the connection ends here, once; the socket may linger. */
static void conclude(struct vb_mpa_conn *conn, int status)
{
	vb_mpa_release_qp(conn);
	if (conn->ended)
		return;
	conn->ended = true;
	conn->status = status;
	vb_mpa_report(conn, conn->was_up ? VB_CONN_CLOSED : VB_CONN_FAILED);
}

static void finish(struct vb_mpa_conn *conn, int status)
{
	conclude(conn, status);
	vb_mpa_pump_stop(conn);
	if (status) {
		VB_OBSERVE(stream_ended, &conn->lab.capture, VB_TCP_RST, true);
		vb_tcp_reset(&conn->tcp);
	} else {
		vb_tcp_close(&conn->tcp);
	}
	vb_work_defer(&conn->report);
}

static void closed(struct vb_mpa_conn *conn)
{
	if (conn->closed_first)
		vb_mpa_retire_port(conn);
	finish(conn, 0);
}

static void lost(struct vb_mpa_conn *conn)
{
	finish(conn, conn->error);
}

static void broken(struct vb_mpa_conn *conn)
{
	finish(conn, -ECONNRESET);
}

static void timed_out(struct vb_mpa_conn *conn)
{
	finish(conn, -ETIMEDOUT);
}

static void abandoned(struct vb_mpa_conn *conn)
{
	finish(conn, -ECONNABORTED);
}

static void dial(struct vb_mpa_conn *conn)
{
	int err = vb_mpa_connect(conn);

	if (!err)
		err = vb_tcp_local_address(&conn->tcp, &conn->base.local);
	if (err)
		vb_mpa_fail(conn, err);
}

static void send_request(struct vb_mpa_conn *conn)
{
	int err = vb_mpa_send_frame(conn);

	if (err)
		vb_mpa_fail(conn, err);
	else
		vb_watch_set(&conn->tcp.watch, EPOLLIN);
}

/* Receiving pauses until the program has a QP for it; only a hang-up is of interest. */
static void take_request(struct vb_mpa_conn *conn)
{
	vb_watch_set(&conn->tcp.watch, EPOLLRDHUP);
	vb_mpa_await_answer(conn);
	vb_mpa_report(conn, VB_CONN_REQUEST);
}

static void take_reply(struct vb_mpa_conn *conn)
{
	uint16_t objection = vb_mpa_settle(conn);
	int err = conn->theirs.reject ? -ECONNREFUSED : vb_mpa_pump_start(conn);

	if (err) {
		vb_mpa_fail(conn, err);
		return;
	}
	if (objection) {
		vb_stream_refuse(conn->stream, &(struct vb_terminate){ .cause = objection });
		conclude(conn, -EPROTO);
	} else {
		conn->was_up = true;
		vb_mpa_report(conn, VB_CONN_REPLY);
	}
	vb_mpa_push(conn);
}

static void established(struct vb_mpa_conn *conn)
{
	conn->was_up = true;
	vb_mpa_report(conn, VB_CONN_ESTABLISHED);
}

static void send_reply(struct vb_mpa_conn *conn)
{
	int err = vb_mpa_pump_start(conn);

	if (!err)
		err = vb_mpa_send_frame(conn);
	if (err)
		vb_mpa_fail(conn, err);
	else if (!conn->params.rtr)
		vb_mpa_step(conn, VB_MPA_GOT_RTR);
}

/* Waiting for the caller to hang up would let a flood of them hold all our descriptors. */
static void send_rejection(struct vb_mpa_conn *conn)
{
	conn->ended = true;
	vb_mpa_send_frame(conn);
	vb_tcp_discard(&conn->tcp); /* unread bytes would make the close a reset */
	closed(conn);
}

static void report_fin(struct vb_mpa_conn *conn)
{
	vb_mpa_report(conn, VB_CONN_PEER_CLOSING);
}

static void close_early(struct vb_mpa_conn *conn)
{
	established(conn);
	vb_mpa_push(conn);
}

static void send_fin(struct vb_mpa_conn *conn)
{
	conn->stream->out.ended = true;
	conn->closed_first = !conn->stream->in.ended;
	vb_tcp_half_close(&conn->tcp);
	if (conn->stream->in.ended)
		vb_mpa_step(conn, VB_MPA_GOT_FIN);
}

static void send_last_words(struct vb_mpa_conn *conn)
{
	conclude(conn, -ECONNRESET);
	vb_mpa_push(conn);
}

/* Within one address nothing is lost on the way, and the acknowledgement is merely delayed. */
static bool may_have_to_resend(const struct vb_mpa_conn *conn)
{
	return !vb_address_same_host(&conn->base.local, &conn->base.remote) &&
	       vb_tcp_unacknowledged(&conn->tcp);
}

/* A reset would drop the data of requests that have completed, so it waits its turn as a FIN. */
static void abort_stream(struct vb_mpa_conn *conn)
{
	if (vb_tcp_has_unsent(&conn->tcp) || may_have_to_resend(conn))
		send_last_words(conn);
	else
		vb_mpa_fail(conn, -ECONNRESET);
}

struct rule {
	enum vb_mpa_state next; /* nothing leads to Idle, so that marks the pairs left out */
	void (*act)(struct vb_mpa_conn *conn);
};

/* clang-format off */
#define CAN_DIE \
	[VB_MPA_GOT_ERROR]      = { VB_MPA_DEAD, lost }, \
	[VB_MPA_TIMED_OUT]      = { VB_MPA_DEAD, timed_out }

static const struct rule rules[VB_MPA_STATE_COUNT][VB_MPA_EVENT_COUNT] = {
	[VB_MPA_IDLE] = {
		[VB_MPA_DO_LISTEN]     = { VB_MPA_LISTEN },
		[VB_MPA_DO_CONNECT]    = { VB_MPA_CONNECTING, dial },
		[VB_MPA_GOT_CALL]      = { VB_MPA_REQUEST_WAIT },
	},
	[VB_MPA_CONNECTING] = {
		[VB_MPA_GOT_CONNECTED] = { VB_MPA_REQUEST_SENT, send_request },
		[VB_MPA_DO_ABORT]      = { VB_MPA_DEAD, abandoned },
		CAN_DIE,
	},
	[VB_MPA_REQUEST_SENT] = {
		[VB_MPA_GOT_FRAME]     = { VB_MPA_FPDU_MODE, take_reply },
		[VB_MPA_GOT_FIN]       = { VB_MPA_DEAD, broken },
		[VB_MPA_DO_ABORT]      = { VB_MPA_DEAD, abandoned },
		CAN_DIE,
	},
	[VB_MPA_REQUEST_WAIT] = {
		[VB_MPA_GOT_FRAME]     = { VB_MPA_REQUEST_RECEIVED, take_request },
		[VB_MPA_GOT_FIN]       = { VB_MPA_DEAD, broken },
		CAN_DIE,
	},
	[VB_MPA_REQUEST_RECEIVED] = {
		[VB_MPA_DO_ACCEPT]     = { VB_MPA_REPLY_SENT, send_reply },
		[VB_MPA_DO_REJECT]     = { VB_MPA_DEAD, send_rejection },
		[VB_MPA_GOT_FIN]       = { VB_MPA_DEAD, broken },
		CAN_DIE,
	},
	[VB_MPA_REPLY_SENT] = {
		[VB_MPA_GOT_RTR]       = { VB_MPA_FPDU_MODE, established },
		[VB_MPA_DO_CLOSE]      = { VB_MPA_CLOSING, close_early },
		[VB_MPA_DO_ABORT]      = { VB_MPA_DEAD, abandoned },
		[VB_MPA_TERMINATED]    = { VB_MPA_ABORTING, send_last_words },
		[VB_MPA_GOT_FIN]       = { VB_MPA_DEAD, broken },
		CAN_DIE,
	},
	[VB_MPA_FPDU_MODE] = {
		[VB_MPA_DO_CLOSE]      = { VB_MPA_CLOSING, vb_mpa_push },
		[VB_MPA_DO_ABORT]      = { VB_MPA_ABORTING, abort_stream },
		[VB_MPA_TERMINATED]    = { VB_MPA_ABORTING, send_last_words },
		[VB_MPA_GOT_FIN]       = { VB_MPA_PEER_CLOSING, report_fin },
		CAN_DIE,
	},
	[VB_MPA_PEER_CLOSING] = {
		[VB_MPA_DO_CLOSE]      = { VB_MPA_CLOSING, vb_mpa_push },
		[VB_MPA_DO_ABORT]      = { VB_MPA_CLOSING, vb_mpa_push },
		[VB_MPA_TERMINATED]    = { VB_MPA_ABORTING, send_last_words },
		CAN_DIE,
	},
	/* In these two, a FIN that crosses ours is remembered by the stream, for send_fin. */
	[VB_MPA_CLOSING] = {
		[VB_MPA_DRAINED]       = { VB_MPA_MORIBUND, send_fin },
		[VB_MPA_TERMINATED]    = { VB_MPA_ABORTING, send_last_words },
		CAN_DIE,
	},
	[VB_MPA_ABORTING] = {
		[VB_MPA_DRAINED]       = { VB_MPA_MORIBUND, send_fin },
		CAN_DIE,
	},
	[VB_MPA_MORIBUND] = {
		[VB_MPA_GOT_FIN]       = { VB_MPA_DEAD, closed },
		[VB_MPA_TERMINATED]    = { VB_MPA_DEAD, broken },
		CAN_DIE,
	},
};
/* clang-format on */

static void deadline_passed(struct vb_timer *timer)
{
	vb_mpa_step(vb_container_of(timer, struct vb_mpa_conn, deadline), VB_MPA_TIMED_OUT);
}

bool vb_mpa_can(const struct vb_mpa_conn *conn, enum vb_mpa_event event)
{
	return rules[conn->state][event].next != VB_MPA_IDLE;
}

bool vb_mpa_step(struct vb_mpa_conn *conn, enum vb_mpa_event event)
{
	const struct rule *rule = &rules[conn->state][event];

	vb_mpa_claim(conn);
	if (!vb_mpa_can(conn, event))
		return false;
	if (rule->next == VB_MPA_REPLY_SENT || rule->next == VB_MPA_DEAD)
		vb_mpa_leave_listener(conn);
	conn->state = rule->next;
	conn->deadline.expired = deadline_passed;
	if (timeouts_s[conn->state])
		vb_timer_after(&conn->deadline, timeouts_s[conn->state] * VB_SECOND);
	else
		vb_timer_cancel(&conn->deadline);
	if (rule->act)
		rule->act(conn);
	return true;
}

void vb_mpa_fail(struct vb_mpa_conn *conn, int error)
{
	vb_mpa_claim(conn);
	conn->error = error;
	vb_mpa_step(conn, VB_MPA_GOT_ERROR);
}
