/* Opening a connection when messages are slow, lost, repeated or stale. */
#include "support/cm_pair.h"

static void a_repeated_req_gets_the_same_rep(void **state)
{
	struct vb_cm_message req;

	pair_reply();
	req = cm_sim_logged(VB_CM_REQ, 0);
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
	assert_memory_equal(cm_sim.log[2], cm_sim.log[1], VB_MAD_LEN);
	assert_int_equal(client.seen[VB_CONN_REPLY], 1);
}

static void slow_programs_are_covered_by_mras(void **state)
{
	pair_request();
	cm_sim_run_for(120 * VB_SECOND);
	assert_int_equal(cm_sim_logged(VB_CM_MRA, 0).subject, VB_CM_ABOUT_REQ);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_clear_log();
	cm_sim_run_for(120 * VB_SECOND);
	assert_int_equal(cm_sim_logged(VB_CM_MRA, 0).subject, VB_CM_ABOUT_REP);
	assert_int_equal(CM_CALL(&client, confirm, NULL, 0), 0);
	cm_sim_deliver();
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
}

static void mras_cannot_hold_a_connect_for_ever(void **state)
{
	pair_request();
	assert_true(cm_sim_settle());
	expect_last(&client, VB_CONN_FAILED, -ETIMEDOUT);
	expect_rejection(&server, VB_REJECT_OTHER, VB_CM_REJ_TIMEOUT);
}

static void a_lost_rtu_is_sent_again(void **state)
{
	cm_sim.lose_kind[VB_CM_RTU] = 1;
	pair_establish();
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	cm_sim_run_for(ONE_RETRY);
	assert_int_equal(cm_sim_count(VB_CM_REP), 2);
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	expect_data(&server, "ready", 224);
}

static void notify_stands_in_for_the_rtu(void **state)
{
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	pair_establish();
	assert_int_equal(CM_CALL(&server, notify), 0);
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	assert_int_equal(CM_CALL(&server, notify), -EISCONN);
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	assert_int_equal(cm_sim_count(VB_CM_REP), 1);
}

static void a_lost_rej_is_repeated_after_the_request_is_destroyed(void **state)
{
	cm_sim.lose_kind[VB_CM_REJ] = 2;
	pair_request();
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_party_destroy(&server);
	assert_true(cm_sim_settle());
	expect_data(&client, "no", 148);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
}

static void an_unanswered_req_times_out(void **state)
{
	cm_sim.lose_kind[VB_CM_REQ] = UINT_MAX;
	pair_request();
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim_count(VB_CM_REQ), 16);
	expect_last(&client, VB_CONN_FAILED, -ETIMEDOUT);
}

static void an_unanswered_rep_times_out_and_resets_the_peer(void **state)
{
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	pair_establish();
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_FAILED, -ETIMEDOUT);
	assert_int_equal(client.seen[VB_CONN_CLOSED], 1);
}

static void sidr_finds_the_qp_although_its_reply_is_lost(void **state)
{
	cm_sim.lose_kind[VB_CM_SIDR_REP] = 1;
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	pair_ask(&client, IBV_QPT_UD);
	expect_data(&server, "hello", 180);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_party_destroy(&server);
	assert_true(cm_sim_settle());
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
	expect_last(&client, VB_CONN_ESTABLISHED, 0);
	expect_data(&client, "welcome", 136);
	assert_int_equal(client.last.peer.qpn, SERVER_QPN);
	assert_int_equal(client.last.peer.qkey, 0x01234567);
	assert_memory_equal(&client.last.address.grh.dgid, &server_node->node->gid, VB_GID_LEN);
}

static void a_req_for_a_connected_qp_is_stale_and_ends_the_old_connection(void **state)
{
	pair_establish();
	pair_ask(&second_client, IBV_QPT_RC);
	expect_rejection(&second_client, VB_REJECT_STALE, VB_CM_REJ_STALE_CONNECTION);
	expect_last(&client, VB_CONN_PEER_CLOSING, 0);
	pair_disconnect(&client);
	expect_last(&server, VB_CONN_CLOSED, -ECONNRESET);
}

static void a_rep_for_a_connected_qp_is_stale(void **state)
{
	struct vb_conn_params other_qp = { .qpn = CLIENT_QPN + 1 };

	pair_establish();
	cm_party_resolve(&second_client, client_node, server_node, IBV_QPT_RC);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&second_client, connect, &other_qp), 0);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&second_server, accept, &answer), 0);
	cm_sim_deliver();
	expect_rejection(&second_client, VB_REJECT_STALE, VB_CM_REJ_STALE_CONNECTION);
	expect_rejection(&second_server, VB_REJECT_STALE, VB_CM_REJ_STALE_CONNECTION);
	expect_last(&server, VB_CONN_PEER_CLOSING, 0);
}

static void timewait_stops_a_late_req_but_not_the_qps_next_connection(void **state)
{
	struct vb_cm_message req;

	pair_establish();
	pair_disconnect(&client);
	cm_party_destroy(&server);
	req = cm_sim_logged(VB_CM_REQ, 0);
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 0).reason, VB_CM_REJ_STALE_CONNECTION);
	expect_last(&client, VB_CONN_CLOSED, 0);
	pair_ask(&second_client, IBV_QPT_RC);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 2);
}

static void a_new_process_may_reuse_an_id_that_is_in_timewait(void **state)
{
	struct vb_cm_message req;

	pair_request();
	assert_int_equal(CM_CALL(&server, reject, 0, NULL, 0), 0);
	cm_party_destroy(&server);
	req = cm_sim_logged(VB_CM_REQ, 0);
	req.tid++;
	for (int repeats = 0; repeats < 2; repeats++) {
		cm_sim_inject(client_node, server_node, &req);
		assert_int_equal(listener.seen[VB_CONN_REQUEST], 2);
	}
	assert_int_equal(cm_sim_count(VB_CM_MRA), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_repeated_req_gets_the_same_rep),
		PAIR_TEST(slow_programs_are_covered_by_mras),
		PAIR_TEST(mras_cannot_hold_a_connect_for_ever),
		PAIR_TEST(a_lost_rtu_is_sent_again),
		PAIR_TEST(notify_stands_in_for_the_rtu),
		PAIR_TEST(a_lost_rej_is_repeated_after_the_request_is_destroyed),
		PAIR_TEST(an_unanswered_req_times_out),
		PAIR_TEST(an_unanswered_rep_times_out_and_resets_the_peer),
		PAIR_TEST(sidr_finds_the_qp_although_its_reply_is_lost),
		PAIR_TEST(a_req_for_a_connected_qp_is_stale_and_ends_the_old_connection),
		PAIR_TEST(a_rep_for_a_connected_qp_is_stale),
		PAIR_TEST(timewait_stops_a_late_req_but_not_the_qps_next_connection),
		PAIR_TEST(a_new_process_may_reuse_an_id_that_is_in_timewait),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
