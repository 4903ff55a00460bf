/* Which packets the transport sends, and which it takes or refuses. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/lock.h"
#include "support/ib_pair.h"

static void a_message_is_cut_at_the_path_mtu_and_acknowledged_once(void **state)
{
	pair_connect(&plain_link);
	pair_post(IBV_WR_RDMA_WRITE, 0, 2049);
	end_sent(&a, IBV_WC_SUCCESS);
	pair_expect(&from_a, 0, VB_OP_WRITE_FIRST, 1000);
	pair_expect(&from_a, 1, VB_OP_WRITE_MIDDLE, 1001);
	pair_expect(&from_a, 2, VB_OP_WRITE_LAST, 1002);
	assert_int_equal(from_a.packets[1].len, VB_BTH_LEN + 1024);
	assert_int_equal(from_a.packets[2].headers.pad, 3);
	pair_expect(&from_b, 0, VB_OP_ACK, 1002);
	assert_int_equal(from_b.packets[0].headers.msn, 1);
	assert_int_equal(from_b.count, 1);
}

static void no_more_reads_are_outstanding_than_allowed(void **state)
{
	pair_connect(&plain_link);
	for (int i = 0; i < 9; i++)
		pair_post(IBV_WR_RDMA_READ, 0, 8);
	assert_int_equal(from_a.count, 4);
	pair_settle();
	assert_int_equal(from_a.count, 9);
}

static void one_read_too_many_ends_the_connection_after_the_earlier_replies(void **state)
{
	pair_open(&ring_link, IBV_QPT_RC);
	b.attr.max_dest_rd_atomic = 1;
	end_connect(&a, &b);
	pair_post(IBV_WR_RDMA_READ, 0, MEMORY);
	pair_post(IBV_WR_RDMA_READ, 0, 8);
	end_sent(&a, IBV_WC_SUCCESS);
	end_sent(&a, IBV_WC_REM_INV_REQ_ERR);
	end_expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_region_that_goes_during_a_read_ends_it(void **state)
{
	pair_connect(&ring_link);
	pair_post(IBV_WR_RDMA_READ, 0, MEMORY);
	while (!from_b.count)
		sim_step(sim);
	assert_int_equal(ibv_dereg_mr(b.mr), 0);
	b.mr = NULL;
	end_sent(&a, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(from_b.count, ring_link.capacity + 1);
}

static void in_a_ping_pong_the_answer_carries_the_acknowledgement(void **state)
{
	uint8_t ping[VB_BTH_LEN];

	pair_connect(&ring_link);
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
	pair_expect(&from_b, 1, VB_OP_ACK, 1000);
	assert_int_equal(from_b.packets[1].len, 2 * VB_BTH_LEN + VB_AETH_LEN + 8);
	end_sent(&b, IBV_WC_SUCCESS);
}

static void strangers_and_other_partitions_are_ignored(void **state)
{
	struct vb_ib_headers send = { .opcode = VB_OP_SEND_ONLY, .psn = 1000 };

	pair_connect(*state);
	end_post_recv(&b, 0, 8);
	pair_inject(3, &b, send, 8);
	send.pkey = 0x8001;
	pair_inject(1, &b, send, 8);
	send.pkey = 0x7fff;
	send.opcode |= VB_IB_UC;
	pair_inject(1, &b, send, 8);
	end_expect_no_completion(&b);
	assert_int_equal(sim->nodes[1].port.device.counters.dropped_packets, 3);
	assert_int_equal(sim->nodes[1].port.device.port.attr.bad_pkey_cntr, 1);
	send.opcode = VB_OP_SEND_ONLY;
	pair_inject(1, &b, send, 8);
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
			pair_close(state);
		pair_connect(&plain_link);
		pair_inject(1, &b,
			    (struct vb_ib_headers){ .opcode = cases[i].opcode,
						    .psn = 1000,
						    .addr = (uintptr_t)b.memory,
						    .rkey = b.mr->rkey,
						    .dma_len = cases[i].dma_len },
			    cases[i].len);
		end_expect_event(&b, cases[i].event);
		pair_expect(&from_b, 0, VB_OP_ACK, 1000);
		assert_int_equal(from_b.packets[0].headers.syndrome, VB_NAK_INVALID_REQUEST);
	}
}

static void stray_answers_are_ignored_and_wrong_ones_fail_the_request(void **state)
{
	pair_connect(&plain_link);
	from_a.lose = UINT64_MAX;
	pair_post(IBV_WR_RDMA_READ, 0, 8);
	pair_inject(2, &a, (struct vb_ib_headers){ .opcode = VB_OP_READ_ONLY, .psn = 1001 }, 8);
	pair_inject(2, &a,
		    (struct vb_ib_headers){
			    .opcode = VB_OP_ACK, .psn = 999, .syndrome = VB_NAK_REMOTE_ACCESS },
		    0);
	end_expect_no_completion(&a);
	pair_inject(2, &a, (struct vb_ib_headers){ .opcode = VB_OP_READ_ONLY, .psn = 1000 }, 12);
	end_sent(&a, IBV_WC_BAD_RESP_ERR);
}

static void multicast_reaches_the_attached_and_no_others(void **state)
{
	struct ibv_ah_attr group = { .is_global = 1,
				     .port_num = 1,
				     .grh.dgid.raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	pair_open(&plain_link, IBV_QPT_UD);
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
		pair_settle();
		end_expect_no_completion(&a);
		end_expect_no_completion(&b);
		assert_int_equal(ibv_detach_mcast(member->qp, &group.grh.dgid, 0), 0);
	}
	assert_int_equal(ibv_destroy_ah(send.wr.wr.ud.ah), 0);
}

static void a_long_read_leaves_in_bursts(void **state)
{
	pair_open(&plain_link, IBV_QPT_RC);
	a.attr.path_mtu = b.attr.path_mtu = IBV_MTU_256;
	end_connect(&a, &b);
	fill_pattern(b.memory, MEMORY, 1);
	pair_post(IBV_WR_RDMA_READ, 0, MEMORY);
	while (!from_b.count)
		sim_step(sim);
	assert_in_range(from_b.count, 1, MEMORY / 256 / 2);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(from_b.count, MEMORY / 256);
	assert_true(!memcmp(a.memory, b.memory, MEMORY));
}

static void on_loopback_only_the_peers_port_is_heard(void **state)
{
	struct vb_link_sink *sink;
	uint8_t send[VB_BTH_LEN];

	pair_open(&udp_link, IBV_QPT_RC);
	sink = &sim->nodes[1].port.sink;
	sim->nodes[1].links[1].link.loopback_port = 5000;
	end_connect(&a, &b);
	end_post_recv(&b, 0, 8);
	vb_ib_headers_encode(send, &(struct vb_ib_headers){ .opcode = VB_OP_SEND_ONLY,
							    .pkey = 0xffff,
							    .dest_qpn = b.qp->qp_num,
							    .psn = 1000 });
	for (uint16_t port = 4999; port <= 5000; port++) {
		end_expect_no_completion(&b);
		vb_lock();
		sink->receive(sink,
			      &(struct vb_packet){ send, sizeof(send), .loopback_port = port });
		vb_unlock();
	}
	end_received(&b, IBV_WC_SUCCESS);
	assert_int_equal(sim->nodes[1].port.device.counters.dropped_packets, 1);
}

static void a_datagram_to_nobody_is_lost_but_a_shortage_is_an_error(void **state)
{
	pair_open(&ring_link, IBV_QPT_UD);
	end_connect(&a, &b);

	struct ibv_ah_attr address = end_address_of(&b);
	struct end_request send = end_request(&a, &b, IBV_WR_SEND, 0, 8);

	send.wr.wr.ud.ah = ibv_create_ah(a.pd, &address);
	send.wr.wr.ud.remote_qpn = b.qp->qp_num;
	sim_set_route_error(&sim->nodes[1], -EHOSTUNREACH);
	end_post(&a, send);
	end_sent(&a, IBV_WC_SUCCESS);
	sim_set_route_error(&sim->nodes[1], -EMFILE);
	end_post(&a, send);
	end_sent(&a, IBV_WC_GENERAL_ERR);
	assert_int_equal(end_state(&a), IBV_QPS_SQE);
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

	pair_open(&ring_link, IBV_QPT_RC);
	fold(&a, period);
	fold(&b, period);
	fill_pattern(a.memory, period, 1);
	end_connect(&a, &b);
	end_post_recv(&b, 0, VB_MAX_MESSAGE + 1);
	pair_post(IBV_WR_SEND, 0, VB_MAX_MESSAGE);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, VB_MAX_MESSAGE);
	end_sent(&a, IBV_WC_SUCCESS);
	assert_true(!memcmp(a.memory, b.memory, period));
	pair_post(IBV_WR_RDMA_READ, 0, VB_MAX_MESSAGE);
	assert_int_equal(end_sent(&a, IBV_WC_SUCCESS).byte_len, VB_MAX_MESSAGE);
	pair_post(IBV_WR_RDMA_WRITE, 0, VB_MAX_MESSAGE + 1);
	end_sent(&a, IBV_WC_LOC_LEN_ERR);
}
#endif

#define link_test(name, kind)                                                                      \
	cmocka_unit_test_prestate_setup_teardown(name, NULL, pair_close, (void *)&(kind))

int main(void)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_message_is_cut_at_the_path_mtu_and_acknowledged_once),
		pair_test(no_more_reads_are_outstanding_than_allowed),
		pair_test(one_read_too_many_ends_the_connection_after_the_earlier_replies),
		pair_test(a_region_that_goes_during_a_read_ends_it),
		pair_test(in_a_ping_pong_the_answer_carries_the_acknowledgement),
		link_test(strangers_and_other_partitions_are_ignored, plain_link),
		link_test(strangers_and_other_partitions_are_ignored, ring_link),
		pair_test(malformed_requests_are_invalid),
		pair_test(stray_answers_are_ignored_and_wrong_ones_fail_the_request),
		pair_test(multicast_reaches_the_attached_and_no_others),
		pair_test(a_long_read_leaves_in_bursts),
		pair_test(on_loopback_only_the_peers_port_is_heard),
		pair_test(a_datagram_to_nobody_is_lost_but_a_shortage_is_an_error),
#ifndef __SANITIZE_THREAD__
		pair_test(a_message_may_be_two_gibibytes_and_no_more),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
