/* Management datagrams on their way, and the agents in each node that answer them. */
#ifndef VB_SUBNET_AGENT_H
#define VB_SUBNET_AGENT_H

#include "subnet/model.h"

/* A datagram that has arrived. An agent turns `mad` into its response. */
struct vb_arrival {
	struct vb_subnet_port *entry; /* the port it came in by */
	struct vb_subnet_port *port;  /* the end port that took it */
	struct vb_mad_addr from;
	struct vb_mad_header header;
	uint8_t *mad;
	struct vb_subnet_port *retrain; /* a link to take down once the response has left */
};

void vb_packets_carry(struct vb_subnet *subnet);
void vb_packets_discard(struct vb_subnet *subnet);

#define VB_AGENT_SILENT (-1)
#define VB_AGENT_NOT_MINE (-2) /* it is for the software on that port */

/* The subnet management and performance agents. They return a MAD status, or one of the above. */
int vb_agent_serve_smp(struct vb_arrival *smp);
int vb_agent_serve_performance(struct vb_arrival *request);

/* One attribute's Get or Set, as asked by a vb_arrival. */
struct vb_access {
	struct vb_subnet_port *entry;
	struct vb_subnet_node *node;
	uint32_t modifier;
	const uint8_t *wanted; /* NULL for a Get */
	uint8_t *answer;       /* VB_SMP_DATA_LEN zeros */
	struct vb_subnet_port *retrain;
};

/* The port that a modifier names, or NULL. On an adapter, 0 is the one that was asked. */
struct vb_subnet_port *vb_named_port(struct vb_subnet_port *entry, uint32_t number);

/* Each returns a MAD status. */
int vb_access_port_info(struct vb_access *access);
int vb_access_mellanox_port_info(struct vb_access *access);
int vb_access_guids(struct vb_access *access);
int vb_access_pkeys(struct vb_access *access);
int vb_access_sl_to_vl(struct vb_access *access);
int vb_access_arbitration(struct vb_access *access);
int vb_access_linear_table(struct vb_access *access);
int vb_access_multicast_table(struct vb_access *access);

void vb_node_info_encode(struct vb_subnet_port *entry, uint8_t info[VB_NODE_INFO_LEN]);
void vb_node_description_encode(const struct vb_subnet_node *node, uint8_t text[VB_SMP_DATA_LEN]);
void vb_port_advertise_manager(struct vb_subnet_port *port, bool running);

/* A trap goes to the port's manager, and is repeated for a while unless it is repressed. */
void vb_trap_link_change(struct vb_subnet_node *node);
void vb_trap_capabilities(struct vb_subnet_port *port);
void vb_trap_bad_mkey(const struct vb_arrival *smp);
void vb_trap_repress(struct vb_subnet_port *port, uint64_t tid);
void vb_traps_discard(struct vb_subnet *subnet);

#endif
