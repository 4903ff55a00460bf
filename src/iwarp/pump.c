/* Moves bytes between a stream and its socket, and decides when. */
#include "iwarp/conn.h"

enum {
	/* System calls in one turn, so that one connection cannot keep the lock to itself. */
	READS_AT_ONCE = 32,
	WRITES_AT_ONCE = 8,

	/* See vb_mpa_send_posted. */
	FEW_POSTS = 4,
	MANY_POSTS = 64,
	BATCH_BELOW = 16384,
};

/*
 * Programs post a receive just after accepting, or just after the last one completed, and get away
 * with it on hardware only because the network is slower than they are.
 */
#define RECV_GRACE (250 * VB_MILLISECOND)
#define RECV_RETRY VB_MILLISECOND /* an SRQ does not tell us when it is refilled */
/* With no RTR agreed, a responder must let the initiator speak first; but siw's may never. */
#define FIRST_WORD_WAIT (500 * VB_MILLISECOND)
#define FIRST_NUDGE (100 * VB_MILLISECOND)
#define NUDGES 3

static bool takes_input(const struct vb_stream *stream)
{
	return !stream->in.ended && !stream->needs_control &&
	       (stream->stopped || !stream->in.starved);
}

static void update_watch(struct vb_mpa_conn *conn)
{
	uint32_t events =
		(takes_input(conn->stream) ? EPOLLIN : 0) | (conn->blocked ? EPOLLOUT : 0);

	/* A hang-up cannot be masked, and must not wake us over and over while we are paused. */
	vb_watch_set(&conn->tcp.watch, events ? events : EPOLLET);
}

static size_t total_len(const struct iovec *iov, int count)
{
	size_t len = 0;

	for (int i = 0; i < count; i++)
		len += iov[i].iov_len;
	return len;
}

static void measure_segments(struct vb_mpa_conn *conn)
{
	struct vb_stream_out *out = &conn->stream->out;

	out->mulpdu = vb_mpa_mulpdu(vb_tcp_mss(&conn->tcp), out->framer.markers);
	out->was_cut = false;
}

static long send_list(struct vb_mpa_conn *conn, const struct iovec *iov, int count)
{
	long sent = -EFAULT;

	vb_access_begin();
	if (vb_framer_loans_in_place(&conn->stream->out.framer))
		sent = vb_tcp_send(&conn->tcp, iov, count);
	vb_access_end();
	return sent;
}

static void write_output(struct vb_mpa_conn *conn)
{
	struct iovec iov[VB_FRAMER_IOVS];

	/* The segment size grows with the peer's window, and shrinks with the path. */
	if (conn->stream->out.was_cut)
		measure_segments(conn);
	for (int turn = 0; turn < WRITES_AT_ONCE; turn++) {
		int count = vb_stream_output(conn->stream, iov);

		if (!count)
			return;
		if (vb_mpa_in_lab(conn) &&
		    vb_mpa_lab_holds_output(conn, iov, total_len(iov, count))) {
			vb_stream_sent(conn->stream, 0);
			return;
		}

		long sent = send_list(conn, iov, count);

		vb_stream_sent(conn->stream, sent > 0 ? (size_t)sent : 0);
		/* After EFAULT the stream has copied what it borrowed, or found it gone. */
		if (sent < 0 && sent != -EAGAIN && sent != -EFAULT) {
			conn->send_failed = true;
			conn->error = sent == -ETIMEDOUT ? -ETIMEDOUT : -ECONNRESET;
			return;
		}
		if ((size_t)sent != total_len(iov, count))
			break;
	}
	conn->blocked = true;
}

static void mind_starvation(struct vb_mpa_conn *conn)
{
	struct vb_stream *stream = conn->stream;
	uint32_t msn = stream->in.msn[VB_RDMAP_QUEUE_SEND];

	if (!stream->in.starved || stream->stopped)
		return;
	if (!vb_mpa_device(conn)->recv_grace) {
		vb_stream_resume(stream, true);
		return;
	}
	if (!conn->starved_until || conn->starved_msn != msn) {
		conn->starved_msn = msn;
		conn->starved_until = vb_now() + RECV_GRACE;
		vb_timer_after(&conn->pause, RECV_RETRY);
	} else if (!vb_timer_armed(&conn->pause)) {
		vb_timer_after(&conn->pause, RECV_RETRY);
	}
}

void vb_mpa_push(struct vb_mpa_conn *conn)
{
	struct vb_stream *stream = conn->stream;

	vb_mpa_claim(conn);
	if (conn->state == VB_MPA_DEAD)
		return;
	mind_starvation(conn);
	if (!conn->blocked && !conn->send_failed)
		write_output(conn);
	if (vb_unlikely(conn->state != VB_MPA_FPDU_MODE || stream->failed || conn->send_failed ||
			stream->needs_control) &&
	    !vb_in_control()) {
		vb_work_escalate(&conn->escalation);
		return;
	}
	if (conn->state == VB_MPA_REPLY_SENT && !stream->out.held)
		vb_mpa_step(conn, VB_MPA_GOT_RTR);
	if (stream->failed) {
		stream->failed = false;
		vb_mpa_step(conn, VB_MPA_TERMINATED);
	} else if (conn->send_failed && stream->in.ended) {
		vb_mpa_step(conn, VB_MPA_GOT_ERROR);
	} else if (vb_mpa_can(conn, VB_MPA_DRAINED) && !conn->blocked &&
		   vb_stream_drained(stream) &&
		   !(vb_mpa_in_lab(conn) && vb_mpa_lab_holds_close(conn))) {
		vb_mpa_step(conn, VB_MPA_DRAINED);
	}
	if (conn->state != VB_MPA_DEAD)
		update_watch(conn);
}

static long receive_list(struct vb_mpa_conn *conn, const struct iovec *iov, int count)
{
	long got = -EFAULT;

	vb_access_begin();
	if (vb_stream_space_in_place(conn->stream))
		got = vb_tcp_receive(&conn->tcp, iov, count);
	vb_access_end();
	return got;
}

/* Returns the last read's result, which is positive if the stream merely has all it can take. */
static long read_input(struct vb_mpa_conn *conn, bool *moved)
{
	struct vb_stream *stream = conn->stream;
	struct iovec iov[2];

	if (stream->stopped)
		return vb_tcp_discard(&conn->tcp);
	for (int turn = 0; turn < READS_AT_ONCE; turn++) {
		int count = vb_stream_space(stream, iov);
		long got = count ? receive_list(conn, iov, count) : 1;

		if (vb_unlikely(vb_lab.packets) && count)
			vb_mpa_lab_received(conn, iov, got);
		if (got == -EFAULT)
			vb_stream_space_refused(stream);
		else if (got <= 0)
			return got;
		else if (count)
			vb_stream_received(stream, (size_t)got);
		*moved = true;
		if (stream->stopped || stream->in.starved || stream->needs_control ||
		    (size_t)got < total_len(iov, count))
			break;
	}
	return 1;
}

/* What came before the end has been delivered. A reset that a send met first reads as a FIN. */
static void end_input(struct vb_mpa_conn *conn, long result)
{
	struct vb_stream *stream = conn->stream;

	if (!vb_in_control()) {
		conn->escalated_end = conn->escalated_end ? conn->escalated_end : result - 1;
		vb_work_escalate(&conn->escalation);
	} else if (result < 0) {
		vb_mpa_fail(conn, result == -ETIMEDOUT ? -ETIMEDOUT : -ECONNRESET);
	} else if (conn->send_failed) {
		vb_mpa_step(conn, VB_MPA_GOT_ERROR);
	} else if (!stream->stopped && !vb_stream_between_fpdus(stream)) {
		vb_mpa_fail(conn, -ECONNRESET);
	} else {
		stream->in.ended = true;
		vb_mpa_step(conn, VB_MPA_GOT_FIN);
		stream->out.held = false; /* no first word can come now */
		vb_mpa_push(conn);
	}
}

void vb_mpa_catch_up(struct vb_mpa_conn *conn)
{
	struct vb_stream *stream = conn->stream;
	long end = conn->escalated_end;

	conn->escalated_end = 0;
	if (stream->needs_control) {
		stream->needs_control = false;
		vb_stream_resume(stream, false);
	}
	vb_mpa_push(conn);
	if (end && conn->state != VB_MPA_DEAD)
		end_input(conn, end + 1);
}

bool vb_mpa_pump(struct vb_mpa_conn *conn, uint32_t events)
{
	bool hung_up = events & (EPOLLERR | EPOLLHUP);
	bool moved = conn->blocked && (hung_up || (events & EPOLLOUT));
	long result = -EAGAIN;

	if (moved)
		conn->blocked = false;
	if (takes_input(conn->stream) && (events & ~(uint32_t)EPOLLOUT))
		result = read_input(conn, &moved);
	else if (conn->stream->in.ended && hung_up)
		result = -ECONNRESET;
	if (moved)
		vb_mpa_push(conn);
	if (result <= 0 && result != -EAGAIN && conn->state != VB_MPA_DEAD)
		end_input(conn, result);
	return moved || result != -EAGAIN;
}

static void end_burst(struct vb_work *work)
{
	struct vb_mpa_conn *conn = vb_container_of(work, struct vb_mpa_conn, flush);
	uint32_t burst = conn->burst, limit = conn->eager_limit;

	conn->burst = 0;
	if (work->late)
		conn->eager_limit = VB_MIN(VB_MAX(burst, limit), MANY_POSTS);
	else if (burst > 4 * FEW_POSTS) /* by halves: it may have been late for a reason */
		conn->eager_limit = (limit + 1) / 2;
	if (burst > limit)
		vb_mpa_push(conn);
}

/*
 * The first few posts after a poll go out at once, for latency. Further small ones wait for the
 * next poll and share a system call. A program that streams gets a smaller allowance, and one that
 * left its posts waiting without polling gets a larger one.
 */
void vb_mpa_send_posted(struct vb_mpa_conn *conn)
{
	const struct vb_qp *qp = conn->stream->qp;

	if (conn->stream->stopped)
		return;
	vb_work_defer_lazily(&conn->flush);
	if (++conn->burst <= conn->eager_limit ||
	    vb_send_at(qp, qp->sq.posted - 1)->length >= BATCH_BELOW)
		vb_mpa_push(conn);
}

void vb_mpa_recv_posted(struct vb_mpa_conn *conn)
{
	if (!conn->stream->in.starved || conn->stream->stopped)
		return;
	vb_stream_resume(conn->stream, false);
	vb_mpa_push(conn);
}

/*
 * siw sends its reply before it listens for what follows, and overlooks bytes that come in between
 * until more arrive. So a responder that stays silent is sent a few empty Writes.
 */
static void nudge(struct vb_mpa_conn *conn)
{
	const struct vb_stream_out *out = &conn->stream->out;

	if (conn->stream->stopped || out->ended)
		return;
	if (out->framer.position && !out->offset && vb_framer_empty(&out->framer))
		vb_stream_send_rtr(conn->stream, VB_MPA_RTR_WRITE);
	if (++conn->nudges < NUDGES)
		vb_timer_after(&conn->pause, FIRST_NUDGE << 2 * conn->nudges);
}

static void pause_ended(struct vb_timer *timer)
{
	struct vb_mpa_conn *conn = vb_container_of(timer, struct vb_mpa_conn, pause);

	if (conn->params.initiator && !conn->stream->in.deframer.position &&
	    !conn->stream->in.starved)
		nudge(conn);
	if (!conn->params.rtr)
		conn->stream->out.held = false;
	if (conn->stream->in.starved)
		vb_stream_resume(conn->stream, vb_now() >= conn->starved_until);
	vb_mpa_push(conn);
}

int vb_mpa_pump_start(struct vb_mpa_conn *conn)
{
	int err = vb_watch_set_kind(&conn->tcp.watch, VB_WATCH_DATA);

	if (err)
		return err;
	conn->flush.run = end_burst;
	conn->eager_limit = FEW_POSTS;
	conn->pause.expired = pause_ended;
	if (conn->params.initiator)
		vb_timer_after(&conn->pause, FIRST_NUDGE);
	else if (!conn->params.rtr)
		vb_timer_after(&conn->pause, FIRST_WORD_WAIT);
	vb_stream_start(conn->stream, &conn->qp->base, &conn->params);
	measure_segments(conn);
	update_watch(conn);
	return 0;
}

void vb_mpa_pump_stop(struct vb_mpa_conn *conn)
{
	vb_work_cancel(&conn->flush);
	vb_timer_cancel(&conn->pause);
	vb_mpa_lab_stop(conn);
}
