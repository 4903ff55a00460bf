/* A process that is slow to look still hears of a peer's doings in the order they were done. */
/* devices: roce wire ib */
#include <poll.h>
#include <signal.h>

#include "programs/support/cm.h"
#include "programs/support/hub.h"
#include "programs/support/remote.h"

enum {
	PORT = 7700,
	CLIENT_QPN = 0x4321,
	SERVER_QPN = 0x5000,
	SETTLING_MS = 50, /* if it is too short, the race is not staged, and the test passes */
};

static struct remote server;
static pid_t hub;

/* Accepts every request, and tells the parent of each event that concerns CLIENT_QPN. */
static void serve(struct remote *parent)
{
	struct sockaddr_storage address = cm_address("127.0.0.1", PORT);
	struct cm_side listener = { 0 }, busy = { 0 };

	cm_listen(&busy, RDMA_PS_TCP, "127.0.0.1", 0);
	cm_open(&listener, RDMA_PS_TCP);
	listener.id->context = NULL;
	assert_done(rdma_bind_addr(listener.id, (struct sockaddr *)&address));
	assert_done(rdma_listen(listener.id, 0));
	remote_sync(parent);
	for (uint32_t qpn = SERVER_QPN;; qpn++) {
		struct pollfd inputs[] = { { listener.channel->fd, POLLIN },
					   { parent->socket, POLLIN } };
		struct rdma_cm_event event;

		assert_true(poll(inputs, 2, -1) > 0);
		if (inputs[1].revents) {
			remote_sync(parent);
			cm_close(&busy); /* which waits for the hub */
			continue;
		}
		event = cm_fetch(listener.channel).event;
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			event.id->context = event.param.conn.qp_num == CLIENT_QPN ? parent : NULL;
			rdma_accept(event.id, &(struct rdma_conn_param){ .qp_num = qpn });
		}
		if (event.id->context && event.event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			remote_tell(parent, event.event);
	}
}

static void expect_at_server(enum rdma_cm_event_type type)
{
	assert_string_equal(rdma_event_str(remote_hear(&server)), rdma_event_str(type));
}

static void ask(struct cm_side *side, uint32_t qpn)
{
	assert_done(rdma_connect(side->id, &(struct rdma_conn_param){ .qp_num = qpn }));
}

static void stop_hub(void)
{
	hub = hub_find();
	assert_done(kill(hub, SIGSTOP));
	poll(NULL, 0, SETTLING_MS);
}

/* The server waits for the hub, and so gets what the hub has for it before it looks elsewhere. */
static void keep_server_waiting(void)
{
	remote_sync(&server);
	poll(NULL, 0, SETTLING_MS);
}

static void a_qp_that_connects_again_at_once_is_not_stale(void **state)
{
	struct cm_pair *pair = *state;
	struct cm_side *first = &pair->client, *second = &pair->server, *other = &pair->listener;

	hub_must_be_ours();
	cm_route(first, RDMA_PS_TCP, "127.0.0.1", PORT);
	cm_route(second, RDMA_PS_TCP, "127.0.0.1", PORT);
	cm_route(other, RDMA_PS_TCP, "127.0.0.1", PORT + 1);
	ask(first, CLIENT_QPN);
	cm_expect(first->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_done(rdma_establish(first->id));
	expect_at_server(RDMA_CM_EVENT_CONNECT_REQUEST);
	expect_at_server(RDMA_CM_EVENT_ESTABLISHED);

	stop_hub();
	ask(other, CLIENT_QPN + 1); /* the hub serves first whoever spoke first */
	keep_server_waiting();
	cm_close(first);
	ask(second, CLIENT_QPN);
	assert_done(kill(hub, SIGCONT));
	cm_expect(second->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	expect_at_server(RDMA_CM_EVENT_DISCONNECTED);
	expect_at_server(RDMA_CM_EVENT_CONNECT_REQUEST);
}

static int start(void **state)
{
	remote_start(&server, serve);
	remote_sync(&server);
	return cm_setup_empty(state);
}

static int shut_down(void **state)
{
	remote_kill(&server);
	return cm_teardown(state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_qp_that_connects_again_at_once_is_not_stale,
						start, shut_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
