#include "programs/support/talkers.h"

#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "programs/support/process.h"

#define RECEIVES 48
#define WINDOW 16
#define SLOT 128UL
#define SEND_AREA (64 * SLOT)
#define READ_AREA (256 * SLOT)
#define GRH_LEN 40
#define LAST UINT32_MAX
#define PLENTY 2000
#define PATIENCE_S 60

static enum ibv_qp_type type_of(const struct talker *talker)
{
	return talker->end->qp->qp_type;
}

static void say(struct talker *talker, uint32_t word)
{
	size_t offset = SEND_AREA + talker->sent % END_DEPTH * SLOT;
	struct end_request request =
		end_request(talker->end, talker->peer, IBV_WR_SEND, offset, sizeof(word));

	if (talker->ah) {
		request.wr.wr.ud.ah = talker->ah;
		request.wr.wr.ud.remote_qpn = talker->peer->qp->qp_num;
		request.wr.wr.ud.remote_qkey = END_QKEY;
	}
	memcpy(talker->end->memory + offset, &word, sizeof(word));
	end_post(talker->end, request);
	talker->sent++;
	talker->unreaped++;
	if (type_of(talker) != IBV_QPT_RC || talker->sent % 8 || word == LAST)
		return;
	end_post(talker->end,
		 end_request(talker->end, talker->peer, IBV_WR_RDMA_READ, READ_AREA, 64));
	talker->unreaped++;
}

static bool hear(struct talker *talker)
{
	bool is_datagram = type_of(talker) == IBV_QPT_UD;
	struct ibv_wc wc;
	uint32_t word;

	if (!ibv_poll_cq(talker->end->recv_cq, 1, &wc))
		return false;
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	memcpy(&word, talker->end->memory + wc.wr_id + (is_datagram ? GRH_LEN : 0), sizeof(word));
	end_post_recv(talker->end, wc.wr_id, SLOT);
	talker->heard_last |= word == LAST;
	if (word != LAST && !is_datagram)
		assert_int_equal(word, talker->received);
	talker->received++;
	return true;
}

static bool reap(struct talker *talker)
{
	struct ibv_wc wc;

	if (!ibv_poll_cq(talker->end->send_cq, 1, &wc))
		return false;
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	talker->unreaped--;
	return true;
}

static void *talk(void *argument)
{
	struct talker *talker = argument;
	time_t deadline = time(NULL) + 2 * PATIENCE_S;
	bool said_last = false;

	while (!said_last || !talker->heard_last || talker->unreaped) {
		bool heard = hear(talker), reaped = reap(talker);

		if (!said_last && talker->stopping) {
			say(talker, LAST);
			said_last = true;
		} else if (!said_last && talker->unreaped < RECEIVES &&
			   (int32_t)(talker->sent - talker->received) < WINDOW) {
			say(talker, talker->sent);
		} else if (!heard && !reaped) {
			sched_yield();
			assert_true(time(NULL) < deadline);
		}
	}
	return NULL;
}

void talkers_post_receives(struct qp_end *end)
{
	for (size_t slot = 1; slot <= RECEIVES; slot++)
		end_post_recv(end, slot * SLOT, SLOT);
}

void talkers_start(struct talker *talkers, int count)
{
	for (struct talker *talker = talkers; talker < talkers + count; talker++) {
		if (type_of(talker) == IBV_QPT_UD) {
			struct ibv_ah_attr address = end_address_of(talker->end);

			talker->ah = ibv_create_ah(talker->end->pd, &address);
			assert_non_null(talker->ah);
		}
		assert_int_equal(pthread_create(&talker->thread, NULL, talk, talker), 0);
	}
}

void talkers_await_threads(struct talker *talkers, int count, int threads)
{
	time_t deadline = time(NULL) + PATIENCE_S;

	while (count_threads() < threads) {
		/* So that the last one to share the control lock has a rival too. */
		assert_int_equal(ibv_dealloc_pd(ibv_alloc_pd(talkers->end->context)), 0);
		assert_true(time(NULL) < deadline);
		usleep(1000);
	}
	for (int i = 0; i < count; i++) {
		for (uint32_t before = talkers[i].received;
		     talkers[i].received - before < PLENTY;) {
			assert_true(time(NULL) < deadline);
			usleep(1000);
		}
	}
}

void talkers_stop(struct talker *talkers, int count)
{
	for (int i = 0; i < count; i++)
		talkers[i].stopping = true;
	for (int i = 0; i < count; i++) {
		assert_int_equal(pthread_join(talkers[i].thread, NULL), 0);
		assert_int_equal(talkers[i].ah ? ibv_destroy_ah(talkers[i].ah) : 0, 0);
	}
}

void give_shards(struct qp_end *one, struct qp_end *other)
{
	struct talker talkers[] = { { one, other }, { other, one } };
	int threads = count_threads() + 2 * 2;

	talkers_post_receives(one);
	talkers_post_receives(other);
	talkers_start(talkers, 2);
	talkers_await_threads(talkers, 2, threads);
	talkers_stop(talkers, 2);
}
