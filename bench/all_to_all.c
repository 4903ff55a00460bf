/*
 * all_to_all COUNT: COUNT processes each send 1 MiB to every other, which fills every ring.
 * Prints the MiB by which the machine's resident shared memory grew.
 */
#include <stdio.h>

#include "support/node.h"
#include "support/team.h"

enum {
	MAX_COUNT = 256,
	MESSAGE_SIZE = 1 << 20
};

static int count;
static struct qp_name (*names)[MAX_COUNT];
static long shared_kib_before;

static long shared_kib(void)
{
	return proc_number("/proc/meminfo", "Shmem:");
}

static void member(int rank)
{
	struct ibv_qp *qps[MAX_COUNT] = { 0 };
	struct node node;

	node_open(&node, MESSAGE_SIZE);
	for (int step = 1; step < count; step++)
		qps[step] = node_create_qp(&node, &names[rank][(rank + step) % count]);
	team_meet();
	for (int step = 1; step < count; step++) {
		node_connect(qps[step], &names[(rank + step) % count][rank]);
		node_receive(&node, qps[step]);
	}
	team_meet();
	for (int step = 1; step < count; step++)
		node_send(&node, qps[step]);
	node_sleep(&node, 2 * (count - 1));
	team_meet();
	if (rank == 0)
		printf("%.1f\n", (double)(shared_kib() - shared_kib_before) / 1024);
	team_meet();
}

int main(int argc, char **argv)
{
	if (argc != 2 || (count = count_argument(argv[1])) > MAX_COUNT)
		errx(2, "usage: all_to_all COUNT, at most %d", MAX_COUNT);
	names = team_share(count * sizeof(*names));
	shared_kib_before = shared_kib();
	team_run(count, member);
	return 0;
}
