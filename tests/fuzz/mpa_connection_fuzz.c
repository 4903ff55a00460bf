/*
 * An iWARP connection from its first byte to its last, over loopback. The input is a script for a
 * hostile peer, the program and the clock. Whatever happens, the program hears of one end at most
 * and nothing after it, each request completes exactly once, and no socket or timer is left.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "fuzz/fuzz.h"
#include "support/mpa_peer.h"

#define MAX_STEPS 40

static struct side *ours;
static int outstanding, descriptors;
static bool ended, peer_called;
static uint32_t peer_msn;

static void say(const void *bytes, size_t len)
{
	send(peer.fd, bytes, len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void say_frame(uint8_t bits)
{
	uint8_t bytes[VB_MPA_MAX_FRAME];
	struct vb_mpa_frame frame = peer_frame(!peer_called);

	frame.revision = bits % 4 ^ 2;
	frame.enhanced = frame.revision == 2;
	frame.rtr ^= bits >> 2 & 7;
	frame.peer_to_peer = frame.rtr;
	frame.reject = bits & 32;
	frame.markers = bits & 64;
	frame.ord = bits & 128 ? 100 : frame.ord;
	peer.crc = true;
	say(bytes, (size_t)vb_mpa_frame_encode(bytes, &frame));
}

static void say_message(uint8_t bits)
{
	static const uint8_t zeros[VB_RDMAP_ATOMIC_LEN];
	uint8_t opcode = bits % 16 % VB_RDMAP_OPCODE_COUNT;
	const struct vb_rdmap_opcode_info *info = &vb_rdmap_opcodes[opcode];
	uint32_t msn = info->queue == VB_RDMAP_QUEUE_SEND && !info->tagged ? ++peer_msn : 1;

	peer_build(info->tagged ? peer_tagged(opcode, 0, 0) : peer_untagged(opcode, msn), zeros,
		   info->fixed_len ? info->fixed_len : bits & 16);
	say(peer.fpdu, peer.fpdu_len >> (bits >> 7));
}

static void say_byte(uint8_t byte)
{
	say(&byte, 1);
}

static void move_socket(uint8_t how)
{
	if (how % 4 == 0)
		shutdown(peer.fd, SHUT_WR);
	else if (how % 4 == 1)
		peer_close();
	else if (how % 4 == 2)
		peer_reset();
	else
		recv(peer.fd, NULL, SIDE_MEMORY, MSG_DONTWAIT | MSG_TRUNC);
}

static void call(uint8_t which)
{
	struct vb_conn_params params = { .qpn = ours->qp ? ours->qp->qp_num : 0,
					 .responder_resources = which >> 4,
					 .initiator_depth = which >> 4 };

	if (which % 8 == 0)
		side_destroy(&rig.listener);
	else if (!ours->conn)
		return;
	else if (which % 8 == 1)
		side_destroy(ours);
	else if (which % 8 == 2)
		ended |= !CALL(ours, reject, 0, NULL, 0);
	else if (which % 8 == 3)
		CALL(ours, confirm, NULL, 0);
	else if (which % 8 < 6)
		CALL(ours, disconnect, NULL, 0);
	else
		CALL(ours, accept, &params);
}

static void collect(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(ours->send_cq, 1, &wc) == 1 || ibv_poll_cq(ours->recv_cq, 1, &wc) == 1)
		assert_true(outstanding-- > 0);
}

/* Reset and destruction discard what is outstanding. */
static void change_qp(uint8_t how)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_SQD, IBV_QPS_ERR, IBV_QPS_RESET,
						    IBV_QPS_INIT };
	struct ibv_qp_attr attr = { .qp_state = states[how % 4] };

	if (!ours->qp)
		return;
	if (how & 4) {
		assert_true(!ibv_destroy_qp(ours->qp));
		ours->qp = NULL;
	} else if (ibv_modify_qp(ours->qp, &attr, IBV_QP_STATE) || attr.qp_state != IBV_QPS_RESET) {
		return;
	}
	collect();
	outstanding = 0;
}

/* The long ones are more than the sockets hold. */
static void post(uint8_t bits)
{
	struct ibv_sge sge = side_sge(ours, 0, bits >= 0xf0 ? SIDE_MEMORY / 4 : 64);
	struct ibv_send_wr send = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = bits & 2 ? IBV_WR_RDMA_READ : IBV_WR_SEND,
				    .send_flags = IBV_SEND_SIGNALED };
	struct ibv_recv_wr recv = { .sg_list = &sge, .num_sge = 1 }, *bad_recv;
	struct ibv_send_wr *bad_send;

	if (ours->qp)
		outstanding += !(bits & 1 ? ibv_post_recv(ours->qp, &recv, &bad_recv)
					  : ibv_post_send(ours->qp, &send, &bad_send));
}

static void let_time_pass(uint8_t exponent)
{
	rig_wait(VB_MILLISECOND << exponent % 18);
}

static void take_events(void)
{
	if (rig.listener.events_heard > rig.listener.events_taken)
		side_take_request(ours);
	/* A request that ends at once does so before it has been taken. */
	while (rig.listener.events_heard > rig.listener.events_taken) {
		rig.listener.events_taken++;
		ended = true;
	}
	while (ours->events_heard > ours->events_taken) {
		enum vb_conn_event_type type =
			ours->events[ours->events_taken++ % VB_COUNT(ours->events)].type;

		assert_true(!ended);
		ended = type == VB_CONN_FAILED || type == VB_CONN_CLOSED;
	}
}

/* The rig's memory takes long to register, so it serves every input. */
static void begin(uint8_t bits)
{
	if (!rig.device) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		rig_setup(NULL);
	}
	descriptors = open_descriptors();
	outstanding = 0;
	peer_msn = 0;
	ended = false;
	peer_called = bits & 1;
	ours = peer_called ? &rig.server : &rig.client;
	if (peer_called)
		peer = (struct mpa_peer){ .fd = peer_socket() };
	else
		peer_be_called();
}

/* A reset leaves no port in timewait, which a long run would use up. */
static void finish(void)
{
	peer_reset();
	rig_settle();
	take_events();
	for (unsigned turn = 0; vb_timers_next() != VB_NEVER || (ours->conn && !ended); turn++) {
		rig_turn(turn, "the connection's end");
		rig_wait(200 * VB_SECOND);
		take_events();
	}
	change_qp(1);
	collect();
	assert_true(!outstanding);
	change_qp(4);
	side_create_qp(ours);
	side_destroy(ours);
	side_destroy(&rig.listener);
	side_open(&rig.listener);
	assert_true(!CALL(&rig.listener, listen));
	assert_true(open_descriptors() == descriptors && vb_timers_next() == VB_NEVER);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const steps[])(uint8_t) = { say_frame,	 say_message, say_byte,
						  move_socket,	 call,	      change_qp,
						  let_time_pass, post };

	begin(size ? data[0] : 0);
	for (size_t at = 1; at + 1 < size && at / 2 < MAX_STEPS; at += 2) {
		steps[data[at] % VB_COUNT(steps)](data[at + 1]);
		if (data[at] < 0x80)
			rig_settle();
		take_events();
	}
	finish();
	return 0;
}
