/* The InfiniBand transport headers, from the base transport header to the payload. */
#ifndef VB_WIRE_TRANSPORT_H
#define VB_WIRE_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VB_QPN_MULTICAST 0xffffffU

enum {
	VB_BTH_LEN = 12,
	VB_DETH_LEN = 8,
	VB_AETH_LEN = 4,
	VB_PSN_MASK = 0xffffff,
};

/* An opcode is a service plus an operation. */
enum vb_ib_service {
	VB_IB_RC = 0x00,
	VB_IB_UC = 0x20,
	VB_IB_UD = 0x60,
	VB_IB_XRC = 0xa0,
	VB_IB_SERVICE_MASK = 0xe0,
};

/* Whole opcodes, of no service. We send neither. */
enum vb_ib_congestion_notification {
	VB_IB_CNP = 0x80,
	VB_ROCE_CNP = 0x81,
};

enum vb_ib_operation {
	VB_OP_SEND_FIRST,
	VB_OP_SEND_MIDDLE,
	VB_OP_SEND_LAST,
	VB_OP_SEND_LAST_IMM,
	VB_OP_SEND_ONLY,
	VB_OP_SEND_ONLY_IMM,
	VB_OP_WRITE_FIRST,
	VB_OP_WRITE_MIDDLE,
	VB_OP_WRITE_LAST,
	VB_OP_WRITE_LAST_IMM,
	VB_OP_WRITE_ONLY,
	VB_OP_WRITE_ONLY_IMM,
	VB_OP_READ_REQUEST,
	VB_OP_READ_FIRST,
	VB_OP_READ_MIDDLE,
	VB_OP_READ_LAST,
	VB_OP_READ_ONLY,
	VB_OP_ACK,
	VB_OP_ATOMIC_ACK,
	VB_OP_COMPARE_SWAP,
	VB_OP_FETCH_ADD,
	VB_OP_SEND_LAST_INVALIDATE = 0x16,
	VB_OP_SEND_ONLY_INVALIDATE,
	VB_OP_MASK = 0x1f,
};

/* What an opcode means, and which headers follow the BTH. */
enum vb_ib_trait {
	VB_IS_SEND = 1 << 0,
	VB_IS_WRITE = 1 << 1,
	VB_IS_READ = 1 << 2,
	VB_IS_ATOMIC = 1 << 3,
	VB_IS_RESPONSE = 1 << 4,
	VB_IS_FIRST = 1 << 5,
	VB_IS_LAST = 1 << 6,
	VB_HAS_DETH = 1 << 7,
	VB_HAS_XRCETH = 1 << 8,
	VB_HAS_RETH = 1 << 9,
	VB_HAS_ATOMIC_ETH = 1 << 10,
	VB_HAS_AETH = 1 << 11,
	VB_HAS_ATOMIC_ACK_ETH = 1 << 12,
	VB_HAS_IMMEDIATE = 1 << 13,
	VB_HAS_IETH = 1 << 14,
};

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

struct vb_ib_opcode {
	uint16_t traits; /* 0 for an opcode that is reserved, or of a service we lack */
	uint8_t headers_len;
};

extern const struct vb_ib_opcode vb_ib_opcodes[256];

/* In host order. Fields of headers that the opcode lacks are neither read nor written. */
struct vb_ib_headers {
	uint8_t opcode; /* BTH */
	uint8_t pad;
	bool solicited;
	bool ack_request;
	uint16_t pkey;
	uint32_t dest_qpn;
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
