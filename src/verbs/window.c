/* Memory windows: binding them, and invalidating keys. */
#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/memory.h"
#include "verbs/post.h"
#include "verbs/transport.h"

#define KEY_TAG 0xffU

static void reclaim_window(struct vb_object *object)
{
	vb_window_destroy(vb_container_of(object, struct vb_window, object));
}

const struct vb_object_type vb_window_type = { "memory window", reclaim_window };

int vb_window_create(struct vb_pd *pd, enum ibv_mw_type type, struct vb_window **window)
{
	struct vb_context *context = pd->object.context;
	struct vb_device *device = context->device;
	struct vb_window *created;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return vb_refuse(-EINVAL, "a window's type is 1 or 2, not %d", type);
	if (VB_LIMIT_COUNT(device, max_mw, device->in_use.windows))
		return -ENOMEM;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	created->entry = vb_key_claim(&device->keys, &created->object);
	if (!created->entry) {
		vb_free(created);
		return -ENOMEM;
	}
	created->entry->pd = pd->number;
	created->ibv =
		(struct ibv_mw){ pd->ibv.context, &pd->ibv, created->entry->key,
				 vb_object_add(&created->object, context, &vb_window_type), type };
	device->in_use.windows++;
	pd->object.users++;
	*window = created;
	return 0;
}

static void unbind(struct vb_window *window)
{
	if (!window->region)
		return;
	vb_key_revoke(window->object.context->device, window->entry);
	vb_list_remove(&window->in_qp);
	window->region->object.users--;
	window->region = NULL;
}

int vb_window_destroy(struct vb_window *window)
{
	struct vb_device *device = window->object.context->device;

	unbind(window);
	vb_key_release(&device->keys, window->entry);
	device->in_use.windows--;
	vb_pd_of(window->ibv.pd)->object.users--;
	vb_object_remove(&window->object);
	vb_object_free(&window->object, window);
	return 0;
}

void vb_windows_unbind(struct vb_qp *qp)
{
	vb_list_for_each_safe(window, &qp->windows, struct vb_window, in_qp)
		unbind(window);
}

/* Whatever the key's tag. */
static struct vb_window *find_window(const struct vb_device *device, uint32_t key)
{
	struct vb_object *owner = device->keys.owners[vb_key_slot(device->keys.secret, key)];

	if (!owner || owner->type != &vb_window_type ||
	    (vb_key_entry(&device->keys, key)->key ^ key) & ~KEY_TAG)
		return NULL;
	return vb_container_of(owner, struct vb_window, object);
}

struct vb_region *vb_region_behind(const struct vb_device *device, const struct vb_key *entry)
{
	const struct vb_window *window = find_window(device, entry->key);

	return window ? window->region : vb_region_find(device, entry->key);
}

int vb_window_post_bind(struct vb_qp *qp, struct vb_window *window, const struct ibv_mw_bind *bind)
{
	const struct ibv_mw_bind_info *info = &bind->bind_info;
	uint32_t rkey = ibv_inc_rkey(window->ibv.rkey);
	int err;

	if (window->ibv.type != IBV_MW_TYPE_1 || info->mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return vb_refuse(
			-EINVAL,
			"ibv_bind_mw takes only type 1 windows, and not IBV_ACCESS_ZERO_BASED");
	if (info->mr && vb_region_of(info->mr)->entry->pd != window->entry->pd)
		return -EPERM;
	vb_placement_claim(&qp->placement);
	err = vb_qp_post_type_1_bind(qp, &window->ibv, rkey, bind);
	if (!err)
		window->ibv.rkey = rkey;
	return err;
}

static bool region_allows(const struct vb_qp *qp, const struct vb_region *region,
			  const struct vb_send *send)
{
	bool writes = send->bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	const struct vb_access access = {
		.key = send->bind.region_key,
		.pd = qp->pd,
		.rights = IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0),
		.iova = send->bind.iova,
		.length = send->bind.length,
	};

	return region && !(region->entry->access & IBV_ACCESS_ZERO_BASED) &&
	       vb_key_check(region->entry, &access) == VB_GRANTED;
}

static bool bind_window(struct vb_qp *qp, const struct vb_send *send)
{
	struct vb_window *window = find_window(qp->device, send->bind.window_key);
	struct vb_region *region = vb_region_find(qp->device, send->bind.region_key);
	struct vb_key *entry;
	bool type_2;

	if (!window || window->entry->pd != qp->pd)
		return false;
	type_2 = window->ibv.type == IBV_MW_TYPE_2;
	if (type_2 && (window->region || !send->bind.length))
		return false;
	if (send->bind.length && !region_allows(qp, region, send))
		return false;
	unbind(window);
	entry = window->entry;
	entry->key = (entry->key & ~KEY_TAG) | (send->bind.new_key & KEY_TAG);
	if (!send->bind.length)
		return true;
	window->region = region;
	region->object.users++;
	if (type_2)
		vb_list_append(&qp->windows, &window->in_qp);
	entry->qpn = type_2 ? qp->ibv.qp_num : 0;
	entry->access = send->bind.access & VB_REMOTE_RIGHTS;
	entry->iova = send->bind.access & IBV_ACCESS_ZERO_BASED ? 0 : send->bind.iova;
	entry->length = send->bind.length;
	entry->address = region->entry->address + (send->bind.iova - region->entry->iova);
	entry->pin = region->entry->pin;
	entry->kind = VB_KEY_WINDOW;
	vb_key_open(entry);
	return true;
}

/* InfiniBand invalidates type 2 windows alone; iWARP also a region that has no window on it. */
static enum vb_denial invalidate(struct vb_qp *qp, uint32_t key, bool by_peer)
{
	struct vb_key *entry = vb_key_entry(&qp->device->keys, key);
	struct vb_window *window = find_window(qp->device, key);
	struct vb_region *region = vb_region_find(qp->device, key);

	if (entry->key != key || entry->kind == VB_KEY_FREE ||
	    (by_peer && entry->kind == VB_KEY_INVALID))
		return VB_DENIED_KEY;
	if (entry->pd != qp->pd || (by_peer && entry->qpn && entry->qpn != qp->ibv.qp_num))
		return VB_DENIED_PD;
	if (window && window->ibv.type == IBV_MW_TYPE_2) {
		unbind(window);
		return VB_GRANTED;
	}
	if (!region || !vb_device_is_iwarp(qp->device) || region->object.users)
		return VB_DENIED_OPERATION;
	if (by_peer && !(entry->access & VB_REMOTE_RIGHTS))
		return VB_DENIED_RIGHTS;
	vb_key_revoke(qp->device, entry);
	return VB_GRANTED;
}

enum vb_denial vb_remote_invalidate(struct vb_qp *qp, uint32_t rkey)
{
	return invalidate(qp, rkey, true);
}

enum ibv_wc_status vb_send_run_local(struct vb_qp *qp, const struct vb_send *send)
{
	bool done = send->opcode == IBV_WR_BIND_MW
			    ? bind_window(qp, send)
			    : invalidate(qp, send->invalidate_rkey, false) == VB_GRANTED;

	return done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}
