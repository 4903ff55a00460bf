#include "wire/mpa.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <string.h>

#include "base/bytes.h"

enum {
	KEY_LEN = 16,
	FLAGS_AT = 16,
	REVISION_AT = 17,
	PRIVATE_LEN_AT = 18,

	FLAG_MARKERS = 0x80,
	FLAG_CRC = 0x40,
	FLAG_REJECT = 0x20,
	FLAG_ENHANCED = 0x10,

	DEPTH_MASK = 0x3fff,
	IRD_PEER_TO_PEER = 0x8000,
	IRD_RTR_SEND = 0x4000,
	ORD_RTR_WRITE = 0x8000,
	ORD_RTR_READ = 0x4000,

	BETWEEN_MARKERS = VB_MPA_MARKER_PERIOD - VB_MPA_MARKER_LEN,
};

static const char *frame_key(bool reply)
{
	return reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

int vb_mpa_frame_len(const uint8_t *p, size_t len, bool reply)
{
	if (memcmp(p, frame_key(reply), len < KEY_LEN ? len : KEY_LEN) != 0)
		return -EPROTO;
	if (len < VB_MPA_FRAME_HEADER_LEN)
		return VB_MPA_FRAME_HEADER_LEN;

	uint16_t private_len = vb_be16(p + PRIVATE_LEN_AT);

	if (p[REVISION_AT] > VB_MPA_MAX_REVISION || private_len > VB_MPA_MAX_PRIVATE)
		return -EPROTO;
	return VB_MPA_FRAME_HEADER_LEN + private_len;
}

static void decode_depths(struct vb_mpa_frame *frame)
{
	uint16_t ird = vb_be16(frame->private_data);
	uint16_t ord = vb_be16(frame->private_data + 2);

	frame->ird = ird & DEPTH_MASK;
	frame->ord = ord & DEPTH_MASK;
	frame->peer_to_peer = ird & IRD_PEER_TO_PEER;
	if (frame->peer_to_peer)
		frame->rtr = (ird & IRD_RTR_SEND ? VB_MPA_RTR_SEND : 0) |
			     (ord & ORD_RTR_WRITE ? VB_MPA_RTR_WRITE : 0) |
			     (ord & ORD_RTR_READ ? VB_MPA_RTR_READ : 0);
	frame->private_data += VB_MPA_DEPTHS_LEN;
	frame->private_len -= VB_MPA_DEPTHS_LEN;
}

int vb_mpa_frame_decode(struct vb_mpa_frame *frame, const uint8_t *p, size_t len, bool reply)
{
	int frame_len = vb_mpa_frame_len(p, len, reply);

	if (frame_len < 0)
		return frame_len;
	if (len < (size_t)frame_len)
		return -EMSGSIZE;
	*frame = (struct vb_mpa_frame){
		.reply = reply,
		.markers = p[FLAGS_AT] & FLAG_MARKERS,
		.crc = p[FLAGS_AT] & FLAG_CRC,
		.reject = reply && (p[FLAGS_AT] & FLAG_REJECT),
		/* Earlier revisions reserve this bit, and a receiver must not look at it. */
		.enhanced = p[REVISION_AT] >= 2 && (p[FLAGS_AT] & FLAG_ENHANCED),
		.revision = p[REVISION_AT],
		.private_len = (uint16_t)(frame_len - VB_MPA_FRAME_HEADER_LEN),
		.private_data = p + VB_MPA_FRAME_HEADER_LEN,
	};
	if (frame->enhanced) {
		if (frame->private_len < VB_MPA_DEPTHS_LEN)
			return -EPROTO;
		decode_depths(frame);
	}
	return frame_len;
}

static void encode_depths(uint8_t *p, const struct vb_mpa_frame *frame)
{
	vb_put_be16(p, (frame->ird & DEPTH_MASK) | (frame->peer_to_peer ? IRD_PEER_TO_PEER : 0) |
			       (frame->rtr & VB_MPA_RTR_SEND ? IRD_RTR_SEND : 0));
	vb_put_be16(p + 2, (frame->ord & DEPTH_MASK) |
				   (frame->rtr & VB_MPA_RTR_WRITE ? ORD_RTR_WRITE : 0) |
				   (frame->rtr & VB_MPA_RTR_READ ? ORD_RTR_READ : 0));
}

int vb_mpa_frame_encode(uint8_t *p, const struct vb_mpa_frame *frame)
{
	int depths_len = frame->enhanced ? VB_MPA_DEPTHS_LEN : 0;
	int private_len = depths_len + frame->private_len;

	if (private_len > VB_MPA_MAX_PRIVATE)
		return -EMSGSIZE;
	memcpy(p, frame_key(frame->reply), KEY_LEN);
	p[FLAGS_AT] = (frame->markers ? FLAG_MARKERS : 0) | (frame->crc ? FLAG_CRC : 0) |
		      (frame->reject ? FLAG_REJECT : 0) | (frame->enhanced ? FLAG_ENHANCED : 0);
	p[REVISION_AT] = frame->revision;
	vb_put_be16(p + PRIVATE_LEN_AT, (uint16_t)private_len);
	p += VB_MPA_FRAME_HEADER_LEN;
	if (frame->enhanced)
		encode_depths(p, frame);
	if (frame->private_len)
		memcpy(p + depths_len, frame->private_data, frame->private_len);
	return VB_MPA_FRAME_HEADER_LEN + private_len;
}

uint32_t vb_mpa_mulpdu(uint32_t mss, bool markers)
{
	uint32_t overhead = VB_MPA_LENGTH_LEN + VB_MPA_CRC_LEN + mss % 4;

	if (markers)
		overhead +=
			(mss + VB_MPA_MARKER_PERIOD - 1) / VB_MPA_MARKER_PERIOD * VB_MPA_MARKER_LEN;
	if (mss < overhead + VB_MPA_MIN_MULPDU)
		return VB_MPA_MIN_MULPDU;
	return mss - overhead < VB_MPA_MAX_MULPDU ? mss - overhead : VB_MPA_MAX_MULPDU;
}

uint32_t vb_mpa_crc(uint32_t crc, const void *data, size_t len)
{
	return crc32_iscsi((unsigned char *)data, (int)len, crc);
}

/* As in iSCSI, the CRC is the one field that travels least significant byte first. */
void vb_mpa_crc_put(uint8_t *trailer, uint32_t crc)
{
	vb_put_be32(trailer, __builtin_bswap32(~crc));
}

bool vb_mpa_crc_matches(const uint8_t *trailer, uint32_t crc)
{
	return vb_be32(trailer) == __builtin_bswap32(~crc);
}

static size_t first_marker_at(uint32_t position)
{
	return -position % VB_MPA_MARKER_PERIOD;
}

static size_t marker_count(uint32_t position, size_t fpdu_len)
{
	size_t first = first_marker_at(position);

	return fpdu_len <= first ? 0 : (fpdu_len - first + BETWEEN_MARKERS - 1) / BETWEEN_MARKERS;
}

/* A marker holds its distance from the FPDU's length field, or 0 if it comes before that field. */
static uint16_t marker_pointer(uint32_t position, size_t marker_at)
{
	return marker_at ? (uint16_t)(marker_at - vb_mpa_leading_marker_len(position)) : 0;
}

size_t vb_mpa_leading_marker_len(uint32_t position)
{
	return first_marker_at(position) ? 0 : VB_MPA_MARKER_LEN;
}

size_t vb_mpa_marked_len(uint32_t position, size_t fpdu_len)
{
	return fpdu_len + marker_count(position, fpdu_len) * VB_MPA_MARKER_LEN;
}

void vb_mpa_markers_insert(uint8_t *p, uint32_t position, size_t fpdu_len)
{
	size_t first = first_marker_at(position);
	size_t end = fpdu_len;

	for (size_t i = marker_count(position, fpdu_len); i-- > 0;) {
		size_t from = first + i * BETWEEN_MARKERS;
		size_t marker_at = first + i * VB_MPA_MARKER_PERIOD;

		memmove(p + marker_at + VB_MPA_MARKER_LEN, p + from, end - from);
		vb_put_be32(p + marker_at, marker_pointer(position, marker_at));
		end = from;
	}
}

int vb_mpa_markers_remove(uint8_t *p, uint32_t position, size_t fpdu_len)
{
	size_t marker_at = first_marker_at(position);

	for (size_t to = marker_at; to < fpdu_len; to += BETWEEN_MARKERS) {
		size_t left = fpdu_len - to;

		/* The reserved half, and the pointer's two low bits, are not to be checked. */
		if ((vb_be16(p + marker_at + 2) & ~3U) != marker_pointer(position, marker_at))
			return -EBADMSG;
		memmove(p + to, p + marker_at + VB_MPA_MARKER_LEN,
			left < BETWEEN_MARKERS ? left : BETWEEN_MARKERS);
		marker_at += VB_MPA_MARKER_PERIOD;
	}
	return 0;
}
