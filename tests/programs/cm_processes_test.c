/* devices: roce wire ib */
/* What the hub does for the connection managers of separate processes, seen through librdmacm. */
#include <arpa/inet.h>
#include <errno.h>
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

enum {
	PORT = 7600,
	PATIENCE_MS = 60000,
	MANY = 2000,
	REJECT_TIMEOUT = 4,
	REJECT_NO_SERVICE = 8,
	REJECT_CONSUMER = 28
};

static struct rdma_event_channel *channel;
static struct rdma_cm_id *ids[MANY + 2];
static int id_count, last_status;
static uint32_t last_qpn;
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

static struct rdma_cm_id *expect_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	assert_int_equal(poll(&(struct pollfd){ channel->fd, POLLIN }, 1, PATIENCE_MS), 1);
	assert_int_equal(rdma_get_cm_event(channel, &event), 0);
	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	id = event->id;
	last_status = event->status;
	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		ids[id_count++] = id;
	return id;
}

static void expect_rejection(int reason)
{
	expect_event(RDMA_CM_EVENT_REJECTED);
	assert_int_equal(last_status, reason);
}

static void start_listening(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_bind_addr(id, address_of("127.0.0.1", PORT)), 0);
	assert_int_equal(rdma_listen(id, 0), 0);
}

/* The connections have QP numbers but no QPs. */
static void send_request(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, address_of("127.0.0.1", PORT), PATIENCE_MS),
			 0);
	expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(id, PATIENCE_MS), 0);
	expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = ++last_qpn }), 0);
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
	last_qpn += 2 * MANY;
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

static int start(void **state)
{
	(void)state;
	channel = rdma_create_event_channel();
	return channel ? pipe(steps) : -1;
}

static int stop(void **state)
{
	(void)state;
	if (child)
		kill_child();
	while (id_count)
		rdma_destroy_id(ids[--id_count]);
	rdma_destroy_event_channel(channel);
	return close(steps[0]) || close(steps[1]);
}

static int bind_error(enum rdma_port_space space, const char *host)
{
	return rdma_bind_addr(new_id(space), address_of(host, PORT)) ? errno : 0;
}

static void processes_share_one_port_space(void **state)
{
	(void)state;
	start_child(start_listening);
	await_step();
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.1"), EADDRINUSE);
	assert_int_equal(bind_error(RDMA_PS_TCP, "0.0.0.0"), EADDRINUSE);
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.2"), 0);
	assert_int_equal(bind_error(RDMA_PS_UDP, "127.0.0.1"), 0);
	kill_child();
	send_request();
	expect_rejection(REJECT_NO_SERVICE);
	assert_int_equal(bind_error(RDMA_PS_TCP, "127.0.0.1"), 0);
}

static void a_dead_clients_request_is_withdrawn_although_the_listener_is_gone(void **state)
{
	(void)state;
	start_listening();
	start_child(send_request);
	await_step();
	/* Stopped, it never learns our ID. */
	kill(child, SIGSTOP);
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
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
	(void)state;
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
	(void)state;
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
	(void)state;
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
	for (int i = 0; i < MANY; i++) {
		send_request();
		finish_connecting();
	}
}

static void every_connection_of_a_dead_process_had_its_own_port_and_is_closed(void **state)
{
	static bool port_seen[UINT16_MAX + 1];
	int established = 0;

	(void)state;
	start_listening();
	start_child(connect_many);
	/* A request through the hub may overtake the last connection's RTU. */
	while (established < MANY) {
		struct rdma_conn_param param = { .qp_num = ++last_qpn };
		struct rdma_cm_event *event;

		assert_int_equal(rdma_get_cm_event(channel, &event), 0);
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			assert_false(port_seen[rdma_get_dst_port(event->id)]);
			port_seen[rdma_get_dst_port(event->id)] = true;
			ids[id_count++] = event->id;
			assert_int_equal(rdma_accept(event->id, &param), 0);
		} else {
			assert_int_equal(event->event, RDMA_CM_EVENT_ESTABLISHED);
			established++;
		}
		rdma_ack_cm_event(event);
	}
	kill_child();
	for (int i = 0; i < MANY; i++)
		expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(processes_share_one_port_space),
		TEST(a_dead_clients_request_is_withdrawn_although_the_listener_is_gone),
		TEST(a_dead_client_rejects_the_reply),
		TEST(a_dead_server_rejects_the_request),
		TEST(a_dead_peer_releases_its_held_drep),
		TEST(every_connection_of_a_dead_process_had_its_own_port_and_is_closed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
