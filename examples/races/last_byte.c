/* Takes the last byte of a write for a sign of the rest, whatever ibv_query_qp_data_in_order says.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
	struct end client, server;

	connect_pair(&client, &server);
	for (int round = 1; round <= ROUNDS; round++) {
		const volatile uint8_t *arriving = server.in;

		memset(client.out, round, SIZE);
		post_write(&client, &server);
		if (fixed) {
			MUST(!rdma_post_recv(server.id, NULL, server.out, SIZE, server.mr));
			post_send(&client, 1, 0);
			complete(&server);
			complete(&client);
		}
		while (arriving[SIZE - 1] != round)
			continue;
		EXPECT(arriving[0] == round, "the end came before the beginning");
		complete(&client);
	}
	return 0;
}
