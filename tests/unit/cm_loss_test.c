/* Whole connections, each under every single and double loss, and under seeded faults. */
#include "base/lock.h"
#include "support/cm_sim.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define POSITIONS 12 /* more messages than a story takes with two losses */
#define SEEDS 4000

enum story {
	CLIENT_CLOSES,
	SERVER_CLOSES,
	BOTH_CLOSE,
	SERVER_REJECTS,
	CLIENT_REJECTS,
	DATAGRAM,
	STORY_COUNT
};

static enum story story;
static struct cm_party listener, client, server;
static int failure_status[2], close_status[2];

static void came_up(struct cm_party *party)
{
	if (story == BOTH_CLOSE || story == (party == &client ? CLIENT_CLOSES : SERVER_CLOSES))
		assert_int_equal(CM_CALL(party, disconnect, NULL, 0), 0);
}

static void react(struct cm_party *party, const struct vb_conn_event *event)
{
	const struct vb_conn_params params = { .qpn = 0x100 + (party == &client) };

	switch (event->type) {
	case VB_CONN_RESOLVED:
		assert_int_equal(CM_CALL(party, connect, &params), 0);
		break;
	case VB_CONN_REQUEST:
		if (story == SERVER_REJECTS)
			assert_int_equal(CM_CALL(party, reject, 0, NULL, 0), 0);
		else
			assert_int_equal(CM_CALL(party, accept, &params), 0);
		break;
	case VB_CONN_REPLY:
		if (story == CLIENT_REJECTS) {
			assert_int_equal(CM_CALL(party, reject, 0, NULL, 0), 0);
			break;
		}
		assert_int_equal(CM_CALL(party, confirm, NULL, 0), 0);
		came_up(party);
		break;
	case VB_CONN_ESTABLISHED:
		came_up(party);
		break;
	case VB_CONN_PEER_CLOSING:
		assert_int_equal(CM_CALL(party, disconnect, NULL, 0), 0);
		break;
	case VB_CONN_FAILED:
		failure_status[party == &server] = event->status;
		break;
	case VB_CONN_CLOSED:
		close_status[party == &server] = event->status;
		break;
	default:
		break;
	}
}

static void begin(enum story which)
{
	enum ibv_qp_type type = which == DATAGRAM ? IBV_QPT_UD : IBV_QPT_RC;

	story = which;
	failure_status[0] = failure_status[1] = close_status[0] = close_status[1] = 1;
	client = server = (struct cm_party){ .react = react };
	listener = (struct cm_party){ .next_request = &server };
	cm_sim_clear_log();
	cm_party_listen(&listener, &cm_sim.nodes[1], type);
	cm_party_resolve(&client, &cm_sim.nodes[0], &cm_sim.nodes[1], type);
}

static bool end(void)
{
	cm_party_destroy(&listener);
	cm_party_destroy(&client);
	cm_party_destroy(&server);
	return cm_sim_settle() && cm_sim_at_rest();
}

static bool each_event_came_once(const struct cm_party *party)
{
	for (size_t i = 0; i < VB_COUNT(party->seen); i++)
		if (party->seen[i] > 1)
			return false;
	return !(party->seen[VB_CONN_FAILED] && party->seen[VB_CONN_CLOSED]);
}

static bool ended_as_without_faults(void)
{
	if (!each_event_came_once(&client) || !each_event_came_once(&server) ||
	    listener.seen[VB_CONN_REQUEST] != 1)
		return false;
	switch (story) {
	case SERVER_REJECTS:
		return client.last.rejection == VB_REJECT_CONSUMER;
	case CLIENT_REJECTS:
		return server.last.rejection == VB_REJECT_CONSUMER;
	case DATAGRAM:
		return client.seen[VB_CONN_ESTABLISHED];
	default:
		return !close_status[0] && !close_status[1] && client.seen[VB_CONN_TIMEWAIT_EXIT] &&
		       server.seen[VB_CONN_TIMEWAIT_EXIT];
	}
}

static void each_single_and_double_loss_changes_nothing(void **state)
{
	(void)state;
	for (int run = 0; run < STORY_COUNT * POSITIONS * POSITIONS; run++) {
		int first = run / STORY_COUNT % POSITIONS, second = run / STORY_COUNT / POSITIONS;

		cm_sim.lose_positions = UINT64_C(1) << first | UINT64_C(1) << second;
		begin(run % STORY_COUNT);
		if (!cm_sim_settle() || !cm_sim_at_rest() || !ended_as_without_faults() ||
		    cm_sim.sent > POSITIONS || !end())
			fail_msg("story %d, losing messages %d and %d", story, first, second);
	}
}

static void seed_faults(uint64_t seed, double loss)
{
	vb_unlock();
	sim_reseed(cm_sim.sim, seed);
	vb_lock();
	cm_sim.sim->faults.loss = loss;
	cm_sim.sim->faults.duplication = cm_sim.sim->faults.reordering = 0.3;
	cm_sim.sim->faults.reorder_delay = seed % 2 ? 200 * VB_MILLISECOND : 50 * VB_MICROSECOND;
}

static void seeded_faults_change_nothing(void **state)
{
	(void)state;
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		seed_faults(seed, 0.15);
		begin(sim_random(cm_sim.sim, STORY_COUNT));
		if (!cm_sim_settle() || !cm_sim_at_rest() || !ended_as_without_faults() || !end())
			fail_msg("seed %u: story %d, closed with %d and %d, failed with %d and %d",
				 seed, story, close_status[0], close_status[1], failure_status[0],
				 failure_status[1]);
	}
}

/* A teardown message is sent once, so its loss may leave the survivor connected, but never
 * half-way. */
static void either_side_may_vanish_at_any_time_under_heavy_loss(void **state)
{
	(void)state;
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		seed_faults(seed, 0.6);
		begin(sim_random(cm_sim.sim, STORY_COUNT));
		cm_sim_run_for(UINT64_C(1) << (12 + sim_random(cm_sim.sim, 24)));
		cm_party_destroy(sim_random(cm_sim.sim, 2) ? &client : &server);
		if (!cm_sim_settle() || !each_event_came_once(&client) ||
		    !each_event_came_once(&server) || !end())
			fail_msg("seed %u: story %d", seed, story);
	}
}

static int start(void **state)
{
	(void)state;
	cm_sim_start(false);
	return 0;
}

static int shut_down(void **state)
{
	(void)state;
	end();
	cm_sim_stop();
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, shut_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_single_and_double_loss_changes_nothing),
		TEST(seeded_faults_change_nothing),
		TEST(either_side_may_vanish_at_any_time_under_heavy_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
