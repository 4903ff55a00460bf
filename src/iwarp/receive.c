/*
 * Takes in a stream's bytes. An FPDU is gathered, verified and then copied into place. If there is
 * nothing to verify, a large payload is received straight into place, all but its tail: that is
 * copied last, so a program that polls on the last bytes never sees them early.
 */
#include "iwarp/segment.h"

#include "base/bytes.h"

enum {
	DIRECT_FROM = 8192, /* bytes still to come; fewer are cheaper to copy than to ask for */
	TAIL_LEN = 64,
	/* Enough for a tail, a trailer and the next header, but little of the next payload. */
	GLIMPSE_LEN = 256,
};

/* Returns the length of the MPA and DDP headers, or 0 if `len` bytes do not hold them. */
static uint32_t parse(struct vb_segment *segment, const uint8_t *fpdu, uint32_t len)
{
	if (len < VB_MPA_LENGTH_LEN)
		return 0;

	uint32_t ulpdu_len = vb_be16(fpdu);
	int ddp_len = vb_ddp_decode(&segment->header, fpdu + VB_MPA_LENGTH_LEN,
				    VB_MIN(ulpdu_len, len - VB_MPA_LENGTH_LEN));

	if (ddp_len < 0)
		return 0;
	segment->len = ulpdu_len - (uint32_t)ddp_len;
	segment->payload = fpdu + VB_MPA_LENGTH_LEN + ddp_len;
	return VB_MPA_LENGTH_LEN + (uint32_t)ddp_len;
}

static void refuse_framing(struct vb_stream *stream, enum vb_term_cause cause)
{
	vb_stream_refuse(stream, &(struct vb_terminate){ .cause = cause });
}

/* Refuses the segment unless the verdict is good, and returns whether it was. */
static bool passes(struct vb_stream *stream, int verdict)
{
	if (verdict != VB_SEGMENT_GOOD)
		vb_segment_refuse(stream, verdict);
	return verdict == VB_SEGMENT_GOOD;
}

/* A CRC cannot be checked in the program's memory, which it may change as the bytes land. */
static bool may_go_direct(const struct vb_stream_in *in)
{
	return !in->deframer.crc && !in->deframer.markers;
}

static void deliver(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	struct vb_counters *counters = stream->qp->counters;

	counters->received_packets++;
	counters->received_bytes += in->segment.len;
	in->bulky = may_go_direct(in) && (in->segment.len >= 2 * DIRECT_FROM ||
					  (in->bulky && in->continues && in->segment.header.last));
	in->continues = !in->segment.header.last;
	if (!passes(stream, vb_segment_deliver(stream)))
		return;
	in->rtr_due = 0;
	stream->out.held = false;
}

/* The opcode has four bits, and has yet to be checked. */
static bool invalidates(const struct vb_segment *segment)
{
	return segment->header.opcode < VB_COUNT(vb_rdmap_opcodes) &&
	       vb_rdmap_opcodes[segment->header.opcode].invalidates;
}

static bool take_whole(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	const struct vb_segment *segment = &in->segment;

	if (!parse(&in->segment, vb_deframer_bytes(&in->deframer), in->deframer.verified_len)) {
		refuse_framing(stream, VB_TERM_DDP_LOCAL);
		return false;
	}

	if (vb_unlikely(invalidates(segment)) && !vb_in_control()) {
		stream->needs_control = true;
		return false;
	}

	int verdict = vb_segment_check(stream);

	in->starved = verdict == VB_SEGMENT_STARVED;
	if (in->starved)
		return false;
	if (verdict == VB_SEGMENT_GOOD && vb_segment_carries_data(segment))
		verdict = vb_segment_place(stream, 0, segment->payload, segment->len);
	if (passes(stream, verdict))
		deliver(stream);
	vb_deframer_consume(&in->deframer, in->deframer.verified_len);
	return true;
}

/* A segment that fails its checks is left for take_whole to refuse. */
static void begin_direct(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	const uint8_t *fpdu = vb_deframer_bytes(&in->deframer);
	uint32_t len = vb_deframer_len(&in->deframer);
	uint32_t header_len = may_go_direct(in) ? parse(&in->segment, fpdu, len) : 0;

	if (!header_len)
		return;
	if (header_len + in->segment.len < len + DIRECT_FROM ||
	    !vb_segment_carries_data(&in->segment) || invalidates(&in->segment) ||
	    vb_segment_check(stream) != VB_SEGMENT_GOOD) {
		in->bulky = false;
		return;
	}
	in->direct.active = true;
	in->direct.by_copy = false;
	in->direct.placed = len - header_len;
	in->segment.payload = NULL;
	passes(stream, vb_segment_place(stream, 0, fpdu + header_len, in->direct.placed));
	vb_deframer_consume(&in->deframer, len);
}

static uint32_t direct_left(const struct vb_stream_in *in)
{
	return in->direct.active ? in->segment.len - TAIL_LEN - in->direct.placed : 0;
}

static void place_buffered(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	uint32_t len = VB_MIN(direct_left(in), vb_deframer_len(&in->deframer));

	passes(stream,
	       vb_segment_place(stream, in->direct.placed, vb_deframer_bytes(&in->deframer), len));
	in->direct.placed += len;
	vb_deframer_consume(&in->deframer, len);
}

static bool end_direct(struct vb_stream *stream)
{
	struct vb_stream_in *in = &stream->in;
	const uint8_t *tail = vb_deframer_bytes(&in->deframer);
	size_t ulpdu_len = vb_ddp_header_len(in->segment.header.tagged) + in->segment.len;
	uint32_t len = TAIL_LEN + (uint32_t)vb_mpa_pad_len(ulpdu_len) + VB_MPA_CRC_LEN;

	if (vb_deframer_len(&in->deframer) < len)
		return false;
	if (passes(stream, vb_segment_place(stream, in->direct.placed, tail, TAIL_LEN)))
		deliver(stream);
	in->direct.active = false;
	vb_deframer_consume(&in->deframer, len);
	return true;
}

/* Returns whether an FPDU was finished, so that another may follow. */
static bool take_next(struct vb_stream *stream)
{
	if (stream->in.direct.by_copy && direct_left(&stream->in))
		place_buffered(stream);
	if (stream->in.direct.active)
		return !stream->stopped && end_direct(stream);
	switch (vb_deframer_next(&stream->in.deframer)) {
	case VB_FPDU_WHOLE:
		return take_whole(stream);
	case VB_FPDU_PARTIAL:
		begin_direct(stream);
		break;
	case VB_FPDU_BAD_CRC:
		refuse_framing(stream, VB_TERM_MPA_CRC);
		break;
	case VB_FPDU_BAD_MARKER:
		refuse_framing(stream, VB_TERM_MPA_MARKER);
		break;
	}
	return false;
}

static void take_all(struct vb_stream *stream)
{
	while (!stream->stopped && take_next(stream))
		;
}

int vb_stream_space(struct vb_stream *stream, struct iovec iov[2])
{
	struct vb_stream_in *in = &stream->in;
	uint32_t left = in->direct.by_copy ? 0 : direct_left(in);
	int count = 0;

	in->direct.target.length = 0;
	if (left) {
		if (!passes(stream,
			    vb_segment_map(stream, in->direct.placed, left, &in->direct.target)))
			return 0;
		iov[count++] = (struct iovec){ in->direct.target.at, in->direct.target.length };
		if (in->direct.target.length < left)
			return count;
	}
	iov[count] = vb_deframer_space(&in->deframer);
	if (in->direct.active ? !in->direct.by_copy : in->bulky)
		iov[count].iov_len = VB_MIN(iov[count].iov_len, GLIMPSE_LEN);
	return count + 1;
}

bool vb_stream_space_in_place(const struct vb_stream *stream)
{
	const struct vb_span *target = &stream->in.direct.target;

	return !target->length || vb_pin_in_place(target->pin);
}

void vb_stream_space_refused(struct vb_stream *stream)
{
	stream->in.direct.by_copy = true;
}

void vb_stream_received(struct vb_stream *stream, size_t len)
{
	struct vb_stream_in *in = &stream->in;
	size_t placed = VB_MIN(len, in->direct.target.length);

	in->direct.placed += (uint32_t)placed;
	len -= placed;
	in->deframer.end += (uint32_t)len;
	take_all(stream);
}

void vb_stream_resume(struct vb_stream *stream, bool last_chance)
{
	uint32_t msn = stream->in.msn[VB_RDMAP_QUEUE_SEND];

	take_all(stream);
	if (last_chance && !stream->needs_control && !stream->stopped && stream->in.starved &&
	    msn == stream->in.msn[VB_RDMAP_QUEUE_SEND])
		vb_segment_refuse(stream, VB_TERM_UNTAGGED_NO_BUFFER);
}

bool vb_stream_between_fpdus(const struct vb_stream *stream)
{
	return !stream->in.direct.active && !vb_deframer_len(&stream->in.deframer);
}
