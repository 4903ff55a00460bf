/* Requests for which a listener has no room. */
#include "base/alloc.h"
#include "support/cm_pair.h"

static void a_full_backlog_makes_the_peer_try_again(void **state)
{
	listener.next_request = NULL;
	pair_request();
	assert_int_equal(cm_sim.sent, 1);
	listener.next_request = &server;
	cm_sim_run_for(ONE_RETRY);
	expect_last(&server, VB_CONN_REQUEST, 0);
}

static void a_refused_request_goes_ahead_of_a_later_one(void **state)
{
	struct vb_cm_message later;

	listener.next_request = NULL;
	pair_request();
	later = cm_sim_logged(VB_CM_REQ, 0);
	later.qpn++;
	for (int i = 0; i < 100; i++) {
		later.local_id += 1u << VB_CM_OWNER_SHIFT;
		cm_sim_inject(&cm_sim.nodes[2], server_node, &later);
	}
	assert_int_equal(server_node->cm.waiter_count, 2);
	listener.next_request = &second_server;
	cm_sim_inject(&cm_sim.nodes[2], server_node, &later);
	assert_int_equal(second_server.last.peer.qpn, CLIENT_QPN);
}

static void a_refused_request_that_is_withdrawn_stays_away(void **state)
{
	listener.next_request = NULL;
	pair_request();
	cm_party_destroy(&client);
	cm_sim_deliver();
	listener.next_request = &server;
	pair_ask(&second_client, IBV_QPT_RC);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	expect_last(&second_client, VB_CONN_REPLY, 0);
}

static void a_refused_request_is_not_kept_for_the_next_listener(void **state)
{
	listener.next_request = NULL;
	pair_request();
	cm_party_destroy(&listener);
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	listener.next_request = &server;
	pair_ask(&second_client, IBV_QPT_RC);
	assert_null(second_server.conn);
}

static void a_request_that_finds_no_memory_is_tried_again(void **state)
{
	cm_sim.lose_kind[VB_CM_REQ] = 1;
	pair_request();
	vb_alloc_fail_after(0);
	cm_sim_run_for(ONE_RETRY);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 0);
	vb_alloc_fail_after(-1);
	cm_sim_run_for(ONE_RETRY);
	expect_last(&server, VB_CONN_REQUEST, 0);
}

static void a_request_that_finds_the_table_full_is_tried_again(void **state)
{
	const struct vb_conn_params other_qp = { .qpn = CLIENT_QPN + 1 };

	pair_request();
	server_node->cm.table->capacity = 1;
	cm_party_resolve(&second_client, client_node, server_node, IBV_QPT_RC);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&second_client, connect, &other_qp), 0);
	cm_sim_deliver();
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
	cm_party_destroy(&server);
	cm_sim_run_for(ONE_RETRY);
	expect_last(&second_server, VB_CONN_REQUEST, 0);
}

static void reject_and_destroy(struct cm_party *party, const struct vb_conn_event *event)
{
	(void)event;
	assert_int_equal(CM_CALL(party, reject, 0, NULL, 0), 0);
	cm_party_destroy(party);
	listener.next_request = party;
}

static void a_flood_of_rejected_requests_uses_bounded_memory(void **state)
{
	struct vb_cm_message req;

	server.react = reject_and_destroy;
	pair_request();
	req = cm_sim_logged(VB_CM_REQ, 0);
	for (int i = 0; i < 12000; i++) {
		req.local_id++;
		cm_sim_inject(&cm_sim.nodes[2], server_node, &req);
	}
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 12001);
	assert_int_equal(server_node->cm.by_id.count, 8192);
	assert_int_equal(server_node->cm.table->used, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_full_backlog_makes_the_peer_try_again),
		PAIR_TEST(a_refused_request_goes_ahead_of_a_later_one),
		PAIR_TEST(a_refused_request_that_is_withdrawn_stays_away),
		PAIR_TEST(a_refused_request_is_not_kept_for_the_next_listener),
		PAIR_TEST(a_request_that_finds_no_memory_is_tried_again),
		PAIR_TEST(a_request_that_finds_the_table_full_is_tried_again),
		PAIR_TEST(a_flood_of_rejected_requests_uses_bounded_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
