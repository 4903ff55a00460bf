/*
 * A native endpoint that does what the stock rdma_client and rdma_server do: the client sends 16
 * bytes, the server answers with 16, and both disconnect.
 *
 *	greeter server PORT [ADDRESS]
 *	greeter client ADDRESS PORT
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "native/support/peer.h"

static void greet(struct peer *peer)
{
	static const char greeting[16] = "hello";
	struct ibv_sge sge = { (uintptr_t)greeting, sizeof(greeting) };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE
	};

	assert_int_equal(ibv_post_send(peer->qp, &wr, &bad), 0);
}

static void await_greeting(struct peer *peer)
{
	struct ibv_wc wc;

	do {
		wc = peer_completion(peer);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	} while (wc.opcode != IBV_WC_RECV);
	assert_int_equal(wc.byte_len, 16);
}

static void serve(struct peers *peers, struct sockaddr_in address)
{
	struct peer *server = &peers->server;

	verbatim_endpoint_reset(peers->listener);
	assert_ok(verbatim_bind(peers->listener, (struct sockaddr *)&address));
	assert_ok(verbatim_listen(peers->listener, 0));
	assert_ok(verbatim_get_request(peers->listener, server->endpoint, NULL));
	assert_ok(verbatim_accept(server->endpoint, &server->params, NULL));
	await_greeting(server);
	greet(server);
	assert_ok(verbatim_notify_disconnect(server->endpoint, NULL));
	assert_ok(verbatim_disconnect(server->endpoint, server->qp->qp_num, NULL));
}

static void call(struct peer *client, struct sockaddr_in address)
{
	assert_ok(verbatim_connect(client->endpoint, (struct sockaddr *)&address, &client->params,
				   NULL));
	greet(client);
	await_greeting(client);
	assert_ok(verbatim_disconnect(client->endpoint, client->qp->qp_num, NULL));
}

int main(int argc, char **argv)
{
	bool serving = argc >= 3 && !strcmp(argv[1], "server");
	void *peers;

	setenv("CMOCKA_TEST_ABORT", "1", true); /* or a failed check says nothing */
	if ((!serving && argc != 4) || peers_setup_listening(&peers))
		return 2;
	if (serving)
		serve(peers,
		      peer_address(argc > 3 ? argv[3] : "127.0.0.1", strtol(argv[2], NULL, 10)));
	else
		call(&((struct peers *)peers)->client,
		     peer_address(argv[2], strtol(argv[3], NULL, 10)));
	puts("greeted");
	return peers_teardown(&peers);
}
