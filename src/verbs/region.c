#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/memory.h"
#include "verbs/transport.h"

static void reclaim_region(struct vb_object *object)
{
	vb_region_destroy(vb_container_of(object, struct vb_region, object));
}

static const struct vb_object_type region_type = { "memory region", reclaim_region,
						   VB_RESOURCE_REGION };

static bool needs_pin(const struct vb_extent *extent)
{
	return !(extent->access & IBV_ACCESS_ON_DEMAND) && !extent->unpinned;
}

static int make_pin(struct vb_extent *extent, struct vb_pin **pin)
{
	*pin = extent->pin;
	extent->pin = NULL;
	if (*pin || !needs_pin(extent))
		return 0;
	*pin = vb_pin_create(extent->address, extent->length, vb_lab.check || vb_lab.explain);
	return *pin ? 0 : -ENOMEM;
}

/* Linux counts the pages that each region pins, also where regions overlap. */
static uint64_t locked_size(const struct vb_extent *extent)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

	if (!needs_pin(extent))
		return 0;
	return VB_ALIGN((uintptr_t)extent->address % page + extent->length, page);
}

static int check_size(const struct vb_device *device, const struct vb_extent *extent,
		      uint64_t freed)
{
	uint64_t locked = vb_lab.locked - freed;

	if (extent->access & IBV_ACCESS_ON_DEMAND && !device->has_on_demand_paging)
		return -EOPNOTSUPP;
	if (!extent->unpinned && VB_LIMIT_SIZE(device, max_mr_size, extent->length))
		return -EINVAL;
	if (locked_size(extent) <= vb_lab.lockable - locked)
		return 0;
	return vb_refuse(-ENOMEM,
			 "cannot register %zu bytes: %" PRIu64
			 " are registered, and --memlock is %" PRIu64,
			 extent->length, locked, vb_lab.lockable);
}

static void grant(struct vb_region *region, struct vb_pd *pd, const struct vb_extent *extent)
{
	struct vb_key *entry = region->entry;

	pd->object.users++;
	region->locked = locked_size(extent);
	vb_lab.locked += region->locked;
	region->ibv.pd = &pd->ibv;
	region->ibv.addr = extent->address;
	region->ibv.length = extent->length;
	region->is_dmabuf = extent->is_dmabuf;
	entry->pd = pd->number;
	entry->access = extent->access;
	entry->iova = extent->access & IBV_ACCESS_ZERO_BASED ? 0 : extent->iova;
	entry->length = extent->length;
	entry->address = (uintptr_t)extent->address;
	entry->pin = region->pin ? region->pin : &vb_unpinned;
	entry->kind = VB_KEY_REGION;
	vb_key_open(entry);
}

void vb_key_revoke(struct vb_device *device, struct vb_key *entry)
{
	bool was_shared = entry->kind >= VB_KEY_REGION && entry->access & VB_REMOTE_RIGHTS;

	vb_key_close(entry);
	entry->kind = VB_KEY_INVALID;
	if (was_shared && device->transport->key_revoked)
		device->transport->key_revoked(device, entry);
}

static void revoke_region(struct vb_region *region)
{
	vb_lab.locked -= region->locked;
	vb_key_revoke(region->object.context->device, region->entry);
	vb_pd_of(region->ibv.pd)->object.users--;
}

int vb_region_create(struct vb_pd *pd, struct vb_extent *extent, struct vb_region **region)
{
	struct vb_context *context = pd->object.context;
	struct vb_device *device = context->device;
	struct vb_region *created;
	int err = check_size(device, extent, 0);

	if (!err)
		err = VB_LIMIT_COUNT(device, max_mr, device->in_use.regions);
	if (err)
		return err;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	if (!make_pin(extent, &created->pin))
		created->entry = vb_key_claim(&device->keys, &created->object);
	if (!created->entry) {
		vb_pin_destroy(created->pin);
		vb_free(created);
		return -ENOMEM;
	}
	vb_nofault_install();
	device->in_use.regions++;
	created->ibv.context = pd->ibv.context;
	created->ibv.handle = vb_object_add(&created->object, context, &region_type);
	created->ibv.lkey = created->ibv.rkey = created->entry->key;
	grant(created, pd, extent);
	*region = created;
	return 0;
}

int vb_region_create_null(struct vb_pd *pd, struct vb_region **region)
{
	struct vb_extent everything = { .length = SIZE_MAX,
					.access = IBV_ACCESS_LOCAL_WRITE,
					.unpinned = true };
	int err;

	if (!vb_null_bytes(false) || !vb_null_bytes(true))
		return -ENOMEM;
	err = vb_region_create(pd, &everything, region);
	if (!err)
		(*region)->entry->kind = VB_KEY_NULL_REGION;
	return err;
}

int vb_region_create_on_dm(struct vb_pd *pd, struct vb_dm *dm, uint64_t offset, size_t length,
			   uint32_t access, struct vb_region **region)
{
	struct vb_extent extent = { vb_dm_bytes(dm, offset, length), length, 0, access, true };
	int err;

	if (!extent.address || dm->object.context != pd->object.context)
		return vb_refuse(
			-EINVAL,
			"the range is outside the device memory, or that is another context's");
	if (vb_access_check(access))
		return -EINVAL;
	if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED)
		return vb_refuse(
			-EINVAL,
			"device memory needs IBV_ACCESS_ZERO_BASED, and cannot be on demand");
	err = vb_region_create(pd, &extent, region);
	if (err)
		return err;
	(*region)->ibv.addr = NULL;
	(*region)->dm = dm;
	dm->object.users++;
	return 0;
}

int vb_region_change(struct vb_region *region, struct vb_pd *pd, struct vb_extent *extent,
		     bool moves)
{
	int err = check_size(region->object.context->device, extent, region->locked);
	struct vb_pin *pin = region->pin;

	if (region->object.users)
		return vb_object_is_busy(&region->object);
	if (region->dm || region->is_dmabuf || region->entry->kind == VB_KEY_NULL_REGION ||
	    pd->object.context != region->object.context)
		return vb_refuse(-EINVAL, "a null, dma-buf or device-memory region cannot be "
					  "registered again, nor any in another context");
	if (!err && (moves || !pin || !needs_pin(extent)))
		err = make_pin(extent, &pin);
	if (err)
		return err;
	revoke_region(region);
	if (pin != region->pin)
		vb_pin_destroy(region->pin);
	region->pin = pin;
	grant(region, pd, extent);
	return 0;
}

int vb_region_destroy(struct vb_region *region)
{
	struct vb_device *device = region->object.context->device;

	if (region->object.users)
		return vb_object_is_busy(&region->object);
	VB_OBSERVE(region_deregistered, region);
	revoke_region(region);
	vb_pin_destroy(region->pin);
	vb_key_release(&device->keys, region->entry);
	device->in_use.regions--;
	if (region->dm)
		region->dm->object.users--;
	vb_object_remove(&region->object);
	vb_object_free(&region->object, region);
	return 0;
}

struct vb_region *vb_region_find(const struct vb_device *device, uint32_t key)
{
	struct vb_object *owner = device->keys.owners[vb_key_slot(device->keys.secret, key)];

	if (!owner || owner->type != &region_type || vb_key_entry(&device->keys, key)->key != key)
		return NULL;
	return vb_container_of(owner, struct vb_region, object);
}

int vb_region_advised_pages(const struct vb_pd *pd, const struct ibv_sge *sge, bool writable,
			    void **address)
{
	const struct vb_key *entry = vb_key_entry(&pd->object.context->device->keys, sge->lkey);
	const struct vb_access access = { .key = sge->lkey,
					  .pd = pd->number,
					  .rights = writable ? IBV_ACCESS_LOCAL_WRITE : 0,
					  .iova = sge->addr,
					  .length = sge->length };
	enum vb_denial denial = vb_key_check(entry, &access);

	if (denial == VB_DENIED_KEY)
		return -ENOENT;
	if (denial == VB_DENIED_PD || denial == VB_DENIED_RIGHTS)
		return -EPERM;
	if (!(entry->access & IBV_ACCESS_ON_DEMAND))
		return vb_refuse(-EINVAL,
				 "region %#x is not IBV_ACCESS_ON_DEMAND, so it takes no advice",
				 sge->lkey);
	*address = vb_key_span(entry, sge->addr, sge->length).at;
	return denial ? -EFAULT : 0;
}
