/*
 * The hub: the process that holds what the members of a fabric share.
 *
 * It runs the same event loop as any other process (base/loop.h, base/timer.h), and every callback
 * here runs with the lock held. A service lives in files of its own, which define one
 * struct vb_hub_service under the name declared below. Members are not trusted: check every
 * message, and bound what each member can make a service hold.
 */
#ifndef VB_HUB_HUB_H
#define VB_HUB_HUB_H

#include <stdbool.h>

#include "base/list.h"
#include "fabric/protocol.h"

struct vb_hub_member {
	uint16_t id;		       /* survives a restart of the hub; not reused soon */
	struct vb_list link;	       /* in vb_hub_members */
	void *state[VB_SERVICE_COUNT]; /* each service's own; NULL at first */
};

struct vb_hub_service {
	/*
	 * Takes a member's message. If that is a call, and the service has not answered it with
	 * vb_hub_reply(), the return value is sent as the reply's status.
	 */
	int (*receive)(struct vb_hub_member *member, struct vb_message *message);
	/*
	 * Optional. The member has exited or been killed, and all it sent has been received. It can
	 * no longer be found, and is freed afterwards. Called for every member.
	 */
	void (*left)(struct vb_hub_member *member);
	/* Optional. A datagram has come to QP 1 from another host. */
	void (*from_network)(const uint8_t source_gid[16], const uint8_t dest_gid[16],
			     const uint8_t *mad, size_t len);
	/* Optional. Whether a multicast packet gets from one member to another. */
	bool (*multicast_reaches)(struct vb_hub_member *from, struct vb_hub_member *to,
				  uint16_t mlid, uint16_t pkey);
	/* Optional; asked ten times a second. Keeps a hub without members alive. */
	bool (*busy)(void);
	/* Optional. The hub is about to exit; all members have left. */
	void (*stop)(void);
};

extern const struct vb_hub_service vb_hub_cm_service;
extern const struct vb_hub_service vb_hub_subnet_service;

extern struct vb_list vb_hub_members;

/* In constant time; NULL if there is none. The owner of a QP has the ID vb_range_of(qpn). */
struct vb_hub_member *vb_hub_find(uint32_t id);

/*
 * Never blocks and never calls back. Messages wait in order for a member that is not reading, up
 * to a few megabytes; then this fails with -ENOBUFS.
 */
int vb_hub_send(struct vb_hub_member *member, const struct vb_message *message);
/* From inside receive(): answers the call with the status, body and descriptors of `reply`. */
void vb_hub_reply(struct vb_hub_member *member, const struct vb_message *reply);

/*
 * Members give things up without waiting for an answer. So before refusing a call because `holder`
 * has something, this takes in what that has sent. True if there was any: `holder` may then be
 * gone, and anything may have changed.
 */
bool vb_hub_catch_up_with(struct vb_hub_member *holder);
/* How often one call does so, since a holder may never stop sending. */
#define VB_HUB_CATCH_UPS 8

/* Whether the members of a hub that was killed may still be on their way back. */
bool vb_hub_is_recovering(void);

/* Whether the GID is an address of the member's network namespace, or of any member's. */
bool vb_hub_member_has_gid(const struct vb_hub_member *member, const uint8_t gid[16]);
bool vb_hub_has_gid(const uint8_t gid[16]);

/* Whether the member runs with --netdev, and so may be reached from other hosts. */
bool vb_hub_member_uses_network(const struct vb_hub_member *member);

/* Sends a MAD from QP 1 to QP 1 of another host, as RoCEv2. -ENETUNREACH without --netdev. */
int vb_hub_send_to_network(const uint8_t source_gid[16], const uint8_t dest_gid[16],
			   const uint8_t *mad, size_t len);

#endif
