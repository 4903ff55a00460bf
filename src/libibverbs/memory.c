/* Protection domains, regions, windows and device memory. */
#include <string.h>

#include "libibverbs/calls.h"
#include "verbs/memory.h"
#include "verbs/qp.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define REREG_FLAGS                                                                                \
	(IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS)

VB_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct vb_pd *pd = NULL;

	return VB_CREATED(VB_CALL(ibv_alloc_pd, context, vb_pd_create(vb_context_of(context), &pd)),
			  pd);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct vb_pd *pd = NULL;

	return VB_CREATED(
		VB_ON_DEVICE(context, vb_pd_create_parent(vb_context_of(context), attr, &pd)), pd);
}

VB_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return vb_errno_value(VB_DESTROY(ibv_dealloc_pd, vb_pd_of(pd), vb_pd_destroy));
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct vb_td *td = NULL;
	int err = attr->comp_mask
			  ? vb_refuse(-EINVAL, "the thread domain's comp_mask is not 0")
			  : VB_ON_DEVICE(context, vb_td_create(vb_context_of(context), &td));

	return VB_CREATED(err, td);
}

static int dealloc_td(struct ibv_td *td)
{
	return vb_errno_value(VB_ENDING(vb_td_of(td), vb_td_destroy(vb_td_of(td))));
}

static void drop_extent(struct vb_extent *extent)
{
	if (!extent->pin)
		return;
	vb_lock();
	vb_pin_destroy(extent->pin);
	vb_unlock();
}

/* `err` is that of preparing the extent. */
static struct ibv_mr *create_region(struct ibv_pd *pd, struct vb_extent *extent, int err)
{
	struct vb_region *region = NULL;

	if (!err)
		err = VB_CALL(ibv_reg_mr, pd->context,
			      vb_region_create(vb_pd_of(pd), extent, &region));
	drop_extent(extent);
	return VB_CREATED(err, region);
}

VB_EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					   uint64_t iova, int fd, int access)
{
	struct vb_extent extent = { NULL, length, iova, (uint32_t)access };
	struct ibv_mr *mr =
		create_region(pd, &extent, vb_extent_prepare_dmabuf(&extent, fd, offset));

	if (mr)
		mr->addr = vb_pointer(offset);
	return mr;
}

/* The header's ibv_reg_mr picks any of the three exports below, by how it was compiled. */
static struct ibv_mr *reg_mr(struct ibv_pd *pd, struct vb_extent *extent)
{
	return create_region(pd, extent, vb_extent_prepare(extent));
}

VB_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return reg_mr(pd, &(struct vb_extent){ addr, length, (uintptr_t)addr, (uint32_t)access });
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return reg_mr(pd, &(struct vb_extent){ addr, length, iova, (uint32_t)access });
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned int access)
{
	return reg_mr(pd, &(struct vb_extent){ addr, length, iova, access });
}

VB_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	struct vb_region *region = vb_region_of(mr);
	struct vb_extent extent = { mr->addr, mr->length, region->entry->iova,
				    region->entry->access };
	int err;

	if (!flags || flags & ~REREG_FLAGS || (flags & IBV_REREG_MR_CHANGE_PD && !pd) ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		vb_failed(vb_refuse(-EINVAL,
				    "ibv_rereg_mr's flags %#x do not agree with its pd, addr, "
				    "length and access",
				    flags));
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		extent = (struct vb_extent){ addr, length, (uintptr_t)addr, extent.access };
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		extent.access = (uint32_t)access;
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;
	err = region->is_dmabuf ? 0 : vb_extent_prepare(&extent);
	if (!err)
		err = VB_CALL(ibv_rereg_mr, mr->context,
			      vb_region_change(region, vb_pd_of(pd), &extent,
					       flags & IBV_REREG_MR_CHANGE_TRANSLATION));
	drop_extent(&extent);
	return vb_failed(err) ? IBV_REREG_MR_ERR_CMD : 0;
}

VB_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return vb_errno_value(VB_DESTROY(ibv_dereg_mr, vb_region_of(mr), vb_region_destroy));
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct vb_region *region = NULL;

	return VB_CREATED(VB_ON_DEVICE(pd->context, vb_region_create_null(vb_pd_of(pd), &region)),
			  region);
}

/* Without the flush flag the advice is only a hint, and missing pages are no error. */
static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *list, uint32_t count)
{
	bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	int err = flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH || !count
			  ? vb_refuse(-EINVAL, "the advice has unknown flags, or no element")
			  : 0;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		err = -EOPNOTSUPP;
	for (uint32_t i = 0; i < count && !err; i++) {
		void *address = NULL;

		err = VB_ON_DEVICE(pd->context, vb_region_advised_pages(vb_pd_of(pd), &list[i],
									writable, &address));
		if (!err && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
		    vb_pages_populate(address, list[i].length, writable) && flags)
			err = -EFAULT;
	}
	return vb_errno_value(err);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct vb_window *window = NULL;

	return VB_CREATED(
		VB_CALL(ibv_alloc_mw, pd->context, vb_window_create(vb_pd_of(pd), type, &window)),
		window);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return vb_errno_value(VB_QP_CALL(
		ibv_bind_mw, qp, vb_window_post_bind(vb_qp_of(qp), vb_window_of(mw), bind)));
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return vb_errno_value(VB_DESTROY(ibv_dealloc_mw, vb_window_of(mw), vb_window_destroy));
}

/* Adapters copy whole words, and refuse anything else. */
static int copy_words(void *to, const void *from, uint64_t offset, size_t length)
{
	if (!to || !from)
		return -EFAULT;
	if ((offset | length) % sizeof(uint32_t))
		return vb_refuse(
			-EINVAL,
			"device memory is copied at offsets and lengths that are multiples of 4");
	memcpy(to, from, length);
	return 0;
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	void *to = vb_dm_bytes(vb_dm_of(dm), offset, length);

	return vb_errno_value(VB_ON_DEVICE(dm->context, copy_words(to, from, offset, length)));
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	const void *from = vb_dm_bytes(vb_dm_of(dm), offset, length);

	return vb_errno_value(VB_ON_DEVICE(dm->context, copy_words(to, from, offset, length)));
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct vb_dm *dm = NULL;

	if (vb_failed(VB_CALL(ibv_alloc_dm, context,
			      vb_dm_create(vb_context_of(context), attr, &dm))))
		return NULL;
	dm->ibv.memcpy_to_dm = memcpy_to_dm;
	dm->ibv.memcpy_from_dm = memcpy_from_dm;
	return &dm->ibv;
}

static int free_dm(struct ibv_dm *dm)
{
	return vb_errno_value(VB_ENDING(vb_dm_of(dm), vb_dm_destroy(vb_dm_of(dm))));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	struct vb_region *region = NULL;
	int err =
		VB_ON_DEVICE(pd->context, vb_region_create_on_dm(vb_pd_of(pd), vb_dm_of(dm), offset,
								 length, access, &region));

	return VB_CREATED(err, region);
}

void vb_install_memory_calls(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
