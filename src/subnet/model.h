/* The state of a subnet's nodes and ports, shared by the files of this folder. */
#ifndef VB_SUBNET_MODEL_H
#define VB_SUBNET_MODEL_H

#include "base/loop.h"
#include "subnet/subnet.h"

#define VB_SUBNET_GUIDS 8		/* of a port: one block */
#define VB_SUBNET_ARBITRATION_ENTRIES 8 /* of each priority */
#define VB_SUBNET_MULTICAST_LIDS 1024
#define VB_SUBNET_MTU 5	      /* 4096 bytes */
#define VB_SUBNET_LIFETIME 16 /* 4.096 us << 16 is 0.27 s */

/* The basic set repeats the extended one's first four, because each set is cleared on its own. */
enum vb_counter {
	VB_COUNTER_SENT_BYTES,
	VB_COUNTER_RECEIVED_BYTES,
	VB_COUNTER_SENT_PACKETS,
	VB_COUNTER_RECEIVED_PACKETS,
	VB_COUNTER_SENT_UNICAST,
	VB_COUNTER_RECEIVED_UNICAST,
	VB_COUNTER_SENT_MULTICAST,
	VB_COUNTER_RECEIVED_MULTICAST,
	VB_COUNTER_BASIC_SENT_BYTES,
	VB_COUNTER_BASIC_RECEIVED_BYTES,
	VB_COUNTER_BASIC_SENT_PACKETS,
	VB_COUNTER_BASIC_RECEIVED_PACKETS,
	VB_COUNTER_LINK_DOWNED,
	VB_COUNTER_RELAY_ERRORS,
	VB_COUNTER_DISCARDS,
	VB_COUNTER_COUNT
};

/* Attributes are kept in wire order, so that a Get is a copy. */
struct vb_subnet_port {
	struct vb_subnet_node *node;
	struct vb_subnet_port *peer; /* whether or not the link is up */
	const struct vb_topology_port *topo;
	struct vb_subnet_port *manager; /* where the built-in one that reaches this port runs */
	struct vb_hash_node by_guid;
	uint64_t lease_end; /* of its M_Key protection; 0 while the lease does not run */
	uint64_t flood;	    /* the last multicast flood that came in here */
	uint32_t reregistrations;
	uint16_t speed; /* enum vb_link_speed */
	uint8_t number;
	bool unplugged;
	bool runs_manager; /* a program's, not the built-in one */
	uint8_t info[VB_SMP_DATA_LEN];
	uint8_t pkeys[VB_SUBNET_PKEYS * 2];
	uint8_t guids[VB_SUBNET_GUIDS * 8];
	uint8_t arbitration[2][VB_SUBNET_ARBITRATION_ENTRIES * 2];
	uint64_t counters[VB_COUNTER_COUNT];
};

struct vb_subnet_node {
	struct vb_subnet *subnet;
	const struct vb_topology_node *topo;
	bool is_switch;
	uint8_t port_count;
	uint32_t linear_size;
	/* Each table is NULL until it is first written. */
	uint8_t *linear;
	uint8_t *sl_to_vl;   /* 8 bytes for each pair of ports */
	uint16_t *multicast; /* for each LID, vb_multicast_positions() masks of 16 ports */
	uint8_t switch_info[VB_SMP_DATA_LEN];
	struct vb_subnet_port ports[];
};

struct vb_subnet {
	const struct vb_subnet_ops *ops;
	void *owner;
	struct vb_subnet_node **nodes;
	uint32_t node_count;
	struct vb_hash ports_by_guid;
	struct vb_manager *manager; /* NULL unless the built-in one runs */
	struct vb_list packets;
	size_t packet_count;
	struct vb_list traps;
	uint64_t trap_count;
	struct vb_work work;
	bool changed; /* and the owner has not been told */
	struct {
		uint64_t number;
		const struct vb_subnet_port *from; /* NULL once the tables change */
		uint16_t mlid;
		uint16_t pkey;
	} flood;
};

static inline uint64_t vb_port_get(const struct vb_subnet_port *port, enum vb_port_info_field field)
{
	return vb_field_get(port->info, field);
}

static inline void vb_port_set(struct vb_subnet_port *port, enum vb_port_info_field field,
			       uint64_t value)
{
	vb_field_set(port->info, field, value);
}

static inline uint16_t vb_port_lid(const struct vb_subnet_port *port)
{
	return (uint16_t)vb_port_get(port, VB_PI_LID);
}

static inline unsigned vb_port_lid_count(const struct vb_subnet_port *port)
{
	return 1U << vb_port_get(port, VB_PI_LMC);
}

static inline bool vb_port_is_up(const struct vb_subnet_port *port)
{
	return vb_port_get(port, VB_PI_STATE) != VB_LINK_DOWN;
}

/* The port that holds this one's LID, GUID and M_Key: on a switch, port 0. */
static inline struct vb_subnet_port *vb_end_port(struct vb_subnet_port *port)
{
	return port->node->is_switch ? &port->node->ports[0] : port;
}

static inline unsigned vb_multicast_positions(const struct vb_subnet_node *node)
{
	return node->port_count / 16U + 1;
}

/* Call before changing anything that a route or a port's status depends on. */
void vb_subnet_will_change(struct vb_subnet *subnet);
/* Tells the owner of the changes so far. */
void vb_subnet_announce(struct vb_subnet *subnet);

/* These return false without memory. */
bool vb_node_grow_linear(struct vb_subnet_node *node, uint32_t size);
bool vb_node_make_multicast(struct vb_subnet_node *node);

/* Visits every port that exists; NULL gives the first. */
struct vb_subnet_port *vb_subnet_next_port(struct vb_subnet *subnet, struct vb_subnet_port *port);
void vb_port_gid(const struct vb_subnet_port *port, uint8_t gid[16]);

/* Takes the link down, then up into Init if both ends allow. */
void vb_link_retrain(struct vb_subnet_port *port);
/* Gives a port its state at power-on. Its peer need not have one yet. */
void vb_link_power_on(struct vb_subnet_port *port);

#endif
