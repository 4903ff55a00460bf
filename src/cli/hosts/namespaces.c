/* Making the namespaces that a host is, and entering them. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/sys.h"
#include "cli/hosts/hosts.h"

#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define CGROUPS "/sys/fs/cgroup"
#define NAMES VB_CLUSTER_FOLDER "/hosts"
#define TOPOLOGY VB_CLUSTER_FOLDER "/topology"
#define SHORT_PATH 64

static const struct {
	const char *path;
	int flag;
} kinds[VB_NAMESPACE_COUNT] = {
	[VB_NAMESPACE_NET] = { "/proc/self/ns/net", CLONE_NEWNET },
	[VB_NAMESPACE_UTS] = { "/proc/self/ns/uts", CLONE_NEWUTS },
	[VB_NAMESPACE_IPC] = { "/proc/self/ns/ipc", CLONE_NEWIPC },
	[VB_NAMESPACE_MOUNT] = { "/proc/self/ns/mnt", CLONE_NEWNS },
};

/* Takes a call's result, which is negative with errno set if it failed. */
static bool did(long result, const char *what)
{
	int error = errno;

	if (result >= 0)
		return true;
	vb_complain(0, "cannot %s: %s", what, strerror(error));
	if (error == EPERM || error == EACCES || error == ENOSPC)
		vb_complain(0,
			    "hosts are namespaces, which this machine restricts. On Ubuntu: sudo "
			    "sysctl kernel.apparmor_restrict_unprivileged_userns=0. In Docker: run "
			    "with --privileged. Elsewhere, see sysctl user.max_user_namespaces");
	return false;
}

static bool did_on_network(int err, const char *what)
{
	errno = -err;
	if (err == -EOPNOTSUPP)
		return vb_complain(false, "cannot %s: the kernel lacks the bridge or veth module",
				   what);
	return did(err, what);
}

static int write_file(const char *path, const void *bytes, size_t size)
{
	FILE *file = fopen(path, "we");
	bool written = file && fwrite(bytes, 1, size, file) == size;

	return file && !fclose(file) && written ? 0 : -1;
}

static int map_id(const char *path, unsigned int id)
{
	char line[SHORT_PATH];

	return write_file(path, line, (size_t)snprintf(line, sizeof(line), "%u %u 1", id, id));
}

/*
 * Programs keep these, which count only within the cluster: to go from host to host, and to use ip,
 * tc, tcpdump and direct copies there.
 */
static int bequeath_capabilities(void)
{
	static const unsigned long kept[] = { CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_SYS_PTRACE,
					      CAP_NET_ADMIN, CAP_NET_RAW };
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	long result = syscall(SYS_capget, &header, sets);

	for (size_t i = 0; !result && i < VB_COUNT(kept); i++) {
		sets[0].inheritable |= 1U << kept[i];
		result = syscall(SYS_capset, &header, sets);
		if (!result)
			result = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, kept[i], 0, 0);
	}
	return (int)result;
}

/* The user stays who they are, since mpirun refuses root. Root needs no user namespace. */
static bool leave_machine(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	if (!user && !unshare(CLONE_NEWNS | CLONE_NEWNET))
		return true;
	return did(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET), "make namespaces") &&
	       did(write_file("/proc/self/setgroups", "deny", strlen("deny")), "map the user") &&
	       did(map_id("/proc/self/uid_map", user), "map the user") &&
	       did(map_id("/proc/self/gid_map", group), "map the user") &&
	       did(bequeath_capabilities(), "keep capabilities");
}

static bool open_own(enum vb_namespace kind, int *fd)
{
	*fd = open(kinds[kind].path, O_RDONLY | O_CLOEXEC);
	return did(*fd, "open a namespace");
}

/* Only the cluster's processes see the folder, and root's may become other users. */
static bool renew_shared_memory(void)
{
	return did(mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777"),
		   "mount /dev/shm") &&
	       did(mkdir(VB_CLUSTER_FOLDER, 0), "make " VB_CLUSTER_FOLDER) &&
	       did(chmod(VB_CLUSTER_FOLDER, 0777), "make " VB_CLUSTER_FOLDER);
}

static bool publish(struct vb_site *site)
{
	int fd = write_file(VB_CLUSTER_FILE, site->cluster, sizeof(*site->cluster))
			 ? -1
			 : open(VB_CLUSTER_FILE, O_RDWR | O_CLOEXEC);
	void *file = fd < 0 ? MAP_FAILED
			    : mmap(NULL, sizeof(*site->cluster), PROT_READ | PROT_WRITE, MAP_SHARED,
				   fd, 0);

	vb_close(&fd);
	if (!did(file == MAP_FAILED ? -1 : 0, "write " VB_CLUSTER_FILE))
		return false;
	site->cluster = file;
	return !site->topology ||
	       (did(write_file(TOPOLOGY, site->topology, site->topology_size), "write " TOPOLOGY) &&
		vb_set_variable(vb_settings[VB_SET_TOPOLOGY].variable, TOPOLOGY, true));
}

/* The machine's own lines would lead out of the cluster, or claim a host's name. */
static bool list_names(const struct vb_cluster *cluster)
{
	FILE *file = fopen(NAMES, "we");

	if (!file)
		return did(-1, "write " NAMES);
	fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost\n", file);
	for (uint32_t host = 0; host < cluster->host_count; host++) {
		const char *name = cluster->hosts[host].name;

		for (uint32_t rail = 0; rail < cluster->rail_count; rail++)
			fprintf(file, "%s %s %s-" VB_RAIL_INTERFACE "\n",
				inet_ntoa(vb_cluster_address(host, rail)), rail ? "" : name, name,
				rail);
	}
	return did(fclose(file), "write " NAMES) &&
	       did(mount(NAMES, "/etc/hosts", NULL, MS_BIND, NULL), "cover /etc/hosts");
}

/* Brings back a folder that a newer mount has covered, and closes it. */
static int uncover(int fd, const char *path)
{
	char covered[SHORT_PATH];
	int result;

	snprintf(covered, sizeof(covered), "/proc/self/fd/%d", fd);
	result = mount(covered, path, NULL, MS_BIND | MS_REC, NULL);
	vb_close(&fd);
	return result;
}

static bool mount_own_folders(void)
{
	int shared = open(VB_CLUSTER_FOLDER, O_PATH | O_CLOEXEC);
	int cgroups = open(CGROUPS, O_PATH | O_CLOEXEC);
	bool done = renew_shared_memory() &&
		    did(uncover(shared, VB_CLUSTER_FOLDER), "share " VB_CLUSTER_FOLDER) &&
		    did(mount("sysfs", "/sys", "sysfs",
			      MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL),
			"mount /sys");

	if (done)
		uncover(cgroups, CGROUPS);
	return done && did(vb_mirror_make_room(), "make room in /sys");
}

/* Libraries take processes with one boot ID for neighbours, whatever else differs. */
static bool give_boot_id(uint32_t host)
{
	FILE *source = fopen("/proc/sys/kernel/random/uuid", "re");
	char id[SHORT_PATH], path[SHORT_PATH];
	size_t length = source ? fread(id, 1, sizeof(id), source) : 0;

	if (source)
		fclose(source);
	snprintf(path, sizeof(path), VB_CLUSTER_FOLDER "/boot_id.%u", host);
	return did(length ? write_file(path, id, length) : -1, "make a boot ID") &&
	       did(mount(path, BOOT_ID, NULL, MS_BIND, NULL), "cover " BOOT_ID);
}

static bool add_host(struct vb_site *site, uint32_t number)
{
	struct vb_host *host = &site->cluster->hosts[number];

	for (enum vb_namespace kind = 0; kind < VB_NAMESPACE_COUNT; kind++)
		if (!did(unshare(kinds[kind].flag), "make a host's namespaces") ||
		    !open_own(kind, &host->namespaces[kind]))
			return false;
	host->network = vb_namespace_at(kinds[VB_NAMESPACE_NET].path);
	return did(sethostname(host->name, strlen(host->name)), "name a host") &&
	       give_boot_id(number) && mount_own_folders() &&
	       did_on_network(vb_network_add_host(site, number), "connect a host") &&
	       did(setns(site->switch_mounts, CLONE_NEWNS), "leave a host");
}

bool vb_site_build(struct vb_site *site)
{
	bool done = leave_machine() &&
		    did(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "keep mounts private") &&
		    open_own(VB_NAMESPACE_NET, &site->switch_network) &&
		    open_own(VB_NAMESPACE_MOUNT, &site->switch_mounts) && renew_shared_memory() &&
		    publish(site) && list_names(site->cluster) &&
		    did_on_network(vb_network_add_switch(site), "make a switch");
	const struct vb_cluster *cluster = site->cluster;

	for (uint32_t host = 0; done && host < cluster->host_count; host++)
		done = add_host(site, host);
	for (uint32_t i = 0; done && i < cluster->host_count * cluster->rail_count; i++)
		done = did_on_network(vb_network_await_carrier(site, i / cluster->rail_count,
							       i % cluster->rail_count, true),
				      "bring a link up");
	return done && did(setns(site->switch_network, CLONE_NEWNET), "leave a host") &&
	       did(unshare(CLONE_NEWUTS), "leave a host");
}

int vb_host_enter_one(const struct vb_cluster *cluster, uint32_t host, enum vb_namespace kind)
{
	char path[SHORT_PATH];
	int fd, err;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", cluster->keeper,
		 cluster->hosts[host].namespaces[kind]);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	err = fd < 0 || setns(fd, kinds[kind].flag) ? -errno : 0;
	vb_close(&fd);
	return err;
}

bool vb_host_enter(const struct vb_cluster *cluster, uint32_t host, const char *directory)
{
	const char *name = cluster->hosts[host].name;

	/* A thread, such as a sanitizer's, that shares our root would bar the mount namespace. */
	unshare(CLONE_FS);
	for (enum vb_namespace kind = 0; kind < VB_NAMESPACE_COUNT; kind++) {
		int err = vb_host_enter_one(cluster, host, kind);

		if (err)
			return vb_complain(false, "cannot go to %s: %s", name, strerror(-err));
	}
	if (chdir(directory))
		return vb_complain(false, "%s cannot use the folder %s: %s", name, directory,
				   strerror(errno));
	return vb_set_variable("HOSTNAME", name, true) &&
	       (!vb_setting_has_device(VB_DEVICE_IB) ||
		vb_set_variable(vb_settings[VB_SET_NODE].variable, name, true));
}
