/*
 * Packet links: what carries the InfiniBand transport's packets (UDP, shared memory, the hub, a
 * simulator). A packet is opaque to its link. It starts at the base transport header and ends
 * with its padded payload, so its length is a multiple of four; a link that needs an ICRC adds
 * and strips it. A small send is 12 bytes plus its payload, or 28 with an acknowledgement bundled.
 *
 * A link belongs to one loop, and runs under that loop's lock. No link operation may call the sink:
 * a link that leads back to its own process delivers later, from the event loop.
 */
#ifndef VB_LINK_LINK_H
#define VB_LINK_LINK_H

#include "memory/pin.h"
#include "wire/ib_path.h"

#include <stdatomic.h>
#include <sys/uio.h>

/* No packet is longer than its payload plus this. */
#define VB_LINK_MAX_HEADERS 192

/* A packet that is shorter is a small one. */
#define VB_LINK_SMALL 1024

struct vb_link;
struct vb_receipts;

/* How to reach one QP. */
struct vb_route {
	struct vb_link *link;
	struct vb_ib_path path;
	bool acknowledged; /* RC traffic, which the transport paces; UC and UD are not paced */
	bool responding;   /* the packet is an acknowledgement or a reply */
	bool parting;	   /* a QP's last acknowledgement, which cannot wait for a full link */
};

/* A received packet. The bytes may be memory that the peer can still write: they are read once. */
struct vb_packet {
	const uint8_t *data;
	size_t len;
	/* If set, a connected QP takes the packet only if its route leads to the same peer. */
	struct vb_link *link;
	/* From the network header; NULL unless the link is `addressed`. */
	const struct vb_ib_path *path;
	uint16_t loopback_port; /* the sender's, if it came over UDP on 127.0.0.1; otherwise 0 */
};

/* Tells `source_qpn` which of its peer's shards has `dest_qpn`. */
struct vb_redirect {
	uint32_t source_qpn, dest_qpn;
	uint32_t shard;
};

/* Where a link delivers. */
struct vb_link_sink {
	/*
	 * May send on any link meanwhile. Under the control lock it always consumes the packet;
	 * otherwise it may return false, and is to be offered the packet again under that lock.
	 */
	bool (*receive)(struct vb_link_sink *sink, const struct vb_packet *packet);
	/* The same for a packet that has a link, no path and no loopback port. */
	bool (*receive_from)(struct vb_link *link, const uint8_t *data, size_t len);
	/* A link that refused a reservation has room again. */
	void (*space)(struct vb_link_sink *sink, struct vb_link *link);
	/* Under the control lock: a word left in the peer's `receipts`. Its packets came first. */
	void (*receipt)(struct vb_link_sink *sink, struct vb_link *link, uint64_t word);
	/* The link has dropped a packet as damaged. */
	void (*damaged)(struct vb_link_sink *sink);
	void *owner;
};

/* A whole RDMA Write or Read, its local buffers already checked. */
struct vb_direct_copy {
	bool write;
	uint32_t source_qpn;
	uint32_t dest_qpn;
	uint32_t rkey;
	uint64_t remote_addr;
	size_t len; /* never 0 */
	const struct vb_span *local;
	unsigned int local_count;
	bool alone; /* the program has reaped all earlier requests, and posted no later one */
};

struct vb_link_ops {
	/*
	 * Room for one packet of exactly `len` bytes, 4-byte aligned, to be built in place. NULL if
	 * the link is full, and then it owes the sink a call of space(). A reservation that is not
	 * committed (its payload faulted) is simply replaced by the next. A link whose peer is dead
	 * takes packets and discards them.
	 */
	uint8_t *(*reserve)(struct vb_link *link, const struct vb_route *route, size_t len);
	/* The packet is complete. The link may show it to the peer now, or at flush(). */
	void (*commit)(struct vb_link *link, size_t len);
	/* Ends a batch, all for one QP: time for the system call, or to wake a sleeping peer. */
	void (*flush)(struct vb_link *link);

	/*
	 * Optional; asked when an acknowledgement is overdue. True if the peer is alive and merely
	 * has not run (stopped, or starved of CPU): the QP then waits on, and uses up no retry.
	 * The question is about what had been sent when `mark` was last passed as 0; the link keeps
	 * that moment in it.
	 */
	bool (*peer_stalled)(struct vb_link *link, uint64_t *mark);
	/*
	 * Optional; offered only when all the QP's earlier work is complete. True if the link did
	 * the whole copy, having made every check the responder would. False for any other outcome,
	 * a failed check included: the request then travels as packets and gets its proper answer.
	 */
	bool (*copy_directly)(struct vb_link *link, const struct vb_direct_copy *copy);

	/* Optional, together, for links of which two processes may have one for each pair of
	 * shards. */

	/* It may be lost. */
	void (*redirect)(struct vb_link *link, const struct vb_redirect *redirect);
	/* Stands for all that has been sent so far. */
	uint64_t (*mark)(struct vb_link *link);
	/* Whether the peer has acted on all up to the mark, or is not worth waiting for. */
	bool (*has_read)(struct vb_link *link, uint64_t mark);
};

/* The transport's bookkeeping for one link, shared by the QPs that use it. */
struct vb_link_usage {
	struct vb_list waiters;	 /* QPs held up by a full link or window */
	struct vb_list served;	 /* the same, after sending something */
	unsigned int routes;	 /* QPs whose route names this link, or did last */
	bool remembered;	 /* a QP may also have it in mind for later */
	uint32_t in_flight;	 /* unacknowledged bytes, counted only where there is a window */
	uint32_t withheld;	 /* how far loss has narrowed the window */
	uint64_t last_rnr_retry; /* the latest that is planned */
	uint32_t openings;	 /* calls of space() */
	bool stuck;		 /* full for so long that UC and UD no longer wait for it */
	void *recent[16];	 /* of its QPs, those that last had a packet, by number */
};

struct vb_link {
	const struct vb_link_ops *ops;
	uint8_t *next; /* NULL, or what reserve() would answer for a small packet */
	struct vb_loop *loop;
	struct vb_link_sink *sink;   /* set if it calls `receive_from` */
	const struct vb_link *first; /* of the links to its peer; most have only the one */
	/*
	 * Payload bytes in a full RC or UC packet, whatever the QP's path MTU: a power of two, at
	 * least 4096, the same at both ends. 0 to obey the path MTU. A link that sets it is private
	 * to verbatim, and also carries an acknowledgement and a request as one packet.
	 */
	uint32_t payload_size;
	/*
	 * Unacknowledged bytes that the receiver can buffer, each packet counted with some
	 * overhead. 0 for a link that never loses packets.
	 */
	uint32_t window;
	/*
	 * The link conveys route->path to packet->path. Otherwise it may ignore both, and the
	 * transport puts the path inside the packets that need it, which are the datagrams.
	 */
	bool addressed;
	uint16_t loopback_port;	      /* that of the packets which come from its other end */
	struct vb_receipts *receipts; /* optional: see link/receipts.h */
	struct vb_copier *copier; /* optional: for filling reservations that another core reads */
	struct vb_link_usage usage;
};

static inline void vb_link_init(struct vb_link *link, const struct vb_link_ops *ops)
{
	*link = (struct vb_link){ .ops = ops, .loop = &vb_control_loop, .first = link };
	vb_list_init(&link->usage.waiters);
	vb_list_init(&link->usage.served);
}

/* Whether a link failed for want of something on this host, rather than of a peer. */
static inline bool vb_is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOSPC ||
	       err == -EFBIG;
}

/* What a packet takes of a window. The kernel adds its own data, and rounds up to a power of two.
 */
static inline uint32_t vb_link_packet_cost(uint32_t payload_len)
{
	return 2 * payload_len + 1024;
}

#endif
