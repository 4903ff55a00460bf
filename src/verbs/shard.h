/*
 * A shard is the part of a device that one loop serves, and so the unit of parallelism.
 *
 * Everything starts in the device's home shard, on the control loop. A QP ties its CQs and its SRQ
 * together, and what such ties connect is always in one shard. When several threads contend for a
 * shard, each moves the CQs that it polls, and all that is tied to them, to a shard of its own.
 */
#ifndef VB_VERBS_SHARD_H
#define VB_VERBS_SHARD_H

#include "base/hash.h"
#include "base/lock.h"

struct vb_device;
struct vb_qp;

/* Kept by the transport and its links. */
struct vb_counters {
	uint64_t sent_packets, sent_bytes;
	uint64_t received_packets, received_bytes;
	uint64_t retransmissions;
	uint64_t rnr_naks;
	uint64_t dropped_packets;
	uint64_t missing_receives, early_requests, duplicate_requests; /* of the responder */
	uint64_t sequence_naks, timeouts;			       /* of the requester */
	uint64_t failed_sends, flushed_sends, failed_receives, flushed_receives;
};

#define VB_COUNTER_COUNT (sizeof(struct vb_counters) / sizeof(uint64_t))
#define VB_COUNTER(name) (offsetof(struct vb_counters, name) / sizeof(uint64_t))

union vb_counter_list {
	struct vb_counters named;
	uint64_t at[VB_COUNTER_COUNT];
};

void vb_counters_add(struct vb_counters *sum, const struct vb_counters *part);

struct vb_shard {
	struct vb_loop *loop;
	struct vb_device *device;
	struct vb_hash qps;	      /* by number */
	struct vb_counters *counters; /* the device's in the home shard */
	struct vb_list queues;	      /* of the struct vb_placement of its CQs and SRQs */
};

/* Where a QP, CQ or SRQ is. Changing that takes the control lock, and those of both shards. */
struct vb_placement {
	_Atomic(struct vb_loop *) loop;
	struct vb_shard *shard;

	/* The rest is for a CQ or an SRQ. */
	struct vb_list node, ties;
	struct vb_list visit; /* while a move is being planned */
	uint32_t pins;	      /* reasons to stay at home */
};

/* A QP's use of a CQ or SRQ. */
struct vb_tie {
	struct vb_qp *qp;
	struct vb_placement *queue;
	struct vb_list node;
};

/* Notices that the thread which polls a CQ shares its lock with others. */
struct vb_affinity {
	uint32_t polls_to_sample, sample_interval;
	uint32_t handovers; /* of that lock, when `poller` was first seen */
	const struct vb_thread *poller;
	struct vb_work move;
};

static inline struct vb_loop *vb_placement_loop(const struct vb_placement *placement)
{
	return atomic_load_explicit(&placement->loop, memory_order_relaxed);
}

/*
 * For an entry point that needs only this object's lock, once vb_lock_by_bias has failed. The
 * object may move meanwhile, which it cannot while the bias is ours.
 */
void vb_placement_lock_without_bias(const struct vb_placement *placement);
bool vb_placement_trylock_without_bias(const struct vb_placement *placement);

static inline void vb_placement_lock(const struct vb_placement *placement)
{
	if (!vb_lock_by_bias(vb_placement_loop(placement)))
		vb_placement_lock_without_bias(placement);
}

static inline void vb_placement_claim(const struct vb_placement *placement)
{
	vb_claim(vb_placement_loop(placement));
}

static inline bool vb_shard_is_home(const struct vb_shard *shard)
{
	return shard->loop == &vb_control_loop;
}

void vb_affinity_init(struct vb_affinity *affinity);
void vb_affinity_sample(struct vb_affinity *affinity);

/* Call at the end of each poll. */
static inline void vb_affinity_count(struct vb_affinity *affinity)
{
	if (vb_unlikely(!--affinity->polls_to_sample))
		vb_affinity_sample(affinity);
}

/* All below needs the control lock. */

void vb_shards_init(struct vb_device *device);
/* For a device with no CQ or SRQ away from home, and no link. */
void vb_shards_free(struct vb_device *device);
/* NULL if the device has none on the loop with that index. */
struct vb_shard *vb_shard_at(struct vb_device *device, uint32_t index);
/* Of all its shards, which it claims. */
struct vb_counters vb_device_counters(const struct vb_device *device);
/* Brings everything home, where it stays while the lab is on. */
void vb_shards_evacuate(struct vb_device *device);
/* The same in a forked child, whose QPs are inert. */
void vb_shards_forget(struct vb_device *device);

/* A CQ or an SRQ begins at home, and ends there, so that a late call finds a lock. */
void vb_placement_init(struct vb_placement *placement, struct vb_device *device);
void vb_placement_fini(struct vb_placement *placement);
/* Brings it home with all that is tied to it. */
void vb_placement_go_home(struct vb_placement *placement);

/* For a new QP: gathers its CQs and SRQ in one shard, and sets qp->placement to that. */
void vb_qp_choose_shard(struct vb_qp *qp);
/* Makes it known under this key to the device and its shard, and ties it to its CQs and SRQ. */
void vb_qp_enlist(struct vb_qp *qp, uint64_t key);
void vb_qp_delist(struct vb_qp *qp);
void vb_qp_go_home(struct vb_qp *qp);
/* On any port but the first, it stays at home. */
void vb_qp_set_port(struct vb_qp *qp, struct vb_device *port_device);

#endif
