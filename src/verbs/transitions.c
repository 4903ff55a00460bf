/* Which changes of state a program may ask for, and the attributes that each one takes. */
#include "verbs/transport.h"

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

/* Any state may also go to Reset or Error, with no attribute. */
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

bool vb_ib_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
	const struct transition *transition = &ib_transitions[from][to];
	int required = transition->required[service_of(type)];
	int optional = transition->optional[service_of(type)] | IBV_QP_STATE;

	if (!transition->allowed && to != IBV_QPS_RESET && to != IBV_QPS_ERR)
		return false;
	return (mask & required) == required && !(mask & ~(required | optional));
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
	return !(mask & IBV_QP_STATE) || iwarp_origins[to] & 1U << from;
}
