/*
 * idle_peers COUNT: a process exchanges a message with each of COUNT others, which then sleep.
 * Prints the nanoseconds that it takes to poll its empty CQ.
 */
#include <stdio.h>
#include <stdlib.h>

#include "support/node.h"
#include "support/team.h"

enum {
	POLLS_BETWEEN_CLOCK_READS = 1000
};

static int count;
/* For each peer, the QP of the polling process and its own. */
static struct qp_name (*names)[2];

static double time_empty_poll(const struct node *node, double duration)
{
	double start = seconds(), elapsed;
	struct ibv_wc wc;
	long polls = 0;

	do {
		for (int i = 0; i < POLLS_BETWEEN_CLOCK_READS; i++, polls++)
			MUST(ibv_poll_cq(node->cq, 1, &wc) == 0);
		elapsed = seconds() - start;
	} while (elapsed < duration);
	return elapsed / (double)polls;
}

static void member(int rank)
{
	const int side = rank > 0, first = side ? rank - 1 : 0, peers = side ? 1 : count;
	struct ibv_qp **qps = calloc(peers, sizeof(struct ibv_qp *));
	struct node node;

	MUST(qps);
	node_open(&node, 8);
	MUST(ibv_resize_cq(node.cq, 2 * peers) == 0);
	for (int i = 0; i < peers; i++)
		qps[i] = node_create_qp(&node, &names[first + i][side]);
	team_meet();
	for (int i = 0; i < peers; i++) {
		node_connect(qps[i], &names[first + i][!side]);
		node_receive(&node, qps[i]);
	}
	team_meet();
	for (int i = 0; i < peers; i++)
		node_send(&node, qps[i]);
	node_sleep(&node, 2 * peers);
	team_meet();
	if (rank == 0) {
		time_empty_poll(&node, 0.2);
		printf("%.2f\n", time_empty_poll(&node, 0.3) * 1e9);
	}
	team_meet();
	free(qps);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: idle_peers COUNT");
	count = count_argument(argv[1]);
	names = team_share(count * sizeof(*names));
	team_run(count + 1, member);
	return 0;
}
