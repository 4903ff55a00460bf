/* Finding and opening devices, and their asynchronous events. */
#include <stdlib.h>

#include "libibverbs/calls.h"
#include "process/process.h"
#include "verbs/cq.h"
#include "verbs/srq.h"

#undef ibv_get_device_list

static int list_devices(struct ibv_device **list, int *count)
{
	struct vb_devices devices;
	int err = vb_process_devices(&devices);

	if (!err)
		err = VB_UNLESS(VB_FAULT(ibv_get_device_list, NULL), 0);
	for (unsigned i = 0; !err && i < devices.count; i++)
		if (vb_device_is_head(devices.at[i]) && !devices.at[i]->is_removed)
			list[(*count)++] = &devices.at[i]->listing->ibv;
	return err;
}

VB_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	/* From malloc, as in libibverbs: qperf gives it to free. */
	struct ibv_device **list = calloc(VB_MAX_DEVICES + 1, sizeof(void *));
	int count = 0;
	int err = list ? VB_LOCKED(list_devices(list, &count)) : -ENOMEM;

	if (num_devices)
		*num_devices = count;
	if (!err)
		return list;
	free(list);
	errno = -err;
	return NULL;
}

VB_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

VB_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

VB_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return vb_device_of(device)->attr.node_guid;
}

VB_EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return (int)vb_container_of(device, struct vb_listing, ibv)->index;
}

static int open_device(struct ibv_device *listed, struct vb_context **context)
{
	struct vb_device *device = vb_device_of(listed);
	int err = device->is_removed || listed != &device->listing->ibv
			  ? -EIO
			  : vb_context_open(device, context);

	if (!err)
		vb_lab_use_device(device);
	return err;
}

VB_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct vb_context *context = NULL;

	if (vb_failed(VB_LOCKED(VB_UNLESS(VB_FAULT(ibv_open_device, vb_device_of(device)),
					  open_device(device, &context)))))
		return NULL;
	vb_install_cq_calls(&context->verbs);
	vb_install_memory_calls(&context->verbs);
	vb_install_qp_calls(&context->verbs);
	vb_install_query_calls(&context->verbs);
	vb_install_srq_calls(&context->verbs);
	return &context->verbs.context;
}

VB_EXPORT int ibv_close_device(struct ibv_context *context)
{
	return vb_minus_one(VB_ON(context, vb_context_close(vb_context_of(context))));
}

/* No hand-over: the thread that waits here is rarely the one that polls. */
static int await_event(struct vb_context *context, struct ibv_async_event *event)
{
	int err = 0;

	while (!err && !vb_event_fetch(context, event))
		err = vb_notifier_await(&context->event_notifier);
	return err;
}

VB_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return vb_minus_one(VB_ON(context, await_event(vb_context_of(context), event)));
}

static struct vb_object *subject_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &vb_cq_of(event->element.cq)->object;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &vb_qp_of(event->element.qp)->object;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &vb_srq_of(event->element.srq)->object;
	default:
		return NULL;
	}
}

VB_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct vb_object *subject = subject_of(event);

	if (!subject)
		return;
	vb_lock();
	vb_object_acknowledge(subject, 1);
	vb_unlock();
}
