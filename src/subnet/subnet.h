/*
 * An InfiniBand subnet: switches and adapters with their management agents, and a built-in subnet
 * manager and administrator. It does no I/O. Its owner sends management datagrams into it on behalf
 * of the software on an adapter, and is handed those that are for such software.
 *
 * Data does not pass through it. The owner asks whether a route exists, asks again after each
 * change, and reports how much went that way.
 */
#ifndef VB_SUBNET_SUBNET_H
#define VB_SUBNET_SUBNET_H

#include "mad/mad.h"
#include "subnet/topology.h"

#define VB_SUBNET_PKEYS 32

struct vb_subnet;
struct vb_subnet_port;

struct vb_subnet_ops {
	/* A datagram has arrived on QP `qpn` of an adapter, and none of our agents wants it. */
	void (*deliver)(void *owner, uint64_t port_guid, uint32_t qpn,
			const struct vb_mad_addr *from, const uint8_t mad[VB_MAD_LEN]);
	/* Ports or routes may have changed. Comes before any datagram that could tell of it. */
	void (*changed)(void *owner);
	/* Counters are about to be read, or routes to change: call vb_subnet_count() now. */
	void (*collect)(void *owner);
};

/* What the software on a port can see of it. */
struct vb_subnet_port_status {
	uint64_t guid;
	uint64_t gid_prefix;
	uint32_t capabilities;
	uint32_t reregistrations; /* how often a manager has asked its clients to register again */
	uint16_t capabilities2;
	uint16_t lid;
	uint16_t sm_lid;
	uint16_t speed;
	uint8_t lmc;
	uint8_t sm_sl;
	uint8_t state;
	uint8_t physical_state;
	uint8_t width;
	uint8_t mtu;
	uint8_t vl_cap;
	uint8_t subnet_timeout;
	uint8_t init_reply;
	uint8_t reserved[7];
	uint16_t pkeys[VB_SUBNET_PKEYS];
};

/* The topology must outlive the subnet. If `managed`, every cabled port is active on return. */
struct vb_subnet *vb_subnet_create(const struct vb_topology *topology, bool managed,
				   const struct vb_subnet_ops *ops, void *owner);
void vb_subnet_destroy(struct vb_subnet *subnet);

struct vb_subnet_port *vb_subnet_port(struct vb_subnet *subnet,
				      const struct vb_topology_port *topo);
const struct vb_topology_node *vb_subnet_node_of(const struct vb_subnet_port *port);
struct vb_subnet_port *vb_subnet_find_guid(struct vb_subnet *subnet, uint64_t guid);
void vb_subnet_port_status(const struct vb_subnet_port *port, struct vb_subnet_port_status *status);

/* Sends from QP `qpn`. The datagram travels from deferred work, and may be lost. */
void vb_subnet_send(struct vb_subnet_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		    const uint8_t mad[VB_MAD_LEN]);

/* Fails with -ENOLINK if the topology has no cable there. */
int vb_subnet_set_cable(struct vb_subnet_port *port, bool plugged);

/*
 * Says whether a subnet manager runs on the port; the built-in one then stands down for good.
 * Fails with -EBUSY if one runs there already.
 */
int vb_subnet_set_manager(struct vb_subnet_port *port, bool running);
bool vb_subnet_is_self_managed(const struct vb_subnet *subnet);

/* The port that takes data sent to a unicast LID with this P_Key, or NULL. */
struct vb_subnet_port *vb_subnet_destination(struct vb_subnet_port *from, uint16_t dlid,
					     uint16_t pkey);
/* Whether a route leads there, on which a port refuses this P_Key. */
bool vb_subnet_partitions_forbid(struct vb_subnet_port *from, uint16_t dlid, uint16_t pkey);
bool vb_subnet_multicast_reaches(struct vb_subnet_port *from, uint16_t mlid, uint16_t pkey,
				 const struct vb_subnet_port *to);

/* Counts data along its route. `bytes` leaves out routing headers and CRCs. */
void vb_subnet_count(struct vb_subnet_port *from, uint16_t dlid, uint64_t packets, uint64_t bytes);
/* Counts RDMA Reads from `dlid` that were copied directly: their requests, and their data. */
void vb_subnet_count_fetched(struct vb_subnet_port *to, uint16_t dlid, uint64_t packets,
			     uint64_t bytes);

#endif
