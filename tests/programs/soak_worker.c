/*
 * soak_worker RANK SURVIVORS ADDRESS...: one of the processes, with an address each, that keep
 * connecting to each other, exchanging checked data and disconnecting, while tests/soak kills and
 * stops them.
 *
 * A connection may fail, since its peer may die. But the first SURVIVORS workers are never killed,
 * and each keeps one connection to the next, its anchor, which must last. A broken anchor, a wrong
 * byte, a completion that is doubled or never comes, or a wait without end makes a worker exit 1.
 *
 *   SIGUSR1  go on; print "served N" once the anchor and a new connection to each worker work
 *   SIGUSR2  end all but the anchors, and print "resting N" and the bytes of heap in use
 *   SIGTERM  end everything, and exit 0
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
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
	MAX_WORKERS = 31,
	ANCHOR = 0, /* its slot; the worker's other calls follow, and then its callers */
	CALLS = 4,
	SLOTS = 96,
	AREA_WORDS = 8192,
	SILENCE_S = 20, /* a teardown message is sent once, and may be among the lost packets */
	HANG_S = 60,
	POLLS_IN_A_ROW = 200,
	ACK_TIMEOUT = 13,
	ANCHOR_ACK_TIMEOUT = 20,
};

/* A client WRITEs its message, READs it back, ADDs to a count and SENDs it; the server echoes. */
enum work {
	WRITE,
	READ,
	ADD,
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
	uint64_t rounds, last_round;
	int callee, epoch;
	bool is_client, is_anchor, closing;
	time_t active_at;
	uint32_t words;
	_Alignas(uint64_t) uint32_t area[WORK_KINDS][AREA_WORDS];
};

static struct connection connections[SLOTS];
static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static volatile sig_atomic_t epochs_asked, rests_asked, resting, stopping;
static char **addresses;
static int own_rank, survivors, workers, epoch, rests;
static uint32_t unproven; /* a bit for each worker, and one above those for the anchor */
static bool anchor_broke;
static long succeeded, failed;

static void on_signal(int number)
{
	epochs_asked += number == SIGUSR1;
	rests_asked += number == SIGUSR2;
	stopping |= number == SIGTERM;
	resting = number != SIGUSR1;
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

static struct sockaddr *address_of(int rank)
{
	static struct sockaddr_in in;

	in = (struct sockaddr_in){ AF_INET, htons(FIRST_PORT + rank) };
	MUST(inet_pton(AF_INET, addresses[rank], &in.sin_addr) == 1);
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
	anchor_broke |= c == &connections[ANCHOR] && c->rounds;
	c->closing = true;
	c->active_at = now();
	rdma_disconnect(c->id);
	if (c->id->qp)
		MUST(ibv_modify_qp(c->id->qp, &error, IBV_QP_STATE) == 0);
}

static void post(struct connection *c, enum work work)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };
	uint64_t tag = (c - connections) * WORK_KINDS + work;
	uint32_t words = work == RECEIVE ? AREA_WORDS : work == ADD ? 2 : c->words;
	struct ibv_sge sge = { (uintptr_t)c->area[work == WRITE ? SEND : work], 4 * words,
			       c->mr->lkey };
	struct ibv_recv_wr receive = { tag, NULL, &sge, 1 }, *bad_receive;
	struct ibv_send_wr send = { tag, NULL, &sge, 1 }, *bad_send;

	if (work == ADD) {
		send.wr.atomic.remote_addr = c->remote.address + ADD * sizeof(c->area[0]);
		send.wr.atomic.rkey = c->remote.key;
		send.wr.atomic.compare_add = 1;
	} else {
		send.wr.rdma.remote_addr = c->remote.address;
		send.wr.rdma.rkey = c->remote.key;
	}
	if (work == RECEIVE) {
		MUST((errno = ibv_post_recv(c->id->qp, &receive, &bad_receive)) == 0);
	} else {
		send.opcode = opcodes[work];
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
	post(c, ADD);
	post(c, SEND);
}

static void prove(int bit)
{
	if (unproven == 1U << bit)
		printf("served %d\n", epoch);
	unproven &= ~(1U << bit);
}

static void end_round(struct connection *c)
{
	check(c->area[READ], c->words, c->area[SEND][0], "read");
	check(c->area[RECEIVE], c->words, c->area[SEND][0], "echo");
	if (memcmp(c->area[ADD], &c->rounds, sizeof(c->rounds)) != 0)
		errx(1, "the count is wrong after %lu additions", (unsigned long)c->rounds);
	if (c->is_anchor)
		prove(workers);
	if (++c->rounds != c->last_round) {
		start_round(c);
		return;
	}
	close_connection(c);
	if (c->epoch == epoch)
		prove(c->callee);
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
	if (wc->status != IBV_WC_SUCCESS && wc->status != IBV_WC_WR_FLUSH_ERR &&
	    wc->status != IBV_WC_RETRY_EXC_ERR)
		errx(1, "no death explains this of work %d: %s", work,
		     ibv_wc_status_str(wc->status));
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
		memset(c->area[ADD], 0, sizeof(uint64_t));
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
	uint8_t timeout = c->is_anchor ? ANCHOR_ACK_TIMEOUT : ACK_TIMEOUT;

	MUST(rdma_set_option(c->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) == 0);
	MUST(rdma_create_qp(c->id, NULL, &init) == 0);
	MUST(c->mr = ibv_reg_mr(c->id->pd, c->area, sizeof(c->area),
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC));
}

static struct rdma_conn_param parameters(const void *data, uint8_t len)
{
	return (struct rdma_conn_param){ .private_data = data,
					 .private_data_len = len,
					 .responder_resources = 1,
					 .initiator_depth = 1,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
}

static void answer(struct rdma_cm_id *id, bool is_anchor)
{
	struct connection *c = resting ? NULL : claim(CALLS, SLOTS, id);
	struct rdma_conn_param accept;
	struct remote ours;

	if (!c) {
		rdma_reject(id, NULL, 0);
		MUST(rdma_destroy_id(id) == 0);
		return;
	}
	c->is_anchor = is_anchor;
	create_qp(c);
	post(c, RECEIVE);
	ours = (struct remote){ (uintptr_t)c->area[WRITE], c->mr->rkey };
	accept = parameters(&ours, sizeof(ours));
	if (rdma_accept(id, &accept))
		close_connection(c);
}

static void on_event(struct rdma_cm_event *event)
{
	enum rdma_cm_event_type type = event->event;
	struct rdma_cm_id *id = event->id;
	struct connection *c = id->context;
	bool is_anchor = type == RDMA_CM_EVENT_CONNECT_REQUEST &&
			 *(const bool *)event->param.conn.private_data;

	if (type == RDMA_CM_EVENT_ESTABLISHED && c->is_client)
		memcpy(&c->remote, event->param.conn.private_data, sizeof(c->remote));
	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		answer(id, is_anchor);
	} else if (c->closing) {
		return;
	} else if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(id, 2000))
			close_connection(c);
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		struct rdma_conn_param request = parameters(&c->is_anchor, sizeof(c->is_anchor));

		create_qp(c);
		if (rdma_connect(id, &request))
			close_connection(c);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		close_connection(c);
	} else if (c->is_client) {
		start_round(c);
	}
}

/* At random, but first those that have yet to be reached. */
static int choose_callee(void)
{
	int first = (int)random_below(workers);

	for (int i = 0; i < workers; i++)
		if (unproven >> (first + i) % workers & 1)
			return (first + i) % workers;
	return first;
}

static void call(int slot)
{
	struct connection *c;
	struct rdma_cm_id *id;

	MUST(rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0);
	c = claim(slot, slot + 1, id);
	c->is_client = true;
	c->epoch = epoch;
	c->is_anchor = slot == ANCHOR;
	c->callee = c->is_anchor ? (own_rank + 1) % survivors : choose_callee();
	c->last_round = c->is_anchor ? UINT64_MAX : 1 + random_below(8);
	if (rdma_resolve_addr(id, NULL, address_of(c->callee), 2000))
		close_connection(c);
}

static void release(struct connection *c)
{
	if (c->is_client)
		++*(c->rounds == c->last_round ? &succeeded : &failed);
	if (c->mr) {
		rdma_destroy_qp(c->id);
		MUST(ibv_dereg_mr(c->mr) == 0);
	}
	MUST(rdma_destroy_id(c->id) == 0);
	c->id = NULL;
}

/* Ends, releases or replaces a connection. */
static void tend(int slot)
{
	struct connection *c = &connections[slot];
	bool abandoned = !(c->pending & ~(1U << RECEIVE)) && now() - c->active_at > SILENCE_S;

	if (c->id && (c->is_anchor ? stopping : resting || abandoned))
		close_connection(c);
	if (c->id && now() - c->active_at > HANG_S)
		errx(1, "work %#x never completed (closing: %d)", c->pending, c->closing);
	if (c->id && c->closing && !c->pending)
		release(c);
	if (!c->id && slot < CALLS && !resting && (slot != ANCHOR || own_rank < survivors))
		call(slot);
}

static size_t heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

/* Returns whether the worker goes on. */
static bool tend_all(void)
{
	int anchors = 0, others = 0;

	/* While it rests, the other end may have been told to exit. */
	if (anchor_broke && !resting)
		errx(1, "the connection between two survivors broke");
	if (epoch != epochs_asked) {
		epoch = epochs_asked;
		unproven = (1U << (workers + (own_rank < survivors))) - 1;
	}
	for (int slot = 0; slot < SLOTS; slot++) {
		tend(slot);
		if (connections[slot].id)
			++*(connections[slot].is_anchor ? &anchors : &others);
	}
	if (rests != rests_asked && !others)
		printf("resting %d %zu\n", rests = rests_asked, heap_in_use());
	return !stopping || anchors || others;
}

/* Every other worker polls for a while, as one that minds its latency would. */
static bool take_completions(void)
{
	struct ibv_wc wc;
	int found = 0;

	for (int i = 0; i < POLLS_IN_A_ROW; i++) {
		found = ibv_poll_cq(cq, 1, &wc);
		MUST(found >= 0);
		if (found)
			on_completion(&wc);
		else if (own_rank % 2 == 0)
			break;
	}
	return found;
}

static void handle_what_is_ready(void)
{
	struct pollfd fds[] = { { events->fd, POLLIN }, { completions->fd, POLLIN } };
	struct rdma_cm_event *event;
	void *context;

	MUST(ibv_req_notify_cq(cq, 0) == 0);
	poll(fds, 2, take_completions() ? 0 : 100);
	if (fds[1].revents && ibv_get_cq_event(completions, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
	take_completions();
	while (rdma_get_cm_event(events, &event) == 0)
		on_event(event);
}

static void start_listening(void)
{
	struct rdma_cm_id *listener;

	MUST(events = rdma_create_event_channel());
	MUST(fcntl(events->fd, F_SETFL, O_NONBLOCK) == 0);
	MUST(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0);
	/* A killed predecessor's port is free only once the hub has noticed. */
	while (rdma_bind_addr(listener, address_of(own_rank)))
		MUST(errno == EADDRINUSE && poll(NULL, 0, 10) <= 0);
	MUST(completions = ibv_create_comp_channel(listener->verbs));
	MUST(fcntl(completions->fd, F_SETFL, O_NONBLOCK) == 0);
	MUST(cq = ibv_create_cq(listener->verbs, SLOTS * WORK_KINDS, NULL, completions, 0));
	MUST(rdma_listen(listener, SLOTS) == 0);
	puts("listening");
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };

	workers = argc - 3;
	if (workers < 1 || workers >= MAX_WORKERS)
		errx(2, "usage: soak_worker RANK SURVIVORS ADDRESS...");
	own_rank = (int)strtol(argv[1], NULL, 10);
	survivors = (int)strtol(argv[2], NULL, 10);
	addresses = argv + 3;
	sigfillset(&action.sa_mask);
	sigaction(SIGUSR1, &action, NULL);
	sigaction(SIGUSR2, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	start_listening();
	while (tend_all())
		handle_what_is_ready();
	printf("%ld connections succeeded and %ld failed\n", succeeded, failed);
	return 0;
}
