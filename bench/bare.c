/*
 * The least that two cores need for a job, with no protocol at all.
 *
 *   bare cache-line    one-way latency of a shared word, in microseconds
 *   bare vm-write      one-way latency of an 8-byte process_vm_writev, in microseconds
 *   bare udp-stream    GB/s received from 4 KiB datagrams, with GSO and GRO
 *   bare udp-icrc      the same, with the copy and the CRC that each end of RoCE needs
 */
#include <arpa/inet.h>
#include <isa-l/crc.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "support/team.h"

enum {
	ROUND_TRIPS = 100000,
	SEGMENT = 4096,
	BATCH = 15 * SEGMENT,
	BATCHES = 40000,
	MESSAGE = 1 << 20,
	UDP_PORT = 7476,
	SOCKET_BUFFER = 4 << 20,
};

static struct {
	_Alignas(128) atomic_long word;
	_Alignas(128) pid_t pids[2];
	int window;
} * shared;

static bool with_icrc;

static void print_latency(int rank, double start)
{
	if (rank == 0)
		printf("%.4f\n", (seconds() - start) * 1e6 / ROUND_TRIPS / 2);
}

static void await(atomic_long *word, long value)
{
	while (atomic_load_explicit(word, memory_order_acquire) < value)
		;
}

static void cache_line(int rank)
{
	double start;

	team_meet();
	start = seconds();
	for (long turn = rank; turn < 2L * ROUND_TRIPS; turn += 2) {
		await(&shared->word, turn);
		atomic_store_explicit(&shared->word, turn + 1, memory_order_release);
	}
	print_latency(rank, start);
}

static void vm_write(int rank)
{
	static atomic_long word;
	long next;
	struct iovec from = { &next, sizeof(next) }, to = { &word, sizeof(word) };
	double start;

	prctl(PR_SET_PTRACER, getppid()); /* admits our sibling under Yama */
	shared->pids[rank] = getpid();
	team_meet();
	start = seconds();
	for (long turn = rank; turn < 2L * ROUND_TRIPS; turn += 2) {
		await(&word, turn);
		next = turn + 1;
		MUST(process_vm_writev(shared->pids[!rank], &from, 1, &to, 1, 0) > 0);
	}
	print_latency(rank, start);
	team_meet();
}

static void set_option(int fd, int level, int name, int value)
{
	MUST(setsockopt(fd, level, name, &value, sizeof(value)) == 0);
}

/* A CRC must be that of private bytes: the program may change its own, and must see no bad ones. */
static void pass_segments(char *batch, size_t length, bool sending)
{
	static char message[MESSAGE];
	static size_t offset;

	for (size_t at = 0; with_icrc && at < length; at += SEGMENT) {
		if (sending)
			memcpy(batch + at, message + offset, SEGMENT);
		MUST(crc32_gzip_refl(0, (unsigned char *)batch + at, SEGMENT) != 0);
		if (!sending)
			memcpy(message + offset, batch + at, SEGMENT);
		else
			message[offset] = 0; /* so that the page is its own */
		offset = (offset + SEGMENT) % MESSAGE;
	}
}

/* Counts batches in the shared word, which keeps the sender from overrunning the socket. */
static void udp_receive(int fd, const struct sockaddr_in *address, char *batch)
{
	socklen_t length = sizeof(int);
	long bytes = 0;
	double start;
	int room;

	set_option(fd, SOL_UDP, UDP_GRO, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
	MUST(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, &length) == 0);
	MUST(bind(fd, (const struct sockaddr *)address, sizeof(*address)) == 0);
	shared->window = room / BATCH / 2 < 8 ? room / BATCH / 2 : 8;
	team_meet();
	start = seconds();
	while (bytes < (long)BATCHES * BATCH) {
		ssize_t got = recv(fd, batch, BATCH, MSG_DONTWAIT);

		if (got <= 0)
			continue;
		atomic_store(&shared->word, (bytes += got) / BATCH);
		pass_segments(batch, (size_t)got, false);
	}
	printf("%.3f\n", (double)bytes / (seconds() - start) / 1e9);
}

static void udp_stream(int rank)
{
	struct sockaddr_in address = { AF_INET, htons(UDP_PORT), { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	static char batch[BATCH];

	memset(batch, 1, sizeof(batch));
	if (rank == 0) {
		udp_receive(fd, &address, batch);
		return;
	}
	set_option(fd, SOL_UDP, UDP_SEGMENT, SEGMENT);
	team_meet();
	for (long sent = 0; sent < BATCHES; sent++) {
		await(&shared->word, sent + 1 - shared->window);
		pass_segments(batch, BATCH, true);
		MUST(sendto(fd, batch, BATCH, 0, (struct sockaddr *)&address, sizeof(address)) > 0);
	}
}

int main(int argc, char **argv)
{
	const char *job = argc == 2 ? argv[1] : "";

	with_icrc = strcmp(job, "udp-icrc") == 0;
	shared = team_share(sizeof(*shared));
	if (strcmp(job, "cache-line") == 0)
		team_run(2, cache_line);
	else if (strcmp(job, "vm-write") == 0)
		team_run(2, vm_write);
	else if (with_icrc || strcmp(job, "udp-stream") == 0)
		team_run(2, udp_stream);
	else
		errx(2, "choose one of: cache-line, vm-write, udp-stream, udp-icrc");
	return 0;
}
