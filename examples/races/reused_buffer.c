/* Changes a send buffer as soon as it is posted. It is the adapter's until the completion. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		post_receive(&server);
		client.out[0] = round;
		post_send(&client, SIZE, 0);
		if (fixed)
			complete(&client);
		client.out[0] = 0;
		complete(&server);
		EXPECT(server.in[0] == round, "the message changed after it was posted");
		if (!fixed)
			complete(&client);
	}
	return 0;
}
