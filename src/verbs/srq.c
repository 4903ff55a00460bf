#include "verbs/srq.h"

#include <string.h>

#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/cq.h"
#include "verbs/limit.h"
#include "verbs/queue.h"
#include "verbs/transport.h"

#define XRC_FIELDS (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)

static void reclaim_srq(struct vb_object *object)
{
	vb_srq_destroy(vb_container_of(object, struct vb_srq, object));
}

static const struct vb_object_type srq_type = { "shared receive queue", reclaim_srq,
						VB_RESOURCE_SRQ };

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *init)
{
	return init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
}

static int check_init(const struct vb_context *context, const struct ibv_srq_init_attr_ex *init)
{
	const struct vb_device *device = context->device;

	if (type_of(init) == IBV_SRQT_TM)
		return -EOPNOTSUPP;
	if (init->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED || type_of(init) > IBV_SRQT_TM)
		return vb_refuse(-EINVAL, "the SRQ's comp_mask or srq_type is unknown");
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd ||
	    !vb_context_is(context, init->pd->context))
		return vb_refuse(-EINVAL, "the SRQ's pd " VB_IS_NOT_OURS);
	if (type_of(init) == IBV_SRQT_XRC &&
	    ((init->comp_mask & XRC_FIELDS) != XRC_FIELDS || !init->xrcd || !init->cq ||
	     !vb_context_is(context, init->xrcd->context) ||
	     !vb_context_is(context, init->cq->context) || vb_cq_of(init->cq)->object.destroyed))
		return vb_refuse(-EINVAL, "the XRC SRQ's xrcd or cq " VB_IS_NOT_OURS);
	if (init->attr.max_wr < 1)
		return vb_refuse(-EINVAL, "the SRQ's max_wr is 0");
	if (VB_LIMIT_SIZE(device, max_srq_wr, init->attr.max_wr) ||
	    VB_LIMIT_SIZE(device, max_srq_sge, init->attr.max_sge))
		return -EINVAL;
	return VB_LIMIT_COUNT(device, max_srq, device->in_use.srqs);
}

static int pick_number(struct vb_device *device, uint32_t *number)
{
	for (uint32_t tries = 0; tries <= device->xrc_srqs.count; tries++) {
		int err = device->transport->srq_number(device, number);

		if (err || !vb_hash_find(&device->xrc_srqs, *number))
			return err;
	}
	return -ENOMEM;
}

static void join_domain(struct vb_srq *srq, struct vb_device *device,
			const struct ibv_srq_init_attr_ex *init, uint32_t number)
{
	vb_hash_insert(&device->xrc_srqs, &srq->by_number, number);
	srq->xrcd = vb_xrcd_of(init->xrcd);
	srq->cq = vb_cq_of(init->cq);
	srq->xrcd->object.users++;
	srq->cq->object.users++;
	vb_placement_go_home(&srq->cq->placement);
	srq->cq->placement.pins++;
}

static void leave_domain(struct vb_srq *srq, struct vb_device *device)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&device->qps, node));) {
		struct vb_qp *qp = vb_container_of(node, struct vb_qp, by_number);

		if (!qp->xrcd || qp->srq != srq)
			continue;
		if (qp->receiving)
			vb_qp_enter(qp, IBV_QPS_ERR);
		qp->srq = NULL;
		qp->recv_cq = NULL;
	}
	vb_cq_purge(srq->cq, &srq->queue);
	vb_hash_remove(&device->xrc_srqs, &srq->by_number);
	srq->xrcd->object.users--;
	srq->cq->object.users--;
	srq->cq->placement.pins--;
}

struct vb_srq *vb_xrc_find_srq(const struct vb_qp *qp, uint32_t srqn)
{
	struct vb_hash_node *node = vb_hash_find(&qp->device->xrc_srqs, srqn);
	struct vb_srq *srq = node ? vb_container_of(node, struct vb_srq, by_number) : NULL;

	return srq && qp->xrcd && srq->xrcd->domain == qp->xrcd->domain ? srq : NULL;
}

int vb_srq_create(struct vb_context *context, struct ibv_srq_init_attr_ex *init,
		  struct vb_srq **srq)
{
	int err = type_of(init) == IBV_SRQT_XRC ? vb_device_reopen(context->device) : 0;
	struct vb_srq *created;
	uint32_t number = 0;

	if (!err)
		err = check_init(context, init);
	if (!err && type_of(init) == IBV_SRQT_XRC)
		err = pick_number(context->device, &number);
	if (err)
		return err;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	created->max_sge = init->attr.max_sge = VB_MAX(init->attr.max_sge, 1);
	err = vb_queue_init(&created->queue, vb_pd_of(init->pd), init->attr.max_wr,
			    vb_recv_size(created->max_sge));
	if (err) {
		vb_free(created);
		return err;
	}
	created->ibv = (struct ibv_srq){
		.context = &context->verbs.context,
		.srq_context = init->srq_context,
		.pd = init->pd,
		.handle = vb_object_add(&created->object, context, &srq_type),
	};
	vb_placement_init(&created->placement, context->device);
	created->pd = vb_pd_of(init->pd)->number;
	created->queue.is_shared = true;
	vb_pd_of(init->pd)->object.users++;
	if (type_of(init) == IBV_SRQT_XRC)
		join_domain(created, context->device, init, number);
	context->device->in_use.srqs++;
	*srq = created;
	return 0;
}

int vb_srq_destroy(struct vb_srq *srq)
{
	struct vb_device *device = srq->object.context->device;

	if (srq->object.users)
		return vb_object_is_busy(&srq->object);
	if (srq->xrcd)
		leave_domain(srq, device);
	device->in_use.srqs--;
	vb_placement_fini(&srq->placement);
	vb_object_remove(&srq->object);
	vb_queue_fini(&srq->queue);
	vb_pd_of(srq->ibv.pd)->object.users--;
	vb_object_free(&srq->object, srq);
	return 0;
}

static int resize(struct vb_srq *srq, uint32_t capacity)
{
	struct vb_queue resized;
	int err = vb_queue_init(&resized, vb_pd_of(srq->ibv.pd), capacity, srq->queue.stride);

	if (err)
		return err;
	vb_placement_claim(&srq->placement);
	/* Only now, since allocating may have let another thread post. */
	if (capacity < srq->queue.posted - srq->queue.reaped) {
		vb_queue_fini(&resized);
		return vb_refuse(-EINVAL, "the SRQ has %u receives, more than a max_wr of %u",
				 srq->queue.posted - srq->queue.reaped, capacity);
	}
	resized.posted = resized.done = srq->queue.done;
	resized.reaped = srq->queue.reaped;
	resized.last_completion = srq->queue.last_completion;
	for (uint32_t i = srq->queue.done; i != srq->queue.posted; i++)
		memcpy(vb_queue_at(&resized, resized.posted++), vb_queue_at(&srq->queue, i),
		       resized.stride);
	resized.is_shared = true;
	srq->queue.done = srq->queue.posted; /* its receives live on */
	vb_queue_fini(&srq->queue);
	srq->queue = resized;
	return 0;
}

int vb_srq_modify(struct vb_srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	uint32_t capacity = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->queue.capacity;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->queue.limit;
	int err;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return vb_refuse(-EINVAL, "the SRQ's attr_mask %#x has unknown bits", mask);
	if (capacity < 1 || limit > capacity)
		return vb_refuse(-EINVAL,
				 "the SRQ's max_wr of %u is 0, or less than its srq_limit of %u",
				 capacity, limit);
	if (VB_LIMIT_SIZE(srq->object.context->device, max_srq_wr, capacity))
		return -EINVAL;
	err = capacity == srq->queue.capacity ? 0 : resize(srq, capacity);
	if (!err)
		srq->queue.limit = limit;
	return err;
}

int vb_srq_query(const struct vb_srq *srq, struct ibv_srq_attr *attr)
{
	*attr = (struct ibv_srq_attr){ srq->queue.capacity, srq->max_sge, srq->queue.limit };
	return 0;
}

bool vb_srq_take(struct vb_srq *srq, struct vb_recv *to)
{
	struct vb_queue *queue = &srq->queue;
	const struct vb_recv *oldest;

	if (queue->done == queue->posted)
		return false;
	oldest = vb_queue_at(queue, queue->done);
	memcpy(to, oldest, vb_recv_size(oldest->num_sge));
	queue->done++;
	if (vb_unlikely(queue->posted - queue->done < srq->queue.limit)) {
		struct ibv_async_event event = { .element.srq = &srq->ibv,
						 .event_type = IBV_EVENT_SRQ_LIMIT_REACHED };

		srq->queue.limit = 0;
		vb_event_raise(srq->object.context, &srq->object, &event);
	}
	return true;
}
