/* Reads a value and then overwrites it. Without a fence, the write may get there first. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		server.in[0] = round;
		MUST(!rdma_post_read(client.id, NULL, client.in, SIZE, client.mr, 0,
				     (uintptr_t)server.in, server.mr->rkey));
		MUST(!rdma_post_write(client.id, NULL, client.out, SIZE, client.mr,
				      fixed ? IBV_SEND_FENCE : 0, (uintptr_t)server.in,
				      server.mr->rkey));
		MUST(!rdma_post_recv(server.id, NULL, server.out, SIZE, server.mr));
		post_send(&client, 1, 0);
		for (int i = 0; i < 3; i++)
			complete(&client);
		complete(&server);
		EXPECT(client.in[0] == round, "the read saw the later write");
		MUST(server.in[0] == 0);
	}
	return 0;
}
