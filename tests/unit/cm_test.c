/* The connection manager's rules, one at a time. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "support/cm_sim.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define CLIENT_QPN 0x111
#define SERVER_QPN 0x222
#define ONE_RETRY (2 * VB_SECOND)

static struct cm_node *const client_node = &cm_sim.nodes[0];
static struct cm_node *const server_node = &cm_sim.nodes[1];
static struct cm_party listener, client, server, second_client, second_server;

static const struct vb_conn_params offer = { .private_data = "hello",
					     .private_data_len = 5,
					     .qpn = CLIENT_QPN,
					     .responder_resources = 2,
					     .initiator_depth = 3,
					     .retry_count = 5,
					     .rnr_retry_count = 6,
					     .ece = { .vendor_id = 0xabcdef, .options = 77 } };
static const struct vb_conn_params answer = { .private_data = "welcome",
					      .private_data_len = 7,
					      .qpn = SERVER_QPN,
					      .responder_resources = 1,
					      .initiator_depth = 0,
					      .rnr_retry_count = 4,
					      .ece = { .vendor_id = 0x123456, .options = 88 } };

static int start(void **state)
{
	(void)state;
	cm_sim_start(false);
	client = second_client = second_server = (struct cm_party){ 0 };
	server = (struct cm_party){ .next_request = &second_server };
	listener = (struct cm_party){ .next_request = &server };
	return 0;
}

static int stop(void **state)
{
	struct cm_party *parties[] = { &listener, &client, &server, &second_client,
				       &second_server };
	bool at_rest;

	(void)state;
	for (size_t i = 0; i < VB_COUNT(parties); i++)
		cm_party_destroy(parties[i]);
	at_rest = cm_sim_settle() && cm_sim_at_rest();
	cm_sim_stop();
	return at_rest ? 0 : -1;
}

static void ask(struct cm_party *party, enum ibv_qp_type type)
{
	cm_party_resolve(party, client_node, server_node, type);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(party, connect, &offer), 0);
	cm_sim_deliver();
}

static void request(void)
{
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	ask(&client, IBV_QPT_RC);
}

static void reply(void)
{
	request();
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
}

static void establish(void)
{
	reply();
	assert_int_equal(CM_CALL(&client, confirm, "ready", 5), 0);
	cm_sim_deliver();
}

static void disconnect(struct cm_party *party)
{
	assert_int_equal(CM_CALL(party, disconnect, "bye", 3), 0);
	cm_sim_deliver();
}

static void expect_last(const struct cm_party *party, enum vb_conn_event_type type, int status)
{
	assert_int_equal(party->seen[type], 1);
	assert_int_equal(party->last.type, type);
	assert_int_equal(party->last.status, status);
}

static void expect_data(const struct cm_party *party, const char *text, size_t padded_len)
{
	char expected[VB_CM_MAX_PRIVATE_LEN] = { 0 };

	memcpy(expected, text, strlen(text) + 1);
	assert_int_equal(party->last.peer.private_data_len, padded_len);
	assert_memory_equal(party->private_data, expected, padded_len);
}

static void expect_rejection(const struct cm_party *party, enum vb_reject_kind kind, int reason)
{
	expect_last(party, VB_CONN_FAILED, -ECONNREFUSED);
	assert_int_equal(party->last.rejection, kind);
	assert_int_equal(party->last.reason, reason);
	if (kind != VB_REJECT_CONSUMER)
		assert_int_equal(party->last.peer.private_data_len, 0);
}

static void every_message_carries_its_padded_private_data(void **state)
{
	(void)state;
	request();
	expect_data(&server, "hello", 56);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	expect_data(&client, "welcome", 196);
	assert_int_equal(CM_CALL(&client, confirm, "ready", 5), 0);
	cm_sim_deliver();
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	expect_data(&server, "ready", 224);
	disconnect(&client);
	expect_data(&server, "bye", 220);
	disconnect(&server);
	expect_data(&client, "bye", 224);
}

static void too_much_private_data_is_refused_and_changes_nothing(void **state)
{
	static const char data[256];
	struct vb_conn_params params = { .private_data = data, .private_data_len = 57 };

	(void)state;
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
	(void)state;
	request();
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
	(void)state;
	request();
	assert_int_equal(cm_sim_logged(VB_CM_REQ, 0).service_id, 0x01060000 + CM_SIM_PORT);
	assert_memory_equal(&server.conn->local, &client.conn->remote, sizeof(struct sockaddr_in));
	assert_memory_equal(&server.conn->remote, &client.conn->local, sizeof(struct sockaddr_in));
	assert_int_not_equal(vb_address_port(&client.conn->local), 0);
	assert_int_equal(server.last.peer.ece.vendor_id, 0xabcdef);
	assert_int_equal(server.last.peer.ece.options, 77);
}

static void replies_echo_the_tid(void **state)
{
	(void)state;
	establish();
	disconnect(&server);
	disconnect(&client);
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

	(void)state;
	reply();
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

	(void)state;
	request();
	assert_int_equal(CM_CALL(&server, accept, &deep), 0);
	cm_sim_deliver();
	assert_int_equal(attributes(&client).max_rd_atomic, limits->max_qp_init_rd_atom);
	assert_int_equal(attributes(&client).max_dest_rd_atomic, limits->max_qp_rd_atom);
}

static void xrc_joins_an_initiator_to_a_target(void **state)
{
	(void)state;
	cm_party_listen(&listener, server_node, IBV_QPT_XRC_RECV);
	ask(&client, IBV_QPT_XRC_SEND);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	assert_int_equal(cm_sim_logged(VB_CM_REP, 0).xrc_qpn, SERVER_QPN);
	assert_int_equal(attributes(&client).dest_qp_num, SERVER_QPN);
}

static void a_repeated_req_gets_the_same_rep(void **state)
{
	struct vb_cm_message req;

	(void)state;
	reply();
	req = cm_sim_logged(VB_CM_REQ, 0);
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
	assert_memory_equal(cm_sim.log[2], cm_sim.log[1], VB_MAD_LEN);
	assert_int_equal(client.seen[VB_CONN_REPLY], 1);
}

static void slow_programs_are_covered_by_mras(void **state)
{
	(void)state;
	request();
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
	(void)state;
	request();
	assert_true(cm_sim_settle());
	expect_last(&client, VB_CONN_FAILED, -ETIMEDOUT);
	expect_rejection(&server, VB_REJECT_OTHER, VB_CM_REJ_TIMEOUT);
}

static void a_lost_rtu_is_sent_again(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_RTU] = 1;
	establish();
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	cm_sim_run_for(ONE_RETRY);
	assert_int_equal(cm_sim_count(VB_CM_REP), 2);
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	expect_data(&server, "ready", 224);
}

static void notify_stands_in_for_the_rtu(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	establish();
	assert_int_equal(CM_CALL(&server, notify), 0);
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	assert_int_equal(CM_CALL(&server, notify), -EISCONN);
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_ESTABLISHED, 0);
	assert_int_equal(cm_sim_count(VB_CM_REP), 1);
}

static void a_dreq_may_overtake_the_rtu(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	establish();
	disconnect(&client);
	expect_last(&server, VB_CONN_PEER_CLOSING, 0);
	assert_int_equal(server.seen[VB_CONN_ESTABLISHED], 0);
	disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
}

static void the_drep_waits_for_the_program(void **state)
{
	(void)state;
	establish();
	disconnect(&client);
	cm_sim_run_for(3 * ONE_RETRY);
	assert_true(cm_sim_count(VB_CM_DREQ) > 2);
	assert_int_equal(cm_sim_count(VB_CM_DREP), 0);
	expect_last(&server, VB_CONN_PEER_CLOSING, 0);
	disconnect(&server);
	expect_last(&server, VB_CONN_CLOSED, 0);
	expect_last(&client, VB_CONN_CLOSED, 0);
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_TIMEWAIT_EXIT, 0);
	expect_last(&client, VB_CONN_TIMEWAIT_EXIT, 0);
	assert_int_equal(CM_CALL(&client, disconnect, NULL, 0), 0);
}

static void an_unanswered_dreq_times_out(void **state)
{
	(void)state;
	establish();
	disconnect(&client);
	while (!client.seen[VB_CONN_CLOSED])
		cm_sim_run_for(VB_MILLISECOND * 100);
	expect_last(&client, VB_CONN_CLOSED, -ETIMEDOUT);
	assert_int_equal(cm_sim_count(VB_CM_DREQ), 16);
	disconnect(&server);
	expect_last(&server, VB_CONN_CLOSED, 0);
	assert_int_equal(client.seen[VB_CONN_CLOSED], 1);
}

static void crossing_dreqs_close_each_side_once(void **state)
{
	(void)state;
	establish();
	assert_int_equal(CM_CALL(&client, disconnect, NULL, 0), 0);
	disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
	expect_last(&server, VB_CONN_CLOSED, 0);
	assert_int_equal(client.seen[VB_CONN_PEER_CLOSING] + server.seen[VB_CONN_PEER_CLOSING], 0);
}

static void a_dreq_in_timewait_or_for_nobody_is_answered_at_once(void **state)
{
	struct vb_cm_message dreq;

	(void)state;
	establish();
	disconnect(&client);
	disconnect(&server);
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

	(void)state;
	establish();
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
	(void)state;
	establish();
	vb_alloc_fail_after(0);
	disconnect(&client);
	disconnect(&server);
	expect_last(&client, VB_CONN_CLOSED, 0);
	expect_last(&server, VB_CONN_CLOSED, 0);
}

static void a_port_with_no_listener_is_no_such_service(void **state)
{
	(void)state;
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	ask(&client, IBV_QPT_RC);
	expect_rejection(&client, VB_REJECT_NO_SERVICE, VB_CM_REJ_INVALID_SERVICE_ID);
}

static void only_a_consumers_rejection_has_data(void **state)
{
	(void)state;
	request();
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_sim_deliver();
	expect_rejection(&client, VB_REJECT_CONSUMER, VB_CM_REJ_CONSUMER);
	expect_data(&client, "no", 148);
	ask(&second_client, IBV_QPT_RC);
	assert_int_equal(CM_CALL(&second_server, reject, 35, "no", 2), 0);
	cm_sim_deliver();
	expect_rejection(&second_client, VB_REJECT_OTHER, 35);
}

static void a_lost_rej_is_repeated_after_the_request_is_destroyed(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_REJ] = 2;
	request();
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_party_destroy(&server);
	assert_true(cm_sim_settle());
	expect_data(&client, "no", 148);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 1);
}

static void the_active_side_may_reject_the_reply(void **state)
{
	(void)state;
	reply();
	assert_int_equal(CM_CALL(&client, reject, 0, "no", 2), 0);
	cm_sim_deliver();
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 0).subject, VB_CM_ABOUT_REP);
	expect_rejection(&server, VB_REJECT_CONSUMER, VB_CM_REJ_CONSUMER);
}

static void another_qp_type_or_a_bad_mtu_is_rejected(void **state)
{
	struct vb_cm_message req;

	(void)state;
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	ask(&client, IBV_QPT_UC);
	expect_rejection(&client, VB_REJECT_OTHER, VB_CM_REJ_INVALID_TRANSPORT);
	req = cm_sim_logged(VB_CM_REQ, 0);
	req.transport = VB_CM_TRANSPORT_RC;
	req.mtu = 6;
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 1).reason, VB_CM_REJ_INVALID_MTU);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 0);
}

static void a_req_for_a_connected_qp_is_stale_and_ends_the_old_connection(void **state)
{
	(void)state;
	establish();
	ask(&second_client, IBV_QPT_RC);
	expect_rejection(&second_client, VB_REJECT_STALE, VB_CM_REJ_STALE_CONNECTION);
	expect_last(&client, VB_CONN_PEER_CLOSING, 0);
	disconnect(&client);
	expect_last(&server, VB_CONN_CLOSED, -ECONNRESET);
}

static void a_rep_for_a_connected_qp_is_stale(void **state)
{
	struct vb_conn_params other_qp = { .qpn = CLIENT_QPN + 1 };

	(void)state;
	establish();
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

	(void)state;
	establish();
	disconnect(&client);
	cm_party_destroy(&server);
	req = cm_sim_logged(VB_CM_REQ, 0);
	cm_sim_inject(client_node, server_node, &req);
	assert_int_equal(cm_sim_logged(VB_CM_REJ, 0).reason, VB_CM_REJ_STALE_CONNECTION);
	expect_last(&client, VB_CONN_CLOSED, 0);
	ask(&second_client, IBV_QPT_RC);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 2);
}

static void an_unanswered_req_times_out(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_REQ] = UINT_MAX;
	request();
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim_count(VB_CM_REQ), 16);
	expect_last(&client, VB_CONN_FAILED, -ETIMEDOUT);
}

static void an_unanswered_rep_times_out_and_resets_the_peer(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_RTU] = UINT_MAX;
	establish();
	assert_true(cm_sim_settle());
	expect_last(&server, VB_CONN_FAILED, -ETIMEDOUT);
	assert_int_equal(client.seen[VB_CONN_CLOSED], 1);
}

static void a_full_backlog_makes_the_peer_try_again(void **state)
{
	(void)state;
	listener.next_request = NULL;
	request();
	assert_int_equal(cm_sim.sent, 1);
	listener.next_request = &server;
	cm_sim_run_for(ONE_RETRY);
	expect_last(&server, VB_CONN_REQUEST, 0);
}

static void a_refused_request_goes_ahead_of_a_later_one(void **state)
{
	struct vb_cm_message later;

	(void)state;
	listener.next_request = NULL;
	request();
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
	(void)state;
	listener.next_request = NULL;
	request();
	cm_party_destroy(&client);
	cm_sim_deliver();
	listener.next_request = &server;
	ask(&second_client, IBV_QPT_RC);
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
	expect_last(&second_client, VB_CONN_REPLY, 0);
}

static void a_refused_request_is_not_kept_for_the_next_listener(void **state)
{
	(void)state;
	listener.next_request = NULL;
	request();
	cm_party_destroy(&listener);
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	listener.next_request = &server;
	ask(&second_client, IBV_QPT_RC);
	assert_null(second_server.conn);
}

static void a_request_that_finds_no_memory_is_tried_again(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_REQ] = 1;
	request();
	vb_alloc_fail_after(0);
	cm_sim_run_for(ONE_RETRY);
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 0);
	vb_alloc_fail_after(-1);
	cm_sim_run_for(ONE_RETRY);
	expect_last(&server, VB_CONN_REQUEST, 0);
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

	(void)state;
	server.react = reject_and_destroy;
	request();
	req = cm_sim_logged(VB_CM_REQ, 0);
	for (int i = 0; i < 12000; i++) {
		req.local_id++;
		cm_sim_inject(&cm_sim.nodes[2], server_node, &req);
	}
	assert_int_equal(listener.seen[VB_CONN_REQUEST], 12001);
	assert_int_equal(server_node->cm.by_id.count, 8192);
	assert_int_equal(server_node->cm.ledger->used, 1);
}

static void disconnect_client(void)
{
	establish();
	disconnect(&client);
}

static const struct ending {
	void (*reach)(void);
	struct cm_party *leaver, *survivor;
	enum vb_conn_event_type seen;
	int reason;
} endings[] = {
	{ request, &client, &server, VB_CONN_FAILED, VB_CM_REJ_TIMEOUT },
	{ request, &server, &client, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ reply, &client, &server, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ reply, &server, &client, VB_CONN_FAILED, VB_CM_REJ_CONSUMER },
	{ establish, &client, &server, VB_CONN_PEER_CLOSING, 0 },
	{ establish, &server, &client, VB_CONN_PEER_CLOSING, 0 },
	{ disconnect_client, &server, &client, VB_CONN_CLOSED, 0 },
};

static void destroying_says_one_goodbye_at_any_stage(void **state)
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
		assert_int_equal(stop(state), 0);
		start(state);
	}
}

static void the_ledger_holds_the_same_goodbye(void **state)
{
	for (const struct ending *ending = endings; ending < endings + VB_COUNT(endings);
	     ending++) {
		const struct cm_node *node = ending->leaver == &client ? client_node : server_node;
		struct vb_cm_message goodbye;
		uint8_t mad[VB_MAD_LEN];

		ending->reach();
		assert_true(vb_cm_goodbye(&goodbye, &node->cm.ledger->records[0]));
		vb_cm_encode(&goodbye, mad);
		cm_sim_clear_log();
		cm_party_destroy(ending->leaver);
		assert_memory_equal(cm_sim.log[0], mad, VB_MAD_LEN);
		assert_int_not_equal(cm_sim.ledger_state, VB_CM_IDLE); /* had it been killed then */
		assert_false(vb_cm_goodbye(&goodbye, &node->cm.ledger->records[0]));
		assert_int_equal(stop(state), 0);
		start(state);
	}
}

static void destroying_cancels_a_dreq(void **state)
{
	(void)state;
	disconnect_client();
	cm_party_destroy(&client);
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim_count(VB_CM_DREQ), 1);
}

static void a_forked_child_says_nothing(void **state)
{
	(void)state;
	establish();
	cm_sim_clear_log();
	vb_cm_disown(&server_node->cm);
	assert_int_equal(CM_CALL(&server, disconnect, NULL, 0), -EINVAL);
	cm_party_destroy(&server);
	assert_true(cm_sim_settle());
	assert_int_equal(cm_sim.sent, 0);
	cm_party_listen(&second_server, server_node, IBV_QPT_RC);
}

static void a_service_id_needs_no_addresses(void **state)
{
	(void)state;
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

static void sidr_finds_the_qp_although_its_reply_is_lost(void **state)
{
	(void)state;
	cm_sim.lose_kind[VB_CM_SIDR_REP] = 1;
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	ask(&client, IBV_QPT_UD);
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

static void sidr_refusals_stay_distinct(void **state)
{
	(void)state;
	cm_party_listen(&listener, server_node, IBV_QPT_UD);
	ask(&client, IBV_QPT_UD);
	assert_int_equal(CM_CALL(&server, reject, 0, "no", 2), 0);
	cm_party_destroy(&listener);
	ask(&second_client, IBV_QPT_UD);
	expect_rejection(&client, VB_REJECT_CONSUMER, VB_SIDR_REJECTED);
	expect_rejection(&second_client, VB_REJECT_NO_SERVICE, VB_SIDR_UNSUPPORTED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_message_carries_its_padded_private_data),
		TEST(too_much_private_data_is_refused_and_changes_nothing),
		TEST(calls_out_of_turn_are_refused),
		TEST(the_request_names_both_addresses),
		TEST(replies_echo_the_tid),
		TEST(the_two_qps_get_matching_attributes),
		TEST(a_reply_deeper_than_the_device_is_cut_to_fit),
		TEST(xrc_joins_an_initiator_to_a_target),
		TEST(a_repeated_req_gets_the_same_rep),
		TEST(slow_programs_are_covered_by_mras),
		TEST(mras_cannot_hold_a_connect_for_ever),
		TEST(a_lost_rtu_is_sent_again),
		TEST(notify_stands_in_for_the_rtu),
		TEST(a_dreq_may_overtake_the_rtu),
		TEST(the_drep_waits_for_the_program),
		TEST(an_unanswered_dreq_times_out),
		TEST(crossing_dreqs_close_each_side_once),
		TEST(a_dreq_in_timewait_or_for_nobody_is_answered_at_once),
		TEST(a_dreq_from_a_stranger_or_for_another_qp_closes_nothing),
		TEST(disconnecting_allocates_nothing),
		TEST(a_port_with_no_listener_is_no_such_service),
		TEST(only_a_consumers_rejection_has_data),
		TEST(a_lost_rej_is_repeated_after_the_request_is_destroyed),
		TEST(the_active_side_may_reject_the_reply),
		TEST(another_qp_type_or_a_bad_mtu_is_rejected),
		TEST(a_req_for_a_connected_qp_is_stale_and_ends_the_old_connection),
		TEST(a_rep_for_a_connected_qp_is_stale),
		TEST(timewait_stops_a_late_req_but_not_the_qps_next_connection),
		TEST(an_unanswered_req_times_out),
		TEST(an_unanswered_rep_times_out_and_resets_the_peer),
		TEST(a_full_backlog_makes_the_peer_try_again),
		TEST(a_refused_request_goes_ahead_of_a_later_one),
		TEST(a_refused_request_that_is_withdrawn_stays_away),
		TEST(a_refused_request_is_not_kept_for_the_next_listener),
		TEST(a_request_that_finds_no_memory_is_tried_again),
		TEST(a_flood_of_rejected_requests_uses_bounded_memory),
		TEST(destroying_says_one_goodbye_at_any_stage),
		TEST(the_ledger_holds_the_same_goodbye),
		TEST(destroying_cancels_a_dreq),
		TEST(a_forked_child_says_nothing),
		TEST(a_service_id_needs_no_addresses),
		TEST(sidr_finds_the_qp_although_its_reply_is_lost),
		TEST(sidr_refusals_stay_distinct),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
