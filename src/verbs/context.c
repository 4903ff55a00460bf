/* Opening a device, and closing it with whatever is left on it. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/lines.h"
#include "base/log.h"
#include "observe/observe.h"
#include "verbs/await.h"
#include "verbs/transport.h"

static int open_context(struct vb_device *device, struct vb_context **context)
{
	int err = vb_device_reopen(device);
	struct vb_context *opened;

	if (err)
		return err;
	opened = vb_alloc(sizeof(*opened));
	if (!opened)
		return -ENOMEM;
	err = vb_notifier_open(&opened->event_notifier);
	if (err) {
		vb_free(opened);
		return err;
	}
	opened->device = device;
	opened->verbs.sz = sizeof(opened->verbs);
	opened->verbs.context = (struct ibv_context){
		.device = &device->listing->ibv,
		.cmd_fd = opened->event_notifier.fd, /* takes no commands, but programs dup it */
		.async_fd = opened->event_notifier.fd,
		/* One thread serves them all; programs expect as many as a soft device has. */
		.num_comp_vectors = vb_cpu_count(),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = vb_pointer(UINTPTR_MAX),
	};
	vb_list_init(&opened->objects);
	vb_list_init(&opened->reclaimed);
	vb_list_init(&opened->events);
	vb_list_append(&device->contexts, &opened->node);
	*context = opened;
	return 0;
}

int vb_context_open(struct vb_device *device, struct vb_context **context)
{
	int err;

	vb_device_hold_ports(device);
	err = open_context(device, context);
	if (err)
		vb_device_release_ports(device);
	return err;
}

/* An XRC target that another context has opened is left alive. */
static bool reclaim_unused(struct vb_context *context)
{
	struct vb_list pending = VB_LIST_INIT(pending);
	struct vb_list *node;
	bool any = false;

	/* One at a time, since reclaiming an object may free another. */
	vb_list_splice(&pending, &context->objects);
	while ((node = vb_list_pop(&pending))) {
		struct vb_object *object = vb_container_of(node, struct vb_object, node);

		vb_list_append(&context->objects, node);
		object->unacknowledged = 0;
		if (!object->users) {
			object->reclaimed = true;
			object->type->reclaim(object);
			any = true;
		}
	}
	return any;
}

static void free_handle(struct vb_object *object)
{
	vb_list_remove(&object->node);
	vb_free(object->handle_blocks[1]);
	vb_free(object->handle_blocks[0]);
}

void vb_context_free(struct vb_context *context)
{
	vb_list_for_each_safe(object, &context->reclaimed, struct vb_object, node)
		free_handle(object);
	vb_events_discard(context);
	vb_list_remove(&context->node);
	vb_free(context);
}

static void free_if_unused(struct vb_context *context)
{
	if (vb_list_empty(&context->objects) && vb_list_empty(&context->reclaimed))
		vb_context_free(context);
}

int vb_context_close(struct vb_context *context)
{
	struct vb_device *device = context->device;

	vb_device_await_sends(device, context);
	VB_OBSERVE(context_closed, context);
	while (reclaim_unused(context))
		continue;
	context->closed = true;
	vb_notifier_close(&context->event_notifier, context->verbs.context.async_fd);
	vb_list_remove(&context->node);
	vb_list_append(&device->closed_contexts, &context->node);
	free_if_unused(context);
	vb_device_release_ports(device);
	return 0;
}

void vb_contexts_reclaim(struct vb_device *device)
{
	vb_list_for_each(context, &device->closed_contexts, struct vb_context, node)
		while (reclaim_unused(context))
			continue;
}

int vb_object_free_handle(struct vb_object *object)
{
	struct vb_context *context = object->context;

	vb_warn("the program destroys objects after ibv_close_device, which has destroyed them");
	free_handle(object);
	free_if_unused(context);
	return 0;
}
