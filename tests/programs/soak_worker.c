/*
 * soak_worker RANK COUNT: one of COUNT processes that keep connecting to each other, exchanging
 * checked data and disconnecting, while tests/soak kills and stops them.
 *
 * A connection may fail, since its peer may die. A wrong byte, a completion that is doubled or
 * never comes, or a wait without end makes the worker exit 1. After SIGUSR1 it prints "served" once
 * several new connections have succeeded; after SIGTERM it drains everything and exits 0.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

enum {
	FIRST_PORT = 7300,
	CALLS = 3, /* connections that a worker makes at once */
	SLOTS = 96,
	AREA_WORDS = 8192,
	SILENCE_S = 20, /* a goodbye is sent once, and may be among the lost packets */
	HANG_S = 60,
	PROOF = 5,
};

/* The client WRITEs its message, READs it back and SENDs it; the server SENDs it back. */
enum work {
	WRITE,
	READ,
	SEND,
	RECEIVE,
	WORK_KINDS
};

struct remote {
	uint64_t address;
	uint64_t key;
};

struct connection {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct remote remote;
	unsigned int pending; /* a bit for each kind of work */
	int rounds_left, epoch;
	bool is_client, closing;
	time_t active_at;
	uint32_t words;
	uint32_t area[WORK_KINDS][AREA_WORDS];
};

static struct connection connections[SLOTS];
static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static volatile sig_atomic_t epoch, stopping;
static int workers, proven_epoch, proof;
static long succeeded, failed;

static void on_signal(int number)
{
	if (number == SIGTERM)
		stopping = 1;
	else
		epoch++;
}

static uint32_t random_below(uint32_t limit)
{
	uint32_t value;

	MUST(getrandom(&value, sizeof(value), 0) > 0);
	return value % limit;
}

static time_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec;
}

static struct sockaddr *address_of(long rank)
{
	static struct sockaddr_in in;

	in = (struct sockaddr_in){ AF_INET, htons(FIRST_PORT + rank), { htonl(INADDR_LOOPBACK) } };
	return (struct sockaddr *)&in;
}

/* A message is a seed, and then a sequence that follows from the seed and the length. */
static void check(const uint32_t *message, uint32_t words, uint32_t seed, const char *what)
{
	for (uint32_t i = 0; i < words; i++)
		if (message[i] != seed + i * words)
			errx(1, "word %u of %u is wrong in the %s", i, words, what);
}

static void close_connection(struct connection *c)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };

	if (c->closing)
		return;
	c->closing = true;
	c->active_at = now();
	rdma_disconnect(c->id);
	if (c->id->qp)
		MUST(ibv_modify_qp(c->id->qp, &error, IBV_QP_STATE) == 0);
}

static void post(struct connection *c, enum work work)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };
	uint64_t tag = (c - connections) * WORK_KINDS + work;
	struct ibv_sge sge = { (uintptr_t)c->area[work == WRITE ? SEND : work],
			       4 * (work == RECEIVE ? AREA_WORDS : c->words), c->mr->lkey };
	struct ibv_recv_wr receive = { tag, NULL, &sge, 1 }, *bad_receive;
	struct ibv_send_wr send = { tag, NULL, &sge, 1 }, *bad_send;

	if (work == RECEIVE) {
		MUST((errno = ibv_post_recv(c->id->qp, &receive, &bad_receive)) == 0);
	} else {
		send.opcode = opcodes[work];
		send.wr.rdma.remote_addr = c->remote.address;
		send.wr.rdma.rkey = c->remote.key;
		MUST((errno = ibv_post_send(c->id->qp, &send, &bad_send)) == 0);
	}
	c->pending |= 1U << work;
}

static void start_round(struct connection *c)
{
	uint32_t seed = random_below(UINT32_MAX);

	c->words = 1 + random_below(AREA_WORDS >> random_below(12));
	for (uint32_t i = 0; i < c->words; i++)
		c->area[SEND][i] = seed + i * c->words;
	post(c, RECEIVE);
	post(c, WRITE);
	post(c, READ);
	post(c, SEND);
}

static void end_round(struct connection *c)
{
	check(c->area[READ], c->words, c->area[SEND][0], "read");
	check(c->area[RECEIVE], c->words, c->area[SEND][0], "echo");
	if (--c->rounds_left > 0) {
		start_round(c);
		return;
	}
	close_connection(c);
	if (c->epoch > proven_epoch && ++proof == PROOF) {
		printf("served %d\n", proven_epoch = c->epoch);
		proof = 0;
	}
}

static void echo(struct connection *c)
{
	check(c->area[RECEIVE], c->words, c->area[RECEIVE][0], "message");
	check(c->area[WRITE], c->words, c->area[RECEIVE][0], "written area");
	memcpy(c->area[SEND], c->area[RECEIVE], sizeof(uint32_t) * c->words);
	post(c, RECEIVE);
	post(c, SEND);
}

static void on_completion(const struct ibv_wc *wc)
{
	struct connection *c = &connections[wc->wr_id / WORK_KINDS];
	enum work work = wc->wr_id % WORK_KINDS;

	if (!(c->pending & 1U << work))
		errx(1, "a second completion for work %d: %s", work, ibv_wc_status_str(wc->status));
	c->pending &= ~(1U << work);
	c->active_at = now();
	if (wc->status != IBV_WC_SUCCESS)
		close_connection(c);
	if (c->closing)
		return;
	if (work == RECEIVE && c->is_client && wc->byte_len != 4 * c->words)
		errx(1, "an echo of %u bytes to %u", wc->byte_len, 4 * c->words);
	if (work == RECEIVE)
		c->words = wc->byte_len / 4;
	if (!c->pending)
		(c->is_client ? end_round : echo)(c);
}

static struct connection *claim(int first, int end, struct rdma_cm_id *id)
{
	for (struct connection *c = connections + first; c < connections + end; c++) {
		if (c->id)
			continue;
		memset(c, 0, offsetof(struct connection, area));
		c->id = id;
		c->active_at = now();
		id->context = c;
		return c;
	}
	return NULL;
}

static void create_qp(struct connection *c)
{
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { WORK_KINDS, 1, 1, 1 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };

	MUST(rdma_create_qp(c->id, NULL, &init) == 0);
	MUST(c->mr = ibv_reg_mr(c->id->pd, c->area, sizeof(c->area),
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					IBV_ACCESS_REMOTE_READ));
}

static struct rdma_conn_param parameters(const struct remote *ours)
{
	return (struct rdma_conn_param){ .private_data = ours,
					 .private_data_len = ours ? sizeof(*ours) : 0,
					 .responder_resources = 1,
					 .initiator_depth = 1,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
}

static void answer(struct rdma_cm_id *id)
{
	struct connection *c = stopping ? NULL : claim(CALLS, SLOTS, id);
	struct rdma_conn_param accept;
	struct remote ours;

	if (!c) {
		rdma_reject(id, NULL, 0);
		MUST(rdma_destroy_id(id) == 0);
		return;
	}
	create_qp(c);
	post(c, RECEIVE);
	ours = (struct remote){ (uintptr_t)c->area[WRITE], c->mr->rkey };
	accept = parameters(&ours);
	if (rdma_accept(id, &accept))
		close_connection(c);
}

static void on_event(struct rdma_cm_event *event)
{
	struct rdma_conn_param request = parameters(NULL);
	enum rdma_cm_event_type type = event->event;
	struct rdma_cm_id *id = event->id;
	struct connection *c = id->context;

	if (type == RDMA_CM_EVENT_ESTABLISHED && c->is_client)
		memcpy(&c->remote, event->param.conn.private_data, sizeof(c->remote));
	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		answer(id);
	} else if (c->closing) {
		return;
	} else if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(id, 2000))
			close_connection(c);
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		create_qp(c);
		if (rdma_connect(id, &request))
			close_connection(c);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		close_connection(c);
	} else if (c->is_client) {
		start_round(c);
	}
}

static void call(int slot)
{
	struct connection *c;
	struct rdma_cm_id *id;

	MUST(rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0);
	c = claim(slot, slot + 1, id);
	c->is_client = true;
	c->epoch = epoch;
	c->rounds_left = 1 + random_below(8);
	if (rdma_resolve_addr(id, NULL, address_of(random_below(workers)), 2000))
		close_connection(c);
}

static void release(struct connection *c)
{
	if (c->is_client)
		++*(c->rounds_left ? &failed : &succeeded);
	if (c->mr) {
		rdma_destroy_qp(c->id);
		MUST(ibv_dereg_mr(c->mr) == 0);
	}
	MUST(rdma_destroy_id(c->id) == 0);
	c->id = NULL;
}

/* Ends, releases and replaces connections. Returns whether any is left. */
static bool tend(void)
{
	bool any = false;

	for (int slot = 0; slot < SLOTS; slot++) {
		struct connection *c = &connections[slot];
		bool only_listening = !(c->pending & ~(1U << RECEIVE));

		if (c->id && (stopping || (only_listening && now() - c->active_at > SILENCE_S)))
			close_connection(c);
		if (c->id && now() - c->active_at > HANG_S)
			errx(1, "work %#x never completed (closing: %d)", c->pending, c->closing);
		if (c->id && c->closing && !c->pending)
			release(c);
		if (!c->id && slot < CALLS && !stopping)
			call(slot);
		any |= c->id != NULL;
	}
	return any;
}

static void handle_what_is_ready(void)
{
	struct pollfd fds[] = { { events->fd, POLLIN }, { completions->fd, POLLIN } };
	struct rdma_cm_event *event;
	struct ibv_wc wc;
	void *context;

	poll(fds, 2, 100);
	if (fds[1].revents && ibv_get_cq_event(completions, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
	MUST(ibv_req_notify_cq(cq, 0) == 0);
	while (ibv_poll_cq(cq, 1, &wc) > 0)
		on_completion(&wc);
	while (rdma_get_cm_event(events, &event) == 0)
		on_event(event);
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener;

	if (argc != 3)
		errx(2, "usage: soak_worker RANK COUNT");
	workers = (int)strtol(argv[2], NULL, 10);
	signal(SIGUSR1, on_signal);
	signal(SIGTERM, on_signal);
	MUST(events = rdma_create_event_channel());
	MUST(fcntl(events->fd, F_SETFL, O_NONBLOCK) == 0);
	MUST(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0);
	/* A killed predecessor's port is free only once the hub has noticed. */
	while (rdma_bind_addr(listener, address_of(strtol(argv[1], NULL, 10))))
		MUST(errno == EADDRINUSE && poll(NULL, 0, 10) <= 0);
	MUST(completions = ibv_create_comp_channel(listener->verbs));
	MUST(fcntl(completions->fd, F_SETFL, O_NONBLOCK) == 0);
	MUST(cq = ibv_create_cq(listener->verbs, SLOTS * WORK_KINDS, NULL, completions, 0));
	MUST(rdma_listen(listener, SLOTS) == 0);
	puts("listening");

	while (tend())
		handle_what_is_ready();
	printf("%ld connections succeeded and %ld failed\n", succeeded, failed);
	return 0;
}
