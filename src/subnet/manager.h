/*
 * The built-in subnet manager and its administrator. It writes the nodes' tables directly, which
 * is what makes a large subnet active at once; everything else reaches it by real datagrams. It
 * runs on the first switch of each connected part of the subnet, as embedded managers would.
 */
#ifndef VB_SUBNET_MANAGER_H
#define VB_SUBNET_MANAGER_H

#include "subnet/model.h"
#include "wire/mcmember.h"

struct vb_membership {
	struct vb_list link;
	struct vb_subnet_port *port;
	uint8_t join_state;
	bool by_proxy; /* another port joined for it */
};

struct vb_group {
	struct vb_mcmember record; /* without a port and its join state */
	struct vb_list members;
	uint32_t founder; /* a vb_asker() */
	bool permanent;
};

struct vb_manager {
	struct vb_subnet *subnet;
	struct vb_work sweep;
	struct vb_timer retry; /* of a sweep that lacked memory */
	uint32_t activity;
	uint16_t top_lid;
	struct vb_mad_port mad_port;
	struct vb_mad_agent administrator;
	struct vb_list turns; /* requests for tables */
	struct vb_timer rest; /* before the next of those */
	uint32_t proxy_joins;
	struct vb_group *groups[VB_SUBNET_MULTICAST_LIDS]; /* by MLID */
	struct vb_subnet_port *by_lid[VB_LID_MULTICAST];
};

int vb_manager_start(struct vb_subnet *subnet);
/* These two do nothing unless it runs. Stopping leaves LIDs and routes as they are. */
void vb_manager_stop(struct vb_subnet *subnet);
void vb_manager_wake(struct vb_subnet *subnet);

/* These two return 0 or -ENOMEM. The first fills every linear table with shortest paths. */
int vb_route_unicast(struct vb_manager *manager);
/* Lays a tree between the members of the group at `index`, or takes it away if there is none. */
int vb_route_multicast(struct vb_manager *manager, size_t index);

int vb_admin_start(struct vb_manager *manager);
void vb_admin_stop(struct vb_manager *manager);
void vb_admin_receive(struct vb_manager *manager, const struct vb_mad_addr *from,
		      const uint8_t mad[VB_MAD_LEN]);

#endif
