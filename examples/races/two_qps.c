/* Writes on one QP, and says so on another. Only requests of one QP keep their order. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server, other_client, other_server;

	connect_pair(&client, &server);
	connect_pair(&other_client, &other_server);

	struct end *teller = fixed ? &client : &other_client,
		   *hearer = fixed ? &server : &other_server;

	for (int round = 1; round <= ROUNDS; round++) {
		MUST(!rdma_post_recv(hearer->id, NULL, hearer->out, SIZE, hearer->mr));
		client.out[0] = round;
		post_write(&client, &server);
		post_send(teller, 1, 0);
		complete(hearer);
		EXPECT(server.in[0] == round, "the news came before the data");
		complete(&client);
		complete(teller);
	}
	return 0;
}
