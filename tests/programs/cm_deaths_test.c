/* devices: roce wire ib */
/* What the peers of a process that dies are told, also when the hub is slow or dies too. */
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "programs/support/hub.h"

enum {
	PATIENCE_MS = 60000,
	AT_ONCE = 100,
	MANY = 2000,
	MORE_THAN_A_MAILBOX = 26000,
	REJECT_TIMEOUT = 4,
	REJECT_CONSUMER = 28
};

static struct rdma_event_channel *channel;
static struct rdma_cm_id *ids[MORE_THAN_A_MAILBOX + 2];
static int id_count, last_status, wanted;
static uint32_t last_qpn;
static uint16_t test_port = 7600;
static pid_t child;
static int steps[2];

static struct sockaddr *address_of(const char *host, uint16_t port)
{
	static struct sockaddr_in address;

	address = (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(host) } };
	return (struct sockaddr *)&address;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	assert_int_equal(rdma_create_id(channel, &ids[id_count], NULL, space), 0);
	return ids[id_count++];
}

/* Acknowledged at once: after a failed assertion, destroying its id would otherwise block. */
static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;

	assert_int_equal(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, PATIENCE_MS), 1);
	assert_int_equal(rdma_get_cm_event(channel, &event), 0);
	copy = *event;
	rdma_ack_cm_event(event);
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		ids[id_count++] = copy.id;
	return copy;
}

static struct rdma_cm_id *expect_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_event();

	assert_string_equal(rdma_event_str(event.event), rdma_event_str(type));
	last_status = event.status;
	return event.id;
}

static void expect_rejection(int reason)
{
	expect_event(RDMA_CM_EVENT_REJECTED);
	assert_int_equal(last_status, reason);
}

static void start_listening(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_bind_addr(id, address_of("127.0.0.1", test_port)), 0);
	assert_int_equal(rdma_listen(id, 0), 0);
}

static struct rdma_cm_id *aim(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(
		rdma_resolve_addr(id, NULL, address_of("127.0.0.1", test_port), PATIENCE_MS), 0);
	return expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void destroy_last_id(void)
{
	assert_int_equal(rdma_destroy_id(ids[--id_count]), 0);
}

static struct rdma_cm_id *find_route(void)
{
	assert_int_equal(rdma_resolve_route(aim(), PATIENCE_MS), 0);
	return expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/* The connections have QP numbers but no QPs. */
static void connect_id(struct rdma_cm_id *id)
{
	assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = ++last_qpn }), 0);
}

static void send_request(void)
{
	connect_id(find_route());
}

static void accept_request(void)
{
	struct rdma_cm_id *id = expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);

	assert_int_equal(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = ++last_qpn }), 0);
}

static void finish_connecting(void)
{
	assert_int_equal(rdma_establish(expect_event(RDMA_CM_EVENT_CONNECT_RESPONSE)), 0);
}

static void child_reaches_step(void)
{
	assert_int_equal(write(steps[1], "", 1), 1);
}

static void await_step(void)
{
	char byte;

	assert_int_equal(poll(&(struct pollfd){ steps[0], POLLIN }, 1, PATIENCE_MS), 1);
	assert_int_equal(read(steps[0], &byte, 1), 1);
}

/* The child reports a last step when it has played its part, and waits to be killed. */
static void start_child(void (*part)(void))
{
	child = fork();
	if (child)
		return;
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	channel = rdma_create_event_channel();
	id_count = 0;
	last_qpn += 2 * MORE_THAN_A_MAILBOX;
	part();
	child_reaches_step();
	for (;;)
		pause();
}

static void kill_child(void)
{
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
	child = 0;
}

static void stop_child(void)
{
	kill(child, SIGSTOP);
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
}

static int start(void **state)
{
	test_port++; /* the last test's requests may still be on their way */
	channel = rdma_create_event_channel();
	return channel ? pipe(steps) : -1;
}

static int shut_down(void **state)
{
	if (child)
		kill_child();
	while (id_count)
		rdma_destroy_id(ids[--id_count]);
	rdma_destroy_event_channel(channel);
	return close(steps[0]) || close(steps[1]);
}

static void a_dead_clients_request_is_withdrawn_although_the_listener_is_gone(void **state)
{
	start_listening();
	start_child(send_request);
	await_step();
	stop_child(); /* so that it never learns our ID */
	accept_request();
	assert_int_equal(rdma_destroy_id(ids[0]), 0);
	ids[0] = ids[--id_count];
	kill_child();
	expect_rejection(REJECT_TIMEOUT);
}

static void wait_for_reply(void)
{
	send_request();
	expect_event(RDMA_CM_EVENT_CONNECT_RESPONSE);
}

static void a_dead_client_rejects_the_reply(void **state)
{
	start_listening();
	start_child(wait_for_reply);
	accept_request();
	await_step();
	kill_child();
	expect_rejection(REJECT_CONSUMER);
}

static void sit_on_request(void)
{
	start_listening();
	child_reaches_step();
	expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void a_dead_server_rejects_the_request(void **state)
{
	start_child(sit_on_request);
	await_step();
	send_request();
	await_step();
	kill_child();
	expect_rejection(REJECT_CONSUMER);
}

static void sit_on_disconnect(void)
{
	send_request();
	finish_connecting();
	expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

static void a_dead_peer_releases_its_held_drep(void **state)
{
	start_listening();
	start_child(sit_on_disconnect);
	accept_request();
	assert_int_equal(rdma_disconnect(expect_event(RDMA_CM_EVENT_ESTABLISHED)), 0);
	await_step();
	assert_int_equal(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0), 0);
	kill_child();
	expect_event(RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(last_status, 0);
}

static void connect_many(void)
{
	while (id_count < wanted) {
		int first = id_count;

		while (id_count < wanted && id_count < first + AT_ONCE)
			find_route();
		for (int i = first; i < id_count; i++)
			connect_id(ids[i]);
		for (int i = first; i < id_count; i++)
			finish_connecting();
	}
}

static void serve(void (*part)(void), int count)
{
	bool port_seen[UINT16_MAX + 1] = { 0 };
	int established = 0;

	wanted = count;
	start_listening();
	start_child(part);
	while (established < count) {
		struct rdma_conn_param param = { .qp_num = ++last_qpn };
		struct rdma_cm_event event = next_event();

		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			assert_false(port_seen[rdma_get_dst_port(event.id)]);
			port_seen[rdma_get_dst_port(event.id)] = true;
			assert_int_equal(rdma_accept(event.id, &param), 0);
		} else {
			assert_int_equal(event.event, RDMA_CM_EVENT_ESTABLISHED);
			established++;
		}
	}
}

static void expect_all_closed(void)
{
	for (int i = 0; i < wanted; i++)
		expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

static void every_connection_of_a_dead_process_had_its_own_port_and_is_closed(void **state)
{
	/* It takes seconds, and teardown messages go the same way with and without --wire. */
	serve(connect_many, getenv("VERBATIM_WIRE") ? MANY : MORE_THAN_A_MAILBOX);
	kill_child();
	expect_all_closed();
}

static void connect_many_and_exit(void)
{
	connect_many();
	(void)raise(SIGSTOP);
	while (id_count)
		destroy_last_id();
	_exit(0);
}

static void teardowns_survive_an_exit_while_the_hub_is_slow(void **state)
{
	pid_t hub;

	hub_must_be_ours();
	serve(connect_many_and_exit, MANY);
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
	hub = hub_find();
	kill(hub, SIGSTOP);
	kill(child, SIGCONT);
	assert_int_equal(waitid(P_PID, (id_t)child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT), 0);
	kill(hub, SIGCONT);
	expect_all_closed();
}

static void a_peer_that_dies_unknown_to_a_new_hub_is_noticed(void **state)
{
	hub_must_be_ours();
	serve(connect_many, 2);
	stop_child();
	kill(hub_find(), SIGKILL);
	/* Stopped is not dead, and the new hub does not answer in its place. */
	assert_int_equal(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 1200), 0);
	assert_int_equal(rdma_disconnect(ids[1]), 0);
	assert_int_equal(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 200), 0);
	kill_child();
	expect_all_closed();
}

static void a_request_whose_sender_dies_with_the_hub_is_rejected(void **state)
{
	hub_must_be_ours();
	start_listening();
	start_child(send_request);
	await_step();
	stop_child();
	accept_request();
	kill(hub_find(), SIGKILL);
	kill_child();
	expect_event(RDMA_CM_EVENT_REJECTED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, shut_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_dead_clients_request_is_withdrawn_although_the_listener_is_gone),
		TEST(a_dead_client_rejects_the_reply),
		TEST(a_dead_server_rejects_the_request),
		TEST(a_dead_peer_releases_its_held_drep),
		TEST(every_connection_of_a_dead_process_had_its_own_port_and_is_closed),
		TEST(teardowns_survive_an_exit_while_the_hub_is_slow),
		TEST(a_peer_that_dies_unknown_to_a_new_hub_is_noticed),
		TEST(a_request_whose_sender_dies_with_the_hub_is_rejected),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
