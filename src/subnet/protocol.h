/* What a process on vb_ib0 and the hub's subnet service say to each other. */
#ifndef VB_SUBNET_PROTOCOL_H
#define VB_SUBNET_PROTOCOL_H

#include "subnet/subnet.h"

#define VB_SUBNET_NAME_SIZE 72
#define VB_SUBNET_MAX_DESTINATIONS 65536 /* that one member has asked about */
#define VB_SUBNET_KEEP_SECONDS 5
#define VB_SUBNET_LOAD_ADVICE "give --topology FILE, which stays for 5 s after its last program"

/* Those up to MANAGER are calls. Those that name a node fail with a vb_topology_error as the reply.
 */
enum vb_subnet_message {
	/*
	 * Both send a vb_subnet_request, and a sealed memfd with the topology if `has_file`.
	 * HOLD may add a pidfd, and the subnet then lasts at least as long as that process. Its
	 * status is 1 if the subnet is the default one.
	 * ATTACH is answered with a vb_subnet_port_info, and memfds of a vb_subnet_shared and of
	 * the topology.
	 */
	VB_SUBNET_HOLD,
	VB_SUBNET_ATTACH,
	VB_SUBNET_CABLE,   /* vb_subnet_cable */
	VB_SUBNET_REACH,   /* vb_subnet_reach; -EHOSTUNREACH, or -EACCES for its P_Key */
	VB_SUBNET_MANAGER, /* one byte: whether this process is a subnet manager */
	VB_SUBNET_FORGET,  /* the member has dropped every answer to REACH */
	VB_SUBNET_CHANGED, /* from the hub: a vb_subnet_port_status */
	/* From the hub: an earlier vb_subnet_reach, whose answer is now the message's status. */
	VB_SUBNET_REROUTED,
};

struct vb_subnet_request {
	char node[VB_SUBNET_NAME_SIZE];
	uint64_t port_guid; /* that it had under an earlier hub, or 0 */
	uint8_t has_file;
	uint8_t must_exist; /* a file was named but cannot be read, so the default will not do */
	uint8_t unmanaged;
	uint8_t keep; /* for a while after its last user, so that a script's next run can join it */
	uint8_t rejoining; /* after a restart of the hub: take the subnet as it is */
	uint8_t port;	   /* 0 for the one that the name leads to */
	uint16_t adapter;  /* 0 for the node itself, or which other adapter of the node's host */
};

/* What others have done to the subnet, that a newcomer would not expect. */
enum vb_subnet_obstacle {
	VB_OBSTACLE_NONE,
	VB_OBSTACLE_BUILT_UNMANAGED,
	VB_OBSTACLE_MANAGER_LEFT,
	VB_OBSTACLE_LINK_DOWN,
	VB_OBSTACLE_COUNT,
};

struct vb_subnet_port_info {
	struct vb_subnet_port_status status;
	uint64_t node_guid;
	uint64_t system_guid;
	uint16_t unmanaged;
	uint16_t has_file;
	uint16_t port_count, adapter_count; /* both 1, unless the request names a host */
	uint32_t obstacle;		    /* enum vb_subnet_obstacle */
	char description[VB_TOPOLOGY_NAME_LEN];
};

struct vb_subnet_cable {
	char node[VB_SUBNET_NAME_SIZE];
	uint32_t port;
	uint32_t plugged;
};

struct vb_subnet_reach {
	uint16_t dlid;
	uint16_t pkey;
	uint32_t member; /* who owns the QP */
};

static inline uint64_t vb_subnet_reach_key(const struct vb_subnet_reach *reach)
{
	return (uint64_t)reach->member << 32 | (uint32_t)reach->pkey << 16 | reach->dlid;
}

#endif
