/* devices: roce ib */
/* Traffic between processes while the threads of both move to shards. */
#include "programs/support/process.h"
#include "programs/support/remote.h"
#include "programs/support/talkers.h"

#define THREADS 3

static enum ibv_qp_type type;
static struct qp_end ends[THREADS];
static struct remote others[THREADS];

static void talk_with(struct remote *other)
{
	struct talker talkers[THREADS] = { 0 };
	int threads;

	local_open(&ends[0], type);
	for (int i = 0; i < THREADS; i++) {
		if (i)
			end_open(&ends[i], ends[0].context, type, REMOTE_MEMORY);
		ends[i].attr.retry_cnt = 0; /* so that packets out of order are an error */
		ends[i].attr.timeout = 17;
		others[i] = *other;
		talkers_post_receives(&ends[i]);
		remote_connect(&others[i], &ends[i]);
		talkers[i].end = &ends[i];
		talkers[i].peer = &others[i].end;
	}
	threads = count_threads() + 2 * THREADS;
	remote_sync(other);
	talkers_start(talkers, THREADS);
	talkers_await_threads(talkers, THREADS, threads);
	remote_sync(other);
	talkers_stop(talkers, THREADS);
	remote_sync(other);
}

static void close_ends(void)
{
	for (int i = 1; i < THREADS; i++)
		end_close(&ends[i]);
	local_close(&ends[0]);
}

static void talk_and_leave(struct remote *parent)
{
	talk_with(parent);
	close_ends();
}

static void nothing_is_lost_or_reordered(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < sizeof(types) / sizeof(*types); i++) {
		int descriptors = count_descriptors();
		struct remote child;

		type = types[i];
		remote_start(&child, talk_and_leave);
		talk_and_leave(&child);
		remote_finish(&child);
		assert_int_equal(count_descriptors(), descriptors);
	}
}

static void talk_and_receive_once(struct remote *parent)
{
	talk_with(parent);
	for (int i = 0; i < THREADS; i++)
		end_received(&ends[i], IBV_WC_SUCCESS);
	remote_sync(parent);
	remote_sync(parent);
}

static void a_peer_that_is_killed_has_acknowledged_what_it_polled(void **state)
{
	struct remote child;

	type = IBV_QPT_RC;
	remote_start(&child, talk_and_receive_once);
	talk_with(&child);
	for (int i = 0; i < THREADS; i++)
		end_post(&ends[i], end_request(&ends[i], &others[i].end, IBV_WR_SEND, 0, 8));
	remote_sync(&child);
	remote_kill(&child);
	for (int i = 0; i < THREADS; i++) {
		end_sent(&ends[i], IBV_WC_SUCCESS);
		end_post(&ends[i], end_request(&ends[i], &others[i].end, IBV_WR_SEND, 0, 8));
		end_sent(&ends[i], IBV_WC_RETRY_EXC_ERR);
	}
	close_ends();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_is_lost_or_reordered),
		cmocka_unit_test(a_peer_that_is_killed_has_acknowledged_what_it_polled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
