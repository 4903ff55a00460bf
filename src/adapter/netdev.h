/* The network interface that a port is on, and this process's share of UDP port 4791 there. */
#ifndef VB_ADAPTER_NETDEV_H
#define VB_ADAPTER_NETDEV_H

#include "adapter/parts.h"

struct vb_netdev {
	char name[IF_NAMESIZE]; /* empty without --netdev */
	uint32_t index;
	uint32_t mtu;
	struct vb_ib_port *port;
	struct vb_udp *ipv4, *ipv6;
	int fd_store[2]; /* see hub/port.h */
	bool warned_of_icrc;
	struct vb_fabric_service service;
	struct vb_hub_call renewal;
};

/* Whether its link is up: 1, 0, or a shortage. */
int vb_netdev_has_carrier(const struct vb_netdev *netdev);

/* Finds the interface of this name, unless that is "". Both log the cause of a failure. */
int vb_netdev_choose(struct vb_netdev *netdev, const char *name);
int vb_netdev_open(struct vb_netdev *netdev, struct vb_ib_port *port);
void vb_netdev_drain(const struct vb_netdev *netdev);

int vb_netdev_link(const struct vb_netdev *netdev, const uint8_t dgid[VB_GID_LEN],
		   struct vb_link **link);
/* A socket whose membership brings the group's packets to the port. -ENETUNREACH if it has none. */
int vb_netdev_open_group(const struct vb_netdev *netdev, const uint8_t mgid[VB_GID_LEN]);

#endif
