/* A host's devices as real files under /sys, which a process there keeps up to date. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/hosts/hosts.h"
#include "lab/control/ledger.h"
#include "lab/run.h"
#include "process/process.h"
#include "sysfs/sysfs.h"
#include "verbs/transport.h"

#define SHORTEST_PAUSE (250 * VB_MILLISECOND)
/* All the hosts' mirrors together take about this part of one processor. */
#define SHARE 100

/* Nothing can be added to sysfs, so these become ordinary folders with the same entries. */
static const char *const covered[] = { "/sys/class", "/sys/devices" };

/* It fails with errno set. The machine's own devices stay hidden. */
static int show_again(int old, const char *folder, const char *name)
{
	char from[PATH_MAX], to[PATH_MAX];

	snprintf(from, sizeof(from), "/proc/self/fd/%d/%s", old, name);
	snprintf(to, sizeof(to), "%s/%s", folder, name);
	if (*name == '.' || vb_sysfs_owns(to))
		return 0;
	return mkdir(to, 0755) ? -1 : mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

/* By system calls, like all here: under `verbatim run`, libc's functions show that run's devices.
 */
static int cover(const char *folder)
{
	_Alignas(struct dirent64) char entries[4096];
	int old = (int)vb_sys(SYS_openat, AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = mount("tmpfs", folder, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755");
	long size;

	while (!result && (size = vb_sys(SYS_getdents64, old, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; !result && at < size; at += entry->d_reclen) {
			entry = (const void *)(entries + at);
			if (entry->d_type == DT_DIR)
				result = show_again(old, folder, entry->d_name);
		}
	}
	vb_close(&old);
	return result;
}

int vb_mirror_make_room(void)
{
	return cover(covered[0]) || cover(covered[1]) ? -1 : 0;
}

struct written {
	struct vb_hash_node by_path;
	uint64_t digest;
};

/* In place, so that a reader who keeps the file open sees it move. */
static void write_out(const char *path, const struct vb_sysfs_entry *entry)
{
	int fd = S_ISREG(entry->mode) ? (int)vb_sys(SYS_openat, AT_FDCWD, path,
						    O_WRONLY | O_CREAT | O_CLOEXEC, 0644)
				      : -1;

	if (fd >= 0 && vb_sys(SYS_write, fd, entry->text, entry->length) >= 0)
		vb_sys(SYS_ftruncate, fd, entry->length);
	vb_close(&fd);
	if (S_ISDIR(entry->mode))
		mkdir(path, 0755);
	if (S_ISLNK(entry->mode))
		vb_sys(SYS_symlinkat, entry->text, AT_FDCWD, path);
}

static void visit(void *argument, const char *path, const struct vb_sysfs_entry *entry)
{
	uint64_t key = vb_hash_text(path), digest = vb_hash_text(entry->text);
	struct vb_hash_node *node = vb_hash_find(argument, key);
	struct written *file =
		node ? vb_container_of(node, struct written, by_path) : malloc(sizeof(*file));

	if (!file || (node && file->digest == digest))
		return;
	if (!node)
		vb_hash_insert(argument, &file->by_path, key);
	file->digest = digest;
	write_out(path, entry);
}

/* A partition needs to know whose LIDs these are. */
static void publish_lids(struct vb_host *host, struct vb_devices devices)
{
	for (unsigned i = 0; i < devices.count; i++) {
		const struct ibv_port_attr *port = &devices.at[i]->port.attr;

		host->lids[i] = port->lid ? (uint32_t)port->lmc << VB_LMC_SHIFT | port->lid : 0;
	}
}

/* It keeps only InfiniBand ports open, which would otherwise join the subnet for each look. */
static int open_devices(struct vb_devices *devices)
{
	int err;

	vb_lock();
	err = vb_process_devices(devices);
	for (unsigned i = 0; !err && i < devices->count; i++) {
		if (!vb_device_is_infiniband(devices->at[i]))
			continue;
		vb_device_hold(devices->at[i]);
		err = vb_device_reopen(devices->at[i]);
	}
	vb_unlock();
	return err;
}

static void follow(struct vb_cluster *cluster, uint32_t host, struct vb_devices devices, int ready)
{
	static struct vb_hash files;

	for (;;) {
		clock_t start = clock();

		vb_ledger_collect();
		vb_lock();
		for (size_t i = 0; i < VB_COUNT(covered); i++)
			vb_sysfs_visit(covered[i], visit, &files);
		publish_lids(&cluster->hosts[host], devices);
		vb_unlock();

		uint64_t cost =
			ready < 0 ? (uint64_t)(clock() - start) * (VB_SECOND / CLOCKS_PER_SEC) : 0;

		if (ready >= 0)
			vb_sys(SYS_write, ready, "", 1);
		vb_close(&ready);
		vb_nap(VB_MAX(SHORTEST_PAUSE, cost * SHARE * cluster->host_count));
	}
}

/* No rule of the run is meant for it, and it holds on to nothing of the launcher's. */
static void be_mirror(struct vb_cluster *cluster, uint32_t host, int ready)
{
	struct vb_devices devices;

	vb_keeper_disown();
	setsid();
	unsetenv(VB_RUN_VARIABLE);
	unsetenv(vb_settings[VB_SET_EXPLAIN].variable);
	if (!vb_host_enter(cluster, host, "/") || open_devices(&devices))
		return;

	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(nothing, fd);
	follow(cluster, host, devices, ready);
}

bool vb_mirrors_start(struct vb_cluster *cluster)
{
	uint32_t started = 0;
	int ready[2];

	if (pipe2(ready, O_CLOEXEC))
		return vb_complain(false, "cannot make a pipe: %s", strerror(errno));
	for (uint32_t host = 0; host < cluster->host_count; host++) {
		if (fork())
			continue;
		be_mirror(cluster, host, ready[1]);
		_exit(VB_EXIT_FAILURE);
	}
	vb_close(&ready[1]);
	for (char byte; read(ready[0], &byte, 1) == 1;)
		started++;
	vb_close(&ready[0]);
	return started == cluster->host_count ||
	       vb_complain(false, "some host cannot have its devices");
}
