/* Opening a device, and closing it with whatever is left on it. */
#include <unistd.h>

#include "base/alloc.h"
#include "verbs/lab.h"
#include "verbs/transport.h"

int vb_context_open(struct vb_device *device, struct vb_context **context)
{
	int err = device->transport->open ? device->transport->open(device) : 0;
	struct vb_context *opened;

	if (err)
		return err;
	opened = vb_alloc(sizeof(*opened));
	if (!opened)
		return -ENOMEM;
	err = vb_flag_open(&opened->event_flag);
	if (err) {
		vb_free(opened);
		return err;
	}
	opened->device = device;
	opened->verbs.sz = sizeof(opened->verbs);
	opened->verbs.context = (struct ibv_context){
		.device = &device->ibv,
		.cmd_fd = opened->event_flag.fd, /* takes no commands, but programs dup it */
		.async_fd = opened->event_flag.fd,
		/* One thread serves them all; programs expect as many as a soft device has. */
		.num_comp_vectors = (int)VB_MAX(sysconf(_SC_NPROCESSORS_CONF), 1),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = vb_pointer(UINTPTR_MAX),
	};
	vb_list_init(&opened->objects);
	vb_list_init(&opened->events);
	vb_list_append(&device->contexts, &opened->node);
	*context = opened;
	return 0;
}

/* Objects of another context may still depend on some; those are left alive. */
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
			object->type->reclaim(object);
			any = true;
		}
	}
	return any;
}

void vb_context_close(struct vb_context *context)
{
	if (vb_lab.check)
		vb_check_leaks(context, "the device was closed");
	while (reclaim_unused(context))
		continue;
	vb_list_remove(&context->node);
	if (!vb_list_empty(&context->objects))
		return;
	vb_events_discard(context);
	vb_flag_close(&context->event_flag);
	vb_free(context);
}
