#include "iwarp/deframer.h"

#include "base/bytes.h"

struct iovec vb_deframer_space(struct vb_deframer *deframer)
{
	/* The FPDU at the front must have room to become whole. */
	if (deframer->start > VB_DEFRAMER_SIZE - VB_MPA_MAX_FPDU) {
		memmove(deframer->buffer, vb_deframer_bytes(deframer), vb_deframer_len(deframer));
		deframer->end -= deframer->start;
		deframer->start = 0;
	}
	return (struct iovec){ deframer->buffer + deframer->end, VB_DEFRAMER_SIZE - deframer->end };
}

enum vb_deframed vb_deframer_next(struct vb_deframer *deframer)
{
	uint8_t *fpdu = deframer->buffer + deframer->start;
	size_t lead = deframer->markers ? vb_mpa_leading_marker_len(deframer->position) : 0;

	if (deframer->verified_len)
		return VB_FPDU_WHOLE;
	if (vb_deframer_len(deframer) < lead + VB_MPA_LENGTH_LEN)
		return VB_FPDU_PARTIAL;

	size_t bare_len = vb_mpa_fpdu_len(vb_be16(fpdu + lead));
	size_t len = deframer->markers ? vb_mpa_marked_len(deframer->position, bare_len) : bare_len;
	size_t summed = len - VB_MPA_CRC_LEN;

	if (vb_deframer_len(deframer) < len)
		return VB_FPDU_PARTIAL;
	if (deframer->crc &&
	    !vb_mpa_crc_matches(fpdu + summed, vb_mpa_crc(VB_MPA_CRC_START, fpdu, summed)))
		return VB_FPDU_BAD_CRC;
	if (deframer->markers && vb_mpa_markers_remove(fpdu, deframer->position, bare_len))
		return VB_FPDU_BAD_MARKER;
	deframer->verified_len = (uint32_t)len;
	return VB_FPDU_WHOLE;
}

void vb_deframer_consume(struct vb_deframer *deframer, uint32_t len)
{
	deframer->start += len;
	deframer->position += len;
	deframer->verified_len = 0;
	if (deframer->start == deframer->end)
		deframer->start = deframer->end = 0;
}
