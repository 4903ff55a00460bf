/* How the transport meets loss, silence and a peer that leaves: its retries, timers and windows. */
#include "base/lock.h"
#include "support/ib_pair.h"

#define TIMEOUT (UINT64_C(4096) << 16)

static void a_gap_draws_one_nak_and_is_filled_without_a_timeout(void **state)
{
	pair_connect(&plain_link);
	from_a.lose = 1 << 1;
	pair_post(IBV_WR_RDMA_WRITE, 0, 5 * 1024);
	end_sent(&a, IBV_WC_SUCCESS);
	pair_expect(&from_b, 0, VB_OP_ACK, 1001);
	assert_int_equal(from_b.packets[0].headers.syndrome, VB_NAK_SEQUENCE);
	pair_expect(&from_b, 1, VB_OP_ACK, 1004);
	pair_expect(&from_a, 5, VB_OP_WRITE_MIDDLE, 1001);
	assert_true(vb_now() - from_a.packets[0].at < VB_MILLISECOND);
}

static void a_repeated_atomic_gets_its_first_answer(void **state)
{
	pair_connect(&plain_link);
	*(uint64_t *)b.memory = 40;
	from_b.lose = 1;
	pair_post(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	pair_expect(&from_a, 1, VB_OP_FETCH_ADD, 1000);
	assert_int_equal(*(uint64_t *)a.memory, 40);
	assert_int_equal(*(uint64_t *)b.memory, 41);
}

static void a_read_resumes_at_the_reply_that_was_lost(void **state)
{
	pair_connect(&plain_link);
	fill_pattern(b.memory, 5000, 1);
	from_b.lose = 1 << 2;
	pair_post(IBV_WR_RDMA_READ, 0, 5000);
	end_sent(&a, IBV_WC_SUCCESS);
	pair_expect(&from_a, 1, VB_OP_READ_REQUEST, 1002);
	assert_int_equal(from_a.packets[1].headers.dma_len, 5000 - 2048);
	pair_expect(&from_b, 5, VB_OP_READ_FIRST, 1002);
	assert_memory_equal(a.memory, b.memory, 5000);
}

static void a_split_read_survives_the_loss_of_any_early_packet(void **state)
{
	const uint32_t len = 200 * 1024 + 1;

	for (unsigned int lost = 0; lost < 16; lost++) {
		if (lost)
			pair_close(state);
		pair_open(&udp_link, IBV_QPT_RC);
		a.attr.max_rd_atomic = b.attr.max_dest_rd_atomic = lost < 8 ? 1 : 4;
		end_connect(&a, &b);
		fill_pattern(b.memory, MEMORY, 1);
		(lost % 2 ? &from_a : &from_b)->lose = 1U << lost / 2 % 4;
		pair_post(IBV_WR_RDMA_READ, 0, len);
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, len);
		assert_true(!memcmp(a.memory, b.memory, len));
		assert_true(all_zero(a.memory + len, MEMORY - len));
	}
}

static void retries_are_counted_and_timed(void **state)
{
	pair_open(&plain_link, IBV_QPT_RC);
	a.attr.retry_cnt = 3;
	end_connect(&a, &b);
	from_a.lose = UINT64_MAX;
	pair_post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 4);
	assert_int_equal(vb_now() - from_a.packets[0].at, 4 * TIMEOUT);
}

static void short_timeouts_together_last_the_least_patience(void **state)
{
	pair_open(&ring_link, IBV_QPT_RC);
	a.attr.timeout = 8;
	a.attr.retry_cnt = 7;
	end_connect(&a, &b);
	from_a.lose = UINT64_MAX;
	pair_post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 8);
	assert_int_equal(vb_now() - from_a.packets[0].at, UINT64_C(4096) << 14);
}

static void a_timeout_of_zero_and_a_stalled_peer_wait_for_ever(void **state)
{
	for (int stalled = 0; stalled < 2; stalled++) {
		if (stalled)
			pair_close(state);
		pair_open(&udp_link, IBV_QPT_RC);
		a.attr.timeout = stalled ? 16 : 0;
		sim->nodes[1].stalled = stalled;
		end_connect(&a, &b);
		from_a.lose = UINT64_MAX;
		pair_post(IBV_WR_SEND, 0, 8);
		sim_run_for(sim, 60 * VB_SECOND);
		end_expect_no_completion(&a);
		assert_int_equal(from_a.count, 1);
	}
	sim->nodes[1].stalled = false;
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
}

static void rnr_waits_as_long_as_the_responder_asks(void **state)
{
	pair_open(&udp_link, IBV_QPT_RC);
	a.attr.rnr_retry = 3;
	b.attr.min_rnr_timer = 20;
	end_connect(&a, &b);
	pair_post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 4);
	assert_int_equal(from_b.packets[0].headers.syndrome, VB_AETH_RNR | 20);
	for (unsigned int i = 1; i < 4; i++)
		assert_int_equal(from_a.packets[i].at - from_b.packets[i - 1].at,
				 10240 * VB_MICROSECOND + sim->faults.delay);
}

static void a_lossy_link_is_probed_long_before_the_timeout(void **state)
{
	pair_connect(&udp_link);
	from_a.lose = 3;
	pair_post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(vb_now() - from_a.packets[0].at < TIMEOUT / 10);
}

static void the_window_is_shared_narrows_on_loss_and_recovers(void **state)
{
	uint32_t window = udp_link.window / vb_link_packet_cost(1024);
	struct qp_end c;
	struct qp_end d;

	pair_connect(&udp_link);
	sim_open_end(&sim->nodes[0], &c, IBV_QPT_RC, MEMORY);
	sim_open_end(&sim->nodes[1], &d, IBV_QPT_RC, MEMORY);
	end_connect(&c, &d);
	from_a.lose = 1;
	pair_post(IBV_WR_RDMA_WRITE, 0, MEMORY);
	end_post(&c, end_request(&c, &d, IBV_WR_RDMA_WRITE, 0, 8));
	assert_int_equal(from_a.count, window);
	sim_run_for(sim, 2 * sim->faults.delay + VB_MICROSECOND);
	assert_in_range(from_a.count, window + 1, window + window / 2 + 1);

	/* The short message is not kept waiting for the long one. */
	end_sent(&c, IBV_WC_SUCCESS);
	assert_true(from_a.count < 3 * window);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(sim->nodes[0].links[2].link.usage.withheld, 0);

	/* Nor does a QP whose peer is gone keep the window to itself. */
	end_move(&b, IBV_QPS_ERR);
	pair_post(IBV_WR_RDMA_WRITE, 0, MEMORY);
	end_post(&c, end_request(&c, &d, IBV_WR_RDMA_READ, 0, MEMORY));
	end_sent(&c, IBV_WC_SUCCESS);
	assert_int_equal(end_state(&a), IBV_QPS_RTS);
	end_close(&c);
	end_close(&d);
}

static void work_waits_for_a_link_and_survives_a_short_outage(void **state)
{
	pair_open(&ring_link, IBV_QPT_RC);
	sim_set_route_error(&sim->nodes[1], -EINPROGRESS);
	end_connect(&a, &b);
	fill_pattern(a.memory, MEMORY, 1);
	pair_post(IBV_WR_RDMA_WRITE, 0, MEMORY);
	sim_run_for(sim, 20 * TIMEOUT);
	assert_int_equal(from_a.count, 0);
	sim_set_route_error(&sim->nodes[1], 0);
	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	sim_run_for(sim, 3 * TIMEOUT);
	sim_set_route_error(&sim->nodes[1], 0);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(!memcmp(a.memory, b.memory, MEMORY));

	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	pair_post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
}

static void what_a_peer_sent_before_leaving_still_counts(void **state)
{
	pair_connect(&udp_link);
	end_post_recv(&a, 0, 8);
	pair_post(IBV_WR_RDMA_WRITE, 0, 8);
	while (!from_b.count)
		sim_step(sim);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&a, IBV_WC_SUCCESS);
}

static void uc_loses_whole_messages_and_no_receive(void **state)
{
	pair_open(&plain_link, IBV_QPT_UC);
	end_connect(&a, &b);
	pair_post(IBV_WR_SEND, 0, 8);
	pair_settle();
	end_post_recv(&b, 0, 4096);
	from_a.lose = 1 << 2 | 1 << 6;
	pair_post(IBV_WR_SEND, 0, 3000);
	pair_post(IBV_WR_SEND, 0, 3001);
	pair_post(IBV_WR_SEND, 0, 3002);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, 3002);
	assert_int_equal(from_b.count, 0);
}

static void a_qp_that_ends_acknowledges_what_came_before_its_unsent_replies(void **state)
{
	pair_open(&ring_link, IBV_QPT_RC);
	end_connect(&a, &b);
	end_post_recv(&b, 0, 8);
	sim->nodes[1].links[1].on_their_way += ring_link.capacity;
	pair_post(IBV_WR_SEND, 0, 8);
	pair_post(IBV_WR_RDMA_READ, 0, 8);
	sim_run_for(sim, VB_MILLISECOND);
	end_received(&b, IBV_WC_SUCCESS);
	assert_int_equal(from_b.count, 0);
	end_move(&b, IBV_QPS_RESET);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
}

static void without_receipts_the_acknowledgement_leaves_before_the_message_shows(void **state)
{
	pair_connect(&udp_link);
	end_post_recv(&a, 0, 8);
	end_post_recv(&b, 0, 8);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	end_sent(&b, IBV_WC_SUCCESS);
	pair_inject(1, &b, (struct vb_ib_headers){ .opcode = VB_OP_SEND_ONLY, .psn = 1000 }, 8);
	assert_int_equal(from_b.count, 2);
	pair_expect(&from_b, 1, VB_OP_ACK, 1000);
}

static bool nothing_to_drain(struct vb_link *link)
{
	return true;
}

static void every_acknowledgement_behind_a_full_link_has_a_receipt(void **state)
{
	static struct qp_end senders[100], receivers[VB_COUNT(senders)];

	pair_connect(&ring_link);
	sim->nodes[1].links[1].on_their_way += ring_link.capacity;
	for (size_t i = 0; i < VB_COUNT(senders); i++) {
		sim_open_end(&sim->nodes[0], &senders[i], IBV_QPT_RC, 8);
		sim_open_end(&sim->nodes[1], &receivers[i], IBV_QPT_RC, 8);
		end_connect(&senders[i], &receivers[i]);
		end_post_recv(&receivers[i], 0, 8);
		end_post(&senders[i], end_request(&senders[i], &receivers[i], IBV_WR_SEND, 0, 8));
		end_received(&receivers[i], IBV_WC_SUCCESS);
	}
	vb_lock();
	vb_receipts_deliver(&sim->nodes[1].receipts, &sim->nodes[0].links[2].link,
			    &sim->nodes[0].port.sink, nothing_to_drain);
	vb_unlock();
	assert_int_equal(from_b.count, 0);
	for (size_t i = 0; i < VB_COUNT(senders); i++) {
		end_sent(&senders[i], IBV_WC_SUCCESS);
		end_close(&senders[i]);
		end_close(&receivers[i]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_gap_draws_one_nak_and_is_filled_without_a_timeout),
		pair_test(a_repeated_atomic_gets_its_first_answer),
		pair_test(a_read_resumes_at_the_reply_that_was_lost),
		pair_test(a_split_read_survives_the_loss_of_any_early_packet),
		pair_test(retries_are_counted_and_timed),
		pair_test(short_timeouts_together_last_the_least_patience),
		pair_test(a_timeout_of_zero_and_a_stalled_peer_wait_for_ever),
		pair_test(rnr_waits_as_long_as_the_responder_asks),
		pair_test(a_lossy_link_is_probed_long_before_the_timeout),
		pair_test(the_window_is_shared_narrows_on_loss_and_recovers),
		pair_test(work_waits_for_a_link_and_survives_a_short_outage),
		pair_test(what_a_peer_sent_before_leaving_still_counts),
		pair_test(uc_loses_whole_messages_and_no_receive),
		pair_test(a_qp_that_ends_acknowledges_what_came_before_its_unsent_replies),
		pair_test(without_receipts_the_acknowledgement_leaves_before_the_message_shows),
		pair_test(every_acknowledgement_behind_a_full_link_has_a_receipt),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
