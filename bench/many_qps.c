/*
 * many_qps COUNT: connects COUNT QPs between two processes and plays ping-pong on one of them.
 * Prints the one-way latency in microseconds, then the resident KiB that each QP added.
 */
#include <stdio.h>
#include <stdlib.h>

#include "support/node.h"
#include "support/team.h"

enum {
	ROUND_TRIPS = 200000
};

static int count;
static struct qp_name *names[2];

static long resident_kib(void)
{
	return proc_number("/proc/self/status", "VmRSS:");
}

static double ping_pong(const struct node *node, struct ibv_qp *qp, int rank)
{
	double start;

	node_receive(node, qp);
	node_receive(node, qp);
	team_meet();
	start = seconds();
	if (rank == 1)
		node_spin(node, 1);
	for (int trip = rank; trip < ROUND_TRIPS; trip++) {
		node_send(node, qp);
		if (trip > 0)
			node_receive(node, qp);
		node_spin(node, 2);
	}
	if (rank == 1) {
		node_send(node, qp);
		node_spin(node, 1);
	}
	return (seconds() - start) / ROUND_TRIPS / 2;
}

static void member(int rank)
{
	struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
	struct node node;
	double latency;
	long before;

	MUST(qps);
	node_open(&node, 8);
	before = resident_kib();
	for (int i = 0; i < count; i++)
		qps[i] = node_create_qp(&node, &names[rank][i]);
	team_meet();
	for (int i = 0; i < count; i++)
		node_connect(qps[i], &names[!rank][i]);
	latency = ping_pong(&node, qps[count / 2], rank);
	if (rank == 0)
		printf("%.4f %.2f\n", latency * 1e6, (double)(resident_kib() - before) / count);
	team_meet();
	free(qps);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: many_qps COUNT");
	count = count_argument(argv[1]);
	for (int rank = 0; rank < 2; rank++)
		names[rank] = team_share(count * sizeof(struct qp_name));
	team_run(2, member);
	return 0;
}
