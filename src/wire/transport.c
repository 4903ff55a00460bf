#include "wire/transport.h"

#include "base/bytes.h"

#include <errno.h>

enum {
	XRCETH_LEN = 4,
	RETH_LEN = 16,
	ATOMIC_ETH_LEN = 28,
	ATOMIC_ACK_ETH_LEN = 8,
	IMMEDIATE_LEN = 4,

	BTH_SOLICITED = 0x80,
	BTH_MIGRATED = 0x40, /* set whenever no alternate path is armed */
	BTH_PAD_SHIFT = 4,
	BTH_VERSION_MASK = 0x0f,
	QPN_MASK = 0xffffff,
};

#define BTH_ACK_REQUEST 0x80000000u

#define LEN_IF(traits, header, len) ((traits) & (header) ? (len) : 0)
#define OPCODE(traits)                                                                             \
	{                                                                                          \
		(traits), VB_BTH_LEN + LEN_IF(traits, VB_HAS_DETH, VB_DETH_LEN) +                  \
				  LEN_IF(traits, VB_HAS_XRCETH, XRCETH_LEN) +                      \
				  LEN_IF(traits, VB_HAS_RETH, RETH_LEN) +                          \
				  LEN_IF(traits, VB_HAS_ATOMIC_ETH, ATOMIC_ETH_LEN) +              \
				  LEN_IF(traits, VB_HAS_AETH, VB_AETH_LEN) +                       \
				  LEN_IF(traits, VB_HAS_ATOMIC_ACK_ETH, ATOMIC_ACK_ETH_LEN) +      \
				  LEN_IF(traits, VB_HAS_IMMEDIATE | VB_HAS_IETH, IMMEDIATE_LEN)    \
	}

#define ONLY (VB_IS_FIRST | VB_IS_LAST)
#define READ_RESPONSE (VB_IS_RESPONSE | VB_IS_READ)

/* clang-format off */
/* `extra` is the header that the service adds to its requests. */
#define CONNECTED_OPCODES(service, extra) \
	[(service) | VB_OP_SEND_FIRST]     = OPCODE((extra) | VB_IS_SEND | VB_IS_FIRST), \
	[(service) | VB_OP_SEND_MIDDLE]    = OPCODE((extra) | VB_IS_SEND), \
	[(service) | VB_OP_SEND_LAST]      = OPCODE((extra) | VB_IS_SEND | VB_IS_LAST), \
	[(service) | VB_OP_SEND_LAST_IMM]  = OPCODE((extra) | VB_IS_SEND | VB_IS_LAST | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_SEND_ONLY]      = OPCODE((extra) | VB_IS_SEND | ONLY), \
	[(service) | VB_OP_SEND_ONLY_IMM]  = OPCODE((extra) | VB_IS_SEND | ONLY | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_WRITE_FIRST]    = OPCODE((extra) | VB_IS_WRITE | VB_IS_FIRST | VB_HAS_RETH), \
	[(service) | VB_OP_WRITE_MIDDLE]   = OPCODE((extra) | VB_IS_WRITE), \
	[(service) | VB_OP_WRITE_LAST]     = OPCODE((extra) | VB_IS_WRITE | VB_IS_LAST), \
	[(service) | VB_OP_WRITE_LAST_IMM] = OPCODE((extra) | VB_IS_WRITE | VB_IS_LAST | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_WRITE_ONLY]     = OPCODE((extra) | VB_IS_WRITE | ONLY | VB_HAS_RETH), \
	[(service) | VB_OP_WRITE_ONLY_IMM] = OPCODE((extra) | VB_IS_WRITE | ONLY | VB_HAS_RETH | VB_HAS_IMMEDIATE)

#define RELIABLE_OPCODES(service, extra) \
	CONNECTED_OPCODES(service, extra), \
	[(service) | VB_OP_SEND_LAST_INVALIDATE] = OPCODE((extra) | VB_IS_SEND | VB_IS_LAST | VB_HAS_IETH), \
	[(service) | VB_OP_SEND_ONLY_INVALIDATE] = OPCODE((extra) | VB_IS_SEND | ONLY | VB_HAS_IETH), \
	[(service) | VB_OP_READ_REQUEST] = OPCODE((extra) | VB_IS_READ | ONLY | VB_HAS_RETH), \
	[(service) | VB_OP_COMPARE_SWAP] = OPCODE((extra) | VB_IS_ATOMIC | ONLY | VB_HAS_ATOMIC_ETH), \
	[(service) | VB_OP_FETCH_ADD]    = OPCODE((extra) | VB_IS_ATOMIC | ONLY | VB_HAS_ATOMIC_ETH), \
	[(service) | VB_OP_READ_FIRST]   = OPCODE(READ_RESPONSE | VB_IS_FIRST | VB_HAS_AETH), \
	[(service) | VB_OP_READ_MIDDLE]  = OPCODE(READ_RESPONSE), \
	[(service) | VB_OP_READ_LAST]    = OPCODE(READ_RESPONSE | VB_IS_LAST | VB_HAS_AETH), \
	[(service) | VB_OP_READ_ONLY]    = OPCODE(READ_RESPONSE | ONLY | VB_HAS_AETH), \
	[(service) | VB_OP_ACK]          = OPCODE(VB_IS_RESPONSE | ONLY | VB_HAS_AETH), \
	[(service) | VB_OP_ATOMIC_ACK]   = OPCODE(VB_IS_RESPONSE | VB_IS_ATOMIC | ONLY | VB_HAS_AETH | VB_HAS_ATOMIC_ACK_ETH)

const struct vb_ib_opcode vb_ib_opcodes[256] = {
	RELIABLE_OPCODES(VB_IB_RC, 0),
	RELIABLE_OPCODES(VB_IB_XRC, VB_HAS_XRCETH),
	CONNECTED_OPCODES(VB_IB_UC, 0),
	[VB_IB_UD | VB_OP_SEND_ONLY]     = OPCODE(VB_HAS_DETH | VB_IS_SEND | ONLY),
	[VB_IB_UD | VB_OP_SEND_ONLY_IMM] = OPCODE(VB_HAS_DETH | VB_IS_SEND | ONLY | VB_HAS_IMMEDIATE),
};
/* clang-format on */

static void encode_extensions(uint8_t *p, const struct vb_ib_headers *h, unsigned int traits)
{
	if (traits & VB_HAS_DETH) {
		vb_put_be32(p, h->qkey);
		vb_put_be32(p + 4, h->source_qpn & QPN_MASK);
		p += VB_DETH_LEN;
	}
	if (traits & VB_HAS_XRCETH) {
		vb_put_be32(p, h->srqn & QPN_MASK);
		p += XRCETH_LEN;
	}
	if (traits & (VB_HAS_RETH | VB_HAS_ATOMIC_ETH)) {
		vb_put_be64(p, h->addr);
		vb_put_be32(p + 8, h->rkey);
	}
	if (traits & VB_HAS_RETH) {
		vb_put_be32(p + 12, h->dma_len);
		p += RETH_LEN;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		vb_put_be64(p + 12, h->swap_add);
		vb_put_be64(p + 20, h->compare);
	}
	if (traits & VB_HAS_AETH)
		vb_put_be32(p, (uint32_t)h->syndrome << 24 | (h->msn & VB_PSN_MASK));
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		vb_put_be64(p + VB_AETH_LEN, h->original);
	if (traits & (VB_HAS_IMMEDIATE | VB_HAS_IETH))
		vb_put_be32(p, h->immediate);
}

void vb_ib_headers_encode(uint8_t *p, const struct vb_ib_headers *h)
{
	const struct vb_ib_opcode *opcode = &vb_ib_opcodes[h->opcode];
	uint32_t flags =
		(h->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED | h->pad << BTH_PAD_SHIFT;

	vb_put_be32(p, (uint32_t)h->opcode << 24 | flags << 16 | h->pkey);
	vb_put_be32(p + 4, h->dest_qpn & QPN_MASK);
	vb_put_be32(p + 8, (h->ack_request ? BTH_ACK_REQUEST : 0) | (h->psn & VB_PSN_MASK));
	if (opcode->headers_len > VB_BTH_LEN)
		encode_extensions(p + VB_BTH_LEN, h, opcode->traits);
}

static void decode_extensions(struct vb_ib_headers *h, const uint8_t *p, unsigned int traits)
{
	if (traits & VB_HAS_DETH) {
		h->qkey = vb_be32(p);
		h->source_qpn = vb_be32(p + 4) & QPN_MASK;
		p += VB_DETH_LEN;
	}
	if (traits & VB_HAS_XRCETH) {
		h->srqn = vb_be32(p) & QPN_MASK;
		p += XRCETH_LEN;
	}
	if (traits & (VB_HAS_RETH | VB_HAS_ATOMIC_ETH)) {
		h->addr = vb_be64(p);
		h->rkey = vb_be32(p + 8);
	}
	if (traits & VB_HAS_RETH) {
		h->dma_len = vb_be32(p + 12);
		p += RETH_LEN;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		h->swap_add = vb_be64(p + 12);
		h->compare = vb_be64(p + 20);
	}
	if (traits & VB_HAS_AETH) {
		h->syndrome = p[0];
		h->msn = vb_be32(p) & VB_PSN_MASK;
	}
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		h->original = vb_be64(p + VB_AETH_LEN);
	if (traits & (VB_HAS_IMMEDIATE | VB_HAS_IETH))
		h->immediate = vb_be32(p);
}

int vb_ib_headers_decode(struct vb_ib_headers *h, const uint8_t *p, size_t len)
{
	if (len < VB_BTH_LEN)
		return -EMSGSIZE;

	uint32_t first_word = vb_be32(p);
	uint32_t last_word = vb_be32(p + 8);

	/* A peer may be writing `p`: the compiler must not load the opcode or padding twice. */
	__asm__ volatile("" : "+r"(first_word));

	uint8_t flags = (uint8_t)(first_word >> 16);

	h->opcode = (uint8_t)(first_word >> 24);
	h->solicited = flags & BTH_SOLICITED;
	h->pad = flags >> BTH_PAD_SHIFT & 3;
	h->pkey = (uint16_t)first_word;
	h->dest_qpn = vb_be32(p + 4) & QPN_MASK;
	h->ack_request = last_word & BTH_ACK_REQUEST;
	h->psn = last_word & VB_PSN_MASK;

	const struct vb_ib_opcode *opcode = &vb_ib_opcodes[h->opcode];

	if (flags & BTH_VERSION_MASK)
		return -EPROTO;
	if (!opcode->traits)
		return -EOPNOTSUPP;
	if (len < (size_t)opcode->headers_len + h->pad)
		return -EMSGSIZE;
	if (opcode->headers_len > VB_BTH_LEN)
		decode_extensions(h, p + VB_BTH_LEN, opcode->traits);
	return opcode->headers_len;
}

uint64_t vb_rnr_timer_ns(uint8_t code)
{
	/* 0.01 ms, then 0.02, 0.03, 0.04, 0.06, 0.08 ... 491.52; code 0 comes last, at 655.36. */
	const uint64_t unit_ns = 10000;
	unsigned int step = code & VB_AETH_VALUE_MASK ? code & VB_AETH_VALUE_MASK : 32;

	if (step == 1)
		return unit_ns;
	return (step % 2 ? 3 : 2) * unit_ns << (step / 2 - 1);
}
