/* A server that is ready for messages once it has had ESTABLISHED. The first may come sooner. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	for (int round = 0; round < 12; round++) {
		bool is_ready = fixed;

		dial(&client, &server, RDMA_PS_TCP);
		post_receive(&server);
		MUST(!rdma_accept(server.id, NULL));
		await_event(client.id->channel, RDMA_CM_EVENT_ESTABLISHED);
		post_send(&client, 1, 0);
		complete(&server);
		is_ready = is_ready || is_readable(server.id->channel->fd, 0);
		EXPECT(is_ready, "a message came before ESTABLISHED");
	}
	return 0;
}
