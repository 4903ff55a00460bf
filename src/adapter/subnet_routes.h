/*
 * Which destinations an InfiniBand port can reach. The hub is asked once about each, and from then
 * on tells of any change to its answer.
 */
#ifndef VB_ADAPTER_SUBNET_ROUTES_H
#define VB_ADAPTER_SUBNET_ROUTES_H

#include "adapter/adapter.h"
#include "subnet/protocol.h"

struct vb_subnet_routes {
	struct vb_adapter *adapter;
	struct vb_fabric_service service;
	struct vb_hash answers;
	struct vb_work changed;
};

/* After the service that attaches to a new hub's subnet has been added. */
void vb_subnet_routes_init(struct vb_subnet_routes *routes, struct vb_adapter *adapter);

/* 0 if packets get there, -EINPROGRESS while the hub is being asked, or why they do not. */
int vb_subnet_routes_check(struct vb_subnet_routes *routes, struct vb_subnet_reach destination);

#endif
