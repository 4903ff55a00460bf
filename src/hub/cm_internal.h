/* What the files of the CM service share. */
#ifndef VB_HUB_CM_INTERNAL_H
#define VB_HUB_CM_INTERNAL_H

#include "cm/protocol.h"
#include "hub/cm_service.h"
#include "hub/hub.h"
#include "hub/subnet_service.h"

/* A member that has said hello. */
struct vb_hub_cm_client {
	struct vb_hub_member *member;
	struct vb_cm_hello hello;
	int table_fd;
	uint64_t next_in_batch; /* an offset in that file */
	struct vb_timer batch_timer;
	struct vb_list bindings;
	struct vb_list agents;
	struct vb_list memberships;
	uint32_t claim_count; /* bindings, agents and memberships */
	struct vb_cm_set port_blocks;
	struct vb_cm_set missed; /* its peers under an earlier hub, until they are back or dead */
	/* The requests let through since its mailbox became crowded, by a hash of their sender. */
	uint8_t let_through[256];
};

static inline struct vb_hub_cm_client *vb_hub_cm_client(const struct vb_hub_member *member)
{
	return member ? member->state[VB_SERVICE_CM] : NULL;
}

/* The GUID of its InfiniBand port, or 0 on RoCE. */
static inline uint64_t vb_hub_cm_port(const struct vb_hub_cm_client *client)
{
	return vb_hub_subnet_port_guid(client->member);
}

static inline bool vb_hub_cm_same_host(const struct vb_hub_cm_client *a,
				       const struct vb_hub_cm_client *b)
{
	return a->hello.net_namespace == b->hello.net_namespace;
}

/* Whether two clients share one QP 1: containers each have a RoCE port of their own. */
static inline bool vb_hub_cm_same_port(const struct vb_hub_cm_client *a,
				       const struct vb_hub_cm_client *b)
{
	uint64_t port = vb_hub_cm_port(a);

	return port == vb_hub_cm_port(b) && (port || vb_hub_cm_same_host(a, b));
}

/* Two adapters of one process. */
static inline bool vb_hub_cm_are_siblings(const struct vb_hub_cm_client *a,
					  const struct vb_hub_cm_client *b)
{
	return a->hello.pid == b->hello.pid && a->hello.pid_namespace == b->hello.pid_namespace &&
	       a->hello.adapter != b->hello.adapter;
}

/* Among those that could serve: a client on the asker's own host, then a process's first adapter.
 */
static inline int vb_hub_cm_rank(const struct vb_hub_cm_client *client,
				 const struct vb_hub_cm_client *asker)
{
	int rank = UINT16_MAX - (int)VB_MIN(client->hello.adapter, UINT16_MAX - 1U);

	return asker && vb_hub_cm_same_host(client, asker) ? rank + UINT16_MAX : rank;
}

/* A datagram that has reached a port. */
struct vb_hub_arrival {
	uint64_t port_guid;
	const struct vb_hub_cm_client *sender; /* NULL unless it is a RoCE client */
	bool from_network;
	struct vb_cm_datagram datagram;
};

/* cm_service.c */
/* Zeroed memory that counts toward the client's limit, or NULL. */
void *vb_hub_cm_new_claim(struct vb_hub_cm_client *client, size_t size);
void vb_hub_cm_free_claim(struct vb_hub_cm_client *client, void *claim);
int vb_hub_cm_take_datagram(struct vb_hub_cm_client *client, const void *body);

/* cm_batches.c */
int vb_hub_cm_batch_begins(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_batch_ends(struct vb_hub_cm_client *client, const void *body);
/* Reads the next datagram of the present batch. False at its end, or that of the file. */
bool vb_hub_cm_read_batch(struct vb_hub_cm_client *client, struct vb_cm_datagram *datagram);

/* cm_router.c */
void vb_hub_cm_send(uint64_t port_guid, const struct vb_hub_cm_client *sender,
		    const struct vb_cm_datagram *datagram);
/* How well a client fits the address that the datagram was sent to: 0 if not at all. */
int vb_hub_cm_fit(const struct vb_hub_cm_client *client, const struct vb_hub_arrival *arrival);

/* cm_ports.c */
int vb_hub_cm_bind(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_renew(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_keep_ports(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_unbind(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_lend_ports(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_locate(struct vb_hub_cm_client *client, const void *body);
bool vb_hub_cm_is_listening(uint16_t port);
struct vb_hub_cm_client *vb_hub_cm_find_listener(const struct vb_cm_target *target,
						 const struct vb_hub_arrival *arrival);
void vb_hub_cm_unbind_all(struct vb_hub_cm_client *client);

/* cm_teardown.c */
void vb_hub_cm_tear_down(struct vb_hub_cm_client *client);
bool vb_hub_cm_owes_teardowns(void);
int vb_hub_cm_look_for(struct vb_hub_cm_client *client, const void *body);
/* Whether a member of an earlier hub lives, but has not come back: it may be stopped. */
bool vb_hub_cm_is_away(uint32_t id);

/* cm_agents.c */
int vb_hub_cm_claim_agent(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_release_agent(struct vb_hub_cm_client *client, const void *body);
struct vb_hub_cm_client *vb_hub_cm_find_agent(const struct vb_hub_arrival *arrival);
void vb_hub_cm_release_agents(struct vb_hub_cm_client *client);

/* cm_memberships.c */
int vb_hub_cm_hold_membership(struct vb_hub_cm_client *client, const void *body);
int vb_hub_cm_drop_membership(struct vb_hub_cm_client *client, const void *body);
void vb_hub_cm_drop_memberships(struct vb_hub_cm_client *client);

#endif
