/* iWARP's data path: every operation, at the sizes where the path changes, and its ordering. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "support/mpa_peer.h"

enum {
	HALF = SIDE_MEMORY / 2,
	PAGE = 65536
};

static struct side *const client = &rig.client;
static struct side *const server = &rig.server;
static const char *const settings[][2] = { { "VERBATIM_MPA_CRC", "on" },
					   { "VERBATIM_MPA_CRC", "off" },
					   { "VERBATIM_MPA_MARKERS", "on" } };

/* Three uneven elements that lie in memory back to front. */
static void split(struct ibv_sge sge[3], const struct side *side, size_t offset, uint32_t len)
{
	uint32_t first = len / 3, second = len / 2;

	sge[0] = side_sge(side, offset + len - first, first);
	sge[1] = side_sge(side, offset + len - first - second, second);
	sge[2] = side_sge(side, offset, len - first - second);
}

/* Scrambled by a Send, put right by a Write, and fetched by a Read that scrambles it again. */
static void round_trip(uint32_t len)
{
	struct ibv_sge sge[3];
	struct ibv_recv_wr recv = { .sg_list = sge, .num_sge = 3 }, *bad;
	struct ibv_send_wr wr = wr_remote(IBV_WR_RDMA_WRITE, client, HALF);

	side_fill(client, 0, len);
	split(sge, server, 0, len);
	assert_int_equal(ibv_post_recv(server->qp, &recv, &bad), 0);
	side_post(client, wr_send(), side_sge(client, 0, len));
	assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, len);
	cq_expect(client->send_cq, IBV_WC_SUCCESS);

	wr.sg_list = sge;
	wr.num_sge = 3;
	side_post(server, wr, sge[0]);
	split(sge, server, HALF, len);
	wr.opcode = IBV_WR_RDMA_READ;
	side_post(server, wr, sge[0]);
	assert_int_equal(cq_expect(server->send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	assert_int_equal(cq_expect(server->send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
	assert_int_equal(memcmp(client->memory + HALF, client->memory, len + 1), 0);
	assert_int_equal(memcmp(server->memory + HALF, server->memory, len + 1), 0);
}

static void data_arrives_intact_without_allocating(void **state)
{
	static const uint32_t lens[] = { 0,    1,     2,     3,	    4,	   511,	  2047,	  2048,
					 9000, 20001, 32730, 64750, 64751, 64755, 250002, 7000003 };

	for (size_t i = 0; i < VB_COUNT(settings); i++) {
		rig_restart(settings[i][0], settings[i][1]);
		rig_connect();
		vb_alloc_fail_after(0);
		for (size_t j = 0; j < VB_COUNT(lens); j++)
			round_trip(lens[j]);
	}
}

static void the_parser_resumes_at_any_byte(void **state)
{
	enum {
		LEN = 9001
	};

	for (size_t variant = 0; variant < VB_COUNT(settings); variant++) {
		peer_restart(settings[variant][0], settings[variant][1]);
		peer_call((struct vb_mpa_frame){ .revision = 1 });
		side_fill(client, 0, LEN);
		peer_build(peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, (uintptr_t)server->memory),
			   client->memory, LEN);
		for (size_t i = 0; i < peer.fpdu_len; i++) {
			assert_int_equal(server->memory[LEN - 1], 0);
			peer_write(peer.fpdu + i, 1);
			rig_turn(0, "");
		}
		AWAIT(server->memory[LEN - 1]);
		assert_memory_equal(server->memory, client->memory, LEN);
	}
}

static void later_elements_land_later(void **state)
{
	rig_restart("VERBATIM_MPA_CRC", "off");
	rig_connect();

	struct ibv_sge sge[] = { side_sge(server, 0, 100000), side_sge(server, 0, 100000) };
	struct ibv_recv_wr recv = { .sg_list = sge, .num_sge = 2 }, *bad;

	side_fill(client, 0, 200000);
	assert_int_equal(ibv_post_recv(server->qp, &recv, &bad), 0);
	side_post(client, wr_send(), side_sge(client, 0, 200000));
	cq_expect(server->recv_cq, IBV_WC_SUCCESS);
	assert_memory_equal(server->memory, client->memory + 100000, 100000);
}

static void scribble(int signal)
{
	for (size_t at = 0; at < HALF; at += PAGE / 2) {
		client->memory[at]++;
		server->memory[at]--;
	}
}

/* A signal stands in for another thread, and strikes between a system call and a sum. */
static void memory_may_change_in_flight(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
						      IBV_WR_SEND };

	rig_connect();
	signal(SIGALRM, scribble);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
	for (size_t i = 0; i < 8 * VB_COUNT(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i % VB_COUNT(opcodes)];

		if (opcode == IBV_WR_SEND)
			side_post_recv(server, side_sge(server, 0, HALF));
		side_post(client, wr_remote(opcode, server, 0), side_sge(client, 0, HALF));
		cq_expect(client->send_cq, IBV_WC_SUCCESS);
		if (opcode == IBV_WR_SEND)
			cq_expect(server->recv_cq, IBV_WC_SUCCESS);
	}
}

static int stop_scribbling(void **state)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	signal(SIGALRM, SIG_IGN);
	return peer_teardown(state);
}

static void a_burst_keeps_its_order(void **state)
{
	struct ibv_send_wr wr = wr_send();

	rig_connect();
	wr.send_flags = IBV_SEND_INLINE;
	for (uint32_t i = 0; i < SIDE_QUEUE; i++) {
		side_post_recv(server, side_sge(server, i * sizeof(i), sizeof(i)));
		vb_put_be32(client->memory, i);
		side_post(client, wr, side_sge(client, 0, sizeof(i)));
	}
	for (uint32_t i = 0; i < SIDE_QUEUE; i++) {
		cq_expect(server->recv_cq, IBV_WC_SUCCESS);
		assert_int_equal(vb_be32(server->memory + i * sizeof(i)), i);
	}
}

static void immediate_data_follows_its_write(void **state)
{
	struct ibv_send_wr wr = wr_remote(IBV_WR_RDMA_WRITE_WITH_IMM, server, 0);

	rig_connect();
	wr.imm_data = htonl(0x11223344);
	for (uint32_t len = 0; len <= 100000; len += 100000) {
		side_post_recv(server, side_sge(server, 0, 0));
		side_post(client, wr_remote(IBV_WR_RDMA_WRITE, server, 0), side_sge(client, 0, 5));
		side_post(client, wr, side_sge(client, 0, len));

		struct ibv_wc wc = cq_expect(server->recv_cq, IBV_WC_SUCCESS);

		assert_true(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM &&
			    wc.wc_flags == IBV_WC_WITH_IMM);
		assert_true(wc.imm_data == wr.imm_data && wc.byte_len == len);
	}
}

static void each_request_has_its_opcode_on_the_wire(void **state)
{
	struct ibv_send_wr wr, *bad;

	peer_establish();
	for (int solicited = 0; solicited < 2; solicited++) {
		wr = wr_remote(IBV_WR_SEND, client, 0);
		wr.send_flags = solicited ? IBV_SEND_SOLICITED : 0;
		wr.invalidate_rkey = htonl(0x01020304);
		side_post(server, wr, side_sge(server, 0, 1));
		wr.opcode = IBV_WR_SEND_WITH_INV;
		side_post(server, wr, side_sge(server, 0, 1));
		wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		side_post(server, wr, side_sge(server, 0, 1));
		assert_int_equal(peer_expect(solicited ? 5 : 3).header.stag, 0);
		assert_int_equal(peer_expect(solicited ? 6 : 4).header.stag, wr.invalidate_rkey);
		peer_expect(0);
		assert_memory_equal(peer_expect(solicited ? 9 : 8).payload, "\1\2\3\4\0\0\0", 8);
	}
	wr.opcode = IBV_WR_SEND_WITH_IMM;
	assert_int_not_equal(ibv_post_send(server->qp, &wr, &bad), 0);
}

static uint64_t atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr wr = wr_remote(opcode, server, 8);
	uint64_t original;

	wr.wr.atomic.compare_add = compare_add;
	wr.wr.atomic.swap = swap;
	side_post(client, wr, side_sge(client, 0, 8));
	cq_expect(client->send_cq, IBV_WC_SUCCESS);
	memcpy(&original, client->memory, 8);
	return original;
}

static void atomics_return_the_old_value(void **state)
{
	rig_connect();
	assert_int_equal(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0xffffffff, 0), 0);
	assert_int_equal(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 0xffffffff);
	assert_int_equal(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 6), 0x100000000);
	assert_int_equal(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000000, 7), 0x100000000);
	assert_int_equal(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 7);
}

static void a_peers_atomics_may_be_masked(void **state)
{
	uint64_t *word = (uint64_t *)(void *)server->memory;
	struct vb_rdmap_atomic add = { VB_RDMAP_FETCH_ADD, 77,		server->mr->rkey,
				       (uintptr_t)word,	   0x100000001, 0x8000000080000000 };
	struct vb_rdmap_atomic swap = { VB_RDMAP_COMPARE_SWAP,
					78,
					server->mr->rkey,
					(uintptr_t)word,
					0xaaaa,
					0xff00,
					0x9900,
					0xff };

	*word = 0x5ffffffff;
	peer_establish();
	peer_send_atomic(1, &add);
	assert_memory_equal(peer_expect(0xb).payload, "\0\0\0\x4d\0\0\0\5\xff\xff\xff\xff", 12);
	peer_send_atomic(2, &swap);
	assert_int_equal(peer_expect(0xb).header.msn, 2);
	assert_int_equal(*word, 0x60000aa00);
}

static void an_atomic_waits_for_the_read_before_it(void **state)
{
	struct ibv_send_wr add = wr_remote(IBV_WR_ATOMIC_FETCH_AND_ADD, server, HALF - 8);

	rig_connect();
	add.wr.atomic.compare_add = UINT64_MAX;
	side_post(client, wr_remote(IBV_WR_RDMA_READ, server, 0), side_sge(client, 0, HALF));
	side_post(client, add, side_sge(client, HALF, 8));
	cq_expect(client->send_cq, IBV_WC_SUCCESS);
	cq_expect(client->send_cq, IBV_WC_SUCCESS);
	assert_true(client->memory[HALF - 1] == 0 && server->memory[HALF - 1] == 0xff);
}

static void answer_read(void)
{
	peer_send(peer_tagged(VB_RDMAP_READ_RESPONSE, server->mr->lkey, (uintptr_t)server->memory),
		  "response", 8);
}

static void reads_keep_to_the_depth_and_fences_wait(void **state)
{
	struct ibv_send_wr fenced = wr_send();

	peer_establish();
	fenced.send_flags = IBV_SEND_FENCE;
	for (int i = 0; i <= SIDE_DEPTH; i++)
		side_post(server, wr_remote(IBV_WR_RDMA_READ, client, 0), side_sge(server, 0, 8));
	side_post(server, wr_send(), side_sge(server, 8, 8));
	side_post(server, fenced, side_sge(server, 0, 8));
	for (int i = 0; i < SIDE_DEPTH; i++)
		peer_expect(VB_RDMAP_READ_REQUEST);
	peer_expect_silence();
	answer_read();
	peer_expect(VB_RDMAP_READ_REQUEST);
	peer_expect(VB_RDMAP_SEND);
	for (int i = 0; i < SIDE_DEPTH; i++) {
		assert_int_equal(cq_expect(server->send_cq, IBV_WC_SUCCESS).opcode,
				 IBV_WC_RDMA_READ);
		cq_expect_empty(server->send_cq);
		peer_expect_silence();
		answer_read();
	}
	assert_memory_equal(peer_expect(VB_RDMAP_SEND).payload, "response", 8);
}

static void a_read_needs_a_depth(void **state)
{
	struct vb_mpa_frame request = { .revision = 2, .enhanced = true };

	peer_call(request);
	side_post(server, wr_remote(IBV_WR_RDMA_READ, client, 0), side_sge(server, 0, 8));
	cq_expect(server->send_cq, IBV_WC_LOC_QP_OP_ERR);
}

static uint32_t bind_window(struct ibv_mw *window)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW };

	wr.bind_mw.mw = window;
	wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ server->mr, (uintptr_t)server->memory, 64,
							  IBV_ACCESS_REMOTE_READ };
	side_post(server, wr, side_sge(server, 0, 0));
	assert_int_equal(cq_expect(server->send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	return wr.bind_mw.rkey;
}

static void a_window_is_closed_from_either_side(void **state)
{
	for (int remotely = 0; remotely < 2; remotely++) {
		rig_restart(NULL, NULL);
		rig_connect();

		struct ibv_send_wr read = wr_remote(IBV_WR_RDMA_READ, server, 0);
		struct ibv_send_wr close = { .opcode = remotely ? IBV_WR_SEND_WITH_INV
								: IBV_WR_LOCAL_INV };

		read.wr.rdma.rkey = bind_window(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2));
		close.invalidate_rkey = read.wr.rdma.rkey;
		side_post(client, read, side_sge(client, 0, 64));
		cq_expect(client->send_cq, IBV_WC_SUCCESS);
		side_post_recv(server, side_sge(server, 0, 0));
		side_post(remotely ? client : server, close, side_sge(client, 0, 0));
		cq_expect(remotely ? client->send_cq : server->send_cq, IBV_WC_SUCCESS);
		if (remotely)
			assert_int_equal(
				cq_expect(server->recv_cq, IBV_WC_SUCCESS).invalidated_rkey,
				close.invalidate_rkey);
		side_post(client, read, side_sge(client, 0, 64));
		cq_expect(client->send_cq, IBV_WC_REM_ACCESS_ERR);
	}
}

static void a_late_receive_is_forgiven(void **state)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_sge sge = side_sge(server, 0, 100000);
	struct ibv_recv_wr recv = { .sg_list = &sge, .num_sge = 1 }, *bad;

	rig.srq = ibv_create_srq(rig.pd, &init);
	side_create_qp(server);
	rig_connect();
	for (int i = 0; i < 3; i++) {
		side_post(client, wr_send(), side_sge(client, 0, 100000));
		side_post(server, wr_send(), side_sge(server, 0, 8));
	}
	for (int i = 0; i < 3; i++) {
		rig_wait(200 * VB_MILLISECOND);
		side_post_recv(client, side_sge(client, 0, 8));
		cq_expect(client->recv_cq, IBV_WC_SUCCESS);
		assert_int_equal(ibv_post_srq_recv(rig.srq, &recv, &bad), 0);
		rig_wait(2 * VB_MILLISECOND);
		cq_expect(server->recv_cq, IBV_WC_SUCCESS);
	}
}

static void vanished_memory_is_an_error(void **state)
{
	enum {
		SEND,
		RECEIVE,
		READ,
		USES
	};

	for (int i = 0; i < USES * 4; i++) {
		uint32_t len = i & 1 ? 3 * PAGE : PAGE + 8;
		uint32_t start = i & 1 ? 0 : PAGE;
		int use = i / 4;

		rig_restart("VERBATIM_MPA_CRC", i & 2 ? "on" : "off");
		rig_connect();
		side_lose_pages(client, PAGE, PAGE);

		struct ibv_sge gone = side_sge(client, start, len - start);

		side_post_recv(client, gone);
		side_post_recv(server, side_sge(server, 0, len));
		if (use == RECEIVE)
			side_post(server, wr_send(), side_sge(server, 0, gone.length));
		else
			side_post(
				client,
				wr_remote(use == READ ? IBV_WR_RDMA_READ : IBV_WR_SEND, server, 0),
				gone);
		cq_expect(use == RECEIVE ? client->recv_cq : client->send_cq, IBV_WC_LOC_PROT_ERR);
		side_expect(client, VB_CONN_CLOSED, -ECONNRESET);
	}
}

/* Sends 20 bytes in two segments, of which the last has `last_len`. */
static void cut_before_the_end(struct vb_ddp_header header, uint32_t last_len)
{
	static const char text[] = "0123456789abcdefghij";
	const uint32_t len = sizeof(text) - 1;

	memset(server->memory, 0, len);
	header.last = false;
	peer_send(header, text, len - last_len);
	rig_settle();
	assert_memory_equal(server->memory + len - 8, (char[8]){ 0 }, 8);
	header.last = true;
	header.offset += len - last_len;
	peer_send(header, text + len - last_len, last_len);
	AWAIT(server->memory[len - 1]);
	assert_memory_equal(server->memory, text, len);
}

static void the_last_bytes_wait_for_a_short_last_segment(void **state)
{
	peer_establish();
	for (uint32_t last_len = 0; last_len <= 8; last_len++) {
		side_post_recv(server, side_sge(server, 0, 100));
		cut_before_the_end(peer_untagged(VB_RDMAP_SEND, last_len + 1), last_len);
		assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, 20);
		cut_before_the_end(
			peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, (uintptr_t)server->memory),
			last_len);
	}
}

static void the_segments_of_a_write_may_lie_apart(void **state)
{
	peer_establish();

	struct vb_ddp_header first =
		peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, (uintptr_t)server->memory);
	struct vb_ddp_header second = first;

	first.last = false;
	second.offset += 12;
	peer_send(first, "0123456789", 10);
	peer_send(second, "ab", 2);
	AWAIT(server->memory[13]);
	assert_memory_equal(server->memory, "0123456789\0\0ab", 14);
}

/* With the pages closed as well, any later touch of them would show as a broken FPDU. */
static void deregistration_stops_a_send_halfway(void **state)
{
	peer_establish();
	side_post(server, wr_send(), side_sge(server, 0, SIDE_MEMORY));
	rig_settle();
	assert_int_equal(ibv_dereg_mr(server->mr), 0);
	mprotect(server->memory, SIDE_MEMORY, PROT_NONE);
	peer_expect_terminate(0x000000);
	cq_expect(server->send_cq, IBV_WC_LOC_PROT_ERR);
}

static void a_long_write_learns_of_its_refusal(void **state)
{
	rig_connect();
	side_post(client, wr_remote(IBV_WR_RDMA_WRITE, server, SIDE_MEMORY - 8),
		  side_sge(client, 0, SIDE_MEMORY));
	cq_expect(client->send_cq, IBV_WC_REM_ACCESS_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(data_arrives_intact_without_allocating),
		PEER_TEST(the_parser_resumes_at_any_byte),
		PEER_TEST(later_elements_land_later),
		PEER_TEST(the_last_bytes_wait_for_a_short_last_segment),
		PEER_TEST(the_segments_of_a_write_may_lie_apart),
		cmocka_unit_test_setup_teardown(memory_may_change_in_flight, rig_setup,
						stop_scribbling),
		PEER_TEST(a_burst_keeps_its_order),
		PEER_TEST(immediate_data_follows_its_write),
		PEER_TEST(each_request_has_its_opcode_on_the_wire),
		PEER_TEST(atomics_return_the_old_value),
		PEER_TEST(a_peers_atomics_may_be_masked),
		PEER_TEST(an_atomic_waits_for_the_read_before_it),
		PEER_TEST(reads_keep_to_the_depth_and_fences_wait),
		PEER_TEST(a_read_needs_a_depth),
		PEER_TEST(a_window_is_closed_from_either_side),
		PEER_TEST(a_late_receive_is_forgiven),
		PEER_TEST(vanished_memory_is_an_error),
		PEER_TEST(deregistration_stops_a_send_halfway),
		PEER_TEST(a_long_write_learns_of_its_refusal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
