/* What rules can name: calls, operations, packets, completions, and the errors to give. */
#ifndef VB_LAB_FAULTS_WORDS_H
#define VB_LAB_FAULTS_WORDS_H

#include "base/base.h"
#include "observe/kinds.h"

enum vb_operation {
	VB_WORK_SEND,
	VB_WORK_WRITE,
	VB_WORK_READ,
	VB_WORK_ATOMIC,
	VB_WORK_LOCAL, /* a bind or a local invalidation */
	VB_WORK_RECV,
};

#define VB_CM_PACKET_COUNT VB_PACKET_MAD
#define VB_CM_PACKETS (VB_BIT(VB_CM_PACKET_COUNT) - 1)
#define VB_DATA_PACKETS (VB_BIT(VB_PACKET_ACK) - VB_BIT(VB_PACKET_SEND))

/* A list of words ends with a zeroed one. */
struct vb_word {
	const char *name;
	uint64_t value;
};

/* In these the value is a set: one bit for each member of the enum above. */
extern const struct vb_word vb_call_words[], vb_operation_words[], vb_packet_words[],
	vb_completion_words[];
extern const struct vb_word vb_errno_words[], vb_status_words[];

/* Ignores letter case, and takes - and _ for each other. NULL if it is not there. */
const struct vb_word *vb_word_find(const struct vb_word *words, const char *name);
bool vb_word_is(const char *name, const char *written);
/* The first word with this value, or "?". */
const char *vb_word_name(const struct vb_word *words, uint64_t value);

int vb_call_errno(enum vb_call_id call);
/* Whether the call is made to undo something. */
bool vb_call_is_teardown(enum vb_call_id call);
enum vb_operation vb_operation_of(unsigned int wr_opcode);

#endif
