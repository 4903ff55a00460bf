/* The Terminate message (RFC 5040), which tells the peer why a stream is ending. */
#ifndef VB_WIRE_TERMINATE_H
#define VB_WIRE_TERMINATE_H

#include "wire/ddp.h"
#include "wire/rdmap.h"

/* A cause is the layer and the error type, a nibble each, then the error code, as on the wire. */
enum vb_term_cause {
	VB_TERM_RDMAP_LOCAL = 0x0000,
	VB_TERM_RDMAP_STAG = 0x0100,
	VB_TERM_RDMAP_BOUNDS = 0x0101,
	VB_TERM_RDMAP_RIGHTS = 0x0102,
	VB_TERM_RDMAP_NOT_ASSOCIATED = 0x0103,
	VB_TERM_RDMAP_WRAP = 0x0104,
	VB_TERM_RDMAP_CANNOT_INVALIDATE = 0x0109,
	VB_TERM_RDMAP_PROTECTION = 0x01ff,
	VB_TERM_RDMAP_VERSION = 0x0205,
	VB_TERM_RDMAP_OPCODE = 0x0206,
	VB_TERM_RDMAP_STREAM = 0x0207,
	VB_TERM_RDMAP_GLOBAL = 0x0208,
	VB_TERM_RDMAP_INVALIDATE_REFUSED = 0x0209,
	VB_TERM_RDMAP_UNSPECIFIED = 0x02ff,

	VB_TERM_DDP_LOCAL = 0x1000,
	VB_TERM_TAGGED_STAG = 0x1100,
	VB_TERM_TAGGED_BOUNDS = 0x1101,
	VB_TERM_TAGGED_NOT_ASSOCIATED = 0x1102,
	VB_TERM_TAGGED_WRAP = 0x1103,
	VB_TERM_TAGGED_VERSION = 0x1104,
	VB_TERM_UNTAGGED_QUEUE = 0x1201,
	VB_TERM_UNTAGGED_NO_BUFFER = 0x1202,
	VB_TERM_UNTAGGED_MSN = 0x1203,
	VB_TERM_UNTAGGED_OFFSET = 0x1204,
	VB_TERM_UNTAGGED_TOO_LONG = 0x1205,
	VB_TERM_UNTAGGED_VERSION = 0x1206,

	VB_TERM_MPA_LOST = 0x2001,
	VB_TERM_MPA_CRC = 0x2002,
	VB_TERM_MPA_MARKER = 0x2003,
	VB_TERM_MPA_FRAME = 0x2004,
	VB_TERM_MPA_LOCAL = 0x2005,
	VB_TERM_MPA_IRD = 0x2006,
	VB_TERM_MPA_NO_RTR = 0x2007,
};

enum {
	VB_TERMINATE_MAX_LEN = 6 + VB_DDP_UNTAGGED_LEN + VB_RDMAP_READ_LEN
};

struct vb_terminate {
	uint16_t cause;
	bool has_segment; /* the segment at fault is described */
	bool has_read;	  /* and so is the Read Request in it */
	uint16_t segment_len;
	struct vb_ddp_header segment;
	struct vb_rdmap_read read;
};

/* Sends the RFC's layout. `p` has room for VB_TERMINATE_MAX_LEN. Returns the length. */
int vb_terminate_encode(uint8_t *p, const struct vb_terminate *terminate);
/* Reads the RFC's layout and that of Linux siw. Returns 0 or -EMSGSIZE. */
int vb_terminate_decode(struct vb_terminate *terminate, const uint8_t *p, size_t len);

/* Whether a key, or the access made with it, was refused. */
bool vb_term_is_protection(uint16_t cause);
const char *vb_term_text(uint16_t cause);

#endif
