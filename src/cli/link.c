/* verbatim link: moves a cable of a running subnet. */
#include <string.h>

#include "adapter/subnet_client.h"
#include "base/quantity.h"
#include "cli/cli.h"

int vb_command_link(int count, char **words)
{
	uint64_t port;
	bool plugged;
	int err;

	if (count != 3)
		return vb_complain(VB_EXIT_USAGE,
				   "link takes down or up, a node and a port: link down leaf1 3");
	plugged = !strcmp(words[0], "up");
	if (!plugged && strcmp(words[0], "down") != 0)
		return vb_complain(VB_EXIT_USAGE, "a link can go down or up, not '%s'", words[0]);
	if (!vb_parse_number(words[2], &port) || port < 1 || port >= UINT8_MAX)
		return vb_complain(VB_EXIT_USAGE, "a port is a number from 1 to 254, not '%s'",
				   words[2]);
	err = vb_subnet_move_cable(words[1], (uint32_t)port, plugged);
	if (err)
		return err == -EINVAL ? VB_EXIT_USAGE : VB_EXIT_FAILURE;
	return 0;
}
