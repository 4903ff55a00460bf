/*
 * gpu_write DRIVER MIB: one process writes so many MiB of its GPU memory to another's, over and
 * over, with the CUDA driver that is named. Prints GB/s for that, and for bare copies of the same
 * bytes to pinned host memory and back.
 */
#include <stdio.h>
#include <string.h>

#include "gpu/load.h"
#include "support/node.h"
#include "support/team.h"

enum {
	ROUNDS = 8,
	FILLING = 0x5a
};

static struct end {
	struct qp_name name;
	uint64_t memory;
	uint32_t rkey;
} * ends;
static const char *driver_name;
static size_t size;

static double rate_since(double start)
{
	return ROUNDS * (double)size / (seconds() - start) / 1e9;
}

static double time_writes(const struct node *node, struct ibv_qp *qp, uint32_t lkey)
{
	struct ibv_sge sge = { ends[0].memory, (uint32_t)size, lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { ends[1].memory, ends[1].rkey } };
	double start = seconds();

	for (int i = 0; i < ROUNDS; i++) {
		MUST(ibv_post_send(qp, &wr, &bad) == 0);
		node_spin(node, 1);
	}
	return rate_since(start);
}

static double time_copies(void *pinned)
{
	double start = seconds();

	for (int i = 0; i < ROUNDS; i++)
		MUST(!cuMemcpyDtoH_v2(pinned, ends[0].memory, size) &&
		     !cuMemcpyHtoD_v2(ends[0].memory, pinned, size));
	return rate_since(start);
}

static void member(int rank)
{
	struct end *own = &ends[rank];
	void *context, *pointer, *pinned;
	const char *trouble;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct node node;

	team_unpin(); /* each has a thread that copies */
	trouble = cuda_load(driver_name, &context);
	if (trouble)
		errx(1, "%s", trouble);
	MUST(!cuMemAlloc_v2(&own->memory, size) && !cuMemAllocHost_v2(&pinned, size));
	MUST(!cuMemcpyHtoD_v2(own->memory, memset(pinned, rank ? 0 : FILLING, size), size));
	node_open(&node, 8);
	memcpy(&pointer, &own->memory, sizeof(pointer));
	MUST(mr = ibv_reg_mr(node.pd, pointer, size,
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	own->rkey = mr->rkey;
	qp = node_create_qp(&node, &own->name);
	team_meet();
	node_connect(qp, &ends[!rank].name);
	team_meet();
	if (rank == 0) {
		double writes = time_writes(&node, qp, mr->lkey);

		printf("%.4f %.4f\n", writes, time_copies(pinned));
	}
	team_meet();
	MUST(!cuMemcpyDtoH_v2(pinned, own->memory, size));
	for (size_t i = 0; i < size; i++)
		if (((const uint8_t *)pinned)[i] != FILLING)
			errx(1, "byte %zu is wrong", i);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: gpu_write DRIVER MIB");
	driver_name = argv[1];
	size = (size_t)count_argument(argv[2]) << 20;
	ends = team_share(2 * sizeof(*ends));
	team_run(2, member);
	return 0;
}
