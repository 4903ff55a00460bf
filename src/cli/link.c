#include <stdlib.h>
#include <string.h>

#include "adapter/subnet_client.h"
#include "cli/cli.h"

int vb_command_link(int count, char **words)
{
	if (count != 3)
		return vb_complain(VB_EXIT_USAGE,
				   "link takes down or up, a node and a port: link down leaf1 3");
	bool plugged = !strcmp(words[0], "up");

	if (!plugged && strcmp(words[0], "down") != 0)
		return vb_complain(VB_EXIT_USAGE, "a link can go down or up, not '%s'", words[0]);

	char *end;
	unsigned long port = strtoul(words[2], &end, 10);

	if (*end || port < 1 || port >= UINT8_MAX)
		return vb_complain(VB_EXIT_USAGE, "a port is a number from 1 to 254, not '%s'",
				   words[2]);

	int err = vb_subnet_move_cable(words[1], (uint32_t)port, plugged);

	if (err)
		return err == -EINVAL ? VB_EXIT_USAGE : VB_EXIT_FAILURE;
	return 0;
}
