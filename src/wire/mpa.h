/* MPA (RFC 5044 and 6581): the frames that open a stream, and the framing of all that follows. */
#ifndef VB_WIRE_MPA_H
#define VB_WIRE_MPA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	VB_MPA_FRAME_HEADER_LEN = 20,
	VB_MPA_DEPTHS_LEN = 4,
	VB_MPA_MAX_PRIVATE = 512, /* the depths of an enhanced frame count toward it */
	VB_MPA_MAX_FRAME = VB_MPA_FRAME_HEADER_LEN + VB_MPA_MAX_PRIVATE,
	VB_MPA_MAX_REVISION = 2,
	VB_MPA_DEPTH_UNSTATED = 0x3fff, /* the programs settle this depth between themselves */

	VB_MPA_LENGTH_LEN = 2,
	VB_MPA_CRC_LEN = 4,
	VB_MPA_MARKER_LEN = 4,
	VB_MPA_MARKER_PERIOD = 512,
	VB_MPA_MIN_MULPDU = 128,
	VB_MPA_MAX_MULPDU = 64768,
	VB_MPA_MAX_FPDU = 66064, /* a ULPDU of 65535 bytes, framed, with markers */
};

/* The messages by which an initiator can say that it is ready to receive. */
enum vb_mpa_rtr {
	VB_MPA_RTR_SEND = 1,
	VB_MPA_RTR_WRITE = 2,
	VB_MPA_RTR_READ = 4,
};

/* A request or a reply. */
struct vb_mpa_frame {
	bool reply;
	bool markers; /* the author wants to receive markers */
	bool crc;
	bool reject;
	bool enhanced; /* the next four fields are present */
	bool peer_to_peer;
	uint8_t rtr;
	uint16_t ird;
	uint16_t ord;
	uint8_t revision;
	uint16_t private_len;
	const uint8_t *private_data;
};

/*
 * Returns the length of the frame that starts at `p`, once `len` bytes show it; until then, the
 * length of its header. Returns -EPROTO as soon as the bytes cannot be the expected frame.
 */
int vb_mpa_frame_len(const uint8_t *p, size_t len, bool reply);
/* Returns the length, -EMSGSIZE if cut short, or -EPROTO. The private data stays in `p`. */
int vb_mpa_frame_decode(struct vb_mpa_frame *frame, const uint8_t *p, size_t len, bool reply);
/* `p` has room for VB_MPA_MAX_FRAME. Returns the length, or -EMSGSIZE for too much private data. */
int vb_mpa_frame_encode(uint8_t *p, const struct vb_mpa_frame *frame);

static inline size_t vb_mpa_pad_len(size_t ulpdu_len)
{
	return -(VB_MPA_LENGTH_LEN + ulpdu_len) & 3;
}

/* The length of an FPDU without its markers. */
static inline size_t vb_mpa_fpdu_len(size_t ulpdu_len)
{
	return VB_MPA_LENGTH_LEN + ulpdu_len + vb_mpa_pad_len(ulpdu_len) + VB_MPA_CRC_LEN;
}

/* The longest ULPDU whose FPDU fits in one TCP segment. */
uint32_t vb_mpa_mulpdu(uint32_t mss, bool markers);

/* CRC32C. Start from VB_MPA_CRC_START; the trailer functions finish the sum. */
#define VB_MPA_CRC_START UINT32_MAX
uint32_t vb_mpa_crc(uint32_t crc, const void *data, size_t len);
void vb_mpa_crc_put(uint8_t *trailer, uint32_t crc);
bool vb_mpa_crc_matches(const uint8_t *trailer, uint32_t crc);

/*
 * Markers. `position` is the FPDU's offset in the stream, counted from the first FPDU, and
 * `fpdu_len` its length without markers. A marker between two FPDUs belongs to the second.
 */
size_t vb_mpa_leading_marker_len(uint32_t position);
size_t vb_mpa_marked_len(uint32_t position, size_t fpdu_len);
/* Spreads the FPDU at `p` out in place. */
void vb_mpa_markers_insert(uint8_t *p, uint32_t position, size_t fpdu_len);
/* Closes the FPDU at `p` up in place. Returns -EBADMSG if a marker does not point to its start. */
int vb_mpa_markers_remove(uint8_t *p, uint32_t position, size_t fpdu_len);

#endif
