/*
 * The InfiniBand connection manager, for RoCE and InfiniBand ports: connections, datagram service
 * lookups (SIDR), paths and multicast joins, offered as a vb_connector.
 *
 * It speaks through a MAD port, and asks its host about whatever processes share: ports,
 * addresses and group memberships. It does no I/O and keeps no globals.
 */
#ifndef VB_CM_CM_H
#define VB_CM_CM_H

#include "base/turn.h"
#include "cm/binding.h"
#include "cm/conn_table.h"
#include "cm/set.h"
#include "verbs/connector.h"

/* A communication ID starts with its MAD port's owner, so messages can be routed by it. */
#define VB_CM_OWNER_SHIFT 22
#define VB_CM_LAST_OWNER (UINT32_MAX >> VB_CM_OWNER_SHIFT)
#define VB_CM_PORT_BLOCK 64
#define VB_CM_PORT_BLOCKS (VB_CM_EPHEMERAL_PORTS / VB_CM_PORT_BLOCK)

_Static_assert(VB_CM_LAST_OWNER < VB_CM_SET_SIZE && VB_CM_PORT_BLOCKS <= VB_CM_SET_SIZE,
	       "a set holds either");

/* VB_CM_PORT_BLOCKS or more for a port that is in none. */
static inline uint32_t vb_cm_port_block(uint64_t service_id)
{
	return (uint16_t)(service_id - VB_CM_FIRST_EPHEMERAL_PORT) / VB_CM_PORT_BLOCK;
}

static inline uint32_t vb_cm_owner_of(uint32_t communication_id)
{
	return communication_id >> VB_CM_OWNER_SHIFT;
}

/* The datagrams that are the connection manager's, in every process. */
extern const struct vb_mad_filter vb_cm_filter;

struct vb_cm;
struct vb_cm_conn;
struct vb_cm_search;

/* The administrator knows ports, not processes, so only a port's last member may leave a group. */
struct vb_cm_membership {
	uint8_t leave[VB_MAD_LEN]; /* the request that ends it: the same for all who share it */
	struct vb_mad_addr administrator;
	uint32_t handle;
};

/* Those marked "may wait" release the lock, and are called on behalf of entry points only. */
struct vb_cm_host {
	/* Called before each use. If the MAD port has no owner, it may wait, and sets one. */
	int (*join)(struct vb_cm *cm);
	/* Sets `table`. */
	int (*open_table)(struct vb_cm *cm);

	/*
	 * Reserves a binding against other processes, or changes the one with the same handle.
	 * For an IP service with port 0 it chooses the port. May wait.
	 */
	int (*claim)(struct vb_cm *cm, struct vb_cm_binding *binding);
	/* The same for one that we had until just now. A refusal comes as vb_cm_claim_lost. */
	void (*renew)(struct vb_cm *cm, const struct vb_cm_binding *binding);
	void (*release)(struct vb_cm *cm, const struct vb_cm_binding *binding);
	/*
	 * The number of a block of ephemeral ports that are ours for outgoing connections. Earlier
	 * blocks go back, except those in `kept`. May wait.
	 */
	int (*lend_ports)(struct vb_cm *cm, const struct vb_cm_set *kept);
	/* For vb_cm_claim_again: the blocks that are ours. */
	void (*keep_ports)(struct vb_cm *cm, const struct vb_cm_set *kept);

	/* Whether it is a process of our own fabric, whose IDs therefore name their owner. */
	bool (*is_in_fabric)(struct vb_cm *cm, const struct vb_mad_addr *peer);
	/* Asks for vb_cm_owner_gone() for each of these that dies, or has, with no teardown
	 * message. */
	void (*look_for)(struct vb_cm *cm, const struct vb_cm_set *owners);

	/* Optional. A request has timed out with no sign of life. */
	void (*unanswered)(struct vb_cm *cm, const struct vb_mad_addr *peer);

	/*
	 * `gid` comes as the best guess, and leaves as the port to ask for the target. -EINPROGRESS
	 * if that takes a search, which ends in vb_cm_located unless it is cancelled.
	 */
	int (*locate)(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid);
	int (*search)(struct vb_cm *cm, const struct vb_cm_target *target, const union ibv_gid *gid,
		      struct vb_cm_conn *conn, struct vb_cm_search **search);
	void (*cancel_search)(struct vb_cm_search *search);

	/* On InfiniBand only. */
	int (*hold_membership)(struct vb_cm *cm, const struct vb_cm_membership *membership);
	void (*drop_membership)(struct vb_cm *cm, const struct vb_cm_membership *membership);
};

struct vb_cm {
	struct vb_connector connector;
	const struct vb_cm_host *host;
	struct vb_mad_port *port;
	struct vb_cm_table *table;

	/* The rest is the CM's own. */
	struct vb_mad_agent agent;
	struct vb_mad_agent sa_agent;
	struct vb_port_observer observer;
	struct vb_list conns;
	struct vb_list orphans; /* destroyed in timewait, oldest first */
	struct vb_list overflow;
	struct vb_list unverified; /* with a peer that may have died while the host was away */
	struct vb_hash by_id;
	struct vb_hash by_remote_id;
	struct vb_hash by_remote_qpn;
	struct vb_hash by_service;
	uint32_t orphan_count;
	uint32_t waiter_count;
	uint32_t last_id;
	uint32_t last_handle;
	uint32_t last_query;
	uint16_t next_port;
	uint16_t ports_left;
	struct vb_turn borrowing;
	uint32_t borrowers[VB_CM_PORT_BLOCKS];
	bool warned_of_limit;
};

/* Makes itself the device's connector. It starts nothing before its first use. */
void vb_cm_init(struct vb_cm *cm, struct vb_device *device, struct vb_mad_port *port,
		const struct vb_cm_host *host);
/* Every connection must have been destroyed. */
void vb_cm_fini(struct vb_cm *cm);

/* The device's MAD port, ready for agents. Fails with -EOPNOTSUPP for a device without one. */
int vb_cm_mad_port(struct vb_device *device, struct vb_mad_port **port);

/* For a host that has forgotten all: renews each claim and membership, and asks after our peers. */
void vb_cm_claim_again(struct vb_cm *cm);
void vb_cm_claim_lost(struct vb_cm *cm, const struct vb_cm_binding *binding);
void vb_cm_located(struct vb_cm_conn *conn, int status, const union ibv_gid *gid);
/* Ends the connections that we asked about, as the owner's teardown messages would have. */
void vb_cm_owner_gone(struct vb_cm *cm, uint32_t owner);

/*
 * In a forked child: ends every connection without a word to its peer, its owner or the host, and
 * lets go of the connection table.
 */
void vb_cm_disown(struct vb_cm *cm);

#endif
