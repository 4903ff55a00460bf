/* The transport's rules that show only in its packets and their timing. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/qp_end.h"
#include "support/sim.h"
#include "wire/transport.h"

#define MEMORY (1024 * 1024UL)
#define TIMEOUT (UINT64_C(4096) << 16)
#define LOG_SIZE 512

struct seen {
	struct vb_ib_headers headers;
	size_t len;
	uint64_t at;
};

/* What one node has sent. The packets whose bits are set in `lose` are lost. */
struct log {
	struct seen packets[LOG_SIZE];
	unsigned int count;
	uint64_t lose;
};

static const struct sim_link_kind plain, udp = { .window = 100000 },
					 ring = { .payload_size = 32768, .capacity = 4 };
static struct sim *sim;
static struct qp_end a, b;
static struct log from_a, from_b;

static void record(struct sim *unused, struct sim_packet *packet)
{
	struct log *log = packet->from->number == 1 ? &from_a : &from_b;
	struct seen *seen = &log->packets[log->count % LOG_SIZE];

	*seen = (struct seen){ .len = packet->len, .at = vb_now() };
	assert_true(vb_ib_headers_decode(&seen->headers, packet->data, packet->len) > 0);
	assert_true(all_zero(packet->data + packet->len - seen->headers.pad, seen->headers.pad));
	if (log->count < 64 && log->lose >> log->count & 1)
		packet->copies = 0;
	log->count++;
}

static void open_pair(const struct sim_link_kind *kind, enum ibv_qp_type type)
{
	sim = sim_create(3, kind, 1);
	sim->filter = record;
	memset(&from_a, 0, sizeof(from_a));
	memset(&from_b, 0, sizeof(from_b));
	sim_open_end(&sim->nodes[0], &a, type, MEMORY);
	sim_open_end(&sim->nodes[1], &b, type, MEMORY);
}

static void connect_rc(const struct sim_link_kind *kind)
{
	open_pair(kind, IBV_QPT_RC);
	end_connect(&a, &b);
}

static int close_pair(void **state)
{
	end_close(&a);
	end_close(&b);
	sim_destroy(sim);
	return 0;
}

static void post(enum ibv_wr_opcode opcode, size_t offset, uint32_t len)
{
	end_post(&a, end_request(&a, &b, opcode, offset, len));
}

static void settle(void)
{
	assert_true(sim_settle(sim, 60 * VB_SECOND));
}

static void expect(const struct log *log, unsigned int index, uint8_t opcode, uint32_t psn)
{
	assert_true(index < log->count);
	assert_int_equal(log->packets[index].headers.opcode, opcode);
	assert_int_equal(log->packets[index].headers.psn, psn);
}

static void inject(unsigned int from, struct qp_end *to, struct vb_ib_headers headers, size_t len)
{
	uint8_t bytes[2048] = { 0 };

	headers.dest_qpn = to->qp->qp_num;
	if (!headers.pkey)
		headers.pkey = 0xffff;
	vb_ib_headers_encode(bytes, &headers);
	sim_inject(&sim->nodes[from - 1], &sim->nodes[to == &b], bytes,
		   VB_MAX(vb_ib_opcodes[headers.opcode].headers_len, VB_BTH_LEN) + len);
}

static void a_message_is_cut_at_the_path_mtu_and_acknowledged_once(void **state)
{
	connect_rc(&plain);
	post(IBV_WR_RDMA_WRITE, 0, 2049);
	end_sent(&a, IBV_WC_SUCCESS);
	expect(&from_a, 0, VB_OP_WRITE_FIRST, 1000);
	expect(&from_a, 1, VB_OP_WRITE_MIDDLE, 1001);
	expect(&from_a, 2, VB_OP_WRITE_LAST, 1002);
	assert_int_equal(from_a.packets[1].len, VB_BTH_LEN + 1024);
	assert_int_equal(from_a.packets[2].headers.pad, 3);
	expect(&from_b, 0, VB_OP_ACK, 1002);
	assert_int_equal(from_b.packets[0].headers.msn, 1);
	assert_int_equal(from_b.count, 1);
}

static void a_gap_draws_one_nak_and_is_filled_without_a_timeout(void **state)
{
	connect_rc(&plain);
	from_a.lose = 1 << 1;
	post(IBV_WR_RDMA_WRITE, 0, 5 * 1024);
	end_sent(&a, IBV_WC_SUCCESS);
	expect(&from_b, 0, VB_OP_ACK, 1001);
	assert_int_equal(from_b.packets[0].headers.syndrome, VB_NAK_SEQUENCE);
	expect(&from_b, 1, VB_OP_ACK, 1004);
	expect(&from_a, 5, VB_OP_WRITE_MIDDLE, 1001);
	assert_true(vb_now() - from_a.packets[0].at < VB_MILLISECOND);
}

static void a_repeated_atomic_gets_its_first_answer(void **state)
{
	connect_rc(&plain);
	*(uint64_t *)b.memory = 40;
	from_b.lose = 1;
	post(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	expect(&from_a, 1, VB_OP_FETCH_ADD, 1000);
	assert_int_equal(*(uint64_t *)a.memory, 40);
	assert_int_equal(*(uint64_t *)b.memory, 41);
}

static void a_read_resumes_at_the_reply_that_was_lost(void **state)
{
	connect_rc(&plain);
	fill_pattern(b.memory, 5000, 1);
	from_b.lose = 1 << 2;
	post(IBV_WR_RDMA_READ, 0, 5000);
	end_sent(&a, IBV_WC_SUCCESS);
	expect(&from_a, 1, VB_OP_READ_REQUEST, 1002);
	assert_int_equal(from_a.packets[1].headers.dma_len, 5000 - 2048);
	expect(&from_b, 5, VB_OP_READ_FIRST, 1002);
	assert_memory_equal(a.memory, b.memory, 5000);
}

static void a_split_read_survives_the_loss_of_any_early_packet(void **state)
{
	const uint32_t len = 200 * 1024 + 1;

	for (unsigned int lost = 0; lost < 16; lost++) {
		if (lost)
			close_pair(state);
		open_pair(&udp, IBV_QPT_RC);
		a.attr.max_rd_atomic = b.attr.max_dest_rd_atomic = lost < 8 ? 1 : 4;
		end_connect(&a, &b);
		fill_pattern(b.memory, MEMORY, 1);
		(lost % 2 ? &from_a : &from_b)->lose = 1U << lost / 2 % 4;
		post(IBV_WR_RDMA_READ, 0, len);
		assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, len);
		assert_true(!memcmp(a.memory, b.memory, len));
		assert_true(all_zero(a.memory + len, MEMORY - len));
	}
}

static void no_more_reads_are_outstanding_than_allowed(void **state)
{
	connect_rc(&plain);
	for (int i = 0; i < 9; i++)
		post(IBV_WR_RDMA_READ, 0, 8);
	assert_int_equal(from_a.count, 4);
	settle();
	assert_int_equal(from_a.count, 9);
}

static void one_read_too_many_ends_the_connection_after_the_earlier_replies(void **state)
{
	open_pair(&ring, IBV_QPT_RC);
	b.attr.max_dest_rd_atomic = 1;
	end_connect(&a, &b);
	post(IBV_WR_RDMA_READ, 0, MEMORY);
	post(IBV_WR_RDMA_READ, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_REM_INV_REQ_ERR);
	end_expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_region_that_goes_during_a_read_ends_it(void **state)
{
	connect_rc(&ring);
	post(IBV_WR_RDMA_READ, 0, MEMORY);
	while (!from_b.count)
		sim_step(sim);
	assert_int_equal(ibv_dereg_mr(b.mr), 0);
	b.mr = NULL;
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(from_b.count, ring.capacity + 1);
}

static void retries_are_counted_and_timed(void **state)
{
	open_pair(&plain, IBV_QPT_RC);
	a.attr.retry_cnt = 3;
	end_connect(&a, &b);
	from_a.lose = UINT64_MAX;
	post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 4);
	assert_int_equal(vb_now() - from_a.packets[0].at, 4 * TIMEOUT);
}

static void short_timeouts_together_last_the_least_patience(void **state)
{
	open_pair(&ring, IBV_QPT_RC);
	a.attr.timeout = 8;
	a.attr.retry_cnt = 7;
	end_connect(&a, &b);
	from_a.lose = UINT64_MAX;
	post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 8);
	assert_int_equal(vb_now() - from_a.packets[0].at, UINT64_C(4096) << 14);
}

static void a_timeout_of_zero_and_a_stalled_peer_wait_for_ever(void **state)
{
	for (int stalled = 0; stalled < 2; stalled++) {
		if (stalled)
			close_pair(state);
		open_pair(&udp, IBV_QPT_RC);
		a.attr.timeout = stalled ? 16 : 0;
		sim->nodes[1].stalled = stalled;
		end_connect(&a, &b);
		from_a.lose = UINT64_MAX;
		post(IBV_WR_SEND, 0, 8);
		sim_run_for(sim, 60 * VB_SECOND);
		end_expect_no_completion(&a);
		assert_int_equal(from_a.count, 1);
	}
	sim->nodes[1].stalled = false;
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
}

static void rnr_waits_as_long_as_the_responder_asks(void **state)
{
	open_pair(&udp, IBV_QPT_RC);
	a.attr.rnr_retry = 3;
	b.attr.min_rnr_timer = 20;
	end_connect(&a, &b);
	post(IBV_WR_SEND, 0, 8);
	end_sent(&a, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(from_a.count, 4);
	assert_int_equal(from_b.packets[0].headers.syndrome, VB_AETH_RNR | 20);
	for (unsigned int i = 1; i < 4; i++)
		assert_int_equal(from_a.packets[i].at - from_b.packets[i - 1].at,
				 10240 * VB_MICROSECOND + sim->faults.delay);
}

static void a_lossy_link_is_probed_long_before_the_timeout(void **state)
{
	connect_rc(&udp);
	from_a.lose = 3;
	post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(vb_now() - from_a.packets[0].at < TIMEOUT / 10);
}

static void the_window_is_shared_narrows_on_loss_and_recovers(void **state)
{
	uint32_t window = udp.window / vb_link_packet_cost(1024);
	struct qp_end c;
	struct qp_end d;

	connect_rc(&udp);
	sim_open_end(&sim->nodes[0], &c, IBV_QPT_RC, MEMORY);
	sim_open_end(&sim->nodes[1], &d, IBV_QPT_RC, MEMORY);
	end_connect(&c, &d);
	from_a.lose = 1;
	post(IBV_WR_RDMA_WRITE, 0, MEMORY);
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
	post(IBV_WR_RDMA_WRITE, 0, MEMORY);
	end_post(&c, end_request(&c, &d, IBV_WR_RDMA_READ, 0, MEMORY));
	end_sent(&c, IBV_WC_SUCCESS);
	assert_int_equal(end_state(&a), IBV_QPS_RTS);
	end_close(&c);
	end_close(&d);
}

static void in_a_ping_pong_the_answer_carries_the_acknowledgement(void **state)
{
	uint8_t ping[VB_BTH_LEN];

	connect_rc(&ring);
	end_post_recv(&a, 0, 8);
	end_post_recv(&a, 0, 8);
	end_post_recv(&b, 0, 8);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	end_sent(&b, IBV_WC_SUCCESS);
	vb_ib_headers_encode(ping, &(struct vb_ib_headers){ .opcode = VB_OP_SEND_ONLY,
							    .pkey = 0xffff,
							    .dest_qpn = b.qp->qp_num,
							    .psn = 1000 });
	sim_inject(&sim->nodes[0], &sim->nodes[1], ping, sizeof(ping));
	end_received(&b, IBV_WC_SUCCESS);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	assert_int_equal(from_b.count, 2);
	expect(&from_b, 1, VB_OP_ACK, 1000);
	assert_int_equal(from_b.packets[1].len, 2 * VB_BTH_LEN + VB_AETH_LEN + 8);
	end_sent(&b, IBV_WC_SUCCESS);
}

static void work_waits_for_a_link_and_survives_a_short_outage(void **state)
{
	open_pair(&ring, IBV_QPT_RC);
	sim_set_route_error(&sim->nodes[1], -EINPROGRESS);
	end_connect(&a, &b);
	fill_pattern(a.memory, MEMORY, 1);
	post(IBV_WR_RDMA_WRITE, 0, MEMORY);
	sim_run_for(sim, 20 * TIMEOUT);
	assert_int_equal(from_a.count, 0);
	sim_set_route_error(&sim->nodes[1], 0);
	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	sim_run_for(sim, 3 * TIMEOUT);
	sim_set_route_error(&sim->nodes[1], 0);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(!memcmp(a.memory, b.memory, MEMORY));

	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	post(IBV_WR_RDMA_WRITE, 0, 8);
	end_sent(&a, IBV_WC_RETRY_EXC_ERR);
}

static void what_a_peer_sent_before_leaving_still_counts(void **state)
{
	connect_rc(&udp);
	end_post_recv(&a, 0, 8);
	post(IBV_WR_RDMA_WRITE, 0, 8);
	while (!from_b.count)
		sim_step(sim);
	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&a, IBV_WC_SUCCESS);
}

static void strangers_and_other_partitions_are_ignored(void **state)
{
	struct vb_ib_headers send = { .opcode = VB_OP_SEND_ONLY, .psn = 1000 };

	connect_rc(*state);
	end_post_recv(&b, 0, 8);
	inject(3, &b, send, 8);
	send.pkey = 0x8001;
	inject(1, &b, send, 8);
	send.pkey = 0x7fff;
	send.opcode |= VB_IB_UC;
	inject(1, &b, send, 8);
	end_expect_no_completion(&b);
	assert_int_equal(sim->nodes[1].port.device.counters.dropped_packets, 3);
	assert_int_equal(sim->nodes[1].port.device.port.attr.bad_pkey_cntr, 1);
	send.opcode = VB_OP_SEND_ONLY;
	inject(1, &b, send, 8);
	end_received(&b, IBV_WC_SUCCESS);
}

static void malformed_requests_are_invalid(void **state)
{
	static const struct {
		uint8_t opcode;
		uint32_t len, dma_len;
		enum ibv_event_type event;
	} cases[] = {
		{ VB_OP_MASK, 0, 0, IBV_EVENT_QP_REQ_ERR },
		{ VB_OP_SEND_MIDDLE, 1024, 0, IBV_EVENT_QP_REQ_ERR },
		{ VB_OP_WRITE_LAST, 4, 0, IBV_EVENT_QP_REQ_ERR },
		{ VB_OP_SEND_FIRST, 1020, 0, IBV_EVENT_QP_ACCESS_ERR },
		{ VB_OP_SEND_ONLY, 1028, 0, IBV_EVENT_QP_ACCESS_ERR },
		{ VB_OP_WRITE_ONLY, 8, 4, IBV_EVENT_QP_ACCESS_ERR },
		{ VB_OP_WRITE_FIRST, 1024, 1024, IBV_EVENT_QP_ACCESS_ERR },
		{ VB_OP_READ_REQUEST, 4, 4, IBV_EVENT_QP_ACCESS_ERR },
		{ VB_OP_READ_REQUEST, 0, VB_MAX_MESSAGE + 1, IBV_EVENT_QP_ACCESS_ERR },
	};

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		if (i)
			close_pair(state);
		connect_rc(&plain);
		inject(1, &b,
		       (struct vb_ib_headers){ .opcode = cases[i].opcode,
					       .psn = 1000,
					       .addr = (uintptr_t)b.memory,
					       .rkey = b.mr->rkey,
					       .dma_len = cases[i].dma_len },
		       cases[i].len);
		end_expect_event(&b, cases[i].event);
		expect(&from_b, 0, VB_OP_ACK, 1000);
		assert_int_equal(from_b.packets[0].headers.syndrome, VB_NAK_INVALID_REQUEST);
	}
}

static void stray_answers_are_ignored_and_wrong_ones_fail_the_request(void **state)
{
	connect_rc(&plain);
	from_a.lose = UINT64_MAX;
	post(IBV_WR_RDMA_READ, 0, 8);
	inject(2, &a, (struct vb_ib_headers){ .opcode = VB_OP_READ_ONLY, .psn = 1001 }, 8);
	inject(2, &a,
	       (struct vb_ib_headers){
		       .opcode = VB_OP_ACK, .psn = 999, .syndrome = VB_NAK_REMOTE_ACCESS },
	       0);
	end_expect_no_completion(&a);
	inject(2, &a, (struct vb_ib_headers){ .opcode = VB_OP_READ_ONLY, .psn = 1000 }, 12);
	end_sent(&a, IBV_WC_BAD_RESP_ERR);
}

static void uc_loses_whole_messages_and_no_receive(void **state)
{
	open_pair(&plain, IBV_QPT_UC);
	end_connect(&a, &b);
	post(IBV_WR_SEND, 0, 8);
	settle();
	end_post_recv(&b, 0, 4096);
	from_a.lose = 1 << 2 | 1 << 6;
	post(IBV_WR_SEND, 0, 3000);
	post(IBV_WR_SEND, 0, 3001);
	post(IBV_WR_SEND, 0, 3002);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, 3002);
	assert_int_equal(from_b.count, 0);
}

static void multicast_reaches_the_attached_and_no_others(void **state)
{
	struct ibv_ah_attr group = { .is_global = 1,
				     .port_num = 1,
				     .grh.dgid.raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	open_pair(&plain, IBV_QPT_UD);
	end_connect(&a, &b);

	struct end_request send = end_request(&a, &a, IBV_WR_SEND, 0, 8);

	send.wr.wr.ud.ah = ibv_create_ah(a.pd, &group);
	send.wr.wr.ud.remote_qpn = VB_QPN_MULTICAST;
	send.wr.wr.ud.remote_qkey = END_QKEY;
	for (struct qp_end *member = &a; member; member = member == &a ? &b : NULL) {
		end_post_recv(&a, 0, 48);
		end_post_recv(&b, 0, 48);
		assert_int_equal(ibv_attach_mcast(member->qp, &group.grh.dgid, 0), 0);
		end_post(&a, send);
		end_sent(&a, IBV_WC_SUCCESS);
		end_received(member, IBV_WC_SUCCESS);
		assert_memory_equal(member->memory + 36, group.grh.dgid.raw + 12, 4);
		settle();
		end_expect_no_completion(&a);
		end_expect_no_completion(&b);
		assert_int_equal(ibv_detach_mcast(member->qp, &group.grh.dgid, 0), 0);
	}
	assert_int_equal(ibv_destroy_ah(send.wr.wr.ud.ah), 0);
}

#ifndef __SANITIZE_THREAD__ /* its shadow memory would not fold */
/* Gives the end a vast memory that is one small file over and over. */
static void fold(struct qp_end *end, size_t period)
{
	int fd = memfd_create("folded", 0);

	assert_int_equal(ftruncate(fd, (off_t)period), 0);
	assert_int_equal(ibv_dereg_mr(end->mr), 0);
	munmap(end->memory, end->size);
	end->size = VB_MAX_MESSAGE + period;
	end->memory = mmap(NULL, end->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t at = 0; at < end->size; at += period)
		assert_ptr_equal(mmap(end->memory + at, period, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
				 end->memory + at);
	close(fd);
	end->mr = ibv_reg_mr(end->pd, end->memory, end->size, END_ALL_ACCESS);
	assert_non_null(end->mr);
}

static void a_message_may_be_two_gibibytes_and_no_more(void **state)
{
	const size_t period = 8 * MEMORY;

	open_pair(&ring, IBV_QPT_RC);
	fold(&a, period);
	fold(&b, period);
	fill_pattern(a.memory, period, 1);
	end_connect(&a, &b);
	end_post_recv(&b, 0, VB_MAX_MESSAGE + 1);
	post(IBV_WR_SEND, 0, VB_MAX_MESSAGE);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, VB_MAX_MESSAGE);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(!memcmp(a.memory, b.memory, period));
	post(IBV_WR_RDMA_READ, 0, VB_MAX_MESSAGE);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, VB_MAX_MESSAGE);
	post(IBV_WR_RDMA_WRITE, 0, VB_MAX_MESSAGE + 1);
	end_sent(&a, IBV_WC_LOC_LEN_ERR);
}
#endif

#define pair_test(name) cmocka_unit_test_teardown(name, close_pair)
#define link_test(name, kind)                                                                      \
	cmocka_unit_test_prestate_setup_teardown(name, NULL, close_pair, (void *)&(kind))

int main(void)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_message_is_cut_at_the_path_mtu_and_acknowledged_once),
		pair_test(a_gap_draws_one_nak_and_is_filled_without_a_timeout),
		pair_test(a_repeated_atomic_gets_its_first_answer),
		pair_test(a_read_resumes_at_the_reply_that_was_lost),
		pair_test(a_split_read_survives_the_loss_of_any_early_packet),
		pair_test(no_more_reads_are_outstanding_than_allowed),
		pair_test(one_read_too_many_ends_the_connection_after_the_earlier_replies),
		pair_test(a_region_that_goes_during_a_read_ends_it),
		pair_test(retries_are_counted_and_timed),
		pair_test(short_timeouts_together_last_the_least_patience),
		pair_test(a_timeout_of_zero_and_a_stalled_peer_wait_for_ever),
		pair_test(rnr_waits_as_long_as_the_responder_asks),
		pair_test(a_lossy_link_is_probed_long_before_the_timeout),
		pair_test(the_window_is_shared_narrows_on_loss_and_recovers),
		pair_test(in_a_ping_pong_the_answer_carries_the_acknowledgement),
		pair_test(work_waits_for_a_link_and_survives_a_short_outage),
		pair_test(what_a_peer_sent_before_leaving_still_counts),
		link_test(strangers_and_other_partitions_are_ignored, plain),
		link_test(strangers_and_other_partitions_are_ignored, ring),
		pair_test(malformed_requests_are_invalid),
		pair_test(stray_answers_are_ignored_and_wrong_ones_fail_the_request),
		pair_test(uc_loses_whole_messages_and_no_receive),
		pair_test(multicast_reaches_the_attached_and_no_others),
#ifndef __SANITIZE_THREAD__
		pair_test(a_message_may_be_two_gibibytes_and_no_more),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
