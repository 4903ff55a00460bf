/* Native endpoints on the simulator, which loses the messages that a real network seldom does. */
#include "base/alloc.h"
#include "base/lock.h"
#include "native/support/peer.h"
#include "support/cm_sim.h"

#define SERVICE_ID 0x10000000000000aaULL
#define ALWAYS 1000000

/* Each node has a context of its own. */
static struct peers near, far;
static struct peer *const client = &near.client, *const server = &far.server;

static void run_for(uint64_t duration)
{
	sim_run_for(cm_sim.sim, duration);
}

static void deliver(void)
{
	run_for(VB_MILLISECOND);
}

static void settle(void)
{
	assert_true(sim_settle(cm_sim.sim, 3600 * VB_SECOND));
}

static int status_of(struct peer *peer)
{
	return verbatim_request_test(&peer->request);
}

static void open_node(struct peers *peers, struct peer *peer, int node)
{
	peers->context = cm_sim.nodes[node].node->context;
	peers->pd = ibv_alloc_pd(peers->context);
	peer_create(peers, peer, IBV_QPT_RC);
}

static int listening(void **state)
{
	cm_sim_start(false);
	vb_unlock();
	open_node(&near, client, 0);
	open_node(&far, server, 1);
	assert_ok(verbatim_endpoint_create(far.context, IBV_QPT_RC, &far.listener));
	assert_ok(verbatim_bind_service(far.listener, SERVICE_ID));
	assert_ok(verbatim_listen(far.listener, 0));
	return 0;
}

static int teardown(void **state)
{
	peer_destroy(client);
	peer_destroy(server);
	verbatim_endpoint_destroy(far.listener);
	settle();
	vb_lock();
	assert_true(cm_sim_at_rest());
	cm_sim_stop();
	return 0;
}

static int start_connect(void)
{
	return verbatim_connect_service(client->endpoint, &cm_sim.nodes[1].node->gid, SERVICE_ID,
					&client->params, &client->request);
}

static void request_and_accept(void)
{
	assert_ok(start_connect());
	assert_ok(verbatim_get_request(far.listener, server->endpoint, &server->request));
	deliver();
	assert_ok(status_of(server));
	assert_ok(verbatim_accept(server->endpoint, &server->params, &server->request));
	deliver();
}

static int connected(void **state)
{
	listening(state);
	request_and_accept();
	assert_ok(status_of(client));
	assert_ok(status_of(server));
	return 0;
}

static void start_disconnect(struct peer *peer)
{
	assert_ok(verbatim_disconnect(peer->endpoint, peer->qp->qp_num, &peer->request));
}

static void assert_qps_work(void)
{
	struct peer *sides[] = { client, server };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE };
	struct ibv_wc wc;

	for (int i = 0; i < 2; i++) {
		assert_int_equal(ibv_post_send(sides[i]->qp, &wr, &bad), 0);
		run_for(10 * VB_MILLISECOND);
		assert_int_equal(ibv_poll_cq(sides[i]->cq, 1, &wc), 1);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
}

static void a_lost_dreq_times_out_and_still_flushes(void **state)
{
	cm_sim.lose_kind[VB_CM_DREQ] = ALWAYS;
	start_disconnect(client);
	while (cm_sim_count(VB_CM_DREQ) < 3)
		assert_true(sim_step(cm_sim.sim));
	assert_status(status_of(client), VERBATIM_PENDING);
	assert_qps_work();
	settle();
	assert_status(status_of(client), VERBATIM_TIMED_OUT);
	assert_state(client->endpoint, VERBATIM_STATE_CLOSED);
	peer_assert_flushed(client, PEER_RECEIVES);
	assert_state(server->endpoint, VERBATIM_STATE_CONNECTED);
}

static void a_lost_drep_is_made_good(void **state)
{
	cm_sim.lose_kind[VB_CM_DREP] = 1;
	start_disconnect(client);
	deliver();
	start_disconnect(server);
	deliver();
	assert_ok(status_of(server));
	peer_assert_flushed(server, PEER_RECEIVES);
	assert_status(status_of(client), VERBATIM_PENDING);
	assert_int_equal(peer_qp_attr(client).qp_state, IBV_QPS_RTS);
	settle();
	assert_ok(status_of(client));
	peer_assert_flushed(client, PEER_RECEIVES);
}

static void the_drep_waits_for_the_program_even_if_the_peer_does_not(void **state)
{
	assert_ok(verbatim_notify_disconnect(server->endpoint, &server->request));
	start_disconnect(client);
	deliver();
	assert_ok(status_of(server));
	assert_qps_work();
	settle();
	assert_int_equal(cm_sim_count(VB_CM_DREP), 0);
	assert_status(status_of(client), VERBATIM_TIMED_OUT);
	assert_state(server->endpoint, VERBATIM_STATE_PEER_CLOSING);
	assert_int_equal(peer_qp_attr(server).qp_state, IBV_QPS_RTS);

	start_disconnect(server);
	assert_ok(status_of(server));
	assert_int_equal(cm_sim_count(VB_CM_DREP), 1);
	peer_assert_flushed(server, PEER_RECEIVES);
}

static void a_crossing_dreq_stands_in_for_the_drep(void **state)
{
	cm_sim.lose_kind[VB_CM_DREP] = ALWAYS;
	start_disconnect(client);
	start_disconnect(server);
	deliver();
	assert_ok(status_of(client));
	assert_ok(status_of(server));
	peer_assert_flushed(client, PEER_RECEIVES);
	peer_assert_flushed(server, PEER_RECEIVES);
}

static void disconnect_and_lose_the_qp(void)
{
	start_disconnect(client);
	assert_int_equal(ibv_destroy_qp(client->qp), 0);
	client->qp = NULL;
}

static void a_qp_that_vanishes_is_reported(void **state)
{
	disconnect_and_lose_the_qp();
	start_disconnect(server);
	deliver();
	assert_status(status_of(client), VERBATIM_UNKNOWN_QP);
}

static void the_first_failure_is_the_one_reported(void **state)
{
	disconnect_and_lose_the_qp();
	settle();
	assert_status(status_of(client), VERBATIM_TIMED_OUT);
}

static void disconnecting_needs_no_memory(void **state)
{
	struct verbatim_request notified = { 0 };

	vb_alloc_fail_after(0);
	cm_sim.lose_kind[VB_CM_DREQ] = 1;
	assert_ok(verbatim_notify_disconnect(server->endpoint, &notified));
	start_disconnect(client);
	while (verbatim_request_test(&notified) == VERBATIM_PENDING)
		assert_true(sim_step(cm_sim.sim));
	start_disconnect(server);
	deliver();
	assert_ok(status_of(client));
	assert_ok(status_of(server));
	peer_assert_flushed(client, PEER_RECEIVES);
	peer_assert_flushed(server, PEER_RECEIVES);
}

static void an_unanswered_connect_times_out(void **state)
{
	cm_sim.lose_kind[VB_CM_REQ] = ALWAYS;
	assert_ok(start_connect());
	settle();
	assert_status(status_of(client), VERBATIM_TIMED_OUT);
	peer_assert_flushed(client, PEER_RECEIVES);
}

static void an_unknown_gid_has_no_path(void **state)
{
	union ibv_gid nowhere = cm_sim.nodes[1].node->gid;

	nowhere.raw[15] = 99;
	assert_ok(verbatim_connect_service(client->endpoint, &nowhere, SERVICE_ID, &client->params,
					   &client->request));
	deliver();
	assert_status(status_of(client), VERBATIM_NO_PATH);
}

static void a_dreq_that_overtakes_the_rtu_finishes_the_accept(void **state)
{
	cm_sim.lose_kind[VB_CM_RTU] = ALWAYS;
	request_and_accept();
	assert_ok(status_of(client));
	assert_status(status_of(server), VERBATIM_PENDING);
	start_disconnect(client);
	deliver();
	assert_ok(status_of(server));
	assert_state(server->endpoint, VERBATIM_STATE_PEER_CLOSING);
	start_disconnect(server);
	deliver();
	assert_ok(status_of(client));
}

static void a_request_whose_peer_gave_up_is_passed_over(void **state)
{
	assert_ok(start_connect());
	deliver();
	verbatim_cancel(client->endpoint);
	deliver();
	assert_ok(verbatim_get_request(far.listener, server->endpoint, &server->request));
	settle();
	assert_status(status_of(server), VERBATIM_PENDING);
}

static void a_request_whose_peer_gave_up_leaves_the_backlog(void **state)
{
	verbatim_endpoint_reset(far.listener);
	assert_ok(verbatim_bind_service(far.listener, SERVICE_ID));
	assert_ok(verbatim_listen(far.listener, 1));
	assert_ok(start_connect());
	deliver();
	peer_destroy(client);
	peer_create(&near, client, IBV_QPT_RC);
	assert_ok(start_connect());
	deliver();
	assert_ok(verbatim_get_request(far.listener, server->endpoint, &server->request));
	assert_ok(status_of(server));
}

/* Returns whether both ends came up. Either way, nothing may be left pending. */
static bool try_to_connect(void)
{
	if (start_connect())
		return false;
	assert_ok(verbatim_get_request(far.listener, server->endpoint, &server->request));
	deliver();
	if (status_of(server) ||
	    verbatim_accept(server->endpoint, &server->params, &server->request))
		verbatim_endpoint_reset(server->endpoint);
	settle();
	verbatim_cancel(far.listener);
	assert_int_not_equal(status_of(client), VERBATIM_PENDING);
	assert_int_not_equal(status_of(server), VERBATIM_PENDING);
	return !status_of(client) && !status_of(server);
}

static void each_allocation_of_a_connect_may_fail(void **state)
{
	long allowed = 0;

	for (bool done = false; !done; allowed++) {
		listening(state);
		vb_alloc_fail_after(allowed);
		done = try_to_connect();
		vb_alloc_fail_after(-1);
		teardown(state);
	}
	assert_true(allowed > 2);
}

/* Whichever two messages are lost, from the REQ to the DREP, both ends close in good order. */
static void any_two_losses_are_survived(void **state)
{
	for (int pair = 0; pair < 8 * 8; pair++) {
		listening(state);
		cm_sim.lose_positions = 1U << pair / 8 | 1U << pair % 8;
		assert_ok(start_connect());
		assert_ok(verbatim_get_request(far.listener, server->endpoint, &server->request));
		while (status_of(server) == VERBATIM_PENDING)
			assert_true(sim_step(cm_sim.sim));
		assert_ok(verbatim_accept(server->endpoint, &server->params, &server->request));
		settle();
		assert_ok(status_of(client));
		assert_ok(status_of(server));
		start_disconnect(client);
		deliver();
		start_disconnect(server);
		settle();
		assert_ok(status_of(client));
		assert_ok(status_of(server));
		peer_assert_flushed(client, PEER_RECEIVES);
		peer_assert_flushed(server, PEER_RECEIVES);
		teardown(state);
	}
}

#define FROM(setup, test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FROM(connected, a_lost_dreq_times_out_and_still_flushes),
		FROM(connected, a_lost_drep_is_made_good),
		FROM(connected, the_drep_waits_for_the_program_even_if_the_peer_does_not),
		FROM(connected, a_crossing_dreq_stands_in_for_the_drep),
		FROM(connected, a_qp_that_vanishes_is_reported),
		FROM(connected, the_first_failure_is_the_one_reported),
		FROM(connected, disconnecting_needs_no_memory),
		FROM(listening, an_unanswered_connect_times_out),
		FROM(listening, an_unknown_gid_has_no_path),
		FROM(listening, a_dreq_that_overtakes_the_rtu_finishes_the_accept),
		FROM(listening, a_request_whose_peer_gave_up_is_passed_over),
		FROM(listening, a_request_whose_peer_gave_up_leaves_the_backlog),
		cmocka_unit_test(each_allocation_of_a_connect_may_fail),
		cmocka_unit_test(any_two_losses_are_survived),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
