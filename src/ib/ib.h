/*
 * The InfiniBand transport: RC, XRC, UC and UD queue pairs over any packet link. It does no I/O and
 * keeps no globals. Whoever assembles a device embeds a vb_ib_port, answers its questions about
 * the fabric, and points the links at `sink`. QP 0 and 1 are not its business: see mad/.
 */
#ifndef VB_IB_IB_H
#define VB_IB_IB_H

#include "link/link.h"
#include "verbs/qp.h"
#include "wire/transport.h"

struct vb_ib_port;

struct vb_ib_port_ops {
	/* The next number that no QP has, above 1 and below VB_QPN_MULTICAST. */
	int (*claim_qpn)(struct vb_ib_port *port, uint32_t *qpn);

	/*
	 * The link that leads to a QP, or to VB_QPN_MULTICAST. A connected QP asks at RTR, and
	 * again whenever it needs a link and has none; a UD QP asks when its destination changes.
	 * Returns 0, or -EINPROGRESS if the link is being set up: work then waits for
	 * vb_ib_links_settled. Any other error means unreachable: packets count as sent and lost,
	 * and RC uses up retries. But a UD send fails if it is vb_is_shortage().
	 */
	int (*find_link)(struct vb_ib_port *port, const struct vb_ib_path *path, uint16_t pkey,
			 uint32_t dest_qpn, struct vb_link **link);

	/* Optional. The first QP attached to a multicast group, or the last one detached. */
	int (*join_group)(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);
	void (*leave_group)(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);

	/*
	 * Optional, for links that redirect. Replaces `*link`, which leads to the QP's process,
	 * with the one from `shard` to the shard that has the QP, as far as is known; or with the
	 * next best while that is being set up. If `shard` has none yet, it leaves `*link`, and
	 * answers as find_link does.
	 */
	int (*find_shard_link)(struct vb_ib_port *port, struct vb_shard *shard, uint32_t dest_qpn,
			       struct vb_link **link);

	/*
	 * Optional, for links that copy directly. An RC QP's state or attributes changed (errors
	 * included, before the flush), or it is leaving the shard. Only this may lack the control
	 * lock.
	 */
	void (*withdraw_grants)(struct vb_ib_port *port, struct vb_shard *shard, uint32_t qpn);
};

/* What a port has sent to one LID, and read from it directly. Other processes may watch it. */
struct vb_lid_traffic {
	_Atomic uint64_t sent_packets, sent_bytes;
	_Atomic uint64_t fetched_packets, fetched_bytes;
};

struct vb_ib_port {
	/*
	 * Adjust device.port freely: its LID, GIDs, P_Keys, MTU and link layer are read when they
	 * are needed. The transport keeps device.counters, direct copies included.
	 */
	struct vb_device device;
	struct vb_link_sink sink;	/* the home shard's */
	struct vb_lid_traffic *traffic; /* optional: 65536 entries, by destination LID */

	/* The rest is the transport's own. */
	const struct vb_ib_port_ops *ops;
	struct vb_list memberships;    /* of QPs in multicast groups */
	struct vb_list unlinked;       /* QPs whose link is in progress */
	struct vb_hash traffic_shares; /* of the other shards */
	struct vb_timer traffic_timer;
	uint32_t proxies; /* for other processes' XRC targets */
};

static inline struct vb_ib_port *vb_ib_head(const struct vb_ib_port *port)
{
	return vb_container_of(port->device.head, struct vb_ib_port, device);
}

static inline uint32_t vb_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* Calls vb_device_init too. */
int vb_ib_port_init(struct vb_ib_port *port, const char *name, const struct vb_ib_port_ops *ops);
void vb_ib_sink_init(struct vb_link_sink *sink, struct vb_shard *shard);
/* For a device with no open context. */
void vb_ib_port_fini(struct vb_ib_port *port);
/* The program has no QP left: drops what the port keeps for other processes. */
void vb_ib_port_close(struct vb_ib_port *port);

/*
 * Makes every QP forget its link and ask again, from deferred work. Call it when the fabric
 * changes, but not from inside a link or port operation. It takes time in proportion to the number
 * of QPs.
 */
void vb_ib_routes_changed(struct vb_ib_port *port);
/* A link that was in progress is ready or has failed: the QPs that wait for one ask again. */
void vb_ib_links_settled(struct vb_ib_port *port);
/* Call before freeing a link. */
void vb_ib_link_lost(struct vb_ib_port *port, struct vb_link *link);
/* Call once find_shard_link knows of it. */
void vb_ib_redirected(struct vb_ib_port *port, const struct vb_redirect *redirect);

#endif
