/* Turns the send queue into segments, and completes its requests in order. */
#include "iwarp/stream.h"

enum {
	/* Below this, a copy costs less than another element in the system call. */
	BORROW_FROM = 2048,
	/* Any will do for a message of no length, but some adapters refuse 0. */
	RTR_STAG = 1,
};

uint8_t *vb_stream_begin(struct vb_stream *stream, struct vb_ddp_header header, uint32_t len)
{
	const struct vb_rdmap_opcode_info *info = &vb_rdmap_opcodes[header.opcode];
	struct vb_counters *counters = stream->qp->counters;

	header.ddp_version = stream->version_0 ? 0 : VB_DDP_VERSION;
	header.rdmap_version = stream->version_0 ? 0 : VB_RDMAP_VERSION;
	header.tagged = info->tagged;
	if (!info->tagged) {
		header.queue = info->queue;
		header.msn = stream->out.msn[info->queue];
		stream->out.msn[info->queue] += header.last;
	}
	if (vb_unlikely(vb_lab.packets))
		vb_stream_lab_begin(stream, header.opcode);
	counters->sent_packets++;
	counters->sent_bytes += len;
	return vb_framer_begin(&stream->out.framer, &header, len);
}

void vb_stream_end(struct vb_stream *stream)
{
	vb_framer_end(&stream->out.framer);
}

uint32_t vb_stream_cut(struct vb_stream *stream, bool tagged, uint32_t left)
{
	uint32_t most = stream->out.mulpdu - (uint32_t)vb_ddp_header_len(tagged);

	if (left <= most)
		return left;
	stream->out.was_cut = true;
	return most;
}

static uint8_t *begin_fixed(struct vb_stream *stream, enum vb_rdmap_opcode opcode)
{
	struct vb_ddp_header header = { .opcode = opcode, .last = true };

	return vb_stream_begin(stream, header, vb_rdmap_opcodes[opcode].fixed_len);
}

void vb_stream_send_rtr(struct vb_stream *stream, enum vb_mpa_rtr kind)
{
	struct vb_rdmap_read read = { .sink_stag = RTR_STAG, .source_stag = RTR_STAG };
	struct vb_ddp_header write = { .opcode = VB_RDMAP_WRITE, .last = true, .stag = RTR_STAG };

	stream->in.rtr_answer_due |= kind == VB_MPA_RTR_READ;
	if (kind == VB_MPA_RTR_READ)
		vb_rdmap_read_encode(begin_fixed(stream, VB_RDMAP_READ_REQUEST), &read);
	else
		vb_stream_begin(stream, write, 0);
	vb_stream_end(stream);
}

static bool needs_response(const struct vb_send *send)
{
	return send->opcode == IBV_WR_RDMA_READ || send->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void frame_read(struct vb_stream *stream, const struct vb_send *send)
{
	struct vb_rdmap_read read = {
		.sink_stag = vb_read_sink(send).lkey,
		.sink_offset = vb_read_sink(send).addr,
		.len = send->length,
		.source_stag = send->remote.rkey,
		.source_offset = send->remote.address,
	};

	vb_rdmap_read_encode(begin_fixed(stream, VB_RDMAP_READ_REQUEST), &read);
	vb_stream_end(stream);
}

static void frame_atomic(struct vb_stream *stream, const struct vb_send *send)
{
	bool swap = send->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	struct vb_rdmap_atomic atomic = {
		.op = swap ? VB_RDMAP_COMPARE_SWAP : VB_RDMAP_FETCH_ADD,
		.id = send->scratch[VB_SEND_MSN],
		.stag = send->remote.rkey,
		.offset = send->remote.address,
		.data = swap ? send->remote.swap : send->remote.compare_add,
		.mask = swap ? UINT64_MAX : 0,
		.compare = swap ? send->remote.compare_add : 0,
		.compare_mask = UINT64_MAX,
	};

	vb_rdmap_atomic_encode(begin_fixed(stream, VB_RDMAP_ATOMIC_REQUEST), &atomic);
	vb_stream_end(stream);
}

static void frame_question(struct vb_stream *stream, struct vb_send *send)
{
	struct vb_stream_in *in = &stream->in;

	send->scratch[VB_SEND_MSN] = stream->out.msn[VB_RDMAP_QUEUE_REQUEST];
	if (send->opcode == IBV_WR_RDMA_READ)
		frame_read(stream, send);
	else
		frame_atomic(stream, send);
	in->awaited[(in->first_awaited + in->awaited_count++) % VB_MAX_RD_ATOMIC] =
		stream->out.next++;
}

/* The message has room for eight bytes, and verbs fills the first four. */
static void frame_immediate(struct vb_stream *stream, const struct vb_send *send)
{
	uint8_t *payload =
		begin_fixed(stream, send->flags & IBV_SEND_SOLICITED ? VB_RDMAP_IMMEDIATE_SOLICITED
								     : VB_RDMAP_IMMEDIATE);

	memset(payload, 0, VB_RDMAP_IMMEDIATE_LEN);
	memcpy(payload, &send->imm_data, sizeof(send->imm_data));
	vb_stream_end(stream);
}

static struct vb_ddp_header data_header(const struct vb_send *send, uint32_t offset)
{
	bool solicited = send->flags & IBV_SEND_SOLICITED;
	struct vb_ddp_header header = { .offset = offset };

	if (send->opcode == IBV_WR_SEND) {
		header.opcode = solicited ? VB_RDMAP_SEND_SOLICITED : VB_RDMAP_SEND;
	} else if (send->opcode == IBV_WR_SEND_WITH_INV) {
		header.opcode =
			solicited ? VB_RDMAP_SEND_SOLICITED_INVALIDATE : VB_RDMAP_SEND_INVALIDATE;
		header.stag = send->invalidate_rkey;
	} else {
		header.opcode = VB_RDMAP_WRITE;
		header.tagged = true;
		header.stag = send->remote.rkey;
		header.offset += send->remote.address;
	}
	return header;
}

static bool frame_payload(struct vb_stream *stream, const struct vb_send *send, uint8_t *payload,
			  uint32_t len)
{
	struct vb_stream_out *out = &stream->out;
	struct vb_spans spans;

	if (len >= BORROW_FROM && vb_framer_may_borrow(&out->framer)) {
		if (vb_send_map(stream->qp, send, out->offset, len, &spans))
			return false;
		vb_framer_end_borrowed(&out->framer, payload, &spans, out->next);
		return true;
	}
	if (!vb_send_gather(stream->qp, send, out->offset, payload, len, NULL))
		return false;
	vb_stream_end(stream);
	return true;
}

static void frame_data(struct vb_stream *stream, struct vb_send *send)
{
	struct vb_stream_out *out = &stream->out;
	struct vb_ddp_header header = data_header(send, out->offset);
	uint32_t len = vb_stream_cut(stream, header.tagged, send->length - out->offset);

	header.last = out->offset + len == send->length;
	send->scratch[VB_SEND_MSN] = out->msn[VB_RDMAP_QUEUE_SEND];
	if (!frame_payload(stream, send, vb_stream_begin(stream, header, len), len)) {
		send->status = IBV_WC_LOC_PROT_ERR;
		return;
	}
	out->offset += len;
	if (!header.last)
		return;
	if (send->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		frame_immediate(stream, send);
	out->offset = 0;
	out->next++;
}

/* An adapter meets the local key of a read or an atomic only with the response. */
static void check_request(const struct vb_qp *qp, struct vb_send *send)
{
	send->scratch[VB_SEND_UNANSWERED] = needs_response(send);
	if (send->status || vb_send_is_local(send))
		return;
	if (needs_response(send) && !qp->attr.max_rd_atomic)
		send->status = IBV_WC_LOC_QP_OP_ERR;
	else if (!needs_response(send) && vb_send_check(qp, send))
		send->status = IBV_WC_LOC_PROT_ERR;
}

/* Local requests and failed ones take effect once all before them have completed. */
static bool finish_locally(struct vb_stream *stream, struct vb_send *send)
{
	struct vb_stream_out *out = &stream->out;

	if (stream->qp->sq.done != out->next)
		return false;
	stream->needs_control |= !vb_in_control();
	if (!vb_in_control())
		return false;
	if (!send->status)
		send->status = (uint8_t)vb_send_run_local(stream->qp, send);
	if (send->status) {
		vb_stream_terminate(stream, &(struct vb_terminate){ .cause = VB_TERM_RDMAP_LOCAL });
		vb_send_fail(stream->qp, out->next, send->status);
		return false;
	}
	out->sent = ++out->next;
	vb_send_complete(stream->qp);
	return true;
}

static bool must_wait_for_responses(const struct vb_stream *stream, const struct vb_send *send)
{
	uint32_t awaited = stream->in.awaited_count;

	if (awaited && (send->flags & IBV_SEND_FENCE))
		return true;
	return needs_response(send) &&
	       awaited + stream->in.rtr_answer_due >= stream->qp->attr.max_rd_atomic;
}

/* Takes one step with the next request; returns false if there is none, or it must wait. */
static bool advance_request(struct vb_stream *stream)
{
	struct vb_stream_out *out = &stream->out;

	if (out->next == stream->qp->sq.posted)
		return false;

	struct vb_send *send = vb_send_at(stream->qp, out->next);

	if (send->status == VB_SEND_WITHHELD)
		return false;
	if (!out->offset)
		check_request(stream->qp, send);
	if (send->status || vb_send_is_local(send))
		return finish_locally(stream, send);
	if (out->held || must_wait_for_responses(stream, send))
		return false;
	if (needs_response(send))
		frame_question(stream, send);
	else
		frame_data(stream, send);
	return true;
}

/* Answers and requests take turns, a whole message each: siw cannot follow two at once. */
static bool advance(struct vb_stream *stream)
{
	struct vb_stream_out *out = &stream->out;

	if (!out->offset)
		out->answering = out->answer_count && !out->answering;
	if (!out->answering) {
		if (advance_request(stream))
			return true;
		if (stream->stopped || out->offset || !out->answer_count)
			return false;
		out->answering = true;
	}
	vb_stream_answer(stream);
	return true;
}

int vb_stream_output(struct vb_stream *stream, struct iovec iov[VB_FRAMER_IOVS])
{
	struct vb_framer *framer = &stream->out.framer;

	/* A backlog goes out by itself, so that the requests in it can complete. */
	if (vb_framer_empty(framer) && !stream->out.ended)
		while (!stream->stopped && vb_framer_has_room(framer) && advance(stream))
			;
	return vb_framer_list(framer, iov);
}

void vb_stream_complete(struct vb_stream *stream)
{
	struct vb_qp *qp = stream->qp;

	while (!stream->stopped && qp->sq.done != stream->out.sent &&
	       !vb_send_at(qp, qp->sq.done)->scratch[VB_SEND_UNANSWERED])
		vb_send_complete(qp);
}

void vb_stream_sent(struct vb_stream *stream, size_t len)
{
	struct vb_stream_out *out = &stream->out;
	uint32_t lender;

	if (!vb_framer_sent(&out->framer, len, &lender) && !stream->stopped) {
		stream->stopped = stream->failed = true;
		vb_send_fail(stream->qp, lender, IBV_WC_LOC_PROT_ERR);
	} else if (vb_framer_empty(&out->framer)) {
		out->sent = out->next;
		vb_stream_complete(stream);
	}
}

bool vb_stream_drained(const struct vb_stream *stream)
{
	const struct vb_stream_out *out = &stream->out;

	if (!vb_framer_empty(&out->framer))
		return false;
	/* Requests that wait for the peer wait in vain once it has closed its side. */
	return stream->stopped ||
	       (!out->answer_count && (out->next == stream->qp->sq.posted || stream->in.ended));
}
