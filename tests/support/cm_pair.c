#include "support/cm_pair.h"

#include <string.h>

struct cm_node *const client_node = &cm_sim.nodes[0];
struct cm_node *const server_node = &cm_sim.nodes[1];
struct cm_party listener, client, server, second_client, second_server;

const struct vb_conn_params offer = { .private_data = "hello",
				      .private_data_len = 5,
				      .qpn = CLIENT_QPN,
				      .responder_resources = 2,
				      .initiator_depth = 3,
				      .retry_count = 5,
				      .rnr_retry_count = 6,
				      .ece = { .vendor_id = 0xabcdef, .options = 77 } };
const struct vb_conn_params answer = { .private_data = "welcome",
				       .private_data_len = 7,
				       .qpn = SERVER_QPN,
				       .responder_resources = 1,
				       .initiator_depth = 0,
				       .rnr_retry_count = 4,
				       .ece = { .vendor_id = 0x123456, .options = 88 } };

int pair_start(void **state)
{
	cm_sim_start(false);
	client = second_client = second_server = (struct cm_party){ 0 };
	server = (struct cm_party){ .next_request = &second_server };
	listener = (struct cm_party){ .next_request = &server };
	return 0;
}

int pair_stop(void **state)
{
	struct cm_party *parties[] = { &listener, &client, &server, &second_client,
				       &second_server };
	bool at_rest;

	for (size_t i = 0; i < VB_COUNT(parties); i++)
		cm_party_destroy(parties[i]);
	at_rest = cm_sim_settle() && cm_sim_at_rest();
	cm_sim_stop();
	return at_rest ? 0 : -1;
}

void pair_ask(struct cm_party *party, enum ibv_qp_type type)
{
	cm_party_resolve(party, client_node, server_node, type);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(party, connect, &offer), 0);
	cm_sim_deliver();
}

void pair_request(void)
{
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	pair_ask(&client, IBV_QPT_RC);
}

void pair_reply(void)
{
	pair_request();
	assert_int_equal(CM_CALL(&server, accept, &answer), 0);
	cm_sim_deliver();
}

void pair_establish(void)
{
	pair_reply();
	assert_int_equal(CM_CALL(&client, confirm, "ready", 5), 0);
	cm_sim_deliver();
}

void pair_disconnect(struct cm_party *party)
{
	assert_int_equal(CM_CALL(party, disconnect, "bye", 3), 0);
	cm_sim_deliver();
}

void expect_last(const struct cm_party *party, enum vb_conn_event_type type, int status)
{
	assert_int_equal(party->seen[type], 1);
	assert_int_equal(party->last.type, type);
	assert_int_equal(party->last.status, status);
}

void expect_data(const struct cm_party *party, const char *text, size_t padded_len)
{
	char expected[VB_CM_MAX_PRIVATE_LEN] = { 0 };

	memcpy(expected, text, strlen(text) + 1);
	assert_int_equal(party->last.peer.private_data_len, padded_len);
	assert_memory_equal(party->private_data, expected, padded_len);
}

void expect_rejection(const struct cm_party *party, enum vb_reject_kind kind, int reason)
{
	expect_last(party, VB_CONN_FAILED, -ECONNREFUSED);
	assert_int_equal(party->last.rejection, kind);
	assert_int_equal(party->last.reason, reason);
}
