/* Completion queues, and the channels that announce them. */
#ifndef VB_VERBS_CQ_H
#define VB_VERBS_CQ_H

#include <stdatomic.h>

#include "base/batch_lock.h"
#include "verbs/qp.h"

struct vb_channel {
	struct ibv_comp_channel ibv;
	struct vb_notifier notifier;
	struct vb_list announced; /* CQs with events to fetch */
	struct vb_object object;
};

struct vb_completion {
	struct ibv_wc wc;
	uint64_t timestamp;
	struct vb_queue *queue;
	uint32_t reap_to;  /* polling it frees the queue's slots up to here */
	uint32_t previous; /* where the queue's one before it is, if that is still there */
};

enum vb_arming {
	VB_UNARMED,
	VB_ARMED_SOLICITED,
	VB_ARMED,
};

struct vb_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct vb_placement placement;
	struct vb_affinity affinity;
	struct vb_buffer ring; /* ibv.cqe completions */
	uint32_t first;
	atomic_uint count;  /* read without the lock, to skip a poll */
	uint32_t purged;    /* of those, which only take up room; the first never is one */
	uint32_t plain_end; /* ibv.cqe, or 0 while adding takes more than filling in an entry */
	enum vb_arming arming;
	bool timestamps, ignores_overrun, overrun, was_misread;
	bool closed; /* object.reclaimed, where a poll finds it in the cache */

	uint32_t events_due; /* to be announced, which takes the control lock */
	struct vb_work announce;
	uint32_t events; /* announced, and not yet fetched */
	struct vb_list in_channel;
	struct vb_pd *parent_domain;
	struct vb_batch_lock batch_lock;
	struct vb_queue ownerless;    /* for the completions that outlive their queue */
	struct vb_completion current; /* for the ibv_wc_read_* calls */
	struct vb_object object;
};

static inline struct vb_cq *vb_cq_of(struct ibv_cq *cq)
{
	return vb_container_of(cq, struct vb_cq, ibv);
}

static inline struct vb_channel *vb_channel_of(struct ibv_comp_channel *channel)
{
	return vb_container_of(channel, struct vb_channel, ibv);
}

static inline uint32_t vb_cq_count(const struct vb_cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

int vb_channel_create(struct vb_context *context, struct vb_channel **channel);
int vb_channel_destroy(struct vb_channel *channel);
/* The CQ of the oldest event, which then awaits its acknowledgement. There must be one. */
struct vb_cq *vb_channel_fetch(struct vb_channel *channel);
void vb_channel_announce(struct vb_work *announce);
void vb_channel_withdraw(struct vb_cq *cq);

int vb_cq_create(struct vb_context *context, const struct ibv_cq_init_attr_ex *init,
		 struct vb_cq **cq);
int vb_cq_destroy(struct vb_cq *cq);
int vb_cq_resize(struct vb_cq *cq, int entries);
void vb_cq_arm(struct vb_cq *cq, bool solicited_only);

/* Adds an entry for the caller to fill in; NULL when the CQ has overrun. */
struct vb_completion *vb_cq_add(struct vb_cq *cq, struct vb_queue *queue, bool solicited);
/* Puts the CQ in error, as an overrun does. */
void vb_cq_overrun(struct vb_cq *cq);
/*
 * Removes a work queue's completions, as adapters do when its QP is reset or destroyed. Returns how
 * many of them were successful.
 */
uint32_t vb_cq_purge(struct vb_cq *cq, const struct vb_queue *queue);
/* Drops the purged completions that come first. */
void vb_cq_skip_purged(struct vb_cq *cq);

VB_INLINE struct vb_completion *vb_cq_entry(const struct vb_cq *cq, uint32_t index)
{
	return (struct vb_completion *)cq->ring.at + index;
}

VB_INLINE void vb_cq_set_count(struct vb_cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
}

/* Purging follows these chains, so that it costs nothing for other QPs' completions. */
VB_INLINE struct vb_completion *vb_cq_chain(const struct vb_cq *cq, uint32_t index,
					    struct vb_queue *queue)
{
	struct vb_completion *completion = vb_cq_entry(cq, index);

	completion->previous = queue->last_completion;
	queue->last_completion = index;
	return completion;
}

VB_INLINE bool vb_cq_has_plain_room(const struct vb_cq *cq, uint32_t count)
{
	return cq->first + count < cq->plain_end;
}

/* vb_cq_add for a CQ that has `count` completions, and plain room. */
VB_INLINE struct vb_completion *vb_cq_add_plainly(struct vb_cq *cq, uint32_t count,
						  struct vb_queue *queue)
{
	uint32_t index = cq->first + count;

	vb_cq_set_count(cq, count + 1);
	return vb_cq_chain(cq, index, queue);
}

/* Of the `count` that it has. They must not wrap around the ring. */
VB_INLINE void vb_cq_drop(struct vb_cq *cq, uint32_t dropped, uint32_t count)
{
	uint32_t first = cq->first + dropped;

	vb_cq_set_count(cq, count - dropped);
	/* Starting over whenever it is empty keeps a large CQ within a few cache lines. */
	cq->first = dropped == count || first == (uint32_t)cq->ibv.cqe ? 0 : first;
}

VB_INLINE void vb_completion_reap(const struct vb_completion *completion)
{
	struct vb_queue *queue = completion->queue;

	if (queue->shared)
		queue->shared->reaped++;
	queue->reaped = completion->reap_to;
}

/* Removes the oldest of its `count` completions, which stays readable until the next is added. */
VB_INLINE const struct vb_completion *vb_cq_take(struct vb_cq *cq, uint32_t count)
{
	const struct vb_completion *oldest = vb_cq_entry(cq, cq->first);

	vb_completion_reap(oldest);
	vb_cq_drop(cq, 1, count);
	if (vb_unlikely(cq->purged))
		vb_cq_skip_purged(cq);
	return oldest;
}

#endif
