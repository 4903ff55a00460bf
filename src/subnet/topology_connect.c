/* The second pass over a topology: its cables, its defaults and its limits. */
#include "base/alloc.h"
#include "subnet/topology_parser.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_WIDTH VB_WIDTH_4X
#define DEFAULT_SPEED VB_SPEED_EDR

static int compare_id_with_node(const void *id, const void *node)
{
	return strcmp(id, (*(struct vb_topology_node *const *)node)->id);
}

static int compare_nodes(const void *left, const void *right)
{
	const struct vb_topology_node *a = *(struct vb_topology_node *const *)left;
	const struct vb_topology_node *b = *(struct vb_topology_node *const *)right;
	int order = strcmp(a->id, b->id);

	return order ? order : (int)a->line - (int)b->line;
}

/* Where the two ends of a cable disagree, the link runs at the lower setting. */
static uint16_t agree(uint16_t a, uint16_t b)
{
	return a && (!b || a < b) ? a : b;
}

static int check_free(const struct vb_topology_port *port, const struct vb_topology_port *wanted,
		      uint32_t line, struct vb_topology_error *error)
{
	if (!port->peer || port->peer == wanted)
		return 0;
	return vb_topology_fail(
		error, line, "port %u of \"%s\" is already cabled to port %u of \"%s\", on line %u",
		port->number, port->node->id, port->peer->number, port->peer->node->id, port->line);
}

static int plug(const struct vb_cable_end *end, struct vb_topology_node *remote,
		struct vb_topology_error *error)
{
	if (end->remote_number < 1 || end->remote_number > remote->port_count)
		return vb_topology_fail(error, end->line,
					"\"%s\" has no port %" PRIu64 ": its ports are 1 to %u",
					remote->id, end->remote_number, remote->port_count);
	struct vb_topology_port *near = end->port;
	struct vb_topology_port *far = &remote->ports[end->remote_number];

	if (near == far)
		return vb_topology_fail(error, end->line, "port %u of \"%s\" is cabled to itself",
					near->number, remote->id);
	if (check_free(near, far, end->line, error) || check_free(far, near, end->line, error))
		return -EINVAL;
	if (end->remote_guid && remote->type != VB_NODE_SWITCH) {
		if (far->guid && far->guid != end->remote_guid)
			return vb_topology_fail(error, end->line,
						"port %u of \"%s\" has GUID 0x%" PRIx64
						" here but 0x%" PRIx64 " on line %u",
						far->number, remote->id, end->remote_guid,
						far->guid, far->line);
		far->guid = end->remote_guid;
	}
	near->peer = far;
	far->peer = near;
	near->line = far->line = end->line;
	near->width = far->width = (uint8_t)agree(near->width, far->width);
	near->speed = far->speed = agree(near->speed, far->speed);
	return 0;
}

static int plug_all(struct vb_topology_node **by_id, size_t node_count,
		    const struct vb_cable_end *ends, size_t end_count,
		    struct vb_topology_error *error)
{
	const size_t size = sizeof(struct vb_topology_node *);

	qsort(by_id, node_count, size, compare_nodes);
	for (size_t i = 1; i < node_count; i++)
		if (!strcmp(by_id[i - 1]->id, by_id[i]->id))
			return vb_topology_fail(error, by_id[i]->line,
						"node \"%s\" is already defined on line %u",
						by_id[i]->id, by_id[i - 1]->line);
	for (const struct vb_cable_end *end = ends; end < ends + end_count; end++) {
		struct vb_topology_node **remote =
			bsearch(end->remote_id, by_id, node_count, size, compare_id_with_node);

		if (!remote)
			return vb_topology_fail(error, end->line,
						"node \"%.64s\" is not defined in the file",
						end->remote_id);
		if (plug(end, *remote, error))
			return -EINVAL;
	}
	return 0;
}

static void fill_in_defaults(struct vb_topology_node *node)
{
	for (unsigned i = 0; i <= node->port_count; i++) {
		struct vb_topology_port *port = &node->ports[i];

		if (!port->guid && vb_topology_is_end_port(port))
			port->guid = node->guid + i;
		if (!port->width)
			port->width = DEFAULT_WIDTH;
		if (!port->speed)
			port->speed = DEFAULT_SPEED;
	}
}

static bool needs_lid(const struct vb_topology_port *port)
{
	return vb_topology_is_end_port(port) && (port->peer || port->number == 0);
}

static bool joins_switches(const struct vb_topology_port *port)
{
	return port->node->type == VB_NODE_SWITCH && port->peer &&
	       port->peer->node->type == VB_NODE_SWITCH;
}

static int check_size(const struct vb_topology *topology, struct vb_topology_error *error)
{
	size_t of_type[VB_NODE_ROUTER + 1] = { 0 };
	size_t lids = 0, trunk_ends = 0;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct vb_topology_node *node = topology->nodes[i];

		of_type[node->type]++;
		for (unsigned number = 0; number <= node->port_count; number++) {
			lids += needs_lid(&node->ports[number]);
			trunk_ends += joins_switches(&node->ports[number]);
		}
		if (lids >= VB_LID_MULTICAST)
			return vb_topology_fail(error, node->line,
						"the fabric needs more than a subnet's %u LIDs",
						VB_LID_MULTICAST - 1);
		if (of_type[VB_NODE_SWITCH] > VB_TOPOLOGY_MAX_SWITCHES)
			return vb_topology_fail(error, node->line,
						"the fabric has more than %u switches",
						VB_TOPOLOGY_MAX_SWITCHES);
	}
	if ((uint64_t)of_type[VB_NODE_SWITCH] * (trunk_ends / 2) > VB_TOPOLOGY_MAX_ROUTING)
		return vb_topology_fail(
			error, 0,
			"%zu switches with %zu cables between them take too long to "
			"route: the product may be at most %u million",
			of_type[VB_NODE_SWITCH], trunk_ends / 2, VB_TOPOLOGY_MAX_ROUTING / 1000000);
	if (!of_type[VB_NODE_ADAPTER])
		return vb_topology_fail(error, 0, "the file has no adapter (no Ca or Hca line)");
	return 0;
}

struct guid_use {
	uint64_t guid;
	uint32_t line;
};

static int compare_uses(const void *left, const void *right)
{
	const struct guid_use *a = left;
	const struct guid_use *b = right;

	if (a->guid != b->guid)
		return a->guid < b->guid ? -1 : 1;
	return (int)a->line - (int)b->line;
}

static int check_unique(struct guid_use *uses, size_t count, const char *kind,
			struct vb_topology_error *error)
{
	qsort(uses, count, sizeof(*uses), compare_uses);
	for (size_t i = 1; i < count; i++)
		if (uses[i].guid == uses[i - 1].guid)
			return vb_topology_fail(error, uses[i].line,
						"%s GUID 0x%" PRIx64
						" is already used by the node on line %u",
						kind, uses[i].guid, uses[i - 1].line);
	return 0;
}

static int check_guids(const struct vb_topology *topology, struct vb_topology_error *error)
{
	struct guid_use *uses = vb_alloc_array(VB_LID_MULTICAST, sizeof(*uses));
	size_t count = 0;

	if (!uses)
		return vb_topology_out_of_memory(error);
	for (uint32_t i = 0; i < topology->node_count; i++)
		uses[i] = (struct guid_use){ topology->nodes[i]->guid, topology->nodes[i]->line };

	int err = check_unique(uses, topology->node_count, "node", error);

	for (uint32_t i = 0; !err && i < topology->node_count; i++) {
		const struct vb_topology_node *node = topology->nodes[i];

		for (unsigned number = 0; number <= node->port_count; number++)
			if (needs_lid(&node->ports[number]))
				uses[count++] =
					(struct guid_use){ node->ports[number].guid, node->line };
	}
	if (!err)
		err = check_unique(uses, count, "port", error);
	vb_free(uses);
	return err;
}

int vb_topology_connect(struct vb_topology *topology, const struct vb_cable_end *ends,
			size_t end_count, struct vb_topology_error *error)
{
	const size_t size = sizeof(struct vb_topology_node *);
	struct vb_topology_node **by_id = vb_alloc_array(topology->node_count + 1, size);

	if (!by_id)
		return vb_topology_out_of_memory(error);
	memcpy(by_id, topology->nodes, topology->node_count * size);

	int err = plug_all(by_id, topology->node_count, ends, end_count, error);

	vb_free(by_id);
	if (err)
		return err;
	for (uint32_t i = 0; i < topology->node_count; i++)
		fill_in_defaults(topology->nodes[i]);
	err = check_size(topology, error);
	return err ? err : check_guids(topology, error);
}
