#include "support/iwarp_rig.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "base/sys.h"
#include "iwarp/iwarp.h"
#include "memory/nofault.h"

enum {
	EAGER_TURNS = 1000,
	PATIENT_TURNS = 20000, /* of a millisecond each */
	QUIET_TURNS = 40,
};

struct rig rig;
static int descriptors_at_start;

void rig_turn(unsigned turn, const char *awaited)
{
	if (turn > EAGER_TURNS + PATIENT_TURNS)
		fail_msg("never came true: %s", awaited);
	if (!LOCKED(vb_loop_progress(vb_thread.held)) && turn > EAGER_TURNS)
		usleep(1000);
}

void rig_settle(void)
{
	for (int quiet = 0; quiet < QUIET_TURNS; quiet++)
		if (LOCKED(vb_loop_progress(vb_thread.held)))
			quiet = 0;
}

void rig_wait(uint64_t delay)
{
	rig_settle();
	vb_lock();
	vb_clock_advance(vb_now() + delay);
	vb_unlock();
	rig_settle();
}

int rig_setup(void **state)
{
	/* cmocka takes SIGSEGV and SIGBUS for itself around each call, with no hook to stop it. */
	static struct sigaction guard;

	if (!vb_clock_is_virtual()) {
		vb_clock_make_virtual();
		vb_nofault_install();
		sigaction(SIGSEGV, NULL, &guard);
	}
	sigaction(SIGSEGV, &guard, NULL);
	sigaction(SIGBUS, &guard, NULL);
	rig = (struct rig){ 0 };
	assert_int_equal(LOCKED(vb_iwarp_device_create(
				 &(struct vb_device_config){ .name = "vb_iwarp0" }, &rig.device)),
			 0);
	rig.context = ibv_open_device(&rig.device->ibv);
	assert_non_null(rig.context);
	fcntl(rig.context->async_fd, F_SETFL, O_NONBLOCK);
	rig.pd = ibv_alloc_pd(rig.context);
	side_open(&rig.listener);
	assert_int_equal(CALL(&rig.listener, listen), 0);
	side_create_qp(&rig.client);
	side_create_qp(&rig.server);
	descriptors_at_start = open_descriptors();
	return 0;
}

int rig_teardown(void **state)
{
	vb_alloc_fail_after(-1);
	side_destroy(&rig.client);
	side_destroy(&rig.server);
	side_destroy(&rig.listener);
	for (int stage = 0; stage < 3; stage++)
		rig_wait(200 * VB_SECOND);
	assert_int_equal(open_descriptors(), descriptors_at_start - 1);
	assert_true(vb_timers_next() == VB_NEVER);
	ibv_close_device(rig.context);
	munmap(rig.client.memory, SIDE_MEMORY);
	munmap(rig.server.memory, SIDE_MEMORY);
	vb_lock();
	vb_device_fini(rig.device);
	vb_free(rig.device);
	vb_unlock();
	return 0;
}

void rig_restart(const char *variable, const char *value)
{
	rig_teardown(NULL);
	if (variable)
		setenv(variable, value, 1);
	rig_setup(NULL);
	if (variable)
		unsetenv(variable);
}

void rig_connect(void)
{
	struct vb_conn_params params = side_params(&rig.client);

	side_dial(&rig.client, &rig.listener.conn->local, &params);
	side_take_request(&rig.server);
	side_accept(&rig.server);
	side_expect(&rig.client, VB_CONN_REPLY, 0);
	side_expect(&rig.server, VB_CONN_ESTABLISHED, 0);
}

void rig_expect_async(enum ibv_event_type type)
{
	struct ibv_async_event event;

	AWAIT(ibv_get_async_event(rig.context, &event) == 0);
	ibv_ack_async_event(&event);
	assert_int_equal(event.event_type, type);
}

void rig_expect_no_async(void)
{
	struct ibv_async_event event;

	assert_int_equal(ibv_get_async_event(rig.context, &event), -1);
}

static void hear(struct vb_conn *conn, const struct vb_conn_event *event)
{
	struct side *side = conn->owner;

	assert_true(side->events_heard - side->events_taken < (int)VB_COUNT(side->events));
	side->events[side->events_heard++ % VB_COUNT(side->events)] = *event;
	if (event->peer.private_data_len)
		memcpy(side->private_data, event->peer.private_data, event->peer.private_data_len);
	if (event->request) {
		event->request->handler = hear;
		event->request->owner = side;
	}
}

void side_open(struct side *side)
{
	struct vb_connector *connector = rig.device->connector;
	union vb_address loopback = { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } };

	assert_int_equal(
		LOCKED(connector->ops->create(connector, VB_SPACE_TCP, IBV_QPT_RC, &side->conn)),
		0);
	side->conn->handler = hear;
	side->conn->owner = side;
	assert_int_equal(CALL(side, bind, &loopback), 0);
}

void side_create_qp(struct side *side)
{
	if (!side->memory) {
		side->memory = mmap(NULL, SIDE_MEMORY, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		side->mr = ibv_reg_mr(rig.pd, side->memory, SIDE_MEMORY, SIDE_ACCESS);
		side->send_cq = ibv_create_cq(rig.context, SIDE_QUEUE, NULL, NULL, 0);
		side->recv_cq = ibv_create_cq(rig.context, SIDE_QUEUE, NULL, NULL, 0);
	}

	struct ibv_qp_init_attr init = {
		.send_cq = side->send_cq,
		.recv_cq = side->recv_cq,
		.srq = rig.srq,
		.cap = { SIDE_QUEUE, SIDE_QUEUE, 4, 4, 64 },
		.qp_type = IBV_QPT_RC,
	};

	side->qp = ibv_create_qp(rig.pd, &init);
	assert_true(side->mr && side->qp);
	assert_int_equal(side_state(side), IBV_QPS_INIT);
}

void side_destroy(struct side *side)
{
	vb_lock();
	if (side->conn)
		rig.device->connector->ops->destroy(side->conn);
	side->conn = NULL;
	vb_unlock();
}

struct vb_conn_params side_params(const struct side *side)
{
	return (struct vb_conn_params){ .qpn = side->qp->qp_num,
					.responder_resources = SIDE_DEPTH,
					.initiator_depth = SIDE_DEPTH };
}

void side_dial(struct side *side, const union vb_address *to, const struct vb_conn_params *params)
{
	side_open(side);
	side->conn->remote = *to;
	assert_int_equal(CALL(side, resolve, VB_SECOND), 0);
	side_expect(side, VB_CONN_RESOLVED, 0);
	assert_int_equal(CALL(side, connect, params), 0);
}

struct vb_conn_event side_take_request(struct side *side)
{
	struct vb_conn_event event = side_expect(&rig.listener, VB_CONN_REQUEST, 0);

	side->conn = event.request;
	side->conn->owner = side;
	return event;
}

void side_accept(struct side *side)
{
	struct vb_conn_params params = side_params(side);

	assert_int_equal(CALL(side, accept, &params), 0);
}

void side_modify(struct side *side, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	assert_int_equal(ibv_modify_qp(side->qp, &attr, IBV_QP_STATE), 0);
}

enum ibv_qp_state side_state(const struct side *side)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	assert_int_equal(ibv_query_qp(side->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

struct vb_conn_event side_expect(struct side *side, enum vb_conn_event_type type, int status)
{
	AWAIT(side->events_heard > side->events_taken);

	struct vb_conn_event event = side->events[side->events_taken++ % VB_COUNT(side->events)];

	assert_int_equal(event.type, type);
	assert_int_equal(event.status, status);
	return event;
}

void side_expect_no_event(struct side *side)
{
	rig_settle();
	assert_int_equal(side->events_heard, side->events_taken);
}

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)side->memory + offset, length, side->mr->lkey };
}

void side_fill(struct side *side, size_t offset, size_t length)
{
	static uint32_t state = 1;

	for (size_t i = 0; i < length; i++) {
		state = state * 1664525 + 1013904223;
		side->memory[offset + i] = (uint8_t)(state >> 24 | 1);
	}
}

void side_lose_pages(struct side *side, size_t offset, size_t length)
{
	int empty = memfd_create("empty", 0);

	assert_int_equal(vb_sys(SYS_mmap, side->memory + offset, length, PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_FIXED, empty, 0),
			 (intptr_t)side->memory + offset);
	close(empty);
}

void side_post_recv(struct side *side, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(ibv_post_recv(side->qp, &wr, &bad), 0);
}

void side_post(struct side *side, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;

	if (!wr.sg_list && sge.length) {
		wr.sg_list = &sge;
		wr.num_sge = 1;
	}
	wr.send_flags |= IBV_SEND_SIGNALED;
	assert_int_equal(ibv_post_send(side->qp, &wr, &bad), 0);
}

struct ibv_send_wr wr_send(void)
{
	return (struct ibv_send_wr){ .opcode = IBV_WR_SEND };
}

struct ibv_send_wr wr_remote(enum ibv_wr_opcode opcode, const struct side *target, size_t offset)
{
	struct ibv_send_wr wr = { .opcode = opcode };

	wr.wr.rdma.remote_addr = (uintptr_t)target->memory + offset;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = target->mr->rkey;
	else
		wr.wr.rdma.rkey = target->mr->rkey;
	return wr;
}

struct ibv_wc cq_expect(struct ibv_cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	AWAIT(ibv_poll_cq(cq, 1, &wc) == 1);
	assert_int_equal(wc.status, status);
	return wc;
}

void cq_expect_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	rig_settle();
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
}
