/* What the hosts are called: host1 to hostN, or as an InfiniBand topology has it. */
#include <stdlib.h>
#include <string.h>

#include "adapter/own_topology.h"
#include "base/settings.h"
#include "base/storage.h"
#include "base/sys.h"
#include "cli/hosts/hosts.h"
#include "subnet/topology.h"

#define SWITCH_PORTS 254
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static int number_of(const struct vb_cluster *cluster, const char *name)
{
	for (uint32_t host = 0; host < cluster->host_count; host++)
		if (vb_word_is(cluster->hosts[host].name, name))
			return (int)host;
	return -1;
}

int vb_host_find(const struct vb_cluster *cluster, const char *name)
{
	struct vb_text names = { 0 };
	int host = number_of(cluster, name);

	if (host >= 0)
		return host;
	for (uint32_t i = 0; i < cluster->host_count; i++)
		vb_text_add(&names, "%s %s", i ? "," : "", cluster->hosts[i].name);
	return vb_complain(-1, "there is no host '%s': the hosts are%s", name, names.chars);
}

/* A byte past the limit is enough for the parser to refuse it. */
static bool read_topology(struct vb_site *site, const char *path)
{
	site->topology = vb_read_file(path, VB_TOPOLOGY_MAX_BYTES + 1, &site->topology_size);
	return site->topology ||
	       vb_complain(false, "cannot read the topology %s: %s", path, strerror(errno));
}

static bool make_up_topology(struct vb_site *site, uint32_t ports_a_host)
{
	uint32_t ports = site->cluster->host_count * ports_a_host;
	char path[32];
	bool done;
	int file;

	if (ports > SWITCH_PORTS)
		return vb_complain(false,
				   "one switch has room for %d ports, not %u: give a --topology",
				   SWITCH_PORTS, ports);
	file = vb_memory_file("verbatim-topology", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	done = file >= 0 && !vb_own_topology_write(file, site->cluster->host_count)
		       ? read_topology(site, path)
		       : vb_complain(false, "cannot write the hosts' topology");
	vb_close(&file);
	return done;
}

/* An adapter's description begins with its host's name. */
static void take_name(struct vb_cluster *cluster, const struct vb_topology_node *node)
{
	char *name = cluster->hosts[cluster->host_count].name;
	size_t length = strcspn(node->description, " ");

	if (!vb_topology_is_hosts(node) || !length || length >= VB_HOST_NAME_SIZE ||
	    strspn(node->description, NAME_LETTERS) != length)
		return;
	snprintf(name, VB_HOST_NAME_SIZE, "%.*s", (int)length, node->description);
	cluster->host_count += number_of(cluster, name) < 0;
}

static bool take_names(struct vb_site *site, const char *path)
{
	struct vb_cluster *cluster = site->cluster;
	uint32_t wanted = cluster->host_count;
	struct vb_topology_error error;
	struct vb_topology topology;

	if (vb_topology_parse(&topology, site->topology, site->topology_size, &error))
		return error.line ? vb_complain(false, "%s: line %u: %s", path, error.line,
						error.cause)
				  : vb_complain(false, "%s: %s", path, error.cause);
	cluster->host_count = 0;
	for (uint32_t i = 0; i < topology.node_count && cluster->host_count < wanted; i++)
		take_name(cluster, topology.nodes[i]);
	vb_topology_free(&topology);
	return cluster->host_count == wanted ||
	       vb_complain(false, "%s has %u host%s, not %u", path, cluster->host_count,
			   vb_plural(cluster->host_count), wanted);
}

bool vb_site_name_hosts(struct vb_site *site)
{
	const char *path = vb_setting_text(VB_SET_TOPOLOGY);
	uint32_t adapters = vb_setting_device_count(VB_DEVICE_IB);

	if (adapters && *path)
		return read_topology(site, path) && take_names(site, path);
	for (uint32_t host = 0; host < site->cluster->host_count; host++)
		snprintf(site->cluster->hosts[host].name, VB_HOST_NAME_SIZE, "host%u", host + 1);
	return !adapters || make_up_topology(site, adapters);
}
