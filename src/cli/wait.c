/* verbatim wait: nc cannot see an RDMA listener, and connecting would disturb it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapter/cm_host.h"
#include "base/lock.h"
#include "base/settings.h"
#include "base/timer.h"
#include "cli/cli.h"

#define DEFAULT_TIMEOUT "30"
#define MAX_SECONDS 1e9
#define PAUSE_MICROSECONDS 5000

/* A line reads "N: LOCAL:PORT REMOTE:PORT STATE ...", in hexadecimal; state 0A is listening. */
static bool table_has_listener(const char *path, uint16_t port)
{
	char line[256], wanted[8], local[8], state[4];
	FILE *table = fopen(path, "re");
	bool found = false;

	if (!table)
		return false;
	snprintf(wanted, sizeof(wanted), "%04X", port);
	while (!found && fgets(line, sizeof(line), table))
		found = sscanf(line, "%*s %*[^:]:%7s %*s %3s", local, state) == 2 &&
			!strcmp(local, wanted) && !strcmp(state, "0A");
	fclose(table);
	return found;
}

static bool is_listening(uint16_t port)
{
	bool found;

	if (vb_setting_choice(VB_SET_DEVICE) == VB_DEVICE_IWARP)
		return table_has_listener("/proc/net/tcp", port) ||
		       table_has_listener("/proc/net/tcp6", port);
	vb_lock();
	found = vb_cm_port_listening(port) > 0;
	vb_unlock();
	return found;
}

static bool parse_port(const char *text, uint16_t *port)
{
	char *end;
	long number = strtol(text, &end, 10);

	*port = (uint16_t)number;
	return !*end && number > 0 && number <= UINT16_MAX;
}

static bool parse_seconds(const char *text, double *seconds)
{
	char *end;

	*seconds = strtod(text, &end);
	if (end == text || !(*seconds >= 0 && *seconds <= MAX_SECONDS))
		return false;
	if (!strcmp(end, "ms")) {
		*seconds /= 1000;
		return true;
	}
	return !*end || !strcmp(end, "s");
}

int vb_command_wait(int count, char **words)
{
	const char *port_text = vb_own_option("port", NULL);
	const char *timeout_text = vb_own_option("timeout", DEFAULT_TIMEOUT);
	uint64_t deadline;
	double seconds;
	uint16_t port;

	if (count)
		return vb_complain(VB_EXIT_USAGE, "wait takes only options, not '%s'", words[0]);
	if (!port_text)
		return vb_complain(VB_EXIT_USAGE, "wait needs --port N");
	if (!parse_port(port_text, &port))
		return vb_complain(VB_EXIT_USAGE, "--port cannot be '%s': it takes 1 to 65535",
				   port_text);
	if (!parse_seconds(timeout_text, &seconds))
		return vb_complain(
			VB_EXIT_USAGE,
			"--timeout cannot be '%s': it takes a time such as 5, 0.5s or 200ms",
			timeout_text);
	deadline = vb_now() + (uint64_t)(seconds * (double)VB_SECOND);
	while (!is_listening(port)) {
		if (vb_now() >= deadline)
			return vb_complain(VB_EXIT_FAILURE, "nothing listens on port %u after %g s",
					   port, seconds);
		usleep(PAUSE_MICROSECONDS);
	}
	return 0;
}
