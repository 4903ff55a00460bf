/* Setting connections up through the stock librdmacm, and every way in which that is cut short. */
/* devices: iwarp roce wire ib */
#include <string.h>

#include "programs/support/cm.h"

static void expect_rejection(struct cm_side *side, int reason)
{
	struct cm_event rejected = cm_expect(side->channel, RDMA_CM_EVENT_REJECTED);

	if (cm_on_iwarp())
		assert_true(rejected.event.status == -ECONNREFUSED ||
			    rejected.event.status == -ECONNRESET);
	else
		assert_int_equal(rejected.event.status, reason);
	cm_expect_flushed(side, CM_RECEIVES);
	cm_expect_silence(side->channel);
}

static void assert_same_address(struct sockaddr *a, struct sockaddr *b)
{
	assert_memory_equal(a, b, a->sa_family == AF_INET ? 8 : 24);
}

static void parameters_and_private_data_cross(void **state)
{
	struct rdma_conn_param asked = { "question", 9, .responder_resources = 3,
					 .initiator_depth = 5, .retry_count = 7 };
	struct rdma_conn_param given = { "answer", 7, .responder_resources = 4,
					 .initiator_depth = 2 };
	struct cm_pair *pair = *state;
	struct cm_event seen;

	cm_dial(&pair->client, cm_port(pair->listener.id), &asked);
	seen = cm_take(pair);
	assert_string_equal(seen.data, "question");
	assert_int_equal(seen.event.param.conn.private_data_len, cm_on_iwarp() ? 9 : 56);
	assert_int_equal(seen.event.param.conn.responder_resources, 5);
	assert_int_equal(seen.event.param.conn.initiator_depth, 3);

	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, &given));
	seen = cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_string_equal(seen.data, "answer");
	assert_int_equal(seen.event.param.conn.private_data_len, cm_on_iwarp() ? 7 : 196);
	assert_int_equal(seen.event.param.conn.responder_resources, 2);
	assert_int_equal(seen.event.param.conn.initiator_depth, 4);
	seen = cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_ptr_equal(seen.event.id, pair->server.id);
	assert_int_equal(seen.event.param.conn.private_data_len, 0);

	cm_exchange(&pair->server, &pair->client, "the passive side may speak first");
	cm_exchange(&pair->client, &pair->server, "and the active side next");
}

static void each_kind_of_address_connects(void **state)
{
	static const char *const cases[][2] = {
		{ "127.0.0.1", "127.0.0.1" },
		{ "0.0.0.0", "127.0.0.1" },
		{ "0.0.0.0", "0.0.0.0" },
		{ "::1", "::1" },
		{ "::", "::1" },
		{ "::", "::" },
	};
	struct cm_pair *pair = *state;

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		bool wildcard = !strcmp(cases[i][0], "::") || !strcmp(cases[i][0], "0.0.0.0");

		cm_listen(&pair->listener, RDMA_PS_TCP, cases[i][0], 0);
		assert_int_equal(pair->listener.id->verbs == NULL, wildcard);
		cm_route(&pair->client, RDMA_PS_TCP, cases[i][1], cm_port(pair->listener.id));
		cm_add_qp(&pair->client);
		assert_done(rdma_connect(pair->client.id, NULL));
		cm_take(pair);
		cm_establish(pair);
		assert_same_address(rdma_get_local_addr(pair->client.id),
				    rdma_get_peer_addr(pair->server.id));
		assert_same_address(rdma_get_peer_addr(pair->client.id),
				    rdma_get_local_addr(pair->server.id));
		cm_exchange(&pair->client, &pair->server, cases[i][0]);
		cm_close(&pair->server);
		cm_close(&pair->client);
		cm_close(&pair->listener);
	}
}

static void ipv6_wildcard_serves_ipv4_unless_told_not_to(void **state)
{
	struct sockaddr_storage any = cm_address("::", 0);
	struct cm_pair *pair = *state;
	int on = 1;

	cm_listen(&pair->listener, RDMA_PS_TCP, "::", 0);
	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_establish(pair);
	cm_close(&pair->server);
	cm_close(&pair->client);
	cm_close(&pair->listener);

	cm_open(&pair->listener, RDMA_PS_TCP);
	assert_done(rdma_set_option(pair->listener.id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on,
				    sizeof(on)));
	assert_done(rdma_bind_addr(pair->listener.id, (struct sockaddr *)&any));
	assert_done(rdma_listen(pair->listener.id, 0));
	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	expect_rejection(&pair->client, CM_REJECT_NO_SERVICE);
}

static void bad_binds_are_refused_and_harmless(void **state)
{
	struct cm_pair *pair = *state;
	struct sockaddr_storage taken = cm_address("127.0.0.1", cm_port(pair->listener.id));
	struct sockaddr_storage foreign = cm_address("10.99.0.77", 0);

	cm_open(&pair->client, RDMA_PS_TCP);
	assert_refused(rdma_bind_addr(pair->client.id, (struct sockaddr *)&taken), EADDRINUSE);
	assert_refused(rdma_bind_addr(pair->client.id, (struct sockaddr *)&foreign), EADDRNOTAVAIL);
	assert_refused(rdma_resolve_addr(pair->client.id, (struct sockaddr *)&foreign,
					 (struct sockaddr *)&taken, CM_PATIENCE_MS),
		       EADDRNOTAVAIL);
	cm_close(&pair->listener);
	assert_done(rdma_bind_addr(pair->client.id, (struct sockaddr *)&taken));
	assert_refused(rdma_bind_addr(pair->client.id, (struct sockaddr *)&taken), EINVAL);
}

static void listening_unbound_picks_a_port(void **state)
{
	struct cm_pair *pair = *state;

	cm_open(&pair->listener, RDMA_PS_TCP);
	assert_done(rdma_listen(pair->listener.id, 1));
	assert_refused(rdma_listen(pair->listener.id, 1), EINVAL);
	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_establish(pair);
}

static void calls_out_of_order_are_refused(void **state)
{
	struct rdma_conn_param param = { .qp_num = 1 };
	struct cm_pair *pair = *state;
	struct sockaddr_storage address = cm_address("127.0.0.1", cm_port(pair->listener.id));
	struct rdma_cm_id *id;

	cm_open(&pair->client, RDMA_PS_TCP);
	id = pair->client.id;
	assert_done(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
	cm_expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_refused(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000), EINVAL);
	assert_refused(rdma_connect(id, &param), EINVAL);
	assert_refused(rdma_accept(id, &param), EINVAL);
	assert_refused(rdma_reject(id, NULL, 0), EINVAL);
	assert_refused(rdma_listen(id, 0), EINVAL);
	assert_refused(rdma_disconnect(id), EINVAL);
	assert_refused(rdma_resolve_route(id, 0), EINVAL);
	cm_expect_silence(id->channel);

	assert_done(rdma_resolve_route(id, CM_PATIENCE_MS));
	cm_expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_add_qp(&pair->client);
	assert_done(rdma_connect(id, NULL));
	assert_refused(rdma_connect(id, NULL), EINVAL);
	cm_take(pair);
	cm_establish(pair);
}

static void nobody_listens(void **state)
{
	struct cm_pair *pair = *state;
	uint16_t port = cm_port(pair->listener.id);

	cm_close(&pair->listener);
	cm_dial(&pair->client, port, NULL);
	expect_rejection(&pair->client, CM_REJECT_NO_SERVICE);
	assert_done(rdma_disconnect(pair->client.id));
	cm_expect_silence(pair->client.channel);
}

/* As perftest does, which listens anew once its first connection is up. */
static void a_listener_may_come_back_for_a_connected_client(void **state)
{
	struct cm_pair *first = *state, second = { 0 };
	uint16_t port = cm_port(first->listener.id);
	struct sockaddr_storage address = cm_address("127.0.0.1", port);

	assert_done(rdma_destroy_id(first->listener.id));
	first->listener.id = NULL;
	cm_dial(&second.client, port, &(struct rdma_conn_param){ "again", 6 });
	cm_expect_silence(second.client.channel);
	cm_open(&second.listener, RDMA_PS_TCP);
	assert_done(rdma_bind_addr(second.listener.id, (struct sockaddr *)&address));
	assert_done(rdma_listen(second.listener.id, 0));
	assert_string_equal(cm_take(&second).data, "again");
	cm_establish(&second);
	assert_same_address(rdma_get_local_addr(second.client.id),
			    rdma_get_peer_addr(second.server.id));
	cm_exchange(&second.client, &second.server, "second");
	cm_close(&second.server);
	cm_close(&second.client);
	cm_close(&second.listener);

	cm_dial(&second.client, port, NULL);
	expect_rejection(&second.client, CM_REJECT_NO_SERVICE);
	cm_close(&second.client);
}

static void rejection_carries_its_data(void **state)
{
	struct cm_pair *pair = *state;
	struct cm_event seen;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	assert_done(rdma_reject(pair->server.id, "not today", 10));
	assert_refused(rdma_reject(pair->server.id, NULL, 0), EINVAL);
	seen = cm_expect(pair->client.channel, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(seen.event.status, cm_on_iwarp() ? -ECONNREFUSED : CM_REJECT_CONSUMER);
	assert_string_equal(seen.data, "not today");
	cm_expect_silence(pair->listener.channel);
}

/* The client fetches no event, so it sends no RTU. MPA has nothing to take a reply back with. */
static void an_accept_can_be_taken_back(void **state)
{
	struct cm_pair *pair = *state;
	enum rdma_cm_event_type type;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, NULL));
	if (cm_on_iwarp()) {
		assert_refused(rdma_reject(pair->server.id, NULL, 0), EINVAL);
		cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
		return;
	}
	assert_done(rdma_reject(pair->server.id, NULL, 0));
	type = cm_next(pair->client.channel).event.event;
	if (type == RDMA_CM_EVENT_ESTABLISHED)
		cm_expect(pair->client.channel, RDMA_CM_EVENT_REJECTED);
	else
		assert_int_equal(type, RDMA_CM_EVENT_CONNECT_ERROR);
	cm_expect_silence(pair->listener.channel);
}

static void destroying_a_request_rejects_it(void **state)
{
	struct cm_pair *pair = *state;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_close(&pair->server);
	expect_rejection(&pair->client, CM_REJECT_CONSUMER);
}

static void destroying_a_listener_rejects_unfetched_requests(void **state)
{
	struct cm_pair *pair = *state;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	assert_true(cm_readable(pair->listener.channel, CM_PATIENCE_MS));
	assert_done(rdma_destroy_id(pair->listener.id));
	pair->listener.id = NULL;
	assert_false(cm_readable(pair->listener.channel, 0));
	expect_rejection(&pair->client, CM_REJECT_CONSUMER);
}

static void a_fetched_request_outlives_its_listener(void **state)
{
	struct cm_pair *pair = *state;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	assert_done(rdma_destroy_id(pair->listener.id));
	pair->listener.id = NULL;
	cm_establish(pair);
	cm_exchange(&pair->client, &pair->server, "still here");
}

/* Depending on which comes first, the accept fails or an event ends the connection. */
static void client_gives_up_around_the_accept(void **state)
{
	struct cm_pair *pair = *state;

	for (int round = 0; round < 20; round++) {
		enum rdma_cm_event_type type;

		cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
		cm_take(pair);
		cm_add_qp(&pair->server);
		if (round % 2)
			cm_close(&pair->client);
		if (round == 1)
			cm_expect_silence(pair->listener.channel);
		if (!rdma_accept(pair->server.id, NULL)) {
			cm_close(&pair->client);
			type = cm_next(pair->listener.channel).event.event;
			if (type == RDMA_CM_EVENT_ESTABLISHED)
				cm_expect(pair->listener.channel, RDMA_CM_EVENT_DISCONNECTED);
			else
				assert_true(type == RDMA_CM_EVENT_REJECTED ||
					    type == RDMA_CM_EVENT_DISCONNECTED);
		}
		cm_close(&pair->server);
		cm_close(&pair->client);
	}
	cm_expect_silence(pair->listener.channel);
}

static void backlog_counts_unfetched_requests(void **state)
{
	struct cm_side waiting = { 0 }, surplus = { 0 };
	struct cm_pair *pair = *state;
	uint16_t port;

	cm_listen(&pair->listener, RDMA_PS_TCP, "127.0.0.1", 1);
	port = cm_port(pair->listener.id);
	cm_dial(&waiting, port, NULL);
	assert_true(cm_readable(pair->listener.channel, CM_PATIENCE_MS));
	/* iWARP turns it away. InfiniBand ignores it, so that it comes again later. */
	cm_dial(&surplus, port, NULL);
	if (cm_on_iwarp())
		cm_expect(surplus.channel, RDMA_CM_EVENT_REJECTED);
	else
		assert_false(cm_readable(surplus.channel, 200));
	cm_close(&surplus);

	cm_take(pair);
	assert_int_equal(rdma_get_dst_port(pair->server.id), rdma_get_src_port(waiting.id));
	cm_close(&pair->server);
	cm_close(&waiting);
	cm_dial(&pair->client, port, NULL);
	cm_take(pair);
}

static void private_data_has_its_limits(void **state)
{
	uint8_t bytes[UINT8_MAX];
	struct rdma_conn_param param = { bytes, cm_on_iwarp() ? UINT8_MAX : 57 };
	struct cm_pair *pair = *state;

	memset(bytes, 0x5a, sizeof(bytes));
	cm_route(&pair->client, RDMA_PS_TCP, "127.0.0.1", cm_port(pair->listener.id));
	cm_add_qp(&pair->client);
	if (!cm_on_iwarp()) {
		assert_refused(rdma_connect(pair->client.id, &param), EINVAL);
		param.private_data_len--;
	}
	assert_done(rdma_connect(pair->client.id, &param));
	assert_memory_equal(cm_take(pair).data, bytes, param.private_data_len);
	if (cm_on_iwarp())
		return;
	cm_add_qp(&pair->server);
	param.private_data_len = 197;
	assert_refused(rdma_accept(pair->server.id, &param), EINVAL);
	expect_rejection(&pair->client, CM_REJECT_CONSUMER);
}

static void options_are_checked(void **state)
{
	struct cm_pair *pair = *state;
	struct rdma_cm_id *listening = pair->listener.id;
	uint8_t byte = 14;
	int on = 1;

	assert_refused(rdma_set_option(listening, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on,
				       sizeof(on)),
		       EINVAL);
	assert_refused(
		rdma_set_option(listening, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)),
		EINVAL);
	assert_refused(
		rdma_set_option(listening, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &on, sizeof(on)),
		EINVAL);
	assert_refused(rdma_set_option(listening, RDMA_OPTION_ID, 99, &on, sizeof(on)), ENOSYS);
	assert_done(rdma_set_option(listening, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &byte, 1));
	cm_open(&pair->client, RDMA_PS_UDP);
	assert_refused(rdma_set_option(pair->client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				       &byte, 1),
		       EINVAL);
}

static void reuse_shares_a_port_until_one_listens(void **state)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 7801);
	struct cm_pair *pair = *state;
	struct cm_side *sides[] = { &pair->client, &pair->server };
	int on = 1;

	for (int i = 0; i < 2; i++) {
		cm_open(sides[i], RDMA_PS_TCP);
		assert_done(rdma_set_option(sides[i]->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
					    &on, sizeof(on)));
		assert_done(rdma_bind_addr(sides[i]->id, (struct sockaddr *)&address));
	}
	cm_close(&pair->client);
	assert_done(rdma_listen(pair->server.id, 0));
	cm_open(&pair->client, RDMA_PS_TCP);
	assert_done(rdma_set_option(pair->client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on,
				    sizeof(on)));
	assert_refused(rdma_bind_addr(pair->client.id, (struct sockaddr *)&address), EADDRINUSE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(parameters_and_private_data_cross),
		EMPTY(each_kind_of_address_connects),
		EMPTY(ipv6_wildcard_serves_ipv4_unless_told_not_to),
		LISTENING(bad_binds_are_refused_and_harmless),
		EMPTY(listening_unbound_picks_a_port),
		LISTENING(calls_out_of_order_are_refused),
		LISTENING(nobody_listens),
		CONNECTED(a_listener_may_come_back_for_a_connected_client),
		LISTENING(rejection_carries_its_data),
		LISTENING(an_accept_can_be_taken_back),
		LISTENING(destroying_a_request_rejects_it),
		LISTENING(destroying_a_listener_rejects_unfetched_requests),
		LISTENING(a_fetched_request_outlives_its_listener),
		LISTENING(client_gives_up_around_the_accept),
		EMPTY(backlog_counts_unfetched_requests),
		LISTENING(private_data_has_its_limits),
		LISTENING(options_are_checked),
		EMPTY(reuse_shares_a_port_until_one_listens),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
