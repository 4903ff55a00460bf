/*
 * Starting a hub from inside someone else's program, unnoticed: no fork handler runs, no SIGCHLD
 * arrives, no wait() of the program's finds it, and no address space is copied.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/stack.h"
#include "base/sys.h"
#include "fabric/rendezvous.h"

#define HUB_PROGRAM "verbatim-hub"
#define STACK_SIZE 32768
#define MAX_VARIABLES 64
#define KERNEL_SIGSET_SIZE (_NSIG / 8)

/* These run on a borrowed stack and share our memory, which no sanitizer expects. */
#define IN_CLONE __attribute__((no_sanitize("address", "thread", "undefined")))

/* The C library's clone() under its other name, which sanitizers do not take for a fork. */
int plain_clone(int (*body)(void *), void *stack, int flags, void *argument) __asm__("__clone");

struct launch {
	char program[PATH_MAX];
	char fabric[PATH_MAX + 32];
	char hub_lock_text[16];
	char *arguments[3];
	char *environment[MAX_VARIABLES + 2];
	int hub_lock;
	_Alignas(max_align_t) char stacks[2][STACK_SIZE];
	int error;
};

static bool try_beside(char program[PATH_MAX], const char *file, const char *relative)
{
	const char *slash = strrchr(file, '/');

	return slash &&
	       snprintf(program, PATH_MAX, "%.*s/%s", (int)(slash - file), file, relative) <
		       PATH_MAX &&
	       vb_sys(SYS_faccessat, AT_FDCWD, program, X_OK) == 0;
}

/* It lies beside the library; programs that contain the library are near lib/. */
static bool find_hub(char program[PATH_MAX])
{
	static const char anchor;
	char self[PATH_MAX] = "";
	const struct link_map *library = vb_module_at(&anchor);

	if (library && try_beside(program, library->l_name, HUB_PROGRAM))
		return true;
	vb_sys(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", self, sizeof(self) - 1);
	return try_beside(program, self, "../lib/verbatim/" HUB_PROGRAM) ||
	       try_beside(program, self, "../../lib/verbatim/" HUB_PROGRAM);
}

static bool concerns_hub(const char *variable)
{
	return strncmp(variable, "VERBATIM_", strlen("VERBATIM_")) == 0 ||
	       strstr(variable, "SAN_OPTIONS=");
}

static void prepare(struct launch *launch, const struct vb_rendezvous *rendezvous, int hub_lock)
{
	size_t count = 0;

	launch->hub_lock = hub_lock;
	(void)snprintf(launch->hub_lock_text, sizeof(launch->hub_lock_text), "%d", hub_lock);
	launch->arguments[0] = launch->program;
	launch->arguments[1] = launch->hub_lock_text;
	/* First, so that it wins if the program has changed the variable since it joined. */
	(void)snprintf(launch->fabric, sizeof(launch->fabric), "%s=%s",
		       vb_settings[VB_SET_FABRIC].variable, rendezvous->name);
	launch->environment[count++] = launch->fabric;
	for (char **variable = environ; variable && *variable && count <= MAX_VARIABLES; variable++)
		if (concerns_hub(*variable))
			launch->environment[count++] = *variable;
}

IN_CLONE static int become_hub(void *argument)
{
	struct launch *launch = argument;

	syscall(SYS_setsid);
	syscall(SYS_fcntl, launch->hub_lock, F_SETFD, 0);
	syscall(SYS_execve, launch->program, launch->arguments, launch->environment);
	launch->error = errno;
	return 1;
}

/* Ends as soon as the hub is running, which leaves that an orphan. */
IN_CLONE static int be_go_between(void *argument)
{
	struct launch *launch = argument;

	if (plain_clone(become_hub, launch->stacks[1] + STACK_SIZE,
			CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0)
		launch->error = errno;
	return 0;
}

static int run(struct launch *launch)
{
	sigset_t all, before;
	int saved_errno = errno;

	sigfillset(&all);
	vb_sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, KERNEL_SIGSET_SIZE);
	int pid = plain_clone(be_go_between, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
			      launch);
	if (pid < 0)
		launch->error = errno;
	else
		vb_sys(SYS_wait4, pid, NULL, __WALL, NULL);
	vb_sys(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, KERNEL_SIGSET_SIZE);
	errno = saved_errno;
	return -launch->error;
}

int vb_rendezvous_start_hub(const struct vb_rendezvous *rendezvous, int hub_lock)
{
	struct launch *launch = vb_alloc(sizeof(*launch));
	int err = -ENOEXEC;

	if (!launch)
		return -ENOMEM;
	if (find_hub(launch->program)) {
		prepare(launch, rendezvous, hub_lock);
		err = run(launch);
		if (err)
			vb_warn("cannot start %s: %s", launch->program, strerror(-err));
	} else {
		vb_warn("cannot find " HUB_PROGRAM " beside the library, or may not run it");
	}
	vb_free(launch);
	return err == -EAGAIN ? -ENOMEM : err; /* too many processes: waiting will not help */
}
