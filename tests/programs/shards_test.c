/* devices: iwarp roce ib */
/* QPs that threads have taken to shards of their own behave as any others. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "programs/support/joined.h"
#include "programs/support/process.h"
#include "programs/support/talkers.h"

#define AREA TALK_MEMORY
#define LEN 4096

/* Each case has a process of its own, so that no shard is left from another. */
static void (*scene)(void);

static void play(void)
{
	open_rc_pair(NULL);
	a.attr.retry_cnt = b.attr.retry_cnt = 0; /* so that packets out of order are an error */
	a.attr.timeout = b.attr.timeout = 22;
	join_ends(&a, &b);
	give_shards(&a, &b);
	scene();
}

static void in_shards(void **state)
{
	scene = (void (*)(void))(uintptr_t)*state;
	assert_int_equal(in_child(play), 0);
}

static void exchange(struct qp_end *from, struct qp_end *to)
{
	end_post(from, end_request(from, to, IBV_WR_SEND, AREA, 8));
	end_sent(from, IBV_WC_SUCCESS);
	end_received(to, IBV_WC_SUCCESS);
}

static void any_thread_may_use_them(void)
{
	exchange(&a, &b);
	exchange(&b, &a);
	fill_pattern(a.memory + AREA, 2 * AREA, 7);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_WRITE, AREA, 2 * AREA));
	end_sent(&a, IBV_WC_SUCCESS);
	exchange(&a, &b);
	assert_memory_equal(a.memory + AREA, b.memory + AREA, 2 * AREA);
	assert_int_equal(close_joined_pair(NULL), 0);
}

static void *write_until_refused(void *target)
{
	struct ibv_wc wc = { 0 };

	for (uint8_t round = 1; wc.status == IBV_WC_SUCCESS; round++) {
		memset(a.memory + AREA, round | 1, LEN);
		end_post(&a, end_request(&a, target, IBV_WR_RDMA_WRITE, AREA, LEN));
		while (!ibv_poll_cq(a.send_cq, 1, &wc))
			continue;
	}
	return NULL;
}

static void deregistration_is_final(void)
{
	struct qp_end target = b;
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.memory, b.size, END_ALL_ACCESS), handle = *mr;
	pthread_t writer;

	target.mr = &handle;
	assert_int_equal(pthread_create(&writer, NULL, write_until_refused, &target), 0);
	usleep(20000);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	memset(b.memory + AREA, 0, LEN);
	assert_int_equal(pthread_join(writer, NULL), 0);
	assert_true(all_zero(b.memory + AREA, LEN));
	end_expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
	end_received(&b, IBV_WC_WR_FLUSH_ERR);
}

static void unmapped_pages_are_kept(void)
{
	uint8_t expected[LEN];

	fill_pattern(expected, LEN, 3);
	memcpy(b.memory + AREA, expected, LEN);
	assert_int_equal(madvise(b.memory + AREA, LEN, MADV_DONTNEED), 0);
	end_post(&a, end_request(&a, &b, IBV_WR_RDMA_READ, AREA, LEN));
	end_sent(&a, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory + AREA, expected, LEN);
}

static void windows_are_bound_and_invalidated(void)
{
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.memory, b.size, END_ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	struct end_request bind = end_request(&b, &a, IBV_WR_BIND_MW, 0, 0);
	struct end_request write = end_request(&a, &b, IBV_WR_RDMA_WRITE, AREA, LEN);
	struct end_request send = end_request(&a, &b, IBV_WR_SEND_WITH_INV, AREA, 8);
	uint32_t key = ibv_inc_rkey(window->rkey);

	bind.wr.bind_mw.mw = window;
	bind.wr.bind_mw.rkey = write.wr.wr.rdma.rkey = send.wr.invalidate_rkey = key;
	bind.wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, (uintptr_t)b.memory + AREA, LEN,
							       IBV_ACCESS_REMOTE_WRITE };
	end_post(&b, bind);
	end_sent(&b, IBV_WC_SUCCESS);
	fill_pattern(a.memory + AREA, LEN, 5);
	end_post(&a, write);
	end_post(&a, send);
	assert_int_equal(end_received(&b, IBV_WC_SUCCESS).invalidated_rkey, key);
	assert_memory_equal(a.memory + AREA, b.memory + AREA, LEN);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	end_post(&a, write);
	end_expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
}

/* The new QP ties a CQ with a channel to one in a shard. */
static void a_new_qp_joins_them_and_raises_events(void)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(b.context);
	struct ibv_cq *cq = ibv_create_cq(b.context, 8, NULL, channel, 0), *announced;
	struct qp_end c = a, d = b;
	void *unused;

	c.qp = d.qp = NULL;
	d.recv_cq = cq;
	replace_qp(&c, (struct ibv_qp_init_attr_ex){ .cap = { 4, 4, 1, 1 } });
	replace_qp(&d, (struct ibv_qp_init_attr_ex){ .cap = { 4, 4, 1, 1 } });
	join_ends(&c, &d);
	for (int round = 0; round < 100; round++) {
		end_post_recv(&d, AREA, 8);
		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		end_post(&c, end_request(&c, &d, IBV_WR_SEND, AREA, 8));
		assert_int_equal(ibv_get_cq_event(channel, &announced, &unused), 0);
		assert_ptr_equal(announced, cq);
		ibv_ack_cq_events(cq, 1);
		end_received(&d, IBV_WC_SUCCESS);
		end_sent(&c, IBV_WC_SUCCESS);
	}
	exchange(&b, &a);
}

static void use_inherited_queues(void)
{
	struct qp_end c = a, d = b;

	assert_int_equal(end_state(&a), IBV_QPS_ERR);
	c.qp = d.qp = NULL;
	replace_qp(&c, (struct ibv_qp_init_attr_ex){ .cap = { END_DEPTH, END_DEPTH, 1, 1 } });
	replace_qp(&d, (struct ibv_qp_init_attr_ex){ .cap = { END_DEPTH, END_DEPTH, 1, 1 } });
	assert_int_equal(ibv_destroy_qp(a.qp) || ibv_destroy_qp(b.qp), 0);
	join_ends(&c, &d);
	give_shards(&c, &d);
	exchange(&c, &d);
}

static void a_forked_child_has_them_whole(void)
{
#ifndef __SANITIZE_THREAD__ /* which supports no new thread after a fork */
	assert_int_equal(in_child(use_inherited_queues), 0);
#else
	(void)use_inherited_queues;
	assert_int_equal(in_child((void (*)(void))sync), 0);
#endif
	exchange(&a, &b);
}

static void the_last_close_ends_their_threads(void)
{
	int threads = count_threads();

	if (is_iwarp(&a))
		return; /* librdmacm keeps the device open */
	assert_int_equal(close_joined_pair(NULL), 0);
	assert_int_equal(count_threads(), threads - 3);
	open_joined_pair(NULL);
	give_shards(&a, &b);
}

#define shard_test(scene)                                                                          \
	{                                                                                          \
		.name = #scene, .test_func = in_shards,                                            \
		.initial_state = (void *)(uintptr_t)(scene)                                        \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		shard_test(any_thread_may_use_them),
		shard_test(deregistration_is_final),
		shard_test(unmapped_pages_are_kept),
		shard_test(windows_are_bound_and_invalidated),
		shard_test(a_new_qp_joins_them_and_raises_events),
		shard_test(a_forked_child_has_them_whole),
		shard_test(the_last_close_ends_their_threads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
