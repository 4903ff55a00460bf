#include "verbs/pd.h"

#include "base/alloc.h"
#include "base/lock.h"
#include "observe/observe.h"
#include "verbs/limit.h"

/* A permission for confidential guests, of which we need not make use. Older headers lack it. */
#define PARENT_MAY_USE_UNPROTECTED_MEMORY (1U << 2)

static void reclaim_pd(struct vb_object *object)
{
	vb_pd_destroy(vb_container_of(object, struct vb_pd, object));
}

static const struct vb_object_type pd_type = { "protection domain", reclaim_pd, VB_RESOURCE_PD };

int vb_pd_create(struct vb_context *context, struct vb_pd **pd)
{
	struct vb_device *device = context->device;
	int err = VB_LIMIT_COUNT(device, max_pd, device->in_use.pds);
	struct vb_pd *created;

	if (err)
		return err;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	device->in_use.pds++;
	created->ibv.context = &context->verbs.context;
	created->number = created->ibv.handle = vb_object_add(&created->object, context, &pd_type);
	*pd = created;
	return 0;
}

int vb_pd_create_parent(struct vb_context *context, const struct ibv_parent_domain_init_attr *attr,
			struct vb_pd **pd)
{
	const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			       IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
			       PARENT_MAY_USE_UNPROTECTED_MEMORY;
	bool allocates = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	struct ibv_parent_domain_init_attr *kept;
	int err;

	if (attr->comp_mask & ~known || !attr->pd || (allocates && (!attr->alloc || !attr->free)))
		return vb_refuse(-EINVAL, "the parent domain lacks its pd, alloc or free, or its "
					  "comp_mask is unknown");
	if (!vb_context_is(context, attr->pd->context) ||
	    (attr->td && !vb_context_is(context, attr->td->context)))
		return vb_refuse(-EINVAL,
				 "the parent domain's pd or td belongs to another context");
	err = vb_pd_create(context, pd);
	if (err)
		return err;
	kept = &(*pd)->parent;
	*kept = (struct ibv_parent_domain_init_attr){ .pd = attr->pd, .td = attr->td };
	if (allocates) {
		kept->alloc = attr->alloc;
		kept->free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		kept->pd_context = attr->pd_context;
	(*pd)->number = vb_pd_of(attr->pd)->number;
	vb_pd_of(attr->pd)->object.users++;
	if (attr->td)
		vb_td_of(attr->td)->object.users++;
	return 0;
}

int vb_pd_destroy(struct vb_pd *pd)
{
	if (pd->object.users)
		return vb_object_is_busy(&pd->object);
	if (pd->parent.pd)
		vb_pd_of(pd->parent.pd)->object.users--;
	if (pd->parent.td)
		vb_td_of(pd->parent.td)->object.users--;
	pd->object.context->device->in_use.pds--;
	vb_object_remove(&pd->object);
	vb_object_free(&pd->object, pd);
	return 0;
}

static void reclaim_td(struct vb_object *object)
{
	vb_td_destroy(vb_container_of(object, struct vb_td, object));
}

static const struct vb_object_type td_type = { "thread domain", reclaim_td };

int vb_td_create(struct vb_context *context, struct vb_td **td)
{
	*td = vb_alloc(sizeof(**td));
	if (!*td)
		return -ENOMEM;
	(*td)->ibv.context = &context->verbs.context;
	vb_object_add(&(*td)->object, context, &td_type);
	return 0;
}

int vb_td_destroy(struct vb_td *td)
{
	if (td->object.users)
		return vb_object_is_busy(&td->object);
	vb_object_remove(&td->object);
	vb_object_free(&td->object, td);
	return 0;
}

/* The resource type's top half names a kernel driver, and we are none. */
#define QUEUE_RESOURCE 0

/* A block from a parent domain's allocator, with all that it takes to hand it back. */
struct vb_supplied {
	struct vb_postponed call;
	struct ibv_parent_domain_init_attr allocator; /* its `pd` is the parent domain */
	void *block;
};

static void ask_allocator(struct vb_supplied *supplied, struct vb_pd *pd, size_t size)
{
	struct ibv_parent_domain_init_attr *allocator = &supplied->allocator;

	*allocator = pd->parent;
	allocator->pd = &pd->ibv;
	pd->object.users++;
	vb_unlock_in_call();
	supplied->block = allocator->alloc(allocator->pd, allocator->pd_context, size,
					   VB_CACHE_LINE, QUEUE_RESOURCE);
	vb_relock();
	vb_claim_all(); /* in place of the caller's claims */
	pd->object.users--;
}

int vb_buffer_alloc(struct vb_buffer *buffer, struct vb_pd *pd, size_t size)
{
	*buffer = (struct vb_buffer){ 0 };
	if (pd && pd->parent.alloc && size) {
		struct vb_supplied *supplied = vb_alloc(sizeof(*supplied));
		void *block;

		if (!supplied)
			return -ENOMEM;
		ask_allocator(supplied, pd, size);
		block = supplied->block;
		if (block && (intptr_t)block != -1) { /* IBV_ALLOCATOR_USE_DEFAULT */
			*buffer = (struct vb_buffer){ block, supplied };
			return 0;
		}
		vb_free(supplied);
		if (!block)
			return vb_refuse(-ENOMEM, "the parent domain's allocator gave no %zu bytes",
					 size);
	}
	buffer->at = vb_alloc(size);
	return buffer->at ? 0 : -ENOMEM;
}

static void hand_back(struct vb_postponed *call)
{
	struct vb_supplied *supplied = vb_container_of(call, struct vb_supplied, call);
	const struct ibv_parent_domain_init_attr *allocator = &supplied->allocator;

	allocator->free(allocator->pd, allocator->pd_context, supplied->block, QUEUE_RESOURCE);
	vb_free(supplied);
}

void vb_buffer_free(struct vb_buffer *buffer)
{
	if (buffer->supplied)
		vb_postpone(&buffer->supplied->call, hand_back);
	else
		vb_free(buffer->at);
	*buffer = (struct vb_buffer){ 0 };
}
