/* Shared receive queues and XRC domains. */
#include "libibverbs/calls.h"
#include "verbs/post.h"

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	struct vb_srq *srq = NULL;

	return VB_CREATED(
		VB_CALL(ibv_create_srq, context, vb_srq_create(vb_context_of(context), init, &srq)),
		srq);
}

VB_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex init = { .srq_context = srq_init_attr->srq_context,
					     .attr = srq_init_attr->attr,
					     .comp_mask = IBV_SRQ_INIT_ATTR_PD,
					     .pd = pd };
	struct ibv_srq *srq = create_srq_ex(pd->context, &init);

	srq_init_attr->attr = init.attr;
	return srq;
}

VB_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return vb_errno_value(VB_CALL_ON(ibv_modify_srq, vb_srq_of(srq),
					 vb_srq_modify(vb_srq_of(srq), srq_attr, srq_attr_mask)));
}

VB_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return vb_errno_value(VB_ON_DEVICE(
		srq->context, VB_CLAIMED(vb_srq_of(srq), vb_srq_query(vb_srq_of(srq), srq_attr))));
}

VB_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return vb_errno_value(VB_DESTROY(ibv_destroy_srq, vb_srq_of(srq), vb_srq_destroy));
}

VB_OUT_OF_LINE static int post_srq_recv_in_full(struct ibv_srq *srq, struct ibv_recv_wr *wr,
						struct ibv_recv_wr **bad_wr, bool has_lock)
{
	return VB_POST(vb_srq_of(srq), has_lock,
		       VB_FAULT(ibv_post_srq_recv, vb_context_of(srq->context)->device),
		       vb_srq_post, wr, bad_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	bool has_lock;

	if (VB_PLAINLY(vb_srq_of(srq), has_lock, vb_srq_post_plainly(vb_srq_of(srq), wr)))
		return vb_unlock_with(0);
	return post_srq_recv_in_full(srq, wr, bad_wr, has_lock);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!vb_srq_of(srq)->xrcd)
		return vb_errno_value(-EOPNOTSUPP);
	*number = (uint32_t)vb_srq_of(srq)->by_number.key;
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
	struct vb_xrcd *xrcd = NULL;

	return VB_CREATED(
		VB_CALL(ibv_open_xrcd, context, vb_xrcd_open(vb_context_of(context), init, &xrcd)),
		xrcd);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return vb_errno_value(VB_ENDING(vb_xrcd_of(xrcd), vb_xrcd_close(vb_xrcd_of(xrcd))));
}

void vb_install_srq_calls(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
