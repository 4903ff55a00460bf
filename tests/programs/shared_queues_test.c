/* devices: iwarp roce ib */
/* Threads that share a QP, extended CQs and an SRQ lose nothing, and see nothing twice. */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/joined.h"

#define THREADS 3
#define MESSAGES 30000
#define WINDOW 64
/* Long enough to earn the locks' bias, which the next thread to wake then has to revoke. */
#define TURNS_AWAKE 3000

static struct ibv_cq_ex *cq;
static struct ibv_srq *srq;
static atomic_uint claimed, sent, received, failures;
static _Atomic uint8_t completions[2][MESSAGES];

static void post_receive(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)b.memory + number % MESSAGES * 8, 8, b.mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = number, .sg_list = &sge, .num_sge = 1 }, *bad;

	failures += ibv_post_srq_recv(srq, &wr, &bad) != 0;
}

static void send_next(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	uint32_t number = claimed;

	if (number == MESSAGES || number - sent >= WINDOW || number - received >= WINDOW ||
	    !atomic_compare_exchange_strong(&claimed, &number, number + 1))
		return;
	ibv_wr_start(qp);
	qp->wr_id = number;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, &(uint64_t){ number }, 8);
	failures += ibv_wr_complete(qp) != 0;
}

static void take_receives(void)
{
	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		return;
	do {
		uint64_t number = ((const uint64_t *)(const void *)b.memory)[cq->wr_id];

		failures += cq->status != IBV_WC_SUCCESS || ibv_wc_read_byte_len(cq) != 8;
		completions[1][number % MESSAGES]++;
		if (cq->wr_id + WINDOW < MESSAGES)
			post_receive(cq->wr_id + WINDOW);
		received++;
	} while (!ibv_next_poll(cq));
	ibv_end_poll(cq);
}

static void *work(void *unused)
{
	time_t deadline = time(NULL) + LONG_WAIT_MS / 1000;
	struct ibv_wc wc;

	for (int turn = 1; (sent < MESSAGES || received < MESSAGES) && time(NULL) < deadline;
	     turn++) {
		send_next();
		take_receives();
		if (ibv_poll_cq(a.send_cq, 1, &wc) == 1) {
			failures += wc.status != IBV_WC_SUCCESS;
			completions[0][wc.wr_id]++;
			sent++;
		}
		if (turn % TURNS_AWAKE == 0)
			usleep(5000);
	}
	return NULL;
}

static void each_message_completes_once(void **state)
{
	struct ibv_cq_init_attr_ex cq_init = { .cqe = WINDOW, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN };
	struct ibv_srq_init_attr srq_init = { .attr = { WINDOW, 1 } };
	pthread_t threads[THREADS];

	assert_non_null(cq = ibv_create_cq_ex(b.context, &cq_init));
	assert_non_null(srq = ibv_create_srq(b.pd, &srq_init));
	replace_qp(&a, (struct ibv_qp_init_attr_ex){ .cap = { WINDOW, 1, 1, 1, 8 },
						     .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
						     .send_ops_flags = IBV_QP_EX_WITH_SEND });
	replace_qp(&b, (struct ibv_qp_init_attr_ex){
			       .recv_cq = ibv_cq_ex_to_cq(cq), .srq = srq, .cap = { 1, 1, 1, 1 } });
	join_ends(&a, &b);
	for (uint64_t number = 0; number < WINDOW; number++)
		post_receive(number);
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, work, NULL), 0);
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(failures, 0);
	for (size_t i = 0; i < MESSAGES; i++)
		assert_true(completions[0][i] == 1 && completions[1][i] == 1);
	part_ends();
	replace_qp(&b, (struct ibv_qp_init_attr_ex){ .cap = { 1, 1, 1, 1 } });
	assert_int_equal(ibv_destroy_srq(srq) || ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		unjoined_test(each_message_completes_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
