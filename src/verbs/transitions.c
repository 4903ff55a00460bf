/* Which changes of state a program may ask for, and the attributes that each one takes. */
#include "verbs/transport.h"

#include "observe/observe.h"
#include <errno.h>

#define STATES (IBV_QPS_ERR + 1)

enum service {
	RC,
	UC,
	UD,
	XRC_SEND,
	XRC_RECV,
	SERVICES
};

struct transition {
	bool allowed;
	int required[SERVICES];
	int optional[SERVICES];
};

#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define CONNECTED_INIT (PORT | IBV_QP_ACCESS_FLAGS)
#define DATAGRAM_INIT (PORT | IBV_QP_QKEY)
#define INIT_ATTRIBUTES                                                                            \
	{                                                                                          \
		CONNECTED_INIT, CONNECTED_INIT, DATAGRAM_INIT, CONNECTED_INIT, CONNECTED_INIT      \
	}

#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RTR_EXTRAS (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)

#define RUNNING (IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE)
#define RTS_EXTRAS                                                                                 \
	{                                                                                          \
		RUNNING | IBV_QP_MIN_RNR_TIMER, RUNNING, IBV_QP_CUR_STATE | IBV_QP_QKEY, RUNNING,  \
			RUNNING | IBV_QP_MIN_RNR_TIMER                                             \
	}

#define DRAINED (IBV_QP_AV | RTR_EXTRAS | IBV_QP_PATH_MIG_STATE)
#define NOTIFY IBV_QP_EN_SQD_ASYNC_NOTIFY

/* Any state may also go to Reset, and any but Reset to Error, with no attribute. */
static const struct transition ib_transitions[STATES][STATES] = {
	[IBV_QPS_RESET][IBV_QPS_INIT] = { true, .required = INIT_ATTRIBUTES },
	[IBV_QPS_INIT][IBV_QPS_INIT] = { true, .optional = INIT_ATTRIBUTES },
	[IBV_QPS_INIT][IBV_QPS_RTR] = {
		true,
		.required = { PATH | RESPONDER, PATH, 0, PATH, PATH | RESPONDER },
		.optional = { RTR_EXTRAS, RTR_EXTRAS, IBV_QP_PKEY_INDEX | IBV_QP_QKEY, RTR_EXTRAS,
			      RTR_EXTRAS },
	},
	[IBV_QPS_RTR][IBV_QPS_RTS] = {
		true,
		.required = { IBV_QP_SQ_PSN | REQUESTER, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN,
			      IBV_QP_SQ_PSN | REQUESTER, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT },
		.optional = RTS_EXTRAS,
	},
	[IBV_QPS_RTS][IBV_QPS_RTS] = { true, .optional = RTS_EXTRAS },
	[IBV_QPS_RTS][IBV_QPS_SQD] = { true, .optional = { NOTIFY, NOTIFY, NOTIFY, NOTIFY, NOTIFY } },
	[IBV_QPS_SQD][IBV_QPS_RTS] = { true, .optional = RTS_EXTRAS },
	[IBV_QPS_SQD][IBV_QPS_SQD] = {
		true,
		.optional = { DRAINED | IBV_QP_PORT | REQUESTER | RESPONDER, DRAINED,
			      IBV_QP_PKEY_INDEX | IBV_QP_QKEY, DRAINED | IBV_QP_PORT | REQUESTER,
			      DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDER },
	},
	[IBV_QPS_SQE][IBV_QPS_RTS] = {
		true,
		.optional = { [UC] = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS,
			      [UD] = IBV_QP_CUR_STATE | IBV_QP_QKEY },
	},
};

static enum service service_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UC:
		return UC;
	case IBV_QPT_UD:
		return UD;
	case IBV_QPT_XRC_SEND:
		return XRC_SEND;
	case IBV_QPT_XRC_RECV:
		return XRC_RECV;
	default:
		return RC;
	}
}

const char *vb_qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[STATES] = { "RESET", "INIT", "RTR", "RTS",
						   "SQD",   "SQE",  "ERR" };

	return (unsigned)state < STATES ? names[state] : "an unknown state";
}

void vb_qp_name_attributes(struct vb_text *text, int mask)
{
	static const char *const names[] = { "STATE",
					     "CUR_STATE",
					     "EN_SQD_ASYNC_NOTIFY",
					     "ACCESS_FLAGS",
					     "PKEY_INDEX",
					     "PORT",
					     "QKEY",
					     "AV",
					     "PATH_MTU",
					     "TIMEOUT",
					     "RETRY_CNT",
					     "RNR_RETRY",
					     "RQ_PSN",
					     "MAX_QP_RD_ATOMIC",
					     "ALT_PATH",
					     "MIN_RNR_TIMER",
					     "SQ_PSN",
					     "MAX_DEST_RD_ATOMIC",
					     "PATH_MIG_STATE",
					     "CAP",
					     "DEST_QPN" };

	for (unsigned left = (unsigned)mask; left; left &= left - 1) {
		unsigned bit = (unsigned)__builtin_ctz(left);

		if (bit < VB_COUNT(names))
			vb_text_add(text, "IBV_QP_%s", names[bit]);
		else
			vb_text_add(text, "%#x", 1U << bit);
		vb_text_add(text, "%s", left & (left - 1) ? ", " : "");
	}
}

static bool refuse(enum ibv_qp_state from, enum ibv_qp_state to, const char *why, int mask)
{
	struct vb_text names = { 0 };

	vb_qp_name_attributes(&names, mask);
	vb_explain_refusal(-EINVAL, "taking a QP from %s to %s %s%s", vb_qp_state_name(from),
			   vb_qp_state_name(to), why, names.chars);
	return false;
}

bool vb_ib_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
	const struct transition *transition = &ib_transitions[from][to];
	int required = transition->required[service_of(type)];
	int extra = mask & ~(required | transition->optional[service_of(type)] | IBV_QP_STATE);

	if (!transition->allowed && to != IBV_QPS_RESET &&
	    (to != IBV_QPS_ERR || from == IBV_QPS_RESET))
		return refuse(from, to, "is not possible", 0);
	if (required & ~mask)
		return refuse(from, to, "also needs ", required & ~mask);
	return !extra || refuse(from, to, "does not take ", extra);
}

#define FROM(state) (1U << IBV_QPS_##state)
#define FROM_IDLE (FROM(RESET) | FROM(INIT) | FROM(RTR))
#define FROM_ANY (~0U)

/*
 * iWARP's Idle shows as Reset, Init and RTR, and its Closing as SQD. Only the connection manager
 * enters RTS. rdma_disconnect asks for SQD whatever the state, so that is never refused.
 */
static const uint32_t iwarp_origins[STATES] = {
	[IBV_QPS_RESET] = FROM_ANY, [IBV_QPS_INIT] = FROM_IDLE, [IBV_QPS_RTR] = FROM_IDLE,
	[IBV_QPS_RTS] = FROM(RTS),  [IBV_QPS_SQD] = FROM_ANY,	[IBV_QPS_ERR] = FROM_ANY,
};

bool vb_iwarp_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
			 int mask)
{
	return !(mask & IBV_QP_STATE) || iwarp_origins[to] & 1U << from ||
	       refuse(from, to, "is not possible on iWARP", 0);
}
