/* Shared by udp.c (socket and links), udp_send.c, udp_receive.c and udp_pace.c. */
#ifndef VB_LINK_UDP_PRIVATE_H
#define VB_LINK_UDP_PRIVATE_H

#include "base/hash.h"
#include "base/loop.h"
#include "base/timer.h"
#include "link/udp.h"
#include "wire/roce.h"

enum {
	VB_UDP_MAX_DATAGRAM = 65535 - VB_IPV6_LEN - VB_UDP_LEN,
	VB_UDP_MARK_LEN = 8, /* shorter than any RoCE packet */
};

struct vb_udp_link {
	struct vb_link link;
	struct vb_udp *udp;
	struct vb_hash_node node;
	uint8_t gid[VB_GID_LEN];
	uint16_t port;

	/* Pacing: running totals of packet cost, which wrap. */
	uint32_t paced, marked, echoed;
	bool unresponsive;
	struct vb_timer patience;
};

/* Packets that leave in one system call: all of one size, but for the last. */
struct vb_udp_batch {
	struct vb_udp_link *link;
	struct vb_ib_path path;
	bool paced;
	uint32_t count;
	uint32_t segment_len;
	uint32_t len;
	_Alignas(uint64_t) uint8_t bytes[VB_UDP_MAX_DATAGRAM];
};

struct vb_udp {
	struct vb_watch watch;
	struct vb_udp_options options;
	struct vb_link_sink *sink;
	bool ipv4;
	uint16_t port;
	uint32_t window;
	struct vb_hash links;
	bool warned;
	uint32_t busy_polls; /* in a row, each of which found a packet */
	struct vb_icrc_solver solver;
	struct vb_udp_batch batch;
	_Alignas(uint64_t) uint8_t received[UINT16_MAX];
};

static inline struct vb_udp_link *vb_udp_link_of(struct vb_link *link)
{
	return vb_container_of(link, struct vb_udp_link, link);
}

extern const struct vb_link_ops vb_udp_link_ops;

struct vb_udp_link *vb_udp_find_link(struct vb_udp *udp, const uint8_t gid[VB_GID_LEN],
				     uint16_t port);
void vb_udp_send_batch(struct vb_udp *udp);
bool vb_udp_receive(struct vb_watch *watch, uint32_t events);

/* Whether a packet that no acknowledgement paces may go now. If not, space() will follow. */
bool vb_udp_pace_allows(struct vb_udp_link *link);
void vb_udp_pace_count(struct vb_udp_link *link, uint32_t len);
void vb_udp_pace_receive(struct vb_udp *udp, const uint8_t mark[VB_UDP_MARK_LEN], uint16_t port);

#endif
