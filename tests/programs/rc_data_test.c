/* What RC delivers when nothing goes wrong. */
/* devices: roce wire ib */
#include <string.h>

#include "programs/support/qp_pair.h"

static const uint32_t lengths[] = { 0, 1, 3, 255, 256, 257, 4096, 4099, 32768, 32769, 300001 };

static void transfer(enum ibv_wr_opcode opcode, uint32_t len)
{
	bool reads = opcode == IBV_WR_RDMA_READ;
	bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool receives = opcode == IBV_WR_SEND || has_immediate;
	uint8_t *from = reads ? b.memory : a.memory;
	uint8_t *to = reads ? a.memory : b.memory;

	fill_pattern(from, len + 16, len + opcode);
	memset(to, 0, len + 16);
	if (receives)
		end_post_recv(&b, 5, opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? 0 : len + 8);
	end_post(&a, end_request(&a, &b, opcode, 5, len));

	struct ibv_wc wc = end_sent(&a, IBV_WC_SUCCESS);

	if (reads)
		assert_int_equal(wc.byte_len, len);
	if (receives) {
		wc = end_received(&b, IBV_WC_SUCCESS);
		assert_int_equal(wc.byte_len, len);
		assert_int_equal(wc.opcode, opcode == IBV_WR_RDMA_WRITE_WITH_IMM
						    ? IBV_WC_RECV_RDMA_WITH_IMM
						    : IBV_WC_RECV);
		assert_int_equal(wc.wc_flags, has_immediate ? IBV_WC_WITH_IMM : 0);
		assert_true(!has_immediate || be32toh(wc.imm_data) == END_IMMEDIATE);
	}
	assert_true(!memcmp(to + 5, from + 5, len));
	assert_true(all_zero(to, 5) && all_zero(to + 5 + len, 11));
	end_expect_no_completion(&b);
}

static void transfer_each_way(uint32_t len)
{
	for (int opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode++)
		transfer(opcode, len);
}

static void every_operation_at_every_length_and_mtu(void **state)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(a.context, 1, &port), 0);
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= port.active_mtu; mtu++) {
		reopen_pair(PAIR_MEMORY);
		a.attr.path_mtu = b.attr.path_mtu = mtu;
		end_connect(&a, &b);
		for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++)
			transfer_each_way(lengths[i]);
	}
}

static void sequence_numbers_wrap(void **state)
{
	for (uint32_t before_wrap = 1; before_wrap < 20; before_wrap += 3) {
		reopen_pair(PAIR_MEMORY);
		a.attr.sq_psn = (1 << 24) - before_wrap;
		end_connect(&a, &b);
		transfer_each_way(100000);
	}
}

static void nothing_of_no_bytes_needs_a_key(void **state)
{
	end_connect(&a, &b);
	for (int reads = 0; reads < 2; reads++) {
		struct end_request request =
			end_request(&a, &b, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, 0);

		request.wr.wr.rdma.rkey = 0;
		request.wr.wr.rdma.remote_addr = 0;
		end_post(&a, request);
		end_sent(&a, IBV_WC_SUCCESS);
	}
}

static uint64_t atomically(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct end_request request = end_request(&a, &b, opcode, 0, 8);

	request.wr.wr.atomic.compare_add = compare_add;
	request.wr.wr.atomic.swap = swap;
	end_post(&a, request);
	end_sent(&a, IBV_WC_SUCCESS);
	return *(uint64_t *)a.memory;
}

static void atomics_return_the_old_value(void **state)
{
	uint64_t *target = (uint64_t *)b.memory;

	*target = 0x1ffffffff;
	end_connect(&a, &b);
	assert_int_equal(atomically(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), 0x1ffffffff);
	assert_int_equal(atomically(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 9), 0x200000001);
	assert_int_equal(*target, 0x200000001);
	assert_int_equal(atomically(IBV_WR_ATOMIC_CMP_AND_SWP, 0x200000001, 9), 0x200000001);
	assert_int_equal(*target, 9);
}

static void elements_are_gathered_and_scattered(void **state)
{
	uintptr_t from = (uintptr_t)a.memory;
	uintptr_t to = (uintptr_t)b.memory;
	struct ibv_sge gather[] = { { from + 50000, 1, a.mr->lkey },
				    { from, 40000, a.mr->lkey },
				    { from + 60000, 999, a.mr->lkey } };
	struct ibv_sge scatter[] = { { to + 100000, 1501, b.mr->lkey }, { to, 50000, b.mr->lkey } };
	struct ibv_recv_wr recv = { .sg_list = scatter, .num_sge = 2 };
	struct ibv_recv_wr *bad;
	struct end_request request = end_request(&a, &b, IBV_WR_SEND, 0, 0);

	fill_pattern(a.memory, 70000, 1);
	end_connect(&a, &b);
	assert_int_equal(ibv_post_recv(b.qp, &recv, &bad), 0);
	request.wr.sg_list = gather;
	request.wr.num_sge = 3;
	end_post(&a, request);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, 41000);
	assert_int_equal(b.memory[100000], a.memory[50000]);
	assert_memory_equal(b.memory + 100001, a.memory, 1500);
	assert_memory_equal(b.memory, a.memory + 1500, 38500);
	assert_memory_equal(b.memory + 38500, a.memory + 60000, 999);
}

static void many_reads_queue_behind_the_limit(void **state)
{
	a.attr.max_rd_atomic = b.attr.max_dest_rd_atomic = 1;
	fill_pattern(b.memory, PAIR_MEMORY, 2);
	end_connect(&a, &b);
	for (size_t i = 0; i < END_DEPTH; i++)
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, i * 8192, 8192));
	for (size_t i = 0; i < END_DEPTH; i++)
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, i * 8192);
	assert_true(!memcmp(a.memory, b.memory, PAIR_MEMORY));
}

static void a_fenced_send_carries_what_the_read_fetched(void **state)
{
	struct end_request send = end_request(&a, &b, IBV_WR_SEND, 0, 400000);

	fill_pattern(b.memory, 400000, 3);
	end_connect(&a, &b);
	end_post_recv(&b, 500000, 400000);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, 0, 400000));
	send.wr.send_flags |= IBV_SEND_FENCE;
	end_post(&a, send);
	end_received(&b, IBV_WC_SUCCESS);
	assert_true(!memcmp(b.memory + 500000, b.memory, 400000));
}

static void a_send_waits_for_its_receive_and_keeps_inline_data(void **state)
{
	struct end_request send = end_request(&a, &b, IBV_WR_SEND, 0, 6);

	end_connect(&a, &b);
	memcpy(a.memory, "first", 6);
	send.wr.send_flags |= IBV_SEND_INLINE;
	end_post(&a, send);
	memcpy(a.memory, "later", 6);
	/* Many more RNR NAKs than any count but "for ever" would stand. */
	for (int i = 0; i < 50; i++) {
		nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
		end_expect_no_completion(&a);
	}
	end_post_recv(&b, 0, 6);
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
	assert_string_equal(b.memory, "first");
}

static void a_send_can_invalidate_a_window(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.memory, 4096, END_ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct end_request bind = end_request(&b, &a, IBV_WR_BIND_MW, 0, 0);
	struct end_request write = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 64);
	struct end_request send = end_request(&a, &b, IBV_WR_SEND_WITH_INV, 0, 2000);

	assert_non_null(mr);
	assert_non_null(window);

	uint32_t key = ibv_inc_rkey(window->rkey);

	end_connect(&a, &b);
	bind.wr.bind_mw.mw = window;
	bind.wr.bind_mw.rkey = write.wr.wr.rdma.rkey = send.wr.invalidate_rkey = key;
	bind.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ mr, (uintptr_t)b.memory, 64, IBV_ACCESS_REMOTE_WRITE };
	end_post(&b, bind);
	assert_int_equal(end_sent(&b, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	end_post_recv(&b, 0, 2000);
	end_post(&a, write);
	end_post(&a, send);
	end_post(&a, write);

	struct ibv_wc wc = end_received(&b, IBV_WC_SUCCESS);

	assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, key);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dealloc_mw(window), 0);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void the_first_packet_in_rtr_raises_an_event(void **state)
{
	end_ready_to_receive(&a, &b);
	end_ready_to_receive(&b, &a);
	end_ready_to_send(&a);
	for (int i = 0; i < 2; i++) {
		end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 8));
		end_sent(&a, IBV_WC_SUCCESS);
	}
	end_expect_event(&b, IBV_EVENT_COMM_EST);
	end_expect_no_event(&b);
}

static void a_draining_queue_finishes_what_it_began_and_holds_the_rest(void **state)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	end_connect(&a, &b);
	transfer(IBV_WR_SEND, 8);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_move(&a, IBV_QPS_SQD);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 8, 8));
	assert_int_equal(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init), 0);
	assert_true(attr.sq_draining);
	end_expect_no_event(&a);

	end_post_recv(&b, 0, 8);
	end_post_recv(&b, 8, 8);
	end_expect_event(&a, IBV_EVENT_SQ_DRAINED);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, 0);
	end_received(&b, IBV_WC_SUCCESS);
	/* It still answers, and by the time it has, a second send would have shown. */
	end_post(&b, end_request(&b, &a, IBV_WR_ATOMIC_FETCH_AND_ADD, 64, 8));
	end_sent(&b, IBV_WC_SUCCESS);
	end_expect_no_completion(&b);

	end_move(&a, IBV_QPS_RTS);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, 8);
}

static void a_receiver_that_leaves_at_once_has_still_acknowledged(void **state)
{
	end_connect(&a, &b);
	end_post_recv(&a, 0, 8);
	end_post_recv(&b, 0, 8);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	end_received(&a, IBV_WC_SUCCESS);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_received(&b, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(b.qp), 0);
	b.qp = NULL;
	end_sent(&a, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rc_test(every_operation_at_every_length_and_mtu),
		rc_test(sequence_numbers_wrap),
		rc_test(nothing_of_no_bytes_needs_a_key),
		rc_test(atomics_return_the_old_value),
		rc_test(elements_are_gathered_and_scattered),
		rc_test(many_reads_queue_behind_the_limit),
		rc_test(a_fenced_send_carries_what_the_read_fetched),
		rc_test(a_send_waits_for_its_receive_and_keeps_inline_data),
		rc_test(a_send_can_invalidate_a_window),
		rc_test(the_first_packet_in_rtr_raises_an_event),
		rc_test(a_draining_queue_finishes_what_it_began_and_holds_the_rest),
		rc_test(a_receiver_that_leaves_at_once_has_still_acknowledged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
