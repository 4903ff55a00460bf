/* The commands that put our libibverbs underneath programs: run, env and demo. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapter/subnet_client.h"
#include "base/settings.h"
#include "cli/cli.h"
#include "cli/image.h"
#include "cli/run_lab.h"

/* A subnet, with whatever the user has done to it, lasts as long as `holder` does. */
static int prepare(pid_t holder)
{
	vb_warn_of_idle_options();
	if (vb_setting_has_device(VB_DEVICE_IB) && vb_subnet_prepare(holder))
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
	struct vb_run *run;
	int status;

	if (!count)
		return vb_complain(
			VB_EXIT_USAGE,
			"run needs a program: verbatim run [OPTIONS] -- PROGRAM [ARGS...]");
	plan = vb_plan_read(false);
	status = plan ? vb_prepare_run() : VB_EXIT_USAGE;
	if (status)
		return status;
	vb_warn_if_out_of_reach(words[0]);
	if (!vb_plan_needs_launcher(plan))
		return vb_become(words);
	run = vb_plan_share(plan, &(int){ 0 });
	return run ? vb_supervise(plan, run, words, NULL) : VB_EXIT_FAILURE;
}

int vb_command_env(int count, char **words)
{
	int status;

	if (count)
		return vb_complain(VB_EXIT_USAGE, "env takes only options, not '%s'", words[0]);
	if (vb_option_is_given(VB_SET_REPORT) || vb_option_is_given(VB_SET_SUPPRESS))
		return vb_complain(
			VB_EXIT_USAGE,
			"--report and --suppress need `verbatim run`, which stays until the end");
	status = vb_plan_read(false) ? prepare(getppid()) : VB_EXIT_USAGE;
	if (status)
		return status;
	vb_print_environment();
	return 0;
}

int vb_command_demo(int count, char **words)
{
	char script[PATH_MAX], command[PATH_MAX];

	if (count)
		return vb_complain(VB_EXIT_USAGE, "demo takes only options, not '%s'", words[0]);
	if (!vb_find_part("demo", script) || !vb_find_command(command) ||
	    setenv("VERBATIM", command, true))
		return VB_EXIT_FAILURE;
	return vb_become((char *[]){ script, NULL });
}
