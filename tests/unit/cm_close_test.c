/* Ending a connection: by a disconnect, by destroying it, or by dying. */
#include "base/alloc.h"
#include "support/cm_pair.h"

static void a_dreq_may_overtake_the_rtu(void **state)
{
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	pair_establish();
	pair_disconnect(&client);
	expect_last(&server, VB_CONN_PEER_CLOSING, 0);
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	pair_disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
}

static void the_drep_waits_for_the_program(void **state)
{
	pair_establish();
	pair_disconnect(&client);
	cm_sim_run_for(3 * ONE_RETRY);
	assert_true(cm_sim_count(VB_CM_DREQ) > 2);
	assert_int_equal(cm_sim_count(VB_CM_DREP), 0);
	expect_last(&server, VB_CONN_PEER_CLOSING, 0);
	pair_disconnect(&server);
	expect_last(&server, VB_CONN_CLOSED, 0);
	expect_last(&client, VB_CONN_CLOSED, 0);
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_TIMEWAIT_EXIT, 0);
	expect_last(&client, VB_CONN_TIMEWAIT_EXIT, 0);
	assert_int_equal(CM_CALL(&client, disconnect, NULL, 0), 0);
}

static void an_unanswered_dreq_times_out(void **state)
{
	pair_establish();
	pair_disconnect(&client);
	while (!client.seen[VB_CONN_CLOSED])
		cm_sim_run_for(VB_MILLISECOND * 100);
	expect_last(&client, VB_CONN_CLOSED, -ETIMEDOUT);
	assert_int_equal(cm_sim_count(VB_CM_DREQ), 16);
	pair_disconnect(&server);
	expect_last(&server, VB_CONN_CLOSED, 0);
	assert_int_equal(client.seen[VB_CONN_CLOSED], 1);
}

static void crossing_dreqs_close_each_side_once(void **state)
{
	pair_establish();
	assert_int_equal(CM_CALL(&client, disconnect, NULL, 0), 0);
	pair_disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
	expect_last(&server, VB_CONN_CLOSED, 0);
	assert_int_equal(client.seen[VB_CONN_PEER_CLOSING] + server.seen[VB_CONN_PEER_CLOSING], 0);
}

static void a_dreq_in_timewait_or_for_nobody_is_answered_at_once(void **state)
{
	struct vb_cm_message dreq;

	pair_establish();
	pair_disconnect(&client);
	pair_disconnect(&server);
	dreq = cm_sim_logged(VB_CM_DREQ, 0);
	cm_sim_inject(client_node, server_node, &dreq);
	assert_int_equal(cm_sim_count(VB_CM_DREP), 2);
	assert_true(cm_sim_settle());
	cm_sim_inject(client_node, server_node, &dreq);
	assert_int_equal(cm_sim_logged(VB_CM_DREP, 2).tid, dreq.tid);
	assert_int_equal(cm_sim_logged(VB_CM_DREP, 2).remote_id, dreq.local_id);
}

static void a_dreq_from_a_stranger_or_for_another_qp_closes_nothing(void **state)
{
	struct vb_cm_message rtu, dreq;

	pair_establish();
	rtu = cm_sim_logged(VB_CM_RTU, 0);
	dreq = (struct vb_cm_message){
		.kind = VB_CM_DREQ, .local_id = rtu.local_id, .remote_id = rtu.remote_id, .qpn = 9
	};
	cm_sim_inject(client_node, server_node, &dreq);
	dreq.qpn = SERVER_QPN;
	cm_sim_inject(&cm_sim.nodes[2], server_node, &dreq);
	assert_int_equal(server.seen[VB_CONN_PEER_CLOSING], 0);
	cm_sim_inject(client_node, server_node, &dreq);
	assert_int_equal(server.seen[VB_CONN_PEER_CLOSING], 1);
}

static void disconnecting_allocates_nothing(void **state)
{
	pair_establish();
	vb_alloc_fail_after(0);
	pair_disconnect(&client);
	pair_disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
	expect_last(&server, VB_CONN_CLOSED, 0);
}

static void disconnect_client(void)
{
	pair_establish();
	pair_disconnect(&client);
}

static const struct ending {
	void (*reach)(void);
	struct cm_party *leaver, *survivor;
	enum vb_conn_event_type seen;
	int reason;
} endings[] = {
	{ pair_request, &client, &server, VB_CONN_FAILED, VB_CM_REJ_TIMEOUT },
	{ pair_request, &server, &client, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ pair_reply, &client, &server, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ pair_reply, &server, &client, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ pair_establish, &client, &server, VB_CONN_PEER_CLOSING, 0 },
	{ pair_establish, &server, &client, VB_CONN_PEER_CLOSING, 0 },
	{ disconnect_client, &server, &client, VB_CONN_CLOSED, 0 },
};

static void destroying_sends_one_teardown_at_any_stage(void **state)
{
	for (const struct ending *ending = endings; ending < endings + VB_COUNT(endings);
	     ending++) {
		ending->reach();
		cm_sim_clear_log();
		cm_party_destroy(ending->leaver);
		cm_sim_deliver();
		assert_int_equal(ending->survivor->last.type, ending->seen);
		assert_int_equal(ending->survivor->last.reason, ending->reason);
		assert_true(cm_sim_settle());
		assert_int_equal(cm_sim.sent, 1);
		assert_int_equal(pair_stop(state), 0);
		pair_start(state);
	}
}

static void the_table_holds_the_same_teardown(void **state)
{
	for (const struct ending *ending = endings; ending < endings + VB_COUNT(endings);
	     ending++) {
		const struct cm_node *node = ending->leaver == &client ? client_node : server_node;
		struct vb_cm_message teardown;
		uint8_t mad[VB_MAD_LEN];

		ending->reach();
		assert_true(vb_cm_teardown_message(&teardown, &node->cm.table->records[0]));
		vb_cm_encode(&teardown, mad);
		cm_sim_clear_log();
		cm_party_destroy(ending->leaver);
		assert_memory_equal(cm_sim.log[0], mad, VB_MAD_LEN);
		assert_int_not_equal(cm_sim.table_state, VB_CM_IDLE); /* had it been killed then */
		assert_false(vb_cm_teardown_message(&teardown, &node->cm.table->records[0]));
		assert_int_equal(pair_stop(state), 0);
		pair_start(state);
	}
}

static void destroying_cancels_a_dreq(void **state)
{
	disconnect_client();
	cm_party_destroy(&client);
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim_count(VB_CM_DREQ), 1);
}

static void a_forked_child_says_nothing(void **state)
{
	pair_establish();
	cm_sim_clear_log();
	vb_cm_disown(&server_node->cm);
	assert_int_equal(CM_CALL(&server, disconnect, NULL, 0), -EINVAL);
	cm_party_destroy(&server);
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim.sent, 0);
	cm_party_listen(&second_server, server_node, IBV_QPT_RC);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_dreq_may_overtake_the_rtu),
		PAIR_TEST(the_drep_waits_for_the_program),
		PAIR_TEST(an_unanswered_dreq_times_out),
		PAIR_TEST(crossing_dreqs_close_each_side_once),
		PAIR_TEST(a_dreq_in_timewait_or_for_nobody_is_answered_at_once),
		PAIR_TEST(a_dreq_from_a_stranger_or_for_another_qp_closes_nothing),
		PAIR_TEST(disconnecting_allocates_nothing),
		PAIR_TEST(destroying_sends_one_teardown_at_any_stage),
		PAIR_TEST(the_table_holds_the_same_teardown),
		PAIR_TEST(destroying_cancels_a_dreq),
		PAIR_TEST(a_forked_child_says_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
