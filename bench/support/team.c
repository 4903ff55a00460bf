#include "team.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t *barrier;

void *team_share(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static void pin(int rank)
{
	cpu_set_t cores;
	int core = -1;

	MUST(sched_getaffinity(0, sizeof(cores), &cores) == 0);
	for (int skip = rank % CPU_COUNT(&cores); skip >= 0; skip -= CPU_ISSET(core, &cores) != 0)
		core++;
	CPU_ZERO(&cores);
	CPU_SET(core, &cores);
	MUST(sched_setaffinity(0, sizeof(cores), &cores) == 0);
}

void team_run(int size, void (*member)(int rank))
{
	pthread_barrierattr_t shared;
	int status;

	barrier = team_share(sizeof(*barrier));
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(barrier, &shared, size);
	for (int rank = 0; rank < size; rank++) {
		pid_t pid = fork();

		MUST(pid >= 0);
		if (pid > 0)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pin(rank);
		member(rank);
		exit(0);
	}
	while (wait(&status) > 0)
		if (status != 0)
			errx(1, "a member ended with wait status %#x", status);
}

void team_unpin(void)
{
	cpu_set_t cores;

	MUST(sched_getaffinity(getppid(), sizeof(cores), &cores) == 0);
	MUST(sched_setaffinity(0, sizeof(cores), &cores) == 0);
}

void team_meet(void)
{
	pthread_barrier_wait(barrier);
}

static double read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double seconds(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

double cpu_seconds(void)
{
	return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

int count_argument(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (*end || count < 1 || count > INT_MAX)
		errx(2, "'%s' is not a positive number", text);
	return (int)count;
}

long proc_number(const char *path, const char *key)
{
	FILE *file = fopen(path, "r");
	char line[256];

	MUST(file);
	do
		MUST(fgets(line, sizeof(line), file));
	while (strncmp(line, key, strlen(key)) != 0);
	fclose(file);
	return strtol(line + strlen(key), NULL, 10);
}
