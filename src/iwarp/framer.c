#include "iwarp/framer.h"

#include "base/bytes.h"

uint8_t *vb_framer_begin(struct vb_framer *framer, const struct vb_ddp_header *header, uint32_t len)
{
	uint8_t *fpdu = framer->buffer + framer->end;
	size_t header_len = (size_t)vb_ddp_encode(fpdu + VB_MPA_LENGTH_LEN, header);
	size_t ulpdu_len = header_len + len;

	vb_put_be16(fpdu, (uint16_t)ulpdu_len);
	/* The longest pad and the CRC field, which stays zero when no CRC was agreed. */
	memset(fpdu + VB_MPA_LENGTH_LEN + ulpdu_len, 0, 3 + VB_MPA_CRC_LEN);
	return fpdu + VB_MPA_LENGTH_LEN + header_len;
}

static void advance(struct vb_framer *framer, size_t len)
{
	framer->end += (uint32_t)len;
	framer->position += (uint32_t)len;
}

void vb_framer_end(struct vb_framer *framer)
{
	uint8_t *fpdu = framer->buffer + framer->end;
	size_t len = vb_mpa_fpdu_len(vb_be16(fpdu));

	if (framer->markers) {
		vb_mpa_markers_insert(fpdu, framer->position, len);
		len = vb_mpa_marked_len(framer->position, len);
	}
	if (framer->crc)
		vb_mpa_crc_put(fpdu + len - VB_MPA_CRC_LEN,
			       vb_mpa_crc(VB_MPA_CRC_START, fpdu, len - VB_MPA_CRC_LEN));
	advance(framer, len);
}

void vb_framer_end_borrowed(struct vb_framer *framer, const uint8_t *payload,
			    const struct vb_spans *spans, uint32_t lender)
{
	uint8_t *fpdu = framer->buffer + framer->end;
	uint32_t at = (uint32_t)(payload - framer->buffer);

	for (int i = 0; i < spans->count; i++) {
		framer->loans[framer->loan_count++] = (struct vb_loan){ spans->at[i], at, lender };
		at += (uint32_t)spans->at[i].length;
	}
	advance(framer, vb_mpa_fpdu_len(vb_be16(fpdu)));
}

int vb_framer_list(const struct vb_framer *framer, struct iovec iov[VB_FRAMER_IOVS])
{
	uint32_t at = framer->start;
	int count = 0;

	for (int i = 0; i < framer->loan_count; i++) {
		const struct vb_loan *loan = &framer->loans[i];

		if (loan->at > at)
			iov[count++] = (struct iovec){ framer->buffer + at, loan->at - at };
		iov[count++] = (struct iovec){ loan->memory.at, loan->memory.length };
		at = loan->at + (uint32_t)loan->memory.length;
	}
	if (framer->end > at)
		iov[count++] = (struct iovec){ framer->buffer + at, framer->end - at };
	return count;
}

bool vb_framer_loans_in_place(const struct vb_framer *framer)
{
	for (int i = 0; i < framer->loan_count; i++)
		if (!vb_pin_in_place(framer->loans[i].memory.pin))
			return false;
	return true;
}

static bool fill_hole(struct vb_framer *framer, const struct vb_loan *loan)
{
	uint32_t sent = framer->start > loan->at ? framer->start - loan->at : 0;
	const struct vb_span *memory = &loan->memory;

	return sent >= memory->length ||
	       vb_span_read(
		       (struct vb_span){ memory->pin, memory->at + sent, memory->length - sent },
		       framer->buffer + loan->at + sent, NULL);
}

bool vb_framer_sent(struct vb_framer *framer, size_t len, uint32_t *lender)
{
	bool mapped = true;

	framer->start += (uint32_t)len;
	for (int i = 0; mapped && i < framer->loan_count; i++) {
		*lender = framer->loans[i].lender;
		mapped = fill_hole(framer, &framer->loans[i]);
	}
	framer->loan_count = 0;
	if (!mapped || vb_framer_empty(framer))
		framer->start = framer->end = 0;
	return mapped;
}
