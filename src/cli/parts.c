/* Finding the files that are installed with the command. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

#define PARTS "lib/verbatim"

bool vb_find_command(char path[PATH_MAX])
{
	if (realpath("/proc/self/exe", path))
		return true;
	return vb_complain(false, "cannot tell where it is installed: /proc/self/exe: %s",
			   strerror(errno));
}

bool vb_find_part(const char *name, char path[PATH_MAX])
{
	char command[PATH_MAX];

	if (!vb_find_command(command))
		return false;
	snprintf(path, PATH_MAX, "%s/" PARTS "/%s", dirname(dirname(command)), name);
	if (access(path, R_OK))
		return vb_complain(false, "the installation is incomplete: %s: %s", path,
				   strerror(errno));
	return true;
}
