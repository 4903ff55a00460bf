/* Path lookups and multicast joins on InfiniBand, against a scripted administrator. */
#include "support/administrator.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct cm_node *const client_node = &cm_sim.nodes[0];
static struct cm_node *const server_node = &cm_sim.nodes[1];
static struct cm_party listener, client, server;

static int start(void **state)
{
	(void)state;
	cm_sim_start(true);
	client = server = (struct cm_party){ 0 };
	listener = (struct cm_party){ .next_request = &server };
	return administrator_start();
}

static int shut_down(void **state)
{
	(void)state;
	cm_party_destroy(&listener);
	cm_party_destroy(&client);
	cm_party_destroy(&server);
	vb_mad_unregister(&administrator.agent);
	cm_sim_stop();
	return client_node->memberships ? -1 : 0;
}

static int resolve(void)
{
	cm_party_resolve(&client, client_node, server_node, IBV_QPT_RC);
	assert_int_equal(client.seen[VB_CONN_RESOLVED], 0);
	assert_true(cm_sim_settle());
	assert_int_equal(client.seen[VB_CONN_RESOLVED], 1);
	return client.last.status;
}

static void expect_path(struct cm_party *party, uint16_t dlid)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	assert_int_equal(CM_CALL(party, qp_attr, &attr, &mask), 0);
	assert_int_equal(attr.ah_attr.dlid, dlid);
	assert_int_equal(attr.ah_attr.sl, 5);
	assert_int_equal(attr.ah_attr.static_rate, IBV_RATE_56_GBPS);
	assert_false(attr.ah_attr.is_global);
	assert_int_equal(attr.path_mtu, IBV_MTU_512);
}

static void both_qps_take_the_administrators_path(void **state)
{
	const struct vb_conn_params params = { .qpn = 2 };

	(void)state;
	cm_sim.lose_positions = 1 << 0 | 1 << 2;
	cm_party_listen(&listener, server_node, IBV_QPT_RC);
	assert_int_equal(resolve(), 0);
	assert_int_equal(administrator.path.service_id, 0x01060000 + CM_SIM_PORT);
	assert_true(administrator.path.reversible);
	assert_int_equal(CM_CALL(&client, connect, &params), 0);
	cm_sim_deliver();
	assert_int_equal(CM_CALL(&server, accept, &params), 0);
	cm_sim_deliver();
	expect_path(&client, 2);
	expect_path(&server, 1);
}

static void no_record_is_no_path_and_may_be_asked_again(void **state)
{
	(void)state;
	administrator.status = VB_SA_STATUS_NO_RECORDS;
	assert_int_equal(resolve(), -EHOSTUNREACH);
	assert_int_equal(CM_CALL(&client, connect, &(struct vb_conn_params){ 0 }), -EINVAL);
	administrator.status = 0;
	assert_int_equal(CM_CALL(&client, resolve, VB_SECOND), 0);
	cm_sim_deliver();
	assert_int_equal(client.last.status, 0);
}

static void a_silent_administrator_is_a_timeout(void **state)
{
	(void)state;
	administrator.silent = true;
	assert_int_equal(resolve(), -ETIMEDOUT);
	assert_int_equal(administrator.asked, 4);
}

static void a_port_that_is_not_active_has_no_path(void **state)
{
	(void)state;
	client_node->node->port.device.port.attr.state = IBV_PORT_INIT;
	assert_int_equal(resolve(), -EHOSTUNREACH);
	assert_int_equal(cm_sim.sent, 0);
}

static void destroying_cancels_the_lookup(void **state)
{
	(void)state;
	cm_party_resolve(&client, client_node, server_node, IBV_QPT_RC);
	cm_party_destroy(&client);
	assert_true(cm_sim_settle());
	assert_int_equal(administrator.asked, 1);
	assert_int_equal(client.seen[VB_CONN_RESOLVED], 0);
}

static void join(bool send_only)
{
	union vb_address group = { .v4 = { AF_INET, .sin_addr.s_addr = inet_addr("239.1.2.3") } };

	cm_party_create(&client, client_node, IBV_QPT_UD);
	assert_int_equal(CM_CALL(&client, join, &group, send_only, &client), 0);
}

static void a_join_maps_the_address_and_takes_the_groups_lid(void **state)
{
	static const uint8_t mgid[] = { 0xff, 0x12, 0x40, 0x01, 0xff, 0xff, [12] = 0x0f, 1, 2, 3 };

	(void)state;
	join(false);
	cm_sim_deliver();
	assert_memory_equal(administrator.member.mgid, mgid, sizeof(mgid));
	assert_int_equal(administrator.member.join_state, VB_JOIN_FULL);
	assert_int_equal(client.last.type, VB_CONN_JOINED);
	assert_int_equal(client.last.status, 0);
	assert_ptr_equal(client.last.group, &client);
	assert_int_equal(client.last.address.dlid, 0xc007);
	assert_int_equal(client.last.address.sl, 3);
	assert_true(client.last.address.is_global);
	assert_int_equal(client.last.peer.qkey, 0x01234567);
	assert_int_equal(client_node->memberships, 1);
}

static void a_refused_join_is_an_error(void **state)
{
	(void)state;
	administrator.status = VB_SA_STATUS_INVALID_REQUEST;
	join(true);
	cm_sim_deliver();
	assert_int_equal(administrator.member.join_state, VB_JOIN_SEND_ONLY_FULL);
	assert_int_equal(client.last.status, -EINVAL);
}

static void leaving_cancels_a_join(void **state)
{
	(void)state;
	join(false);
	CM_CALL(&client, leave, &client);
	assert_true(cm_sim_settle());
	assert_int_equal(client.seen[VB_CONN_JOINED], 0);
}

static void a_new_subnet_manager_ends_memberships(void **state)
{
	(void)state;
	join(false);
	cm_sim_deliver();
	vb_port_changed(&client_node->node->port.device, IBV_EVENT_CLIENT_REREGISTER);
	cm_sim_deliver();
	assert_int_equal(client.last.status, -ENETRESET);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, shut_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(both_qps_take_the_administrators_path),
		TEST(no_record_is_no_path_and_may_be_asked_again),
		TEST(a_silent_administrator_is_a_timeout),
		TEST(a_port_that_is_not_active_has_no_path),
		TEST(destroying_cancels_the_lookup),
		TEST(a_join_maps_the_address_and_takes_the_groups_lid),
		TEST(a_refused_join_is_an_error),
		TEST(leaving_cancels_a_join),
		TEST(a_new_subnet_manager_ends_memberships),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
