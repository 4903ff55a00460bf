#include "verbs/object.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/timer.h"
#include "observe/observe.h"

static void enqueue(struct vb_context *context, struct vb_event *event)
{
	vb_list_append(&context->events, &event->in_context);
	if (event->object)
		vb_list_append(&event->object->events, &event->in_object);
	vb_notifier_set(&context->event_notifier);
}

static void publish(struct vb_work *work)
{
	struct vb_object *object = vb_container_of(work, struct vb_object, publish);

	for (struct vb_list *node; (node = vb_list_pop(&object->raised));)
		enqueue(object->context, vb_container_of(node, struct vb_event, in_object));
}

uint32_t vb_object_add(struct vb_object *object, struct vb_context *context,
		       const struct vb_object_type *type)
{
	object->type = type;
	object->context = context;
	object->publish.run = publish;
	vb_list_init(&object->events);
	vb_list_init(&object->raised);
	vb_list_append(&context->objects, &object->node);
	VB_OBSERVE(object_created, object);
	return object->handle = ++context->device->last_handle;
}

static void drop_event(struct vb_context *context, struct vb_event *event)
{
	vb_list_remove(&event->in_context);
	vb_list_remove(&event->in_object);
	if (event->object && event == &event->object->spare_event)
		event->object->spare_in_use = false;
	else
		vb_free(event);
	if (vb_list_empty(&context->events))
		vb_notifier_clear(&context->event_notifier);
}

void vb_object_remove(struct vb_object *object)
{
	struct vb_list *node;

	object->destroyed = true;
	vb_work_cancel(&object->publish);
	vb_list_splice(&object->events, &object->raised);
	while ((node = vb_list_pop(&object->events)))
		drop_event(object->context, vb_container_of(node, struct vb_event, in_object));
	vb_list_remove(&object->node);
	VB_OBSERVE(object_destroyed, object);
	vb_free(object->origin);
	object->origin = NULL;
	while (object->unacknowledged)
		vb_wait(&object->acknowledged, VB_NEVER);
}

void vb_object_free(struct vb_object *object, void *block)
{
	if (!object->reclaimed) {
		vb_free(block);
		return;
	}
	object->handle_blocks[0] = block;
	vb_list_append(&object->context->reclaimed, &object->node);
}

void vb_object_acknowledge(struct vb_object *object, uint32_t count)
{
	if (vb_unlikely(vb_lab.verbs) && vb_observers.object_abandoned(object))
		return;
	object->unacknowledged -= VB_MIN(count, object->unacknowledged);
	if (!object->unacknowledged)
		vb_wake_all(&object->acknowledged);
}

void vb_event_raise(struct vb_context *context, struct vb_object *object,
		    const struct ibv_async_event *event)
{
	bool spare_is_free = object && !atomic_exchange(&object->spare_in_use, true);
	struct vb_event *queued = spare_is_free ? &object->spare_event : vb_alloc(sizeof(*queued));

	if (!queued) {
		vb_warn("out of memory: an asynchronous event of type %d is lost",
			event->event_type);
		return;
	}
	queued->ibv = *event;
	queued->object = object;
	if (!object) {
		enqueue(context, queued);
		return;
	}
	vb_list_append(&object->raised, &queued->in_object);
	if (vb_in_control())
		publish(&object->publish);
	else
		vb_work_escalate(&object->publish);
}

bool vb_event_fetch(struct vb_context *context, struct ibv_async_event *event)
{
	struct vb_event *first = vb_list_first(&context->events, struct vb_event, in_context);

	if (!first)
		return false;
	*event = first->ibv;
	if (first->object)
		first->object->unacknowledged++;
	drop_event(context, first);
	return true;
}

void vb_events_discard(struct vb_context *context)
{
	struct vb_list *node;

	while ((node = vb_list_pop(&context->events)))
		drop_event(context, vb_container_of(node, struct vb_event, in_context));
}
