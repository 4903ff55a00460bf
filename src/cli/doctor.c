/* verbatim doctor: what on this host will get in the way, and what to do about it. */
#include "cli/doctor.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "adapter/host.h"
#include "base/build_id.h"
#include "base/settings.h"
#include "link/udp.h"

#define YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"
#define STOCK_BUFFER 212992
#define ROOMY_BUFFER 4194304

static bool found_a_problem;

void vb_report(enum vb_finding finding, const char *format, ...)
{
	static const char *const labels[] = { "ok", "note", "PROBLEM" };
	va_list arguments;

	found_a_problem = found_a_problem || finding == VB_PROBLEM;
	printf("%-8s ", labels[finding]);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout); /* the library's own complaints go to standard error, in between */
}

/* -1 if there is no such file. */
static long read_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];
	bool got;

	if (!file)
		return -1;
	got = fgets(text, sizeof(text), file);
	fclose(file);
	return got ? strtol(text, NULL, 10) : -1;
}

#define CALL(library, function) ((__typeof__(function) *)dlsym(library, #function))

/* Through the very library that programs get, so that its dependencies are tried as well. */
static void check_devices(void)
{
	struct ibv_device **devices;
	char path[PATH_MAX];
	void *library;

	library = vb_find_part("libibverbs.so.1", path) ? dlopen(path, RTLD_NOW) : NULL;
	if (!library) {
		const char *cause = dlerror();

		vb_report(VB_PROBLEM, "verbatim's libibverbs does not load: %s",
			  cause ? cause : "it is missing");
		return;
	}
	devices = CALL(library, ibv_get_device_list)(NULL);
	if (!devices || !devices[0])
		vb_report(VB_PROBLEM, "these settings give no device");
	for (struct ibv_device **device = devices; device && *device; device++)
		vb_report(VB_FINE, "programs will see the device %s", (*device)->name);
	if (devices)
		CALL(library, ibv_free_device_list)(devices);
}

static void check_library(const char *name, const char *users, const char *package)
{
	if (dlopen(name, RTLD_LAZY))
		vb_report(VB_FINE, "%s is installed", name);
	else
		vb_report(VB_NOTE,
			  "%s is missing or broken (%s). %s need it, unless they bring their own: "
			  "install %s",
			  name, dlerror(), users, package);
}

static bool roce_port_is_taken(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(VB_ROCE_PORT) };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool taken;

	if (fd < 0)
		return false;
	taken = bind(fd, (struct sockaddr *)&any, sizeof(any)) && errno == EADDRINUSE;
	close(fd);
	return taken;
}

static void check_roce_port(void)
{
	bool wanted = vb_setting_uses_network();
	char text[128];

	if (!roce_port_is_taken())
		vb_report(VB_FINE, "UDP port %d is free for --netdev", VB_ROCE_PORT);
	else
		vb_report(VB_NOTE, "UDP port %d is taken by %s. %s", VB_ROCE_PORT,
			  vb_udp_port_holder(VB_ROCE_PORT, text, sizeof(text)),
			  wanted ? "--netdev fails unless that is this fabric, or on another "
				   "interface"
				 : "Only --netdev needs it");
}

/* Yama lets a process reach its descendants, so a child reaching for its parent is the test. */
static int try_direct_copy(void)
{
	static char probe;
	struct iovec byte = { &probe, 1 };
	pid_t child = fork();
	int status;

	if (!child)
		_exit(process_vm_readv(getppid(), &byte, 1, &byte, 1, 0) == 1 ? 0 : errno);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static void check_direct_copies(void)
{
	static const char effect[] =
		"reads and writes of a process that is not polling must wake it, which is slower";
	int error = try_direct_copy();
	long scope = read_number(YAMA_SCOPE);

	if (!error)
		vb_report(VB_FINE, "processes may copy to each other directly");
	else if (scope == 1)
		vb_report(VB_NOTE,
			  "Yama forbids direct copies (ptrace_scope is 1): %s. --relax-yama allows "
			  "them",
			  effect);
	else if (scope > 1)
		vb_report(VB_NOTE, "Yama forbids direct copies (ptrace_scope is %ld): %s", scope,
			  effect);
	else
		vb_report(VB_NOTE,
			  "direct copies are denied, perhaps by seccomp (process_vm_readv: %s): %s",
			  strerror(error), effect);
}

static void check_socket_buffers(void)
{
	long most = read_number("/proc/sys/net/core/rmem_max");

	if (most < 0)
		vb_report(VB_NOTE, "net.core.rmem_max cannot be read here; small socket buffers "
				   "would slow RoCE over UDP");
	else if (most <= STOCK_BUFFER)
		vb_report(VB_NOTE,
			  "socket buffers are small (net.core.rmem_max is %ld), so RoCE over UDP "
			  "keeps less in flight. To raise it: sysctl net.core.rmem_max=%d",
			  most, ROOMY_BUFFER);
	else
		vb_report(VB_FINE, "socket buffers may grow to %ld bytes", most);
}

int vb_command_doctor(int count, char **words)
{
	if (count > 1)
		return vb_complain(VB_EXIT_USAGE,
				   "doctor takes one program, without its arguments");
	vb_report(VB_FINE, "this is build %s, which works only with its own processes",
		  vb_build_id);
	check_direct_copies();
	check_devices();
	check_library("librdmacm.so.1", "Programs that connect by IP address", "librdmacm1");
	check_library("libibumad.so.3", "InfiniBand management tools", "libibumad3");
	check_roce_port();
	check_socket_buffers();
	if (!vb_prepare_environment())
		vb_report(VB_PROBLEM, "verbatim cannot be preloaded from where it is");
	else if (count)
		vb_examine_program(words[0]);
	return found_a_problem ? VB_EXIT_FAILURE : 0;
}
