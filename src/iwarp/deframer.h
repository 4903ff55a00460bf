/* Finds and verifies the FPDUs in incoming bytes, however TCP has cut them. */
#ifndef VB_IWARP_DEFRAMER_H
#define VB_IWARP_DEFRAMER_H

#include <sys/uio.h>

#include "wire/mpa.h"

enum {
	VB_DEFRAMER_SIZE = 2 * VB_MPA_MAX_FPDU
};

struct vb_deframer {
	uint8_t *buffer; /* VB_DEFRAMER_SIZE bytes */
	bool crc, markers;
	uint32_t position; /* in the stream, of buffer[start], less what went straight into place */
	uint32_t start, end;
	uint32_t verified_len; /* of the FPDU at `start`, as it arrived; 0 until it is verified */
};

enum vb_deframed {
	VB_FPDU_PARTIAL,
	VB_FPDU_WHOLE,
	VB_FPDU_BAD_CRC,
	VB_FPDU_BAD_MARKER,
};

static inline const uint8_t *vb_deframer_bytes(const struct vb_deframer *deframer)
{
	return deframer->buffer + deframer->start;
}

static inline uint32_t vb_deframer_len(const struct vb_deframer *deframer)
{
	return deframer->end - deframer->start;
}

/* Where the next bytes go; add to `end` the number that came. */
struct iovec vb_deframer_space(struct vb_deframer *deframer);
/* A whole FPDU is left at the front, without its markers, until `verified_len` is consumed. */
enum vb_deframed vb_deframer_next(struct vb_deframer *deframer);
void vb_deframer_consume(struct vb_deframer *deframer, uint32_t len);

#endif
