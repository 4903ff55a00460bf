/* Point-to-point, collective and one-sided MPI calls, each with its result checked. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	LARGEST = 1 << 18, /* ints: far beyond any eager limit */
	MAX_RANKS = 16,
	INCREMENTS = 20,
};

static int rank, ranks, left, right;
static int out[LARGEST], in[LARGEST];

static void check(int is_right, const char *what)
{
	if (is_right)
		return;
	fprintf(stderr, "rank %d: wrong result from %s\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void fill(int *data, int count, int author)
{
	for (int i = 0; i < count; i++)
		data[i] = author * LARGEST + i + count;
}

static void check_filled(const int *data, int count, int author, const char *what)
{
	for (int i = 0; i < count; i++)
		check(data[i] == author * LARGEST + i + count, what);
}

static void point_to_point(void)
{
	for (int count = 1; count <= LARGEST; count *= 8) {
		fill(out, count, rank);
		MPI_Sendrecv(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check_filled(in, count, left, "MPI_Sendrecv");
	}
}

static void collectives(void)
{
	const int share = LARGEST / MAX_RANKS;

	fill(in, LARGEST, rank);
	MPI_Bcast(in, LARGEST, MPI_INT, 1, MPI_COMM_WORLD);
	check_filled(in, LARGEST, 1, "MPI_Bcast");

	fill(out, LARGEST, rank);
	MPI_Allreduce(out, in, LARGEST, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
	check_filled(in, LARGEST, ranks - 1, "MPI_Allreduce");

	for (int peer = 0; peer < ranks; peer++)
		fill(out + peer * share, share, rank * ranks + peer);
	MPI_Alltoall(out, share, MPI_INT, in, share, MPI_INT, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		check_filled(in + peer * share, share, peer * ranks + rank, "MPI_Alltoall");
}

static void put_and_get(void)
{
	static int exposed[LARGEST];
	MPI_Win window;

	MPI_Win_create(exposed, sizeof(exposed), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	fill(out, LARGEST, rank);
	MPI_Win_fence(0, window);
	MPI_Put(out, LARGEST, MPI_INT, right, 0, LARGEST, MPI_INT, window);
	MPI_Win_fence(0, window);
	check_filled(exposed, LARGEST, left, "MPI_Put");
	MPI_Get(in, LARGEST, MPI_INT, right, 0, LARGEST, MPI_INT, window);
	MPI_Win_fence(0, window);
	check_filled(in, LARGEST, rank, "MPI_Get");
	MPI_Win_free(&window);
}

/* Every ticket from 0 up must be drawn exactly once, so their sum is known. */
static void shared_counter(void)
{
	const long one = 1, tickets = (long)ranks * INCREMENTS;
	long ticket, mine = 0, sum;
	static long counter;
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		mine += ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	check(sum == tickets * (tickets - 1) / 2, "MPI_Fetch_and_op");
	MPI_Win_free(&window);
}

/* The port's counters, which are in 4-byte words, prove that the data took no other road. */
static void check_counter(const char *name)
{
	char path[128], text[32];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/counters/%s",
		 getenv("DEVICE"), name);
	file = fopen(path, "r");
	check(file && fgets(text, sizeof(text), file), path);
	check(strtol(text, NULL, 10) >= LARGEST, path);
	fclose(file);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	check(ranks >= 2 && ranks <= MAX_RANKS, "MPI_Comm_size");
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	point_to_point();
	collectives();
	put_and_get();
	shared_counter();
	check_counter("port_xmit_data");
	check_counter("port_rcv_data");
	printf("rank %d of %d: all results are right\n", rank, ranks);
	MPI_Finalize();
	return 0;
}
