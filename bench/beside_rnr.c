/*
 * beside_rnr COUNT: connects COUNT QPs between two processes. One plays ping-pong, while each of
 * the others retries a send for which no receive is ever posted, every 0.64 ms if it can.
 * Prints the microseconds of a round trip.
 */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/node.h"
#include "support/team.h"

static int count;
static struct qp_name *names[2];
static atomic_bool *over;

static double time_round_trip(const struct node *node, struct ibv_qp *qp, double duration)
{
	double start = seconds(), elapsed;
	long trips = 0;

	do {
		node_send(node, qp);
		node_spin(node, 2);
		node_receive(node, qp);
		trips++;
		elapsed = seconds() - start;
	} while (elapsed < duration);
	return elapsed / (double)trips;
}

static void answer(const struct node *node, struct ibv_qp *qp)
{
	for (node_spin(node, 1); !*over; node_spin(node, 2)) {
		node_send(node, qp);
		node_receive(node, qp);
	}
}

static void member(int rank)
{
	struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
	struct node node;

	MUST(qps);
	node_open(&node, 8);
	for (int i = 0; i < count; i++)
		qps[i] = node_create_qp(&node, &names[rank][i]);
	team_meet();
	for (int i = 0; i < count; i++)
		node_connect(qps[i], &names[!rank][i]);
	node_receive(&node, qps[0]);
	node_receive(&node, qps[0]);
	team_meet();
	if (rank == 1) {
		answer(&node, qps[0]);
	} else {
		for (int i = 1; i < count; i++)
			node_send(&node, qps[i]);
		time_round_trip(&node, qps[0], 0.2);
		printf("%.2f\n", time_round_trip(&node, qps[0], 1) * 1e6);
		*over = true;
		node_send(&node, qps[0]);
		node_spin(&node, 1);
	}
	team_meet();
	free(qps);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: beside_rnr COUNT");
	count = count_argument(argv[1]);
	for (int rank = 0; rank < 2; rank++)
		names[rank] = team_share(count * sizeof(struct qp_name));
	over = team_share(sizeof(*over));
	team_run(2, member);
	return 0;
}
