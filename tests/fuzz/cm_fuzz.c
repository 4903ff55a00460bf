/*
 * Connection managers in mid-conversation. The input is a series of steps: a call by one of the
 * owners, time passing, a mishap, or a message sent earlier coming again with a byte changed.
 * Its first byte also chooses the link layer and the QP type.
 */
#include "fuzz/fuzz.h"

#include "base/alloc.h"
#include "support/administrator.h"

#include <stdlib.h>
#include <string.h>

#define STEP_LEN 4
#define PARTIES 6

static struct cm_party listener, parties[PARTIES];

static void call(struct cm_party *party, uint8_t which, uint8_t qpn)
{
	const struct vb_conn_params params = { .qpn = qpn % 4 };
	struct ibv_qp_attr attr = { .qp_state = qpn % 5 };
	union vb_address group = { .v4 = { AF_INET, 0, { htonl(0xe0000100 | qpn % 4) } } };
	int mask;

	if (!party->conn)
		return;
	switch (which % 11) {
	case 0:
		CM_CALL(party, connect, &params);
		break;
	case 1:
		CM_CALL(party, accept, &params);
		break;
	case 2:
		CM_CALL(party, confirm, NULL, 0);
		break;
	case 3:
		CM_CALL(party, disconnect, NULL, 0);
		break;
	case 4:
		CM_CALL(party, reject, qpn, NULL, 0);
		break;
	case 5:
		CM_CALL(party, notify);
		break;
	case 6:
		CM_CALL(party, qp_attr, &attr, &mask);
		break;
	case 7:
		cm_party_destroy(party);
		break;
	case 8:
		CM_CALL(party, resolve, VB_SECOND);
		break;
	case 9:
		CM_CALL(party, join, &group, qpn & 4, &parties[qpn % 4]);
		break;
	default:
		CM_CALL(party, leave, &parties[qpn % 4]);
	}
}

static void cause_mishap(const uint8_t *step)
{
	struct cm_node *node = &cm_sim.nodes[step[2] % 2];

	switch (step[1] % 16) {
	case 9:
		administrator.damage_at = step[2];
		administrator.damage = step[3];
		break;
	case 10:
		administrator.silent = step[2] % 2;
		break;
	case 11:
		vb_port_changed(&node->node->port.device, IBV_EVENT_SM_CHANGE);
		break;
	case 12:
		vb_cm_claim_again(&node->cm);
		break;
	case 13:
		vb_cm_owner_gone(&node->cm, step[3] % CM_SIM_NODES);
		break;
	case 14:
		vb_alloc_fail_after((long)(step[2] % 4) - 1);
		break;
	case 15:
		cm_party_destroy(&listener);
		break;
	default:
		cm_sim.lose_kind[VB_CM_REQ + step[1] % 16] = step[2] % 20;
	}
}

static void replay(const uint8_t *step)
{
	struct vb_mad_addr from = cm_sim_address(&cm_sim.nodes[step[0] >> 2 & 1]);
	uint8_t *mad;

	if (!cm_sim.sent)
		return;
	mad = cm_sim.log[step[1] % VB_MIN(cm_sim.sent, CM_SIM_LOG_LEN)];
	mad[step[2]] ^= step[3];
	memcpy(from.local_gid, cm_sim.nodes[step[0] >> 3 & 1].node->gid.raw, VB_GID_LEN);
	vb_mad_port_receive(&cm_sim.nodes[step[0] >> 3 & 1].port, VB_QPN_GSI, &from, mad,
			    VB_MAD_LEN);
}

static void take_step(const uint8_t *step)
{
	if (step[0] % 4 == 0)
		call(&parties[step[1] % PARTIES], step[2], step[3]);
	else if (step[0] % 4 == 1)
		cm_sim_run_for(UINT64_C(1) << step[1] % 36);
	else if (step[0] % 4 == 2)
		cause_mishap(step);
	else
		replay(step);
	cm_sim_deliver();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum ibv_qp_type type = size && data[0] & 0x80 ? IBV_QPT_UD : IBV_QPT_RC;
	bool infiniband = size && data[0] & 0x40;

	cm_sim_start(infiniband);
	if (administrator_start())
		abort();
	memset(parties, 0, sizeof(parties));
	listener = (struct cm_party){ .next_request = &parties[2] };
	for (int i = 2; i < PARTIES - 1; i++)
		parties[i].next_request = &parties[i + 1];
	cm_party_listen(&listener, &cm_sim.nodes[1], type);
	for (int i = 0; i < 2; i++)
		cm_party_resolve(&parties[i], &cm_sim.nodes[0], &cm_sim.nodes[1], type);
	cm_sim_deliver();
	for (size_t at = 0; at + STEP_LEN <= size; at += STEP_LEN)
		take_step(data + at);
	cm_party_destroy(&listener);
	for (int i = 0; i < PARTIES; i++)
		cm_party_destroy(&parties[i]);
	if (!cm_sim_settle() || !cm_sim_at_rest())
		abort();
	vb_mad_unregister(&administrator.agent);
	cm_sim_stop();
	return 0;
}
