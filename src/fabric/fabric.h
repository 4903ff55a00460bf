/*
 * The hub's client. A fabric is the set of adapters that can reach each other's QPs, and its hub is
 * the process that holds what they share. Each adapter is a member in its own right.
 *
 * Services (enum vb_service_id) talk to their other half in the hub through a member's connection.
 * The hub may be killed at any time: the member then starts another, keeps its ID, and has each
 * service register its state again.
 *
 * The hub may also be stopped, so nothing waits for it with the lock held. The functions marked
 * "waits" release the lock meanwhile, and are for entry points only.
 */
#ifndef VB_FABRIC_FABRIC_H
#define VB_FABRIC_FABRIC_H

#include "base/fork.h"
#include "base/lock.h"
#include "base/timer.h"
#include "fabric/mailbox.h"
#include "fabric/rendezvous.h"

/* The callbacks are optional. */
struct vb_fabric_service {
	enum vb_service_id id;
	/* Several listeners may share an ID; each is shown every message. */
	void (*receive)(struct vb_fabric_service *service, struct vb_message *message);
	/* Lets `receive` run inside vb_member_read_ahead, so it may only record and defer work. */
	bool urgent;
	/* A new hub knows nothing: tell it everything again. Messages may have been lost. */
	void (*rejoined)(struct vb_fabric_service *service);
	/* vb_member_has_room may have become true. */
	void (*writable)(struct vb_fabric_service *service);
	/*
	 * Runs in the child of a fork, and in vb_member_leave: it is no member until it joins,
	 * under another ID. Drop the old member's state, and send nothing. The service stays added.
	 */
	void (*forked)(struct vb_fabric_service *service);
	struct vb_list link;
};

/* A request and its completion. Set `request`, whose body must last, and `done`; zero the rest. */
struct vb_hub_call {
	struct vb_message request;
	/*
	 * Runs once, unless the call is cancelled. Like an urgent `receive`, it may only record,
	 * defer work and free the call. The status is the hub's; -ETIMEDOUT if that is stopped; or
	 * -ENODEV if the member has left. A hub that dies is replaced, and asked again.
	 */
	void (*done)(struct vb_hub_call *call, struct vb_message *reply);

	struct vb_list link;
	uint64_t deadline;
	uint8_t tries;
	bool sent; /* to the present hub */
};

enum vb_member_state {
	VB_MEMBER_OFFLINE,
	VB_MEMBER_DIALING,
	VB_MEMBER_GREETING, /* its hello awaits the reply */
	VB_MEMBER_ADMITTED, /* to a new hub, of which the services have yet to hear */
	VB_MEMBER_ONLINE,
};

/* All of it is fabric/'s own. */
struct vb_member {
	enum vb_member_state state;
	uint32_t id;
	struct vb_rendezvous rendezvous;
	struct vb_list services;
	struct vb_fork_hook fork_hook;
	/* The owner's to set before it joins. */
	bool uses_network;
	uint32_t rail; /* the interface whose addresses alone are its own, or 0 */

	/* Joining. */
	struct vb_timer join_timer;
	uint64_t join_deadline;
	int join_error;
	unsigned int hubs_started; /* in this attempt */
	uint16_t wire_port;
	int claim;
	/* Lets a forked child join the same hub, even if it has become another user by then. */
	int join_socket;
	uint64_t join_socket_cookie;

	/* Messages. */
	struct vb_mailbox mailbox;
	struct vb_list arrived; /* read, and still to deliver */
	struct vb_list held;	/* sent while there was no hub */
	uint32_t held_count;
	uint32_t unchecked; /* sent since the socket was last seen to have room */
	struct vb_work catch_up;
	struct vb_message_buffer buffer, read_ahead_buffer;

	/* Calls. */
	struct vb_list calls; /* oldest first */
	uint32_t last_call;
	struct vb_timer call_timer;
	struct vb_condition progress;
	uint32_t waking; /* callers that have their reply, but not yet the lock */
	struct vb_timer waking_timer;
};

/* Joins nothing yet. */
void vb_member_init(struct vb_member *member);
/* Leaves, if it has joined. */
void vb_member_fini(struct vb_member *member);

/* Adding does not join. */
void vb_member_add_service(struct vb_member *member, struct vb_fabric_service *service);
void vb_member_remove_service(struct vb_fabric_service *service);

/*
 * Waits, unless it is a member already. Joins the fabric that the settings name, starting its hub
 * if there is none. Returns the ID, 1 to VB_MEMBER_LAST, or a negative errno after logging the
 * cause.
 */
int vb_member_join(struct vb_member *member);
/* To the hub and the peers this is like the process's exit. Joining again gives another ID. */
void vb_member_leave(struct vb_member *member);

/*
 * Sends in order with calls. Fill in the service, type, body, length and descriptors. Fails with
 * -ENOBUFS if the hub is megabytes behind, and with -ENODEV before joining.
 */
int vb_member_send(struct vb_member *member, const struct vb_message *message);
/*
 * Whether a small message would go straight into the socket, where it outlives the process, and
 * leave room for others. If not, `writable` follows.
 */
bool vb_member_has_room(struct vb_member *member);

/* Starts a call. If that fails, `done` is not called. */
int vb_member_ask(struct vb_member *member, struct vb_hub_call *call);
/* The hub may still act on it. Harmless on a call that is not under way. */
void vb_hub_call_cancel(struct vb_hub_call *call);

static inline bool vb_hub_call_is_pending(const struct vb_hub_call *call)
{
	return vb_list_linked(&call->link);
}

/* Completes the calls, and delivers the urgent messages, for which the socket has something. */
void vb_member_read_ahead(struct vb_member *member);
/* Reads ahead, and shows `look` each message that then awaits its delivery. */
void vb_member_preview(struct vb_member *member, void (*look)(void *, struct vb_message *),
		       void *argument);

/* Where the reply to vb_member_call goes. */
struct vb_fabric_reply {
	void *body;
	size_t capacity;
	size_t len;		 /* set by the call */
	int fds[VB_HUB_MAX_FDS]; /* set by the call, -1 where there is none; the caller owns them */
};

/*
 * Waits. Joins if need be, calls, and returns the reply's status; `reply` may be NULL. What the hub
 * sends after the reply is delivered once the caller has released the lock.
 */
int vb_member_call(struct vb_member *member, const struct vb_message *request,
		   struct vb_fabric_reply *reply);
/* Waits until the calls now under way are done, or until `deadline`. False if there are none. */
bool vb_member_settle(struct vb_member *member, uint64_t deadline);

/* The member's UDP port on loopback, for the hello to any later hub. */
static inline void vb_member_set_wire_port(struct vb_member *member, uint16_t port)
{
	member->wire_port = port;
}

/* Tells the hub the addresses that this host has now. */
int vb_member_announce_addresses(struct vb_member *member);

#endif
