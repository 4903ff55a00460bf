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

static const struct vb_object_type cq_type = { "completion queue", reclaim_cq };

static void set_count(struct vb_cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
}

static struct vb_completion *entry_at(const struct vb_cq *cq, uint32_t position)
{
	uint32_t index = cq->first + position;

	if (index >= (uint32_t)cq->ibv.cqe)
		index -= (uint32_t)cq->ibv.cqe;
	return (struct vb_completion *)cq->ring.at + index;
}

static int check_init(const struct vb_context *context, const struct ibv_cq_init_attr_ex *init)
{
	if (init->cqe < 1 || VB_LIMIT_SIZE(context->device, max_cqe, init->cqe) ||
	    init->comp_vector >= (uint32_t)context->verbs.context.num_comp_vectors ||
	    init->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return -EINVAL;
	if (init->channel && !vb_context_is(context, init->channel->context))
		return -EINVAL;
	if (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!init->parent_domain || !vb_context_is(context, init->parent_domain->context) ||
	     !vb_pd_of(init->parent_domain)->parent.pd))
		return -EINVAL;
	if (init->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMP_FIELDS) ||
	    (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && init->flags & ~(uint32_t)KNOWN_FLAGS))
		return -EOPNOTSUPP;
	return VB_LIMIT_COUNT(context->device, max_cq, context->device->in_use.cqs);
}

int vb_cq_create(struct vb_context *context, const struct ibv_cq_init_attr_ex *init,
		 struct vb_cq **cq)
{
	int err = check_init(context, init);
	struct vb_cq *created;

	if (err)
		return err;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	if (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		created->parent_domain = vb_pd_of(init->parent_domain);
	err = vb_buffer_alloc(&created->ring, created->parent_domain,
			      init->cqe * sizeof(struct vb_completion));
	if (err) {
		vb_free(created);
		return err;
	}
	created->ibv = (struct ibv_cq){
		.context = &context->verbs.context,
		.channel = init->channel,
		.cq_context = init->cq_context,
		.handle = vb_object_add(&created->object, context, &cq_type),
		.cqe = (int)init->cqe,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	created->timestamps = init->wc_flags & TIMESTAMP_FIELDS;
	created->ignores_overrun = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
				   init->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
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
		return -EBUSY;
	if (channel)
		vb_channel_withdraw(cq);
	cq->object.context->device->in_use.cqs--;
	vb_object_remove(&cq->object);
	if (channel)
		channel->refcnt = (int)--vb_channel_of(channel)->object.users;
	set_count(cq, 0);
	cq->closed = true;
	vb_buffer_free(&cq->ring);
	if (cq->parent_domain)
		cq->parent_domain->object.users--;
	vb_object_free(&cq->object, cq);
	return 0;
}

int vb_cq_resize(struct vb_cq *cq, int entries)
{
	struct vb_buffer ring;
	int err;

	if (entries < 1 || VB_LIMIT_SIZE(cq->object.context->device, max_cqe, (uint32_t)entries))
		return -EINVAL;
	err = vb_buffer_alloc(&ring, cq->parent_domain,
			      (size_t)entries * sizeof(struct vb_completion));
	if (err)
		return err;
	/* Only now, since allocating may have let more complete. */
	if ((uint32_t)entries < vb_cq_count(cq)) {
		vb_buffer_free(&ring);
		return -EINVAL;
	}
	for (uint32_t i = 0; i < vb_cq_count(cq); i++)
		((struct vb_completion *)ring.at)[i] = *entry_at(cq, i);
	vb_buffer_free(&cq->ring);
	cq->ring = ring;
	cq->first = 0;
	cq->ibv.cqe = entries;
	return 0;
}

void vb_cq_arm(struct vb_cq *cq, bool solicited_only)
{
	if (!solicited_only)
		cq->arming = VB_ARMED;
	else if (cq->arming == VB_UNARMED)
		cq->arming = VB_ARMED_SOLICITED;
}

const struct vb_completion *vb_cq_take(struct vb_cq *cq)
{
	uint32_t count = vb_cq_count(cq);
	const struct vb_completion *oldest;

	if (!count)
		return NULL;
	oldest = entry_at(cq, 0);
	if (oldest->reaped)
		*oldest->reaped = oldest->reap_to;
	set_count(cq, --count);
	/* Starting over whenever it is empty keeps a large CQ within a few cache lines. */
	cq->first = count && cq->first + 1 < (uint32_t)cq->ibv.cqe ? cq->first + 1 : 0;
	return oldest;
}

void vb_cq_overrun(struct vb_cq *cq)
{
	struct ibv_async_event event = { .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR };

	if (cq->overrun)
		return;
	cq->overrun = true;
	vb_event_raise(cq->object.context, &cq->object, &event);
}

struct vb_completion *vb_cq_add(struct vb_cq *cq, bool solicited)
{
	uint32_t count = vb_cq_count(cq);
	struct vb_completion *added;

	if (vb_unlikely(count == (uint32_t)cq->ibv.cqe || cq->overrun)) {
		if (cq->ignores_overrun || cq->overrun)
			return NULL;
		VB_OBSERVE(cq_overran, cq);
		vb_cq_overrun(cq);
		return NULL;
	}
	added = entry_at(cq, count);
	set_count(cq, count + 1);
	if (vb_unlikely(cq->timestamps))
		added->timestamp = vb_now();
	if (cq->arming == VB_ARMED || (cq->arming == VB_ARMED_SOLICITED && solicited)) {
		cq->arming = VB_UNARMED;
		if (cq->ibv.channel)
			vb_channel_announce(cq);
	}
	return added;
}

static bool belongs_to(const struct vb_completion *completion, const struct vb_qp *qp)
{
	if (!completion->reaped)
		return completion->wc.qp_num == qp->ibv.qp_num;
	return completion->reaped == &qp->sq.reaped || completion->reaped == &qp->rq.reaped;
}

uint32_t vb_cq_purge(struct vb_cq *cq, const struct vb_qp *qp)
{
	uint32_t kept = 0, successes = 0;

	for (uint32_t i = 0; i < vb_cq_count(cq); i++)
		if (belongs_to(entry_at(cq, i), qp))
			successes += entry_at(cq, i)->wc.status == IBV_WC_SUCCESS;
		else
			*entry_at(cq, kept++) = *entry_at(cq, i);
	set_count(cq, kept);
	return successes;
}
