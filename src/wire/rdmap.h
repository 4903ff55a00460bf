/* RDMAP messages (RFC 5040), with atomics and immediate data (RFC 7306). */
#ifndef VB_WIRE_RDMAP_H
#define VB_WIRE_RDMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	VB_RDMAP_VERSION = 1,
	VB_RDMAP_READ_LEN = 28,
	VB_RDMAP_IMMEDIATE_LEN = 8,
	VB_RDMAP_ATOMIC_LEN = 52,
	VB_RDMAP_ATOMIC_RESULT_LEN = 12,
};

enum vb_rdmap_opcode {
	VB_RDMAP_WRITE,
	VB_RDMAP_READ_REQUEST,
	VB_RDMAP_READ_RESPONSE,
	VB_RDMAP_SEND,
	VB_RDMAP_SEND_INVALIDATE,
	VB_RDMAP_SEND_SOLICITED,
	VB_RDMAP_SEND_SOLICITED_INVALIDATE,
	VB_RDMAP_TERMINATE,
	VB_RDMAP_IMMEDIATE,
	VB_RDMAP_IMMEDIATE_SOLICITED,
	VB_RDMAP_ATOMIC_REQUEST,
	VB_RDMAP_ATOMIC_RESPONSE,
	VB_RDMAP_OPCODE_COUNT,
};

/* The untagged DDP queues. Each numbers its messages from 1. */
enum vb_rdmap_queue {
	VB_RDMAP_QUEUE_SEND,
	VB_RDMAP_QUEUE_REQUEST,
	VB_RDMAP_QUEUE_TERMINATE,
	VB_RDMAP_QUEUE_ATOMIC_RESPONSE,
	VB_RDMAP_QUEUE_COUNT,
};

struct vb_rdmap_opcode_info {
	bool tagged;
	bool solicited;
	bool invalidates;
	uint8_t queue;
	uint8_t fixed_len; /* of the payload; 0 if it varies */
};

extern const struct vb_rdmap_opcode_info vb_rdmap_opcodes[VB_RDMAP_OPCODE_COUNT];

struct vb_rdmap_read {
	uint32_t sink_stag;
	uint64_t sink_offset;
	uint32_t len;
	uint32_t source_stag;
	uint64_t source_offset;
};

enum vb_rdmap_atomic_op {
	VB_RDMAP_FETCH_ADD = 0,
	VB_RDMAP_COMPARE_SWAP = 2,
};

struct vb_rdmap_atomic {
	uint8_t op;
	uint32_t id;
	uint32_t stag;
	uint64_t offset;
	uint64_t data; /* to add, or to swap in */
	uint64_t mask; /* add: the top bit of each separate field; swap: the bits to replace */
	uint64_t compare;
	uint64_t compare_mask;
};

struct vb_rdmap_atomic_result {
	uint32_t id;
	uint64_t original;
};

/* Each returns the message's length; decoding returns -EMSGSIZE if it is cut short. */
int vb_rdmap_read_decode(struct vb_rdmap_read *read, const uint8_t *p, size_t len);
int vb_rdmap_read_encode(uint8_t *p, const struct vb_rdmap_read *read);
int vb_rdmap_atomic_decode(struct vb_rdmap_atomic *atomic, const uint8_t *p, size_t len);
int vb_rdmap_atomic_encode(uint8_t *p, const struct vb_rdmap_atomic *atomic);
int vb_rdmap_atomic_result_decode(struct vb_rdmap_atomic_result *result, const uint8_t *p,
				  size_t len);
int vb_rdmap_atomic_result_encode(uint8_t *p, const struct vb_rdmap_atomic_result *result);

#endif
