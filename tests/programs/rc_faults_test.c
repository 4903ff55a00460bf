/* Each RC fault ends in its own status and event, at both ends. */
/* devices: roce wire ib */
#include <sys/mman.h>

#include "programs/support/qp_pair.h"

#define LONG_LEN 100000

static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						IBV_WR_ATOMIC_FETCH_AND_ADD };
static const unsigned int rights[] = { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
				       IBV_ACCESS_REMOTE_ATOMIC };

/* What comes after it is flushed. */
static void expect_failure(struct end_request request, enum ibv_wc_status status)
{
	end_post_recv(&a, 0, 0);
	end_post(&a, request);
	end_post(&a, end_request(&a, &a, IBV_WR_RDMA_WRITE, 7, 0));
	assert_int_equal(end_sent(&a, status).wr_id, request.wr.wr_id);
	assert_int_equal(end_sent(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 7);
	end_received(&a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(end_state(&a), IBV_QPS_ERR);
	end_expect_no_event(&a);
}

static void expect_refusal(struct end_request request, enum ibv_wc_status status,
			   enum ibv_event_type event)
{
	end_post_recv(&b, 0, 8);
	expect_failure(request, status);
	end_expect_event(&b, event);
	end_received(&b, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(end_state(&b), IBV_QPS_ERR);
}

static void expect_failed_receive(enum ibv_wc_status status)
{
	end_received(&b, status);
	assert_int_equal(end_state(&b), IBV_QPS_ERR);
	end_expect_no_event(&b);
}

static void register_again(struct qp_end *end, size_t size, unsigned int access)
{
	assert_int_equal(ibv_dereg_mr(end->mr), 0);
	end->mr = ibv_reg_mr(end->pd, end->memory, size, access);
	assert_non_null(end->mr);
}

static void a_stale_remote_key(void **state)
{
	for (size_t i = 0; i < 3; i++) {
		reopen_pair(PAIR_MEMORY);

		struct end_request request = end_request(&a, &b, one_sided[i], 0, 8);

		register_again(&b, PAIR_MEMORY, END_ALL_ACCESS);
		end_connect(&a, &b);
		expect_refusal(request, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
	}
}

static void a_region_without_the_right(void **state)
{
	for (size_t i = 0; i < 3; i++) {
		reopen_pair(PAIR_MEMORY);
		register_again(&b, PAIR_MEMORY, END_ALL_ACCESS & ~rights[i]);
		end_connect(&a, &b);
		expect_refusal(end_request(&a, &b, one_sided[i], 0, 8), IBV_WC_REM_ACCESS_ERR,
			       IBV_EVENT_QP_ACCESS_ERR);
	}
}

static void a_qp_without_the_right(void **state)
{
	for (size_t i = 0; i < 3; i++) {
		reopen_pair(PAIR_MEMORY);
		b.attr.qp_access_flags &= ~rights[i];
		end_connect(&a, &b);
		expect_refusal(end_request(&a, &b, one_sided[i], 0, 8), IBV_WC_REM_INV_REQ_ERR,
			       IBV_EVENT_QP_REQ_ERR);
	}
}

static void a_write_one_byte_too_long_moves_nothing(void **state)
{
	fill_pattern(a.memory, LONG_LEN, 1);
	register_again(&b, LONG_LEN - 1, END_ALL_ACCESS);
	end_connect(&a, &b);
	expect_refusal(end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, LONG_LEN), IBV_WC_REM_ACCESS_ERR,
		       IBV_EVENT_QP_ACCESS_ERR);
	assert_true(all_zero(b.memory, LONG_LEN));
}

/* On UDP it is asked for in parts, of which only the first or the last is out of bounds. */
static void a_long_read_one_byte_outside_moves_nothing(void **state)
{
	for (int shift = -1; shift <= 1; shift += 2) {
		reopen_pair(PAIR_MEMORY);
		fill_pattern(b.memory, PAIR_MEMORY, 1);
		end_connect(&a, &b);

		struct end_request request = end_request(&a, &b, IBV_WR_RDMA_READ, 0, PAIR_MEMORY);

		request.wr.wr.rdma.remote_addr += shift;
		expect_refusal(request, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
		assert_true(all_zero(a.memory, PAIR_MEMORY));
	}
}

static void a_target_whose_pages_are_gone(void **state)
{
	for (size_t i = 0; i < 3; i++) {
		reopen_pair(PAIR_MEMORY);
		end_connect(&a, &b);
		assert_int_equal(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					      END_ALL_ACCESS | IBV_ACCESS_ON_DEMAND),
				 0);
		assert_int_equal(mprotect(b.memory, 4096, PROT_NONE), 0);
		expect_refusal(end_request(&a, &b, one_sided[i], 0, 8), IBV_WC_REM_ACCESS_ERR,
			       IBV_EVENT_QP_ACCESS_ERR);
	}
}

static void a_misaligned_atomic(void **state)
{
	struct end_request request = end_request(&a, &b, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8);

	request.wr.wr.atomic.remote_addr += 4;
	end_connect(&a, &b);
	expect_refusal(request, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_read_of_a_responder_with_no_resources(void **state)
{
	b.attr.max_dest_rd_atomic = 0;
	end_connect(&a, &b);
	expect_refusal(end_request(&a, &b, IBV_WR_RDMA_READ, 0, 8), IBV_WC_REM_INV_REQ_ERR,
		       IBV_EVENT_QP_ACCESS_ERR);
}

static void a_refused_write_with_immediate_fails_its_receive(void **state)
{
	struct end_request request = end_request(&a, &b, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 8);

	request.wr.wr.rdma.remote_addr -= 1;
	end_connect(&a, &b);
	end_post_recv(&b, 0, 0);
	expect_failure(request, IBV_WC_REM_ACCESS_ERR);
	expect_failed_receive(IBV_WC_LOC_ACCESS_ERR);
}

static void a_send_too_long_for_its_receive(void **state)
{
	fill_pattern(a.memory, LONG_LEN, 1);
	end_connect(&a, &b);
	end_post_recv(&b, 0, LONG_LEN - 1);
	expect_failure(end_request(&a, &b, IBV_WR_SEND, 0, LONG_LEN), IBV_WC_REM_INV_REQ_ERR);
	expect_failed_receive(IBV_WC_LOC_LEN_ERR);
	assert_int_equal(b.memory[LONG_LEN - 1], 0);
}

static void a_receive_into_a_read_only_region(void **state)
{
	register_again(&b, PAIR_MEMORY, 0);
	end_connect(&a, &b);
	end_post_recv(&b, 0, 8);
	expect_failure(end_request(&a, &b, IBV_WR_SEND, 0, 8), IBV_WC_REM_OP_ERR);
	expect_failed_receive(IBV_WC_LOC_PROT_ERR);
}

static void a_bad_local_buffer_fails_in_its_turn_and_sends_nothing(void **state)
{
	for (uint32_t len = 8; len <= LONG_LEN; len += LONG_LEN - 8) {
		reopen_pair(PAIR_MEMORY);
		fill_pattern(a.memory, LONG_LEN + 8, 1);
		register_again(&a, len + 7, END_ALL_ACCESS);
		end_connect(&a, &b);
		end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 8, len));
		end_post_recv(&b, 0, 8);
		end_sent(&a, IBV_WC_SUCCESS);
		end_sent(&a, IBV_WC_LOC_PROT_ERR);
		assert_true(all_zero(b.memory + 8, len));
		assert_int_equal(end_state(&b), IBV_QPS_RTS);
	}
}

static void an_atomic_with_nowhere_to_put_its_result_is_still_done(void **state)
{
	register_again(&a, PAIR_MEMORY, 0);
	end_connect(&a, &b);
	expect_failure(end_request(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8), IBV_WC_LOC_PROT_ERR);
	assert_false(all_zero(b.memory, 8));
}

static void no_receive_within_the_rnr_retries(void **state)
{
	a.attr.rnr_retry = 2;
	end_connect(&a, &b);
	expect_failure(end_request(&a, &b, IBV_WR_SEND, 0, 8), IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(end_state(&b), IBV_QPS_RTS);
}

static void a_peer_that_does_not_answer(void **state)
{
	a.attr.timeout = 1;
	a.attr.retry_cnt = 1;
	end_connect(&a, &b);
	end_move(&b, IBV_QPS_ERR);
	expect_failure(end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 8), IBV_WC_RETRY_EXC_ERR);
}

static void a_reset_pair_connects_again(void **state)
{
	no_receive_within_the_rnr_retries(state);
	end_move(&a, IBV_QPS_RESET);
	end_move(&b, IBV_QPS_RESET);
	end_move(&a, IBV_QPS_INIT);
	end_move(&b, IBV_QPS_INIT);
	a.attr.sq_psn += 5000;
	end_connect(&a, &b);
	end_post_recv(&b, 0, 8);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rc_test(a_stale_remote_key),
		rc_test(a_region_without_the_right),
		rc_test(a_qp_without_the_right),
		rc_test(a_write_one_byte_too_long_moves_nothing),
		rc_test(a_long_read_one_byte_outside_moves_nothing),
		rc_test(a_target_whose_pages_are_gone),
		rc_test(a_misaligned_atomic),
		rc_test(a_read_of_a_responder_with_no_resources),
		rc_test(a_refused_write_with_immediate_fails_its_receive),
		rc_test(a_send_too_long_for_its_receive),
		rc_test(a_receive_into_a_read_only_region),
		rc_test(a_bad_local_buffer_fails_in_its_turn_and_sends_nothing),
		rc_test(an_atomic_with_nowhere_to_put_its_result_is_still_done),
		rc_test(no_receive_within_the_rnr_retries),
		rc_test(a_peer_that_does_not_answer),
		rc_test(a_reset_pair_connects_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
