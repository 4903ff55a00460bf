/* A flood of REQs through the hub takes bounded memory, and starves no other client. */
/* devices: roce wire ib */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "programs/support/cm.h"
#include "programs/support/hub.h"
#include "programs/support/remote.h"

enum {
	BACKLOG = 4,
	FLOOD = 50000, /* requests: they would fill the hub's mailbox twice, and 100 MiB here */
	HONEST_CLIENTS = 8,
	HONEST_QPN = 1, /* the flood's are above it */
	LISTENER_GROWTH_KIB = 16 << 10,
	HUB_GROWTH_KIB = 4 << 10,
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MEMORY_CAN_BE_MEASURED false /* a sanitizer keeps what is freed */
#else
#define MEMORY_CAN_BE_MEASURED true
#endif

static struct remote server, flooder;
static uint16_t port;

static long resident_kib(pid_t pid)
{
	char text[64];
	FILE *file;

	(void)snprintf(text, sizeof(text), "/proc/%d/status", pid);
	file = fopen(text, "r");
	assert_non_null(file);
	while (fgets(text, sizeof(text), file) && strncmp(text, "RssAnon:", 8) != 0)
		;
	(void)fclose(file);
	return strtol(text + 8, NULL, 10);
}

static void expect_bounded(pid_t pid, long before_kib, long growth_kib)
{
	if (MEMORY_CAN_BE_MEASURED)
		assert_in_range(resident_kib(pid), 1, before_kib + growth_kib);
}

/* It reports once, and goes on. */
static void flood(struct remote *parent)
{
	char program[PATH_MAX], port_text[8], count_text[16];

	(void)snprintf(program, sizeof(program), "%s/tests/native/flooder", getenv("BUILD"));
	(void)snprintf(port_text, sizeof(port_text), "%u", port);
	(void)snprintf(count_text, sizeof(count_text), "%u", FLOOD);
	dup2(parent->socket, STDOUT_FILENO);
	execl(program, program, port_text, count_text, NULL);
	fail_msg("cannot run %s", program);
}

/* Far slower than the flood, so its backlog is always full. It reports each disconnect. */
static void serve(struct remote *parent)
{
	struct cm_side listener = { 0 };
	uint64_t rejected = 0;

	cm_listen(&listener, RDMA_PS_TCP, "127.0.0.1", BACKLOG);
	remote_tell(parent, cm_port(listener.id));
	for (uint32_t qpn = 1;; qpn++) {
		struct rdma_cm_event event = cm_next(listener.channel).event;

		if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			remote_tell(parent, rejected);
			assert_done(rdma_destroy_id(event.id));
		} else if (event.event == RDMA_CM_EVENT_ESTABLISHED) {
			remote_tell(parent, rejected);
		} else if (event.param.conn.qp_num == HONEST_QPN) {
			assert_done(
				rdma_accept(event.id, &(struct rdma_conn_param){ .qp_num = qpn }));
		} else {
			assert_done(rdma_destroy_id(event.id));
			rejected++;
			poll(NULL, 0, 1);
		}
	}
}

/* Returns how many of the flood's requests the server had seen by then. */
static uint64_t connect_honestly(struct cm_side *client)
{
	cm_route(client, RDMA_PS_TCP, "127.0.0.1", port);
	assert_done(rdma_connect(client->id, &(struct rdma_conn_param){ .qp_num = HONEST_QPN }));
	cm_expect(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_done(rdma_establish(client->id));
	return remote_hear(&server);
}

static void await_flood(void)
{
	remote_start(&flooder, flood);
	remote_hear(&flooder);
}

static void expect_news_of_server(void)
{
	assert_int_equal(poll(&(struct pollfd){ server.socket, POLLIN }, 1, CM_PATIENCE_MS), 1);
	remote_hear(&server);
}

static void a_busy_listener_still_serves_others(void **state)
{
	struct cm_pair *pair = *state;
	long before = resident_kib(server.pid);

	await_flood();
	for (int i = 0; i < HONEST_CLIENTS; i++) {
		assert_true(connect_honestly(&pair->client) >= BACKLOG);
		cm_close(&pair->client);
		expect_news_of_server();
	}
	expect_bounded(server.pid, before, LISTENER_GROWTH_KIB);
}

/* The teardown message of a destroyed ID is sent once, so the hub must keep room for it. */
static void a_stopped_listener_loses_nothing_of_others(void **state)
{
	struct cm_pair *pair = *state;
	long before;

	hub_must_be_ours();
	connect_honestly(&pair->client);
	before = resident_kib(hub_find());
	remote_stop(&server);
	await_flood();
	cm_close(&pair->client);
	hub_catch_up();
	expect_bounded(hub_find(), before, HUB_GROWTH_KIB);
	remote_continue(&server);
	expect_news_of_server();
}

static int start(void **state)
{
	remote_start(&server, serve);
	port = (uint16_t)remote_hear(&server);
	flooder.pid = 0;
	return cm_setup_empty(state);
}

static int shut_down(void **state)
{
	if (flooder.pid)
		remote_kill(&flooder);
	remote_kill(&server);
	return cm_teardown(state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_stopped_listener_loses_nothing_of_others, start,
						shut_down),
		cmocka_unit_test_setup_teardown(a_busy_listener_still_serves_others, start,
						shut_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
