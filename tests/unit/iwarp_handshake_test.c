/* MPA's requests and replies in every variant, and listeners under strain. */
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/loop.h"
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

static void refusals_are_told_apart(void **state)
{
	struct vb_conn_params params = side_params(client);
	union vb_address address = rig.listener.conn->local;

	side_dial(client, &address, &params);
	side_take_request(server);
	assert_int_equal(CALL(server, reject, 0, "no", 2), 0);

	struct vb_conn_event event = side_expect(client, VB_CONN_FAILED, -ECONNREFUSED);

	assert_true(event.rejection == VB_REJECT_CONSUMER && event.peer.private_data_len == 2);
	assert_memory_equal(client->private_data, "no", 2);
	side_expect_no_event(server);
	side_destroy(server);
	side_destroy(client);

	/* The QP is still good for another try. */
	side_dial(client, &address, &params);
	side_take_request(server);
	side_destroy(server);
	assert_int_equal(side_expect(client, VB_CONN_FAILED, -ECONNREFUSED).rejection,
			 VB_REJECT_CONSUMER);
	side_destroy(client);

	side_destroy(&rig.listener);
	side_dial(client, &address, &params);
	assert_int_equal(side_expect(client, VB_CONN_FAILED, -ECONNREFUSED).rejection,
			 VB_REJECT_NO_SERVICE);
}

static void strangers_are_turned_away(void **state)
{
	static const char greetings[][21] = {
		"GET / HTTP/1.1\r\n\r\n",   "MPA ID Rep Frame\0\1\0\0",	 "MPA ID Req Frame\0\3\0\0",
		"MPA ID Req Frame\0\1\2\1", "MPA ID Req Frame\20\2\0\0",
	};

	for (size_t i = 0; i < VB_COUNT(greetings); i++) {
		peer.fd = peer_socket();
		peer_write(greetings[i], 20);
		peer_expect_end(ECONNRESET);
		peer_close();
	}
	side_expect_no_event(&rig.listener);
	peer_be_called();
	peer_write("HTTP/1.1 400", 12);
	side_expect(client, VB_CONN_FAILED, -EPROTO);
}

static void a_request_may_trickle_in(void **state)
{
	static const char request[] = "MPA ID Req Frame\0\1\0\2hi";

	peer.fd = peer_socket();
	for (size_t i = 0; i < 22; i++) {
		side_expect_no_event(&rig.listener);
		peer_write(request + i, 1);
	}
	assert_int_equal(side_take_request(server).peer.private_data_len, 2);
}

static void data_waits_until_the_qp_is_ready(void **state)
{
	peer = (struct mpa_peer){ .fd = peer_socket() };
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1, .crc = true });
	peer_send(peer_untagged(VB_RDMAP_SEND, 1), "early", 5);
	side_take_request(server);
	rig_wait(VB_SECOND);
	side_post_recv(server, side_sge(server, 0, 8));
	side_accept(server);
	assert_int_equal(cq_expect(server->recv_cq, IBV_WC_SUCCESS).byte_len, 5);
}

static void every_wait_ends(void **state)
{
	peer.fd = peer_socket();
	peer_write("MPA", 3);
	rig_wait(11 * VB_SECOND);
	peer_expect_end(ECONNRESET);

	peer_restart(NULL, NULL);
	peer_be_called();
	rig_wait(59 * VB_SECOND);
	side_expect_no_event(client);
	rig_wait(2 * VB_SECOND);
	side_expect(client, VB_CONN_FAILED, -ETIMEDOUT);

	peer_restart(NULL, NULL);
	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	side_take_request(server);
	rig_wait(121 * VB_SECOND);
	side_expect(server, VB_CONN_FAILED, -ETIMEDOUT);

	peer_restart(NULL, NULL);
	peer_call(peer_frame(false));
	rig_wait(31 * VB_SECOND);
	side_expect(server, VB_CONN_FAILED, -ETIMEDOUT);
	assert_int_equal(side_state(server), IBV_QPS_ERR);
}

static void either_side_can_give_up_halfway(void **state)
{
	struct vb_conn_params params = side_params(client);

	side_dial(client, &rig.listener.conn->local, &params);
	side_take_request(server);
	assert_int_equal(ibv_destroy_qp(client->qp), 0);
	side_expect(client, VB_CONN_FAILED, -ECONNABORTED);
	side_expect(server, VB_CONN_FAILED, -ECONNRESET);
	params = side_params(server);
	assert_int_equal(CALL(server, accept, &params), -EINVAL);

	peer_restart(NULL, NULL);
	peer_be_called();
	peer_close();
	side_expect(client, VB_CONN_FAILED, -ECONNRESET);

	peer_restart(NULL, NULL);
	peer_call(peer_frame(false));
	peer_close();
	side_expect(server, VB_CONN_FAILED, -ECONNRESET);
}

static void a_port_has_one_owner_and_no_time_wait(void **state)
{
	union vb_address address = rig.listener.conn->local;
	struct vb_connector *connector = rig.device->connector;
	struct side first = { 0 }, second = { 0 };

	LOCKED(connector->ops->create(connector, VB_SPACE_TCP, IBV_QPT_RC, &first.conn));
	assert_int_equal(CALL(&first, bind, &address), -EADDRINUSE);
	side_open(&second);
	assert_int_equal(CALL(&first, bind, &second.conn->local), -EADDRINUSE);
	side_destroy(&second);

	rig_connect();
	side_destroy(server);
	side_expect(client, VB_CONN_PEER_CLOSING, 0);
	side_destroy(client);
	side_destroy(&rig.listener);
	rig_settle();
	assert_int_equal(CALL(&first, bind, &address), 0);
	assert_int_equal(CALL(&first, listen), 0);
	side_destroy(&first);
}

static void a_thousand_silent_callers_starve_nobody(void **state)
{
	static int callers[1000];
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	for (int stalled = 0; stalled < 2; stalled++) {
		rig_restart(NULL, NULL);

		int before = rig_descriptors() + (int)VB_COUNT(callers);

		for (size_t i = 0; i < VB_COUNT(callers); i++) {
			callers[i] = peer_socket();
			assert_int_equal(write(callers[i], "MPA", stalled ? 3 : 0),
					 stalled ? 3 : 0);
			LOCKED(vb_loop_progress());
		}
		rig_connect();
		assert_in_range(rig_descriptors(), before, before + 2 + 128);
		for (size_t i = 0; i < VB_COUNT(callers); i++)
			close(callers[i]);
	}
}

static void a_rejected_caller_costs_nothing_while_it_stays(void **state)
{
	int before = rig_descriptors();

	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	peer_write("early", 5);
	side_take_request(server);
	side_destroy(server);
	assert_int_equal(rig_descriptors(), before + 1);
	assert_true(peer_read_frame(true).reject);
	peer_expect_end(0);
}

static void a_listener_outlasts_a_shortage(void **state)
{
	peer.fd = peer_socket();
	peer_send_frame(&(struct vb_mpa_frame){ .revision = 1 });
	vb_alloc_fail_after(0);
	side_expect_no_event(&rig.listener);
	vb_alloc_fail_after(-1);
	rig_wait(VB_SECOND);
	side_take_request(server);

	struct vb_conn_params params = side_params(server);

	for (long successes = 0; successes < 2; successes++) {
		vb_alloc_fail_after(successes);
		assert_int_equal(CALL(server, accept, &params), -ENOMEM);
	}
	vb_alloc_fail_after(-1);
	side_accept(server);
	assert_false(peer_read_frame(true).reject);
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
		PEER_TEST(private_data_fills_the_frame),
		PEER_TEST(refusals_are_told_apart),
		PEER_TEST(strangers_are_turned_away),
		PEER_TEST(a_request_may_trickle_in),
		PEER_TEST(data_waits_until_the_qp_is_ready),
		PEER_TEST(every_wait_ends),
		PEER_TEST(either_side_can_give_up_halfway),
		PEER_TEST(a_port_has_one_owner_and_no_time_wait),
		PEER_TEST(a_thousand_silent_callers_starve_nobody),
		PEER_TEST(a_rejected_caller_costs_nothing_while_it_stays),
		PEER_TEST(a_listener_outlasts_a_shortage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
