/* A stopped hub holds up only the calls that need its answer, and a dead peer needs none. */
/* devices: roce wire ib */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/hub.h"
#include "programs/support/remote.h"

#define LEN 64
#define GRH_LEN 40
#define MEMBER_SHIFT 14
#define LAST_MEMBER 1022

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
static pid_t hub;
static struct qp_end talker, datagrams, newcomer;
static struct remote echoer;
static struct cm_side side;

struct waiter {
	int (*call)(void);
	pthread_t thread;
	atomic_int tid;
	atomic_bool done;
	int result;
};

static void await_state(pid_t task, char wanted)
{
	char path[32], state = 0;

	(void)snprintf(path, sizeof(path), "/proc/%d/stat", task);
	while (state != wanted) {
		FILE *file = fopen(path, "r");

		assert_non_null(file);
		assert_int_equal(fscanf(file, "%*s %*s %c", &state), 1);
		(void)fclose(file);
		usleep(1000);
	}
}

static void stop_hub(void)
{
	hub = hub_find();
	assert_int_equal(kill(hub, SIGSTOP), 0);
	await_state(hub, 'T');
}

static int continue_hub(void **state)
{
	if (hub)
		kill(hub, SIGCONT);
	hub = 0;
	return 0;
}

static void *make_call(void *argument)
{
	struct waiter *waiter = argument;

	waiter->tid = gettid();
	waiter->result = waiter->call();
	waiter->done = true;
	return NULL;
}

static void start(struct waiter *waiter)
{
	assert_int_equal(pthread_create(&waiter->thread, NULL, make_call, waiter), 0);
	while (!waiter->tid)
		usleep(1000);
	await_state(waiter->tid, 'S');
}

static int finish(struct waiter *waiter)
{
	assert_int_equal(pthread_join(waiter->thread, NULL), 0);
	return waiter->result;
}

static void open_datagrams(void)
{
	local_open(&datagrams, IBV_QPT_UD);
	end_ready_to_receive(&datagrams, &datagrams);
	end_ready_to_send(&datagrams);
}

static void post_datagram(uint32_t qpn, unsigned int flags)
{
	struct ibv_ah_attr address = end_address_of(&datagrams);
	struct end_request request = end_request(&datagrams, &datagrams, IBV_WR_SEND, 0, LEN);
	struct ibv_ah *ah = ibv_create_ah(datagrams.pd, &address);

	request.wr.send_flags = flags;
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = qpn;
	request.wr.wr.ud.remote_qkey = END_QKEY;
	end_post(&datagrams, request);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void send_datagram(uint32_t qpn)
{
	post_datagram(qpn, IBV_SEND_SIGNALED);
	end_sent(&datagrams, IBV_WC_SUCCESS);
}

static void serve_writes(struct remote *parent)
{
	struct qp_end end;

	local_open(&end, IBV_QPT_RC);
	remote_connect(parent, &end);
	pause();
}

static void be_met(struct remote *parent)
{
	struct qp_end end;

	local_open(&end, IBV_QPT_RC);
	remote_meet(parent, &end);
	pause();
}

static void keep_working(void)
{
	for (uint32_t round = 1; round <= 20; round++) {
		struct ibv_mr *mr = ibv_reg_mr(talker.pd, talker.memory, LEN, END_ALL_ACCESS);
		uint8_t written[LEN];

		assert_non_null(mr);
		fill_pattern(talker.memory, LEN, round);
		memcpy(written, talker.memory, LEN);
		end_post(&talker, end_request(&talker, &echoer.end, IBV_WR_RDMA_WRITE, 0, LEN));
		end_sent(&talker, IBV_WC_SUCCESS);
		memset(talker.memory, 0, LEN);
		end_post(&talker, end_request(&talker, &echoer.end, IBV_WR_RDMA_READ, 0, LEN));
		end_sent(&talker, IBV_WC_SUCCESS);
		assert_memory_equal(talker.memory, written, LEN);
		assert_int_equal(ibv_dereg_mr(mr), 0);
	}
}

static int bind_any_port(void)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 0);

	return rdma_bind_addr(side.id, (struct sockaddr *)&address) ? errno : 0;
}

static int attach(void)
{
	return ibv_attach_mcast(datagrams.qp, &group, 0xc001);
}

static struct remote stranger;

static int connect_to_stranger(void)
{
	end_ready_to_receive(&newcomer, &stranger.end);
	return 0;
}

static void others_go_on_while_threads_wait_for_the_hub(void **state)
{
	struct waiter waiters[] = { { bind_any_port }, { attach }, { connect_to_stranger } };

	hub_must_be_ours();
	remote_start(&echoer, serve_writes);
	remote_start(&stranger, be_met);
	local_open(&talker, IBV_QPT_RC);
	remote_connect(&echoer, &talker);
	local_open(&newcomer, IBV_QPT_RC);
	remote_meet(&stranger, &newcomer);
	open_datagrams();
	cm_open(&side, RDMA_PS_TCP);
	stop_hub();
	for (int i = 0; i < 3; i++)
		start(&waiters[i]);
	keep_working();
	for (int i = 0; i < 3; i++)
		assert_false(waiters[i].done);
	continue_hub(NULL);
	for (int i = 0; i < 3; i++)
		assert_int_equal(finish(&waiters[i]), 0);
	assert_int_not_equal(cm_port(side.id), 0);
	assert_int_equal(ibv_detach_mcast(datagrams.qp, &group, 0xc001), 0);
	cm_close(&side);
	local_close(&datagrams);
	local_close(&newcomer);
	local_close(&talker);
	remote_kill(&stranger);
	remote_kill(&echoer);
}

static void a_call_is_repeated_to_the_next_hub(void **state)
{
	struct waiter binder = { bind_any_port };

	hub_must_be_ours();
	hub_catch_up();
	cm_open(&side, RDMA_PS_TCP);
	stop_hub();
	start(&binder);
	assert_int_equal(kill(hub, SIGKILL), 0);
	hub = 0;
	assert_int_equal(finish(&binder), 0);
	assert_int_not_equal(cm_port(side.id), 0);
	cm_close(&side);
}

#ifndef __SANITIZE_THREAD__ /* which supports no new thread after a fork */
static void listen_and_leave(struct remote *parent)
{
	hub_catch_up();
}

static void a_fork_beside_a_waiting_thread_gets_a_working_device(void **state)
{
	struct waiter binder = { bind_any_port };
	struct remote child;

	hub_must_be_ours();
	hub_catch_up();
	cm_open(&side, RDMA_PS_TCP);
	stop_hub();
	start(&binder);
	remote_start(&child, listen_and_leave);
	assert_false(binder.done);
	continue_hub(NULL);
	remote_finish(&child);
	assert_int_equal(finish(&binder), 0);
	cm_close(&side);
}
#endif

/* As on Linux, the call ends as if the file were still open, and its port is given up after. */
static void a_channel_may_be_closed_under_a_waiting_call(void **state)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", 0);
	struct waiter binder = { bind_any_port };
	struct cm_side other = { 0 };

	hub_must_be_ours();
	hub_catch_up();
	cm_open(&side, RDMA_PS_TCP);
	cm_open(&other, RDMA_PS_TCP);
	stop_hub();
	start(&binder);
	assert_int_equal(close(side.channel->fd), 0);
	assert_false(binder.done);
	continue_hub(NULL);
	assert_int_equal(finish(&binder), EBADF); /* librdmacm goes on to ask for the address */
	assert_done(rdma_bind_addr(other.id, (struct sockaddr *)&address));
	cm_close(&other);
	rdma_destroy_id(side.id);
	rdma_destroy_event_channel(side.channel);
	side = (struct cm_side){ 0 };
}

static void destroying_a_listener_needs_no_hub_and_frees_its_port(void **state)
{
	struct sockaddr_storage address;

	hub_must_be_ours();
	cm_listen(&side, RDMA_PS_TCP, "127.0.0.1", 1);
	address = cm_address("127.0.0.1", cm_port(side.id));
	stop_hub();
	cm_close(&side);
	continue_hub(NULL);
	cm_open(&side, RDMA_PS_TCP);
	assert_done(rdma_bind_addr(side.id, (struct sockaddr *)&address));
	cm_close(&side);
}

static void receive_one_datagram(struct remote *parent)
{
	remote_sync(parent);
	open_datagrams();
	end_post_recv(&datagrams, 0, GRH_LEN + LEN);
	remote_tell(parent, datagrams.qp->qp_num);
	end_received(&datagrams, IBV_WC_SUCCESS);
}

static uint32_t admit(struct remote *child)
{
	remote_sync(child);
	return (uint32_t)remote_hear(child);
}

static void sends_to_the_dead_make_no_call(void **state)
{
	struct remote child;
	uint32_t dead;

	hub_must_be_ours();
	remote_start(&child, receive_one_datagram);
	open_datagrams();
	dead = admit(&child);
	send_datagram(dead);
	remote_finish(&child);
	hub_catch_up();
	for (int i = 0; i < 2; i++) {
		usleep(10000);
		send_datagram(dead ^ i);
	}
	stop_hub();
	for (int i = 0; i < 100; i++) {
		struct ibv_wc wc;

		post_datagram(dead ^ (i & 1), IBV_SEND_SIGNALED);
		assert_int_equal(ibv_poll_cq(datagrams.send_cq, 1, &wc), 1);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	continue_hub(NULL);
	local_close(&datagrams);
}

static void a_newcomer_gets_the_first_datagram_to_an_id_that_was_unused(void **state)
{
	struct remote child;

	hub_must_be_ours();
	remote_start(&child, receive_one_datagram);
	open_datagrams();
	for (uint32_t id = 1; id <= LAST_MEMBER; id++)
		send_datagram(id << MEMBER_SHIFT);
	send_datagram(admit(&child));
	remote_finish(&child);
	local_close(&datagrams);
}

static void post_and_exit(struct remote *parent)
{
	open_datagrams();
	post_datagram((uint32_t)remote_hear(parent), 0);
}

static void post_and_destroy(struct remote *parent)
{
	post_and_exit(parent);
	local_close(&datagrams);
}

static void a_first_datagram_leaves_although_its_sender_ends_at_once(void **state)
{
	struct remote children[2];

	remote_start(&children[0], post_and_exit);
	remote_start(&children[1], post_and_destroy);
	open_datagrams();
	for (int i = 0; i < 2; i++) {
		end_post_recv(&datagrams, 0, GRH_LEN + LEN);
		remote_tell(&children[i], datagrams.qp->qp_num);
		remote_finish(&children[i]);
		end_received(&datagrams, IBV_WC_SUCCESS);
	}
	local_close(&datagrams);
}

#define TEST(name) cmocka_unit_test_teardown(name, continue_hub)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sends_to_the_dead_make_no_call),
		TEST(a_newcomer_gets_the_first_datagram_to_an_id_that_was_unused),
		TEST(a_first_datagram_leaves_although_its_sender_ends_at_once),
		TEST(others_go_on_while_threads_wait_for_the_hub),
		TEST(a_call_is_repeated_to_the_next_hub),
#ifndef __SANITIZE_THREAD__
		TEST(a_fork_beside_a_waiting_thread_gets_a_working_device),
#endif
		TEST(destroying_a_listener_needs_no_hub_and_frees_its_port),
		TEST(a_channel_may_be_closed_under_a_waiting_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
