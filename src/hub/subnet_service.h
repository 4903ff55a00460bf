/* The InfiniBand subnet that a hub holds, as its other services see it. */
#ifndef VB_HUB_SUBNET_SERVICE_H
#define VB_HUB_SUBNET_SERVICE_H

#include "hub/hub.h"
#include "mad/mad.h"

/* 0, and false, for a member that is not on the subnet. */
uint64_t vb_hub_subnet_port_guid(const struct vb_hub_member *member);
bool vb_hub_subnet_port_gid(const struct vb_hub_member *member, uint8_t gid[16]);

/* Sends a datagram from a port. It travels later, so this never calls back. */
void vb_hub_subnet_send_from(uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *to,
			     const uint8_t mad[VB_MAD_LEN]);

#endif
