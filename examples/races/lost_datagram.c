/* Counts on every datagram coming. */
#include "pair.h"

static bool is_answered(struct end *server, int round)
{
	struct ibv_wc wc;

	if (!ibv_poll_cq(server->cq, 1, &wc))
		return false;

	bool is_new = server->in[sizeof(struct ibv_grh)] == round;

	post_receive(server);
	return is_new;
}

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	struct rdma_cm_event *event;
	struct ibv_ah *ah;

	dial(&client, &server, RDMA_PS_UDP);
	MUST(!rdma_accept(server.id, NULL) && !rdma_get_cm_event(client.id->channel, &event));
	MUST(ah = ibv_create_ah(client.id->pd, &event->param.ud.ah_attr));
	post_receive(&server);
	for (int round = 1; round <= ROUNDS; round++) {
		int polls = 0;

		client.out[0] = round;
		do {
			if (polls++ % 100000 == 0) {
				EXPECT(polls == 1 || fixed, "a datagram never came");
				MUST(!rdma_post_ud_send(client.id, NULL, client.out, 1, client.mr,
							0, ah, event->param.ud.qp_num));
				complete(&client);
			}
		} while (!is_answered(&server, round));
	}
	return 0;
}
