/* verbatim wait: nc cannot see an RDMA listener, and connecting would disturb it. */
#include <string.h>
#include <unistd.h>

#include "adapter/cm_host.h"
#include "base/lock.h"
#include "base/quantity.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/timer.h"
#include "cli/cli.h"
#include "cli/hosts/hosts.h"

#define DEFAULT_TIMEOUT "30"
/* A look at the kernel's TCP table takes milliseconds, so a long wait looks less often. */
#define FIRST_PAUSE_MICROSECONDS 2000U
#define LONGEST_PAUSE_MICROSECONDS 100000U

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

static bool listens_by_tcp(uint16_t port)
{
	const struct vb_cluster *cluster = vb_cluster();

	for (uint32_t host = 0; host < (cluster ? cluster->host_count : 1); host++) {
		if (cluster && vb_host_enter_one(cluster, host, VB_NAMESPACE_NET))
			continue;
		if (table_has_listener("/proc/net/tcp", port) ||
		    table_has_listener("/proc/net/tcp6", port))
			return true;
	}
	return false;
}

static bool is_listening(struct vb_member *member, uint16_t port)
{
	bool found;

	if (vb_setting_has_device(VB_DEVICE_IWARP) && listens_by_tcp(port))
		return true;
	if (vb_setting_has_only(VB_DEVICE_IWARP))
		return false;
	vb_lock();
	found = vb_cm_port_listening(member, port) > 0;
	vb_unlock();
	return found;
}

static bool await_listener(struct vb_member *member, uint16_t port, uint64_t deadline)
{
	for (useconds_t pause = FIRST_PAUSE_MICROSECONDS; !is_listening(member, port);
	     pause += pause / 4) {
		if (vb_now() >= deadline)
			return false;
		pause = VB_MIN(pause, LONGEST_PAUSE_MICROSECONDS);
		usleep(pause);
	}
	return true;
}

/* The usual cause is a server that runs with other settings, so these are named. */
static int give_up(uint16_t port, uint64_t timeout)
{
	struct vb_device_configs devices;
	struct vb_text settings = { 0 };

	vb_setting_devices(&devices);
	for (unsigned i = 0; i < devices.count; i++)
		vb_text_add(&settings, " --device %s", vb_device_kind_names[devices.at[i].kind]);
	if (!vb_setting_has_only(VB_DEVICE_IWARP))
		vb_text_add(&settings, " --fabric %s", vb_setting_text(VB_SET_FABRIC));
	return vb_complain(VB_EXIT_FAILURE, "nothing listens on port %u after %g s, with%s", port,
			   (double)timeout / (double)VB_SECOND, settings.chars);
}

int vb_command_wait(int count, char **words)
{
	const char *port_text = vb_own_option("port", NULL);
	const char *timeout_text = vb_own_option("timeout", DEFAULT_TIMEOUT);
	uint64_t port, timeout;
	struct vb_member member;
	bool found;

	if (count)
		return vb_complain(VB_EXIT_USAGE, "wait takes only options, not '%s'", words[0]);
	if (!port_text)
		return vb_complain(VB_EXIT_USAGE, "wait needs --port N");
	if (!vb_parse_number(port_text, &port) || !port || port > UINT16_MAX)
		return vb_complain(VB_EXIT_USAGE, "--port cannot be '%s': it takes 1 to 65535",
				   port_text);
	if (!vb_parse_timeout(timeout_text, &timeout))
		return VB_EXIT_USAGE;
	vb_lock();
	vb_member_init(&member);
	vb_unlock();
	found = await_listener(&member, port, vb_now() + timeout);
	vb_lock();
	vb_member_fini(&member);
	vb_unlock();
	return found ? 0 : give_up(port, timeout);
}
