#include "hub/subnet_instance.h"

#include "base/alloc.h"
#include "base/loop.h"
#include "base/sys.h"
#include "base/timer.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define MAX_HOLDS 512 /* more would add nothing but descriptors */
#define KEEP_FOR (VB_SUBNET_KEEP_SECONDS * VB_SECOND)

struct hold {
	struct vb_list link;
	struct vb_watch watch;
};

struct vb_subnet_instance vb_hub_subnet = { .file_fd = -1 };

static void drop_if_unused(struct vb_timer *timer);

static struct {
	struct vb_list holds;
	unsigned hold_count;
	struct vb_timer keep_timer;
} lifetime = { .holds = VB_LIST_INIT(lifetime.holds), .keep_timer.expired = drop_if_unused };

static void clear(struct vb_subnet_instance *instance)
{
	if (instance->subnet)
		vb_subnet_destroy(instance->subnet);
	vb_topology_free(&instance->topology);
	if (instance->file_fd >= 0 && instance->file_len)
		munmap((void *)instance->file, instance->file_len);
	vb_close(&instance->file_fd);
	*instance = (struct vb_subnet_instance){ .file_fd = -1 };
}

static void drop_if_unused(struct vb_timer *timer)
{
	if (!vb_hub_subnet.users)
		clear(&vb_hub_subnet);
}

/* The seals keep the sender from changing the file, or cutting it short, under us. */
static int map_file(struct vb_subnet_instance *instance, int fd, struct vb_topology_error *error)
{
	const int needed = F_SEAL_WRITE | F_SEAL_SHRINK;
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || (seals & needed) != needed || fstat(fd, &status))
		return vb_topology_fail(error, 0, "the hub was not sent a sealed file");
	instance->file_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	instance->file = status.st_size ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE,
					       instance->file_fd, 0)
					: "";
	if (instance->file_fd < 0 || instance->file == MAP_FAILED) {
		int err = instance->file_fd < 0 ? -EMFILE : -ENOMEM;

		vb_topology_fail(error, 0, "the hub cannot keep the file: %s", strerror(-err));
		return error->status = err;
	}
	instance->file_len = (size_t)status.st_size;
	return 0;
}

static int parse(struct vb_subnet_instance *instance, struct vb_topology_error *error)
{
	int err = vb_topology_parse(&instance->topology, instance->file, instance->file_len, error);

	instance->digest = vb_topology_digest(&instance->topology);
	return err;
}

static int build(const struct vb_subnet_request *request, int file_fd,
		 const struct vb_subnet_ops *ops, struct vb_topology_error *error)
{
	struct vb_subnet_instance *instance = &vb_hub_subnet;

	if (request->must_exist)
		return vb_topology_fail(error, 0, "the file cannot be read");
	instance->file = vb_default_topology;
	instance->file_len = strlen(vb_default_topology);
	if (file_fd >= 0) {
		instance->file_len = 0;
		if (map_file(instance, file_fd, error))
			return -EINVAL;
	}
	if (parse(instance, error))
		return -EINVAL;
	instance->described_nodes = instance->topology.node_count;
	if (file_fd < 0) {
		vb_topology_free(&instance->topology);
		if (vb_topology_with_spares(&instance->topology, error))
			return -EINVAL;
	}
	instance->subnet = vb_subnet_create(&instance->topology, !request->unmanaged, ops, NULL);
	return instance->subnet ? 0 : vb_topology_out_of_memory(error);
}

/* Two dumps of one subnet may differ in their default host, whose GUID is then given. */
static int check_file(int file_fd, uint64_t *host_guid, struct vb_topology_error *error)
{
	struct vb_subnet_instance other = { .file = "", .file_fd = -1 };
	int err = map_file(&other, file_fd, error);

	if (!err && (other.file_len != vb_hub_subnet.file_len ||
		     memcmp(other.file, vb_hub_subnet.file, other.file_len) != 0)) {
		err = parse(&other, error);
		if (!err && other.digest != vb_hub_subnet.digest)
			err = vb_topology_fail(
				error, 0,
				"it conflicts with the different topology, of %u "
				"nodes, that this fabric already runs; leave out "
				"--topology to join that, or choose another --fabric",
				vb_hub_subnet.described_nodes);
		if (!err)
			*host_guid = vb_topology_find_host(&other.topology, "", error)->guid;
	}
	clear(&other);
	return err;
}

static int check(const struct vb_subnet_request *request, int file_fd, uint64_t *host_guid,
		 struct vb_topology_error *error)
{
	if (request->unmanaged && !request->rejoining &&
	    vb_subnet_is_self_managed(vb_hub_subnet.subnet))
		return vb_topology_fail(error, 0,
					"--sm none conflicts with the built-in manager that this "
					"fabric already runs; choose another --fabric");
	return file_fd < 0 ? 0 : check_file(file_fd, host_guid, error);
}

/* A run that brings a topology starts afresh, unless it comes to see a moved cable. */
static bool wants_kept_subnet(const struct vb_subnet_request *request, int file_fd)
{
	struct vb_topology_error ignored;
	uint64_t host_guid;

	if (file_fd < 0)
		return !request->unmanaged || !check(request, -1, &host_guid, &ignored);
	return vb_hub_subnet.recabled && !check(request, file_fd, &host_guid, &ignored);
}

static const struct vb_topology_port *find_host(const char *name, uint64_t default_guid,
						struct vb_topology_error *error)
{
	const struct vb_topology_port *topo =
		*name ? NULL : vb_topology_find_port(&vb_hub_subnet.topology, default_guid);

	if (!topo)
		topo = vb_topology_find_host(&vb_hub_subnet.topology, name, error);
	if (!topo && vb_hub_subnet.file_fd < 0)
		vb_topology_fail(error, 0,
				 "no adapter is called \"%.64s\": this fabric has no topology "
				 "loaded, and so only \"host1\"; " VB_SUBNET_LOAD_ADVICE,
				 name);
	return topo;
}

static const struct vb_topology_port *port_of(const struct vb_topology_node *node, unsigned number,
					      struct vb_topology_error *error)
{
	if (number <= node->port_count)
		return &node->ports[number];
	vb_topology_fail(error, 0, "\"%s\" has no port %u on this fabric, only %u",
			 node->description, number, node->port_count);
	return NULL;
}

/* Once only, so that `verbatim link` has the last word. */
static void plug_in_spare(const struct vb_topology_port *topo)
{
	if (!topo->unplugged || vb_hub_subnet.spares_in_use >> topo->node->index & 1)
		return;
	vb_hub_subnet.spares_in_use |= 1U << topo->node->index;
	vb_subnet_set_cable(vb_subnet_port(vb_hub_subnet.subnet, topo), true);
	vb_work_run(false); /* the manager's sweep */
}

const struct vb_topology_port *vb_hub_subnet_acquire(const struct vb_subnet_request *request,
						     int file_fd, const struct vb_subnet_ops *ops,
						     struct vb_topology_error *error)
{
	const struct vb_topology_port *topo = NULL;
	uint64_t host_guid = 0;

	vb_hub_subnet_reap();
	if (vb_hub_subnet.subnet && !vb_hub_subnet.users && !wants_kept_subnet(request, file_fd))
		clear(&vb_hub_subnet);
	vb_hub_subnet.users++;
	if (!(vb_hub_subnet.subnet ? check(request, file_fd, &host_guid, error)
				   : build(request, file_fd, ops, error)))
		topo = find_host(request->node, request->port_guid ? request->port_guid : host_guid,
				 error);
	if (topo && request->adapter && topo->guid != request->port_guid)
		topo = vb_topology_find_sibling(&vb_hub_subnet.topology, topo, request->adapter,
						error);
	if (topo && (request->port || vb_topology_is_on_host(topo->node, request->node)))
		topo = port_of(topo->node, VB_MAX(request->port, 1), error);
	if (!topo) {
		vb_hub_subnet_release();
		return NULL;
	}
	plug_in_spare(topo);
	vb_hub_subnet.keep |= request->keep;
	vb_hub_subnet.recabled = false;
	return topo;
}

void vb_hub_subnet_release(void)
{
	if (--vb_hub_subnet.users)
		return;
	if (vb_hub_subnet.keep)
		vb_timer_after(&lifetime.keep_timer, KEEP_FOR);
	else
		clear(&vb_hub_subnet);
}

void vb_hub_subnet_recabled(void)
{
	if (vb_hub_subnet.users)
		return;
	vb_hub_subnet.recabled = true;
	vb_timer_after(&lifetime.keep_timer, KEEP_FOR);
}

static void end_hold(struct hold *hold)
{
	vb_watch_close(&hold->watch);
	vb_list_remove(&hold->link);
	lifetime.hold_count--;
	vb_free(hold);
	vb_hub_subnet_release();
}

static bool has_ended(const struct hold *hold)
{
	return poll(&(struct pollfd){ .fd = hold->watch.fd, .events = POLLIN }, 1, 0) > 0;
}

static bool holder_ended(struct vb_watch *watch, uint32_t events)
{
	struct hold *hold = vb_container_of(watch, struct hold, watch);

	if (has_ended(hold))
		end_hold(hold);
	return true;
}

void vb_hub_subnet_hold(int pidfd)
{
	struct hold *hold =
		pidfd >= 0 && lifetime.hold_count < MAX_HOLDS ? vb_alloc(sizeof(*hold)) : NULL;

	if (hold) {
		hold->watch.ready = holder_ended;
		if (vb_watch_add(&hold->watch, pidfd, EPOLLIN, VB_WATCH_CONTROL) == 0) {
			vb_list_append(&lifetime.holds, &hold->link);
			lifetime.hold_count++;
			return;
		}
	}
	vb_free(hold);
	vb_close(&pidfd);
	vb_hub_subnet_release();
}

void vb_hub_subnet_reap(void)
{
	vb_list_for_each_safe(hold, &lifetime.holds, struct hold, link)
		if (has_ended(hold))
			end_hold(hold);
}

void vb_hub_subnet_stop(void)
{
	vb_list_for_each_safe(hold, &lifetime.holds, struct hold, link)
		end_hold(hold);
	vb_timer_cancel(&lifetime.keep_timer);
	drop_if_unused(NULL);
}
