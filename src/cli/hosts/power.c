/* Ending a host's processes, which are those in its UTS namespace: programs rarely leave that. */
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/lines.h"
#include "base/sys.h"
#include "base/timer.h"
#include "cli/hosts/hosts.h"

/* For a process that the kernel cannot let go of. */
#define PATIENCE (10 * VB_SECOND)

static bool is_on(const struct vb_cluster *cluster, uint64_t hosts, pid_t pid)
{
	char path[32];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/ns/uts", pid);
	uint64_t inode = vb_namespace_at(path);

	for (uint32_t host = 0; inode && host < cluster->host_count; host++)
		if (hosts & VB_BIT(host) &&
		    !fstat(cluster->hosts[host].namespaces[VB_NAMESPACE_UTS], &status) &&
		    status.st_ino == inode)
			return true;
	return false;
}

static bool names_hub(char *line, void *unused)
{
	return !strncmp(line, "verbatim-hub", strlen("verbatim-hub"));
}

/* It stands for the network, on whichever host it was started. */
static bool is_hub(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	return vb_find_line(path, names_hub, NULL);
}

static bool kill_all(const struct vb_cluster *cluster, uint64_t hosts, bool hub_too)
{
	DIR *processes = opendir("/proc");
	bool found = false;

	for (struct dirent *entry; processes && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid != getppid() && is_on(cluster, hosts, pid) &&
		    (hub_too || !is_hub(pid)))
			found |= !kill(pid, SIGKILL);
	}
	if (processes)
		closedir(processes);
	return found;
}

void vb_hosts_kill(const struct vb_cluster *cluster, uint64_t hosts, bool hub_too)
{
	uint64_t deadline = vb_now() + PATIENCE;

	while (kill_all(cluster, hosts, hub_too) && vb_now() < deadline)
		vb_nap(VB_MILLISECOND);
}
