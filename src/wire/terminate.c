#include "wire/terminate.h"

#include <errno.h>

#include "base/bytes.h"

enum {
	CONTROL_LEN = 4,
	SEGMENT_LEN_LEN = 2,

	HAS_LENGTH = 0x80,
	HAS_SEGMENT = 0x40,
	HAS_READ = 0x20,

	/* On little-endian hosts siw swaps the layer with the type, and mirrors the flags. */
	SIW_HAS_LENGTH = 0x01,
	SIW_HAS_SEGMENT = 0x02,
	SIW_HAS_READ = 0x04,
};

static const struct {
	uint16_t cause;
	const char *text;
} causes[] = {
	{ VB_TERM_RDMAP_LOCAL, "RDMAP: local catastrophic error" },
	{ VB_TERM_RDMAP_STAG, "RDMAP: invalid STag" },
	{ VB_TERM_RDMAP_BOUNDS, "RDMAP: access outside the region" },
	{ VB_TERM_RDMAP_RIGHTS, "RDMAP: the region does not grant this access" },
	{ VB_TERM_RDMAP_NOT_ASSOCIATED, "RDMAP: the STag does not belong to this stream" },
	{ VB_TERM_RDMAP_WRAP, "RDMAP: the tagged offset wraps" },
	{ VB_TERM_RDMAP_CANNOT_INVALIDATE, "RDMAP: the STag cannot be invalidated" },
	{ VB_TERM_RDMAP_PROTECTION, "RDMAP: unspecified protection error" },
	{ VB_TERM_RDMAP_VERSION, "RDMAP: invalid version" },
	{ VB_TERM_RDMAP_OPCODE, "RDMAP: unexpected opcode" },
	{ VB_TERM_RDMAP_STREAM, "RDMAP: catastrophic error in this stream" },
	{ VB_TERM_RDMAP_GLOBAL, "RDMAP: global catastrophic error" },
	{ VB_TERM_RDMAP_INVALIDATE_REFUSED, "RDMAP: the invalidation was refused" },
	{ VB_TERM_RDMAP_UNSPECIFIED, "RDMAP: unspecified error" },
	{ VB_TERM_DDP_LOCAL, "DDP: local catastrophic error" },
	{ VB_TERM_TAGGED_STAG, "DDP: invalid STag" },
	{ VB_TERM_TAGGED_BOUNDS, "DDP: access outside the region" },
	{ VB_TERM_TAGGED_NOT_ASSOCIATED, "DDP: the STag does not belong to this stream" },
	{ VB_TERM_TAGGED_WRAP, "DDP: the tagged offset wraps" },
	{ VB_TERM_TAGGED_VERSION, "DDP: invalid version in a tagged segment" },
	{ VB_TERM_UNTAGGED_QUEUE, "DDP: invalid queue number" },
	{ VB_TERM_UNTAGGED_NO_BUFFER, "DDP: no buffer for the message" },
	{ VB_TERM_UNTAGGED_MSN, "DDP: message sequence number out of range" },
	{ VB_TERM_UNTAGGED_OFFSET, "DDP: invalid message offset" },
	{ VB_TERM_UNTAGGED_TOO_LONG, "DDP: the message is longer than its buffer" },
	{ VB_TERM_UNTAGGED_VERSION, "DDP: invalid version in an untagged segment" },
	{ VB_TERM_MPA_LOST, "MPA: the TCP connection was lost" },
	{ VB_TERM_MPA_CRC, "MPA: wrong CRC" },
	{ VB_TERM_MPA_MARKER, "MPA: a marker disagrees with the length field" },
	{ VB_TERM_MPA_FRAME, "MPA: invalid request or reply" },
	{ VB_TERM_MPA_LOCAL, "MPA: local catastrophic error" },
	{ VB_TERM_MPA_IRD, "MPA: too few responder resources" },
	{ VB_TERM_MPA_NO_RTR, "MPA: no ready-to-receive message in common" },
};

static const char *find_text(uint16_t cause)
{
	for (size_t i = 0; i < sizeof(causes) / sizeof(causes[0]); i++)
		if (causes[i].cause == cause)
			return causes[i].text;
	return NULL;
}

const char *vb_term_text(uint16_t cause)
{
	const char *text = find_text(cause);

	return text ? text : "unknown cause";
}

bool vb_term_is_protection(uint16_t cause)
{
	return cause >> 8 == VB_TERM_RDMAP_STAG >> 8 ||
	       (cause >= VB_TERM_TAGGED_STAG && cause <= VB_TERM_TAGGED_WRAP);
}

int vb_terminate_encode(uint8_t *p, const struct vb_terminate *terminate)
{
	int len = CONTROL_LEN;

	vb_put_be32(p, (uint32_t)terminate->cause << 16);
	if (!terminate->has_segment)
		return len;
	p[2] = HAS_LENGTH | HAS_SEGMENT | (terminate->has_read ? HAS_READ : 0);
	vb_put_be16(p + len, terminate->segment_len);
	len += SEGMENT_LEN_LEN;
	len += vb_ddp_encode(p + len, &terminate->segment);
	if (terminate->has_read)
		len += vb_rdmap_read_encode(p + len, &terminate->read);
	return len;
}

static uint16_t swap_layer_and_type(uint16_t cause)
{
	return (uint16_t)((cause & 0xf000) >> 4 | (cause & 0x0f00) << 4 | (cause & 0xff));
}

/* The flags tell the layouts apart. Without any, only a cause that makes no sense does. */
static bool is_siw_layout(uint16_t cause, uint8_t flags)
{
	if (flags & (HAS_LENGTH | HAS_SEGMENT | HAS_READ))
		return false;
	if (flags & (SIW_HAS_LENGTH | SIW_HAS_SEGMENT | SIW_HAS_READ))
		return true;
	return !find_text(cause) && find_text(swap_layer_and_type(cause));
}

int vb_terminate_decode(struct vb_terminate *terminate, const uint8_t *p, size_t len)
{
	if (len < CONTROL_LEN)
		return -EMSGSIZE;

	uint16_t cause = vb_be16(p);
	bool siw = is_siw_layout(cause, p[2]);
	size_t at = CONTROL_LEN + SEGMENT_LEN_LEN;

	/* The cause is worth having even when the headers after it are cut short. */
	*terminate = (struct vb_terminate){ .cause = siw ? swap_layer_and_type(cause) : cause };
	if (!(p[2] & (siw ? SIW_HAS_SEGMENT : HAS_SEGMENT)) || len < at ||
	    vb_ddp_decode(&terminate->segment, p + at, len - at) < 0)
		return 0;
	terminate->has_segment = true;
	terminate->segment_len = vb_be16(p + CONTROL_LEN);
	at += vb_ddp_header_len(terminate->segment.tagged);
	terminate->has_read = (p[2] & (siw ? SIW_HAS_READ : HAS_READ)) &&
			      vb_rdmap_read_decode(&terminate->read, p + at, len - at) > 0;
	return 0;
}
