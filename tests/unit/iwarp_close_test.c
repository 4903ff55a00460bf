/* Every way for an iWARP connection to end, and the races between them. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "support/mpa_peer.h"

static struct side *const client = &rig.client;
static struct side *const server = &rig.server;

static void disconnect(struct side *side)
{
	assert_int_equal(CALL(side, disconnect, NULL, 0), 0);
}

/* There is one such event, and the QP is flushed by then. */
static void expect_closed(struct side *side, int status)
{
	side_expect(side, VB_CONN_CLOSED, status);
	assert_int_equal(side_state(side), IBV_QPS_ERR);
	disconnect(side);
	rig_wait(200 * VB_SECOND);
	side_expect_no_event(side);
}

static void both_qps_work_until_the_close_is_answered(void **state)
{
	rig_connect();
	vb_alloc_fail_after(0);
	side_post_recv(client, side_sge(client, 0, 8));
	side_post_recv(client, side_sge(client, 0, 8));
	disconnect(client);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	rig_wait(20 * VB_SECOND);
	side_expect_no_event(client);

	side_post(server, wr_send(), side_sge(server, 0, 8));
	cq_expect(server->send_cq, IBV_WC_SUCCESS);
	cq_expect(client->recv_cq, IBV_WC_SUCCESS);
	cq_expect_empty(client->recv_cq);

	disconnect(server);
	expect_closed(client, 0);
	expect_closed(server, 0);
	cq_expect(client->recv_cq, IBV_WC_WR_FLUSH_ERR);
	rig_expect_no_async();
}

static void crossing_closes_give_one_event_each(void **state)
{
	rig_connect();
	disconnect(client);
	disconnect(server);
	expect_closed(client, 0);
	expect_closed(server, 0);
}

enum {
	SMALL_SENDS = 100
};

/* More than TCP takes at once. */
static void post_a_backlog(void)
{
	rig_connect();
	side_fill(client, SIDE_MEMORY - 64, 64);
	side_post(client, wr_remote(IBV_WR_RDMA_WRITE, server, 0),
		  side_sge(client, 0, SIDE_MEMORY));
	for (int i = 0; i < SMALL_SENDS; i++) {
		side_post_recv(server, side_sge(server, 0, 8));
		side_post(client, wr_send(), side_sge(client, 0, 8));
	}
}

static void what_was_posted_goes_out_first(void **state)
{
	post_a_backlog();
	disconnect(client);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	assert_memory_equal(server->memory + SIDE_MEMORY - 64, client->memory + SIDE_MEMORY - 64,
			    64);
	for (int i = 0; i < SMALL_SENDS; i++) {
		cq_expect(server->recv_cq, IBV_WC_SUCCESS);
		cq_expect(client->send_cq, IBV_WC_SUCCESS);
	}
	side_modify(server, IBV_QPS_SQD);
	expect_closed(client, 0);
	expect_closed(server, 0);
	side_modify(server, IBV_QPS_SQD);
	assert_int_equal(side_state(server), IBV_QPS_ERR);
}

/* This is what rdma_disconnect does. */
static void sqd_flushes_what_has_not_left(void **state)
{
	post_a_backlog();
	side_modify(client, IBV_QPS_SQD);
	assert_int_equal(side_state(client), IBV_QPS_ERR);
	for (int i = 0; i <= SMALL_SENDS; i++)
		cq_expect(client->send_cq, IBV_WC_WR_FLUSH_ERR);
}

static void closes_cross_with_data_in_both_directions(void **state)
{
	enum {
		HALF = SIDE_MEMORY / 2
	};

	rig_connect();
	side_post_recv(client, side_sge(client, HALF, HALF));
	side_post_recv(server, side_sge(server, HALF, HALF));
	side_post(client, wr_send(), side_sge(client, 0, HALF));
	side_post(server, wr_send(), side_sge(server, 0, HALF / 2));
	disconnect(client);
	disconnect(server);
	assert_int_equal(cq_expect(client->recv_cq, IBV_WC_SUCCESS).byte_len, HALF / 2);
	assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, HALF);
	side_expect(server, VB_CONN_CLOSED, 0);
	expect_closed(client, 0);
}

static void reads_posted_before_the_close_are_answered(void **state)
{
	rig_connect();
	for (int i = 0; i < 3 * SIDE_DEPTH; i++)
		side_post(client, wr_remote(IBV_WR_RDMA_READ, server, 0),
			  side_sge(client, 0, 1 << 20));
	disconnect(client);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	disconnect(server);
	expect_closed(client, 0);
	for (int i = 0; i < 3 * SIDE_DEPTH; i++)
		cq_expect(client->send_cq, IBV_WC_SUCCESS);
}

static void reads_that_cross_the_close_are_flushed(void **state)
{
	rig_connect();
	disconnect(client);
	side_post(client, wr_send(), side_sge(client, 0, 8));
	for (int i = 0; i < 2 * SIDE_DEPTH; i++)
		side_post(server, wr_remote(IBV_WR_RDMA_READ, client, 0), side_sge(server, 0, 8));
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	disconnect(server);
	expect_closed(server, 0);
	expect_closed(client, 0);
	cq_expect(client->send_cq, IBV_WC_WR_FLUSH_ERR);
	for (int i = 0; i < 2 * SIDE_DEPTH; i++)
		cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
}

static void a_close_may_overtake_the_rtr(void **state)
{
	peer_call(peer_frame(false));
	side_post(server, wr_send(), side_sge(server, 0, 8));
	disconnect(server);
	side_expect(server, VB_CONN_ESTABLISHED, 0);
	peer_expect_silence();
	peer_send(peer_tagged(VB_RDMAP_WRITE, 0, 0), NULL, 0);
	peer_expect(VB_RDMAP_SEND);
	peer_expect_end(0);
	peer_close();
	expect_closed(server, 0);
}

static void a_fin_is_as_good_as_a_first_word(void **state)
{
	peer_call((struct vb_mpa_frame){ .revision = 1 });
	side_post(server, wr_send(), side_sge(server, 0, 8));
	peer_half_close();
	peer_expect(VB_RDMAP_SEND);
}

static void an_unanswered_close_times_out(void **state)
{
	peer_establish();
	disconnect(server);
	peer_expect_end(0);
	rig_wait(31 * VB_SECOND);
	expect_closed(server, -ETIMEDOUT);

	/* The peer does not even read. */
	peer_restart(NULL, NULL);
	peer_establish();
	side_post(server, wr_send(), side_sge(server, 0, SIDE_MEMORY));
	disconnect(server);
	rig_wait(31 * VB_SECOND);
	expect_closed(server, -ETIMEDOUT);
	cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);

	/* Our own program never answers. */
	peer_restart(NULL, NULL);
	peer_establish();
	peer_half_close();
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	rig_wait(121 * VB_SECOND);
	expect_closed(server, -ETIMEDOUT);
}

static void the_closing_side_may_time_out_first(void **state)
{
	rig_connect();
	disconnect(client);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	rig_wait(31 * VB_SECOND);
	expect_closed(client, -ETIMEDOUT);
	expect_closed(server, -ECONNRESET);
}

static void a_reset_ends_any_stage_of_our_close(void **state)
{
	enum {
		OPEN,
		DRAINING,
		HALF_CLOSED,
		ABORTING,
		STAGES
	};

	for (int stage = OPEN; stage < STAGES; stage++) {
		peer_restart(NULL, NULL);
		peer_establish();
		if (stage == DRAINING || stage == ABORTING)
			side_post(server, wr_send(), side_sge(server, 0, SIDE_MEMORY));
		if (stage == ABORTING)
			side_modify(server, IBV_QPS_ERR);
		else if (stage != OPEN)
			disconnect(server);
		rig_settle();

		int open = open_descriptors();

		peer_reset();
		AWAIT(open_descriptors() == open - 2);
		expect_closed(server, -ECONNRESET);
	}
}

static void a_terminate_may_answer_our_close(void **state)
{
	peer_establish();
	disconnect(server);
	peer_send(peer_untagged(VB_RDMAP_TERMINATE, 1), "\x02\x07\0", 4);
	expect_closed(server, -ECONNRESET);
}

static void a_fin_within_an_fpdu_is_no_close(void **state)
{
	peer_establish();
	peer_write("\0\x20\x41", 3);
	peer_close();
	expect_closed(server, -ECONNRESET);
}

static void a_dead_peers_last_data_is_delivered(void **state)
{
	enum {
		READS_FIRST,
		WRITES_FIRST,
		RECEIVE_IS_LATE,
		ORDERS
	};

	for (int order = READS_FIRST; order < ORDERS; order++) {
		peer_restart(NULL, NULL);
		peer_establish();
		peer_send(peer_untagged(VB_RDMAP_SEND, 1), "last", 4);
		peer_reset();
		if (order == WRITES_FIRST)
			side_post(server, wr_send(), side_sge(server, 0, 8));
		if (order == RECEIVE_IS_LATE)
			rig_wait(10 * VB_MILLISECOND);
		side_post_recv(server, side_sge(server, 0, 8));
		expect_closed(server, -ECONNRESET);
		assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, 4);
		if (order == WRITES_FIRST)
			cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
	}
}

static void leaving_rts_by_force_resets(void **state)
{
	rig_connect();
	side_modify(client, IBV_QPS_ERR);
	expect_closed(client, -ECONNRESET);
	expect_closed(server, -ECONNRESET);

	/* Through Reset, both QPs can be used again. */
	side_destroy(client);
	side_destroy(server);
	side_modify(client, IBV_QPS_RESET);
	side_modify(server, IBV_QPS_RESET);
	side_modify(server, IBV_QPS_INIT); /* with the rights that it was created with */
	rig_connect();
	side_post(client, wr_remote(IBV_WR_RDMA_READ, server, 0), side_sge(client, 0, 8));
	cq_expect(client->send_cq, IBV_WC_SUCCESS);
	side_modify(server, IBV_QPS_RESET);
	side_expect(server, VB_CONN_CLOSED, -ECONNRESET);
	assert_int_equal(side_state(server), IBV_QPS_RESET);
	expect_closed(client, -ECONNRESET);
}

/* The peer reads nothing until we are gone, so much of the data is still in our socket. */
static void completed_sends_survive_any_departure(void **state)
{
	enum {
		ERROR,
		DESTROY_QP,
		DESTROY_CONNECTION,
		WAYS,
		COUNT = 500,
		LEN = 30000
	};

	for (int way = ERROR; way < WAYS; way++) {
		struct ibv_wc wc;
		int completed = 0;

		peer_restart(NULL, NULL);
		peer_establish();
		for (int i = 0; i < COUNT; i++)
			side_post(server, wr_send(), side_sge(server, 0, LEN));
		while (ibv_poll_cq(server->send_cq, 1, &wc) == 1)
			completed++;
		assert_in_range(completed, 1, COUNT - 1);
		if (way == ERROR)
			side_modify(server, IBV_QPS_ERR);
		else if (way == DESTROY_QP)
			assert_int_equal(ibv_destroy_qp(server->qp), 0);
		else
			side_destroy(server);
		while (completed)
			completed -= peer_expect(VB_RDMAP_SEND).header.last;
	}
}

static void destroying_closes_the_connection(void **state)
{
	rig_connect();
	side_post_recv(client, side_sge(client, 0, 8));
	side_destroy(client);
	cq_expect(client->recv_cq, IBV_WC_WR_FLUSH_ERR);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	side_expect_no_event(client);

	rig_restart(NULL, NULL);
	rig_connect();
	assert_int_equal(ibv_destroy_qp(client->qp), 0);
	side_expect(server, VB_CONN_PEER_CLOSING, 0);
	side_modify(server, IBV_QPS_ERR);
	side_expect(client, VB_CONN_CLOSED, 0);
	expect_closed(server, 0);
}

static void sqd_without_a_connection_just_flushes(void **state)
{
	side_post_recv(client, side_sge(client, 0, 8));
	side_modify(client, IBV_QPS_SQD);
	cq_expect(client->recv_cq, IBV_WC_WR_FLUSH_ERR);
}

static void a_forked_child_cannot_close_our_connection(void **state)
{
	int status;

	rig_connect();

	pid_t child = fork();

	if (!child) {
		side_destroy(client);
		side_destroy(&rig.listener);
		_exit(ibv_destroy_qp(server->qp));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	side_post(client, wr_remote(IBV_WR_RDMA_READ, server, 0), side_sge(client, 0, 8));
	cq_expect(client->send_cq, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(both_qps_work_until_the_close_is_answered),
		PEER_TEST(crossing_closes_give_one_event_each),
		PEER_TEST(what_was_posted_goes_out_first),
		PEER_TEST(sqd_flushes_what_has_not_left),
		PEER_TEST(closes_cross_with_data_in_both_directions),
		PEER_TEST(reads_posted_before_the_close_are_answered),
		PEER_TEST(reads_that_cross_the_close_are_flushed),
		PEER_TEST(a_close_may_overtake_the_rtr),
		PEER_TEST(a_fin_is_as_good_as_a_first_word),
		PEER_TEST(an_unanswered_close_times_out),
		PEER_TEST(the_closing_side_may_time_out_first),
		PEER_TEST(a_reset_ends_any_stage_of_our_close),
		PEER_TEST(a_terminate_may_answer_our_close),
		PEER_TEST(a_fin_within_an_fpdu_is_no_close),
		PEER_TEST(a_dead_peers_last_data_is_delivered),
		PEER_TEST(leaving_rts_by_force_resets),
		PEER_TEST(completed_sends_survive_any_departure),
		PEER_TEST(destroying_closes_the_connection),
		PEER_TEST(sqd_without_a_connection_just_flushes),
		PEER_TEST(a_forked_child_cannot_close_our_connection),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
