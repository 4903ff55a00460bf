/* Completion queues and channels. */
#include "verbs/cq.h"
#include "base/loop.h"
#include "libibverbs/calls.h"

VB_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct vb_channel *channel = NULL;

	return VB_CREATED(VB_CALL(ibv_create_comp_channel, context,
				  vb_channel_create(vb_context_of(context), &channel)),
			  channel);
}

VB_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return vb_errno_value(
		VB_DESTROY(ibv_destroy_comp_channel, vb_channel_of(channel), vb_channel_destroy));
}

VB_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex init = { (uint32_t)cqe, cq_context, channel,
						  (uint32_t)comp_vector };
	struct vb_cq *cq = NULL;

	return VB_CREATED(
		VB_CALL(ibv_create_cq, context, vb_cq_create(vb_context_of(context), &init, &cq)),
		cq);
}

VB_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return vb_errno_value(
		VB_CALL_ON(ibv_resize_cq, vb_cq_of(cq), vb_cq_resize(vb_cq_of(cq), cqe)));
}

VB_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return vb_errno_value(VB_DESTROY(ibv_destroy_cq, vb_cq_of(cq), vb_cq_destroy));
}

static int arm(struct vb_cq *cq, bool solicited_only)
{
	VB_OBSERVE(arming, cq, false);
	vb_cq_arm(cq, solicited_only);
	VB_OBSERVE(arming, cq, true);
	vb_loop_hand_over();
	return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	struct vb_cq *own = vb_cq_of(cq);

	vb_placement_lock(&own->placement);
	return VB_IN_SHARD(own, true,
			   VB_FAULT(ibv_req_notify_cq, vb_context_of(cq->context)->device),
			   arm(own, solicited_only), (void)0);
}

static int await_event(struct vb_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	int err = 0;

	while (!err && vb_list_empty(&channel->announced)) {
		vb_loop_hand_over();
		if (vb_list_empty(&channel->announced))
			err = vb_notifier_await(&channel->notifier);
	}
	if (!err)
		err = VB_UNLESS(VB_FAULT(ibv_get_cq_event, channel->object.context->device), 0);
	if (err)
		return err;
	*cq = &vb_channel_fetch(channel)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

VB_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
			       void **cq_context)
{
	return vb_minus_one(
		VB_ON(channel->context, await_event(vb_channel_of(channel), cq, cq_context)));
}

VB_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	vb_lock();
	vb_object_acknowledge(&vb_cq_of(cq)->object, nevents);
	vb_unlock();
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
	struct vb_cq *cq = NULL;

	if (vb_failed(VB_CALL(ibv_create_cq, context,
			      vb_cq_create(vb_context_of(context), init, &cq))))
		return NULL;
	vb_install_extended_polls(&cq->ex, init->wc_flags);
	return &cq->ex;
}

void vb_install_cq_calls(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->context.ops.poll_cq = vb_poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
