#include "lab/control/resources.h"

#include <stdio.h>

#include "lab/faults/faults.h"
#include "verbs/memory.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

void (*vb_resources_list_cm_ids)(struct vb_resource_list *list);

void vb_resource_add(struct vb_resource_list *list, const struct vb_device *device,
		     struct vb_resource *resource)
{
	snprintf(resource->device, sizeof(resource->device), "%.*s", VB_DEVICE_NAME_SIZE - 1,
		 device->ibv.name);
	resource->port = resource->port ? resource->port : device->port_num;
	list->add(list, resource);
}

/* Another handle for an XRC target is no QP of its own. */
static bool describe_qp(struct vb_resource *resource, struct vb_qp *qp)
{
	struct ibv_qp_attr attr = qp->attr;

	if (qp->target || vb_qp_inherited(qp))
		return false;
	if (qp->device->transport->qp_query)
		qp->device->transport->qp_query(qp, &attr);
	resource->id = qp->ibv.handle;
	resource->port = qp->port_device->port_num;
	resource->pd = qp->xrcd ? 0 : qp->pd;
	resource->qp.number = qp->ibv.qp_num;
	resource->qp.peer = attr.dest_qp_num;
	resource->qp.type = qp->ibv.qp_type;
	resource->qp.state = qp->state;
	resource->qp.send_psn = attr.sq_psn;
	resource->qp.receive_psn = attr.rq_psn;
	return true;
}

/* False for what the kernel would not know of. */
static bool describe(struct vb_resource *resource, struct vb_object *object)
{
	const struct vb_region *region;
	const struct vb_srq *srq;
	const struct vb_pd *pd;

	switch (resource->kind) {
	case VB_RESOURCE_PD:
		pd = vb_container_of(object, struct vb_pd, object);
		resource->id = pd->number;
		return !pd->parent.pd;
	case VB_RESOURCE_CQ:
		resource->id = vb_container_of(object, struct vb_cq, object)->ibv.handle;
		resource->cq_entries = vb_container_of(object, struct vb_cq, object)->ibv.cqe;
		return true;
	case VB_RESOURCE_REGION:
		region = vb_container_of(object, struct vb_region, object);
		resource->id = region->ibv.handle;
		resource->pd = region->entry->pd;
		resource->region_length = region->entry->length;
		return true;
	case VB_RESOURCE_SRQ:
		srq = vb_container_of(object, struct vb_srq, object);
		resource->id = srq->ibv.handle;
		resource->pd = srq->pd;
		resource->srq_type = srq->xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
		return true;
	case VB_RESOURCE_QP:
		return describe_qp(resource, vb_container_of(object, struct vb_qp, object));
	default:
		return false;
	}
}

static void list_context(struct vb_resource_list *list, const struct vb_context *context)
{
	uint32_t id = (uint32_t)context->verbs.context.async_fd;

	vb_resource_add(list, context->device,
			&(struct vb_resource){ .kind = VB_RESOURCE_CONTEXT, .id = id });
	vb_list_for_each(object, &context->objects, struct vb_object, node) {
		struct vb_resource resource = { .kind = object->type->resource,
						.context = id,
						.users = object->users };

		if (describe(&resource, object))
			vb_resource_add(list, context->device, &resource);
	}
}

void vb_resources_list(struct vb_resource_list *list)
{
	vb_claim_all();
	vb_lab_for_each_device(device) {
		vb_list_for_each(context, &device->contexts, struct vb_context, node)
			list_context(list, context);
	}
	if (vb_resources_list_cm_ids)
		vb_resources_list_cm_ids(list);
}
