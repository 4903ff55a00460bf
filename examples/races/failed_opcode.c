/* Tells flushed requests by their opcode, which a failed completion does not have. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	MUST(!ibv_modify_qp(client.id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
	for (int round = 1; round <= ROUNDS; round++) {
		post_send(&client, 1, 0);

		struct ibv_wc wc = complete(&client);

		EXPECT(fixed ? wc.wr_id == (uintptr_t)client.out : !(wc.opcode & IBV_WC_RECV),
		       "a send was taken for a receive");
	}
	return 0;
}
