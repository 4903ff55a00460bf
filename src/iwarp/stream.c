/* A stream's beginning and its violent ends. */
#include "iwarp/stream.h"

#include "base/alloc.h"

struct vb_stream *vb_stream_create(void)
{
	struct vb_stream *stream = vb_alloc(sizeof(*stream));
	/* Not zeroed, so that only the pages that traffic reaches become resident. */
	uint8_t *buffers = vb_resize(NULL, VB_DEFRAMER_SIZE + VB_FRAMER_SIZE);

	if (!stream || !buffers) {
		vb_free(stream);
		vb_free(buffers);
		return NULL;
	}
	stream->stopped = true;
	stream->in.deframer.buffer = buffers;
	stream->out.framer.buffer = buffers + VB_DEFRAMER_SIZE;
	stream->out.mulpdu = VB_MPA_MIN_MULPDU;
	for (int queue = 0; queue < VB_RDMAP_QUEUE_COUNT; queue++)
		stream->in.msn[queue] = stream->out.msn[queue] = 1;
	return stream;
}

void vb_stream_destroy(struct vb_stream *stream)
{
	if (!stream)
		return;
	vb_free(stream->in.deframer.buffer);
	vb_free(stream);
}

void vb_stream_start(struct vb_stream *stream, struct vb_qp *qp,
		     const struct vb_stream_params *params)
{
	stream->qp = qp;
	stream->stopped = false;
	stream->version_0 = params->version_0;
	stream->in.deframer.crc = stream->out.framer.crc = params->crc;
	stream->in.deframer.markers = params->receive_markers;
	stream->out.framer.markers = params->send_markers;
	stream->out.sent = stream->out.next = qp->sq.done;
	stream->out.held = !params->initiator;
	if (!params->initiator)
		stream->in.rtr_due = params->rtr;
	else if (params->rtr)
		vb_stream_send_rtr(stream, params->rtr);

	qp->attr.max_dest_rd_atomic = params->ird;
	qp->attr.max_rd_atomic = params->ord;
	vb_qp_enter(qp, IBV_QPS_RTS);
}

enum vb_term_cause vb_term_for_request(enum vb_denial denial)
{
	static const enum vb_term_cause causes[] = {
		[VB_DENIED_KEY] = VB_TERM_RDMAP_STAG,
		[VB_DENIED_PD] = VB_TERM_RDMAP_NOT_ASSOCIATED,
		[VB_DENIED_RIGHTS] = VB_TERM_RDMAP_RIGHTS,
		[VB_DENIED_WRAP] = VB_TERM_RDMAP_WRAP,
		[VB_DENIED_BOUNDS] = VB_TERM_RDMAP_BOUNDS,
		[VB_DENIED_UNMAPPED] = VB_TERM_RDMAP_PROTECTION,
	};

	return causes[denial];
}

/* DDP places tagged data, so most of these errors are its own; rights are RDMAP's business. */
enum vb_term_cause vb_term_for_write(enum vb_denial denial)
{
	static const enum vb_term_cause causes[] = {
		[VB_DENIED_KEY] = VB_TERM_TAGGED_STAG,
		[VB_DENIED_PD] = VB_TERM_TAGGED_NOT_ASSOCIATED,
		[VB_DENIED_RIGHTS] = VB_TERM_RDMAP_RIGHTS,
		[VB_DENIED_WRAP] = VB_TERM_TAGGED_WRAP,
		[VB_DENIED_BOUNDS] = VB_TERM_TAGGED_BOUNDS,
		[VB_DENIED_UNMAPPED] = VB_TERM_RDMAP_PROTECTION,
	};

	return causes[denial];
}

void vb_stream_terminate(struct vb_stream *stream, const struct vb_terminate *terminate)
{
	uint8_t message[VB_TERMINATE_MAX_LEN];
	uint32_t len = (uint32_t)vb_terminate_encode(message, terminate);
	struct vb_ddp_header header = { .opcode = VB_RDMAP_TERMINATE, .last = true };

	vb_lab_explain("QP %#x sends a Terminate: %s", stream->qp->ibv.qp_num,
		       vb_term_text(terminate->cause));
	if (!stream->out.ended) {
		memcpy(vb_stream_begin(stream, header, len), message, len);
		vb_stream_end(stream);
	}
	stream->stopped = stream->failed = true;
}

static void fail_qp(struct vb_qp *qp, enum ibv_event_type event)
{
	vb_qp_raise(qp, event);
	vb_qp_enter(qp, IBV_QPS_ERR);
}

void vb_stream_refuse(struct vb_stream *stream, const struct vb_terminate *terminate)
{
	enum ibv_event_type event = IBV_EVENT_QP_REQ_ERR;

	if (vb_term_is_protection(terminate->cause))
		event = IBV_EVENT_QP_ACCESS_ERR;
	else if (terminate->cause >= VB_TERM_MPA_LOST)
		event = IBV_EVENT_QP_FATAL;
	vb_stream_terminate(stream, terminate);
	fail_qp(stream->qp, event);
}

static bool produced(const struct vb_send *send, const struct vb_terminate *terminate)
{
	const struct vb_ddp_header *segment = &terminate->segment;

	switch (send->opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return segment->opcode == VB_RDMAP_WRITE && segment->stag == send->remote.rkey &&
		       segment->offset - send->remote.address < send->length;
	case IBV_WR_RDMA_READ:
		/* By its source, because siw does not echo a Read Request's MSN. */
		if (terminate->has_read)
			return terminate->read.source_stag == send->remote.rkey &&
			       terminate->read.source_offset == send->remote.address &&
			       terminate->read.len == send->length;
		/* fallthrough */
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return !segment->tagged && segment->queue == VB_RDMAP_QUEUE_REQUEST &&
		       segment->msn == send->scratch[VB_SEND_MSN];
	default:
		return !vb_send_is_local(send) && !segment->tagged &&
		       segment->queue == VB_RDMAP_QUEUE_SEND &&
		       segment->msn == send->scratch[VB_SEND_MSN];
	}
}

/* A Send or Write completes when TCP has it, so the request at fault may be long gone. */
static bool find_culprit(const struct vb_stream *stream, const struct vb_terminate *terminate,
			 uint32_t *index)
{
	const struct vb_stream_out *out = &stream->out;
	uint32_t end = out->next + (out->offset && !out->answering);

	if (!terminate->has_segment)
		return false;
	for (*index = stream->qp->sq.done; *index != end; ++*index)
		if (produced(vb_send_at(stream->qp, *index), terminate))
			return true;
	return false;
}

static enum ibv_wc_status status_for(uint16_t cause)
{
	if (vb_term_is_protection(cause))
		return IBV_WC_REM_ACCESS_ERR;
	if (cause == VB_TERM_RDMAP_LOCAL || cause == VB_TERM_DDP_LOCAL ||
	    cause == VB_TERM_RDMAP_GLOBAL || cause >= VB_TERM_MPA_LOST)
		return IBV_WC_REM_OP_ERR;
	return IBV_WC_REM_INV_REQ_ERR;
}

void vb_stream_terminated(struct vb_stream *stream, const uint8_t *message, size_t len)
{
	struct vb_terminate terminate;
	uint32_t index;

	if (vb_terminate_decode(&terminate, message, len))
		terminate = (struct vb_terminate){ .cause = VB_TERM_RDMAP_UNSPECIFIED };
	vb_lab_explain("QP %#x: the peer sent a Terminate: %s", stream->qp->ibv.qp_num,
		       vb_term_text(terminate.cause));
	stream->stopped = stream->failed = true;
	if (find_culprit(stream, &terminate, &index))
		vb_send_fail(stream->qp, index, status_for(terminate.cause));
	else
		fail_qp(stream->qp, IBV_EVENT_QP_FATAL);
}
