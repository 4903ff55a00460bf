/* iWARP calls that are refused, slow or abandoned, and listeners under strain. */
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "support/mpa_peer.h"

static struct side *const client = &rig.client;
static struct side *const server = &rig.server;

static void refusals_are_told_apart(void **state)
{
	struct vb_conn_params params = side_params(client);
	union vb_address address = rig.listener.conn->local;

	side_dial(client, &address, &params);
	side_take_request(server);
	assert_int_equal(CALL(server, reject, 0, "no", 2), 0);

	struct vb_conn_event event = side_expect(client, VB_CONN_FAILED, -ECONNREFUSED);

	assert_true(event.rejection == VB_REJECT_CONSUMER && event.peer.private_data_len == 2);
	assert_memory_equal(client->private_data, "no", 2);
	side_expect_no_event(server);
	side_destroy(server);
	side_destroy(client);

	/* The QP is still good for another try. */
	side_dial(client, &address, &params);
	side_take_request(server);
	side_destroy(server);
	assert_int_equal(side_expect(client, VB_CONN_FAILED, -ECONNREFUSED).rejection,
			 VB_REJECT_CONSUMER);
	side_destroy(client);

	side_destroy(&rig.listener);
	side_dial(client, &address, &params);
	assert_int_equal(side_expect(client, VB_CONN_FAILED, -ECONNREFUSED).rejection,
			 VB_REJECT_NO_SERVICE);
}

static void strangers_are_turned_away(void **state)
{
	static const char greetings[][21] = {
		"GET / HTTP/1.1\r\n\r\n",   "MPA ID Rep Frame\0\1\0\0",	 "MPA ID Req Frame\0\3\0\0",
		"MPA ID Req Frame\0\1\2\1", "MPA ID Req Frame\20\2\0\0",
	};

	for (size_t i = 0; i < VB_COUNT(greetings); i++) {
		peer.fd = peer_socket();
		peer_write(greetings[i], 20);
		peer_expect_end(ECONNRESET);
		peer_close();
	}
	side_expect_no_event(&rig.listener);
	peer_be_called();
	peer_write("HTTP/1.1 400", 12);
	side_expect(client, VB_CONN_FAILED, -EPROTO);
}

static void a_request_may_trickle_in(void **state)
{
	static const char request[] = "MPA ID Req Frame\0\1\0\2hi";

	peer.fd = peer_socket();
	for (size_t i = 0; i < 22; i++) {
		side_expect_no_event(&rig.listener);
		peer_write(request + i, 1);
	}
	assert_int_equal(side_take_request(server).peer.private_data_len, 2);
}

static void data_waits_until_the_qp_is_ready(void **state)
{
	peer = (struct mpa_peer){ .fd = peer_socket() };
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1, .crc = true });
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), "early", 5);
	side_take_request(server);
	rig_wait(VB_SECOND);
	side_post_recv(server, side_sge(server, 0, 8));
	side_accept(server);
	assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, 5);
}

static void every_wait_ends(void **state)
{
	peer.fd = peer_socket();
	peer_write("MPA", 3);
	rig_wait(11 * VB_SECOND);
	peer_expect_end(ECONNRESET);

	peer_restart(NULL, NULL);
	peer_be_called();
	rig_wait(59 * VB_SECOND);
	side_expect_no_event(client);
	rig_wait(2 * VB_SECOND);
	side_expect(client, VB_CONN_FAILED, -ETIMEDOUT);

	peer_restart(NULL, NULL);
	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	side_take_request(server);
	rig_wait(121 * VB_SECOND);
	side_expect(server, VB_CONN_FAILED, -ETIMEDOUT);

	peer_restart(NULL, NULL);
	peer_call(peer_frame(false));
	rig_wait(31 * VB_SECOND);
	side_expect(server, VB_CONN_FAILED, -ETIMEDOUT);
	assert_int_equal(side_state(server), IBV_QPS_ERR);
}

static void either_side_can_give_up_halfway(void **state)
{
	struct vb_conn_params params = side_params(client);

	side_dial(client, &rig.listener.conn->local, &params);
	side_take_request(server);
	assert_int_equal(ibv_destroy_qp(client->qp), 0);
	side_expect(client, VB_CONN_FAILED, -ECONNABORTED);
	side_expect(server, VB_CONN_FAILED, -ECONNRESET);
	params = side_params(server);
	assert_int_equal(CALL(server, accept, &params), -EINVAL);

	peer_restart(NULL, NULL);
	peer_be_called();
	peer_close();
	side_expect(client, VB_CONN_FAILED, -ECONNRESET);

	peer_restart(NULL, NULL);
	peer_call(peer_frame(false));
	peer_close();
	side_expect(server, VB_CONN_FAILED, -ECONNRESET);
}

static void a_port_has_one_owner_and_no_time_wait(void **state)
{
	union vb_address address = rig.listener.conn->local;
	struct vb_connector *connector = rig.device->connector;
	struct side first = { 0 }, second = { 0 };

	LOCKED(connector->ops->create(connector, VB_SPACE_TCP, IBV_QPT_RC, &first.conn));
	assert_int_equal(CALL(&first, bind, &address), -EADDRINUSE);
	side_open(&second);
	assert_int_equal(CALL(&first, bind, &second.conn->local), -EADDRINUSE);
	side_destroy(&second);

	rig_connect();
	side_destroy(server);
	side_expect(client, VB_CONN_PEER_CLOSING, 0);
	side_destroy(client);
	side_destroy(&rig.listener);
	rig_settle();
	assert_int_equal(CALL(&first, bind, &address), 0);
	assert_int_equal(CALL(&first, listen), 0);
	side_destroy(&first);
}

/* Returns the client's port, which is left in TCP's timewait. */
static uint16_t connect_and_close(void)
{
	uint16_t port;

	rig_connect();
	port = vb_address_port(&server->conn->remote);
	assert_int_equal(vb_address_port(&client->conn->local), port);
	side_destroy(client);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	side_destroy(server);
	rig_settle();
	side_modify(client, IBV_QPS_RESET);
	side_modify(server, IBV_QPS_RESET);
	return port;
}

static void a_busy_client_does_not_use_up_the_hosts_ports(void **state)
{
	static bool seen[UINT16_MAX + 1];
	int ports = 0;

	for (int i = 0; i < 600; i++) {
		uint16_t port = connect_and_close();

		ports += !seen[port];
		seen[port] = true;
	}
	assert_in_range(ports, 256, 300);
}

static void a_spent_port_that_cannot_connect_is_replaced(void **state)
{
	const union vb_address *listener = &rig.listener.conn->local;
	union vb_address taken = *listener;
	int squatter = socket(AF_INET, SOCK_STREAM, 0);

	vb_address_set_port(&taken, connect_and_close());
	for (int i = 1; i < 256; i++)
		connect_and_close();
	setsockopt(squatter, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	assert_int_equal(bind(squatter, &taken.any, sizeof(taken.v4)), 0);
	assert_int_equal(connect(squatter, &listener->any, sizeof(listener->v4)), 0);
	assert_int_not_equal(connect_and_close(), vb_address_port(&taken));
	close(squatter);
}

static void a_thousand_silent_callers_starve_nobody(void **state)
{
	static int callers[1000];
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	for (int stalled = 0; stalled < 2; stalled++) {
		rig_restart(NULL, NULL);

		int before = open_descriptors() + (int)VB_COUNT(callers);

		for (size_t i = 0; i < VB_COUNT(callers); i++) {
			callers[i] = peer_socket();
			assert_int_equal(write(callers[i], "MPA", stalled ? 3 : 0),
					 stalled ? 3 : 0);
			LOCKED(vb_loop_progress(vb_thread.held));
		}
		rig_connect();
		assert_in_range(open_descriptors(), before, before + 2 + 128);
		for (size_t i = 0; i < VB_COUNT(callers); i++)
			close(callers[i]);
	}
}

static void a_rejected_caller_costs_nothing_while_it_stays(void **state)
{
	int before = open_descriptors();

	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	peer_write("early", 5);
	side_take_request(server);
	side_destroy(server);
	assert_int_equal(open_descriptors(), before + 1);
	assert_true(peer_read_frame(true).reject);
	peer_expect_end(0);
}

static void a_listener_outlasts_a_shortage(void **state)
{
	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	vb_alloc_fail_after(0);
	side_expect_no_event(&rig.listener);
	vb_alloc_fail_after(-1);
	rig_wait(VB_SECOND);
	side_take_request(server);

	struct vb_conn_params params = side_params(server);

	for (long successes = 0; successes < 2; successes++) {
		vb_alloc_fail_after(successes);
		assert_int_equal(CALL(server, accept, &params), -ENOMEM);
	}
	vb_alloc_fail_after(-1);
	side_accept(server);
	assert_false(peer_read_frame(true).reject);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(refusals_are_told_apart),
		PEER_TEST(strangers_are_turned_away),
		PEER_TEST(a_request_may_trickle_in),
		PEER_TEST(data_waits_until_the_qp_is_ready),
		PEER_TEST(every_wait_ends),
		PEER_TEST(either_side_can_give_up_halfway),
		PEER_TEST(a_port_has_one_owner_and_no_time_wait),
		PEER_TEST(a_busy_client_does_not_use_up_the_hosts_ports),
		PEER_TEST(a_spent_port_that_cannot_connect_is_replaced),
		PEER_TEST(a_thousand_silent_callers_starve_nobody),
		PEER_TEST(a_rejected_caller_costs_nothing_while_it_stays),
		PEER_TEST(a_listener_outlasts_a_shortage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
