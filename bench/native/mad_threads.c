/*
 * mad_threads THREADS: each thread makes blocking MAD calls to another process, which answers each
 * after 10 ms. Prints the milliseconds until all have finished.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <verbatim/verbatim.h>

enum {
	CALLS = 20,
	DELAY_MS = 10,
	MAX_THREADS = 256,
	CLASS = 0x09,
	GET = 0x01,
	GET_RESPONSE = 0x81
};

#define CHECK(call) check(call, #call)

struct held {
	union {
		struct verbatim_mad_header header;
		uint8_t bytes[VERBATIM_MAD_SIZE];
	} mad;
	struct verbatim_mad_address from;
	double due;
};

static struct verbatim_mad *mad;
static struct verbatim_mad_address own = { .qp_num = 1, .is_global = 1 };
static uint32_t agent;

static void check(int status, const char *what)
{
	if (status) {
		fprintf(stderr, "%s: %s\n", what, verbatim_strerror(status));
		_exit(1);
	}
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void open_agent(uint64_t methods)
{
	const struct verbatim_mad_agent wanted = { .port = 1,
						   .qp_num = 1,
						   .mgmt_class = CLASS,
						   .class_version = 1,
						   .methods = { methods } };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	check(context ? 0 : -ENODEV, "ibv_open_device");
	ibv_free_device_list(devices);
	CHECK(ibv_query_gid(context, 1, 0, &own.grh.dgid));
	CHECK(verbatim_mad_open(context, &mad));
	CHECK(verbatim_mad_register(mad, &wanted, &agent));
}

static void answer(struct held *held)
{
	const struct verbatim_mad_outgoing response = {
		.agent = agent, .to = held->from, .data = &held->mad, .length = sizeof(held->mad)
	};

	held->mad.header.method = GET_RESPONSE;
	CHECK(verbatim_mad_send(mad, &response, NULL, NULL));
}

/* One thread holds every call for its own 10 ms. */
static void respond(int calls)
{
	static struct held queue[MAX_THREADS + 1];
	struct verbatim_request request = { 0 };
	struct verbatim_mad_incoming in = { .capacity = VERBATIM_MAD_SIZE };
	int received = 0, answered = 0;

	while (answered < calls) {
		struct held *newest = &queue[received % (MAX_THREADS + 1)];
		struct held *oldest = &queue[answered % (MAX_THREADS + 1)];
		double wait = answered < received ? oldest->due - now_ms() : 1000;

		if (wait <= 0) {
			answer(oldest);
			answered++;
		} else if (!in.data) {
			in.data = &newest->mad;
			CHECK(verbatim_mad_receive(mad, agent, &in, &request));
		} else if (verbatim_request_wait(&request, (int)(wait + 0.999)) == VERBATIM_OK) {
			newest->from = in.from;
			newest->due = now_ms() + DELAY_MS;
			in.data = NULL;
			received++;
		}
	}
	verbatim_mad_close(mad);
}

static void *call(void *unused)
{
	const struct verbatim_mad_header get = { 1, CLASS, 1, GET };
	const struct verbatim_mad_outgoing out = {
		.agent = agent, .to = own, .data = &get, .length = sizeof(get), .timeout_ms = 5000
	};
	struct held response;
	struct verbatim_mad_incoming in = { .data = &response.mad, .capacity = VERBATIM_MAD_SIZE };

	for (int i = 0; i < CALLS; i++) {
		CHECK(verbatim_mad_send(mad, &out, &in, NULL));
		check(response.mad.header.status ? -EPROTO : 0, "the response");
	}
	return unused;
}

static pid_t start_responder(int calls)
{
	int ready[2];
	char byte = 0;
	pid_t child;

	CHECK(pipe(ready));
	child = fork();
	if (child == 0) {
		alarm(60);
		open_agent(1 << GET);
		CHECK(write(ready[1], &byte, 1) != 1);
		respond(calls);
		_exit(0);
	}
	close(ready[1]);
	CHECK(read(ready[0], &byte, 1) != 1);
	return child;
}

int main(int count, char **words)
{
	long threads = count == 2 ? strtol(words[1], NULL, 10) : 0;
	pthread_t ids[MAX_THREADS];
	pid_t responder;
	double start;

	if (threads < 1 || threads > MAX_THREADS) {
		fprintf(stderr, "usage: mad_threads THREADS (1 to %d)\n", MAX_THREADS);
		return 2;
	}
	responder = start_responder((int)threads * CALLS);
	open_agent(0);
	start = now_ms();
	for (long i = 0; i < threads; i++)
		CHECK(-pthread_create(&ids[i], NULL, call, NULL));
	for (long i = 0; i < threads; i++)
		pthread_join(ids[i], NULL);
	printf("%.1f\n", now_ms() - start);
	waitpid(responder, NULL, 0);
	return 0;
}
