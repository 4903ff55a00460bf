/* Devices, their ports, and the contexts that programs open on them. */
#ifndef VB_VERBS_DEVICE_H
#define VB_VERBS_DEVICE_H

#include "base/address.h"
#include "base/device_config.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/notifier.h"
#include "observe/state.h"
#include "verbs/keys.h"
#include "verbs/shard.h"

#define VB_MAX_GIDS 256
#define VB_MAX_PKEYS 32

struct vb_connector;
struct vb_transport;

struct vb_gid {
	union ibv_gid gid; /* all zero: unused */
	enum ibv_gid_type type;
	uint32_t interface_index;
	char interface[IF_NAMESIZE];
};

static inline bool vb_gid_in_use(const struct vb_gid *entry)
{
	return entry->gid.global.subnet_prefix || entry->gid.global.interface_id;
}

struct vb_port {
	struct ibv_port_attr attr; /* gid_tbl_len and pkey_tbl_len bound the tables */
	uint32_t active_speed_ex; /* which older headers lack; 0 if attr.active_speed says it all */
	struct vb_gid gids[VB_MAX_GIDS];
	uint16_t pkeys[VB_MAX_PKEYS]; /* host order */
};

/* Told after each change to the port. */
struct vb_port_observer {
	void (*changed)(struct vb_port_observer *observer, enum ibv_event_type event);
	struct vb_list node;
};

/* A device as ibv_get_device_list gives it. One that is plugged in again has another. */
struct vb_listing {
	struct ibv_device ibv;
	/* Vendor libraries look here for their own table, to tell whether the device is theirs. */
	const void *provider;
	struct vb_device *device;
	uint32_t index;
	struct vb_listing *previous;
};

enum vb_device_news {
	VB_DEVICE_REMOVED, /* by a fault rule; its QPs are in Error */
	VB_DEVICE_RETURNED,
	VB_DEVICE_FAILED_OVER, /* an interface that is a bond has changed its active slave */
};

/*
 * A transport embeds this, calls vb_device_init, and then adjusts `attr` and `port`.
 *
 * A device with several ports is as many of these. The first is its head, and has the contexts,
 * keys, QPs and links. The others have only what a port has to itself: state, addresses, counters,
 * routes, a connection manager and agents.
 */
struct vb_device {
	union {
		struct ibv_device ibv;
		struct vb_listing first_listing;
	};
	struct vb_listing *listing;
	struct vb_device *head;
	struct vb_device *ports[VB_MAX_PORTS]; /* of a head; attr.phys_port_cnt of them */
	uint8_t port_num;

	const struct vb_transport *transport;
	struct vb_connector *connector;
	struct ibv_device_attr attr; /* its limits are enforced */
	uint32_t max_inline_data;
	uint64_t max_device_memory;
	bool has_on_demand_paging;
	char description[64];
	struct vb_port port;
	uint64_t refreshed;	      /* when `port` was last brought up to date without a user */
	struct vb_counters counters;  /* the home shard's; see vb_device_counters */
	struct vb_counters deposited; /* what the ledger has of them */
	struct vb_keys keys;
	/* Optional. Its last user has gone, and the transport is about to close. */
	void (*closing)(struct vb_device *device);
	/* Optional, for rdma_cm. `interface` is that of a failover. */
	void (*tell)(struct vb_device *device, enum vb_device_news news, uint32_t interface);
	bool is_removed;
	bool is_uncabled; /* down from the start, and for good */
	/* Optional. Takes the port down or up, as its interface has gone. */
	void (*carrier_changed)(struct vb_device *device);
	bool lacks_carrier;
	uint32_t rail; /* the interface whose addresses alone are its own, or 0 */

	uint32_t users;	    /* contexts, device files and native handles */
	struct vb_hash qps; /* by number */
	struct vb_list contexts, closed_contexts;
	struct vb_list port_observers;
	struct {
		int pds, regions, windows, cqs, srqs, ahs, attachments;
	} in_use;
	uint64_t memory_in_use; /* device memory, in bytes */
	uint32_t last_handle;
	struct vb_hash xrc_srqs; /* by number */
	struct vb_list xrc_domains;
	struct vb_fork_hook fork_hook;
	struct vb_device_lab lab;
	struct vb_shard home;
	struct vb_shard *shards[VB_MAX_LOOPS]; /* by their loop's index */
};

struct vb_context {
	struct vb_device *device;
	struct vb_list node;
	struct vb_list objects;	  /* struct vb_object, oldest first */
	struct vb_list reclaimed; /* those that closing it destroyed */
	struct vb_list events;	  /* asynchronous events not yet fetched */
	struct vb_notifier event_notifier;
	struct verbs_context verbs; /* ends with the ibv_context */
	bool closed;
	bool is_removed; /* for good, even if its device returns */
};

static inline struct vb_device *vb_device_of(struct ibv_device *device)
{
	return vb_container_of(device, struct vb_listing, ibv)->device;
}

static inline bool vb_device_is_head(const struct vb_device *device)
{
	return device->head == device;
}

/* NULL if it has no such port. */
static inline struct vb_device *vb_device_port(const struct vb_device *device, uint32_t port_num)
{
	return port_num - 1 < device->head->attr.phys_port_cnt ? device->head->ports[port_num - 1]
							       : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define vb_device_for_each_port(port, device)                                                      \
	for (struct vb_device *port = (device)->head; port;                                        \
	     port = vb_device_port(port, port->port_num + 1U))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct vb_context *vb_context_of(struct ibv_context *context)
{
	return vb_container_of(context, struct vb_context, verbs.context);
}

static inline bool vb_context_is(const struct vb_context *context, const struct ibv_context *ibv)
{
	return &context->verbs.context == ibv;
}

/* Gives the common limits and an active Ethernet port with the default P_Key and no GIDs. */
int vb_device_init(struct vb_device *device, const char *name, enum ibv_transport_type type,
		   const struct vb_transport *transport);
/* Makes a device that was never used the next port of another. */
void vb_device_add_port(struct vb_device *head, struct vb_device *port);
/* Gives a head the listing of a device that has just been plugged in. */
int vb_device_list_anew(struct vb_device *head);
/* For a device with no open context. */
void vb_device_fini(struct vb_device *device);

/*
 * A device without users has no descriptors, and the process then no thread of ours. So the last
 * release lets go of the lock for a while, and is for entry points only.
 */
void vb_device_hold(struct vb_device *device);
void vb_device_release(struct vb_device *device);
/* The same for each port of a head. */
void vb_device_hold_ports(struct vb_device *device);
void vb_device_release_ports(struct vb_device *device);
/* Brings `port` up to date, for someone who has not opened the device. May release the lock. */
void vb_device_refresh(struct vb_device *device);
/* A port has one interface: that of its first address. */
void vb_device_interface(const struct vb_device *device, struct vb_host_address *first);

/* Shards read `port`, so vb_claim_all comes before a change. Afterwards, this tells the observers,
 * and raises the event on every context. */
void vb_port_changed(struct vb_device *device, enum ibv_event_type event);
/* Each returns the index, or -ENOENT. RoCEv2 comes before RoCEv1. */
int vb_port_find_gid(const struct vb_port *port, const union ibv_gid *gid);
int vb_port_find_pkey(const struct vb_port *port, uint16_t pkey);

/* 0, or -EINVAL for an address that the device's port of that number cannot send to. */
int vb_device_check_address(const struct vb_device *device, const struct ibv_ah_attr *address);
/* For one that has passed. Linux finds a RoCE peer's hardware address at once, or refuses it. */
int vb_device_check_destination(struct vb_device *device, const struct ibv_ah_attr *address);

static inline bool vb_device_is_iwarp(const struct vb_device *device)
{
	return device->ibv.transport_type == IBV_TRANSPORT_IWARP;
}

static inline bool vb_device_is_infiniband(const struct vb_device *device)
{
	return device->port.attr.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

int vb_context_open(struct vb_device *device, struct vb_context **context);
/* Destroys whatever the program left on it. It is freed with the last handle of those. */
int vb_context_close(struct vb_context *context);
/* Destroys what closed contexts still had in use by others, which have gone since. */
void vb_contexts_reclaim(struct vb_device *device);
/* Frees a closed one with those handles. */
void vb_context_free(struct vb_context *context);

#endif
