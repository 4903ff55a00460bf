/* Answers the peer's reads and atomics, in the order they came. */
#include "iwarp/stream.h"

static void refuse(struct vb_stream *stream, const struct vb_answer *answer,
		   enum vb_term_cause cause)
{
	struct vb_terminate terminate = {
		.cause = cause,
		.has_segment = true,
		.has_read = answer->request.opcode == VB_RDMAP_READ_REQUEST,
		.segment_len =
			VB_DDP_UNTAGGED_LEN + vb_rdmap_opcodes[answer->request.opcode].fixed_len,
		.segment = answer->request,
		.read = answer->read,
	};

	vb_stream_refuse(stream, &terminate);
}

static bool may_read(const struct vb_qp *qp, uint32_t len)
{
	return !len || qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_READ;
}

static void execute(struct vb_stream *stream, struct vb_answer *answer)
{
	const struct vb_rdmap_atomic *request = &answer->atomic;
	struct vb_atomic atomic = {
		.is_swap = request->op == VB_RDMAP_COMPARE_SWAP,
		.operand = request->data,
		.operand_mask = request->mask,
		.compare = request->compare,
		.compare_mask = request->compare_mask,
	};
	enum vb_denial denial = VB_DENIED_RIGHTS;

	if (stream->qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC)
		denial = vb_remote_atomic(stream->qp, request->stag, request->offset, &atomic,
					  &answer->original);
	if (denial)
		refuse(stream, answer, vb_term_for_request(denial));
	answer->executed = true;
}

static struct vb_answer *answer_at(struct vb_stream_out *out, uint32_t place)
{
	return &out->answers[(out->first_answer + place) % VB_MAX_RD_ATOMIC];
}

static void take_read(struct vb_stream *stream, struct vb_answer *answer)
{
	const struct vb_rdmap_read *read = &answer->read;
	enum vb_denial denial = VB_DENIED_RIGHTS;
	struct vb_span source;

	if (may_read(stream->qp, read->len))
		denial = vb_remote_map(stream->qp, read->source_stag, read->source_offset,
				       read->len, IBV_ACCESS_REMOTE_READ, &source);
	if (denial)
		refuse(stream, answer, vb_term_for_request(denial));
}

/* An atomic takes effect at once, unless a read before it has yet to see the old value. */
static void take_atomic(struct vb_stream *stream, struct vb_answer *answer, bool may_execute)
{
	uint8_t op = answer->atomic.op;

	if (op != VB_RDMAP_FETCH_ADD && op != VB_RDMAP_COMPARE_SWAP)
		refuse(stream, answer, VB_TERM_RDMAP_OPCODE);
	else if (answer->atomic.offset % sizeof(uint64_t))
		refuse(stream, answer, VB_TERM_RDMAP_STREAM);
	else if (may_execute)
		execute(stream, answer);
}

void vb_stream_take_request(struct vb_stream *stream, const struct vb_segment *segment)
{
	struct vb_stream_out *out = &stream->out;

	/* It crossed our half-close. The peer flushes it when the connection has closed. */
	if (out->ended)
		return;

	bool none_waiting = !out->answer_count || answer_at(out, out->answer_count - 1)->executed;
	struct vb_answer *answer = answer_at(out, out->answer_count++);

	*answer = (struct vb_answer){ .request = segment->header };
	if (segment->header.opcode == VB_RDMAP_READ_REQUEST) {
		vb_rdmap_read_decode(&answer->read, segment->payload, segment->len);
		take_read(stream, answer);
	} else {
		vb_rdmap_atomic_decode(&answer->atomic, segment->payload, segment->len);
		take_atomic(stream, answer, none_waiting);
	}
}

/* The data is always copied, so that an atomic later in the batch cannot change it. */
static bool answer_read(struct vb_stream *stream, const struct vb_answer *answer)
{
	const struct vb_rdmap_read *read = &answer->read;
	uint32_t offset = stream->out.offset;
	uint32_t len = vb_stream_cut(stream, true, read->len - offset);
	struct vb_ddp_header header = {
		.opcode = VB_RDMAP_READ_RESPONSE,
		.last = offset + len == read->len,
		.stag = read->sink_stag,
		.offset = read->sink_offset + offset,
	};
	enum vb_denial denial = VB_DENIED_RIGHTS;
	uint8_t *payload = vb_stream_begin(stream, header, len);

	if (may_read(stream->qp, len))
		denial = vb_remote_read(stream->qp, read->source_stag, read->source_offset + offset,
					payload, len, NULL);
	if (denial) {
		refuse(stream, answer, vb_term_for_request(denial));
		return false;
	}
	vb_stream_end(stream);
	stream->out.offset += len;
	return header.last;
}

static bool answer_atomic(struct vb_stream *stream, struct vb_answer *answer)
{
	struct vb_ddp_header header = { .opcode = VB_RDMAP_ATOMIC_RESPONSE, .last = true };

	if (!answer->executed)
		execute(stream, answer);
	if (stream->stopped)
		return false;

	struct vb_rdmap_atomic_result result = { answer->atomic.id, answer->original };

	vb_rdmap_atomic_result_encode(vb_stream_begin(stream, header, VB_RDMAP_ATOMIC_RESULT_LEN),
				      &result);
	vb_stream_end(stream);
	return true;
}

void vb_stream_answer(struct vb_stream *stream)
{
	struct vb_stream_out *out = &stream->out;
	struct vb_answer *answer = answer_at(out, 0);
	bool finished = answer->request.opcode == VB_RDMAP_READ_REQUEST
				? answer_read(stream, answer)
				: answer_atomic(stream, answer);

	if (!finished)
		return;
	out->offset = 0;
	out->first_answer++;
	out->answer_count--;
}
