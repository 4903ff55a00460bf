/* What the two sides of a connection tell each other, and what they refuse. */
#include "support/cm_pair.h"

static void every_message_carries_its_padded_private_data(void **state)
{
	pair_request();
	expect_data(&server, "hello", 56);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	expect_data(&client, "welcome", 196);
	assert_int_equal(CM_CALL(&client, confirm, "ready", 5), 0);
	cm_sim_deliver();
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	expect_data(&server, "ready", 224);
	pair_disconnect(&client);
	expect_data(&server, "bye", 220);
	pair_disconnect(&server);
	expect_data(&client, "bye", 224);
}

static void too_much_private_data_is_refused_and_changes_nothing(void **state)
{
	static const char data[256];
	struct vb_conn_params params = { .private_data = data, .private_data_len = 57 };

	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	cm_party_resolve(&client, client_node, server_node, IBV_QPT_RC);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&client, connect, &params), -EINVAL);
	params.private_data_len = 56;
	assert_int_equal(CM_CALL(&client, connect, &params), 0);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&server, reject, 0, data, 149), -EINVAL);
	params.private_data_len = 197;
	assert_int_equal(CM_CALL(&server, accept, &params), -EINVAL);
	params.private_data_len = 196;
	assert_int_equal(CM_CALL(&server, accept, &params), 0);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&client, confirm, data, 225), -EINVAL);
	assert_int_equal(CM_CALL(&client, confirm, data, 224), 0);
	assert_int_equal(CM_CALL(&client, disconnect, data, 221), -EINVAL);
}

static void calls_out_of_turn_are_refused(void **state)
{
	pair_request();
	assert_int_equal(CM_CALL(&client, connect, &offer), -EINVAL);
	assert_int_equal(CM_CALL(&client, confirm, NULL, 0), -EINVAL);
	assert_int_equal(CM_CALL(&client, reject, 0, NULL, 0), -EINVAL);
	assert_int_equal(CM_CALL(&client, disconnect, NULL, 0), -EINVAL);
	assert_int_equal(CM_CALL(&server, disconnect, NULL, 0), -EINVAL);
	assert_int_equal(CM_CALL(&server, notify), -EINVAL);
	assert_int_equal(CM_CALL(&listener, accept, &answer), -EINVAL);
	assert_int_equal(cm_sim.sent, 1);
}

static void the_request_names_both_addresses(void **state)
{
	pair_request();
	assert_int_equal(cm_sim_logged(VB_CM_REQ, 0).service_id, 0x01060000 + CM_SIM_PORT);
	assert_memory_equal(&server.conn->local, &client.conn->remote, sizeof(struct sockaddr_in));
	assert_memory_equal(&server.conn->remote, &client.conn->local, sizeof(struct sockaddr_in));
	assert_int_not_equal(vb_address_port(&client.conn->local), 0);
	assert_int_equal(server.last.peer.ece.vendor_id, 0xabcdef);
	assert_int_equal(server.last.peer.ece.options, 77);
}

static void replies_echo_the_tid(void **state)
{
	pair_establish();
	pair_disconnect(&server);
	pair_disconnect(&client);
	assert_int_equal(cm_sim_logged(VB_CM_REP, 0).tid, cm_sim_logged(VB_CM_REQ, 0).tid);
	assert_int_equal(cm_sim_logged(VB_CM_RTU, 0).tid, cm_sim_logged(VB_CM_REQ, 0).tid);
	assert_int_equal(cm_sim_logged(VB_CM_DREP, 0).tid, cm_sim_logged(VB_CM_DREQ, 0).tid);
	assert_int_not_equal(cm_sim_logged(VB_CM_DREQ, 0).tid, cm_sim_logged(VB_CM_REQ, 0).tid);
}

static struct ibv_qp_attr attributes(struct cm_party *party)
{
	struct ibv_qp_attr attr = { 0 };
	int mask;

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		assert_int_equal(CM_CALL(party, qp_attr, &attr, &mask), 0);
	return attr;
}

static void the_two_qps_get_matching_attributes(void **state)
{
	struct ibv_qp_attr active, passive;

	pair_reply();
	server.conn->options.has_ack_timeout = true;
	server.conn->options.ack_timeout = 9;
	active = attributes(&client);
	passive = attributes(&server);
	assert_int_equal(active.dest_qp_num, SERVER_QPN);
	assert_int_equal(passive.dest_qp_num, CLIENT_QPN);
	assert_int_equal(active.sq_psn, cm_sim_logged(VB_CM_REP, 0).starting_psn);
	assert_int_equal(active.sq_psn, passive.rq_psn);
	assert_int_equal(passive.sq_psn, active.rq_psn);
	assert_int_equal(active.max_rd_atomic, 1);
	assert_int_equal(passive.max_dest_rd_atomic, 1);
	assert_int_equal(active.max_dest_rd_atomic, 0);
	assert_int_equal(active.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
	assert_true(passive.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC);
	assert_int_equal(active.retry_cnt, 5);
	assert_int_equal(passive.retry_cnt, 5);
	assert_int_equal(active.rnr_retry, 4);
	assert_int_equal(passive.rnr_retry, 6);
	assert_int_equal(passive.timeout, 9);
	assert_int_equal(passive.path_mtu, IBV_MTU_4096);
	assert_memory_equal(&active.ah_attr.grh.dgid, &server_node->node->gid, VB_GID_LEN);
	assert_memory_equal(&passive.ah_attr.grh.dgid, &client_node->node->gid, VB_GID_LEN);
	assert_int_equal(client.last.peer.ece.vendor_id, 0x123456);
}

static void a_reply_deeper_than_the_device_is_cut_to_fit(void **state)
{
	const struct vb_conn_params deep = { .responder_resources = 255, .initiator_depth = 255 };
	const struct ibv_device_attr *limits = &client_node->node->port.device.attr;

	pair_request();
	assert_int_equal(CM_CALL(&server, accept, &deep), 0);
	cm_sim_deliver();
	assert_int_equal(attributes(&client).max_rd_atomic, limits->max_qp_init_rd_atom);
	assert_int_equal(attributes(&client).max_dest_rd_atomic, limits->max_qp_rd_atom);
}

static void xrc_joins_an_initiator_to_a_target(void **state)
{
	cm_party_listen(&listener, server_node, IBV_QPT_XRC_RECV);
	pair_ask(&client, IBV_QPT_XRC_SEND);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	assert_int_equal(cm_sim_logged(VB_CM_REP, 0).xrc_qpn, SERVER_QPN);
	assert_int_equal(attributes(&client).dest_qp_num, SERVER_QPN);
}

static void a_service_id_needs_no_addresses(void **state)
{
	cm_party_create(&listener, server_node, IBV_QPT_RC);
	cm_party_create(&second_server, server_node, IBV_QPT_RC);
	cm_party_create(&client, client_node, IBV_QPT_RC);
	listener.conn->service_id = second_server.conn->service_id = 0x1122334455667788;
	assert_int_equal(CM_CALL(&listener, listen), 0);
	assert_int_equal(CM_CALL(&second_server, listen), -EADDRINUSE);
	client.conn->service_id = listener.conn->service_id;
	client.conn->path.sgid = client_node->node->gid;
	client.conn->path.dgid = server_node->node->gid;
	assert_int_equal(CM_CALL(&client, resolve, VB_SECOND), 0);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&client, connect, &offer), 0);
	cm_sim_deliver();
	expect_data(&server, "hello", 92);
	assert_memory_equal(&server.conn->path.dgid, &client_node->node->gid, VB_GID_LEN);
}

static void a_port_with_no_listener_is_no_such_service(void **state)
{
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	pair_ask(&client, IBV_QPT_RC);
	expect_rejection(&client, VB_REJECT_NO_SERVICE, VB_CM_REJ_INVALID_SERVICE_ID);
}

static void every_rejection_has_data(void **state)
{
	pair_request();
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_sim_deliver();
	expect_rejection(&client, VB_REJECT_CONSUMER, VB_CM_REJ_CONSUMER);
	expect_data(&client, "no", 148);
	pair_ask(&second_client, IBV_QPT_RC);
	assert_int_equal(CM_CALL(&second_server, reject, 35, "no", 2), 0);
	cm_sim_deliver();
	expect_rejection(&second_client, VB_REJECT_OTHER, 35);
	expect_data(&second_client, "no", 148);
}

static void the_active_side_may_reject_the_reply(void **state)
{
	pair_reply();
	assert_int_equal(CM_CALL(&client, reject, 0, "no", 2), 0);
	cm_sim_deliver();
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 0).subject, VB_CM_ABOUT_REP);
	expect_rejection(&server, VB_REJECT_CONSUMER, VB_CM_REJ_CONSUMER);
}

static void another_qp_type_or_a_bad_mtu_is_rejected(void **state)
{
	struct vb_cm_message req;

	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	pair_ask(&client, IBV_QPT_UC);
	expect_rejection(&client, VB_REJECT_OTHER, VB_CM_REJ_INVALID_TRANSPORT);
	req = cm_sim_logged(VB_CM_REQ, 0);
	req.transport = VB_CM_TRANSPORT_RC;
	req.mtu = 6;
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 1).reason, VB_CM_REJ_INVALID_MTU);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 0);
}

static void sidr_refusals_stay_distinct(void **state)
{
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	pair_ask(&client, IBV_QPT_UD);
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_party_destroy(&listener);
	pair_ask(&second_client, IBV_QPT_UD);
	expect_rejection(&client, VB_REJECT_CONSUMER, VB_SIDR_REJECTED);
	expect_rejection(&second_client, VB_REJECT_NO_SERVICE, VB_SIDR_UNSUPPORTED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(every_message_carries_its_padded_private_data),
		PAIR_TEST(too_much_private_data_is_refused_and_changes_nothing),
		PAIR_TEST(calls_out_of_turn_are_refused),
		PAIR_TEST(the_request_names_both_addresses),
		PAIR_TEST(replies_echo_the_tid),
		PAIR_TEST(the_two_qps_get_matching_attributes),
		PAIR_TEST(a_reply_deeper_than_the_device_is_cut_to_fit),
		PAIR_TEST(xrc_joins_an_initiator_to_a_target),
		PAIR_TEST(a_service_id_needs_no_addresses),
		PAIR_TEST(a_port_with_no_listener_is_no_such_service),
		PAIR_TEST(every_rejection_has_data),
		PAIR_TEST(the_active_side_may_reject_the_reply),
		PAIR_TEST(another_qp_type_or_a_bad_mtu_is_rejected),
		PAIR_TEST(sidr_refusals_stay_distinct),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
