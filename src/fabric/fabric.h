/*
 * The hub's client. A fabric is the set of processes that can reach each other's QPs, and its hub
 * is the process that holds what they share. Each adapter is a member in its own right.
 *
 * Services (enum vb_service_id) talk to their other half in the hub through this connection. The
 * hub may be killed at any time: the client then starts another, keeps its ID, and has each
 * service register its state again.
 */
#ifndef VB_FABRIC_FABRIC_H
#define VB_FABRIC_FABRIC_H

#include <stdbool.h>

#include "base/fork.h"
#include "base/hash.h"
#include "base/timer.h"
#include "fabric/mailbox.h"
#include "fabric/place.h"

/* The callbacks are optional, and never run from inside a function declared here. */
struct vb_fabric_service {
	enum vb_service_id id;
	/* Several listeners may share an ID; each is shown every message. */
	void (*receive)(struct vb_fabric_service *service, struct vb_message *message);
	/* A new hub knows nothing: tell it everything again. Messages may have been lost. */
	void (*rejoined)(struct vb_fabric_service *service);
	/*
	 * Runs in the child of a fork, and in vb_member_leave: the process is not a member until it
	 * joins, under another ID. Drop the old member's state, and send nothing. The service stays
	 * added.
	 */
	void (*forked)(struct vb_fabric_service *service);
	/* Lets `receive` run inside anybody's vb_member_call(), so it must call nothing back. */
	bool urgent;
	struct vb_list link;
};

struct vb_reach_answer {
	uint8_t gid[16];
	int reach;
	uint64_t expires;
};

/* All of it is fabric/'s own. */
struct vb_member {
	struct vb_place place;
	struct vb_mailbox mailbox;
	struct vb_list services;
	struct vb_list arrived; /* during a call, for delivery after it */
	struct vb_work catch_up_work;
	struct vb_timer rejoin_timer;
	struct vb_fork_hook fork_hook;
	uint32_t own_id, last_call;
	unsigned int hubs_started; /* in this attempt to join */
	uint16_t wire_port;
	bool connected, hub_is_new;
	int claim;
	/* Lets a forked child join the same hub, even if it has become another user by then. */
	int door;
	uint64_t door_cookie;
	struct vb_reach_answer answers[64];
	struct vb_message_buffer buffer, reply_buffer;
};

/* Joins nothing yet. */
void vb_member_init(struct vb_member *member);
/* Leaves, if it has joined. */
void vb_member_fini(struct vb_member *member);

/* Adding does not join. */
void vb_member_add_service(struct vb_member *member, struct vb_fabric_service *service);
void vb_member_remove_service(struct vb_fabric_service *service);

/*
 * Joins the fabric that the settings name, starting its hub if there is none. Returns this
 * process's ID, 1 to VB_MEMBER_LAST, or a negative errno after logging the cause. Cheap when
 * already a member.
 */
int vb_member_join(struct vb_member *member);
/* To the hub and the peers this is the process's exit. Joining again gives another ID. */
void vb_member_leave(struct vb_member *member);

/*
 * Sends without waiting, in order with calls, joining first if need be. Fill in the service, type,
 * body, length and descriptors. Fails with -ENOBUFS if the hub is megabytes behind.
 */
int vb_member_send(struct vb_member *member, const struct vb_message *message);

/* Where a call's reply goes. */
struct vb_fabric_reply {
	void *body;
	size_t capacity;
	size_t len;		 /* set by the call */
	int fds[VB_HUB_MAX_FDS]; /* set by the call, -1 where there is none; the caller owns them */
};

/*
 * Sends and waits for the reply, with the process's lock held: about two context switches. Returns
 * the reply's status, or -ETIMEDOUT if the hub is stopped. A hub that dies meanwhile is replaced
 * and asked again. `reply` may be NULL.
 */
int vb_member_call(struct vb_member *member, const struct vb_message *request,
		   struct vb_fabric_reply *reply);

/* Tells the hub this process's UDP port on loopback, and its memory. Later hubs lack the memory. */
int vb_member_announce_wire(struct vb_member *member, uint16_t port, int memory);

/* Tells the hub the addresses that this host has now. */
int vb_member_announce_addresses(struct vb_member *member);

/* How a GID can be reached from this process. */
enum vb_reach {
	VB_REACH_NONE,	  /* another host, and there is no --netdev */
	VB_REACH_FABRIC,  /* this host, or a container that shares the fabric's folder */
	VB_REACH_NETWORK, /* by RoCEv2 on port 4791 */
};

/*
 * One of those, or a negative errno if it lacks the means to find out. Tells the user about
 * --netdev when the answer is VB_REACH_NONE.
 */
int vb_member_reach(struct vb_member *member, const uint8_t gid[16]);

#endif
