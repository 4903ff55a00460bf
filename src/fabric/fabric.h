/*
 * The hub's client. A fabric is the set of processes that can reach each other's QPs, and its hub
 * is the process that holds what they share. A process is a member of at most one fabric.
 *
 * Services (enum vb_service_id) talk to their other half in the hub through this connection. The
 * hub may be killed at any time: the client then starts another, keeps its ID, and has each
 * service register its state again.
 */
#ifndef VB_FABRIC_FABRIC_H
#define VB_FABRIC_FABRIC_H

#include <stdbool.h>

#include "base/list.h"
#include "fabric/protocol.h"

/* The callbacks are optional, and never run from inside a function declared here. */
struct vb_fabric_service {
	enum vb_service_id id;
	/* Several listeners may share an ID; each is shown every message. */
	void (*receive)(struct vb_fabric_service *service, struct vb_message *message);
	/* A new hub knows nothing: tell it everything again. Messages may have been lost. */
	void (*rejoined)(struct vb_fabric_service *service);
	/*
	 * Runs in the child of a fork, and in vb_fabric_leave: the process is not a member until it
	 * joins, under another ID. Drop the old member's state, and send nothing. The service stays
	 * added.
	 */
	void (*forked)(struct vb_fabric_service *service);
	/* Lets `receive` run inside anybody's vb_fabric_call(), so it must call nothing back. */
	bool urgent;
	struct vb_list link;
};

/* Adding does not join. */
void vb_fabric_add_service(struct vb_fabric_service *service);
void vb_fabric_remove_service(struct vb_fabric_service *service);

/*
 * Joins the fabric that the settings name, starting its hub if there is none. Returns this
 * process's ID, 1 to VB_MEMBER_LAST, or a negative errno after logging the cause. Cheap when
 * already a member.
 */
int vb_fabric_join(void);
/* To the hub and the peers this is the process's exit. Joining again gives another ID. */
void vb_fabric_leave(void);

/*
 * Sends without waiting, in order with calls, joining first if need be. Fill in the service, type,
 * body, length and descriptors. Fails with -ENOBUFS if the hub is megabytes behind.
 */
int vb_fabric_send(const struct vb_message *message);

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
int vb_fabric_call(const struct vb_message *request, struct vb_fabric_reply *reply);

/* Tells the hub this process's UDP port on loopback, and its memory. Later hubs lack the memory. */
int vb_fabric_announce_wire(uint16_t port, int memory);

/* Tells the hub the addresses that this host has now. */
int vb_fabric_announce_addresses(void);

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
int vb_fabric_reach(const uint8_t gid[16]);

#endif
