/* UC and UD. */
/* devices: roce wire ib */
#include <string.h>

#include "programs/support/qp_pair.h"

#define GRH_LEN 40

static void uc_moves_long_messages_without_loss(void **state)
{
	fill_pattern(a.memory, PAIR_MEMORY, 1);
	end_connect(&a, &b);
	/* Far more than any socket buffer or ring holds. */
	for (int i = 0; i < 16; i++)
		end_post_recv(&b, 0, PAIR_MEMORY);
	for (int i = 0; i < 16; i++)
		end_post(&a, end_request(&a, &b, i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM,
					 0, PAIR_MEMORY - 1));
	for (int i = 0; i < 16; i++) {
		end_sent(&a, IBV_WC_SUCCESS);
		assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, PAIR_MEMORY - 1);
	}
	assert_true(!memcmp(a.memory, b.memory, PAIR_MEMORY - 1));
}

static void uc_drops_a_forbidden_write_in_silence(void **state)
{
	struct end_request write = end_request(&a, &b, IBV_WR_RDMA_WRITE, 0, 5000);

	fill_pattern(a.memory, 5000, 1);
	write.wr.wr.rdma.rkey ^= 1;
	end_connect(&a, &b);
	end_post_recv(&b, 8000, 8);
	end_post(&a, write);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
	assert_true(all_zero(b.memory, 5000));
	end_expect_no_event(&b);
}

static void uc_fails_a_receive_that_is_too_short(void **state)
{
	end_connect(&a, &b);
	end_post_recv(&b, 0, 7);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_LOC_LEN_ERR);
}

static void a_send_error_stops_only_the_send_queue(void **state)
{
	struct end_request bad = end_request(&a, &b, IBV_WR_SEND, 0, 8);

	bad.sge.lkey ^= 1;
	end_connect(&a, &b);
	end_post_recv(&a, 0, 8);
	end_post_recv(&b, 0, 8);
	end_post(&a, bad);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 8));
	end_sent(&a, IBV_WC_LOC_PROT_ERR);
	end_sent(&a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(end_state(&a), IBV_QPS_SQE);

	end_post(&b, end_request(&b, &a, IBV_WR_SEND, 0, 8));
	end_received(&a, IBV_WC_SUCCESS);
	end_move(&a, IBV_QPS_RTS);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 3));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, 3);
}

static void send_by(struct qp_end *from, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey,
		    uint32_t len, enum ibv_wc_status status)
{
	struct end_request request = end_request(from, from, IBV_WR_SEND_WITH_IMM, 0, len);

	assert_non_null(ah);
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = qpn;
	request.wr.wr.ud.remote_qkey = qkey;
	end_post(from, request);
	end_sent(from, status);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void send_to_b(uint32_t qkey, uint32_t len, enum ibv_wc_status status)
{
	struct ibv_ah_attr address = end_address_of(&b);

	send_by(&a, ibv_create_ah(a.pd, &address), b.qp->qp_num, qkey, len, status);
}

static void a_datagram_can_be_answered_from_its_completion(void **state)
{
	struct ibv_ah_attr address = end_address_of(&b);

	fill_pattern(a.memory, 101, 1);
	end_connect(&a, &b);
	end_post_recv(&b, 0, GRH_LEN + 101);
	send_to_b(END_QKEY, 101, IBV_WC_SUCCESS);

	struct ibv_wc wc = end_received(&b, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, GRH_LEN + 101);
	assert_int_equal(wc.src_qp, a.qp->qp_num);
	assert_int_equal(wc.slid, address.dlid);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM | (address.is_global ? IBV_WC_GRH : 0));
	assert_int_equal(be32toh(wc.imm_data), END_IMMEDIATE);
	assert_memory_equal(b.memory + GRH_LEN, a.memory, 101);

	end_post_recv(&a, 0, GRH_LEN);
	send_by(&b, ibv_create_ah_from_wc(b.pd, &wc, (struct ibv_grh *)b.memory, 1), wc.src_qp,
		END_QKEY, 0, IBV_WC_SUCCESS);
	assert_int_equal(end_received(&a, IBV_WC_SUCCESS).src_qp, b.qp->qp_num);
}

static void every_gid_is_usable_and_shows_in_the_grh(void **state)
{
	struct ibv_ah_attr address = end_address_of(&b);
	bool roce = address.is_global;
	const uint8_t *gid = address.grh.dgid.raw;
	int tried = 0;

	end_connect(&a, &b);
	address.is_global = true;
	for (int i = 0; !ibv_query_gid(a.context, 1, i, &address.grh.dgid); i++) {
		if (all_zero(gid + 8, 8))
			continue;
		address.grh.sgid_index = (uint8_t)i;
		end_post_recv(&b, 0, GRH_LEN + 8);
		send_by(&a, ibv_create_ah(a.pd, &address), b.qp->qp_num, END_QKEY, 8,
			IBV_WC_SUCCESS);
		struct ibv_wc wc = end_received(&b, IBV_WC_SUCCESS);

		assert_true(wc.wc_flags & IBV_WC_GRH);
		if (roce && all_zero(gid, 10) && gid[10] == 0xff) {
			assert_int_equal(wc.sl, 0xa);
			assert_int_equal(b.memory[20], 0x45);
			assert_memory_equal(b.memory + 32, gid + 12, 4);
		} else {
			assert_int_equal(wc.sl, roce ? 0x9 : 0);
			assert_int_equal(b.memory[0] >> 4, 6);
			assert_int_equal(b.memory[6], roce ? 17 : 0x1b);
			assert_memory_equal(b.memory + 8, gid, 16);
		}
		tried++;
	}
	assert_true(tried > 0);
}

static void a_wrong_qkey_is_dropped_and_counted(void **state)
{
	struct ibv_port_attr before;
	struct ibv_port_attr after;

	end_connect(&a, &b);
	end_post_recv(&b, 0, 100);
	assert_int_equal(ibv_query_port(b.context, 1, &before), 0);
	send_to_b(END_QKEY + 1, 1, IBV_WC_SUCCESS);
	/* The top bit asks for the sender's own Q_Key. */
	send_to_b(0x80000000, 2, IBV_WC_SUCCESS);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).byte_len, GRH_LEN + 2);
	assert_int_equal(ibv_query_port(b.context, 1, &after), 0);
	assert_int_equal(after.qkey_viol_cntr, before.qkey_viol_cntr + 1);
}

static void a_datagram_must_fit_the_mtu_and_its_receive(void **state)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(a.context, 1, &port), 0);

	uint32_t mtu = 128U << port.active_mtu;

	end_connect(&a, &b);
	end_post_recv(&b, 0, GRH_LEN + mtu);
	end_post_recv(&b, 0, GRH_LEN + mtu - 1);
	send_to_b(END_QKEY, mtu, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
	send_to_b(END_QKEY, mtu + 1, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(end_state(&a), IBV_QPS_SQE);
	end_move(&a, IBV_QPS_RTS);
	send_to_b(END_QKEY, mtu, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_LOC_LEN_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		uc_test(uc_moves_long_messages_without_loss),
		uc_test(uc_drops_a_forbidden_write_in_silence),
		uc_test(uc_fails_a_receive_that_is_too_short),
		uc_test(a_send_error_stops_only_the_send_queue),
		ud_test(a_datagram_can_be_answered_from_its_completion),
		ud_test(every_gid_is_usable_and_shows_in_the_grh),
		ud_test(a_wrong_qkey_is_dropped_and_counted),
		ud_test(a_datagram_must_fit_the_mtu_and_its_receive),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
