/* Listening, connecting, accepting and rejecting with native endpoints. */
/* devices: iwarp roce wire ib */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "native/support/peer.h"

static void say(struct peer *peer, const char *text)
{
	peer->params.private_data = text;
	peer->params.private_data_len = strlen(text) + 1;
}

static int start_connect(struct peers *peers, struct peer *peer)
{
	return verbatim_connect(peer->endpoint, (struct sockaddr *)&peers->address, &peer->params,
				&peer->request);
}

static void both_sides_learn_what_was_agreed(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	struct verbatim_info active, passive;

	say(client, "question");
	say(server, "answer");
	client->params.initiator_depth = 8;
	client->params.responder_resources = 2;
	server->params.responder_resources = 4;
	peers_request(peers);
	assert_state(client->endpoint, VERBATIM_STATE_CONNECTING);
	passive = peer_info(server->endpoint);
	assert_string_equal(passive.private_data.bytes, "question");
	assert_int_equal(passive.responder_resources, 8);

	assert_ok(verbatim_accept(server->endpoint, &server->params, NULL));
	assert_finishes(&client->request, VERBATIM_OK);
	active = peer_info(client->endpoint);
	passive = peer_info(server->endpoint);
	assert_int_equal(active.state, VERBATIM_STATE_CONNECTED);
	assert_int_equal(passive.state, VERBATIM_STATE_CONNECTED);
	assert_string_equal(active.private_data.bytes, "answer");
	assert_memory_equal(&active.local, &passive.remote, sizeof(struct sockaddr_in));
	assert_memory_equal(&active.remote, &peers->address, sizeof(struct sockaddr_in));
	assert_int_equal(active.initiator_depth, 4);
	assert_int_equal(passive.responder_resources, 4);
	assert_int_equal(active.responder_resources, 2);
	assert_int_equal(passive.initiator_depth, 2);
	assert_int_equal(peer_qp_attr(client).max_rd_atomic, 4);
	peer_exchange(server, client, "first");
	peer_exchange(client, server, "second");
}

static void reads_are_allowed_both_ways(void **state)
{
	struct peers *peers = *state;
	struct peer *sides[] = { &peers->client, &peers->server };

	for (int i = 0; i < 2; i++) {
		struct peer *reader = sides[i], *owner = sides[!i];
		struct ibv_sge sge = { (uintptr_t)reader->buffer, 1, reader->mr->lkey };
		struct ibv_send_wr *bad,
			wr = { .sg_list = &sge,
			       .num_sge = 1,
			       .opcode = IBV_WR_RDMA_READ,
			       .wr.rdma = { (uintptr_t)owner->buffer, owner->mr->rkey } };

		owner->buffer[0] = (char)('a' + i);
		assert_int_equal(ibv_post_send(reader->qp, &wr, &bad), 0);
		assert_int_equal(peer_completion(reader).status, IBV_WC_SUCCESS);
		assert_int_equal(reader->buffer[0], 'a' + i);
	}
}

static void reach_the_reply(struct peers *peers)
{
	say(&peers->server, "terms");
	peers->client.params.flags = VERBATIM_STOP_AT_REPLY;
	peers_request(peers);
	assert_ok(verbatim_accept(peers->server.endpoint, &peers->server.params,
				  &peers->server.request));
	assert_finishes(&peers->client.request, VERBATIM_OK);
	assert_state(peers->client.endpoint, VERBATIM_STATE_REPLIED);
	assert_string_equal(peer_info(peers->client.endpoint).private_data.bytes, "terms");
}

static void the_active_side_accepts_the_reply(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;

	reach_the_reply(peers);
	if (!peer_on_iwarp()) {
		assert_stays_pending(&server->request);
		say(client, "agreed");
	}
	assert_ok(verbatim_accept(client->endpoint, &client->params, NULL));
	assert_finishes(&server->request, VERBATIM_OK);
	assert_string_equal(peer_info(server->endpoint).ready_data.bytes,
			    peer_on_iwarp() ? "" : "agreed");
	peer_exchange(client, server, "hello");
}

static void the_active_side_rejects_the_reply(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;

	reach_the_reply(peers);
	if (peer_on_iwarp()) {
		/* MPA has no third message, so the server sees a connection that ends. */
		assert_finishes(&server->request, VERBATIM_OK);
		assert_ok(verbatim_reject(client->endpoint, NULL, 0));
		assert_status(verbatim_notify_disconnect(server->endpoint, NULL), VERBATIM_RESET);
	} else {
		assert_ok(verbatim_reject(client->endpoint, "no deal", 8));
		assert_finishes(&server->request, VERBATIM_REJECTED);
		assert_string_equal(peer_info(server->endpoint).reject_data.bytes, "no deal");
	}
	assert_state(client->endpoint, VERBATIM_STATE_FAILED);
	peer_assert_flushed(server, PEER_RECEIVES);
}

static void a_rejection_brings_its_data(void **state)
{
	struct peers *peers = *state;
	struct verbatim_info info;

	peers_request(peers);
	assert_ok(verbatim_reject(peers->server.endpoint, "busy", 5));
	assert_status(verbatim_reject(peers->server.endpoint, NULL, 0), VERBATIM_WRONG_STATE);
	assert_finishes(&peers->client.request, VERBATIM_REJECTED);
	info = peer_info(peers->client.endpoint);
	assert_int_equal(info.state, VERBATIM_STATE_FAILED);
	assert_int_equal(info.status, VERBATIM_REJECTED);
	assert_int_equal(info.reject_reason, peer_on_iwarp() ? 0 : 28);
	assert_string_equal(info.reject_data.bytes, "busy");
	peer_assert_flushed(&peers->client, PEER_RECEIVES);
}

static void nobody_listens(void **state)
{
	struct peers *peers = *state;

	verbatim_endpoint_reset(peers->listener);
	assert_ok(start_connect(peers, &peers->client));
	assert_finishes(&peers->client.request, VERBATIM_NO_SERVICE);
	assert_int_equal(peer_info(peers->client.endpoint).reject_data.length, 0);
}

/* The test's network namespace has no route there. */
static void no_route_is_no_path(void **state)
{
	struct sockaddr_in6 unrouted = { AF_INET6, 7,
					 .sin6_addr.s6_addr = { 0xfd, 0x01, [15] = 1 } };
	struct peers *peers = *state;

	if (!getenv("HOST_ADDR"))
		skip();
	assert_status(verbatim_connect(peers->client.endpoint, (struct sockaddr *)&unrouted,
				       &peers->client.params, NULL),
		      VERBATIM_NO_PATH);
	assert_state(peers->client.endpoint, VERBATIM_STATE_FAILED);
}

static void cancelling_a_listen_frees_its_endpoints_for_reuse(void **state)
{
	struct peers *peers = *state;
	struct peer *sides[] = { &peers->client, &peers->server };

	for (int i = 0; i < 2; i++) {
		assert_ok(verbatim_get_request(peers->listener, sides[i]->endpoint,
					       &sides[i]->request));
		assert_state(sides[i]->endpoint, VERBATIM_STATE_WAITING);
	}
	assert_status(verbatim_bind(sides[0]->endpoint, (struct sockaddr *)&peers->address),
		      VERBATIM_WRONG_STATE);
	verbatim_cancel(peers->listener);
	for (int i = 0; i < 2; i++) {
		assert_status(verbatim_request_test(&sides[i]->request), VERBATIM_CANCELLED);
		assert_state(sides[i]->endpoint, VERBATIM_STATE_IDLE);
	}
	peers_connect(peers);
	peer_exchange(sides[0], sides[1], "reused");
}

static void several_requests_are_served_in_order(void **state)
{
	struct peer clients[3] = { 0 }, servers[3] = { 0 };
	static const char *const names[] = { "one", "two", "three" };
	struct peers *peers = *state;

	for (int i = 0; i < 3; i++) {
		peer_create(peers, &clients[i], IBV_QPT_RC);
		peer_create(peers, &servers[i], IBV_QPT_RC);
		assert_ok(verbatim_get_request(peers->listener, servers[i].endpoint,
					       &servers[i].request));
	}
	for (int i = 0; i < 3; i++) {
		say(&clients[i], names[i]);
		assert_ok(start_connect(peers, &clients[i]));
		assert_finishes(&servers[i].request, VERBATIM_OK);
		assert_string_equal(peer_info(servers[i].endpoint).private_data.bytes, names[i]);
	}
	for (int i = 2; i >= 0; i--) {
		assert_ok(verbatim_accept(servers[i].endpoint, &servers[i].params, NULL));
		assert_finishes(&clients[i].request, VERBATIM_OK);
		peer_exchange(&clients[i], &servers[i], names[i]);
		peer_destroy(&clients[i]);
		peer_destroy(&servers[i]);
	}
}

/* A peer that met a full backlog would be rejected, or on InfiniBand come again much later. */
static void a_burst_goes_to_the_lent_endpoints_past_the_backlog(void **state)
{
	enum {
		COUNT = 8
	};
	struct peer clients[COUNT] = { 0 }, servers[COUNT] = { 0 };
	struct peers *peers = *state;

	verbatim_endpoint_reset(peers->listener);
	assert_ok(verbatim_bind(peers->listener, (struct sockaddr *)&peers->address));
	assert_ok(verbatim_listen(peers->listener, 1));
	for (int i = 0; i < COUNT; i++) {
		peer_create(peers, &clients[i], IBV_QPT_RC);
		peer_create(peers, &servers[i], IBV_QPT_RC);
		assert_ok(verbatim_get_request(peers->listener, servers[i].endpoint,
					       &servers[i].request));
	}
	for (int i = 0; i < COUNT; i++)
		assert_ok(start_connect(peers, &clients[i]));
	for (int i = 0; i < COUNT; i++) {
		assert_finishes(&servers[i].request, VERBATIM_OK);
		assert_ok(verbatim_accept(servers[i].endpoint, &servers[i].params, NULL));
	}
	for (int i = 0; i < COUNT; i++) {
		assert_finishes(&clients[i].request, VERBATIM_OK);
		peer_destroy(&clients[i]);
		peer_destroy(&servers[i]);
	}
}

static void destroy_qp(struct peer *peer)
{
	assert_int_equal(ibv_destroy_qp(peer->qp), 0);
	peer->qp = NULL;
}

static void a_connect_misses_its_destroyed_qp(void **state)
{
	struct peers *peers = *state;

	peers_request(peers);
	destroy_qp(&peers->client);
	assert_true(verbatim_accept(peers->server.endpoint, &peers->server.params, NULL) < 0);
	assert_finishes(&peers->client.request, VERBATIM_UNKNOWN_QP);
}

static void an_accept_misses_its_destroyed_qp(void **state)
{
	struct peers *peers = *state;

	reach_the_reply(peers);
	if (peer_on_iwarp()) { /* where the accept does not wait for the active program */
		assert_finishes(&peers->server.request, VERBATIM_OK);
		return;
	}
	assert_status(verbatim_reject(peers->server.endpoint, NULL, 0), VERBATIM_WRONG_STATE);
	destroy_qp(&peers->server);
	assert_ok(verbatim_accept(peers->client.endpoint, NULL, NULL));
	assert_finishes(&peers->server.request, VERBATIM_UNKNOWN_QP);
}

static void a_child_does_not_wait_on_what_it_inherited(void **state)
{
	struct peers *peers = *state;
	struct verbatim_endpoint *idle;
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(PEER_PATIENCE_MS / 1000);
		_exit(verbatim_endpoint_create(peers->context, IBV_QPT_RC, &idle) ||
		      verbatim_get_request(peers->listener, idle, NULL) != VERBATIM_WRONG_STATE ||
		      verbatim_notify_disconnect(peers->client.endpoint, NULL) !=
			      VERBATIM_WRONG_STATE);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void cancelling_a_connect_tells_the_peer(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;
	int status;

	peers_request(peers);
	assert_ok(verbatim_request_cancel(&client->request));
	assert_status(verbatim_request_test(&client->request), VERBATIM_CANCELLED);
	assert_state(client->endpoint, VERBATIM_STATE_IDLE);
	peer_assert_flushed(client, PEER_RECEIVES);

	status = verbatim_notify_disconnect(server->endpoint, NULL);
	assert_true(status < 0);
	assert_status(verbatim_accept(server->endpoint, &server->params, NULL), status);
}

static void cancelling_at_any_moment_finishes_once(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;

	for (int round = 0; round < 40; round++) {
		assert_ok(verbatim_queue_create(&client->request.queue));
		assert_ok(start_connect(peers, client));
		usleep(round * 10);
		verbatim_cancel(client->endpoint);
		assert_ptr_equal(verbatim_queue_next(client->request.queue, 0), &client->request);
		assert_status(verbatim_request_test(&client->request), VERBATIM_CANCELLED);
		assert_null(verbatim_queue_next(client->request.queue, 1));
		assert_ok(verbatim_queue_destroy(client->request.queue));
		peer_destroy(client);
		peer_create(peers, client, IBV_QPT_RC);
	}
}

static void bad_arguments_are_refused_at_once(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;
	const struct verbatim_params good = client->params;
	struct verbatim_params bad[] = { good, good, good, good, good, good };
	const int statuses[] = { VERBATIM_UNKNOWN_QP, -EINVAL, -EINVAL, -EINVAL, -EINVAL, -EINVAL };

	bad[0].qp_num ^= 0x1555;
	bad[1].private_data_len = 1;
	bad[2].initiator_depth++;
	bad[3].retry_count = 8;
	bad[4].flags = 0x80;
	bad[5].reserved[7] = 1;
	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
		client->params = bad[i];
		assert_status(start_connect(peers, client), statuses[i]);
		assert_state(client->endpoint, VERBATIM_STATE_IDLE);
	}
	client->params = good;
	assert_status(verbatim_listen(client->endpoint, 0), VERBATIM_WRONG_STATE);
	assert_status(verbatim_bind(client->endpoint, (struct sockaddr *)&peers->address),
		      -EADDRINUSE);
	peers_connect(peers);
	assert_status(start_connect(peers, client), VERBATIM_WRONG_STATE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(both_sides_learn_what_was_agreed),
		CONNECTED(reads_are_allowed_both_ways),
		LISTENING(the_active_side_accepts_the_reply),
		LISTENING(the_active_side_rejects_the_reply),
		LISTENING(a_rejection_brings_its_data),
		LISTENING(nobody_listens),
		LISTENING(no_route_is_no_path),
		LISTENING(cancelling_a_listen_frees_its_endpoints_for_reuse),
		LISTENING(several_requests_are_served_in_order),
		LISTENING(a_burst_goes_to_the_lent_endpoints_past_the_backlog),
		LISTENING(a_connect_misses_its_destroyed_qp),
		LISTENING(an_accept_misses_its_destroyed_qp),
		CONNECTED(a_child_does_not_wait_on_what_it_inherited),
		LISTENING(cancelling_a_connect_tells_the_peer),
		LISTENING(cancelling_at_any_moment_finishes_once),
		LISTENING(bad_arguments_are_refused_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
