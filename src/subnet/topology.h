/* What is plugged into what: ibnetdiscover's output, or ibsim's shorter form of it. */
#ifndef VB_SUBNET_TOPOLOGY_H
#define VB_SUBNET_TOPOLOGY_H

#include "wire/smp.h"

#include <stdbool.h>
#include <stddef.h>

#define VB_TOPOLOGY_MAX_BYTES (64u << 20)
#define VB_TOPOLOGY_MAX_SWITCHES 8192
/* Switches times the cables between them, which is what routing costs. */
#define VB_TOPOLOGY_MAX_ROUTING 300000000u
#define VB_TOPOLOGY_MAX_PORTS (1u << 20)
#define VB_TOPOLOGY_NAME_LEN 64
#define VB_TOPOLOGY_VENDOR_ID 0x027662 /* locally administered, so no maker's */

struct vb_topology_node;

struct vb_topology_port {
	struct vb_topology_node *node;
	struct vb_topology_port *peer; /* NULL without a cable */
	uint64_t guid;
	uint32_t line;	/* that describes its cable */
	uint16_t lid;	/* as dumped, or 0 */
	uint16_t speed; /* enum vb_link_speed */
	uint8_t lmc;
	uint8_t number;
	uint8_t width;	/* enum vb_link_width */
	bool unplugged; /* its cable starts out pulled */
};

struct vb_topology_node {
	uint64_t guid;
	uint64_t system_guid;
	uint32_t index;
	uint32_t line;
	uint32_t vendor_id;
	uint16_t device_id;
	uint8_t type; /* enum vb_node_type */
	uint8_t port_count;
	bool enhanced_port0;
	char id[VB_TOPOLOGY_NAME_LEN + 1];
	char description[VB_TOPOLOGY_NAME_LEN + 1];
	struct vb_topology_port ports[]; /* by number; only a switch uses port 0 */
};

struct vb_topology {
	struct vb_topology_node **nodes; /* in the file's order */
	uint32_t node_count;
	uint64_t origin_guid; /* of the port that the dump was made from, or 0 */
};

struct vb_topology_error {
	int32_t status; /* a negative errno */
	uint32_t line;	/* 0 if no one line is at fault */
	char cause[256];
};

/* One switch and one adapter. */
extern const char vb_default_topology[];

/* Fails with -EINVAL or -ENOMEM, and then fills in `error` and leaves nothing to free. */
int vb_topology_parse(struct vb_topology *topology, const void *file, size_t len,
		      struct vb_topology_error *error);
/* The default one, and a further adapter of its host, unplugged, at each free port. */
int vb_topology_with_spares(struct vb_topology *topology, struct vb_topology_error *error);
void vb_topology_free(struct vb_topology *topology);

/* Equal for files that describe the same hardware, whatever their order, layout and LIDs. */
uint64_t vb_topology_digest(const struct vb_topology *topology);

/* Finds a node by description, its first word, identifier, node GUID or port GUID. */
const struct vb_topology_node *vb_topology_find_node(const struct vb_topology *topology,
						     const char *name,
						     struct vb_topology_error *error);

/* The cabled port of an adapter that has this GUID, or NULL. */
const struct vb_topology_port *vb_topology_find_port(const struct vb_topology *topology,
						     uint64_t guid);

/*
 * The port that a program on adapter or host `name` uses. An empty name means the dump's origin, or
 * else the first adapter of a host.
 */
const struct vb_topology_port *vb_topology_find_host(const struct vb_topology *topology,
						     const char *name,
						     struct vb_topology_error *error);

/*
 * The port of the `index`th other adapter, counted from 1, on the host that has `first`. A host's
 * adapters share the first word of their descriptions, and are in the order of those.
 */
const struct vb_topology_port *vb_topology_find_sibling(const struct vb_topology *topology,
							const struct vb_topology_port *first,
							unsigned int index,
							struct vb_topology_error *error);

/* Itself included. */
uint16_t vb_topology_count_siblings(const struct vb_topology *topology,
				    const struct vb_topology_node *node);

bool vb_topology_is_on_host(const struct vb_topology_node *node, const char *host);

/* Whether it is a host's adapter. */
bool vb_topology_is_hosts(const struct vb_topology_node *node);

/* Whether the port has a GUID and a LID of its own. */
static inline bool vb_topology_is_end_port(const struct vb_topology_port *port)
{
	return (port->node->type == VB_NODE_SWITCH) == (port->number == 0);
}

/* Fills in `error` and returns -EINVAL. */
__attribute__((format(printf, 3, 4))) int vb_topology_fail(struct vb_topology_error *error,
							   uint32_t line, const char *format, ...);
/* The same, with -ENOMEM. */
int vb_topology_out_of_memory(struct vb_topology_error *error);

#endif
