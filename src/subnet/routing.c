/* The built-in manager's routes: shortest paths, spread over equal choices by destination LID. */
#include "base/alloc.h"
#include "subnet/forward.h"
#include "subnet/manager.h"

#include <string.h>

#define UNSEEN UINT16_MAX

/* The live links between switches, packed small: each search reads all of them. */
struct edge {
	uint16_t to;
	uint8_t exit;
};

struct vertex {
	struct vb_subnet_node *node;
	uint8_t *linear;     /* the node's, one cache miss nearer */
	uint32_t first_edge; /* its edges end where the next vertex's begin */
};

struct graph {
	size_t count;
	struct vertex *vertices;
	struct edge *edges;
	uint16_t *vertex_of; /* by node index */
	uint16_t *distance;
	uint16_t *queue;
};

/* The LIDs of one port, as seen from the switch that delivers them. */
struct target {
	uint16_t lid;
	uint8_t count;
	uint8_t exit;
};

static void free_graph(struct graph *graph)
{
	vb_free(graph->vertices);
	vb_free(graph->edges);
	vb_free(graph->vertex_of);
	vb_free(graph->distance);
	vb_free(graph->queue);
}

static void add_edges(struct graph *graph)
{
	uint32_t count = 0;

	for (size_t v = 0; v < graph->count; v++) {
		const struct vb_subnet_node *node = graph->vertices[v].node;

		for (unsigned i = 1; i <= node->port_count; i++) {
			const struct vb_subnet_port *exit = &node->ports[i];

			if (vb_port_is_up(exit) && exit->peer->node->is_switch)
				graph->edges[count++] = (struct edge){
					graph->vertex_of[exit->peer->node->topo->index], (uint8_t)i
				};
		}
		graph->vertices[v + 1].first_edge = count;
	}
}

static bool build_graph(struct graph *graph, const struct vb_subnet *subnet)
{
	size_t ports = 1;

	graph->vertices = vb_alloc_array(subnet->node_count + 1, sizeof(*graph->vertices));
	graph->vertex_of = vb_alloc_array(subnet->node_count, sizeof(uint16_t));
	graph->distance = vb_alloc_array(subnet->node_count, sizeof(uint16_t));
	graph->queue = vb_alloc_array(subnet->node_count + 1, sizeof(uint16_t));
	if (!graph->vertices || !graph->vertex_of || !graph->distance || !graph->queue)
		return false;
	for (uint32_t i = 0; i < subnet->node_count; i++) {
		if (!subnet->nodes[i]->is_switch)
			continue;
		graph->vertex_of[i] = (uint16_t)graph->count;
		graph->vertices[graph->count++].node = subnet->nodes[i];
		ports += subnet->nodes[i]->port_count;
	}
	graph->edges = vb_alloc_array(ports, sizeof(*graph->edges));
	if (graph->edges)
		add_edges(graph);
	return graph->edges != NULL;
}

static size_t list_targets(struct vb_subnet_node *node, struct target *targets)
{
	size_t count = 0;

	for (unsigned i = 0; i <= node->port_count; i++) {
		const struct vb_subnet_port *port = &node->ports[i];

		if (i != 0 && (!vb_port_is_up(port) || port->peer->node->is_switch))
			continue;
		if (i != 0)
			port = port->peer;
		if (vb_port_lid(port))
			targets[count++] =
				(struct target){ vb_port_lid(port),
						 (uint8_t)vb_port_lid_count(port), (uint8_t)i };
	}
	return count;
}

/*
 * Without exits, this is the switch that delivers. Otherwise targets take the exits in turn;
 * starting at `turn` keeps successive tiers from making the same choice and idling most links.
 */
static void fill_table(uint8_t *linear, const struct target *targets, size_t target_count,
		       const uint8_t *exits, size_t exit_count, size_t turn)
{
	turn = exit_count ? turn % exit_count : 0;
	for (const struct target *target = targets; target < targets + target_count; target++) {
		for (unsigned i = 0; i < target->count; i++) {
			linear[target->lid + i] = exit_count ? exits[turn] : target->exit;
			turn = turn + 1 < exit_count ? turn + 1 : 0;
		}
	}
}

/* One breadth-first search routes everything that hangs off one switch. */
static void route_toward(const struct graph *graph, uint16_t root)
{
	struct target targets[UINT8_MAX];
	size_t target_count = list_targets(graph->vertices[root].node, targets);
	uint16_t *distance = graph->distance;
	uint16_t *queue = graph->queue;
	size_t queued = 0;

	if (!target_count)
		return;
	memset(distance, 0xff, graph->count * sizeof(*distance));
	distance[root] = 0;
	queue[queued++] = root;
	for (size_t next = 0; next < queued; next++) {
		const struct vertex *vertex = &graph->vertices[queue[next]];
		const struct edge *end = graph->edges + vertex[1].first_edge;
		unsigned here = distance[queue[next]];
		uint8_t exits[UINT8_MAX];
		size_t exit_count = 0;

		__builtin_prefetch(vertex->linear + targets[0].lid, 1);
		/* Without branches: in an irregular fabric, they would take most of the time. */
		for (const struct edge *edge = graph->edges + vertex->first_edge; edge < end;
		     edge++) {
			unsigned there = distance[edge->to];

			exits[exit_count] = edge->exit;
			exit_count += there < here;
			queue[queued] = edge->to;
			queued += there == UNSEEN;
			distance[edge->to] = (uint16_t)VB_MIN(there, here + 1);
		}
		fill_table(vertex->linear, targets, target_count, exits, exit_count,
			   (size_t)root * here);
	}
}

int vb_route_unicast(struct vb_manager *manager)
{
	struct graph graph = { 0 };
	bool ready = build_graph(&graph, manager->subnet);

	for (size_t v = 0; ready && v < graph.count; v++)
		ready = vb_node_grow_linear(graph.vertices[v].node, manager->top_lid + 1U);
	for (size_t v = 0; ready && v < graph.count; v++) {
		struct vb_subnet_node *node = graph.vertices[v].node;

		graph.vertices[v].linear = memset(node->linear, VB_NO_ROUTE, node->linear_size);
		vb_field_set(node->switch_info, VB_SI_LINEAR_TOP, manager->top_lid);
	}
	for (size_t v = 0; ready && v < graph.count; v++)
		route_toward(&graph, (uint16_t)v);
	free_graph(&graph);
	return ready ? 0 : -ENOMEM;
}

static bool add_to_tree(struct vb_subnet_port *port, size_t index)
{
	struct vb_subnet_node *node = port->node;

	if (!node->is_switch)
		return true;
	if (!vb_node_make_multicast(node))
		return false;
	node->multicast[index * vb_multicast_positions(node) + port->number / 16] |=
		1U << port->number % 16;
	return true;
}

/* The routes from all members to one LID, their manager's, form a tree. */
int vb_route_multicast(struct vb_manager *manager, size_t index)
{
	struct vb_subnet *subnet = manager->subnet;
	struct vb_group *group = manager->groups[index];

	vb_subnet_will_change(subnet);
	for (uint32_t i = 0; i < subnet->node_count; i++) {
		struct vb_subnet_node *node = subnet->nodes[i];
		size_t positions = vb_multicast_positions(node);

		if (node->multicast)
			memset(node->multicast + index * positions, 0,
			       positions * sizeof(uint16_t));
	}
	if (!group)
		return 0;
	vb_list_for_each(member, &group->members, struct vb_membership, link) {
		struct vb_subnet_port *port = member->port;
		bool receives = member->join_state & (VB_JOIN_FULL | VB_JOIN_NON_MEMBER);
		struct vb_trail trail;

		if (!port->manager ||
		    !vb_trail_follow(&trail, port, vb_port_lid(port->manager), VB_UNPARTITIONED))
			continue;
		for (unsigned hop = 0; hop < trail.hops; hop++)
			if (!add_to_tree(trail.exits[hop], index) ||
			    ((hop > 0 || receives) && !add_to_tree(trail.exits[hop]->peer, index)))
				return -ENOMEM;
	}
	return 0;
}
