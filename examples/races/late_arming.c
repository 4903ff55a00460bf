/* Polls, arms and sleeps. A completion that came before the arming raises no event. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		struct ibv_wc wc;

		post_write(&client, &server);
		while (!ibv_poll_cq(client.cq, 1, &wc)) {
			MUST(!ibv_req_notify_cq(client.cq, 0));
			if (fixed && ibv_poll_cq(client.cq, 1, &wc))
				break;
			EXPECT(is_readable(client.channel->fd, fixed ? -1 : 200),
			       "slept on a completion");
			take_cq_event(&client);
		}
	}
	return 0;
}
