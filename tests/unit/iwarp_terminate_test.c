/* Every fault that a peer can commit, and the Terminate that answers it, byte for byte. */

#include "base/bytes.h"
#include "support/mpa_peer.h"

enum {
	LARGE = 40000,
	PAGE = 65536
};

static struct side *const server = &rig.server;
static uint8_t ones[LARGE];

static void begin(void)
{
	peer_restart(NULL, NULL);
	peer_establish();
}

static uint64_t base(void)
{
	return (uintptr_t)server->memory;
}

static void expect_closed(void)
{
	side_expect(server, VB_CONN_CLOSED, -ECONNRESET);
	assert_int_equal(side_state(server), IBV_QPS_ERR);
	rig_expect_no_async();
}

static struct vb_terminate expect_refusal(uint32_t control, enum ibv_event_type event)
{
	struct vb_terminate terminate = peer_expect_terminate(control);

	rig_expect_async(event);
	expect_closed();
	return terminate;
}

enum misuse {
	BAD_KEY,
	OUT_OF_BOUNDS,
	NO_RIGHTS,
	OTHER_PD,
	WRAP,
	UNMAPPED,
	MISUSE_COUNT
};

static uint32_t misuse_key(enum misuse misuse, uint64_t *offset)
{
	*offset = base();
	switch (misuse) {
	case BAD_KEY:
		return server->mr->rkey ^ 0x100;
	case OUT_OF_BOUNDS:
		return ibv_reg_mr(rig.pd, server->memory, 7, SIDE_ACCESS)->rkey;
	case NO_RIGHTS:
		return ibv_reg_mr(rig.pd, server->memory, PAGE, IBV_ACCESS_LOCAL_WRITE)->rkey;
	case OTHER_PD:
		return ibv_reg_mr(ibv_alloc_pd(rig.context), server->memory, PAGE, SIDE_ACCESS)
			->rkey;
	case WRAP:
		*offset = UINT64_MAX - 7;
		return server->mr->rkey;
	default:
		*offset += PAGE;
		side_lose_pages(server, PAGE, PAGE);
		return server->mr->rkey;
	}
}

static void writes_are_checked(void **state)
{
	static const uint32_t controls[] = { 0x1100c0, 0x1101c0, 0x0102c0,
					     0x1102c0, 0x1103c0, 0x01ffc0 };

	for (int i = 0; i < 2 * MISUSE_COUNT; i++) {
		uint32_t len = i % 2 ? LARGE : 16;
		uint64_t offset;

		begin();

		uint32_t key = misuse_key(i / 2, &offset);

		/* The header comes alone, so that a large payload would go straight into place. */
		peer_build(peer_tagged(VB_RDMAP_WRITE, key, offset), ones, len);
		peer_write(peer.fpdu, 16);
		rig_settle();
		peer_write(peer.fpdu + 16, peer.fpdu_len - 16);

		struct vb_terminate t = expect_refusal(controls[i / 2], IBV_EVENT_QP_ACCESS_ERR);

		assert_true(t.segment.stag == key && t.segment.offset == offset);
		assert_int_equal(t.segment_len, 14 + len);
		assert_int_equal(server->memory[0], 0);
	}
}

static void reads_are_checked(void **state)
{
	static const uint32_t controls[] = { 0x0100e0, 0x0101e0, 0x0102e0,
					     0x0103e0, 0x0104e0, 0x01ffe0 };

	for (int misuse = 0; misuse < MISUSE_COUNT; misuse++) {
		uint64_t offset;

		begin();

		uint32_t key = misuse_key(misuse, &offset);

		peer_send_read(1, key, offset, 16);

		struct vb_terminate t = expect_refusal(controls[misuse], IBV_EVENT_QP_ACCESS_ERR);

		assert_true(t.segment.msn == 1 && t.read.source_stag == key && t.read.len == 16);
	}
}

static void atomics_are_checked(void **state)
{
	static const uint32_t controls[] = { 0x0100c0, 0x0101c0, 0x0102c0,
					     0x0103c0, 0x0101c0, 0x01ffc0 };
	struct vb_rdmap_atomic atomic = { .data = 1 };

	for (int misuse = 0; misuse < MISUSE_COUNT; misuse++) {
		begin();
		atomic.stag = misuse_key(misuse, &atomic.offset);
		peer_send_atomic(1, &atomic);
		expect_refusal(controls[misuse], IBV_EVENT_QP_ACCESS_ERR);
		assert_int_equal(server->memory[0], 0);
	}
	begin();
	peer_send_atomic(
		1, &(struct vb_rdmap_atomic){ .stag = server->mr->rkey, .offset = base() + 4 });
	expect_refusal(0x0207c0, IBV_EVENT_QP_REQ_ERR);
	begin();
	peer_send_atomic(1, &(struct vb_rdmap_atomic){ .op = 5 });
	expect_refusal(0x0206c0, IBV_EVENT_QP_REQ_ERR);
}

static void the_qp_must_grant_the_access_too(void **state)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };

	for (int kind = 0; kind < 3; kind++) {
		peer_restart(NULL, NULL);
		assert_int_equal(
			ibv_modify_qp(server->qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
		peer_establish();
		if (kind == 0)
			peer_send(peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, base()), ones, 8);
		else if (kind == 1)
			peer_send_read(1, server->mr->rkey, base(), 8);
		else
			peer_send_atomic(1, &(struct vb_rdmap_atomic){ .stag = server->mr->rkey,
								       .offset = base() });
		expect_refusal(kind == 1 ? 0x0102e0 : 0x0102c0, IBV_EVENT_QP_ACCESS_ERR);
	}
}

static void headers_are_checked(void **state)
{
	static const struct {
		uint32_t control;
		uint8_t ddp, rdmap; /* the two control bytes */
		uint32_t queue, msn, offset, len;
	} cases[] = {
		{ 0x1104c0, 0xc2, 0x40 },	       /* tagged, DDP version */
		{ 0x1206c0, 0x40, 0x43, 0, 1 },	       /* untagged, DDP version */
		{ 0x0205c0, 0x41, 0x83, 0, 1 },	       /* RDMAP version */
		{ 0x0206c0, 0x41, 0x4c, 0, 1 },	       /* a reserved opcode */
		{ 0x0206c0, 0xc1, 0x43 },	       /* a tagged Send */
		{ 0x0206c0, 0x41, 0x43, 1, 1 },	       /* a Send on the queue for reads */
		{ 0x0206c0, 0xc1, 0x42 },	       /* a response to no read */
		{ 0x1201c0, 0x41, 0x43, 4, 1 },	       /* queue number */
		{ 0x1203c0, 0x41, 0x43, 0, 2 },	       /* an MSN skipped */
		{ 0x1203c0, 0x41, 0x43, 0, 0 },	       /* an MSN from the past */
		{ 0x1204c0, 0x41, 0x43, 0, 1, 4 },     /* offset */
		{ 0x1205e0, 0x41, 0x41, 1, 1, 0, 32 }, /* a long Read Request */
		{ 0x02ffc0, 0x41, 0x41, 1, 1, 0, 24 }, /* a short one */
		{ 0x1205c0, 0x41, 0x48, 0, 1, 0, 12 }, /* long immediate data */
		{ 0x1202c0, 0x41, 0x4b, 3, 1, 0, 12 }, /* a response to no atomic */
	};

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		uint8_t bytes[VB_DDP_UNTAGGED_LEN] = { cases[i].ddp, cases[i].rdmap };
		struct vb_ddp_header header;

		vb_put_be32(bytes + 6, cases[i].queue);
		vb_put_be32(bytes + 10, cases[i].msn);
		vb_put_be32(bytes + 14, cases[i].offset);
		vb_ddp_decode(&header, bytes, sizeof(bytes));
		begin();
		side_post_recv(server, side_sge(server, 0, 64));
		peer_send(header, ones, cases[i].len);
		expect_refusal(cases[i].control, IBV_EVENT_QP_REQ_ERR);
		cq_expect(server->recv_cq, IBV_WC_WR_FLUSH_ERR);
	}
}

static void a_segment_must_hold_a_header(void **state)
{
	uint8_t fpdu[8] = { 0, 2, 0x41, 0x43 };

	begin();
	vb_mpa_crc_put(fpdu + 4, vb_mpa_crc(VB_MPA_CRC_START, fpdu, 4));
	peer_write(fpdu, sizeof(fpdu));
	expect_refusal(0x100000, IBV_EVENT_QP_REQ_ERR);
}

static void a_send_needs_a_receive(void **state)
{
	begin();
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), ones, 8);
	rig_wait(200 * VB_MILLISECOND);
	peer_expect_silence();
	rig_wait(100 * VB_MILLISECOND);
	expect_refusal(0x1202c0, IBV_EVENT_QP_REQ_ERR);

	peer_restart("VERBATIM_RECV_GRACE", "off");
	peer_establish();
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), ones, 8);
	expect_refusal(0x1202c0, IBV_EVENT_QP_REQ_ERR);
}

static void a_receive_at_fault_keeps_its_status(void **state)
{
	begin();
	side_post_recv(server, side_sge(server, 0, 7));
	side_post_recv(server, side_sge(server, 0, 64));
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), ones, 8);
	peer_expect_terminate(0x1205c0);
	cq_expect(server->recv_cq, IBV_WC_LOC_LEN_ERR);
	cq_expect(server->recv_cq, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(server->memory[0], 0);
	expect_closed();

	begin();
	side_post_recv(server, side_sge(server, SIDE_MEMORY - 4, 8));
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), ones, 8);
	peer_expect_terminate(0x0000c0);
	cq_expect(server->recv_cq, IBV_WC_LOC_PROT_ERR);
	expect_closed();
}

static void reads_beyond_the_depth_find_no_buffer(void **state)
{
	begin();
	for (uint32_t msn = 1; msn <= SIDE_DEPTH + 1; msn++)
		peer_send_read(msn, server->mr->rkey, base(), SIDE_MEMORY);
	assert_int_equal(expect_refusal(0x1202e0, IBV_EVENT_QP_REQ_ERR).segment.msn,
			 SIDE_DEPTH + 1);
}

static void invalidations_are_checked(void **state)
{
	static const enum misuse misuses[] = { BAD_KEY, NO_RIGHTS, OTHER_PD };
	struct vb_ddp_header header = peer_untagged(VB_RDMAP_SEND_INVALIDATE, 1);

	for (size_t i = 0; i < VB_COUNT(misuses); i++) {
		begin();
		side_post_recv(server, side_sge(server, 0, 64));
		header.stag = misuse_key(misuses[i], &header.offset);
		header.offset = 0;
		peer_send(header, ones, 8);
		expect_refusal(misuses[i] == BAD_KEY ? 0x0100c0 : 0x0109c0,
			       IBV_EVENT_QP_ACCESS_ERR);
	}
	begin();

	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { server->mr, base(), 8,
						   IBV_ACCESS_REMOTE_READ } };

	assert_int_equal(ibv_bind_mw(server->qp, window, &bind), 0);
	side_post_recv(server, side_sge(server, 0, 64));
	header.stag = window->rkey;
	peer_send(header, ones, 8);
	expect_refusal(0x0209c0, IBV_EVENT_QP_REQ_ERR);
	assert_int_equal(ibv_dealloc_mw(window), 0);
}

static void a_response_goes_only_where_it_was_asked_for(void **state)
{
	static const struct {
		uint32_t control, stag, offset, len;
	} cases[] = {
		{ 0x1100c0, 0x100, 0, 16 },
		{ 0x1101c0, 0, 1, 16 },
		{ 0x1101c0, 0, 0, 17 },
		{ 0x02ffc0, 0, 0, 15 },
	};

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		begin();
		side_post(server, wr_remote(IBV_WR_RDMA_READ, &rig.client, 0),
			  side_sge(server, 0, 16));
		peer_send(peer_tagged(VB_RDMAP_READ_RESPONSE, server->mr->lkey ^ cases[i].stag,
				      base() + cases[i].offset),
			  ones, cases[i].len);
		peer_expect_terminate(cases[i].control);
		cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(server->memory[1], 0);
	}
}

/* Nor is a damaged header believed, or the last byte of a large payload placed. */
static void a_bad_crc_comes_before_all_else(void **state)
{
	for (int i = 0; i < 4; i++) {
		size_t len = i % 2 ? LARGE : 16;

		begin();
		peer_build(peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, base()), ones, len);
		peer.fpdu[i / 2 ? 5 : 20] ^= 1;
		peer_write(peer.fpdu, 18);
		rig_settle();
		peer_write(peer.fpdu + 18, peer.fpdu_len - 18);
		expect_refusal(0x200200, IBV_EVENT_QP_FATAL);
		assert_true(server->memory[0] == 0 && server->memory[len - 1] == 0);
	}
}

static void markers_must_point_at_their_fpdu(void **state)
{
	peer_restart("VERBATIM_MPA_MARKERS", "on");
	peer_establish();
	peer.sent += 4;
	peer_send(peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, base()), ones, 600);
	expect_refusal(0x200300, IBV_EVENT_QP_FATAL);
}

static void deregistration_stops_a_write_halfway(void **state)
{
	/* Only a payload without a CRC lands piece by piece. */
	peer_restart("VERBATIM_MPA_CRC", "off");
	peer_call((struct vb_mpa_frame){ .revision = 1 });
	side_expect(server, VB_CONN_ESTABLISHED, 0);
	peer_build(peer_tagged(VB_RDMAP_WRITE, server->mr->rkey, base()), ones, LARGE);
	peer_write(peer.fpdu, 116);
	AWAIT(server->memory[99]);
	assert_int_equal(ibv_dereg_mr(server->mr), 0);
	peer_write(peer.fpdu + 116, peer.fpdu_len - 116);
	expect_refusal(0x1100c0, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(server->memory[100], 0);
}

static void deregistration_stops_a_read_halfway(void **state)
{
	begin();
	peer_send_read(1, server->mr->rkey, base(), SIDE_MEMORY);
	rig_settle();
	assert_int_equal(ibv_dereg_mr(server->mr), 0);
	expect_refusal(0x0100e0, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_local_fault_is_announced(void **state)
{
	begin();
	side_post(server, wr_send(), side_sge(server, 0, 8));
	side_post(server, wr_send(), side_sge(server, SIDE_MEMORY, 8));
	side_post(server, wr_send(), side_sge(server, 0, 8));
	peer_expect(VB_RDMAP_SEND);
	peer_expect_terminate(0x000000);
	cq_expect(server->send_cq, IBV_WC_SUCCESS);
	cq_expect(server->send_cq, IBV_WC_LOC_PROT_ERR);
	cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
	expect_closed();
}

static void a_cq_overrun_is_a_global_catastrophe(void **state)
{
	assert_int_equal(ibv_resize_cq(server->recv_cq, 1), 0);
	peer_establish();
	for (int i = 0; i < server->recv_cq->cqe + 2; i++) {
		side_post_recv(server, side_sge(server, 0, 8));
		peer_send(peer_untagged(VB_RDMAP_SEND, (uint32_t)i + 1), ones, 8);
	}
	peer_expect_terminate(0x020800);
	side_expect(server, VB_CONN_CLOSED, -ECONNRESET);
}

/* Of three reads, the peer refuses the second, and echoes it. */
static void terminate_second_read(uint32_t control, enum ibv_wc_status status)
{
	uint8_t message[VB_TERMINATE_MAX_LEN] = { 0 };

	begin();
	for (size_t i = 0; i < 3; i++)
		side_post(server, wr_remote(IBV_WR_RDMA_READ, &rig.client, i),
			  side_sge(server, 0, 8));
	peer_expect(VB_RDMAP_READ_REQUEST);

	struct peer_fpdu second = peer_expect(VB_RDMAP_READ_REQUEST);

	vb_put_be32(message, control << 8);
	vb_ddp_encode(message + 6, &second.header);
	memcpy(message + 24, second.payload, second.len);
	peer_send(peer_untagged(VB_RDMAP_TERMINATE, 1), message, sizeof(message));
	cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
	cq_expect(server->send_cq, status);
	cq_expect(server->send_cq, IBV_WC_WR_FLUSH_ERR);
	expect_closed();
	peer_expect(VB_RDMAP_READ_REQUEST);
	peer_expect_end(0);
}

static void terminates_are_understood(void **state)
{
	terminate_second_read(0x0100e0, IBV_WC_REM_ACCESS_ERR);
	terminate_second_read(0x100007, IBV_WC_REM_ACCESS_ERR); /* siw's form of the same */
	terminate_second_read(0x1202e0, IBV_WC_REM_INV_REQ_ERR);
	terminate_second_read(0x0000e0, IBV_WC_REM_OP_ERR);
	for (size_t len = 0; len <= 4; len += 4) {
		begin();
		peer_send(peer_untagged(VB_RDMAP_TERMINATE, 1), "\x20\x02\0", len);
		rig_expect_async(IBV_EVENT_QP_FATAL);
		expect_closed();
		peer_expect_end(0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(writes_are_checked),
		PEER_TEST(reads_are_checked),
		PEER_TEST(atomics_are_checked),
		PEER_TEST(the_qp_must_grant_the_access_too),
		PEER_TEST(headers_are_checked),
		PEER_TEST(a_segment_must_hold_a_header),
		PEER_TEST(a_send_needs_a_receive),
		PEER_TEST(a_receive_at_fault_keeps_its_status),
		PEER_TEST(reads_beyond_the_depth_find_no_buffer),
		PEER_TEST(invalidations_are_checked),
		PEER_TEST(a_response_goes_only_where_it_was_asked_for),
		PEER_TEST(a_bad_crc_comes_before_all_else),
		PEER_TEST(markers_must_point_at_their_fpdu),
		PEER_TEST(deregistration_stops_a_write_halfway),
		PEER_TEST(deregistration_stops_a_read_halfway),
		PEER_TEST(a_local_fault_is_announced),
		PEER_TEST(a_cq_overrun_is_a_global_catastrophe),
		PEER_TEST(terminates_are_understood),
	};

	memset(ones, 1, sizeof(ones));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
