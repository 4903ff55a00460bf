/* Requests and queues, with a listener's verbatim_get_request as the call that waits. */
/* devices: iwarp roce wire ib */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "native/support/peer.h"

#define THREADS 16

static bool readable(struct verbatim_queue *queue, int timeout_ms)
{
	return poll(&(struct pollfd){ verbatim_queue_fd(queue), POLLIN }, 1, timeout_ms) == 1;
}

static void a_queue_hands_each_request_over_once(void **state)
{
	struct peers *peers = *state;
	struct verbatim_request first = { 0 }, second = { 0 };
	struct verbatim_queue *queue;

	assert_ok(verbatim_queue_create(&queue));
	first.queue = second.queue = queue;
	assert_ok(verbatim_get_request(peers->listener, peers->client.endpoint, &first));
	assert_ok(verbatim_get_request(peers->listener, peers->server.endpoint, &second));
	assert_false(readable(queue, 0));
	assert_null(verbatim_queue_next(queue, 5));
	assert_status(verbatim_request_test(&first), VERBATIM_PENDING);
	assert_status(verbatim_queue_destroy(queue), -EBUSY);

	assert_ok(verbatim_request_cancel(&second));
	assert_ok(verbatim_request_cancel(&first));
	assert_status(verbatim_request_cancel(&first), VERBATIM_WRONG_STATE);
	assert_ptr_equal(verbatim_queue_next(queue, 0), &second);
	assert_true(readable(queue, 0));
	assert_status(verbatim_request_test(&second), VERBATIM_CANCELLED);

	/* Testing a finished request collects it too. */
	assert_status(verbatim_request_test(&first), VERBATIM_CANCELLED);
	assert_false(readable(queue, 0));
	assert_null(verbatim_queue_next(queue, 0));
	assert_ok(verbatim_queue_destroy(queue));
}

static void each_request_gives_an_edge(void **state)
{
	struct peers *peers = *state;
	struct epoll_event event = { EPOLLIN | EPOLLET };
	struct verbatim_request requests[8] = { 0 };
	struct verbatim_queue *queue;
	int epoll = epoll_create1(0);

	assert_ok(verbatim_queue_create(&queue));
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, verbatim_queue_fd(queue), &event));
	for (int i = 0; i < 8; i++) {
		requests[i].queue = queue;
		assert_ok(verbatim_get_request(peers->listener, peers->server.endpoint,
					       &requests[i]));
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
		assert_ok(verbatim_request_cancel(&requests[i]));
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
	}
	while (verbatim_queue_next(queue, 0))
		continue;
	assert_false(readable(queue, 0));
	assert_ok(verbatim_queue_destroy(queue));
	close(epoll);
}

static void the_descriptor_wakes_a_sleeper(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;
	struct verbatim_request request = { .context = peers };

	assert_ok(verbatim_queue_create(&request.queue));
	assert_ok(verbatim_get_request(peers->listener, peers->server.endpoint, &request));
	assert_ok(verbatim_connect(client->endpoint, (struct sockaddr *)&peers->address,
				   &client->params, &client->request));
	assert_true(readable(request.queue, PEER_PATIENCE_MS));
	assert_state(peers->server.endpoint, VERBATIM_STATE_REQUESTED);
	assert_ptr_equal(verbatim_queue_next(request.queue, VERBATIM_FOREVER)->context, peers);
	assert_ok(verbatim_queue_destroy(request.queue));
}

static void a_request_in_use_or_refused_is_left_alone(void **state)
{
	struct peers *peers = *state;
	struct verbatim_request request = { 0 };

	assert_ok(verbatim_queue_create(&request.queue));
	assert_status(verbatim_accept(peers->server.endpoint, NULL, &request),
		      VERBATIM_WRONG_STATE);
	assert_false(readable(request.queue, 0));

	assert_ok(verbatim_get_request(peers->listener, peers->server.endpoint, &request));
	assert_status(verbatim_get_request(peers->listener, peers->client.endpoint, &request),
		      VERBATIM_REQUEST_IN_USE);
	verbatim_cancel(peers->server.endpoint);
	assert_status(verbatim_get_request(peers->listener, peers->client.endpoint, &request),
		      VERBATIM_REQUEST_IN_USE);
	assert_ptr_equal(verbatim_queue_next(request.queue, 0), &request);
	assert_ok(verbatim_queue_destroy(request.queue));
}

static void destroying_either_object_finishes_the_request(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client, *server = &peers->server;

	assert_ok(verbatim_get_request(peers->listener, client->endpoint, &client->request));
	assert_ok(verbatim_get_request(peers->listener, server->endpoint, &server->request));
	verbatim_endpoint_destroy(client->endpoint);
	client->endpoint = NULL;
	assert_status(verbatim_request_test(&client->request), VERBATIM_CANCELLED);
	assert_status(verbatim_request_test(&server->request), VERBATIM_PENDING);
	verbatim_endpoint_destroy(peers->listener);
	peers->listener = NULL;
	assert_status(verbatim_request_test(&server->request), VERBATIM_CANCELLED);
	assert_state(server->endpoint, VERBATIM_STATE_IDLE);
}

struct waiter {
	pthread_t thread;
	struct verbatim_endpoint *listener, *endpoint;
	int status;
};

static void *wait_for_peer(void *argument)
{
	struct waiter *waiter = argument;

	waiter->status = verbatim_get_request(waiter->listener, waiter->endpoint, NULL);
	return NULL;
}

static void blocking_calls_wait_side_by_side(void **state)
{
	struct peers *peers = *state;
	struct peer *client = &peers->client;
	struct waiter waiters[THREADS];

	/* Each is inside its call while all the earlier ones still are. */
	for (struct waiter *waiter = waiters; waiter < waiters + THREADS; waiter++) {
		waiter->listener = peers->listener;
		assert_ok(verbatim_endpoint_create(peers->context, IBV_QPT_RC, &waiter->endpoint));
		assert_int_equal(pthread_create(&waiter->thread, NULL, wait_for_peer, waiter), 0);
		while (peer_info(waiter->endpoint).state != VERBATIM_STATE_WAITING)
			sched_yield();
	}
	assert_ok(verbatim_connect(client->endpoint, (struct sockaddr *)&peers->address,
				   &client->params, &client->request));
	for (int i = 0; i < THREADS; i++) {
		assert_int_equal(pthread_join(waiters[i].thread, NULL), 0);
		assert_status(waiters[i].status, i ? VERBATIM_CANCELLED : VERBATIM_OK);
		verbatim_endpoint_destroy(waiters[i].endpoint);
		verbatim_cancel(peers->listener);
	}
}

static void statuses_are_distinct_and_readable(void **state)
{
	static const int statuses[] = { VERBATIM_CANCELLED,	 VERBATIM_TIMED_OUT,
					VERBATIM_NO_PATH,	 VERBATIM_NO_SERVICE,
					VERBATIM_STALE,		 VERBATIM_REJECTED,
					VERBATIM_REFUSED,	 VERBATIM_RESET,
					VERBATIM_WRONG_STATE,	 VERBATIM_UNKNOWN_QP,
					VERBATIM_REQUEST_IN_USE, -EINVAL };

	for (size_t i = 0; i < sizeof(statuses) / sizeof(statuses[0]); i++)
		for (size_t j = 0; j < i; j++)
			assert_string_not_equal(verbatim_strerror(statuses[i]),
						verbatim_strerror(statuses[j]));
	assert_string_equal(verbatim_strerror(VERBATIM_NO_SERVICE), "no such service");
	assert_string_equal(verbatim_strerror(-ENOMEM), strerror(ENOMEM));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LISTENING(a_queue_hands_each_request_over_once),
		LISTENING(each_request_gives_an_edge),
		LISTENING(the_descriptor_wakes_a_sleeper),
		LISTENING(a_request_in_use_or_refused_is_left_alone),
		LISTENING(destroying_either_object_finishes_the_request),
		LISTENING(blocking_calls_wait_side_by_side),
		cmocka_unit_test(statuses_are_distinct_and_readable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
