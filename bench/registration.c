/*
 * registration SIZE: registers and deregisters SIZE resident bytes over and over, beside one QP.
 * Prints the microseconds for both.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/node.h"
#include "support/team.h"

enum {
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
};

int main(int argc, char **argv)
{
	double start, elapsed;
	struct qp_name name;
	struct node node;
	long rounds = 0;
	void *buffer;
	int size;

	if (argc != 2)
		errx(2, "usage: registration SIZE");
	size = count_argument(argv[1]);
	MUST(buffer = malloc(size));
	memset(buffer, 1, size);
	node_open(&node, 8);
	node_connect(node_create_qp(&node, &name), &name);
	start = seconds();
	do {
		struct ibv_mr *mr = ibv_reg_mr(node.pd, buffer, size, ACCESS);

		MUST(mr && ibv_dereg_mr(mr) == 0);
		rounds++;
		elapsed = seconds() - start;
	} while (elapsed < 0.3);
	printf("%.4f\n", elapsed / (double)rounds * 1e6);
	free(buffer);
	return 0;
}
