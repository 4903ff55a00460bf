/*
 * Adapters: the devices that speak the InfiniBand transport, assembled from ib/, the links, the
 * fabric and the connection manager. What vb_roce0 and vb_ib0 share is a struct vb_adapter: QP
 * numbers, links to the fabric's other processes, direct copies and multicast groups.
 */
#ifndef VB_ADAPTER_ADAPTER_H
#define VB_ADAPTER_ADAPTER_H

#include "adapter/reach.h"
#include "base/device_config.h"
#include "base/loop.h"
#include "base/turn.h"
#include "fabric/fabric.h"
#include "ib/ib.h"
#include "verbs/transport.h"

/*
 * Hold the lock. The adapters of one process may bind the same wildcard; a request that several
 * could take goes to the one with the lowest index.
 */
int vb_roce_device_create(const struct vb_device_config *config, struct vb_device **device);
int vb_ib_device_create(const struct vb_device_config *config, struct vb_device **device);

/* How many ports an InfiniBand device has, and adapters its host, if --node names the host. */
void vb_ib_device_host(struct vb_device *device, unsigned *ports, unsigned *adapters);

struct vb_adapter;

/* What differs between the devices. All but `reach` and `route` are optional. */
struct vb_adapter_ops {
	/* This process, or a forked child of it, has joined the fabric to use the device. May wait.
	 */
	int (*joined)(struct vb_adapter *adapter);
	/* The device has lost its last user, and this process has left the fabric. */
	void (*closed)(struct vb_adapter *adapter);
	/* An enum vb_reach for a QP at the end of the path, or an error as from vb_adapter_reach.
	 */
	int (*reach)(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		     uint32_t dest_qpn);
	/*
	 * As find_link() of ib/ib.h. To use the fabric's own link to the QP's process, or to the
	 * multicast group, return what vb_adapter_fabric_link() does.
	 */
	int (*route)(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		     uint32_t dest_qpn, struct vb_link **link);
	/* For multicast from beyond the fabric: a descriptor to keep open while in the group. */
	int (*open_group)(struct vb_adapter *adapter, const uint8_t mgid[VB_GID_LEN]);
	/* Delivers what has arrived on the device's own links. */
	void (*drain)(struct vb_adapter *adapter);
	/* The host's addresses may have changed. */
	int (*update_addresses)(struct vb_adapter *adapter);
};

/* The shared-memory links of one shard, under its lock. */
struct vb_shard_links {
	unsigned int count;
	struct vb_list granting; /* those on which a peer has asked for a grant */
};

struct vb_adapter {
	struct vb_ib_port port;
	/* Optional. Takes what the member `from` gave to vb_adapter_send_note(), unchecked. */
	void (*note)(struct vb_adapter *adapter, uint32_t from, const void *note, size_t len);

	/* The rest is the adapter's own. */
	const struct vb_adapter_ops *ops;
	struct vb_transport transport;
	unsigned int index;
	struct vb_member member;
	struct vb_cm_client *cm;
	struct vb_smp_shortcut *shortcut; /* on InfiniBand */
	struct vb_peers *peers;
	struct vb_shard_links shard_links[VB_MAX_LOOPS];
	struct vb_groups *groups;
	struct vb_udp *wire; /* with --wire */
	uint16_t wire_port;
	uint32_t id;  /* in the fabric; 0 until it has joined */
	bool is_open; /* it has joined, and the device has done its part */
	struct vb_turn opening;
	struct vb_reach_cache reach;
	struct vb_work resume;
	uint32_t next_qpn;
	struct vb_fabric_service service;
	struct vb_watch address_news;
	bool addresses_stale;
};

static inline struct vb_adapter *vb_adapter_of(struct vb_device *device)
{
	return vb_container_of(device, struct vb_adapter, port.device);
}

/* That of its device's first port, which has the links to other processes. */
static inline struct vb_adapter *vb_adapter_head(const struct vb_adapter *adapter)
{
	return vb_adapter_of(adapter->port.device.head);
}

/* Initialises `port` and its device. It starts nothing: the fabric is joined on first use. */
int vb_adapter_init(struct vb_adapter *adapter, const struct vb_device_config *config,
		    const struct vb_adapter_ops *ops);
/* For an adapter that was never used. */
void vb_adapter_fini(struct vb_adapter *adapter);

/* For entry points, since it waits for the hub. Cheap once it has succeeded. */
int vb_adapter_join(struct vb_adapter *adapter);

int vb_adapter_fabric_link(struct vb_adapter *adapter, uint32_t dest_qpn, struct vb_link **link);

/* `route` may now answer differently, so every QP asks again. */
void vb_adapter_routes_changed(struct vb_adapter *adapter);

/* What was in progress may have an answer: the QPs that wait ask again, from deferred work. */
void vb_adapter_resume(struct vb_adapter *adapter);

/*
 * Sends up to 1024 bytes to a member through shared memory, in order with the packets to it. On
 * any error nothing was sent, and the way through the hub remains.
 */
int vb_adapter_send_note(struct vb_adapter *adapter, uint32_t to, const void *note, size_t len);

/* Suspends direct copies, into this process and out of it, or lets them resume. */
void vb_adapter_use_packets_only(struct vb_adapter *adapter, bool packets_only);

/* Takes in any change to the host's addresses now, rather than when the thread next runs. */
void vb_adapter_follow_addresses(struct vb_adapter *adapter);

/* Delivers what peers have sent so far, and brings the counters up to date with direct copies. */
void vb_adapter_catch_up(struct vb_adapter *adapter);
/* Only the latter, for when nothing more is to be delivered. They all count on the head. */
void vb_adapter_count_copies(struct vb_adapter *adapter);

#endif
