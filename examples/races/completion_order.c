/* Counts on a request completing before its answer. The two queues of a QP keep no order. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		post_receive(&server);
		post_receive(&client);
		post_send(&client, 1, 0);
		complete(&server);
		post_send(&server, 1, 0);
		EXPECT(complete(&client).opcode == IBV_WC_SEND || fixed,
		       "the answer completed first");
		complete(&client);
		complete(&server);
	}
	return 0;
}
