/* devices: roce wire ib */
/* The native MAD API on a real device, within a process and between two. */
#include <endian.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbatim/verbatim.h>

#include <cmocka.h>

enum {
	CLASS = 0x31,
	GET = 0x01,
	SET = 0x02,
	SEND = 0x03,
	GET_RESPONSE = 0x81,
	UNSUPPORTED = 0x0c,
	PATIENCE_MS = 30000,
	THREADS = 50,
	LONG = 100003
};

struct message {
	struct verbatim_mad_header header;
	uint8_t rmpp[12];
	uint8_t oui[4];
	uint8_t data[LONG];
};

static const struct verbatim_mad_agent client_agent = { .port = 1,
							.qp_num = 1,
							.mgmt_class = CLASS,
							.class_version = 1,
							.oui = 0x123456,
							.flags = VERBATIM_MAD_RMPP };

static struct ibv_context *context;
static struct verbatim_mad *mad;
static uint32_t client;
static struct message sent, received;
static struct verbatim_mad_outgoing out;
static struct verbatim_mad_incoming in;

static int serve(struct verbatim_mad *handle, uint64_t methods, uint32_t *id)
{
	struct verbatim_mad_agent agent = client_agent;

	agent.methods[0] = methods;
	return verbatim_mad_register(handle, &agent, id);
}

static uint32_t server_of(uint64_t methods)
{
	uint32_t id = 0;

	assert_int_equal(serve(mad, methods, &id), 0);
	return id;
}

static int start(void **state)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	(void)state;
	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	assert_int_equal(verbatim_mad_open(context, &mad), 0);
	assert_int_equal(verbatim_mad_register(mad, &client_agent, &client), 0);
	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	sent = (struct message){ { 1, CLASS, 1, GET }, .oui = { 0, 0x12, 0x34, 0x56 } };
	for (size_t i = 0; i < LONG; i++)
		sent.data[i] = (uint8_t)(i + i / 251);
	in = (struct verbatim_mad_incoming){ .data = &received, .capacity = sizeof(received) };
	out = (struct verbatim_mad_outgoing){
		.agent = client,
		.to = { .qp_num = 1, .lid = port.lid, .is_global = !port.lid },
		.data = &sent,
		.length = VERBATIM_MAD_SIZE,
		.timeout_ms = PATIENCE_MS,
	};
	return ibv_query_gid(context, 1, 0, &out.to.grh.dgid);
}

static int shut_down(void **state)
{
	(void)state;
	verbatim_mad_close(mad);
	return ibv_close_device(context);
}

static int answer(struct verbatim_mad *handle, const struct verbatim_mad_incoming *request)
{
	const struct verbatim_mad_outgoing response = { .agent = request->agent,
							.to = request->from,
							.data = request->data,
							.length = request->length };

	((struct verbatim_mad_header *)request->data)->method = GET_RESPONSE;
	return verbatim_mad_send(handle, &response, NULL, NULL);
}

static int echo(struct verbatim_mad *handle, uint32_t server)
{
	static struct message message;
	struct verbatim_mad_incoming request = { .data = &message, .capacity = sizeof(message) };
	int status = verbatim_mad_receive(handle, server, &request, NULL);

	return status ? status : answer(handle, &request);
}

/* The child registers on the handle that it inherits. */
static pid_t start_echo_process(void)
{
	uint32_t server;
	int ready[2];
	char byte = 0;
	pid_t child;

	assert_int_equal(pipe(ready), 0);
	child = fork();
	if (child == 0) {
		if (serve(mad, 1 << GET, &server) || write(ready[1], &byte, 1) != 1)
			_exit(1);
		while (echo(mad, server) == VERBATIM_OK)
			;
		_exit(1);
	}
	close(ready[1]);
	assert_int_equal(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return child;
}

static void kill_process(pid_t child)
{
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void bad_registrations_name_their_fault(void **state)
{
	struct verbatim_mad_agent agent = client_agent;
	uint32_t id;

	(void)state;
	agent.device_guid = ibv_get_device_guid(context->device);
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), 0);
	assert_int_not_equal(id, client);
	agent.device_guid ^= 1;
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), -ENODEV);
	agent = client_agent;
	agent.port = 2;
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), -ENODEV);
	agent = client_agent;
	agent.reserved[2] = 1;
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), -EINVAL);
	agent = client_agent;
	agent.qp_num = 0;
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), -EINVAL);
	agent = (struct verbatim_mad_agent){ .port = 1, .mgmt_class = 0x81, .class_version = 1 };
	assert_int_equal(verbatim_mad_register(mad, &agent, &id),
			 out.to.lid ? 0 : -EPROTONOSUPPORT);
	agent = (struct verbatim_mad_agent){ .port = 1,
					     .qp_num = 1,
					     .mgmt_class = 7,
					     .class_version = 2,
					     .methods = { 1 << SEND } };
	assert_int_equal(verbatim_mad_register(mad, &agent, &id), -EADDRINUSE);
	assert_int_equal(verbatim_mad_deregister(mad, 12345), -ENOENT);
}

static void bad_sends_name_their_fault(void **state)
{
	struct verbatim_mad_outgoing bad[] = { out, out, out, out, out, out, out };

	(void)state;
	bad[0].agent++;
	bad[1].length = sizeof(struct verbatim_mad_header) - 1;
	bad[2].length = VERBATIM_MAD_MAX_SIZE + 1;
	bad[3].to.pkey_index = 999;
	bad[4].timeout_ms = 0;
	bad[5].reserved[3] = 1;
	bad[6].to.reserved[0] = 1;
	assert_int_equal(verbatim_mad_send(mad, &bad[0], &in, NULL), -ENOENT);
	assert_int_equal(verbatim_mad_send(mad, &bad[1], &in, NULL), -EINVAL);
	assert_int_equal(verbatim_mad_send(mad, &bad[2], &in, NULL), -EMSGSIZE);
	for (int i = 3; i < 7; i++)
		assert_int_equal(verbatim_mad_send(mad, &bad[i], &in, NULL), -EINVAL);
}

static void another_process_answers_and_holds_its_methods_until_it_dies(void **state)
{
	pid_t child = start_echo_process();
	uint32_t id;

	(void)state;
	assert_int_equal(serve(mad, 1 << GET | 1 << SET, &id), -EADDRINUSE);
	assert_int_equal(serve(mad, 1 << SET, &id), 0);
	sent.header.tid = htobe64(7);
	assert_int_equal(verbatim_mad_send(mad, &out, &in, NULL), 0);
	assert_int_equal(received.header.status, 0);
	assert_int_equal(be64toh(received.header.tid), (uint64_t)client << 32 | 7);
	assert_int_equal(in.length, VERBATIM_MAD_SIZE);
	kill_process(child);
	assert_int_equal(serve(mad, 1 << GET, &id), 0);
}

static void rmpp_carries_long_messages_both_ways(void **state)
{
	pid_t child = start_echo_process();

	(void)state;
	out.length = offsetof(struct message, data) + LONG;
	assert_int_equal(verbatim_mad_send(mad, &out, &in, NULL), 0);
	assert_int_equal(in.length, out.length);
	assert_memory_equal(received.data, sent.data, LONG);
	kill_process(child);
}

static void a_request_that_nobody_serves_is_refused(void **state)
{
	(void)state;
	server_of(1 << GET);
	sent.oui[3]++;
	assert_int_equal(verbatim_mad_send(mad, &out, &in, NULL), 0);
	assert_int_equal(received.header.method, GET_RESPONSE);
	assert_int_equal(be16toh(received.header.status), UNSUPPORTED);
}

static void an_unanswered_send_is_retried_and_times_out(void **state)
{
	uint32_t server = server_of(1 << GET);

	(void)state;
	out.timeout_ms = 5;
	out.retries = 2;
	assert_int_equal(verbatim_mad_send(mad, &out, &in, NULL), VERBATIM_TIMED_OUT);
	for (int i = 0; i < 3; i++)
		assert_int_equal(verbatim_mad_receive(mad, server, &in, NULL), 0);
}

static void a_small_buffer_reports_the_size_and_loses_nothing(void **state)
{
	uint32_t server = server_of(1 << GET);
	struct verbatim_mad_incoming small = { .data = &received, .capacity = 300 };
	struct verbatim_mad_incoming small_response = small;
	struct verbatim_request request = { 0 };

	(void)state;
	out.length = 1000;
	assert_int_equal(verbatim_mad_send(mad, &out, &small_response, &request), 0);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(verbatim_mad_receive(mad, VERBATIM_ANY_AGENT, &small, NULL),
				 -ENOSPC);
		assert_int_equal(small.length, 1000);
		assert_int_equal(small.agent, server);
	}
	assert_int_equal(echo(mad, server), 0);
	assert_int_equal(verbatim_request_wait(&request, PATIENCE_MS), -ENOSPC);
	assert_int_equal(small_response.length, 1000);
	assert_int_equal(verbatim_mad_receive(mad, client, &in, NULL), 0);
	assert_memory_equal(received.data, sent.data, 1000 - offsetof(struct message, data));
}

static void requests_are_cancelled_alone_by_agent_and_by_closing(void **state)
{
	uint32_t server = server_of(1 << SET);
	struct verbatim_request sends[3] = { 0 }, receives[2] = { 0 };
	struct verbatim_mad *other;
	uint32_t silent;

	(void)state;
	assert_int_equal(verbatim_mad_open(context, &other), 0);
	assert_int_equal(serve(other, 1 << GET, &silent), 0);
	assert_int_equal(verbatim_mad_send(mad, &out, &in, &sends[0]), 0);
	assert_int_equal(verbatim_mad_send(mad, &out, &in, &sends[1]), 0);
	assert_int_equal(verbatim_mad_receive(mad, server, &in, &receives[0]), 0);
	assert_int_equal(verbatim_mad_receive(mad, VERBATIM_ANY_AGENT, &in, &receives[1]), 0);

	assert_int_equal(verbatim_request_cancel(&sends[0]), 0);
	assert_int_equal(verbatim_request_test(&sends[0]), VERBATIM_CANCELLED);
	assert_int_equal(verbatim_request_test(&sends[1]), VERBATIM_PENDING);
	assert_int_equal(verbatim_mad_cancel(mad, client), 0);
	assert_int_equal(verbatim_request_test(&sends[1]), VERBATIM_CANCELLED);
	assert_int_equal(verbatim_request_test(&receives[0]), VERBATIM_PENDING);
	assert_int_equal(verbatim_mad_deregister(mad, server), 0);
	assert_int_equal(verbatim_request_test(&receives[0]), VERBATIM_CANCELLED);
	assert_int_equal(verbatim_request_test(&receives[1]), VERBATIM_PENDING);

	assert_int_equal(verbatim_mad_send(mad, &out, &in, &sends[2]), 0);
	verbatim_mad_close(mad);
	assert_int_equal(verbatim_request_test(&sends[2]), VERBATIM_CANCELLED);
	assert_int_equal(verbatim_request_test(&receives[1]), VERBATIM_CANCELLED);
	mad = other;
}

static void *call(void *number)
{
	uint8_t bytes[VERBATIM_MAD_SIZE];
	struct verbatim_mad_incoming response = { .data = bytes, .capacity = sizeof(bytes) };
	struct verbatim_mad_outgoing own = out;
	uint8_t *last = &bytes[sizeof(bytes) - 1];

	own.data = memcpy(bytes, &sent, sizeof(bytes));
	*last = *(uint8_t *)number;
	if (verbatim_mad_send(mad, &own, &response, NULL) || *last != *(uint8_t *)number)
		return NULL;
	return number;
}

/* Nobody is answered until all have asked, and then in the opposite order. */
static void blocking_calls_run_side_by_side(void **state)
{
	static uint64_t held[THREADS][VERBATIM_MAD_SIZE / sizeof(uint64_t)];
	struct verbatim_mad_incoming requests[THREADS];
	uint32_t server = server_of(1 << GET);
	pthread_t threads[THREADS];
	uint8_t numbers[THREADS];

	(void)state;
	for (int i = 0; i < THREADS; i++) {
		numbers[i] = (uint8_t)i;
		assert_int_equal(pthread_create(&threads[i], NULL, call, &numbers[i]), 0);
		requests[i] = (struct verbatim_mad_incoming){ held[i], sizeof(held[i]) };
		assert_int_equal(verbatim_mad_receive(mad, server, &requests[i], NULL), 0);
	}
	for (int i = THREADS - 1; i >= 0; i--) {
		void *result;

		assert_int_equal(answer(mad, &requests[i]), 0);
		assert_int_equal(pthread_join(threads[i], &result), 0);
		assert_ptr_equal(result, &numbers[i]);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, shut_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(bad_registrations_name_their_fault),
		TEST(bad_sends_name_their_fault),
		TEST(another_process_answers_and_holds_its_methods_until_it_dies),
		TEST(rmpp_carries_long_messages_both_ways),
		TEST(a_request_that_nobody_serves_is_refused),
		TEST(an_unanswered_send_is_retried_and_times_out),
		TEST(a_small_buffer_reports_the_size_and_loses_nothing),
		TEST(requests_are_cancelled_alone_by_agent_and_by_closing),
		TEST(blocking_calls_run_side_by_side),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
