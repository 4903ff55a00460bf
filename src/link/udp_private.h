/* Shared by udp.c (socket and links), udp_send.c, udp_receive.c, udp_flow.c and udp_peer.c. */
#ifndef VB_LINK_UDP_PRIVATE_H
#define VB_LINK_UDP_PRIVATE_H

#include "base/fork.h"
#include "base/hash.h"
#include "base/loop.h"
#include "base/timer.h"
#include "link/receipts.h"
#include "link/udp.h"
#include "wire/roce.h"

enum {
	VB_UDP_MAX_DATAGRAM = 65535 - VB_IPV6_LEN - VB_UDP_LEN,
	/* Enough to keep both ends busy; more would only push the packets out of the cache. */
	VB_UDP_LARGEST_WINDOW = 4 * 1024 * 1024,
};

struct vb_udp_link {
	struct vb_link link;
	struct vb_udp *udp;
	struct vb_hash_node node;
	uint8_t gid[VB_GID_LEN];
	uint16_t port;
};

/* What a loopback socket shares with its peers. Amounts are of vb_link_packet_cost(). */
struct vb_udp_shared {
	atomic_uint capacity;
	atomic_uint queued; /* in the socket's buffer, or about to be */
	_Alignas(2 * VB_CACHE_LINE) struct vb_receipts receipts;
};

struct vb_udp_peer {
	struct vb_udp_link link;
	struct vb_udp_peer_owner *owner;
	struct vb_udp_shared *shared;
	struct vb_watch watch;
	int loop_socket; /* the other end of the pair, if the peer is this process; else -1 */
	uint32_t capacity;
	uint32_t claimed; /* for a reservation that is not committed yet */

	/* These two run while the sink is owed space(). */
	struct vb_source room;
	struct vb_timer ping_timer;
	bool owes_responses; /* one was refused */

	/* Our pings, one at a time, numbered from 1. */
	bool awaits_pong;
	uint64_t pings, answered;
	uint64_t answered_at; /* vb_udp_flow_end() when that answer came */
	uint64_t settled;     /* the last one answered, with our socket read that far */

	/* The peer's ping. */
	struct vb_list asker;
	uint64_t asked_at; /* vb_udp_flow_end() when it came */
	struct vb_work pong;
};

/* Packets that leave in one system call: all of one size, but for the last. */
struct vb_udp_batch {
	struct vb_udp_link *link;
	struct vb_ib_path path;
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

	/* On loopback. */
	int memory;
	struct vb_udp_shared *shared;
	uint32_t generation;
	uint64_t read;		 /* the cost of all that has been read */
	uint64_t unfilled_since; /* when the socket was found empty but half claimed, or 0 */
	struct vb_list askers;	 /* peers whose pings wait for more to be read */

	struct vb_icrc_solver solver;
	struct vb_udp_batch batch;
	_Alignas(uint64_t) uint8_t received[UINT16_MAX];
};

static inline struct vb_udp_link *vb_udp_link_of(struct vb_link *link)
{
	return vb_container_of(link, struct vb_udp_link, link);
}

extern const struct vb_link_ops vb_udp_link_ops;

uint8_t *vb_udp_batch_reserve(struct vb_udp_link *link, const struct vb_ib_path *path, size_t len);
/* False if the `loss` option drops the packet. */
bool vb_udp_batch_commit(struct vb_udp *udp, size_t len);
void vb_udp_send_batch(struct vb_udp *udp);
bool vb_udp_receive(struct vb_watch *watch, uint32_t events);

int vb_udp_flow_open(struct vb_udp *udp);
void vb_udp_flow_close(struct vb_udp *udp);
/* Takes room for a packet in the peer's socket, in place of any that is claimed and unused. */
bool vb_udp_flow_claim(struct vb_udp_peer *peer, const struct vb_route *route, size_t len);
void vb_udp_flow_unclaim(struct vb_udp_peer *peer);
bool vb_udp_flow_has_room(const struct vb_udp_peer *peer);
void vb_udp_flow_count_read(struct vb_udp *udp, size_t len, size_t segment_len);
/* A position behind all that is in our socket now, and whether reading has got that far. */
uint64_t vb_udp_flow_end(const struct vb_udp *udp);
bool vb_udp_flow_has_read(struct vb_udp *udp, uint64_t end);

void vb_udp_answer_pings(struct vb_udp *udp);

#endif
