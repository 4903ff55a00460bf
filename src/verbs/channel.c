#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/cq.h"

static void reclaim_channel(struct vb_object *object)
{
	vb_channel_destroy(vb_container_of(object, struct vb_channel, object));
}

static const struct vb_object_type channel_type = { "completion channel", reclaim_channel };

int vb_channel_create(struct vb_context *context, struct vb_channel **channel)
{
	struct vb_channel *created = vb_alloc(sizeof(*created));
	int err = created ? vb_notifier_open(&created->notifier) : -ENOMEM;

	if (err) {
		vb_free(created);
		return err;
	}
	created->ibv.context = &context->verbs.context;
	created->ibv.fd = created->notifier.fd;
	vb_list_init(&created->announced);
	vb_object_add(&created->object, context, &channel_type);
	*channel = created;
	return 0;
}

int vb_channel_destroy(struct vb_channel *channel)
{
	if (channel->object.users)
		return vb_object_is_busy(&channel->object);
	vb_notifier_close(&channel->notifier, channel->ibv.fd);
	vb_object_remove(&channel->object);
	vb_object_free(&channel->object, channel);
	return 0;
}

void vb_channel_announce(struct vb_work *announce)
{
	struct vb_cq *cq = vb_container_of(announce, struct vb_cq, announce);
	struct vb_channel *channel = vb_channel_of(cq->ibv.channel);

	if (!cq->events)
		vb_list_append(&channel->announced, &cq->in_channel);
	cq->events += cq->events_due;
	cq->events_due = 0;
	vb_notifier_set(&channel->notifier);
}

struct vb_cq *vb_channel_fetch(struct vb_channel *channel)
{
	struct vb_list *node = vb_list_pop(&channel->announced);
	struct vb_cq *cq = vb_container_of(node, struct vb_cq, in_channel);

	cq->object.unacknowledged++;
	if (--cq->events)
		vb_list_append(&channel->announced, node);
	if (vb_list_empty(&channel->announced))
		vb_notifier_clear(&channel->notifier);
	return cq;
}

void vb_channel_withdraw(struct vb_cq *cq)
{
	struct vb_channel *channel = vb_channel_of(cq->ibv.channel);

	vb_work_cancel(&cq->announce);
	cq->events = 0;
	vb_list_remove(&cq->in_channel);
	if (vb_list_empty(&channel->announced))
		vb_notifier_clear(&channel->notifier);
}
