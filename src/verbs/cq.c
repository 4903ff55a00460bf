#include "verbs/cq.h"

#include "base/alloc.h"
#include "base/timer.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/qp.h"

#define TIMESTAMP_FIELDS                                                                           \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static void reclaim_cq(struct vb_object *object)
{
	vb_cq_destroy(vb_container_of(object, struct vb_cq, object));
}

static const struct vb_object_type cq_type = { "completion queue", reclaim_cq, VB_RESOURCE_CQ };

static uint32_t index_at(const struct vb_cq *cq, uint32_t position)
{
	uint32_t index = cq->first + position;

	return index >= (uint32_t)cq->ibv.cqe ? index - (uint32_t)cq->ibv.cqe : index;
}

static struct vb_completion *entry_at(const struct vb_cq *cq, uint32_t position)
{
	return vb_cq_entry(cq, index_at(cq, position));
}

static void note_change(struct vb_cq *cq)
{
	cq->plain_end = cq->arming || cq->timestamps || cq->overrun ? 0 : (uint32_t)cq->ibv.cqe;
}

/* Stands for the queue of a purged completion. */
static const struct vb_queue no_queue;

/* Moves the completions that are not purged to `ring`, which may be the one that they are in. */
static void compact(struct vb_cq *cq, struct vb_buffer ring, int capacity)
{
	const struct vb_cq before = { .ibv.cqe = cq->ibv.cqe,
				      .ring = cq->ring,
				      .first = cq->first };
	uint32_t kept = 0;

	cq->first = ring.at == cq->ring.at ? cq->first : 0;
	cq->ring = ring;
	cq->ibv.cqe = capacity;
	for (uint32_t i = 0; i < vb_cq_count(cq); i++) {
		struct vb_completion *to = entry_at(cq, kept);

		if (entry_at(&before, i)->queue == &no_queue)
			continue;
		*to = *entry_at(&before, i);
		vb_cq_chain(cq, index_at(cq, kept), to->queue);
		kept++;
	}
	vb_cq_set_count(cq, kept);
	cq->purged = 0;
	note_change(cq);
}

static int check_init(const struct vb_context *context, const struct ibv_cq_init_attr_ex *init)
{
	if (init->cqe < 1)
		return vb_refuse(-EINVAL, "the CQ's cqe is 0");
	if (VB_LIMIT_SIZE(context->device, max_cqe, init->cqe))
		return -EINVAL;
	if (init->comp_vector >= (uint32_t)context->verbs.context.num_comp_vectors)
		return vb_refuse(-EINVAL, "the CQ's comp_vector is %d, and num_comp_vectors is %d",
				 (int)init->comp_vector, context->verbs.context.num_comp_vectors);
	if (init->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return vb_refuse(-EINVAL, "the CQ's comp_mask %#x has unknown bits",
				 init->comp_mask);
	if (init->channel && !vb_context_is(context, init->channel->context))
		return vb_refuse(-EINVAL, "the CQ's channel belongs to another context");
	if (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!init->parent_domain || !vb_context_is(context, init->parent_domain->context) ||
	     !vb_pd_of(init->parent_domain)->parent.pd))
		return vb_refuse(-EINVAL,
				 "the CQ's parent_domain is no parent domain of this context");
	if (init->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMP_FIELDS) ||
	    (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && init->flags & ~(uint32_t)KNOWN_FLAGS))
		return -EOPNOTSUPP;
	return VB_LIMIT_COUNT(context->device, max_cq, context->device->in_use.cqs);
}

int vb_cq_create(struct vb_context *context, const struct ibv_cq_init_attr_ex *init,
		 struct vb_cq **cq)
{
	uint32_t flags = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? init->flags : 0;
	int err = check_init(context, init);
	struct vb_cq *created;

	if (err)
		return err;

	uint32_t entries = vb_lab.traits & VB_ROUNDS_QUEUES_UP
				   ? VB_MIN(vb_power_of_two(init->cqe + 1) - 1,
					    (uint32_t)context->device->attr.max_cqe)
				   : init->cqe;

	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	if (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		created->parent_domain = vb_pd_of(init->parent_domain);
	err = vb_buffer_alloc(&created->ring, created->parent_domain,
			      entries * sizeof(struct vb_completion));
	if (err) {
		vb_free(created);
		return err;
	}
	created->ibv = (struct ibv_cq){
		.context = &context->verbs.context,
		.channel = init->channel,
		.cq_context = init->cq_context,
		.handle = vb_object_add(&created->object, context, &cq_type),
		.cqe = (int)entries,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	vb_placement_init(&created->placement, context->device);
	vb_affinity_init(&created->affinity);
	created->announce.run = vb_channel_announce;
	vb_batch_lock_init(&created->batch_lock, !(flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED));
	created->timestamps = init->wc_flags & TIMESTAMP_FIELDS;
	created->ignores_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	note_change(created);
	if (init->channel)
		init->channel->refcnt = (int)++vb_channel_of(init->channel)->object.users;
	if (created->parent_domain)
		created->parent_domain->object.users++;
	context->device->in_use.cqs++;
	*cq = created;
	return 0;
}

int vb_cq_destroy(struct vb_cq *cq)
{
	struct ibv_comp_channel *channel = cq->ibv.channel;

	if (cq->object.users)
		return vb_object_is_busy(&cq->object);
	vb_placement_fini(&cq->placement);
	vb_work_cancel(&cq->affinity.move);
	if (channel)
		vb_channel_withdraw(cq);
	cq->object.context->device->in_use.cqs--;
	vb_object_remove(&cq->object);
	if (channel)
		channel->refcnt = (int)--vb_channel_of(channel)->object.users;
	vb_cq_set_count(cq, 0);
	cq->closed = true;
	vb_buffer_free(&cq->ring);
	if (cq->parent_domain)
		cq->parent_domain->object.users--;
	vb_object_free(&cq->object, cq);
	return 0;
}

int vb_cq_resize(struct vb_cq *cq, int entries)
{
	struct vb_buffer ring, old;
	int err;

	if (entries < 1)
		return vb_refuse(-EINVAL, "the CQ's cqe is %d", entries);
	if (VB_LIMIT_SIZE(cq->object.context->device, max_cqe, (uint32_t)entries))
		return -EINVAL;
	err = vb_buffer_alloc(&ring, cq->parent_domain,
			      (size_t)entries * sizeof(struct vb_completion));
	if (err)
		return err;
	vb_placement_claim(&cq->placement);
	/* Only now, since allocating may have let more complete. */
	if ((uint32_t)entries < vb_cq_count(cq) - cq->purged) {
		vb_buffer_free(&ring);
		return vb_refuse(-EINVAL, "%u completions wait in the CQ, more than a cqe of %d",
				 vb_cq_count(cq) - cq->purged, entries);
	}
	old = cq->ring;
	compact(cq, ring, entries);
	vb_buffer_free(&old);
	return 0;
}

static void notify(struct vb_cq *cq)
{
	cq->arming = VB_UNARMED;
	note_change(cq);
	if (!cq->ibv.channel)
		return;
	cq->events_due++;
	vb_work_escalate(&cq->announce);
}

void vb_cq_arm(struct vb_cq *cq, bool solicited_only)
{
	if (!solicited_only)
		cq->arming = VB_ARMED;
	else if (cq->arming == VB_UNARMED)
		cq->arming = VB_ARMED_SOLICITED;
	note_change(cq);
	if (vb_unlikely(vb_lab.traits & VB_ARMING_SEES_OLD_COMPLETIONS) && !solicited_only &&
	    vb_cq_count(cq))
		notify(cq);
}

void vb_cq_skip_purged(struct vb_cq *cq)
{
	for (; cq->purged && entry_at(cq, 0)->queue == &no_queue; cq->purged--)
		vb_cq_drop(cq, 1, vb_cq_count(cq));
}

void vb_cq_overrun(struct vb_cq *cq)
{
	struct ibv_async_event event = { .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR };

	if (cq->overrun)
		return;
	cq->overrun = true;
	note_change(cq);
	vb_event_raise(cq->object.context, &cq->object, &event);
}

/* For a CQ that is full or in error. */
static bool make_room(struct vb_cq *cq)
{
	if (cq->overrun)
		return false;
	if (cq->purged) {
		compact(cq, cq->ring, cq->ibv.cqe);
		return true;
	}
	if (!cq->ignores_overrun) {
		VB_OBSERVE(cq_overran, cq);
		vb_cq_overrun(cq);
	}
	return false;
}

struct vb_completion *vb_cq_add(struct vb_cq *cq, struct vb_queue *queue, bool solicited)
{
	struct vb_completion *added;
	uint32_t count;

	if (vb_unlikely(vb_cq_count(cq) == (uint32_t)cq->ibv.cqe || cq->overrun) && !make_room(cq))
		return NULL;
	count = vb_cq_count(cq);
	added = vb_cq_chain(cq, index_at(cq, count), queue);
	vb_cq_set_count(cq, count + 1);
	if (vb_unlikely(cq->timestamps))
		added->timestamp = vb_now();
	if (cq->arming == VB_ARMED || (cq->arming == VB_ARMED_SOLICITED && solicited))
		notify(cq);
	return added;
}

/* NULL if the entry with this index has been polled, or is another's by now. */
static struct vb_completion *find(const struct vb_cq *cq, uint32_t index,
				  const struct vb_queue *queue)
{
	uint32_t capacity = (uint32_t)cq->ibv.cqe;
	uint32_t position = index >= cq->first ? index - cq->first : index + capacity - cq->first;

	if (index >= capacity || position >= vb_cq_count(cq))
		return NULL;
	return entry_at(cq, position)->queue == queue ? entry_at(cq, position) : NULL;
}

uint32_t vb_cq_purge(struct vb_cq *cq, const struct vb_queue *queue)
{
	uint32_t successes = 0;

	for (struct vb_completion *found = find(cq, queue->last_completion, queue); found;
	     found = find(cq, found->previous, queue)) {
		if (vb_lab.traits & VB_KEEPS_DEAD_QPS_COMPLETIONS) {
			found->queue = &cq->ownerless;
			continue;
		}
		successes += found->wc.status == IBV_WC_SUCCESS;
		found->queue = (struct vb_queue *)&no_queue;
		cq->purged++;
	}
	vb_cq_skip_purged(cq);
	return successes;
}
