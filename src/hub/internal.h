/* What the hub's own files share. Services need only hub.h. */
#ifndef VB_HUB_INTERNAL_H
#define VB_HUB_INTERNAL_H

#include "fabric/core.h"
#include "fabric/mailbox.h"
#include "fabric/rendezvous.h"
#include "hub/hub.h"

/* Port 4791 steers by the low bits of a range, to one of this many sockets. */
#define VB_PORT_SLOTS 256

/* A connection, which is a member once its hello has given it an ID. */
struct vb_hub_client {
	struct vb_hub_member member;
	struct vb_mailbox mailbox;
	struct vb_hello hello;
	uint32_t open_call;    /* the one being handled, until it is answered */
	struct vb_list denied; /* among those to be told of the next newcomer */
	bool is_dispatching;
	struct vb_hub_network *network; /* whose UDP port it has a share of */
	bool has_wire_memory;
	int wire_memory;
};

static inline struct vb_hub_client *vb_hub_client_of(const struct vb_hub_member *member)
{
	return vb_container_of(member, struct vb_hub_client, member);
}

extern const struct vb_hub_service vb_hub_core_service;
extern const struct vb_hub_service vb_hub_multicast_service;

/* Indexed by enum vb_service_id. */
extern const struct vb_hub_service *const vb_hub_services[VB_SERVICE_COUNT];

/* main.c */
bool vb_hub_is_busy(void);
void vb_hub_count_client(int change);
/* Whether a living process has that ID, be it known to this hub or not. */
bool vb_hub_is_claimed(uint32_t id);
bool vb_hub_in_folder(void);
/* Whether the hello's descriptor, or -1, entitles its sender to join. */
bool vb_hub_accepts_proof(int fd);
int vb_hub_join_socket(void);

/* detach.c. Returns the hub lock's new descriptor. */
int vb_hub_detach(int inherited_hub_lock);

/* members.c. Takes over `fd`. */
void vb_hub_admit(int fd);

/* addresses.c. Short of memory, adding leaves out the last ones. */
void vb_hub_add_gids(struct vb_hello *hello);
void vb_hub_remove_gids(const struct vb_hello *hello);

/* core.c */
void vb_hub_announce_newcomer(void);

/* network.c */
int vb_hub_network_request(struct vb_hub_client *client, struct vb_message *message);
void vb_hub_network_release(struct vb_hub_client *client);

#endif
