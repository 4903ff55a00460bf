#include "lab/faults/words.h"

#include <infiniband/verbs.h>

_Static_assert(VB_CALL_COUNT <= 64, "a set of calls is one word");

#define CALL_WORD(name, error) { #name, VB_BIT(VB_CALL_##name) },
#define CALL_ERRNO(name, error) [VB_CALL_##name] = (error),
#define ERRNO(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}
#define STATUS(name)                                                                               \
	{                                                                                          \
#name, IBV_WC_##name                                                               \
	}
#define SEND_QUEUE (VB_BIT(VB_WORK_RECV) - 1)

const struct vb_word vb_call_words[] = { VB_CALLS(CALL_WORD){ 0 } };

const struct vb_word vb_operation_words[] = {
	{ "send", VB_BIT(VB_WORK_SEND) },
	{ "write", VB_BIT(VB_WORK_WRITE) },
	{ "read", VB_BIT(VB_WORK_READ) },
	{ "atomic", VB_BIT(VB_WORK_ATOMIC) },
	{ "local", VB_BIT(VB_WORK_LOCAL) },
	{ "recv", VB_BIT(VB_WORK_RECV) },
	{ "any", SEND_QUEUE },
	{ 0 },
};

const struct vb_word vb_completion_words[] = {
	{ "send", VB_BIT(VB_WORK_SEND) },
	{ "recv", VB_BIT(VB_WORK_RECV) },
	{ "any", VB_BIT(VB_WORK_SEND) | VB_BIT(VB_WORK_RECV) },
	{ 0 },
};

const struct vb_word vb_packet_words[] = {
	{ "req", VB_BIT(VB_PACKET_REQ) },
	{ "mra", VB_BIT(VB_PACKET_MRA) },
	{ "rej", VB_BIT(VB_PACKET_REJ) },
	{ "rep", VB_BIT(VB_PACKET_REP) },
	{ "rtu", VB_BIT(VB_PACKET_RTU) },
	{ "dreq", VB_BIT(VB_PACKET_DREQ) },
	{ "drep", VB_BIT(VB_PACKET_DREP) },
	{ "sidr-req", VB_BIT(VB_PACKET_SIDR_REQ) },
	{ "sidr-rep", VB_BIT(VB_PACKET_SIDR_REP) },
	{ "cm", VB_CM_PACKETS },
	{ "mad", VB_BIT(VB_PACKET_MAD) },
	{ "send", VB_BIT(VB_PACKET_SEND) },
	{ "write", VB_BIT(VB_PACKET_WRITE) },
	{ "read", VB_BIT(VB_PACKET_READ) },
	{ "atomic", VB_BIT(VB_PACKET_ATOMIC) },
	{ "response", VB_BIT(VB_PACKET_RESPONSE) },
	{ "data", VB_DATA_PACKETS },
	{ "ack", VB_BIT(VB_PACKET_ACK) },
	{ "nak", VB_BIT(VB_PACKET_NAK) },
	{ "any", VB_BIT(VB_PACKET_KIND_COUNT) - 1 },
	{ 0 },
};

const struct vb_word vb_errno_words[] = {
	ERRNO(EACCES),	     ERRNO(EADDRINUSE),	  ERRNO(EADDRNOTAVAIL),
	ERRNO(EAGAIN),	     ERRNO(EBADF),	  ERRNO(EBUSY),
	ERRNO(ECONNREFUSED), ERRNO(ECONNRESET),	  ERRNO(EEXIST),
	ERRNO(EFAULT),	     ERRNO(EHOSTUNREACH), ERRNO(EINTR),
	ERRNO(EINVAL),	     ERRNO(EIO),	  ERRNO(EMFILE),
	ERRNO(ENETDOWN),     ERRNO(ENETUNREACH),  ERRNO(ENFILE),
	ERRNO(ENOBUFS),	     ERRNO(ENODATA),	  ERRNO(ENODEV),
	ERRNO(ENOENT),	     ERRNO(ENOMEM),	  ERRNO(ENOSPC),
	ERRNO(ENOSYS),	     ERRNO(ENOTCONN),	  ERRNO(EOPNOTSUPP),
	ERRNO(EPERM),	     ERRNO(ETIMEDOUT),	  { 0 },
};

const struct vb_word vb_status_words[] = {
	STATUS(LOC_LEN_ERR),
	STATUS(LOC_QP_OP_ERR),
	STATUS(LOC_PROT_ERR),
	STATUS(WR_FLUSH_ERR),
	STATUS(MW_BIND_ERR),
	STATUS(BAD_RESP_ERR),
	STATUS(LOC_ACCESS_ERR),
	STATUS(REM_INV_REQ_ERR),
	STATUS(REM_ACCESS_ERR),
	STATUS(REM_OP_ERR),
	STATUS(RETRY_EXC_ERR),
	STATUS(RNR_RETRY_EXC_ERR),
	STATUS(REM_ABORT_ERR),
	STATUS(FATAL_ERR),
	STATUS(RESP_TIMEOUT_ERR),
	STATUS(GENERAL_ERR),
	{ 0 },
};

/* By hand: in a Turkish locale, tolower does not turn I into i. */
static int fold(char letter)
{
	if (letter == '_')
		return '-';
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool vb_word_is(const char *name, const char *written)
{
	while (*name && fold(*name) == fold(*written)) {
		name++;
		written++;
	}
	return !*name && !*written;
}

const struct vb_word *vb_word_find(const struct vb_word *words, const char *name)
{
	for (; words->name; words++)
		if (vb_word_is(words->name, name))
			return words;
	return NULL;
}

const char *vb_word_name(const struct vb_word *words, uint64_t value)
{
	while (words->name && words->value != value)
		words++;
	return words->name ? words->name : "?";
}

int vb_call_errno(enum vb_call_id call)
{
	static const int errors[VB_CALL_COUNT] = { VB_CALLS(CALL_ERRNO) };

	return errors[call];
}

bool vb_call_is_teardown(enum vb_call_id call)
{
	return vb_call_errno(call) == EBUSY || call == VB_CALL_ibv_detach_mcast ||
	       call == VB_CALL_rdma_disconnect;
}

enum vb_operation vb_operation_of(unsigned int wr_opcode)
{
	switch (wr_opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return VB_WORK_WRITE;
	case IBV_WR_RDMA_READ:
		return VB_WORK_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return VB_WORK_ATOMIC;
	case IBV_WR_LOCAL_INV:
	case IBV_WR_BIND_MW:
		return VB_WORK_LOCAL;
	default:
		return VB_WORK_SEND;
	}
}
