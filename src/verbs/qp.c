/* Creating, querying and destroying QPs. */
#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/batch.h"
#include "verbs/cq.h"
#include "verbs/limit.h"
#include "verbs/memory.h"
#include "verbs/queue.h"
#include "verbs/srq.h"
#include "verbs/transport.h"

#define DATAGRAM_OPCODES (VB_OPCODE(SEND) | VB_OPCODE(SEND_WITH_IMM))
#define UNRELIABLE_OPCODES                                                                         \
	(DATAGRAM_OPCODES | VB_OPCODE(RDMA_WRITE) | VB_OPCODE(RDMA_WRITE_WITH_IMM) |               \
	 VB_OPCODE(LOCAL_INV) | VB_OPCODE(BIND_MW) | VB_OPCODE(SEND_WITH_INV))
#define RELIABLE_OPCODES (UNRELIABLE_OPCODES | VB_OPCODE(RDMA_READ) | VB_ATOMIC_OPCODES)
#define KNOWN_FIELDS                                                                               \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |             \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static void reclaim_qp(struct vb_object *object)
{
	struct vb_qp *qp = vb_container_of(object, struct vb_qp, object);

	vb_qp_detach_all(qp);
	vb_qp_destroy(qp);
}

static const struct vb_object_type qp_type = { "queue pair", reclaim_qp, VB_RESOURCE_QP };

/* The IBV_QP_EX_WITH_* flags are these same bits. */
static uint32_t opcodes_of(const struct vb_device *device, enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UD:
		return DATAGRAM_OPCODES;
	case IBV_QPT_UC:
		return UNRELIABLE_OPCODES;
	case IBV_QPT_XRC_RECV:
		return 0;
	default:
		return RELIABLE_OPCODES & ~device->transport->missing_opcodes &
		       ~(device->attr.atomic_cap ? 0 : VB_ATOMIC_OPCODES);
	}
}

static int check_features(const struct vb_device *device, const struct ibv_qp_init_attr_ex *init)
{
	uint32_t type = init->qp_type;

	if (type != IBV_QPT_DRIVER && (type < IBV_QPT_RC || type > IBV_QPT_XRC_RECV))
		return vb_refuse(-EINVAL, "%u is no qp_type", type);
	if (type == IBV_QPT_DRIVER || !(device->transport->qp_types & 1U << type) ||
	    (type >= IBV_QPT_XRC_SEND && !(device->attr.device_cap_flags & IBV_DEVICE_XRC)) ||
	    init->comp_mask & ~(uint32_t)KNOWN_FIELDS ||
	    (init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && init->create_flags))
		return -EOPNOTSUPP;
	if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    init->send_ops_flags & ~(uint64_t)opcodes_of(device, init->qp_type))
		return -EOPNOTSUPP;
	return 0;
}

static bool is_usable_cq(const struct ibv_context *context, struct ibv_cq *cq)
{
	return cq && cq->context == context && !vb_cq_of(cq)->object.destroyed;
}

static int check_objects(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return init->comp_mask & IBV_QP_INIT_ATTR_XRCD && init->xrcd &&
				       init->xrcd->context == context
			       ? 0
			       : vb_refuse(-EINVAL, "the QP's xrcd " VB_IS_NOT_OURS);
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
		return vb_refuse(-EINVAL, "the QP's pd " VB_IS_NOT_OURS);
	if (!is_usable_cq(context, init->send_cq))
		return vb_refuse(-EINVAL, "the QP's send_cq " VB_IS_NOT_OURS);
	if (init->qp_type == IBV_QPT_XRC_SEND)
		return 0;
	if (init->srq && (init->srq->context != context || vb_srq_of(init->srq)->xrcd ||
			  vb_srq_of(init->srq)->object.destroyed))
		return vb_refuse(-EINVAL,
				 "the QP's srq is an XRC SRQ, or belongs to another context");
	return is_usable_cq(context, init->recv_cq)
		       ? 0
		       : vb_refuse(-EINVAL, "the QP's recv_cq " VB_IS_NOT_OURS);
}

static uint32_t rounded_up(const struct vb_device *device, uint32_t requests)
{
	return requests ? VB_MIN(vb_power_of_two(requests), (uint32_t)device->attr.max_qp_wr) : 0;
}

/* No more is granted than was asked for, so a program that relies on slack fails here too. */
static int grant_capacities(const struct vb_device *device, const struct ibv_qp_init_attr_ex *init,
			    struct ibv_qp_cap *cap)
{
	*cap = init->qp_type == IBV_QPT_XRC_RECV ? (struct ibv_qp_cap){ 0 } : init->cap;
	if (init->srq || init->qp_type == IBV_QPT_XRC_SEND)
		cap->max_recv_wr = cap->max_recv_sge = 0;
	if (VB_LIMIT_SIZE(device, max_qp_wr, VB_MAX(cap->max_send_wr, cap->max_recv_wr)) ||
	    VB_LIMIT_SIZE(device, max_sge, VB_MAX(cap->max_send_sge, cap->max_recv_sge)) ||
	    vb_limit_size(cap->max_inline_data, device->max_inline_data, "max_inline_data"))
		return -EINVAL;
	if (vb_lab.traits & VB_ROUNDS_QUEUES_UP) {
		cap->max_send_wr = rounded_up(device, cap->max_send_wr);
		cap->max_recv_wr = rounded_up(device, cap->max_recv_wr);
	}
	if (cap->max_send_wr && !cap->max_send_sge)
		cap->max_send_sge = 1;
	if (cap->max_recv_wr && !cap->max_recv_sge)
		cap->max_recv_sge = 1;
	return 0;
}

static void link_objects(struct vb_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	if (init->qp_type == IBV_QPT_XRC_RECV) {
		qp->xrcd = vb_xrcd_of(init->xrcd);
		return;
	}
	qp->ibv.pd = init->pd;
	qp->ibv.send_cq = init->send_cq;
	qp->pd = qp->recv_pd = vb_pd_of(init->pd)->number;
	qp->send_cq = vb_cq_of(init->send_cq);
	if (init->qp_type == IBV_QPT_XRC_SEND)
		return;
	qp->ibv.recv_cq = init->recv_cq;
	qp->ibv.srq = init->srq;
	qp->receives = init->srq ? &vb_srq_of(init->srq)->queue : &qp->rq;
	qp->recv_cq = vb_cq_of(init->recv_cq);
	if (init->srq) {
		qp->srq = vb_srq_of(init->srq);
		qp->recv_pd = qp->srq->pd;
	}
}

/* An XRC target borrows an SRQ and its CQ for one message at a time, and is no user of them. */
static void count_as_user(struct vb_qp *qp, int change)
{
	if (qp->xrcd) {
		qp->xrcd->object.users += change;
		return;
	}
	vb_pd_of(qp->ibv.pd)->object.users += change;
	qp->send_cq->object.users += change;
	if (qp->recv_cq)
		qp->recv_cq->object.users += change;
	if (qp->srq)
		qp->srq->object.users += change;
}

static int allocate_queues(struct vb_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	struct vb_pd *pd = qp->ibv.pd ? vb_pd_of(qp->ibv.pd) : NULL;
	size_t elements = VB_MAX(cap->max_send_sge, 1) * sizeof(struct ibv_sge);
	size_t data_size = VB_MAX(elements, cap->max_inline_data);
	int err = vb_queue_init(&qp->sq, pd, cap->max_send_wr, sizeof(struct vb_send) + data_size);

	if (!err)
		err = vb_queue_init(&qp->rq, pd, cap->max_recv_wr, vb_recv_size(cap->max_recv_sge));
	qp->rq.shared = qp->srq ? &qp->srq->queue : NULL;
	if (!err && (qp->srq || qp->xrcd)) {
		qp->shared_recv = vb_alloc(vb_recv_size(qp->srq ? qp->srq->max_sge : VB_MAX_SGE));
		err = qp->shared_recv ? 0 : -ENOMEM;
	}
	return !err && init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		       ? vb_batch_create(qp, (uint32_t)init->send_ops_flags)
		       : err;
}

static void free_qp(struct vb_qp *qp)
{
	/* The ibv_wr_* calls before ibv_wr_complete have no way to fail. */
	if (qp->object.reclaimed)
		qp->object.handle_blocks[1] = qp->batch;
	else
		vb_free(qp->batch);
	vb_free(qp->shared_recv);
	vb_queue_fini(&qp->rq);
	vb_queue_fini(&qp->sq);
	vb_object_free(&qp->object, qp);
}

int vb_qp_create(struct vb_context *context, struct ibv_qp_init_attr_ex *init, struct vb_qp **qp)
{
	struct vb_device *device = context->device;
	struct vb_qp *created;
	struct ibv_qp_cap cap;
	int err = vb_device_reopen(device);

	if (!err)
		err = vb_loop_await_thread();
	if (!err)
		err = check_features(device, init);
	if (!err)
		err = check_objects(&context->verbs.context, init);
	if (!err)
		err = grant_capacities(device, init, &cap);
	if (!err)
		err = VB_LIMIT_COUNT(device, max_qp, (int)device->qps.count);
	if (err)
		return err;
	created = vb_alloc(device->transport->qp_size);
	if (!created)
		return -ENOMEM;
	created->ibv.context = &context->verbs.context;
	created->ibv.qp_context = init->qp_context;
	created->ibv.qp_type = init->qp_type;
	created->device = created->port_device = device;
	created->attr.cap = cap;
	created->opcodes = opcodes_of(device, init->qp_type);
	created->plain_opcodes = created->opcodes & VB_DATA_OPCODES;
	created->send_posted = device->transport->send_posted;
	created->max_send_sge = cap.max_send_sge;
	created->max_inline_data = cap.max_inline_data;
	created->forced_flags = init->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	created->generation = vb_fork_generation;
	created->overrun.run = vb_qp_fail_after_overrun;
	vb_list_init(&created->groups);
	vb_list_init(&created->windows);
	link_objects(created, init);
	err = allocate_queues(created, init);
	if (!err) {
		vb_qp_choose_shard(created);
		err = device->transport->qp_create(created);
	}
	if (err) {
		free_qp(created);
		return err;
	}
	created->ibv.handle = vb_object_add(&created->object, context, &qp_type);
	created->lab.nth = ++vb_lab.qps_created;
	count_as_user(created, 1);
	vb_qp_enlist(created, created->ibv.qp_num);
	init->cap = cap;
	*qp = created;
	return 0;
}

int vb_qp_open(struct vb_context *context, const struct ibv_qp_open_attr *attr, struct vb_qp **qp)
{
	const uint32_t required =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct vb_qp *target = vb_qp_find(context->device, attr->qp_num);
	struct vb_qp *handle;

	if ((attr->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) != required ||
	    attr->qp_type != IBV_QPT_XRC_RECV || !attr->xrcd ||
	    !vb_context_is(context, attr->xrcd->context) || !target || !target->xrcd ||
	    target->xrcd->domain != vb_xrcd_of(attr->xrcd)->domain)
		return vb_refuse(-EINVAL, "ibv_open_qp needs the number, xrcd and type of an XRC "
					  "target QP of this process");
	handle = vb_alloc(sizeof(*handle));
	if (!handle)
		return -ENOMEM;
	handle->ibv = (struct ibv_qp){
		.context = &context->verbs.context,
		.qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
		.handle = vb_object_add(&handle->object, context, &qp_type),
		.qp_num = attr->qp_num,
		.state = target->state,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	handle->device = handle->port_device = context->device;
	vb_qp_choose_shard(handle);
	handle->xrcd = vb_xrcd_of(attr->xrcd);
	handle->target = target;
	vb_list_init(&handle->groups);
	count_as_user(handle, 1);
	target->object.users++;
	*qp = handle;
	return 0;
}

static void destroy(struct vb_qp *qp)
{
	vb_placement_claim(&qp->placement);
	if (!vb_qp_inherited(qp))
		qp->device->transport->qp_destroy(qp);
	vb_windows_unbind(qp);
	vb_qp_discard(qp);
	vb_qp_delist(qp);
	vb_object_remove(&qp->object);
	count_as_user(qp, -1);
	free_qp(qp);
}

int vb_qp_destroy(struct vb_qp *qp)
{
	struct vb_qp *target = qp->target ? qp->target : qp;

	if (!vb_list_empty(&qp->groups))
		return vb_refuse(-EBUSY, "QP %#x is still attached to a multicast group",
				 qp->ibv.qp_num);
	if (qp == target) {
		qp->released = true;
	} else {
		vb_object_remove(&qp->object);
		count_as_user(qp, -1);
		vb_object_free(&qp->object, qp);
		target->object.users--;
	}
	if (target->released && !target->object.users)
		destroy(target);
	return 0;
}

void vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	const struct vb_transport *transport = qp->device->transport;
	struct vb_qp *target = qp->target ? qp->target : qp;

	vb_placement_claim(&qp->placement);
	*attr = target->attr;
	attr->qp_state = attr->cur_qp_state = qp->ibv.state = target->state;
	if (transport->qp_query && !vb_qp_inherited(target))
		transport->qp_query(target, attr);
	*init = (struct ibv_qp_init_attr){ .qp_context = qp->ibv.qp_context,
					   .send_cq = qp->ibv.send_cq,
					   .recv_cq = qp->ibv.recv_cq,
					   .srq = qp->ibv.srq,
					   .cap = qp->attr.cap,
					   .qp_type = qp->ibv.qp_type,
					   .sq_sig_all = qp->forced_flags != 0 };
}

void vb_qps_disown(struct vb_device *device)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&device->qps, node));) {
		struct vb_qp *qp = vb_container_of(node, struct vb_qp, by_number);

		vb_qp_discard(qp);
		qp->state = IBV_QPS_ERR;
		qp->takes_receives = false;
		if (qp->xrcd) {
			qp->srq = NULL;
			qp->recv_cq = NULL;
		}
	}
	vb_hash_clear(&device->qps);
}
