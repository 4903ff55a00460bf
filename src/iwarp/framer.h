/*
 * Gathers outgoing FPDUs into a batch for one system call.
 *
 * The buffer is an image of the bytes to send, except that a large payload may leave a hole and
 * be sent from the program's memory. Whatever the socket then refuses is copied into its hole, so
 * no pointer to that memory outlives the call, and nothing is framed twice.
 */
#ifndef VB_IWARP_FRAMER_H
#define VB_IWARP_FRAMER_H

#include "verbs/transport.h"
#include "wire/ddp.h"
#include "wire/mpa.h"

enum {
	VB_FRAMER_BATCH = 240 * 1024, /* no FPDU but a Terminate starts beyond this */
	VB_FRAMER_SIZE =
		VB_FRAMER_BATCH + VB_MPA_MAX_FPDU + 256, /* for immediate data and a Terminate */
	VB_FRAMER_LOANS = 2 * VB_MAX_SGE,
	VB_FRAMER_IOVS = 2 * VB_FRAMER_LOANS + 1,
};

struct vb_loan {
	struct vb_span memory;
	uint32_t at; /* its hole */
	uint32_t lender;
};

struct vb_framer {
	uint8_t *buffer; /* VB_FRAMER_SIZE bytes */
	bool crc, markers;
	uint32_t position; /* in the stream, of buffer[end] */
	uint32_t start, end;
	int loan_count;
	struct vb_loan loans[VB_FRAMER_LOANS];
};

static inline bool vb_framer_empty(const struct vb_framer *framer)
{
	return framer->start == framer->end;
}

static inline bool vb_framer_has_room(const struct vb_framer *framer)
{
	return framer->end <= VB_FRAMER_BATCH && framer->loan_count <= VB_FRAMER_LOANS - VB_MAX_SGE;
}

/* A CRC must be that of the bytes that are sent, and the program may be changing its own. */
static inline bool vb_framer_may_borrow(const struct vb_framer *framer)
{
	return !framer->crc && !framer->markers;
}

/* Begins an FPDU, and returns where its `len` bytes of payload go. It may be abandoned. */
uint8_t *vb_framer_begin(struct vb_framer *framer, const struct vb_ddp_header *header,
			 uint32_t len);
/* Ends an FPDU whose payload was written in place. */
void vb_framer_end(struct vb_framer *framer);
/* Ends one whose payload stays in `spans`, if the framer may borrow. */
void vb_framer_end_borrowed(struct vb_framer *framer, const uint8_t *payload,
			    const struct vb_spans *spans, uint32_t lender);

/* Lists the unsent bytes; returns the number of elements. */
int vb_framer_list(const struct vb_framer *framer, struct iovec iov[VB_FRAMER_IOVS]);
/* Whether the list may be sent: ask, and send it, within one access (memory/pin.h). */
bool vb_framer_loans_in_place(const struct vb_framer *framer);
/*
 * The socket took `len` of them. Returns false if memory lent by `*lender` proves to be gone:
 * the rest is dropped, and the stream is left broken in the middle of an FPDU.
 */
bool vb_framer_sent(struct vb_framer *framer, size_t len, uint32_t *lender);

#endif
