/* devices: iwarp roce wire ib */
/*
 * After thousands of like messages the lock is biased, keys are remembered and headers predicted.
 * Each case gets there first, and then does something else, which must be answered as it always is.
 */
#include <string.h>
#include <sys/mman.h>

#include "programs/support/joined.h"

#define WARM_UP 1500
#define GRH_LEN 40
#define PAGE 4096UL

static struct ibv_ah *ah;

static struct end_request request_for(enum ibv_wr_opcode opcode, size_t offset, uint32_t len)
{
	struct end_request request = end_request(&a, &b, opcode, offset, len);

	if (a.qp->qp_type == IBV_QPT_UD) {
		request.wr.wr.ud.ah = ah;
		request.wr.wr.ud.remote_qpn = b.qp->qp_num;
		request.wr.wr.ud.remote_qkey = END_QKEY;
	}
	return request;
}

static struct ibv_wc pass(struct end_request request)
{
	struct ibv_wc wc;

	end_post_recv(&b, request.wr.wr_id, PAGE);
	end_post(&a, request);
	wc = end_received(&b, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_SUCCESS);
	return wc;
}

static void warm_up(void)
{
	bool connected = a.qp->qp_type != IBV_QPT_UD;

	for (int i = 0; i < WARM_UP; i++)
		pass(request_for(connected && i % 2 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND, 0,
				 8));
}

static void every_short_length_arrives_exactly(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };

	warm_up();
	for (uint32_t len = 0; len < 1100; len += len < 300 ? 1 : 3) {
		for (size_t i = 0; i < sizeof(opcodes) / sizeof(*opcodes); i++) {
			size_t offset = PAGE + len % 7;
			struct ibv_wc wc;

			fill_pattern(a.memory + offset, len + 16, len);
			memset(b.memory + PAGE - 16, 0, PAGE);
			wc = pass(request_for(opcodes[i], offset, len));
			assert_int_equal(wc.byte_len, len);
			assert_int_equal(wc.wr_id, offset);
			assert_int_equal(wc.qp_num, b.qp->qp_num);
			assert_int_equal(wc.opcode, i ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
			assert_int_equal(wc.imm_data, i ? htobe32(END_IMMEDIATE) : 0);
			assert_memory_equal(b.memory + offset, a.memory + offset, len);
			assert_true(all_zero(b.memory + offset - 16, 16));
			assert_true(all_zero(b.memory + offset + len, 16));
		}
	}
}

/* Leaves a key that was good a moment ago. */
static void deregister(struct qp_end *end, struct ibv_mr *stale)
{
	struct ibv_mr *other = ibv_reg_mr(end->pd, end->memory, end->size, END_ALL_ACCESS);

	*stale = *end->mr;
	assert_int_equal(ibv_dereg_mr(end->mr), 0);
	end->mr = other;
}

static void a_send_needs_its_key_every_time(void **state)
{
	struct end_request request = request_for(IBV_WR_SEND, 0, 8);
	struct ibv_mr stale;

	warm_up();
	deregister(&a, &stale);
	end_post(&a, request);
	end_sent(&a, IBV_WC_LOC_PROT_ERR);
}

static void so_does_a_receive(void **state)
{
	struct ibv_mr stale;

	warm_up();
	end_post_recv(&b, PAGE, 8);
	deregister(&b, &stale);
	fill_pattern(a.memory, 8, 1);
	end_post(&a, request_for(IBV_WR_SEND, 0, 8));
	end_received(&b, IBV_WC_LOC_PROT_ERR);
	assert_true(all_zero(b.memory + PAGE, 8));
}

static void expect_write_refused(struct end_request write)
{
	fill_pattern(a.memory, a.size, 1);
	memset(b.memory, 0, b.size);
	end_post(&a, write);
	end_post(&a, request_for(IBV_WR_RDMA_READ, 0, 0));

	struct ibv_async_event event = await_event(&b, IBV_EVENT_QP_ACCESS_ERR);

	ibv_ack_async_event(&event);
	assert_true(all_zero(b.memory, b.size));
}

static void and_a_write(void **state)
{
	struct end_request write = request_for(IBV_WR_RDMA_WRITE, 0, 8);
	struct ibv_mr stale;

	warm_up();
	deregister(&b, &stale);
	expect_write_refused(write);
}

static void a_key_that_loses_a_right_has_lost_it(void **state)
{
	struct end_request write = request_for(IBV_WR_RDMA_WRITE, 0, 8);

	warm_up();
	assert_int_equal(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				      IBV_ACCESS_LOCAL_WRITE),
			 0);
	expect_write_refused(write);
}

static void a_write_stops_at_the_regions_end(void **state)
{
	struct end_request write = request_for(IBV_WR_RDMA_WRITE, 0, 8);

	warm_up();
	write.wr.wr.rdma.remote_addr += b.size - 7;
	expect_write_refused(write);
}

static void and_at_its_start(void **state)
{
	struct end_request write = request_for(IBV_WR_RDMA_WRITE, 0, 8);

	warm_up();
	write.wr.wr.rdma.remote_addr--;
	expect_write_refused(write);
}

static void a_receive_that_is_too_short_fails(void **state)
{
	warm_up();
	end_post_recv(&b, 0, 7);
	end_post(&a, request_for(IBV_WR_SEND, 0, 8));
	end_received(&b, IBV_WC_LOC_LEN_ERR);
}

static void a_late_receive_gets_its_message(void **state)
{
	warm_up();
	for (uint8_t i = 1; i <= 3; i++) {
		a.memory[i] = i;
		end_post(&a, request_for(IBV_WR_SEND, i, 1));
	}
	end_expect_no_completion(&b);
	for (uint8_t i = 1; i <= 3; i++) {
		end_post_recv(&b, PAGE, 1);
		end_received(&b, IBV_WC_SUCCESS);
		assert_int_equal(b.memory[PAGE], i);
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, i);
	}
}

static void a_read_among_sends_brings_its_data(void **state)
{
	warm_up();
	fill_pattern(b.memory + PAGE, 8, 9);
	end_post_recv(&b, 0, 8);
	end_post(&a, request_for(IBV_WR_RDMA_READ, PAGE, 8));
	end_post(&a, request_for(IBV_WR_SEND, 0, 8));
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
	assert_memory_equal(a.memory + PAGE, b.memory + PAGE, 8);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
}

static void only_signalled_sends_complete(void **state)
{
	warm_up();
	for (size_t i = 1; i <= 30; i++) {
		struct end_request request = request_for(IBV_WR_SEND, i, 8);

		request.wr.send_flags = i % 10 == 0 || i == 1 ? IBV_SEND_SIGNALED : 0;
		end_post_recv(&b, 0, 8);
		end_post(&a, request);
	}
	for (size_t i = 0; i <= 30; i += 10)
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).wr_id, i ? i : 1);
	end_expect_no_completion(&a);
}

static void a_full_queue_refuses_work(void **state)
{
	struct ibv_sge sge = { (uintptr_t)b.memory, 8, b.mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad = NULL;

	warm_up();
	for (int i = 0; i < END_DEPTH; i++)
		assert_int_equal(ibv_post_recv(b.qp, &wr, &bad), 0);
	assert_int_equal(ibv_post_recv(b.qp, &wr, &bad), ENOMEM);
	assert_ptr_equal(bad, &wr);
}

static void error_flushes_what_comes_later(void **state)
{
	warm_up();
	end_move(&a, IBV_QPS_ERR);
	end_post_recv(&a, 0, 8);
	end_post(&a, request_for(IBV_WR_SEND, 0, 8));
	end_received(&a, IBV_WC_WR_FLUSH_ERR);
	end_sent(&a, IBV_WC_WR_FLUSH_ERR);
}

static void a_missing_page_fails_a_short_send(void **state)
{
	uint8_t *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, page, PAGE, IBV_ACCESS_ON_DEMAND);
	struct end_request request = request_for(IBV_WR_SEND, 0, 8);

	warm_up();
	request.sge = (struct ibv_sge){ (uintptr_t)page, 8, mr->lkey };
	pass(request);
	assert_int_equal(mprotect(page, PAGE, PROT_NONE), 0);
	end_post(&a, request);
	end_sent(&a, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(ibv_dereg_mr(mr) || munmap(page, PAGE), 0);
}

static struct ibv_ah *ah_with_class(uint8_t traffic_class)
{
	struct ibv_ah_attr address = end_address_of(&b);
	struct ibv_ah *created;

	address.is_global = 1;
	address.grh.hop_limit = 1;
	address.grh.traffic_class = traffic_class;
	assert_int_equal(ibv_query_gid(b.context, 1, 0, &address.grh.dgid), 0);
	assert_non_null(created = ibv_create_ah(a.pd, &address));
	return created;
}

static void each_datagram_has_its_own_header(void **state)
{
	struct ibv_ah *handles[2];

	if (is_iwarp(&a))
		return; /* it has no UD */
	close_joined_pair(NULL);
	open_ud_pair(NULL);
	end_connect(&a, &b);
	ah = handles[0] = ah_with_class(0);
	handles[1] = ah_with_class(0x40);
	warm_up();
	for (uint32_t i = 0; i < 40; i++) {
		uint32_t len = i / 4 * 3;
		struct ibv_ah_attr reply;
		struct ibv_wc wc;

		ah = handles[i / 2 % 2];
		fill_pattern(a.memory, len, i);
		wc = pass(request_for(i % 3 ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, 0, len));
		assert_int_equal(wc.byte_len, GRH_LEN + len);
		assert_int_equal(wc.src_qp, a.qp->qp_num);
		assert_int_equal(wc.wc_flags, IBV_WC_GRH | (i % 3 ? 0 : IBV_WC_WITH_IMM));
		assert_memory_equal(b.memory + GRH_LEN, a.memory, len);
		assert_int_equal(ibv_init_ah_from_wc(b.context, 1, &wc, (void *)b.memory, &reply),
				 0);
		assert_int_equal(reply.grh.traffic_class, i / 2 % 2 * 0x40);
	}

	struct end_request stranger = request_for(IBV_WR_SEND, 0, 8);

	stranger.wr.wr.ud.remote_qkey++;
	end_post_recv(&b, 0, PAGE);
	end_post(&a, stranger);
	end_sent(&a, IBV_WC_SUCCESS);
	end_post(&a, request_for(IBV_WR_SEND, 0, 1));
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, GRH_LEN + 1);
	assert_int_equal(ibv_destroy_ah(handles[0]) || ibv_destroy_ah(handles[1]), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		joined_test(every_short_length_arrives_exactly),
		joined_test(a_send_needs_its_key_every_time),
		joined_test(so_does_a_receive),
		joined_test(and_a_write),
		joined_test(a_key_that_loses_a_right_has_lost_it),
		joined_test(a_write_stops_at_the_regions_end),
		joined_test(and_at_its_start),
		joined_test(a_receive_that_is_too_short_fails),
		joined_test(a_late_receive_gets_its_message),
		joined_test(a_read_among_sends_brings_its_data),
		joined_test(only_signalled_sends_complete),
		joined_test(a_full_queue_refuses_work),
		joined_test(error_flushes_what_comes_later),
		joined_test(a_missing_page_fails_a_short_send),
		joined_test(each_datagram_has_its_own_header),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
