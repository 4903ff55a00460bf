/* An object whose destroyer waits for an acknowledgement is gone for every other call. */
/* devices: iwarp roce wire ib */
#include <pthread.h>
#include <unistd.h>

#include "programs/support/joined.h"

static struct ibv_async_event event;
static struct ibv_srq *srq;
static struct ibv_cq *cq;
static pthread_t destroyer;

static void *destroy_subject(void *unused)
{
	int err;

	if (event.event_type == IBV_EVENT_CQ_ERR)
		err = ibv_destroy_cq(cq);
	else if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		err = ibv_destroy_srq(srq);
	else
		err = ibv_destroy_qp(event.element.qp);
	return err ? &event : NULL;
}

/* Waits until `call` is refused, which it is from the moment that the destroyer waits. */
#define begin_destroying(call)                                                                     \
	do {                                                                                       \
		assert_int_equal(pthread_create(&destroyer, NULL, destroy_subject, NULL), 0);      \
		for (int i = 0; (call) != EINVAL; i++) {                                           \
			assert_true(i < LONG_WAIT_MS);                                             \
			usleep(1000);                                                              \
		}                                                                                  \
	} while (0)

static void finish_destroying(void)
{
	void *failed;

	ibv_ack_async_event(&event);
	assert_int_equal(pthread_join(destroyer, &failed), 0);
	assert_null(failed);
}

static void overrun_a_new_cq(void)
{
	cq = ibv_create_cq(a.context, 1, NULL, NULL, 0);
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .recv_cq = cq, .cap = { 4, 4, 1, 1 } });
	end_move(&a, IBV_QPS_ERR);
	end_post_recv(&a, 0, 8);
	end_post_recv(&a, 0, 8);
	event = await_event(&a, IBV_EVENT_CQ_ERR);
}

static void a_qp_takes_no_more_work(void **state)
{
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED }, *bad;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	struct ibv_recv_wr *bad_recv;
	struct ibv_qp_init_attr init;

	srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .srq = srq, .cap = { 4, 0, 1 } });
	end_move(&a, IBV_QPS_ERR);
	event = await_event(&a, IBV_EVENT_QP_LAST_WQE_REACHED);
	begin_destroying(ibv_query_qp(a.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE, &init));
	assert_int_equal(ibv_post_send(a.qp, &send, &bad), EINVAL);
	assert_ptr_equal(bad, &send);
	assert_int_equal(ibv_post_recv(a.qp, &(struct ibv_recv_wr){ 0 }, &bad_recv), EINVAL);
	assert_int_equal(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE), EINVAL);
	assert_int_equal(ibv_destroy_qp(a.qp), EINVAL);
	finish_destroying();
	a.qp = NULL;
	end_expect_no_completion(&a);
	assert_int_equal(ibv_destroy_srq(srq), 0);
}

static void a_cq_takes_no_more_users(void **state)
{
	struct ibv_qp_init_attr init = { .send_cq = a.send_cq, .qp_type = IBV_QPT_RC };

	overrun_a_new_cq();
	assert_int_equal(ibv_destroy_qp(a.qp), 0);
	a.qp = NULL;
	begin_destroying(ibv_req_notify_cq(cq, 0));
	init.recv_cq = cq;
	assert_not_created(ibv_create_qp(a.pd, &init), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, 8), EINVAL);
	assert_int_equal(ibv_destroy_cq(cq), EINVAL);
	finish_destroying();
}

static void an_srq_takes_neither(void **state)
{
	struct ibv_qp_init_attr init = { NULL, b.send_cq, b.recv_cq, .qp_type = IBV_QPT_RC };
	struct ibv_recv_wr receive = { 0 }, *bad;

	srq = init.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 2, 1 } });
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .srq = srq, .cap = { 4, 0, 1 } });
	assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad), 0);
	assert_int_equal(
		ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT), 0);
	join_ends(&a, &b);
	end_post(&a, end_request(&a, &b, IBV_WR_SEND, 0, 0));
	event = await_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_int_equal(ibv_destroy_qp(b.qp), 0);
	b.qp = NULL;
	begin_destroying(ibv_query_srq(srq, &(struct ibv_srq_attr){ 0 }));
	assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad), EINVAL);
	assert_not_created(ibv_create_qp(b.pd, &init), EINVAL);
	assert_int_equal(ibv_destroy_srq(srq), EINVAL);
	finish_destroying();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(a_qp_takes_no_more_work),
		unjoined_test(a_cq_takes_no_more_users),
		unjoined_test(an_srq_takes_neither),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
