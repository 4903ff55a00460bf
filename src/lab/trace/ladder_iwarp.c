/* The arrows of iWARP: follows each half of a TCP stream, keeping only the start of each FPDU. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/text.h"
#include "lab/trace/ladder.h"
#include "wire/mpa.h"
#include "wire/pcap.h"
#include "wire/terminate.h"

#define KEY_LEN 16

struct vb_stream_reader {
	bool started, lost;
	bool past_frame, markers;
	uint32_t sequence;
	uint32_t position; /* since the first FPDU, markers included */
	size_t have, need; /* of the frame or FPDU in hand; `need` grows as its length shows */
	uint8_t start[VB_MPA_MAX_FRAME];
};

/* Where a segment's bytes go. */
struct half {
	struct vb_tracer *tracer;
	struct vb_ladder *ladder;
	struct vb_stream_reader *stream;
	bool right;
	double time;
};

static void add(const struct half *half, const char *label)
{
	vb_ladder_add(half->tracer, half->ladder, half->time, half->right, "%s", label);
}

static void give_up(const struct half *half, const char *why)
{
	half->stream->lost = true;
	add(half, why);
}

static void take_frame(const struct half *half)
{
	struct vb_stream_reader *stream = half->stream;
	struct vb_text label = { 0 };
	struct vb_mpa_frame frame;

	if (vb_mpa_frame_decode(&frame, stream->start, stream->have, half->right) < 0) {
		give_up(half, "not MPA");
		return;
	}
	vb_text_add(&label, "MPA %s, revision %u%s%s",
		    frame.reject  ? "reject"
		    : half->right ? "reply"
				  : "request",
		    frame.revision, frame.crc ? ", CRC" : "", frame.markers ? ", markers" : "");
	if (frame.private_len)
		vb_text_add(&label, ", %u B of data", frame.private_len);
	half->ladder->sides[!half->right].stream->markers = frame.markers;
	stream->past_frame = true;
	add(half, label.chars);
}

static void describe_request(struct vb_text *text, uint8_t opcode, const uint8_t *body, size_t len)
{
	struct vb_rdmap_atomic_result result;
	struct vb_terminate terminate;
	struct vb_rdmap_atomic atomic;
	struct vb_rdmap_read read;

	if (opcode == VB_RDMAP_READ_REQUEST && vb_rdmap_read_decode(&read, body, len) > 0)
		vb_text_add(text, "Read %u B from %#" PRIx64, read.len, read.source_offset);
	else if (opcode == VB_RDMAP_TERMINATE && !vb_terminate_decode(&terminate, body, len))
		vb_text_add(text, "Terminate: %s", vb_term_text(terminate.cause));
	else if (opcode == VB_RDMAP_ATOMIC_REQUEST &&
		 vb_rdmap_atomic_decode(&atomic, body, len) > 0)
		vb_text_add(text, "%s at %#" PRIx64,
			    atomic.op == VB_RDMAP_FETCH_ADD ? "Fetch and add" : "Compare and swap",
			    atomic.offset);
	else if (opcode == VB_RDMAP_ATOMIC_RESPONSE &&
		 vb_rdmap_atomic_result_decode(&result, body, len) > 0)
		vb_text_add(text, "Atomic result %#" PRIx64, result.original);
	else if (opcode == VB_RDMAP_IMMEDIATE || opcode == VB_RDMAP_IMMEDIATE_SOLICITED)
		vb_text_add(text, "Immediate data");
	else
		vb_text_add(text, "damaged or unknown message");
}

static void take_fpdu(const struct half *half)
{
	const uint8_t *ulpdu = half->stream->start + VB_MPA_LENGTH_LEN;
	size_t len = vb_be16(half->stream->start);
	size_t kept = VB_MIN(len, sizeof(half->stream->start) - VB_MPA_LENGTH_LEN);
	struct vb_text label = { 0 };
	struct vb_ddp_header header;
	int header_len = vb_ddp_decode(&header, ulpdu, kept);

	if (header_len < 0) {
		give_up(half, "damaged FPDU");
		return;
	}
	if (header.tagged ||
	    (header.opcode >= VB_RDMAP_SEND && header.opcode <= VB_RDMAP_SEND_SOLICITED_INVALIDATE))
		vb_text_add(&label, "%s%s %zu B",
			    !header.tagged		      ? "Send"
			    : header.opcode == VB_RDMAP_WRITE ? "Write"
							      : "Read response",
			    header.last ? "" : ", a part of", len - (size_t)header_len);
	else
		describe_request(&label, header.opcode, ulpdu + header_len,
				 kept - (size_t)header_len);
	if (header.opcode == VB_RDMAP_WRITE && header.last && len > (size_t)header_len)
		vb_text_add(&label, " to %#" PRIx64, header.offset);
	add(half, label.chars);
}

/* It has what it needed so far. */
static void advance(const struct half *half)
{
	struct vb_stream_reader *stream = half->stream;
	long len = stream->past_frame ? (long)vb_mpa_fpdu_len(vb_be16(stream->start))
				      : vb_mpa_frame_len(stream->start, stream->have, half->right);

	if (len > (long)stream->have) {
		stream->need = (size_t)len;
		return;
	}
	(stream->past_frame ? take_fpdu : take_frame)(half);
	stream->have = 0;
	stream->need = VB_MPA_LENGTH_LEN;
}

/* Returns how many of the bytes it took. */
static size_t take_some(const struct half *half, const uint8_t *bytes, size_t len)
{
	struct vb_stream_reader *stream = half->stream;
	size_t phase = stream->position % VB_MPA_MARKER_PERIOD;
	bool marked = stream->past_frame && stream->markers;
	bool in_marker = marked && phase < VB_MPA_MARKER_LEN;

	if (marked)
		len = VB_MIN(len, (in_marker ? VB_MPA_MARKER_LEN : VB_MPA_MARKER_PERIOD) - phase);
	if (!in_marker)
		len = VB_MIN(len, stream->need - stream->have);
	stream->position += stream->past_frame ? len : 0;
	if (in_marker)
		return len;
	if (stream->have < sizeof(stream->start))
		memcpy(stream->start + stream->have, bytes,
		       VB_MIN(len, sizeof(stream->start) - stream->have));
	stream->have += len;
	if (stream->have == stream->need)
		advance(half);
	return len;
}

static void take_bytes(const struct half *half, const struct vb_frame *frame)
{
	struct vb_stream_reader *stream = half->stream;

	if (!stream->started)
		*stream = (struct vb_stream_reader){ true, .markers = stream->markers,
						     .sequence = frame->sequence,
						     .need = VB_MPA_FRAME_HEADER_LEN };

	int32_t seen = (int32_t)(stream->sequence - frame->sequence);

	if (seen < 0 || frame->captured < frame->len) {
		give_up(half, "the capture lacks some bytes; no more is shown");
		return;
	}
	for (size_t at = (size_t)seen, taken; at < frame->len && !stream->lost; at += taken) {
		taken = take_some(half, frame->data + at, frame->len - at);
		stream->sequence += taken;
	}
}

static uint64_t key_of(const union vb_address *from, const union vb_address *to)
{
	return vb_trace_key(from, vb_trace_key(to, 0));
}

static void open_ladder(struct vb_tracer *tracer, const struct vb_frame *frame)
{
	struct vb_ladder *ladder = vb_ladder_create(tracer, "iWARP connection", frame);

	for (int right = 0; ladder && right < 2; right++) {
		ladder->sides[right].stream = vb_alloc(sizeof(struct vb_stream_reader));
		tracer->out_of_memory |= !ladder->sides[right].stream;
	}
	if (tracer->out_of_memory)
		return;
	vb_trace_enter(tracer, key_of(&frame->from, &frame->to), ladder, false);
	vb_trace_enter(tracer, key_of(&frame->to, &frame->from), ladder, true);
}

void vb_trace_segment(struct vb_tracer *tracer, const struct vb_frame *frame)
{
	uint64_t key = key_of(&frame->from, &frame->to);
	struct vb_ladder_entry *entry = vb_trace_find(tracer, key);

	/* The ports are in use again. */
	if (entry && frame->tcp_flags & VB_TCP_SYN)
		entry->ladder = NULL;
	if ((!entry || !entry->ladder) && frame->captured >= KEY_LEN &&
	    vb_mpa_frame_len(frame->data, frame->captured, false) > 0)
		open_ladder(tracer, frame);
	entry = vb_trace_find(tracer, key);
	if (!entry || !entry->ladder)
		return;

	const struct half half = { tracer, entry->ladder, entry->ladder->sides[entry->right].stream,
				   entry->right, frame->time };

	if (frame->len && !half.stream->lost)
		take_bytes(&half, frame);
	if (frame->tcp_flags & (VB_TCP_FIN | VB_TCP_RST))
		add(&half, frame->tcp_flags & VB_TCP_RST ? "TCP reset" : "TCP FIN");
}
