#include "wire/ddp.h"

#include <errno.h>

#include "base/bytes.h"

enum {
	FLAG_TAGGED = 0x80,
	FLAG_LAST = 0x40,
	DDP_VERSION_MASK = 0x03,
	RDMAP_VERSION_SHIFT = 6,
	OPCODE_MASK = 0x0f,
};

int vb_ddp_decode(struct vb_ddp_header *header, const uint8_t *p, size_t len)
{
	if (!len || len < vb_ddp_header_len(p[0] & FLAG_TAGGED))
		return -EMSGSIZE;
	*header = (struct vb_ddp_header){
		.tagged = p[0] & FLAG_TAGGED,
		.last = p[0] & FLAG_LAST,
		.ddp_version = p[0] & DDP_VERSION_MASK,
		.rdmap_version = p[1] >> RDMAP_VERSION_SHIFT,
		.opcode = p[1] & OPCODE_MASK,
		.stag = vb_be32(p + 2),
	};
	if (header->tagged) {
		header->offset = vb_be64(p + 6);
		return VB_DDP_TAGGED_LEN;
	}
	header->queue = vb_be32(p + 6);
	header->msn = vb_be32(p + 10);
	header->offset = vb_be32(p + 14);
	return VB_DDP_UNTAGGED_LEN;
}

int vb_ddp_encode(uint8_t *p, const struct vb_ddp_header *header)
{
	p[0] = (header->tagged ? FLAG_TAGGED : 0) | (header->last ? FLAG_LAST : 0) |
	       header->ddp_version;
	p[1] = (uint8_t)(header->rdmap_version << RDMAP_VERSION_SHIFT | header->opcode);
	vb_put_be32(p + 2, header->stag);
	if (header->tagged) {
		vb_put_be64(p + 6, header->offset);
		return VB_DDP_TAGGED_LEN;
	}
	vb_put_be32(p + 6, header->queue);
	vb_put_be32(p + 10, header->msn);
	vb_put_be32(p + 14, (uint32_t)header->offset);
	return VB_DDP_UNTAGGED_LEN;
}
