/* What the hosts are called: host1 to hostN, or as an InfiniBand topology has it. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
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

static bool make_up_topology(struct vb_site *site, uint32_t adapters)
{
	const struct vb_cluster *cluster = site->cluster;
	uint32_t ports = cluster->host_count * adapters;
	FILE *out;

	if (ports > SWITCH_PORTS)
		return vb_complain(false,
				   "one switch has room for %d adapters, not %u: give a --topology",
				   SWITCH_PORTS, ports);
	out = open_memstream(&site->topology, &site->topology_size);
	if (!out)
		return vb_complain(false, "out of memory");
	fprintf(out, "Switch %u \"switch\"\n", ports);
	for (uint32_t i = 0; i < ports; i++)
		fprintf(out, "\nHca 1 \"%s HCA-%u\"\n[1] \"switch\"[%u]\n",
			cluster->hosts[i / adapters].name, i % adapters + 1, i + 1);
	return !fclose(out) || vb_complain(false, "out of memory");
}

/* A byte past the limit is enough for the parser to refuse it. */
static bool read_topology(struct vb_site *site, const char *path)
{
	FILE *file = fopen(path, "re");
	bool done = false;

	site->topology = file ? malloc(VB_TOPOLOGY_MAX_BYTES + 1) : NULL;
	if (site->topology) {
		site->topology_size = fread(site->topology, 1, VB_TOPOLOGY_MAX_BYTES + 1, file);
		done = !ferror(file);
	}
	if (!done)
		vb_complain(0, "cannot read the topology %s: %s", path, strerror(errno));
	if (file)
		fclose(file);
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
	cluster->hosts[cluster->host_count].adapter = node->guid;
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
	return !adapters || (make_up_topology(site, adapters) && take_names(site, "the topology"));
}
