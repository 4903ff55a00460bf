/* The InfiniBand transport headers, from the base transport header to the payload. */
#ifndef VB_WIRE_TRANSPORT_H
#define VB_WIRE_TRANSPORT_H

#include "base/base.h"
#include "base/bytes.h"
#include "wire/opcodes.h"

#define VB_QPN_MULTICAST 0xffffffU

enum {
	VB_24_BITS = 0xffffff,
	VB_PSN_MASK = VB_24_BITS,

	/* In the first 64 bits of the BTH, as a number. */
	VB_BTH_OPCODE_SHIFT = 56,
	VB_BTH_PAD_SHIFT = 52,
	VB_BTH_PKEY_SHIFT = 32,
	VB_BTH_RESERVED_SHIFT = 24, /* six bits, in which our own links carry the path MTU */
};

#define VB_BTH_SOLICITED (UINT64_C(1) << 55)
#define VB_BTH_MIGRATED (UINT64_C(1) << 54) /* set whenever no alternate path is armed */
#define VB_BTH_VERSION (UINT64_C(0xf) << 48)
#define VB_BTH_PKEY (UINT64_C(0xffff) << VB_BTH_PKEY_SHIFT)
#define VB_BTH_ACK_REQUEST 0x80000000U /* beside the PSN */

/* The AETH's syndrome: a kind, and in the low five bits a credit count, RNR timer or NAK code. */
enum vb_ib_syndrome {
	VB_AETH_ACK = 0x00,
	VB_AETH_RNR = 0x20,
	VB_AETH_NAK = 0x60,
	VB_AETH_KIND_MASK = 0xe0,
	VB_AETH_VALUE_MASK = 0x1f,
	VB_ACK_NO_CREDITS = 0x1f, /* end-to-end flow control is not in use */
	VB_NAK_SEQUENCE = 0x60,
	VB_NAK_INVALID_REQUEST = 0x61,
	VB_NAK_REMOTE_ACCESS = 0x62,
	VB_NAK_REMOTE_OPERATION = 0x63,
};

/* In host order. Fields of headers that the opcode lacks are neither read nor written. */
struct vb_ib_headers {
	uint8_t opcode; /* BTH */
	uint32_t pad;
	bool solicited;
	bool ack_request;
	uint16_t pkey;
	uint32_t dest_qpn;
	uint8_t reserved; /* only decoded */
	uint32_t psn;
	uint32_t qkey; /* DETH */
	uint32_t source_qpn;
	uint32_t srqn; /* XRCETH */
	uint32_t rkey; /* RETH or AtomicETH */
	uint64_t addr;
	uint32_t dma_len;
	uint64_t swap_add;
	uint64_t compare;
	uint8_t syndrome; /* AETH */
	uint32_t msn;
	uint64_t original;  /* AtomicAckETH */
	uint32_t immediate; /* ImmDt, or the IETH's key */
};

/* The part of the BTH that is the same in all packets to one QP. */
static inline uint64_t vb_bth_template(uint16_t pkey, uint32_t dest_qpn)
{
	return VB_BTH_MIGRATED | (uint64_t)pkey << VB_BTH_PKEY_SHIFT | (dest_qpn & VB_24_BITS);
}

VB_INLINE void vb_ib_encode_extensions(uint8_t *p, const struct vb_ib_headers *h,
				       unsigned int traits)
{
	if (traits & VB_HAS_DETH) {
		vb_put_be32(p, h->qkey);
		vb_put_be32(p + 4, h->source_qpn & VB_24_BITS);
		p += VB_DETH_LEN;
	}
	if (traits & VB_HAS_XRCETH) {
		vb_put_be32(p, h->srqn & VB_24_BITS);
		p += VB_XRCETH_LEN;
	}
	if (traits & (VB_HAS_RETH | VB_HAS_ATOMIC_ETH)) {
		vb_put_be64(p, h->addr);
		vb_put_be32(p + 8, h->rkey);
	}
	if (traits & VB_HAS_RETH) {
		vb_put_be32(p + 12, h->dma_len);
		p += VB_RETH_LEN;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		vb_put_be64(p + 12, h->swap_add);
		vb_put_be64(p + 20, h->compare);
	}
	if (traits & VB_HAS_AETH)
		vb_put_be32(p, (uint32_t)h->syndrome << 24 | (h->msn & VB_24_BITS));
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		vb_put_be64(p + VB_AETH_LEN, h->original);
	if (traits & (VB_HAS_IMMEDIATE | VB_HAS_IETH))
		vb_put_be32(p, h->immediate);
}

/* vb_ib_headers_encode, with a template in place of `pkey` and `dest_qpn`. */
VB_INLINE void vb_ib_headers_encode_from(uint8_t *p, uint64_t template,
					 const struct vb_ib_headers *h)
{
	vb_put_be64(p, template | (uint64_t)h->opcode << VB_BTH_OPCODE_SHIFT |
			       (h->solicited ? VB_BTH_SOLICITED : 0) |
			       (uint64_t)h->pad << VB_BTH_PAD_SHIFT);
	vb_put_be32(p + 8, (h->ack_request ? VB_BTH_ACK_REQUEST : 0) | (h->psn & VB_PSN_MASK));
	if (vb_ib_opcodes[h->opcode].headers_len > VB_BTH_LEN)
		vb_ib_encode_extensions(p + VB_BTH_LEN, h, vb_ib_opcodes[h->opcode].traits);
}

/* The first 64 bits of a BTH. A peer may be writing `p`, so the compiler must load them once. */
VB_INLINE uint64_t vb_bth_start(const uint8_t *p)
{
	uint64_t start = vb_be64(p);

	__asm__ volatile("" : "+r"(start));
	return start;
}

VB_INLINE void vb_bth_decode(struct vb_ib_headers *h, uint64_t start, const uint8_t *p)
{
	uint32_t last_word = vb_be32(p + 8);

	h->opcode = (uint8_t)(start >> VB_BTH_OPCODE_SHIFT);
	h->solicited = start & VB_BTH_SOLICITED;
	h->pad = start >> VB_BTH_PAD_SHIFT & 3;
	h->pkey = (uint16_t)(start >> VB_BTH_PKEY_SHIFT);
	h->dest_qpn = start & VB_24_BITS;
	h->reserved = start >> VB_BTH_RESERVED_SHIFT & 0x3f;
	h->ack_request = last_word & VB_BTH_ACK_REQUEST;
	h->psn = last_word & VB_PSN_MASK;
}

VB_INLINE void vb_ib_decode_extensions(struct vb_ib_headers *h, const uint8_t *p,
				       unsigned int traits)
{
	if (traits & VB_HAS_DETH) {
		h->qkey = vb_be32(p);
		h->source_qpn = vb_be32(p + 4) & VB_24_BITS;
		p += VB_DETH_LEN;
	}
	if (traits & VB_HAS_XRCETH) {
		h->srqn = vb_be32(p) & VB_24_BITS;
		p += VB_XRCETH_LEN;
	}
	if (traits & (VB_HAS_RETH | VB_HAS_ATOMIC_ETH)) {
		h->addr = vb_be64(p);
		h->rkey = vb_be32(p + 8);
	}
	if (traits & VB_HAS_RETH) {
		h->dma_len = vb_be32(p + 12);
		p += VB_RETH_LEN;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		h->swap_add = vb_be64(p + 12);
		h->compare = vb_be64(p + 20);
	}
	if (traits & VB_HAS_AETH) {
		h->syndrome = p[0];
		h->msn = vb_be32(p) & VB_24_BITS;
	}
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		h->original = vb_be64(p + VB_AETH_LEN);
	if (traits & (VB_HAS_IMMEDIATE | VB_HAS_IETH))
		h->immediate = vb_be32(p);
}

/* Writes vb_ib_opcodes[h->opcode].headers_len bytes, or just the BTH for an unknown opcode. */
void vb_ib_headers_encode(uint8_t *p, const struct vb_ib_headers *h);

/*
 * The headers' length; -EMSGSIZE if they and the padding do not fit in `len`, -EPROTO for an
 * unknown version, or -EOPNOTSUPP for an unknown opcode, whose BTH is decoded all the same.
 */
int vb_ib_headers_decode(struct vb_ib_headers *h, const uint8_t *p, size_t len);

/* The wait that an RNR NAK's five-bit timer asks for. */
uint64_t vb_rnr_timer_ns(uint8_t code);

static inline uint32_t vb_psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & VB_PSN_MASK;
}

/* How far `to` lies ahead of `from`, going round the sequence. */
static inline uint32_t vb_psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & VB_PSN_MASK;
}

#endif
