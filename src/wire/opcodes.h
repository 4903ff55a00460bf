/* InfiniBand's opcodes. The table is here so that the compiler can look up one that it knows. */
#ifndef VB_WIRE_OPCODES_H
#define VB_WIRE_OPCODES_H

#include <stdint.h>

enum {
	VB_BTH_LEN = 12,
	VB_DETH_LEN = 8,
	VB_XRCETH_LEN = 4,
	VB_RETH_LEN = 16,
	VB_ATOMIC_ETH_LEN = 28,
	VB_AETH_LEN = 4,
	VB_ATOMIC_ACK_ETH_LEN = 8,
	VB_IMMEDIATE_LEN = 4,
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
	VB_IS_ONLY = VB_IS_FIRST | VB_IS_LAST,
	VB_HAS_DETH = 1 << 7,
	VB_HAS_XRCETH = 1 << 8,
	VB_HAS_RETH = 1 << 9,
	VB_HAS_ATOMIC_ETH = 1 << 10,
	VB_HAS_AETH = 1 << 11,
	VB_HAS_ATOMIC_ACK_ETH = 1 << 12,
	VB_HAS_IMMEDIATE = 1 << 13,
	VB_HAS_IETH = 1 << 14,
};

struct vb_ib_opcode {
	uint16_t traits; /* 0 for an opcode that is reserved, or of a service we lack */
	uint8_t headers_len;
};

#define VB_LEN_IF(traits, header, len) ((traits) & (header) ? (len) : 0)
#define VB_DESCRIBE(traits)                                                                        \
	{                                                                                          \
		(traits),                                                                          \
			VB_BTH_LEN + VB_LEN_IF(traits, VB_HAS_DETH, VB_DETH_LEN) +                 \
				VB_LEN_IF(traits, VB_HAS_XRCETH, VB_XRCETH_LEN) +                  \
				VB_LEN_IF(traits, VB_HAS_RETH, VB_RETH_LEN) +                      \
				VB_LEN_IF(traits, VB_HAS_ATOMIC_ETH, VB_ATOMIC_ETH_LEN) +          \
				VB_LEN_IF(traits, VB_HAS_AETH, VB_AETH_LEN) +                      \
				VB_LEN_IF(traits, VB_HAS_ATOMIC_ACK_ETH, VB_ATOMIC_ACK_ETH_LEN) +  \
				VB_LEN_IF(traits, VB_HAS_IMMEDIATE | VB_HAS_IETH,                  \
					  VB_IMMEDIATE_LEN)                                        \
	}

#define VB_READ_RESPONSE (VB_IS_RESPONSE | VB_IS_READ)

/* clang-format off */
/* `extra` is the header that the service adds to its requests. */
#define VB_CONNECTED_OPCODES(service, extra) \
	[(service) | VB_OP_SEND_FIRST]     = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_FIRST), \
	[(service) | VB_OP_SEND_MIDDLE]    = VB_DESCRIBE((extra) | VB_IS_SEND), \
	[(service) | VB_OP_SEND_LAST]      = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_LAST), \
	[(service) | VB_OP_SEND_LAST_IMM]  = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_LAST | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_SEND_ONLY]      = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_ONLY), \
	[(service) | VB_OP_SEND_ONLY_IMM]  = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_ONLY | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_WRITE_FIRST]    = VB_DESCRIBE((extra) | VB_IS_WRITE | VB_IS_FIRST | VB_HAS_RETH), \
	[(service) | VB_OP_WRITE_MIDDLE]   = VB_DESCRIBE((extra) | VB_IS_WRITE), \
	[(service) | VB_OP_WRITE_LAST]     = VB_DESCRIBE((extra) | VB_IS_WRITE | VB_IS_LAST), \
	[(service) | VB_OP_WRITE_LAST_IMM] = VB_DESCRIBE((extra) | VB_IS_WRITE | VB_IS_LAST | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_WRITE_ONLY]     = VB_DESCRIBE((extra) | VB_IS_WRITE | VB_IS_ONLY | VB_HAS_RETH), \
	[(service) | VB_OP_WRITE_ONLY_IMM] = VB_DESCRIBE((extra) | VB_IS_WRITE | VB_IS_ONLY | VB_HAS_RETH | VB_HAS_IMMEDIATE), \
	[(service) | VB_OP_SEND_LAST_INVALIDATE] = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_LAST | VB_HAS_IETH), \
	[(service) | VB_OP_SEND_ONLY_INVALIDATE] = VB_DESCRIBE((extra) | VB_IS_SEND | VB_IS_ONLY | VB_HAS_IETH)

#define VB_RELIABLE_OPCODES(service, extra) \
	VB_CONNECTED_OPCODES(service, extra), \
	[(service) | VB_OP_READ_REQUEST] = VB_DESCRIBE((extra) | VB_IS_READ | VB_IS_ONLY | VB_HAS_RETH), \
	[(service) | VB_OP_COMPARE_SWAP] = VB_DESCRIBE((extra) | VB_IS_ATOMIC | VB_IS_ONLY | VB_HAS_ATOMIC_ETH), \
	[(service) | VB_OP_FETCH_ADD]    = VB_DESCRIBE((extra) | VB_IS_ATOMIC | VB_IS_ONLY | VB_HAS_ATOMIC_ETH), \
	[(service) | VB_OP_READ_FIRST]   = VB_DESCRIBE(VB_READ_RESPONSE | VB_IS_FIRST | VB_HAS_AETH), \
	[(service) | VB_OP_READ_MIDDLE]  = VB_DESCRIBE(VB_READ_RESPONSE), \
	[(service) | VB_OP_READ_LAST]    = VB_DESCRIBE(VB_READ_RESPONSE | VB_IS_LAST | VB_HAS_AETH), \
	[(service) | VB_OP_READ_ONLY]    = VB_DESCRIBE(VB_READ_RESPONSE | VB_IS_ONLY | VB_HAS_AETH), \
	[(service) | VB_OP_ACK]          = VB_DESCRIBE(VB_IS_RESPONSE | VB_IS_ONLY | VB_HAS_AETH), \
	[(service) | VB_OP_ATOMIC_ACK]   = VB_DESCRIBE(VB_IS_RESPONSE | VB_IS_ATOMIC | VB_IS_ONLY | VB_HAS_AETH | VB_HAS_ATOMIC_ACK_ETH)

static const struct vb_ib_opcode vb_ib_opcodes[256] = {
	VB_RELIABLE_OPCODES(VB_IB_RC, 0),
	VB_RELIABLE_OPCODES(VB_IB_XRC, VB_HAS_XRCETH),
	VB_CONNECTED_OPCODES(VB_IB_UC, 0),
	[VB_IB_UD | VB_OP_SEND_ONLY]     = VB_DESCRIBE(VB_HAS_DETH | VB_IS_SEND | VB_IS_ONLY),
	[VB_IB_UD | VB_OP_SEND_ONLY_IMM] = VB_DESCRIBE(VB_HAS_DETH | VB_IS_SEND | VB_IS_ONLY | VB_HAS_IMMEDIATE),
};
/* clang-format on */

#endif
