/* The rules of verbatim_disconnect. Those that need lost messages are in unit/endpoint_test.c. */
/* devices: iwarp roce wire ib */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "native/support/peer.h"

static void start_disconnect(struct peer *peer)
{
	assert_ok(verbatim_disconnect(peer->endpoint, peer->qp->qp_num, &peer->request));
}

static void close_in_turn(struct peer *first, struct peer *second)
{
	struct verbatim_request notified = { 0 };

	assert_ok(verbatim_notify_disconnect(second->endpoint, &notified));
	assert_stays_pending(&notified);
	start_disconnect(first);
	assert_finishes(&notified, VERBATIM_OK);
	assert_state(second->endpoint, VERBATIM_STATE_PEER_CLOSING);

	/* The answer is held back, and until it comes both QPs go on working. */
	assert_stays_pending(&first->request);
	assert_state(first->endpoint, VERBATIM_STATE_DISCONNECTING);
	peer_exchange(second, first, "last words");

	assert_ok(verbatim_disconnect(second->endpoint, second->qp->qp_num, NULL));
	peer_assert_flushed(second, PEER_RECEIVES);
	assert_finishes(&first->request, VERBATIM_OK);
	peer_assert_flushed(first, PEER_RECEIVES - 1);
	assert_state(first->endpoint, VERBATIM_STATE_CLOSED);
	assert_state(second->endpoint, VERBATIM_STATE_CLOSED);
	assert_ok(verbatim_notify_disconnect(first->endpoint, NULL));
}

static void client_begins(void **state)
{
	struct peers *peers = *state;

	close_in_turn(&peers->client, &peers->server);
}

static void server_begins(void **state)
{
	struct peers *peers = *state;

	close_in_turn(&peers->server, &peers->client);
}

static void data_in_flight_is_not_cut_off(void **state)
{
	const size_t size = 8 << 20;
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	char *memory = calloc(2, size);
	struct ibv_mr *mr = ibv_reg_mr(peers->pd, memory, 2 * size,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_sge sge = { (uintptr_t)memory, size, mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { (uintptr_t)memory + size, mr->rkey } };

	memset(memory, 0x6b, size);
	assert_int_equal(ibv_post_send(client->qp, &wr, &bad), 0);
	start_disconnect(client);
	assert_int_equal(peer_completion(client).status, IBV_WC_SUCCESS);
	assert_ok(verbatim_notify_disconnect(server->endpoint, NULL));
	assert_ok(verbatim_disconnect(server->endpoint, server->qp->qp_num, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	assert_int_equal(memcmp(memory, memory + size, size), 0);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	free(memory);
}

static void crossing_disconnects_both_succeed(void **state)
{
	struct peers *peers = *state;

	for (int round = 0; round < 30; round++) {
		peers_renew(peers, IBV_QPT_RC);
		peers_connect(peers);
		start_disconnect(&peers->client);
		start_disconnect(&peers->server);
		assert_finishes(&peers->client.request, VERBATIM_OK);
		peer_assert_flushed(&peers->client, PEER_RECEIVES);
		assert_finishes(&peers->server.request, VERBATIM_OK);
		peer_assert_flushed(&peers->server, PEER_RECEIVES);
	}
}

static void notify_hands_up_the_private_data(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;
	int status = verbatim_disconnect_with_data(client->endpoint, client->qp->qp_num, "moving",
						   7, &client->request);

	if (peer_on_iwarp()) {
		assert_status(status, -EINVAL);
		peer_exchange(client, &peers->server, "still connected");
		return;
	}
	assert_ok(status);
	assert_ok(verbatim_notify_disconnect(peers->server.endpoint, NULL));
	assert_string_equal(peer_info(peers->server.endpoint).disconnect_data.bytes, "moving");
}

static void with_no_qp_none_is_touched(void **state)
{
	struct peers *peers = *state;

	assert_ok(verbatim_disconnect(peers->client.endpoint, VERBATIM_NO_QP,
				      &peers->client.request));
	assert_ok(verbatim_disconnect(peers->server.endpoint, VERBATIM_NO_QP, NULL));
	assert_finishes(&peers->client.request, VERBATIM_OK);
	/* An iWARP QP is its stream, and cannot outlive it. */
	assert_int_equal(peer_qp_attr(&peers->client).qp_state,
			 peer_on_iwarp() ? IBV_QPS_ERR : IBV_QPS_RTS);
	assert_int_equal(peer_qp_attr(&peers->server).qp_state,
			 peer_on_iwarp() ? IBV_QPS_ERR : IBV_QPS_RTS);
}

static void unknown_qp_and_wrong_state_are_told_apart(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;
	uint32_t qpn = client->qp->qp_num;

	assert_status(verbatim_disconnect(peers->listener, qpn, NULL), VERBATIM_WRONG_STATE);
	assert_status(verbatim_notify_disconnect(peers->listener, NULL), VERBATIM_WRONG_STATE);
	assert_status(verbatim_disconnect(client->endpoint, qpn ^ 0x1555, NULL),
		      VERBATIM_UNKNOWN_QP);
	peer_exchange(client, &peers->server, "neither did any harm");

	start_disconnect(client);
	assert_status(verbatim_disconnect(client->endpoint, qpn, NULL), VERBATIM_WRONG_STATE);
	assert_ok(verbatim_disconnect(peers->server.endpoint, VERBATIM_NO_QP, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	assert_status(verbatim_disconnect(client->endpoint, qpn, NULL), VERBATIM_WRONG_STATE);
}

static void cancelling_still_flushes_the_qp(void **state)
{
	struct peers *peers = *state;

	start_disconnect(&peers->client);
	assert_ok(verbatim_request_cancel(&peers->client.request));
	assert_status(verbatim_request_test(&peers->client.request), VERBATIM_CANCELLED);
	peer_assert_flushed(&peers->client, PEER_RECEIVES);
}

static void destroying_finishes_everything_and_tells_the_peer(void **state)
{
	struct verbatim_request watchers[2] = { 0 };
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;

	for (int i = 0; i < 2; i++)
		assert_ok(verbatim_notify_disconnect(client->endpoint, &watchers[i]));
	verbatim_endpoint_destroy(client->endpoint);
	client->endpoint = NULL;
	for (int i = 0; i < 2; i++)
		assert_status(verbatim_request_test(&watchers[i]), VERBATIM_CANCELLED);

	assert_ok(verbatim_notify_disconnect(server->endpoint, &server->request));
	assert_int_not_equal(verbatim_request_wait(&server->request, PEER_PATIENCE_MS),
			     VERBATIM_PENDING);
	start_disconnect(server);
	assert_int_not_equal(verbatim_request_wait(&server->request, PEER_PATIENCE_MS),
			     VERBATIM_PENDING);
	peer_assert_flushed(server, PEER_RECEIVES);
}

static void a_closed_endpoint_serves_again_after_a_reset(void **state)
{
	struct peers *peers = *state;
	struct peer *sides[] = { &peers->client, &peers->server };

	close_in_turn(sides[0], sides[1]);
	for (int i = 0; i < 2; i++) {
		struct verbatim_endpoint *used = sides[i]->endpoint;

		verbatim_endpoint_reset(used);
		assert_state(used, VERBATIM_STATE_IDLE);
		sides[i]->endpoint = NULL;
		peer_destroy(sides[i]);
		peer_create(peers, sides[i], IBV_QPT_RC);
		verbatim_endpoint_destroy(sides[i]->endpoint);
		sides[i]->endpoint = used;
	}
	peers_connect(peers);
	close_in_turn(sides[1], sides[0]);
}

static void a_child_only_lets_go_of_what_it_inherited(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	pid_t child;
	int status;

	assert_ok(verbatim_notify_disconnect(server->endpoint, &server->request));
	child = fork();
	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		assert_status(verbatim_disconnect(client->endpoint, VERBATIM_NO_QP, NULL),
			      VERBATIM_WRONG_STATE);
		peers_renew(peers, IBV_QPT_RC);
		peers_connect(peers);
		peer_exchange(client, server, "the child's own");
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_stays_pending(&server->request);
	peer_exchange(client, server, "the parent's");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(client_begins),
		CONNECTED(server_begins),
		CONNECTED(data_in_flight_is_not_cut_off),
		LISTENING(crossing_disconnects_both_succeed),
		CONNECTED(notify_hands_up_the_private_data),
		CONNECTED(with_no_qp_none_is_touched),
		CONNECTED(unknown_qp_and_wrong_state_are_told_apart),
		CONNECTED(cancelling_still_flushes_the_qp),
		CONNECTED(destroying_finishes_everything_and_tells_the_peer),
		CONNECTED(a_closed_endpoint_serves_again_after_a_reset),
		CONNECTED(a_child_only_lets_go_of_what_it_inherited),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
