/*
 * threads stream|pingpong COUNT same|other [MILLISECONDS]: COUNT threads each send 8 B on a pair of
 * QPs of their own, and share one context, PD and region. The main thread makes the QPs.
 *
 * With "same", a thread works both ends of its pair, and spins. With "other", a thread of a second
 * process has the far end, and both yield after an empty poll, since the other may need the core.
 *
 * Prints millions of messages a second, microseconds of CPU time for two messages (a round trip),
 * and the fastest thread's messages over the slowest's.
 */
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/connection.h"
#include "support/team.h"

enum {
	MAX_COUNT = 1024,
	BATCH = 64,
	MESSAGE_SIZE = 8,
	/* Each end's memory is this far from the next, so that no cache line is shared. */
	STRIDE = 256,
	WARM_UP_MS = 300
};

struct lane {
	alignas(STRIDE) atomic_long messages;
	alignas(STRIDE) atomic_long receives_posted; /* flow control, which iWARP needs */
};

/* What the processes share. */
struct board {
	struct lane lanes[MAX_COUNT];
	atomic_bool over;
	uint16_t port;
	double cpu_seconds[2];
};

struct end {
	struct ibv_qp *qp;
	struct ibv_sge out, in;
};

/* With a second process, one of the ends has no QP. */
struct worker {
	pthread_t thread;
	struct end near, far;
	struct lane *lane;
};

static struct board *board;
static int count, milliseconds = 500;
static bool pingpong, apart;

static void post_receives(struct end *end, int receives)
{
	struct ibv_recv_wr wr = { .sg_list = &end->in, .num_sge = 1 }, *bad;

	while (receives--)
		MUST(ibv_post_recv(end->qp, &wr, &bad) == 0);
}

/* Only the last is signalled. */
static void post_sends(struct end *end, int sends)
{
	struct ibv_send_wr wr = { .sg_list = &end->out, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	while (sends--) {
		wr.send_flags = sends ? 0 : IBV_SEND_SIGNALED;
		MUST(ibv_post_send(end->qp, &wr, &bad) == 0);
	}
}

static void end_if_over(void)
{
	if (atomic_load_explicit(&board->over, memory_order_relaxed))
		pthread_exit(NULL);
}

static void idle(void)
{
	end_if_over();
	if (apart)
		sched_yield();
}

static void complete(const struct end *end, int completions)
{
	struct ibv_wc wc[BATCH];

	while (completions > 0) {
		int found = ibv_poll_cq(end->qp->send_cq, completions, wc);

		MUST(found >= 0);
		if (!found)
			idle();
		else if (wc[found - 1].status != IBV_WC_SUCCESS)
			errx(1, "completion: %s", ibv_wc_status_str(wc[found - 1].status));
		completions -= found;
	}
}

static void add(atomic_long *counter, long more)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + more,
			      memory_order_release);
}

static void pass(struct end *sender, struct end *receiver, int messages)
{
	post_sends(sender, messages);
	complete(receiver, messages);
	post_receives(receiver, messages);
	complete(sender, 1);
}

static void step_both_ends(struct worker *worker)
{
	pass(&worker->near, &worker->far, pingpong ? 1 : BATCH);
	if (pingpong)
		pass(&worker->far, &worker->near, 1);
	add(&worker->lane->messages, pingpong ? 2 : BATCH);
}

static void step_near_end(struct worker *worker)
{
	struct lane *lane = worker->lane;

	if (pingpong) {
		post_sends(&worker->near, 1);
		complete(&worker->near, 2);
		post_receives(&worker->near, 1);
		add(&lane->messages, 2);
		return;
	}
	while (lane->messages + BATCH > lane->receives_posted)
		idle();
	post_sends(&worker->near, BATCH);
	complete(&worker->near, 1);
	add(&lane->messages, BATCH);
}

/* In ping-pong, each step but the first also completes the answer of the one before. */
static void step_far_end(struct worker *worker, bool first)
{
	if (pingpong) {
		complete(&worker->far, first ? 1 : 2);
		post_sends(&worker->far, 1);
		post_receives(&worker->far, 1);
		return;
	}
	complete(&worker->far, BATCH);
	post_receives(&worker->far, BATCH);
	add(&worker->lane->receives_posted, BATCH);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (bool first = true;; first = false) {
		end_if_over();
		if (!apart)
			step_both_ends(worker);
		else if (worker->near.qp)
			step_near_end(worker);
		else
			step_far_end(worker, first);
	}
	return NULL;
}

static struct end make_end(const struct connector *connector, struct ibv_qp *qp, size_t index)
{
	uintptr_t at = (uintptr_t)connector->buffer + index * STRIDE;
	struct end end = { qp,
			   { at, MESSAGE_SIZE, connector->mr->lkey },
			   { at + MESSAGE_SIZE, MESSAGE_SIZE, connector->mr->lkey } };

	post_receives(&end, CONNECTION_DEPTH);
	return end;
}

static void connect_workers(struct worker *workers, bool near, bool far)
{
	struct connector connector = { .buffer_size = (size_t)2 * count * STRIDE };

	MUST(connector.buffer = aligned_alloc(STRIDE, connector.buffer_size));
	memset(connector.buffer, 0, connector.buffer_size);
	if (far)
		board->port = connector_listen(&connector);
	team_meet();
	for (size_t i = 0; i < (size_t)count; i++) {
		struct ibv_qp *near_qp = near ? connector_request(&connector, board->port) : NULL;
		struct ibv_qp *far_qp = far ? connector_accept(&connector) : NULL;

		workers[i].lane = &board->lanes[i];
		if (near) {
			connector_await_reply(&connector);
			workers[i].near = make_end(&connector, near_qp, 2 * i);
		}
		if (far) {
			connector_await_established(&connector);
			workers[i].far = make_end(&connector, far_qp, 2 * i + 1);
			workers[i].lane->receives_posted = CONNECTION_DEPTH;
		}
		team_meet();
	}
}

static void report(const long *messages, double elapsed)
{
	long total = 0, most = 0, least = messages[0];

	for (int i = 0; i < count; i++) {
		total += messages[i];
		most = messages[i] > most ? messages[i] : most;
		least = messages[i] < least ? messages[i] : least;
	}
	MUST(total > 0);
	printf("%.4f %.4f %.2f\n", (double)total / elapsed / 1e6,
	       (board->cpu_seconds[0] + board->cpu_seconds[1]) * 2e6 / (double)total,
	       (double)most / (double)(least ? least : 1));
}

static void member(int rank)
{
	static struct worker workers[MAX_COUNT];
	static long messages[MAX_COUNT];
	double elapsed, cpu;

	team_unpin();
	connect_workers(workers, rank == 0, rank == 1 || !apart);
	for (int i = 0; i < count; i++)
		MUST(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
	usleep(WARM_UP_MS * 1000);
	team_meet();
	for (int i = 0; i < count; i++)
		messages[i] = board->lanes[i].messages;
	elapsed = seconds();
	cpu = cpu_seconds();
	usleep(milliseconds * 1000U);
	for (int i = 0; i < count; i++)
		messages[i] = board->lanes[i].messages - messages[i];
	elapsed = seconds() - elapsed;
	board->cpu_seconds[rank] = cpu_seconds() - cpu;
	team_meet();
	board->over = true;
	for (int i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);
	if (rank == 0)
		report(messages, elapsed);
	team_meet();
}

static bool is_second(const char *word, const char *first, const char *second)
{
	if (strcmp(word, first) != 0 && strcmp(word, second) != 0)
		errx(2, "'%s' is neither %s nor %s", word, first, second);
	return strcmp(word, second) == 0;
}

int main(int argc, char **argv)
{
	if (argc < 4 || argc > 5 || (count = count_argument(argv[2])) > MAX_COUNT)
		errx(2,
		     "usage: threads stream|pingpong COUNT same|other [MILLISECONDS], with COUNT "
		     "at most %d",
		     MAX_COUNT);
	pingpong = is_second(argv[1], "stream", "pingpong");
	apart = is_second(argv[3], "same", "other");
	if (argc == 5)
		milliseconds = count_argument(argv[4]);
	board = team_share(sizeof(*board));
	team_run(apart ? 2 : 1, member);
	return 0;
}
