#include "wire/rdmap.h"

#include <errno.h>

#include "base/bytes.h"

enum {
	ATOMIC_OP_MASK = 0x0f
};

const struct vb_rdmap_opcode_info vb_rdmap_opcodes[VB_RDMAP_OPCODE_COUNT] = {
	[VB_RDMAP_WRITE] = { .tagged = true },
	[VB_RDMAP_READ_REQUEST] = { .queue = VB_RDMAP_QUEUE_REQUEST,
				    .fixed_len = VB_RDMAP_READ_LEN },
	[VB_RDMAP_READ_RESPONSE] = { .tagged = true },
	[VB_RDMAP_SEND] = { .queue = VB_RDMAP_QUEUE_SEND },
	[VB_RDMAP_SEND_INVALIDATE] = { .invalidates = true },
	[VB_RDMAP_SEND_SOLICITED] = { .solicited = true },
	[VB_RDMAP_SEND_SOLICITED_INVALIDATE] = { .solicited = true, .invalidates = true },
	[VB_RDMAP_TERMINATE] = { .queue = VB_RDMAP_QUEUE_TERMINATE },
	[VB_RDMAP_IMMEDIATE] = { .fixed_len = VB_RDMAP_IMMEDIATE_LEN },
	[VB_RDMAP_IMMEDIATE_SOLICITED] = { .solicited = true, .fixed_len = VB_RDMAP_IMMEDIATE_LEN },
	[VB_RDMAP_ATOMIC_REQUEST] = { .queue = VB_RDMAP_QUEUE_REQUEST,
				      .fixed_len = VB_RDMAP_ATOMIC_LEN },
	[VB_RDMAP_ATOMIC_RESPONSE] = { .queue = VB_RDMAP_QUEUE_ATOMIC_RESPONSE,
				       .fixed_len = VB_RDMAP_ATOMIC_RESULT_LEN },
};

int vb_rdmap_read_decode(struct vb_rdmap_read *read, const uint8_t *p, size_t len)
{
	if (len < VB_RDMAP_READ_LEN)
		return -EMSGSIZE;
	*read = (struct vb_rdmap_read){
		.sink_stag = vb_be32(p),
		.sink_offset = vb_be64(p + 4),
		.len = vb_be32(p + 12),
		.source_stag = vb_be32(p + 16),
		.source_offset = vb_be64(p + 20),
	};
	return VB_RDMAP_READ_LEN;
}

int vb_rdmap_read_encode(uint8_t *p, const struct vb_rdmap_read *read)
{
	vb_put_be32(p, read->sink_stag);
	vb_put_be64(p + 4, read->sink_offset);
	vb_put_be32(p + 12, read->len);
	vb_put_be32(p + 16, read->source_stag);
	vb_put_be64(p + 20, read->source_offset);
	return VB_RDMAP_READ_LEN;
}

int vb_rdmap_atomic_decode(struct vb_rdmap_atomic *atomic, const uint8_t *p, size_t len)
{
	if (len < VB_RDMAP_ATOMIC_LEN)
		return -EMSGSIZE;
	*atomic = (struct vb_rdmap_atomic){
		.op = p[3] & ATOMIC_OP_MASK,
		.id = vb_be32(p + 4),
		.stag = vb_be32(p + 8),
		.offset = vb_be64(p + 12),
		.data = vb_be64(p + 20),
		.mask = vb_be64(p + 28),
		.compare = vb_be64(p + 36),
		.compare_mask = vb_be64(p + 44),
	};
	return VB_RDMAP_ATOMIC_LEN;
}

int vb_rdmap_atomic_encode(uint8_t *p, const struct vb_rdmap_atomic *atomic)
{
	vb_put_be32(p, atomic->op);
	vb_put_be32(p + 4, atomic->id);
	vb_put_be32(p + 8, atomic->stag);
	vb_put_be64(p + 12, atomic->offset);
	vb_put_be64(p + 20, atomic->data);
	vb_put_be64(p + 28, atomic->mask);
	vb_put_be64(p + 36, atomic->compare);
	vb_put_be64(p + 44, atomic->compare_mask);
	return VB_RDMAP_ATOMIC_LEN;
}

int vb_rdmap_atomic_result_decode(struct vb_rdmap_atomic_result *result, const uint8_t *p,
				  size_t len)
{
	if (len < VB_RDMAP_ATOMIC_RESULT_LEN)
		return -EMSGSIZE;
	*result = (struct vb_rdmap_atomic_result){ .id = vb_be32(p), .original = vb_be64(p + 4) };
	return VB_RDMAP_ATOMIC_RESULT_LEN;
}

int vb_rdmap_atomic_result_encode(uint8_t *p, const struct vb_rdmap_atomic_result *result)
{
	vb_put_be32(p, result->id);
	vb_put_be64(p + 4, result->original);
	return VB_RDMAP_ATOMIC_RESULT_LEN;
}
