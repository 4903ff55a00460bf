/*
 * RoCE relies on a lossless fabric, which an Ethernet switch provides with pause frames. Between
 * loopback sockets a count in shared memory does that: senders add what they put into a socket's
 * buffer, its owner takes off what it reads, and a sender that would overfill it waits.
 */
#include "base/sys.h"
#include "link/mapping.h"
#include "link/udp_private.h"
#include "wire/transport.h"

/* No sender takes this long from claiming room to filling it, unless it was stopped or killed. */
#define CLAIM_LIFE VB_SECOND

int vb_udp_create_memory(void)
{
	return vb_mapping_create("verbatim-wire", sizeof(struct vb_udp_shared));
}

int vb_udp_flow_open(struct vb_udp *udp)
{
	long address = vb_mapping_open(udp->memory, sizeof(*udp->shared));

	if (address < 0)
		return (int)address;
	udp->shared = (struct vb_udp_shared *)address;
	atomic_store(&udp->shared->capacity, udp->window);
	return 0;
}

void vb_udp_flow_close(struct vb_udp *udp)
{
	if (udp->shared && udp->generation == vb_fork_generation)
		vb_mapping_close(udp->shared, sizeof(*udp->shared));
	vb_close(&udp->memory);
}

/* Not below 0, since anybody can send to a socket. Returns what is left. */
static uint32_t release(struct vb_udp_shared *shared, uint32_t cost)
{
	uint32_t queued = atomic_load_explicit(&shared->queued, memory_order_relaxed);
	uint32_t left;

	do
		left = queued - VB_MIN(queued, cost);
	while (!atomic_compare_exchange_weak(&shared->queued, &queued, left));
	return left;
}

void vb_udp_flow_unclaim(struct vb_udp_peer *peer)
{
	if (peer->claimed)
		release(peer->shared, peer->claimed);
	peer->claimed = 0;
}

/* Data leaves room for acknowledgements, and a QP's last one cannot wait at all. */
static uint32_t limit_for(const struct vb_udp_peer *peer, const struct vb_route *route, size_t len)
{
	if (route->parting)
		return UINT32_MAX;
	return route->responding && len == VB_BTH_LEN + VB_AETH_LEN ? peer->capacity
								    : peer->link.link.window;
}

bool vb_udp_flow_claim(struct vb_udp_peer *peer, const struct vb_route *route, size_t len)
{
	uint32_t cost = vb_link_packet_cost((uint32_t)len + VB_ICRC_LEN);
	uint32_t limit = limit_for(peer, route, len);

	vb_udp_flow_unclaim(peer);

	uint32_t queued = atomic_load_explicit(&peer->shared->queued, memory_order_relaxed);

	do {
		if (queued && (uint64_t)queued + cost > limit)
			return false;
	} while (!atomic_compare_exchange_weak(&peer->shared->queued, &queued, queued + cost));
	peer->claimed = cost;
	return true;
}

/* Resuming sooner would have the sender send in small batches. */
bool vb_udp_flow_has_room(const struct vb_udp_peer *peer)
{
	return atomic_load_explicit(&peer->shared->queued, memory_order_relaxed) <=
	       peer->capacity / 2;
}

void vb_udp_flow_count_read(struct vb_udp *udp, size_t len, size_t segment_len)
{
	uint32_t cost = 0;

	for (size_t at = 0; at < len; at += segment_len)
		cost += vb_link_packet_cost((uint32_t)VB_MIN(segment_len, len - at));
	udp->read += cost;
	if (release(udp->shared, cost) <= udp->window / 2)
		udp->unfilled_since = 0;
}

uint64_t vb_udp_flow_end(const struct vb_udp *udp)
{
	return udp->read + atomic_load(&udp->shared->queued);
}

/* An empty socket that counts as half full has claims on it which nobody may ever fill. */
static void expire_claims(struct vb_udp *udp)
{
	if (atomic_load(&udp->shared->queued) <= udp->window / 2) {
		udp->unfilled_since = 0;
	} else if (!udp->unfilled_since) {
		udp->unfilled_since = vb_now();
	} else if (vb_now() - udp->unfilled_since >= CLAIM_LIFE) {
		udp->unfilled_since = 0;
		atomic_store(&udp->shared->queued, 0);
	}
}

bool vb_udp_flow_has_read(struct vb_udp *udp, uint64_t end)
{
	if (udp->read >= end)
		return true;
	if (vb_sys(SYS_recvfrom, udp->watch.fd, NULL, 0, MSG_PEEK | MSG_DONTWAIT, NULL, NULL) >= 0)
		return false;
	expire_claims(udp);
	return true;
}
