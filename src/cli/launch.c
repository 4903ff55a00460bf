/* The commands that put our libibverbs underneath programs: run, env and demo. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapter/subnet_client.h"
#include "base/settings.h"
#include "cli/cli.h"
#include "cli/run_lab.h"

#define PARTS "lib/verbatim"
#define SEPARATORS ": " /* of LD_PRELOAD, which has no way to quote them */

static bool find_command(char path[PATH_MAX])
{
	if (realpath("/proc/self/exe", path))
		return true;
	return vb_complain(false, "cannot tell where it is installed: /proc/self/exe: %s",
			   strerror(errno));
}

bool vb_find_part(const char *name, char path[PATH_MAX])
{
	char command[PATH_MAX];

	if (!find_command(command))
		return false;
	snprintf(path, PATH_MAX, "%s/" PARTS "/%s", dirname(dirname(command)), name);
	if (access(path, R_OK))
		return vb_complain(false, "the installation is incomplete: %s: %s", path,
				   strerror(errno));
	return true;
}

static bool has_item(const char *list, const char *item)
{
	for (; *list; list += strspn(list, SEPARATORS)) {
		size_t length = strcspn(list, SEPARATORS);

		if (length == strlen(item) && !strncmp(list, item, length))
			return true;
		list += length;
	}
	return false;
}

/* Adds at the end: a sanitizer's runtime that the user preloads has to stay first. */
static bool add_item(const char *variable, const char *item)
{
	const char *list = getenv(variable);
	char *longer;
	bool added;

	if (!list)
		list = "";
	if (has_item(list, item))
		return true;
	if (asprintf(&longer, "%s%s%s", list, *list ? ":" : "", item) < 0)
		return vb_complain(false, "out of memory");
	added = !setenv(variable, longer, true);
	free(longer);
	return added || vb_complain(false, "cannot set %s: %s", variable, strerror(errno));
}

static bool preload(const char *name)
{
	char path[PATH_MAX];

	if (!vb_find_part(name, path))
		return false;
	if (strpbrk(path, SEPARATORS))
		return vb_complain(false,
				   "cannot preload '%s': the loader allows no space or colon "
				   "in the path, so move verbatim elsewhere",
				   path);
	return add_item("LD_PRELOAD", path);
}

bool vb_prepare_environment(void)
{
	/* gcc's AddressSanitizer otherwise refuses to start behind any preloaded library. */
	return preload("libibverbs.so.1") && preload("libibverbs.so") &&
	       add_item("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/* A subnet, with whatever the user has done to it, lasts as long as `holder` does. */
static int prepare(pid_t holder)
{
	if (vb_setting_choice(VB_SET_DEVICE) == VB_DEVICE_IB && vb_subnet_prepare(holder))
		return VB_EXIT_USAGE;
	return vb_prepare_environment() ? 0 : VB_EXIT_FAILURE;
}

int vb_prepare_run(void)
{
	return prepare(getpid());
}

/* The program replaces this process, so its signals and exit status need no passing on. */
int vb_become(char **words)
{
	int error;

	execvp(words[0], words);
	/* One folder on PATH that we may not search makes every absent program look forbidden. */
	error = errno == EACCES && !strchr(words[0], '/') ? ENOENT : errno;
	return vb_complain(error == ENOENT ? VB_EXIT_NOT_FOUND : VB_EXIT_CANNOT_RUN,
			   "cannot run %s: %s", words[0], strerror(error));
}

int vb_command_run(int count, char **words)
{
	const struct vb_plan *plan;
	int status;

	if (!count)
		return vb_complain(
			VB_EXIT_USAGE,
			"run needs a program: verbatim run [OPTIONS] -- PROGRAM [ARGS...]");
	plan = vb_plan_read();
	status = plan ? vb_prepare_run() : VB_EXIT_USAGE;
	if (status)
		return status;
	return vb_plan_needs_launcher(plan) ? vb_supervise(plan, words) : vb_become(words);
}

static void print_export(const char *variable)
{
	const char *value = getenv(variable);

	if (!value)
		return;
	printf("export %s='", variable);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("';");
}

int vb_command_env(int count, char **words)
{
	int status;

	if (count)
		return vb_complain(VB_EXIT_USAGE, "env takes only options, not '%s'", words[0]);
	status = vb_plan_read() ? prepare(getppid()) : VB_EXIT_USAGE;
	if (status)
		return status;
	print_export("LD_PRELOAD");
	print_export("ASAN_OPTIONS");
	for (size_t i = 0; i < VB_SETTING_COUNT; i++)
		print_export(vb_settings[i].variable);
	return 0;
}

int vb_command_demo(int count, char **words)
{
	char script[PATH_MAX], command[PATH_MAX];

	if (count)
		return vb_complain(VB_EXIT_USAGE, "demo takes only options, not '%s'", words[0]);
	if (!vb_find_part("demo", script) || !find_command(command) ||
	    setenv("VERBATIM", command, true))
		return VB_EXIT_FAILURE;
	return vb_become((char *[]){ script, NULL });
}
