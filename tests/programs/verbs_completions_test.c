/* devices: iwarp roce wire ib */
/* Completion queues, channels and asynchronous events. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/joined.h"

static struct ibv_comp_channel *channel;

/* b receives into `cq`, which the fixture then destroys. */
static void receive_into(struct ibv_cq *cq)
{
	struct ibv_cq *old = b.recv_cq;

	assert_non_null(cq);
	b.recv_cq = cq;
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .cap = { 4, 16, 1, 1 } });
	assert_int_equal(ibv_destroy_cq(old), 0);
}

/* The channel goes with its context. */
static void receive_through_channel(void)
{
	channel = ibv_create_comp_channel(b.context);
	receive_into(ibv_create_cq(b.context, 16, &b, channel, 0));
}

static void send_with(unsigned int flags)
{
	struct end_request request = end_request(&a, &b, IBV_WR_SEND, 0, 8);

	request.wr.send_flags = flags;
	end_post_recv(&b, 0, 8);
	end_post(&a, request);
}

static void fetch_event(void)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), 0);
	assert_ptr_equal(cq, b.recv_cq);
	assert_ptr_equal(context, &b);
	ibv_ack_cq_events(cq, 1);
}

static void each_arming_gives_one_event(void **state)
{
	struct ibv_cq *cq;
	void *context;

	receive_through_channel();
	join_ends(&a, &b);
	send_with(0);
	end_received(&b, IBV_WC_SUCCESS);
	assert_false(becomes_readable(channel->fd, 0));
	assert_int_equal(ibv_req_notify_cq(b.recv_cq, 0), 0);
	send_with(0);
	send_with(0);
	fetch_event();
	end_received(&b, IBV_WC_SUCCESS);
	end_received(&b, IBV_WC_SUCCESS);
	assert_int_equal(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), -1);
	assert_int_equal(errno, EAGAIN);
}

static void solicited_only_wakes_for_the_flag_and_for_errors(void **state)
{
	receive_through_channel();
	join_ends(&a, &b);
	assert_int_equal(ibv_req_notify_cq(b.recv_cq, 1), 0);
	send_with(0);
	end_received(&b, IBV_WC_SUCCESS);
	assert_false(becomes_readable(channel->fd, 0));
	send_with(IBV_SEND_SOLICITED);
	fetch_event();
	assert_int_equal(ibv_req_notify_cq(b.recv_cq, 1), 0);
	end_post_recv(&b, 0, 8);
	end_move(&b, IBV_QPS_ERR);
	assert_true(becomes_readable(channel->fd, 0));
	fetch_event();
}

static void destroying_a_cq_withdraws_its_events(void **state)
{
	receive_through_channel();
	end_move(&b, IBV_QPS_ERR);
	assert_int_equal(ibv_req_notify_cq(b.recv_cq, 0), 0);
	end_post_recv(&b, 0, 8);
	assert_true(becomes_readable(channel->fd, 0));
	receive_into(ibv_create_cq(b.context, 1, NULL, NULL, 0));
	assert_false(becomes_readable(channel->fd, 0));
}

static atomic_bool acknowledging;

static void *acknowledge_later(void *cq)
{
	usleep(20000);
	acknowledging = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void destroying_a_cq_waits_for_the_acknowledgement(void **state)
{
	struct ibv_cq *cq;
	pthread_t thread;
	void *context;

	receive_through_channel();
	end_move(&b, IBV_QPS_ERR);
	assert_int_equal(ibv_req_notify_cq(b.recv_cq, 0), 0);
	end_post_recv(&b, 0, 8);
	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), 0);
	assert_int_equal(pthread_create(&thread, NULL, acknowledge_later, cq), 0);
	receive_into(ibv_create_cq(b.context, 1, NULL, NULL, 0));
	assert_true(acknowledging);
	pthread_join(thread, NULL);
}

static void *wait_for_event(void *unused)
{
	struct ibv_cq *cq;
	void *context;

	ibv_get_cq_event(channel, &cq, &context);
	return NULL;
}

static void a_waiting_thread_can_be_cancelled(void **state)
{
	pthread_t thread;
	void *result;

	receive_through_channel();
	assert_int_equal(pthread_create(&thread, NULL, wait_for_event, NULL), 0);
	assert_int_equal(pthread_cancel(thread), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_int_equal((intptr_t)result, -1); /* PTHREAD_CANCELED */
	assert_int_equal(end_state(&b), IBV_QPS_INIT);
}

static atomic_int waiter;

static void *take_an_event(void *error)
{
	struct ibv_cq *cq;
	void *context;

	waiter = gettid();
	if (ibv_get_cq_event(channel, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
	else
		*(int *)error = errno;
	return NULL;
}

static bool waiter_sleeps(void)
{
	char path[64], call[16] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", waiter);
	file = fopen(path, "re");
	if (file && !fgets(call, sizeof(call), file))
		*call = '\0';
	if (file)
		fclose(file);
	return strtol(call, NULL, 10) == SYS_recvfrom;
}

/* The flush wakes the thread, which mostly comes for the event when the channel has gone. */
static void a_channel_may_go_while_a_thread_waits_on_it(void **state)
{
	for (int round = 0; round < 20; round++) {
		struct ibv_qp_init_attr init = { .cap.max_recv_wr = 1, .qp_type = IBV_QPT_RC };
		struct qp_end end = b;
		int error = EBADF;
		pthread_t thread;

		channel = ibv_create_comp_channel(b.context);
		init.send_cq = init.recv_cq = ibv_create_cq(b.context, 1, NULL, channel, 0);
		end.qp = ibv_create_qp(b.pd, &init);
		end_move(&end, IBV_QPS_INIT);
		end_move(&end, IBV_QPS_ERR);
		assert_int_equal(ibv_req_notify_cq(init.recv_cq, 0), 0);
		waiter = 0;
		assert_int_equal(pthread_create(&thread, NULL, take_an_event, &error), 0);
		while (!waiter_sleeps())
			usleep(100);
		end_post_recv(&end, 0, 8);
		assert_int_equal(ibv_destroy_qp(end.qp), 0);
		assert_int_equal(ibv_destroy_cq(init.recv_cq), 0);
		assert_int_equal(ibv_destroy_comp_channel(channel), 0);
		pthread_join(thread, NULL);
		assert_int_equal(error, EBADF);
	}
}

static void resizing_keeps_the_completions_in_order(void **state)
{
	receive_into(ibv_create_cq(b.context, 4, NULL, NULL, 0));
	end_move(&b, IBV_QPS_ERR);
	for (size_t id = 0; id < 6; id++) {
		if (id >= 4) /* so that the ring wraps */
			end_received(&b, IBV_WC_WR_FLUSH_ERR);
		end_post_recv(&b, id, 8);
	}
	assert_int_equal(ibv_resize_cq(b.recv_cq, 3), EINVAL);
	assert_int_equal(ibv_resize_cq(b.recv_cq, 5), 0);
	assert_int_equal(b.recv_cq->cqe, 5);
	end_post_recv(&b, 6, 8);
	for (int id = 2; id <= 6; id++)
		assert_int_equal(end_received(&b, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	end_expect_no_event(&b);
}

static void an_overrun_fails_the_cq_and_its_qp(void **state)
{
	struct ibv_async_event event;

	receive_into(ibv_create_cq(b.context, 2, NULL, NULL, 0));
	join_ends(&a, &b);
	for (int i = 0; i < 3; i++)
		send_with(0);
	event = await_event(&b, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(event.element.cq, b.recv_cq);
	ibv_ack_async_event(&event);
	end_expect_event(&b, IBV_EVENT_QP_FATAL);
	assert_int_equal(end_state(&b), IBV_QPS_ERR);
}

static void destroying_an_object_withdraws_its_asynchronous_events(void **state)
{
	struct ibv_async_event event;

	receive_into(ibv_create_cq(b.context, 1, NULL, NULL, 0));
	end_move(&b, IBV_QPS_ERR);
	end_post_recv(&b, 0, 8);
	end_post_recv(&b, 0, 8);
	assert_true(becomes_readable(b.context->async_fd, 0));
	receive_into(ibv_create_cq(b.context, 1, NULL, NULL, 0));
	assert_int_equal(fcntl(b.context->async_fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(ibv_get_async_event(b.context, &event), -1);
	assert_int_equal(errno, EAGAIN);
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(b.context, &values), 0);
	return (uint64_t)values.raw_clock.tv_nsec;
}

static void an_extended_cq_stamps_its_completions(void **state)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = 4, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(b.context, &init);
	struct ibv_poll_cq_attr attr = { 0 };
	time_t since = time(NULL);
	uint64_t before;

	receive_into(ibv_cq_ex_to_cq(cq));
	join_ends(&a, &b);
	assert_int_equal(ibv_start_poll(cq, &attr), ENOENT);
	before = device_clock();
	send_with(0);
	while (ibv_start_poll(cq, &attr) == ENOENT)
		assert_true(time(NULL) - since < LONG_WAIT_MS / 1000);
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), 8);
	assert_int_equal(ibv_wc_read_qp_num(cq), b.qp->qp_num);
	assert_in_range(ibv_wc_read_completion_ts(cq), before, device_clock());
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(each_arming_gives_one_event),
		unjoined_test(solicited_only_wakes_for_the_flag_and_for_errors),
		unjoined_test(destroying_a_cq_withdraws_its_events),
		unjoined_test(destroying_a_cq_waits_for_the_acknowledgement),
		unjoined_test(a_waiting_thread_can_be_cancelled),
		unjoined_test(a_channel_may_go_while_a_thread_waits_on_it),
		unjoined_test(resizing_keeps_the_completions_in_order),
		unjoined_test(an_overrun_fails_the_cq_and_its_qp),
		unjoined_test(destroying_an_object_withdraws_its_asynchronous_events),
		unjoined_test(an_extended_cq_stamps_its_completions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
