/* Device memory: ours is ordinary memory that the program can reach only through verbs. */
#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/memory.h"

#define LEAST_ALIGNMENT 64
#define GREATEST_ALIGNMENT_LOG 16

static void reclaim_dm(struct vb_object *object)
{
	vb_dm_destroy(vb_container_of(object, struct vb_dm, object));
}

static const struct vb_object_type dm_type = { "device memory", reclaim_dm };

int vb_dm_create(struct vb_context *context, const struct ibv_alloc_dm_attr *attr,
		 struct vb_dm **dm)
{
	struct vb_device *device = context->device;
	struct vb_dm *created;
	uintptr_t alignment;

	if (!device->max_device_memory)
		return -EOPNOTSUPP;
	if (attr->comp_mask || !attr->length || attr->length > device->max_device_memory ||
	    attr->log_align_req > GREATEST_ALIGNMENT_LOG)
		return vb_refuse(-EINVAL,
				 "device memory takes a length of 1 to max_dm_size, a "
				 "log_align_req of up to %d, and no comp_mask",
				 GREATEST_ALIGNMENT_LOG);
	if (attr->length > device->max_device_memory - device->memory_in_use)
		return vb_refuse(-ENOMEM, "less than %zu bytes of max_dm_size are left",
				 attr->length);
	alignment = VB_MAX((uintptr_t)1 << attr->log_align_req, LEAST_ALIGNMENT);
	created = vb_alloc(sizeof(*created) + alignment + attr->length);
	if (!created)
		return -ENOMEM;
	created->ibv.context = &context->verbs.context;
	created->length = attr->length;
	created->bytes = vb_pointer(VB_ALIGN((uintptr_t)(created + 1), alignment));
	vb_object_add(&created->object, context, &dm_type);
	device->memory_in_use += attr->length;
	*dm = created;
	return 0;
}

int vb_dm_destroy(struct vb_dm *dm)
{
	if (dm->object.users)
		return vb_object_is_busy(&dm->object);
	dm->object.context->device->memory_in_use -= dm->length;
	vb_object_remove(&dm->object);
	vb_object_free(&dm->object, dm);
	return 0;
}

void *vb_dm_bytes(const struct vb_dm *dm, uint64_t offset, size_t length)
{
	return offset <= dm->length && length <= dm->length - offset ? dm->bytes + offset : NULL;
}
