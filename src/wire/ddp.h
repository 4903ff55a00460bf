/* DDP segment headers (RFC 5041), with the fields that they lend to RDMAP (RFC 5040). */
#ifndef VB_WIRE_DDP_H
#define VB_WIRE_DDP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	VB_DDP_VERSION = 1,
	VB_DDP_TAGGED_LEN = 14,
	VB_DDP_UNTAGGED_LEN = 18,
};

struct vb_ddp_header {
	bool tagged;
	bool last;
	uint8_t ddp_version;
	uint8_t rdmap_version;
	uint8_t opcode;	 /* enum vb_rdmap_opcode */
	uint32_t stag;	 /* tagged: the buffer; untagged: the STag to invalidate */
	uint32_t queue;	 /* untagged only */
	uint32_t msn;	 /* untagged only */
	uint64_t offset; /* the tagged offset, or the offset in the message */
};

static inline size_t vb_ddp_header_len(bool tagged)
{
	return tagged ? VB_DDP_TAGGED_LEN : VB_DDP_UNTAGGED_LEN;
}

/* Both return the header's length; decoding returns -EMSGSIZE if it is cut short. */
int vb_ddp_decode(struct vb_ddp_header *header, const uint8_t *p, size_t len);
int vb_ddp_encode(uint8_t *p, const struct vb_ddp_header *header);

#endif
