/* Which addresses belong to the fabric, and which to other hosts. */
#ifndef VB_ADAPTER_REACH_H
#define VB_ADAPTER_REACH_H

#include "base/address.h"
#include "base/hash.h"
#include "fabric/fabric.h"

enum vb_reach {
	VB_REACH_NONE,	  /* another host, and there is no --netdev */
	VB_REACH_FABRIC,  /* this host, or a container that shares the fabric's folder */
	VB_REACH_NETWORK, /* by RoCEv2 on port 4791 */
};

struct vb_adapter;
struct vb_device;

struct vb_reach_cache {
	struct vb_fabric_service service;
	struct vb_hash answers;
	uint32_t newcomers; /* how often the hub has voided its denials */
};

void vb_reach_init(struct vb_adapter *adapter);

/*
 * An enum vb_reach; -EINPROGRESS while the hub is being asked; or another negative errno if it
 * lacks the means to find out. Tells the user about --netdev when the answer is VB_REACH_NONE.
 */
int vb_adapter_reach(struct vb_adapter *adapter, const uint8_t gid[VB_GID_LEN]);
/* The transport's `resolve`. */
int vb_adapter_resolve(struct vb_device *port, const uint8_t gid[VB_GID_LEN]);

#endif
