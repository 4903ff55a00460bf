/* devices: iwarp roce wire ib */
/* Posting, flushing, shared receive queues and the ibv_wr_* calls. */
#include <errno.h>
#include <string.h>

#include "programs/support/joined.h"

static struct end_request unsignalled(enum ibv_wr_opcode opcode, size_t offset)
{
	struct end_request request = end_request(&a, &b, opcode, offset, 8);

	request.wr.send_flags = 0;
	return request;
}

static int try_post(struct end_request request)
{
	struct ibv_send_wr *bad = NULL;
	int err;

	request.wr.sg_list = &request.sge;
	request.wr.num_sge = request.wr.num_sge ? request.wr.num_sge : 1;
	err = ibv_post_send(a.qp, &request.wr, &bad);
	assert_true(bad == (err ? &request.wr : NULL));
	return err;
}

static void nothing_is_posted_before_its_state(void **state)
{
	struct ibv_recv_wr recv = { 0 }, *bad = NULL;

	assert_int_equal(try_post(unsignalled(IBV_WR_SEND, 0)), EINVAL);
	end_move(&a, IBV_QPS_RESET);
	assert_int_equal(ibv_post_recv(a.qp, &recv, &bad), EINVAL);
	assert_ptr_equal(bad, &recv);
}

static void a_malformed_request_is_refused(void **state)
{
	struct end_request request = unsignalled(IBV_WR_SEND, 0);

	request.wr.num_sge = 5;
	assert_int_equal(try_post(request), EINVAL);
	request.wr.num_sge = -1;
	assert_int_equal(try_post(request), EINVAL);
	assert_int_equal(try_post(unsignalled(IBV_WR_TSO, 0)), EINVAL);
	assert_int_equal(try_post(unsignalled(99, 0)), EINVAL);
	request = end_request(&a, &b, IBV_WR_SEND, 0, 65);
	request.wr.send_flags = IBV_SEND_INLINE;
	assert_int_equal(try_post(request), EINVAL);
	request = unsignalled(IBV_WR_RDMA_READ, 0);
	request.wr.send_flags = IBV_SEND_INLINE;
	assert_int_equal(try_post(request), EINVAL);
	assert_int_equal(end_state(&a), IBV_QPS_RTS);
}

static void a_chain_stops_at_the_request_that_does_not_fit(void **state)
{
	struct ibv_recv_wr chain[END_DEPTH + 2] = { 0 }, *bad = NULL;

	for (int i = 0; i <= END_DEPTH; i++)
		chain[i] = (struct ibv_recv_wr){ .wr_id = i, .next = &chain[i + 1] };
	assert_int_equal(ibv_post_recv(a.qp, chain, &bad), ENOMEM);
	assert_ptr_equal(bad, &chain[END_DEPTH]);
	end_move(&a, IBV_QPS_ERR);
	for (int i = 0; i < END_DEPTH; i++)
		assert_int_equal(end_received(&a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
	end_expect_no_completion(&a);
}

static void only_a_polled_completion_frees_the_send_queue(void **state)
{
	for (int round = 0; round < 3; round++) {
		for (int i = 1; i < END_DEPTH; i++)
			assert_int_equal(try_post(unsignalled(IBV_WR_RDMA_WRITE, 0)), 0);
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 8, 8));
		assert_int_equal(try_post(unsignalled(IBV_WR_RDMA_WRITE, 0)), ENOMEM);
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, 8);
		end_expect_no_completion(&a);
	}
}

static void sq_sig_all_signals_everything(void **state)
{
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { 2, 0, 1 }, .sq_sig_all = 1 });
	join_ends(&a, &b);
	end_post(&a, unsignalled(IBV_WR_RDMA_WRITE, 16));
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
}

static void error_flushes_both_queues_in_order_and_what_comes_later(void **state)
{
	struct end_request requests[] = { unsignalled(IBV_WR_SEND, 1), unsignalled(IBV_WR_SEND, 2),
					  unsignalled(IBV_WR_RDMA_WRITE, 3) };
	struct ibv_send_wr *bad;

	for (int i = 0; i < 3; i++) {
		requests[i].wr.sg_list = &requests[i].sge;
		requests[i].wr.num_sge = 1;
		requests[i].wr.next = i < 2 ? &requests[i + 1].wr : NULL;
		end_post_recv(&a, 10 + i, 8);
	}
	requests[0].sge.lkey ^= 1;
	assert_int_equal(ibv_post_send(a.qp, &requests[0].wr, &bad), 0);
	assert_int_equal(end_sent(&a, IBV_WC_LOC_PROT_ERR).wr_id, 1);
	assert_int_equal(end_state(&a), IBV_QPS_ERR);
	end_post(&a, unsignalled(IBV_WR_SEND, 4));
	end_post_recv(&a, 13, 8);
	for (int id = 2; id <= 4; id++)
		assert_int_equal(end_sent(&a, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	for (int id = 10; id <= 13; id++)
		assert_int_equal(end_received(&a, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	end_expect_no_completion(&a);
}

static void reset_discards_without_completions(void **state)
{
	end_post_recv(&a, 1, 8);
	end_move(&a, IBV_QPS_RESET);
	end_move(&a, IBV_QPS_INIT);
	end_post_recv(&a, 2, 8);
	end_move(&a, IBV_QPS_ERR);
	assert_int_equal(end_received(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	end_expect_no_completion(&a);
}

static void destroying_a_qp_removes_only_its_own_completions(void **state)
{
	struct qp_end other = a;

	other.qp = NULL;
	replace_qp(&other, (struct ibv_qp_init_attr_ex){ .cap = { 1, 4, 1, 1 } });
	end_move(&a, IBV_QPS_ERR);
	end_move(&other, IBV_QPS_ERR);
	for (int id = 0; id < 4; id++)
		end_post_recv(id % 2 ? &a : &other, id, 8);
	assert_int_equal(ibv_destroy_qp(other.qp), 0);
	assert_int_equal(end_received(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
	assert_int_equal(end_received(&a, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
	end_expect_no_completion(&a);
}

static int post_shared(struct ibv_srq *srq, size_t offset)
{
	struct ibv_sge sge = { (uintptr_t)b.memory + offset, 8, b.mr->lkey };
	struct ibv_recv_wr wr = { offset, NULL, &sge, 1 }, *bad;

	return ibv_post_srq_recv(srq, &wr, &bad);
}

static void send_to_shared(size_t expected_offset)
{
	end_post(&a, unsignalled(IBV_WR_SEND, 0));
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).wr_id, expected_offset);
	assert_memory_equal(b.memory + expected_offset, a.memory, 8);
}

static void a_shared_queue_warns_once_resizes_and_outlives_its_qp(void **state)
{
	struct ibv_srq *srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 3, 1 } });
	struct ibv_srq_attr attr = { .max_wr = 2, .srq_limit = 4 };
	struct ibv_recv_wr recv = { 0 }, *bad;
	struct ibv_async_event event;

	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .srq = srq, .cap = { 1, 0, 1 } });
	assert_int_equal(ibv_post_recv(b.qp, &recv, &bad), EINVAL);
	for (size_t i = 0; i < 4; i++)
		assert_int_equal(post_shared(srq, 8 * i), i < 3 ? 0 : ENOMEM);
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EINVAL);
	attr = (struct ibv_srq_attr){ .max_wr = 5, .srq_limit = 3 };
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
	assert_int_equal(post_shared(srq, 24), 0);
	join_ends(&a, &b);
	fill_pattern(a.memory, 8, 1);

	send_to_shared(0);
	end_expect_no_event(&b);
	send_to_shared(8);
	event = await_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_ptr_equal(event.element.srq, srq);
	ibv_ack_async_event(&event);
	send_to_shared(16);
	end_expect_no_event(&b);
	assert_int_equal(ibv_query_srq(srq, &attr), 0);
	assert_int_equal(attr.srq_limit, 0);

	end_move(&b, IBV_QPS_ERR);
	end_expect_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED);
	end_expect_no_completion(&b);
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { 1, 0, 1 } });
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .srq = srq, .cap = { 1, 0, 1 } });
	join_ends(&a, &b);
	send_to_shared(24);
	assert_int_equal(ibv_destroy_qp(b.qp), 0);
	b.qp = NULL;
	assert_int_equal(ibv_destroy_srq(srq), 0);
}

static struct ibv_qp_ex *join_extended(void)
{
	assert_null(ibv_qp_to_qp_ex(a.qp));
	replace_qp(&a, (struct ibv_qp_init_attr_ex){
			       .cap = { 3, 0, 2, 0, 16 },
			       .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
						 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD });
	join_ends(&a, &b);
	return ibv_qp_to_qp_ex(a.qp);
}

static void build_write(struct ibv_qp_ex *qp, size_t offset, const char *text)
{
	char copy[32];

	qp->wr_id = offset;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.memory + offset);
	memcpy(copy, text, strlen(text) + 1);
	ibv_wr_set_inline_data(qp, copy, strlen(text));
	memset(copy, 0, sizeof(copy));
}

static void a_batch_is_posted_in_order(void **state)
{
	struct ibv_qp_ex *qp = join_extended();
	const struct ibv_sge halves[] = { { (uintptr_t)a.memory + 4, 4, a.mr->lkey },
					  { (uintptr_t)a.memory, 4, a.mr->lkey } };

	memcpy(a.memory, "backhand", 9);
	end_post_recv(&b, 64, 8);
	ibv_wr_start(qp);
	build_write(qp, 0, "inline");
	ibv_wr_atomic_fetch_add(qp, b.mr->rkey, (uintptr_t)b.memory + 32, 5);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.memory + 32, 8);
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 2, halves);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_FETCH_ADD);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	end_received(&b, IBV_WC_SUCCESS);
	assert_string_equal(b.memory, "inline");
	assert_memory_equal(b.memory + 32, &(uint64_t){ 5 }, 8);
	assert_string_equal(b.memory + 64, "handback");
}

static void a_batch_is_posted_whole_or_not_at_all(void **state)
{
	struct ibv_qp_ex *qp = join_extended();

	ibv_wr_start(qp);
	build_write(qp, 0, "aborted");
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	build_write(qp, 0, "fine");
	build_write(qp, 0, "longer than sixteen");
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	ibv_wr_start(qp);
	for (int i = 0; i < 6; i++)
		build_write(qp, 0, "too many");
	assert_int_equal(ibv_wr_complete(qp), ENOMEM);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 16));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(all_zero(a.memory, 16));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(nothing_is_posted_before_its_state),
		joined_test(a_malformed_request_is_refused),
		unjoined_test(a_chain_stops_at_the_request_that_does_not_fit),
		joined_test(only_a_polled_completion_frees_the_send_queue),
		unjoined_test(sq_sig_all_signals_everything),
		joined_test(error_flushes_both_queues_in_order_and_what_comes_later),
		unjoined_test(reset_discards_without_completions),
		unjoined_test(destroying_a_qp_removes_only_its_own_completions),
		unjoined_test(a_shared_queue_warns_once_resizes_and_outlives_its_qp),
		unjoined_test(a_batch_is_posted_in_order),
		unjoined_test(a_batch_is_posted_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
