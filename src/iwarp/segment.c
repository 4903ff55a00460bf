#include "iwarp/segment.h"

static bool is_send(const struct vb_ddp_header *header)
{
	return header->opcode >= VB_RDMAP_SEND &&
	       header->opcode <= VB_RDMAP_SEND_SOLICITED_INVALIDATE;
}

bool vb_segment_carries_data(const struct vb_segment *segment)
{
	return segment->header.tagged || is_send(&segment->header);
}

static uint32_t awaited_index(const struct vb_stream_in *in)
{
	return in->awaited[in->first_awaited % VB_MAX_RD_ATOMIC];
}

static struct vb_send *awaited(const struct vb_stream *stream)
{
	return stream->in.awaited_count ? vb_send_at(stream->qp, awaited_index(&stream->in)) : NULL;
}

static int map_write(const struct vb_stream *stream, uint32_t offset, uint32_t len,
		     struct vb_span *span)
{
	const struct vb_ddp_header *header = &stream->in.segment.header;
	enum vb_denial denial = VB_DENIED_RIGHTS;

	if (!len || (stream->qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
		denial = vb_remote_map(stream->qp, header->stag, header->offset + offset, len,
				       IBV_ACCESS_REMOTE_WRITE, span);
	return denial ? (int)vb_term_for_write(denial) : VB_SEGMENT_GOOD;
}

/* A response is placed as a write is, so its sink needs the same right. */
static bool may_take_response(const struct vb_qp *qp, const struct vb_send *read)
{
	for (const struct ibv_sge *sge = read->sge; sge < read->sge + read->num_sge; sge++) {
		struct vb_key *entry = vb_key_entry(&qp->device->keys, sge->lkey);

		if (!sge->length || !vb_key_is_readable(entry, qp->loop_bit) ||
		    entry->kind != VB_KEY_REGION || entry->access & IBV_ACCESS_REMOTE_WRITE)
			continue;
		vb_lab_explain("QP %#x: on iWARP a read needs IBV_ACCESS_REMOTE_WRITE where it "
			       "lands, which was not given to region %#x",
			       qp->ibv.qp_num, sge->lkey);
		return false;
	}
	return true;
}

/* A response may go only where the oldest read asked for it, whatever else its STag grants. */
static int check_read_response(const struct vb_stream *stream)
{
	const struct vb_stream_in *in = &stream->in;
	const struct vb_segment *segment = &in->segment;
	const struct vb_send *read = awaited(stream);

	if (in->rtr_answer_due)
		return segment->len ? VB_TERM_TAGGED_BOUNDS : VB_SEGMENT_GOOD;
	if (!read || read->opcode != IBV_WR_RDMA_READ)
		return VB_TERM_RDMAP_OPCODE;

	struct ibv_sge sink = vb_read_sink(read);
	uint32_t left = read->length - in->response_offset;

	if (segment->len && segment->header.stag != sink.lkey)
		return VB_TERM_TAGGED_STAG;
	if (segment->len > left ||
	    (segment->len && segment->header.offset != sink.addr + in->response_offset))
		return VB_TERM_TAGGED_BOUNDS;
	if (segment->header.last && segment->len < left)
		return VB_TERM_RDMAP_UNSPECIFIED;
	return in->response_offset || may_take_response(stream->qp, read) ? VB_SEGMENT_GOOD
									  : VB_TERM_RDMAP_LOCAL;
}

static bool is_rtr_send(const struct vb_stream_in *in)
{
	return in->rtr_due == VB_MPA_RTR_SEND && in->segment.header.opcode == VB_RDMAP_SEND &&
	       in->segment.header.last && !in->segment.len;
}

static int check_receive(struct vb_stream *stream)
{
	const struct vb_stream_in *in = &stream->in;

	if (is_rtr_send(in))
		return VB_SEGMENT_GOOD;

	const struct vb_recv *recv = vb_recv_take(stream->qp);

	if (!recv)
		return VB_SEGMENT_STARVED;
	if (!is_send(&in->segment.header))
		return in->send_offset ? VB_TERM_RDMAP_OPCODE : VB_SEGMENT_GOOD;
	if (in->segment.len > recv->length - in->send_offset)
		return VB_TERM_UNTAGGED_TOO_LONG;
	return vb_recv_check(stream->qp, in->send_offset + in->segment.len) ? VB_TERM_RDMAP_LOCAL
									    : VB_SEGMENT_GOOD;
}

/* The inbound read depth is the number of buffers on DDP's queue for requests. */
static int check_request(const struct vb_stream *stream)
{
	bool is_rtr = stream->in.rtr_due == VB_MPA_RTR_READ;

	return is_rtr || stream->out.answer_count < stream->qp->attr.max_dest_rd_atomic
		       ? VB_SEGMENT_GOOD
		       : VB_TERM_UNTAGGED_NO_BUFFER;
}

static int check_untagged(struct vb_stream *stream)
{
	const struct vb_stream_in *in = &stream->in;
	const struct vb_ddp_header *header = &in->segment.header;
	uint32_t fixed_len = vb_rdmap_opcodes[header->opcode].fixed_len;

	if (header->queue == VB_RDMAP_QUEUE_TERMINATE)
		return VB_SEGMENT_GOOD;
	if (header->msn != in->msn[header->queue])
		return VB_TERM_UNTAGGED_MSN;
	if (header->offset != (is_send(header) ? in->send_offset : 0))
		return VB_TERM_UNTAGGED_OFFSET;
	if (fixed_len && in->segment.len > fixed_len)
		return VB_TERM_UNTAGGED_TOO_LONG;
	if (fixed_len && (in->segment.len < fixed_len || !header->last))
		return VB_TERM_RDMAP_UNSPECIFIED;
	if (header->queue == VB_RDMAP_QUEUE_SEND)
		return check_receive(stream);
	if (header->queue == VB_RDMAP_QUEUE_REQUEST)
		return check_request(stream);
	return awaited(stream) && awaited(stream)->opcode != IBV_WR_RDMA_READ
		       ? VB_SEGMENT_GOOD
		       : VB_TERM_UNTAGGED_NO_BUFFER;
}

static bool opcode_fits(const struct vb_ddp_header *header)
{
	return header->opcode < VB_RDMAP_OPCODE_COUNT &&
	       vb_rdmap_opcodes[header->opcode].tagged == header->tagged &&
	       vb_rdmap_opcodes[header->opcode].queue == header->queue;
}

int vb_segment_check(struct vb_stream *stream)
{
	const struct vb_ddp_header *header = &stream->in.segment.header;
	struct vb_span target;

	if (header->ddp_version != (stream->version_0 ? 0 : VB_DDP_VERSION))
		return header->tagged ? VB_TERM_TAGGED_VERSION : VB_TERM_UNTAGGED_VERSION;
	if (header->queue >= VB_RDMAP_QUEUE_COUNT)
		return VB_TERM_UNTAGGED_QUEUE;
	if (header->rdmap_version != (stream->version_0 ? 0 : VB_RDMAP_VERSION))
		return VB_TERM_RDMAP_VERSION;
	if (!opcode_fits(header))
		return VB_TERM_RDMAP_OPCODE;
	if (!header->tagged)
		return check_untagged(stream);
	if (header->opcode == VB_RDMAP_WRITE)
		return map_write(stream, 0, stream->in.segment.len, &target);
	return check_read_response(stream);
}

int vb_segment_map(struct vb_stream *stream, uint32_t offset, uint32_t len, struct vb_span *memory)
{
	const struct vb_stream_in *in = &stream->in;
	struct vb_spans spans;
	enum vb_denial denial;

	if (in->segment.header.opcode == VB_RDMAP_WRITE)
		return map_write(stream, offset, len, memory);
	if (in->segment.header.tagged)
		denial = vb_send_map(stream->qp, awaited(stream), in->response_offset + offset, len,
				     &spans);
	else
		denial = vb_recv_map(stream->qp, in->send_offset + offset, len, &spans);
	if (denial)
		return VB_TERM_RDMAP_LOCAL;
	*memory = spans.at[0];
	return VB_SEGMENT_GOOD;
}

static struct vb_tail *tail_for(struct vb_tail *tail, const struct vb_segment *segment,
				uint32_t end)
{
	tail->following = segment->len - end;
	if (!segment->header.last && !tail->following)
		tail->following = VB_MORE_MAY_FOLLOW;
	return tail;
}

int vb_segment_place(struct vb_stream *stream, uint32_t offset, const uint8_t *from, uint32_t len)
{
	struct vb_stream_in *in = &stream->in;
	const struct vb_segment *segment = &in->segment;
	const struct vb_ddp_header *header = &segment->header;
	enum vb_denial denial;

	if (header->opcode == VB_RDMAP_WRITE) {
		if (len && !(stream->qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
			return vb_term_for_write(VB_DENIED_RIGHTS);
		denial = vb_remote_write(stream->qp, header->stag, header->offset + offset, from,
					 len, tail_for(&in->write_tail, segment, offset + len));
		return denial ? (int)vb_term_for_write(denial) : VB_SEGMENT_GOOD;
	}
	if (header->tagged ? in->rtr_answer_due : is_rtr_send(in))
		return VB_SEGMENT_GOOD;
	if (header->tagged)
		denial = vb_send_scatter(stream->qp, awaited(stream), in->response_offset + offset,
					 from, len,
					 tail_for(&in->response_tail, segment, offset + len));
	else
		denial = vb_recv_scatter(stream->qp, in->send_offset + offset, from, len,
					 tail_for(&in->send_tail, segment, offset + len));
	return denial ? VB_TERM_RDMAP_LOCAL : VB_SEGMENT_GOOD;
}

static void deliver_write(struct vb_stream_in *in)
{
	in->write_len = (in->write_ended ? 0 : in->write_len) + in->segment.len;
	in->write_ended = in->segment.header.last;
}

static void finish_awaited(struct vb_stream *stream)
{
	awaited(stream)->scratch[VB_SEND_UNANSWERED] = false;
	stream->in.response_offset = 0;
	stream->in.first_awaited++;
	stream->in.awaited_count--;
	vb_stream_complete(stream);
}

static void deliver_read_response(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;

	in->response_offset += in->segment.len;
	if (in->rtr_answer_due)
		in->rtr_answer_due = !in->segment.header.last;
	else if (in->segment.header.last)
		finish_awaited(stream);
}

static int deliver_atomic_response(struct vb_stream *stream)
{
	const struct vb_segment *segment = &stream->in.segment;
	const struct vb_send *send = awaited(stream);
	struct vb_rdmap_atomic_result result;

	vb_rdmap_atomic_result_decode(&result, segment->payload, segment->len);
	if (result.id != send->scratch[VB_SEND_MSN])
		return VB_TERM_RDMAP_STREAM;
	if (vb_send_scatter(stream->qp, send, 0, &result.original, sizeof(result.original), NULL))
		return VB_TERM_RDMAP_LOCAL;
	finish_awaited(stream);
	return VB_SEGMENT_GOOD;
}

static int deliver_send(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	const struct vb_ddp_header *header = &in->segment.header;
	const struct vb_rdmap_opcode_info *info = &vb_rdmap_opcodes[header->opcode];

	in->send_offset += in->segment.len;
	if (!header->last || is_rtr_send(in))
		return VB_SEGMENT_GOOD;

	if (info->invalidates) {
		enum vb_denial denial = vb_remote_invalidate(stream->qp, header->stag);

		if (denial == VB_DENIED_RIGHTS || denial == VB_DENIED_PD) /* RFC 5040, 5.3 */
			return VB_TERM_RDMAP_CANNOT_INVALIDATE;
		if (denial == VB_DENIED_OPERATION)
			return VB_TERM_RDMAP_INVALIDATE_REFUSED;
		if (denial)
			return vb_term_for_request(denial);
	}

	struct ibv_wc *wc = vb_recv_complete(stream->qp, info->solicited);

	if (wc) {
		wc->opcode = IBV_WC_RECV;
		wc->byte_len = in->send_offset;
		wc->wc_flags = info->invalidates ? IBV_WC_WITH_INV : 0;
		wc->invalidated_rkey = info->invalidates ? header->stag : 0;
	}
	in->send_offset = 0;
	return VB_SEGMENT_GOOD;
}

static void deliver_immediate(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	struct ibv_wc *wc =
		vb_recv_complete(stream->qp, vb_rdmap_opcodes[in->segment.header.opcode].solicited);

	if (wc) {
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->byte_len = in->write_len;
		memcpy(&wc->imm_data, in->segment.payload, sizeof(wc->imm_data));
	}
	in->write_len = 0;
}

int vb_segment_deliver(struct vb_stream *stream)
{
	const struct vb_segment *segment = &stream->in.segment;

	if (!segment->header.tagged)
		stream->in.msn[segment->header.queue] += segment->header.last;
	switch (segment->header.opcode) {
	case VB_RDMAP_WRITE:
		deliver_write(&stream->in);
		break;
	case VB_RDMAP_READ_REQUEST:
	case VB_RDMAP_ATOMIC_REQUEST:
		vb_stream_take_request(stream, segment);
		break;
	case VB_RDMAP_READ_RESPONSE:
		deliver_read_response(stream);
		break;
	case VB_RDMAP_ATOMIC_RESPONSE:
		return deliver_atomic_response(stream);
	case VB_RDMAP_IMMEDIATE:
	case VB_RDMAP_IMMEDIATE_SOLICITED:
		deliver_immediate(stream);
		break;
	case VB_RDMAP_TERMINATE:
		vb_stream_terminated(stream, segment->payload, segment->len);
		break;
	default:
		return deliver_send(stream);
	}
	return VB_SEGMENT_GOOD;
}

void vb_segment_refuse(struct vb_stream *stream, enum vb_term_cause cause)
{
	const struct vb_segment *segment = &stream->in.segment;
	bool receiving = is_send(&segment->header);
	struct vb_terminate terminate = {
		.cause = cause,
		.has_segment = true,
		.segment_len = (uint16_t)(vb_ddp_header_len(segment->header.tagged) + segment->len),
		.segment = segment->header,
	};

	terminate.has_read =
		segment->header.opcode == VB_RDMAP_READ_REQUEST &&
		vb_rdmap_read_decode(&terminate.read, segment->payload, segment->len) > 0;
	if (cause != VB_TERM_RDMAP_LOCAL && !(receiving && cause == VB_TERM_UNTAGGED_TOO_LONG)) {
		vb_stream_refuse(stream, &terminate);
		return;
	}
	/* One of our own requests is at fault, and its completion takes the place of an event. */
	vb_stream_terminate(stream, &terminate);
	if (receiving)
		vb_recv_fail(stream->qp, cause == VB_TERM_RDMAP_LOCAL ? IBV_WC_LOC_PROT_ERR
								      : IBV_WC_LOC_LEN_ERR);
	else
		vb_send_fail(stream->qp, awaited_index(&stream->in), IBV_WC_LOC_PROT_ERR);
}
