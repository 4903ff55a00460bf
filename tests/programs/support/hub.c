#include "programs/support/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "programs/support/cm.h"

void hub_must_be_ours(void)
{
	if (!getenv("HOST_ADDR"))
		skip();
}

pid_t hub_find(void)
{
	for (pid_t pid = 1; pid < getpid() + 1000; pid++) {
		char path[32], name[32] = "", state = 0;
		FILE *file;

		(void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);
		file = fopen(path, "r");
		if (!file)
			continue;
		if (fscanf(file, "%*s %31s %c", name, &state) != 2)
			state = 'Z';
		(void)fclose(file);
		if (state != 'Z' && !strcmp(name, "(verbatim-hub)"))
			return pid;
	}
	fail_msg("there is no hub");
	abort();
}

/* A bind waits for the hub's answer. */
void hub_catch_up(void)
{
	struct cm_side side = { 0 };

	cm_listen(&side, RDMA_PS_TCP, "127.0.0.1", 0);
	cm_close(&side);
}
