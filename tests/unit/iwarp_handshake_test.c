/* MPA's requests and replies in every variant. */
#include "support/mpa_peer.h"

static struct side *const client = &rig.client;
static struct side *const server = &rig.server;

/* One Send each way, long enough to hold markers. */
static void exchange(struct side *side, uint32_t peer_msn)
{
	side_fill(side, 0, 1501);
	side_post_recv(side, side_sge(side, 2000, 2000));
	peer_send(peer_untagged(VB_RDMAP_SEND, peer_msn), side->memory, 1501);
	assert_int_equal(cq_expect(side->recv_cq, IBV_WC_SUCCESS).byte_len, 1501);
	side_post(side, wr_send(), side_sge(side, 2000, 1501));

	struct peer_fpdu echo = peer_expect(VB_RDMAP_SEND);

	assert_true(echo.len == 1501 && echo.header.msn == 1);
	assert_memory_equal(echo.payload, side->memory, 1501);
}

static void expect_depths(const struct side *side, int ird, int ord)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	ibv_query_qp(side->qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC, &init);
	assert_int_equal(attr.max_dest_rd_atomic, ird);
	assert_int_equal(attr.max_rd_atomic, ord);
}

static void each_revision_is_answered_in_kind(void **state)
{
	for (uint8_t revision = 0; revision <= 2; revision++) {
		peer_restart(NULL, NULL);

		struct vb_mpa_frame reply =
			peer_call((struct vb_mpa_frame){ .revision = revision });

		assert_true(reply.revision == revision && !reply.enhanced && reply.crc);
		side_expect(server, VB_CONN_ESTABLISHED, 0);
		exchange(server, 1);
	}
}

static void exchange_in_version_0(struct side *side)
{
	struct vb_ddp_header header = peer_untagged(VB_RDMAP_SEND, 1);

	header.ddp_version = header.rdmap_version = 0;
	peer.send_markers = true;
	side_post_recv(side, side_sge(side, 2000, 2000));
	peer_send(header, side->memory, 1501);
	cq_expect(side->recv_cq, IBV_WC_SUCCESS);
	side_post(side, wr_send(), side_sge(side, 0, 1501));
	header = peer_expect(VB_RDMAP_SEND).header;
	assert_true(header.ddp_version == 0 && header.rdmap_version == 0);
}

/* RFC 5044, appendix C: it has markers and CRCs whatever we ask, and headers of version 0. */
static void a_consortium_adapter_has_its_way(void **state)
{
	struct vb_mpa_frame frame = { .revision = 0, .markers = true, .crc = true };
	struct vb_mpa_frame reply = peer_call(frame);

	assert_true(reply.revision == 0 && reply.markers && reply.crc);
	exchange_in_version_0(server);

	peer_restart(NULL, NULL);
	assert_false(peer_be_called().markers);
	frame.reply = true;
	peer_send_frame(&frame);
	side_expect(client, VB_CONN_REPLY, 0);
	exchange_in_version_0(client);
}

static void either_side_can_ask_for_crcs(void **state)
{
	for (int asked = 0; asked < 2; asked++) {
		struct vb_mpa_frame reply = { .reply = true, .revision = 1, .crc = asked };

		peer_restart("VERBATIM_MPA_CRC", "off");
		assert_int_equal(
			peer_call((struct vb_mpa_frame){ .revision = 1, .crc = asked }).crc, asked);
		exchange(server, 1);

		peer_restart("VERBATIM_MPA_CRC", "off");
		assert_false(peer_be_called().crc);
		peer_send_frame(&reply);
		side_expect(client, VB_CONN_REPLY, 0);
		exchange(client, 1);
	}
}

static void markers_go_to_whoever_asks(void **state)
{
	for (int wishes = 1; wishes < 4; wishes++) {
		struct vb_mpa_frame frame = { .revision = 1, .markers = wishes & 2 };

		peer_restart("VERBATIM_MPA_MARKERS", wishes & 1 ? "on" : "off");
		assert_int_equal(peer_call(frame).markers, wishes & 1);
		exchange(server, 1);

		peer_restart("VERBATIM_MPA_MARKERS", wishes & 1 ? "on" : "off");
		assert_int_equal(peer_be_called().markers, wishes & 1);
		frame.reply = true;
		peer_send_frame(&frame);
		side_expect(client, VB_CONN_REPLY, 0);
		exchange(client, 1);
	}
}

static void a_responder_takes_each_kind_of_rtr(void **state)
{
	struct vb_mpa_frame request = peer_frame(false);

	for (request.rtr = 1; request.rtr <= VB_MPA_RTR_READ; request.rtr *= 2) {
		peer_restart(NULL, NULL);
		assert_int_equal(peer_call(request).rtr, request.rtr);
		side_expect_no_event(server);
		if (request.rtr == VB_MPA_RTR_SEND)
			peer_send(peer_untagged(VB_RDMAP_SEND, 1), NULL, 0);
		else if (request.rtr == VB_MPA_RTR_WRITE)
			peer_send(peer_tagged(VB_RDMAP_WRITE, 0, 0), NULL, 0);
		else
			peer_send_read(1, 0, 0, 0);
		side_expect(server, VB_CONN_ESTABLISHED, 0);
		if (request.rtr == VB_MPA_RTR_READ)
			assert_int_equal(peer_expect(VB_RDMAP_READ_RESPONSE).header.stag, 0x5151);
		exchange(server, request.rtr == VB_MPA_RTR_SEND ? 2 : 1);
	}
}

static void an_initiator_sends_the_rtr_that_was_chosen(void **state)
{
	struct vb_mpa_frame reply = peer_frame(true);

	for (reply.rtr = VB_MPA_RTR_WRITE; reply.rtr <= VB_MPA_RTR_READ; reply.rtr *= 2) {
		bool read = reply.rtr == VB_MPA_RTR_READ;

		peer_restart(NULL, NULL);
		assert_true(peer_be_called().rtr & reply.rtr);
		peer_send_frame(&reply);
		side_expect(client, VB_CONN_REPLY, 0);
		assert_int_equal(peer_expect(read ? VB_RDMAP_READ_REQUEST : VB_RDMAP_WRITE).len,
				 read ? VB_RDMAP_READ_LEN : 0);
		if (read)
			peer_send(peer_tagged(VB_RDMAP_READ_RESPONSE, 1, 0), NULL, 0);
		exchange(client, 1);
	}
}

static void a_responder_does_not_speak_first(void **state)
{
	peer_call(peer_frame(false));
	side_post(server, wr_send(), side_sge(server, 0, 8));
	rig_wait(5 * VB_SECOND);
	peer_expect_silence();
	peer_send(peer_tagged(VB_RDMAP_WRITE, 0, 0), NULL, 0);
	peer_expect(VB_RDMAP_SEND);

	/* Unless there is no RTR to wait for, and the initiator stays silent, as siw's may. */
	peer_restart(NULL, NULL);
	peer_call((struct vb_mpa_frame){ .revision = 1 });
	side_post(server, wr_send(), side_sge(server, 0, 8));
	peer_expect_silence();
	rig_wait(VB_SECOND);
	peer_expect(VB_RDMAP_SEND);
}

static void a_silent_responder_is_nudged(void **state)
{
	struct vb_mpa_frame reply = peer_frame(true);

	for (int silent = 0; silent < 2; silent++) {
		peer_restart(NULL, NULL);
		peer_be_called();
		peer_send_frame(&reply);
		side_expect(client, VB_CONN_REPLY, 0);
		peer_expect(VB_RDMAP_WRITE);
		if (!silent)
			exchange(client, 1);
		rig_wait(100 * VB_SECOND);
		for (int i = 0; silent && i < 3; i++)
			assert_int_equal(peer_expect(VB_RDMAP_WRITE).len, 0);
		peer_expect_silence();
	}
}

static void depths_are_negotiated(void **state)
{
	struct vb_mpa_frame frame = peer_frame(false);

	frame.ird = 2;
	frame.ord = 128;
	frame = peer_call(frame);
	assert_true(frame.ird == SIDE_DEPTH && frame.ord == 2);
	expect_depths(server, SIDE_DEPTH, 2);

	peer_restart(NULL, NULL);
	frame = peer_frame(false);
	frame.ird = frame.ord = VB_MPA_DEPTH_UNSTATED;
	frame = peer_call(frame);
	assert_true(frame.ird == VB_MPA_DEPTH_UNSTATED && frame.ord == VB_MPA_DEPTH_UNSTATED);
	expect_depths(server, SIDE_DEPTH, SIDE_DEPTH);

	peer_restart(NULL, NULL);
	peer_be_called();
	frame = peer_frame(true);
	frame.ird = 1;
	frame.ord = 9;
	peer_send_frame(&frame);

	struct vb_conn_params told = side_expect(client, VB_CONN_REPLY, 0).peer;

	assert_true(told.responder_resources == 9 && told.initiator_depth == 1);
	expect_depths(client, 9, 1);
}

static void impossible_replies_are_terminated(void **state)
{
	for (int deep = 0; deep < 2; deep++) {
		struct vb_mpa_frame reply = peer_frame(true);

		if (deep)
			reply.ord = VB_MAX_RD_ATOMIC + 1;
		else
			reply.rtr = VB_MPA_RTR_SEND;
		peer_restart(NULL, NULL);
		peer_be_called();
		peer_send_frame(&reply);
		peer_expect_terminate(deep ? 0x200600 : 0x200700);
		side_expect(client, VB_CONN_FAILED, -EPROTO);
	}

	struct vb_mpa_frame newer = peer_frame(true);

	peer_restart("VERBATIM_MPA_REVISION", "1");
	peer_be_called();
	peer_send_frame(&newer);
	peer_expect_terminate(0x200400);
	side_expect(client, VB_CONN_FAILED, -EPROTO);
}

static void an_initiator_that_cannot_go_on_says_so(void **state)
{
	struct vb_mpa_frame reply = peer_frame(true);

	reply.peer_to_peer = false;
	reply.rtr = 0;
	peer_restart(NULL, NULL);
	peer_be_called();
	peer_send_frame(&reply);
	side_expect(client, VB_CONN_REPLY, 0);
	assert_int_equal(CALL(client, reject, 0, NULL, 0), 0);
	peer_expect_terminate(0x200500);
}

static void private_data_fills_the_frame(void **state)
{
	for (uint16_t most = 508; most <= 512; most += 4) {
		rig_restart("VERBATIM_MPA_REVISION", most == 512 ? "1" : "2");

		struct vb_conn_params params = side_params(client);

		side_fill(client, 0, 1024);
		params.private_data = client->memory;
		params.private_data_len = most;
		side_dial(client, &rig.listener.conn->local, &params);
		assert_int_equal(side_take_request(server).peer.private_data_len, most);
		assert_memory_equal(rig.listener.private_data, client->memory, most);

		params = side_params(server);
		params.private_data = client->memory + 512;
		params.private_data_len = most + 1;
		assert_int_equal(CALL(server, accept, &params), -EINVAL);
		params.private_data_len = most;
		assert_int_equal(CALL(server, accept, &params), 0);
		assert_int_equal(side_expect(client, VB_CONN_REPLY, 0).peer.private_data_len, most);
		assert_memory_equal(client->private_data, client->memory + 512, most);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(each_revision_is_answered_in_kind),
		PEER_TEST(a_consortium_adapter_has_its_way),
		PEER_TEST(either_side_can_ask_for_crcs),
		PEER_TEST(markers_go_to_whoever_asks),
		PEER_TEST(a_responder_takes_each_kind_of_rtr),
		PEER_TEST(an_initiator_sends_the_rtr_that_was_chosen),
		PEER_TEST(a_responder_does_not_speak_first),
		PEER_TEST(a_silent_responder_is_nudged),
		PEER_TEST(depths_are_negotiated),
		PEER_TEST(impossible_replies_are_terminated),
		PEER_TEST(an_initiator_that_cannot_go_on_says_so),
		PEER_TEST(private_data_fills_the_frame),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
