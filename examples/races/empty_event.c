/* Takes every event for a completion, although the poll after arming may have had that. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		struct ibv_wc wc;
		bool done = false;

		post_write(&client, &server);
		while (!done && !ibv_poll_cq(client.cq, 1, &wc)) {
			MUST(!ibv_req_notify_cq(client.cq, 0));
			if (ibv_poll_cq(client.cq, 1, &wc))
				break;
			take_cq_event(&client);
			done = ibv_poll_cq(client.cq, 1, &wc);
			EXPECT(done || fixed, "an event had no completion");
		}
	}
	return 0;
}
