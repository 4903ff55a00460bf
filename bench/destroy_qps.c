/*
 * destroy_qps COUNT: makes COUNT connected QPs on one CQ, flushes a receive of each into it, and
 * destroys them with those completions unpolled. Prints the microseconds for each.
 */
#include <stdio.h>
#include <stdlib.h>

#include "support/node.h"
#include "support/team.h"

enum {
	LEAST_DESTROYED = 16000
};

static double make_and_destroy(const struct node *node, struct ibv_qp **qps, int count)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct qp_name name;
	double start;

	for (int i = 0; i < count; i++) {
		qps[i] = node_create_qp(node, &name);
		node_connect(qps[i], &name);
		node_receive(node, qps[i]);
		MUST(ibv_modify_qp(qps[i], &error, IBV_QP_STATE) == 0);
	}
	start = seconds();
	for (int i = 0; i < count; i++)
		MUST(ibv_destroy_qp(qps[i]) == 0);
	return seconds() - start;
}

int main(int argc, char **argv)
{
	int count, destroyed;
	struct ibv_qp **qps;
	double elapsed = 0;
	struct node node;

	if (argc != 2)
		errx(2, "usage: destroy_qps COUNT");
	count = count_argument(argv[1]);
	MUST(qps = calloc(count, sizeof(struct ibv_qp *)));
	node_open(&node, 8);
	MUST(ibv_resize_cq(node.cq, count) == 0);
	for (destroyed = 0; destroyed < LEAST_DESTROYED; destroyed += count)
		elapsed += make_and_destroy(&node, qps, count);
	printf("%.4f\n", elapsed / destroyed * 1e6);
	free(qps);
	return 0;
}
