/* Posts a receive again, and only then looks at what the last one brought. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	post_receive(&server);
	for (int round = 1; round <= ROUNDS; round++) {
		client.out[0] = round;
		post_send(&client, SIZE, 0);
		complete(&client);
		complete(&server);
		if (!fixed)
			post_receive(&server);
		EXPECT(server.in[0] == round, "the message was gone");
		if (fixed)
			post_receive(&server);
	}
	return 0;
}
