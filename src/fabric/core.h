/* The messages of the hub's own services. Only fabric/, hub/ and adapter/ need them. */
#ifndef VB_FABRIC_CORE_H
#define VB_FABRIC_CORE_H

#include <net/if.h>

#include "base/address.h"
#include "base/build_id.h"
#include "fabric/protocol.h"

enum vb_core_type {
	/*
	 * Call with a vb_hello, and the fabric's folder if it has one. The status is the member's
	 * ID, and the descriptor is the join socket.
	 */
	VB_CORE_HELLO,
	/* Call with a GID; the status is 1 if a member has that address, otherwise 0. */
	VB_CORE_HAS_GID,
	/* Call; the reply has memory for a UDP port. A member's own `ulimit -f` may forbid it. */
	VB_CORE_WIRE_MEMORY,
	/* Call with a uint16_t and a descriptor: for --wire, the member's UDP port and its memory.
	 */
	VB_CORE_WIRE_PORT,
	/*
	 * Call with a vb_introduction that names the member and the shards. Both get VB_CORE_PEER,
	 * the caller before the reply. -EHOSTUNREACH: no such member. -EAGAIN: it has yet to find
	 * this hub.
	 */
	VB_CORE_INTRODUCE,
	/* From the hub: a vb_introduction, with the descriptors of enum vb_peer_fd. */
	VB_CORE_PEER,
	/*
	 * Call with an interface's name, in IF_NAMESIZE bytes, and the descriptor store that an
	 * earlier hub gave out, if any. The reply has the descriptors of enum vb_network_fd; IPv6
	 * may be missing.
	 */
	VB_CORE_NETWORK,
	/* From the hub, to those on the network: a vb_network_drops. */
	VB_CORE_DROPS,
	/* To the hub: the member's GIDs, in place of those in its hello. */
	VB_CORE_GIDS,
	/*
	 * From the hub, once, after it has denied having a member or a GID: a member has joined, or
	 * changed its GIDs, so ask again. It is sent before the newcomer is admitted.
	 */
	VB_CORE_NEWCOMER,
};

struct vb_hello {
	char build_id[VB_BUILD_ID_LEN];
	uint32_t id;	      /* the one it had under an earlier hub, or 0 */
	uint8_t uses_network; /* its range must be one that port 4791 can steer */
	uint8_t is_rail;      /* its host has addresses that are not its own */
	uint16_t wire_port;   /* the one it told an earlier hub, or 0 */
	uint32_t gid_count;
	uint8_t gids[VB_MAX_ADDRESSES][VB_GID_LEN];
};

struct vb_introduction {
	uint32_t id;
	uint8_t own_shard, peer_shard; /* the indices of the loops that the link is between */
	uint8_t side;		       /* which half of the shared memory is the receiver's */
	uint8_t unused[3];
	uint16_t wire_port; /* the peer's, if both use --wire; the memory is then that port's */
};

enum vb_peer_fd {
	VB_PEER_SOCKET, /* the peer has the other end */
	VB_PEER_MEMORY,
};

enum vb_network_fd {
	VB_NETWORK_FD_STORE_IN,
	VB_NETWORK_FD_STORE_OUT,
	VB_NETWORK_IPV4,
	VB_NETWORK_IPV6,
};

/* Packets for QP 1 that the hub has dropped since it last said so. */
struct vb_network_drops {
	uint32_t damaged;
	uint32_t refused;
};

struct vb_group_id {
	uint8_t mgid[VB_GID_LEN];
	uint32_t mlid;
};

/* The body of each starts with a vb_group_id. */
enum vb_multicast_type {
	VB_MULTICAST_JOIN,
	VB_MULTICAST_LEAVE,
	VB_MULTICAST_PACKET, /* in both directions */
};

#endif
