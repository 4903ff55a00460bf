#include "subnet/topology.h"

#include "base/alloc.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char vb_default_topology[] = "Switch 8 \"switch1\"\n"
				   "[1] \"host1\"[1]\n"
				   "Ca 1 \"host1\"\n";

#define SPARE(port, index)                                                                         \
	"Ca 1 \"spare" #index "\" # \"host1 vb_ib" #index "\"\n[1] \"switch1\"[" #port "]\n"

int vb_topology_with_spares(struct vb_topology *topology, struct vb_topology_error *error)
{
	static const char spares[] =
		SPARE(2, 1) SPARE(3, 2) SPARE(4, 3) SPARE(5, 4) SPARE(6, 5) SPARE(7, 6) SPARE(8, 7);
	char text[sizeof(vb_default_topology) + sizeof(spares)];
	int len = snprintf(text, sizeof(text), "%s%s", vb_default_topology, spares);
	int err = vb_topology_parse(topology, text, (size_t)len, error);

	for (uint32_t i = 2; !err && i < topology->node_count; i++) {
		struct vb_topology_port *port = &topology->nodes[i]->ports[1];

		port->unplugged = port->peer->unplugged = true;
		port->lid = (uint16_t)(i + 1); /* in whatever order they are plugged in */
	}
	return err;
}

int vb_topology_fail(struct vb_topology_error *error, uint32_t line, const char *format, ...)
{
	va_list arguments;

	error->status = -EINVAL;
	error->line = line;
	va_start(arguments, format);
	(void)vsnprintf(error->cause, sizeof(error->cause), format, arguments);
	va_end(arguments);
	return -EINVAL;
}

int vb_topology_out_of_memory(struct vb_topology_error *error)
{
	vb_topology_fail(error, 0, "there is not enough memory for the subnet");
	return error->status = -ENOMEM;
}

void vb_topology_free(struct vb_topology *topology)
{
	for (uint32_t i = 0; i < topology->node_count; i++)
		vb_free(topology->nodes[i]);
	vb_free(topology->nodes);
	*topology = (struct vb_topology){ 0 };
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
	digest = (digest ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return digest ^ digest >> 29;
}

static uint64_t node_digest(const struct vb_topology_node *node)
{
	uint64_t digest = mix(mix(1, node->guid), node->type << 8 | node->port_count);

	for (const char *c = node->description; *c; c++)
		digest = mix(digest, (uint8_t)*c);
	for (unsigned i = 1; i <= node->port_count; i++) {
		const struct vb_topology_port *port = &node->ports[i];

		if (!port->peer)
			continue;
		digest = mix(mix(digest, port->guid), port->peer->node->guid);
		digest = mix(mix(digest, i << 16 | port->peer->number << 8 | port->width),
			     port->speed);
	}
	return digest;
}

uint64_t vb_topology_digest(const struct vb_topology *topology)
{
	uint64_t digest = 0;

	for (uint32_t i = 0; i < topology->node_count; i++)
		digest += node_digest(topology->nodes[i]);
	return digest;
}

/* Takes 0x2c903000a0001, 0002c903000a0001 and 0002:c903:000a:0001. Returns 0 for other names. */
static uint64_t name_as_guid(const char *name)
{
	char digits[sizeof("0x0123456789abcdef")];
	size_t len = 0;
	char *end;

	for (; *name; name++) {
		if (len == sizeof(digits) - 1)
			return 0;
		if (*name != ':')
			digits[len++] = *name;
	}
	digits[len] = '\0';
	uint64_t guid = strtoull(digits, &end, 16);
	return *end ? 0 : guid;
}

static const struct vb_topology_port *port_with_guid(const struct vb_topology_node *node,
						     uint64_t guid)
{
	for (unsigned i = 0; guid && i <= node->port_count; i++)
		if (node->ports[i].guid == guid && (node->ports[i].peer || i == 0))
			return &node->ports[i];
	return NULL;
}

enum likeness {
	UNLIKE,
	SAME_FIRST_WORD,
	SAME_GUID,
	SAME_NAME
};

static enum likeness compare(const struct vb_topology_node *node, const char *name, uint64_t guid)
{
	size_t len = strlen(name);

	if (!strcmp(node->description, name) || !strcmp(node->id, name))
		return SAME_NAME;
	if (node->guid == guid || port_with_guid(node, guid))
		return SAME_GUID;
	/* Linux describes an adapter as "hostname mlx5_0". */
	if (!strncmp(node->description, name, len) && node->description[len] == ' ')
		return SAME_FIRST_WORD;
	return UNLIKE;
}

static void report_unknown(const struct vb_topology *topology, const char *name,
			   struct vb_topology_error *error)
{
	unsigned listed = 0;

	vb_topology_fail(error, 0,
			 "no node has the description or GUID \"%.64s\"; the adapters are", name);
	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct vb_topology_node *node = topology->nodes[i];
		size_t len = strlen(error->cause);
		size_t room = sizeof(error->cause) - len;

		if (node->type != VB_NODE_ADAPTER)
			continue;
		if (room < strlen(node->description) + sizeof(", \"\" ...")) {
			(void)snprintf(error->cause + len, room, " ...");
			return;
		}
		(void)snprintf(error->cause + len, room, "%s \"%s\"", listed++ ? "," : "",
			       node->description);
	}
}

const struct vb_topology_node *vb_topology_find_node(const struct vb_topology *topology,
						     const char *name,
						     struct vb_topology_error *error)
{
	const struct vb_topology_node *found = NULL;
	const struct vb_topology_node *rival = NULL;
	uint64_t guid = name_as_guid(name);
	enum likeness best = UNLIKE;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		enum likeness likeness = compare(topology->nodes[i], name, guid);

		if (likeness > best) {
			best = likeness;
			found = topology->nodes[i];
			rival = NULL;
		} else if (likeness == best && found) {
			rival = topology->nodes[i];
		}
	}
	if (!found)
		report_unknown(topology, name, error);
	if (!rival)
		return found;
	vb_topology_fail(error, 0,
			 "\"%.64s\" names several nodes; give a GUID, such as 0x%016" PRIx64
			 " or 0x%016" PRIx64,
			 name, found->guid, rival->guid);
	return NULL;
}

static const struct vb_topology_port *first_cabled_port(const struct vb_topology_node *node)
{
	for (unsigned i = 1; i <= node->port_count; i++)
		if (node->ports[i].peer)
			return &node->ports[i];
	return &node->ports[1];
}

const struct vb_topology_port *vb_topology_find_port(const struct vb_topology *topology,
						     uint64_t guid)
{
	const struct vb_topology_port *port = NULL;

	for (uint32_t i = 0; !port && i < topology->node_count; i++)
		if (topology->nodes[i]->type == VB_NODE_ADAPTER)
			port = port_with_guid(topology->nodes[i], guid);
	return port;
}

/* A switch that can do SHARP's reductions has an adapter of its own for them. */
static bool is_part_of_switch(const struct vb_topology_node *node)
{
	return strstr(node->description, "Aggregation Node");
}

bool vb_topology_is_hosts(const struct vb_topology_node *node)
{
	return node->type == VB_NODE_ADAPTER && !is_part_of_switch(node);
}

static const struct vb_topology_port *default_host(const struct vb_topology *topology)
{
	const struct vb_topology_port *port =
		vb_topology_find_port(topology, topology->origin_guid);

	if (port)
		return port;
	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct vb_topology_node *node = topology->nodes[i];

		if (node->type == VB_NODE_ADAPTER &&
		    (!port || (is_part_of_switch(port->node) && !is_part_of_switch(node))))
			port = first_cabled_port(node);
	}
	return port;
}

static bool has_first_word(const struct vb_topology_node *node, const char *text)
{
	size_t len = strcspn(text, " ");

	return node->type == VB_NODE_ADAPTER && strcspn(node->description, " ") == len &&
	       !strncmp(node->description, text, len);
}

bool vb_topology_is_on_host(const struct vb_topology_node *node, const char *host)
{
	return *host && !strchr(host, ' ') && has_first_word(node, host);
}

static int compare_adapters(const struct vb_topology_node *a, const struct vb_topology_node *b)
{
	int order = strverscmp(a->description, b->description);

	return order ? order : (a->index > b->index) - (a->index < b->index);
}

/* Of the host whose name `text` begins with. NULL gives the first. */
static const struct vb_topology_node *next_adapter(const struct vb_topology *topology,
						   const char *text,
						   const struct vb_topology_node *after)
{
	const struct vb_topology_node *next = NULL;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct vb_topology_node *node = topology->nodes[i];

		if (has_first_word(node, text) && (!after || compare_adapters(node, after) > 0) &&
		    (!next || compare_adapters(node, next) < 0))
			next = node;
	}
	return next;
}

/* Adapters with the very same description are on hosts that have yet to get their names. */
static const struct vb_topology_node *first_of_host(const struct vb_topology *topology,
						    const char *name)
{
	const struct vb_topology_node *first =
		strchr(name, ' ') ? NULL : next_adapter(topology, name, NULL);
	const struct vb_topology_node *second = first ? next_adapter(topology, name, first) : NULL;

	return second && strcmp(first->description, second->description) != 0 ? first : NULL;
}

const struct vb_topology_port *vb_topology_find_host(const struct vb_topology *topology,
						     const char *name,
						     struct vb_topology_error *error)
{
	if (!*name)
		return default_host(topology);

	const struct vb_topology_node *node = vb_topology_find_node(topology, name, error);

	if (!node)
		node = first_of_host(topology, name);
	if (!node)
		return NULL;
	if (node->type != VB_NODE_ADAPTER) {
		vb_topology_fail(error, 0, "\"%.64s\" is a %s, and programs run only on adapters",
				 name, node->type == VB_NODE_SWITCH ? "switch" : "router");
		return NULL;
	}
	const struct vb_topology_port *port = port_with_guid(node, name_as_guid(name));

	return port ? port : first_cabled_port(node);
}

const struct vb_topology_port *vb_topology_find_sibling(const struct vb_topology *topology,
							const struct vb_topology_port *first,
							unsigned int index,
							struct vb_topology_error *error)
{
	const char *host = first->node->description;
	size_t len = strcspn(host, " ");
	unsigned int count = 1;

	for (const struct vb_topology_node *node = NULL;
	     (node = next_adapter(topology, host, node));)
		if (node != first->node && count++ == index)
			return first_cabled_port(node);
	vb_topology_fail(
		error, 0,
		"vb_ib%u needs another adapter whose description starts with \"%.*s\", and "
		"the topology has only %u",
		index, (int)len, host, count);
	return NULL;
}

uint16_t vb_topology_count_siblings(const struct vb_topology *topology,
				    const struct vb_topology_node *node)
{
	uint16_t count = 0;

	for (uint32_t i = 0; i < topology->node_count; i++)
		count += has_first_word(topology->nodes[i], node->description);
	return count;
}
