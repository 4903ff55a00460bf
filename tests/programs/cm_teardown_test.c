/* Every order in which a connection can end, through the stock librdmacm. */
/* devices: iwarp roce wire ib */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/support/cm.h"

static void expect_one_disconnect(struct cm_side *side)
{
	struct cm_event seen = cm_expect(side->id->channel, RDMA_CM_EVENT_DISCONNECTED);

	assert_ptr_equal(seen.event.id, side->id);
	assert_int_equal(seen.event.status, 0);
}

static void close_in_turn(struct cm_side *first, struct cm_side *second)
{
	assert_done(rdma_disconnect(first->id));
	expect_one_disconnect(second);
	/* InfiniBand holds its answer back until the second side disconnects too. */
	if (!cm_on_iwarp())
		cm_expect_silence(first->id->channel);
	assert_done(rdma_disconnect(second->id));
	expect_one_disconnect(first);
	cm_expect_flushed(first, CM_RECEIVES);
	cm_expect_flushed(second, CM_RECEIVES);

	assert_done(rdma_disconnect(first->id));
	assert_done(rdma_disconnect(second->id));
	cm_expect_silence(first->id->channel);
	cm_expect_silence(second->id->channel);
}

static void client_disconnects_first(void **state)
{
	struct cm_pair *pair = *state;

	close_in_turn(&pair->client, &pair->server);
}

static void server_disconnects_first(void **state)
{
	struct cm_pair *pair = *state;

	close_in_turn(&pair->server, &pair->client);
}

static void *disconnect(void *id)
{
	return rdma_disconnect(id) ? id : NULL;
}

static void both_disconnect_at_once(void **state)
{
	struct cm_pair *pair = *state;

	for (int round = 0; round < 100; round++) {
		pthread_t thread;
		void *failed;

		cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
		cm_take(pair);
		cm_establish(pair);
		assert_int_equal(pthread_create(&thread, NULL, disconnect, pair->server.id), 0);
		assert_done(rdma_disconnect(pair->client.id));
		assert_int_equal(pthread_join(thread, &failed), 0);
		assert_null(failed);
		expect_one_disconnect(&pair->client);
		expect_one_disconnect(&pair->server);
		if (round % 20 == 0) {
			cm_expect_silence(pair->client.channel);
			cm_expect_silence(pair->listener.channel);
		}
		cm_close(&pair->server);
		cm_close(&pair->client);
	}
}

static void destroying_disconnects(void **state)
{
	struct cm_pair *pair = *state;

	cm_close(&pair->client);
	expect_one_disconnect(&pair->server);
	assert_done(rdma_disconnect(pair->server.id));
	cm_expect_flushed(&pair->server, CM_RECEIVES);
	cm_expect_silence(pair->listener.channel);
}

static void destroying_answers_a_disconnect(void **state)
{
	struct cm_pair *pair = *state;

	assert_done(rdma_disconnect(pair->client.id));
	expect_one_disconnect(&pair->server);
	cm_close(&pair->server);
	expect_one_disconnect(&pair->client);
}

static void destroying_withdraws_unfetched_events(void **state)
{
	struct cm_pair *pair = *state;

	assert_done(rdma_disconnect(pair->client.id));
	assert_true(cm_readable(pair->listener.channel, CM_PATIENCE_MS));
	cm_close(&pair->server);
	assert_false(cm_readable(pair->listener.channel, 0));
	expect_one_disconnect(&pair->client);
}

static void data_sent_before_a_disconnect_arrives(void **state)
{
	struct cm_pair *pair = *state;
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad;

	assert_int_equal(ibv_post_send(pair->client.id->qp, &wr, &bad), 0);
	assert_int_equal(cm_completion(&pair->client).status, IBV_WC_SUCCESS);
	assert_done(rdma_disconnect(pair->client.id));
	expect_one_disconnect(&pair->server);
	assert_done(rdma_disconnect(pair->server.id));
	assert_int_equal(cm_completion(&pair->server).status, IBV_WC_SUCCESS);
	cm_expect_flushed(&pair->server, CM_RECEIVES - 1);
}

static void client_disconnects_as_soon_as_it_is_up(void **state)
{
	struct cm_pair *pair = *state;

	for (int round = 0; round < 50; round++) {
		cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
		cm_take(pair);
		cm_add_qp(&pair->server);
		assert_done(rdma_accept(pair->server.id, NULL));
		cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
		assert_done(rdma_disconnect(pair->client.id));
		cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
		expect_one_disconnect(&pair->server);
		cm_close(&pair->server);
		expect_one_disconnect(&pair->client);
		cm_close(&pair->client);
	}
}

static void server_disconnects_before_it_hears_established(void **state)
{
	struct cm_pair *pair = *state;

	cm_dial(&pair->client, cm_port(pair->listener.id), NULL);
	cm_take(pair);
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, NULL));
	assert_done(rdma_disconnect(pair->server.id));
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
	/* On InfiniBand the first call came too early to send anything. */
	assert_done(rdma_disconnect(pair->server.id));
	expect_one_disconnect(&pair->client);
	assert_done(rdma_disconnect(pair->client.id));
	expect_one_disconnect(&pair->server);
}

static void timewait_ends_with_an_event(void **state)
{
	struct cm_pair *pair = *state;

	assert_done(rdma_disconnect(pair->client.id));
	expect_one_disconnect(&pair->server);
	assert_done(rdma_disconnect(pair->server.id));
	expect_one_disconnect(&pair->client);
	if (cm_on_iwarp()) {
		assert_false(cm_readable(pair->client.channel, 100));
		return;
	}
	cm_expect(pair->client.channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

/* The child connects to the parent's listener, and stays until it is killed. */
static pid_t connect_from_child(struct cm_pair *pair)
{
	uint16_t port = cm_port(pair->listener.id);
	pid_t child = fork();

	assert_true(child >= 0);
	if (child)
		return child;
	setenv("CMOCKA_TEST_ABORT", "1", true);
	alarm(CM_PATIENCE_MS / 1000);
	cm_dial(&pair->client, port, NULL);
	cm_expect(pair->client.channel, RDMA_CM_EVENT_ESTABLISHED);
	pause();
	_exit(1);
}

static void end_child(pid_t child)
{
	int status;

	assert_done(kill(child, SIGKILL));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(WTERMSIG(status), SIGKILL);
}

static void a_killed_peer_is_noticed(void **state)
{
	struct cm_pair *pair = *state;
	pid_t child = connect_from_child(pair);

	cm_take(pair);
	cm_add_qp(&pair->server);
	assert_done(rdma_accept(pair->server.id, NULL));
	cm_expect(pair->listener.channel, RDMA_CM_EVENT_ESTABLISHED);
	end_child(child);
	expect_one_disconnect(&pair->server);
	assert_done(rdma_disconnect(pair->server.id));
	cm_expect_flushed(&pair->server, CM_RECEIVES);
	cm_expect_silence(pair->listener.channel);
}

static void a_peer_killed_before_the_accept_is_noticed(void **state)
{
	struct cm_pair *pair = *state;
	pid_t child = connect_from_child(pair);

	cm_take(pair);
	cm_add_qp(&pair->server);
	end_child(child);
	if (!rdma_accept(pair->server.id, NULL))
		assert_int_not_equal(cm_next(pair->listener.channel).event.event,
				     RDMA_CM_EVENT_ESTABLISHED);
	cm_expect_silence(pair->listener.channel);
}

static void a_child_cannot_end_its_parents_connection(void **state)
{
	struct cm_pair *pair = *state;
	pid_t child = fork();
	int status;

	if (!child) {
		bool refused = rdma_destroy_id(pair->client.id) == -1 && errno == EACCES;

		rdma_destroy_event_channel(pair->client.channel);
		_exit(!refused);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	cm_expect_silence(pair->listener.channel);
	cm_exchange(&pair->client, &pair->server, "unharmed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(client_disconnects_first),
		CONNECTED(server_disconnects_first),
		LISTENING(both_disconnect_at_once),
		CONNECTED(destroying_disconnects),
		CONNECTED(destroying_answers_a_disconnect),
		CONNECTED(destroying_withdraws_unfetched_events),
		CONNECTED(data_sent_before_a_disconnect_arrives),
		LISTENING(client_disconnects_as_soon_as_it_is_up),
		LISTENING(server_disconnects_before_it_hears_established),
		CONNECTED(timewait_ends_with_an_event),
		LISTENING(a_killed_peer_is_noticed),
		LISTENING(a_peer_killed_before_the_accept_is_noticed),
		CONNECTED(a_child_cannot_end_its_parents_connection),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
