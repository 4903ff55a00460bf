/* Agents, transactions and RMPP on the simulator. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "base/lock.h"
#include "support/cm_sim.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MAX_LEN 20000
#define SEGMENT_DATA 200
#define SEEDS 1500

static struct cm_node *const near = &cm_sim.nodes[0];
static struct cm_node *const far = &cm_sim.nodes[1];
static struct vb_mad_agent client, server;
static struct vb_mad_send send_one;
static uint8_t message[MAX_LEN];

static struct {
	bool silent;
	unsigned int requests, completions;
	int status;
	size_t len;
	uint8_t data[MAX_LEN]; /* the last response, or message that gets none */
} seen;

static void keep(const struct vb_mad_received *mad)
{
	assert_true(mad->len <= MAX_LEN);
	seen.len = mad->len;
	memcpy(seen.data, mad->data, mad->len);
}

static void echo(struct vb_mad_agent *agent, const struct vb_mad_received *request)
{
	static uint8_t response[MAX_LEN];

	seen.requests++;
	if (request->header.method == VB_MAD_SEND) {
		keep(request);
	} else if (!seen.silent) {
		memcpy(response, request->data, request->len);
		response[3] = vb_mad_response_method(request->header.method);
		vb_mad_post(agent, request->from, response, request->len);
	}
}

static void done(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	(void)send;
	seen.completions++;
	seen.status = status;
	if (response)
		keep(response);
}

static void prepare(uint8_t method, size_t len, bool rmpp)
{
	static uint32_t tid;
	const struct vb_mad_header header = { 1, VB_MAD_CLASS_SA, 2, method, .tid = ++tid };

	for (size_t i = 0; i < len; i++)
		message[i] = (uint8_t)(i + i / 253 + tid);
	vb_mad_header_encode(&header, message);
	vb_rmpp_header_encode(&(struct vb_rmpp_header){ .flags = rmpp }, message);
	send_one = (struct vb_mad_send){ .to = cm_sim_address(far),
					 .data = message,
					 .len = len,
					 .timeout_ms = method == VB_MAD_SEND ? 0 : 100,
					 .retries = 3,
					 .done = done };
	seen.requests = seen.completions = 0;
	cm_sim_clear_log();
}

static void send_and_settle(void)
{
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	assert_int_equal(seen.completions, 0);
	assert_true(cm_sim_settle());
	assert_int_equal(seen.completions, 1);
}

static bool arrived_whole(void)
{
	return !seen.status && seen.len == send_one.len &&
	       !memcmp(seen.data + VB_RMPP_HEADER_END, message + VB_RMPP_HEADER_END,
		       seen.len - VB_RMPP_HEADER_END);
}

static struct vb_rmpp_header logged(unsigned int position)
{
	struct vb_rmpp_header rmpp;

	assert_true(position < cm_sim.sent);
	vb_rmpp_header_decode(&rmpp, cm_sim.log[position]);
	return rmpp;
}

static void inject(struct cm_node *from, struct cm_node *to, uint8_t method,
		   struct vb_rmpp_header rmpp)
{
	struct vb_mad_addr sender = cm_sim_address(from);
	uint8_t mad[VB_MAD_LEN];

	memcpy(mad, message, sizeof(mad));
	mad[3] = method;
	vb_rmpp_header_encode(&rmpp, mad);
	cm_sim_clear_log();
	vb_mad_port_receive(&to->port, VB_QPN_GSI, &sender, mad, sizeof(mad));
}

static int start(void **state)
{
	(void)state;
	cm_sim_start(false);
	seen.silent = false;
	client = (struct vb_mad_agent){
		.filter = { .qpn = 1, .mgmt_class = VB_MAD_CLASS_SA, .class_version = 2 },
		.rmpp = true
	};
	server = client;
	server.receive = echo;
	server.filter.methods[0] = 1 << VB_MAD_GET | 1 << VB_MAD_SEND;
	return vb_mad_register(&near->port, &client) || vb_mad_register(&far->port, &server);
}

static int shut_down(void **state)
{
	bool clean;

	(void)state;
	vb_mad_unregister(&client);
	vb_mad_unregister(&server);
	clean = !far->port.assembly_bytes && !far->port.assemblies.count && !near->port.sends.count;
	cm_sim_stop();
	return clean ? 0 : -1;
}

static void agents_overlap_only_in_class_version_oui_and_method(void **state)
{
	const struct vb_mad_filter base = { { 6 }, 0x111, 1, 0x30, 1 };
	struct vb_mad_agent agents[6] = {
		{ base }, { base }, { base }, { base }, { base }, { base }
	};

	(void)state;
	agents[1].filter.mgmt_class++;
	agents[2].filter.class_version++;
	agents[3].filter.oui++;
	agents[4].filter.methods[0] = 8;
	agents[5].filter.methods[0] = 4;
	for (int i = 0; i < 5; i++)
		assert_int_equal(vb_mad_register(&near->port, &agents[i]), 0);
	assert_int_equal(vb_mad_register(&near->port, &agents[5]), -EADDRINUSE);
	vb_mad_unregister(&agents[0]);
	assert_int_equal(vb_mad_register(&near->port, &agents[5]), 0);
	for (int i = 1; i < 6; i++)
		vb_mad_unregister(&agents[i]);
}

static void a_transaction_survives_as_many_losses_as_it_has_retries(void **state)
{
	(void)state;
	prepare(VB_MAD_GET, VB_MAD_LEN, false);
	cm_sim.lose_positions = 1 << 0 | 1 << 2 | 1 << 3;
	send_and_settle();
	assert_true(arrived_whole());
	assert_int_equal(vb_be32(seen.data + VB_MAD_TID_OFFSET), client.id);
	prepare(VB_MAD_GET, VB_MAD_LEN, false);
	cm_sim.lose_positions = 0xf;
	send_and_settle();
	assert_int_equal(seen.status, -ETIMEDOUT);
	assert_int_equal(cm_sim.sent, 4);
}

static void only_the_matching_response_finishes_a_send(void **state)
{
	struct vb_mad_send twin;

	(void)state;
	seen.silent = true;
	prepare(VB_MAD_GET, VB_MAD_LEN, false);
	twin = send_one;
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	assert_int_equal(vb_mad_send(&client, &twin), -EEXIST);
	message[15] ^= 1;
	inject(far, near, VB_MAD_GET_RESPONSE, (struct vb_rmpp_header){ 0 });
	assert_int_equal(seen.completions, 0);
	message[15] ^= 1;
	inject(far, near, VB_MAD_GET_RESPONSE, (struct vb_rmpp_header){ 0 });
	inject(far, near, VB_MAD_GET_RESPONSE, (struct vb_rmpp_header){ 0 });
	assert_int_equal(seen.completions, 1);
	assert_int_equal(near->port.dropped, 2);
}

static void a_cancelled_send_finishes_once_and_is_not_retried(void **state)
{
	(void)state;
	prepare(VB_MAD_GET, VB_MAD_LEN, false);
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	vb_mad_cancel(&send_one);
	vb_mad_cancel(&send_one);
	assert_true(cm_sim_settle());
	assert_int_equal(seen.completions, 1);
	assert_int_equal(seen.status, -ECANCELED);
	assert_int_equal(seen.requests, 1);
}

static void an_unserved_set_is_refused_but_a_trap_is_not(void **state)
{
	(void)state;
	prepare(VB_MAD_SET, VB_MAD_LEN, false);
	send_and_settle();
	assert_int_equal(seen.data[3], 0x81);
	assert_int_equal(vb_be16(seen.data + 4), 0x000c);
	prepare(VB_MAD_TRAP, VB_MAD_LEN, false);
	send_and_settle();
	assert_int_equal(seen.status, -ETIMEDOUT);
}

static void a_long_message_needs_rmpp(void **state)
{
	(void)state;
	prepare(VB_MAD_GET, VB_MAD_LEN + 1, false);
	assert_int_equal(vb_mad_send(&client, &send_one), -EMSGSIZE);
	prepare(VB_MAD_GET, VB_SA_HEADER_END - 1, true);
	assert_int_equal(vb_mad_send(&client, &send_one), -EINVAL);
}

/* The payload length counts the 20 bytes of SA header in every segment. */
static void segments_are_laid_out_as_specified(void **state)
{
	static const uint8_t first[] = { 1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 0x01, 0xd6 };
	static const uint8_t last[] = { 1, 1, 0xfd, 0, 0, 0, 0, 3, 0, 0, 0, 30 };

	(void)state;
	prepare(VB_MAD_SEND, VB_SA_HEADER_END + 2 * SEGMENT_DATA + 10, true);
	send_and_settle();
	assert_int_equal(cm_sim.sent, 5);
	assert_memory_equal(cm_sim.log[0] + VB_MAD_HEADER_LEN, first, sizeof(first));
	assert_int_equal(cm_sim.log[1][3], VB_MAD_SEND | VB_MAD_RESPONSE);
	assert_int_equal(logged(1).type, VB_RMPP_ACK);
	assert_int_equal(logged(2).payload_len, 0);
	assert_memory_equal(cm_sim.log[3] + VB_MAD_HEADER_LEN, last, sizeof(last));
	assert_int_equal(logged(4).segment, 3);
}

static void every_length_arrives_exactly(void **state)
{
	(void)state;
	for (size_t len = VB_SA_HEADER_END; len < VB_SA_HEADER_END + 3 * SEGMENT_DATA; len++) {
		prepare(VB_MAD_GET, len, true);
		send_and_settle();
		assert_true(arrived_whole());
		assert_int_equal(seen.requests, 1);
	}
}

static void rmpp_survives_seeded_faults_both_ways(void **state)
{
	(void)state;
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		uint8_t method = seed % 2 ? VB_MAD_GET : VB_MAD_SEND;

		vb_unlock();
		sim_reseed(cm_sim.sim, seed);
		vb_lock();
		cm_sim.sim->faults.loss = 0.02 * sim_random(cm_sim.sim, 11);
		cm_sim.sim->faults.duplication = cm_sim.sim->faults.reordering = 0.05;
		cm_sim.sim->faults.reorder_delay = VB_MILLISECOND;
		prepare(method, VB_SA_HEADER_END + sim_random(cm_sim.sim, seed % 3 ? 1000 : 19000),
			true);
		send_one.retries = 15;
		send_and_settle();
		if (!arrived_whole() || (method == VB_MAD_SEND && seen.requests != 1) ||
		    far->port.assemblies.count || far->port.sends.count)
			fail_msg("seed %u: status %d, %u deliveries", seed, seen.status,
				 seen.requests);
	}
}

static void a_transfer_whose_peer_falls_silent_times_out(void **state)
{
	(void)state;
	prepare(VB_MAD_SEND, MAX_LEN, true);
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	cm_sim_run_for(25 * VB_MICROSECOND);
	cm_sim.sim->faults.loss = 1;
	assert_true(cm_sim_settle());
	assert_int_equal(seen.status, -ETIMEDOUT);
	assert_int_equal(far->port.assembly_bytes, 0);
}

static void a_receiver_without_memory_stops_the_sender(void **state)
{
	(void)state;
	prepare(VB_MAD_SEND, MAX_LEN, true);
	vb_alloc_fail_after(3);
	send_and_settle();
	assert_int_equal(seen.status, -ECONNABORTED);
	assert_int_equal(seen.requests, 0);
}

static void bad_segments_are_aborted_with_their_reason(void **state)
{
	static const struct {
		struct vb_rmpp_header header;
		uint8_t reason;
	} cases[] = {
		{ { 2, VB_RMPP_DATA, 0, 3, 0, 1 }, VB_RMPP_BAD_VERSION },
		{ { 1, 9, 0, 3, 0, 1 }, VB_RMPP_BAD_TYPE },
		{ { 1, VB_RMPP_DATA, 0, 3, 5, 1 }, VB_RMPP_BAD_STATUS },
		{ { 1, VB_RMPP_DATA, 0, 1, 0, 1 }, VB_RMPP_BAD_FIRST_SEGMENT },
		{ { 1, VB_RMPP_DATA, 0, 3, 0, 2 }, VB_RMPP_BAD_FIRST_SEGMENT },
		{ { 1, VB_RMPP_DATA, 0, 7, 0, 1, { 221 } }, VB_RMPP_BAD_LENGTH },
		{ { 1, VB_RMPP_DATA, 0, 7, 0, 1, { 19 } }, VB_RMPP_BAD_LENGTH },
	};

	(void)state;
	prepare(VB_MAD_GET, VB_MAD_LEN, true);
	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		inject(near, far, VB_MAD_GET, cases[i].header);
		assert_int_equal(logged(0).type, VB_RMPP_ABORT);
		assert_int_equal(logged(0).status, cases[i].reason);
	}
	assert_int_equal(seen.requests, 0);
}

static void an_ack_beyond_the_message_aborts_the_send(void **state)
{
	(void)state;
	prepare(VB_MAD_GET, 1000, true);
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	inject(far, near, VB_MAD_GET_RESPONSE,
	       (struct vb_rmpp_header){ 1, VB_RMPP_ACK, 0, 1, 0, 9, { 9 } });
	assert_int_equal(logged(0).status, VB_RMPP_SEGMENT_TOO_BIG);
	assert_int_equal(seen.status, -ECONNABORTED);
}

/* As if from process `owner` of the near node. */
static void inject_segment(uint16_t owner, uint32_t segment, uint32_t payload_len)
{
	vb_put_be16(message + VB_MAD_TID_OFFSET, owner);
	inject(near, far, VB_MAD_GET,
	       (struct vb_rmpp_header){
		       1, VB_RMPP_DATA, 0, segment == 1 ? 3 : 1, 0, segment, { payload_len } });
}

static void unfinished_messages_are_bounded_and_leave_room_for_others(void **state)
{
	(void)state;
	for (uint16_t owner = 1; owner <= 2; owner++) {
		for (int i = 0; i < 2000; i++) {
			prepare(VB_MAD_GET, VB_MAD_LEN, true);
			inject_segment(owner, 1, 0);
		}
		assert_int_equal(logged(0).type, VB_RMPP_STOP);
		assert_int_equal(far->port.assembly_bytes, (owner == 1 ? 768 : 1024) * VB_MAD_LEN);
	}
	assert_true(cm_sim_settle());
	assert_int_equal(far->port.assemblies.count, 0);
}

/* Returns how many segments of an endless message were taken. */
static uint32_t send_until_stopped(uint16_t owner)
{
	uint32_t segment = 0;

	prepare(VB_MAD_GET, VB_MAD_LEN, true);
	do
		inject_segment(owner, ++segment, 0);
	while (!cm_sim.sent || logged(0).type != VB_RMPP_STOP);
	return segment - 1;
}

static void a_message_is_stopped_at_64_mib(void **state)
{
	const uint32_t data = (64 << 20) - VB_SA_HEADER_END;
	const uint32_t largest = data + (data / SEGMENT_DATA + 1) * 20;

	(void)state;
	cm_sim.sim->faults.loss = 1;
	for (uint32_t extra = 0; extra < 2; extra++) {
		prepare(VB_MAD_GET, VB_MAD_LEN, true);
		inject_segment(1, 1, largest + extra);
		assert_int_equal(logged(0).type, extra ? VB_RMPP_STOP : VB_RMPP_ACK);
	}
	assert_int_equal(send_until_stopped(2), data / SEGMENT_DATA);

	/* A sender with 64 MiB unfinished gets no more than 32 more. */
	prepare(VB_MAD_GET, VB_MAD_LEN, true);
	for (uint32_t segment = 1; far->port.assembly_bytes < 64 << 20; segment++)
		inject_segment(2, segment, 0);
	assert_int_equal(send_until_stopped(2), ((32 << 20) - VB_SA_HEADER_END) / SEGMENT_DATA);
}

static void an_endless_window_is_not_filled_at_once(void **state)
{
	static uint8_t large[2000 * SEGMENT_DATA];

	(void)state;
	prepare(VB_MAD_GET, VB_MAD_LEN, true);
	send_one.data = memcpy(large, message, VB_MAD_LEN);
	send_one.len = sizeof(large);
	assert_int_equal(vb_mad_send(&client, &send_one), 0);
	memcpy(message, large, VB_MAD_LEN);
	inject(far, near, VB_MAD_GET_RESPONSE,
	       (struct vb_rmpp_header){ 1, VB_RMPP_ACK, 0, 1, 0, 1, { UINT32_MAX } });
	assert_int_equal(cm_sim.sent, 1024);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, shut_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(agents_overlap_only_in_class_version_oui_and_method),
		TEST(a_transaction_survives_as_many_losses_as_it_has_retries),
		TEST(only_the_matching_response_finishes_a_send),
		TEST(a_cancelled_send_finishes_once_and_is_not_retried),
		TEST(an_unserved_set_is_refused_but_a_trap_is_not),
		TEST(a_long_message_needs_rmpp),
		TEST(segments_are_laid_out_as_specified),
		TEST(every_length_arrives_exactly),
		TEST(rmpp_survives_seeded_faults_both_ways),
		TEST(a_transfer_whose_peer_falls_silent_times_out),
		TEST(a_receiver_without_memory_stops_the_sender),
		TEST(bad_segments_are_aborted_with_their_reason),
		TEST(an_ack_beyond_the_message_aborts_the_send),
		TEST(unfinished_messages_are_bounded_and_leave_room_for_others),
		TEST(a_message_is_stopped_at_64_mib),
		TEST(an_endless_window_is_not_filled_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
