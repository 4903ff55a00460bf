/*
 * Shedding what the hub inherits from the program that started it, since it serves the whole
 * fabric, and for longer. Hard limits, the cgroup and, without privileges, a raised nice value
 * stay.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "hub/internal.h"

#define HUB_LOCK (STDERR_FILENO + 1)
#define INIT_PID 1

/* A pipe held open here would hang whoever reads it. */
static int keep_only_hub_lock(int inherited_hub_lock)
{
	if (dup2(inherited_hub_lock, HUB_LOCK) < 0)
		return -errno;
	closefrom(HUB_LOCK + 1);
	for (int fd = 0; fd < HUB_LOCK; fd++) {
		close(fd);
		if (open("/dev/null", O_RDWR) < 0 && open("/", O_RDONLY) < 0)
			return -errno;
	}
	return HUB_LOCK;
}

static void lift_limits(void)
{
	static const int resources[] = { RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_CPU,
					 RLIMIT_AS,	RLIMIT_DATA,  RLIMIT_NPROC };
	struct rlimit limit;

	for (size_t i = 0; i < VB_COUNT(resources); i++) {
		if (getrlimit(resources[i], &limit))
			continue;
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resources[i], &limit);
	}
}

/* A pinned program may well spin on its core. Init's cores leave out any that are isolated. */
static void reset_scheduling(void)
{
	cpu_set_t cores;

	if (sched_getaffinity(INIT_PID, sizeof(cores), &cores) == 0)
		sched_setaffinity(0, sizeof(cores), &cores);
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	setpriority(PRIO_PROCESS, 0, 0);
}

static void reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		(void)signal(number, number == SIGPIPE || number == SIGXFSZ ? SIG_IGN : SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int vb_hub_detach(int inherited_hub_lock)
{
	reset_signals();
	lift_limits();
	reset_scheduling();
	return chdir("/") ? -errno : keep_only_hub_lock(inherited_hub_lock);
}
