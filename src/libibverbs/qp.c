/* QPs, posting to them, and address handles. */
#include "libibverbs/calls.h"
#include "verbs/await.h"
#include "verbs/batch.h"

VB_OUT_OF_LINE static int wr_complete_in_full(struct vb_qp *qp, bool has_lock)
{
	int err = VB_IN_SHARD(qp, has_lock, VB_QP_FAULT(ibv_post_send, &qp->ibv), vb_batch_post(qp),
			      (void)0);

	vb_batch_unlock(&qp->batch->lock);
	return err;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct vb_qp *qp = vb_qp_of(&ex->qp_base);
	bool has_lock;

	if (!VB_PLAINLY(qp, has_lock, vb_batch_post_plainly(qp)))
		return wr_complete_in_full(qp, has_lock);
	vb_batch_unlock(&qp->batch->lock);
	return vb_unlock_with(0);
}

static int create(struct vb_context *context, struct ibv_qp_init_attr_ex *init, struct vb_qp **qp)
{
	int err = vb_qp_create(context, init, qp);

	if (!err)
		vb_lab_serve(context->device);
	return err;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	struct vb_qp *qp = NULL;

	if (vb_failed(VB_CALL(ibv_create_qp, context, create(vb_context_of(context), init, &qp))))
		return NULL;
	qp->ex.wr_complete = wr_complete;
	return &qp->ibv;
}

VB_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex init = { .qp_context = qp_init_attr->qp_context,
					    .send_cq = qp_init_attr->send_cq,
					    .recv_cq = qp_init_attr->recv_cq,
					    .srq = qp_init_attr->srq,
					    .cap = qp_init_attr->cap,
					    .qp_type = qp_init_attr->qp_type,
					    .sq_sig_all = qp_init_attr->sq_sig_all,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = pd };
	struct ibv_qp *qp = create_qp_ex(pd->context, &init);

	qp_init_attr->cap = init.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct vb_qp *qp = NULL;

	return VB_CREATED(VB_ON_DEVICE(context, vb_qp_open(vb_context_of(context), attr, &qp)), qp);
}

VB_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return vb_qp_of(qp)->batch ? &vb_qp_of(qp)->ex : NULL;
}

VB_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return vb_errno_value(VB_QP_CALL(ibv_modify_qp, qp,
					 vb_qp_modify_and_wait(vb_qp_of(qp), attr, attr_mask)));
}

VB_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	return vb_errno_value(
		VB_QP_CALL(ibv_query_qp, qp, (vb_qp_query(vb_qp_of(qp), attr, init_attr), 0)));
}

/* The last bytes of a message land last, but those before them in any order. */
VB_EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

VB_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return vb_errno_value(
		VB_ENDING(vb_qp_of(qp), VB_UNLESS(VB_QP_FAULT(ibv_destroy_qp, qp),
						  vb_qp_wait_and_destroy(vb_qp_of(qp)))));
}

VB_OUT_OF_LINE static int post_send_in_full(struct ibv_qp *qp, struct ibv_send_wr *wr,
					    struct ibv_send_wr **bad_wr, bool has_lock)
{
	return VB_POST(vb_qp_of(qp), has_lock, VB_QP_FAULT(ibv_post_send, qp), vb_qp_post_send, wr,
		       bad_wr);
}

VB_INLINE int post_send_as(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			   bool is_inline)
{
	bool has_lock;

	if (VB_PLAINLY(vb_qp_of(qp), has_lock,
		       wr && vb_qp_post_send_plainly(vb_qp_of(qp), wr, is_inline)))
		return vb_unlock_with(0);
	return post_send_in_full(qp, wr, bad_wr, has_lock);
}

/* Apart, since it calls memcpy. */
VB_OUT_OF_LINE static int post_inline(struct ibv_qp *qp, struct ibv_send_wr *wr,
				      struct ibv_send_wr **bad_wr)
{
	return post_send_as(qp, wr, bad_wr, true);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return wr && wr->send_flags & IBV_SEND_INLINE ? post_inline(qp, wr, bad_wr)
						      : post_send_as(qp, wr, bad_wr, false);
}

VB_OUT_OF_LINE static int post_recv_in_full(struct ibv_qp *qp, struct ibv_recv_wr *wr,
					    struct ibv_recv_wr **bad_wr, bool has_lock)
{
	return VB_POST(vb_qp_of(qp), has_lock, VB_QP_FAULT(ibv_post_recv, qp), vb_qp_post_recv, wr,
		       bad_wr);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	bool has_lock;

	if (VB_PLAINLY(vb_qp_of(qp), has_lock, vb_qp_post_recv_plainly(vb_qp_of(qp), wr)))
		return vb_unlock_with(0);
	return post_recv_in_full(qp, wr, bad_wr, has_lock);
}

VB_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return vb_errno_value(
		VB_QP_CALL(ibv_attach_mcast, qp, vb_qp_attach_and_wait(vb_qp_of(qp), gid, lid)));
}

VB_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return vb_errno_value(
		VB_QP_TEARDOWN(ibv_detach_mcast, qp, vb_qp_detach(vb_qp_of(qp), gid, lid)));
}

VB_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct vb_ah *ah = NULL;

	return VB_CREATED(
		VB_CALL(ibv_create_ah, pd->context, vb_ah_create(vb_pd_of(pd), attr, &ah)), ah);
}

VB_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
				  struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	const struct vb_device *port = vb_device_port(vb_context_of(context)->device, port_num);

	if (!port)
		return vb_minus_one(vb_refuse(-EINVAL, "the device has no port %u", port_num));
	return vb_minus_one(VB_LOCKED(vb_ah_attr_for_reply(port, wc, grh, ah_attr)));
}

VB_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					       struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) != 0)
		return NULL;
	return ibv_create_ah(pd, &attr);
}

VB_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return vb_errno_value(VB_DESTROY(ibv_destroy_ah, vb_ah_of(ah), vb_ah_destroy));
}

void vb_install_qp_calls(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
}
