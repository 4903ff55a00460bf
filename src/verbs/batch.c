#include "verbs/batch.h"

#include "base/alloc.h"
#include "observe/observe.h"

static struct vb_qp *qp_of(struct ibv_qp_ex *ex)
{
	return vb_container_of(ex, struct vb_qp, ex);
}

static void start(struct ibv_qp_ex *ex)
{
	struct vb_batch *batch = qp_of(ex)->batch;

	vb_batch_lock(&batch->lock);
	batch->err = 0;
	batch->next = batch->slots;
}

static void end(struct ibv_qp_ex *ex)
{
	vb_batch_unlock(&qp_of(ex)->batch->lock);
}

int vb_batch_post(struct vb_qp *qp)
{
	const struct vb_batch *batch = qp->batch;
	uint32_t end = qp->sq.posted;
	int err = 0;

	if (batch->err || batch->next == batch->slots)
		return batch->err;
	for (const uint8_t *at = batch->slots; !err && at != batch->next; at += batch->stride) {
		struct vb_send *send = vb_send_at(qp, end);

		err = vb_send_slot_refusal(qp, end++);
		if (err)
			break;
		vb_batch_copy(send, (const void *)at);
		err = vb_send_finish(qp, send) ? 0 : -EINVAL;
	}
	vb_sends_post(qp, err ? qp->sq.posted : end, err);
	return err;
}

VB_OUT_OF_LINE static void refuse(struct ibv_qp_ex *ex, int err, const char *why)
{
	qp_of(ex)->batch->err = vb_refuse(err, "QP %#x: %s", ex->qp_base.qp_num, why);
}

VB_INLINE struct vb_send *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct vb_batch *batch = qp_of(ex)->batch;
	struct vb_send *send = batch->last = (void *)batch->next;
	uint32_t flags = ex->wr_flags;

	if (vb_unlikely(batch->next == batch->spare))
		refuse(ex, -ENOMEM, "the batch is longer than max_send_wr");
	else
		batch->next += batch->stride;
	if (vb_unlikely(flags & ~VB_SEND_FLAGS))
		refuse(ex, -EINVAL, "wr_flags has unknown bits");
	if (vb_unlikely(!(batch->opcodes >> opcode & 1)))
		refuse(ex, -EOPNOTSUPP, "the operation was not in its send_ops_flags");
	vb_send_begin(qp_of(ex), send, ex->wr_id, opcode, flags & VB_SEND_FLAGS & ~IBV_SEND_INLINE);
	send->remote_srqn = 0;
	return send;
}

VB_INLINE struct vb_send *begin_rdma(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				     uint64_t address)
{
	struct vb_send *send = begin(ex, opcode);

	send->remote.rkey = rkey;
	send->remote.address = address;
	return send;
}

static void compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t compare,
			 uint64_t swap)
{
	struct vb_send *send = begin_rdma(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address);

	send->remote.compare_add = compare;
	send->remote.swap = swap;
}

static void fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_rdma(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address)->remote.compare_add = add;
}

static void bind_window(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
			const struct ibv_mw_bind_info *info)
{
	if (!vb_send_set_bind(begin(ex, IBV_WR_BIND_MW), mw, IBV_MW_TYPE_2, rkey, info))
		refuse(ex, -EINVAL, VB_BAD_BIND);
}

static void local_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_rdma(ex, IBV_WR_RDMA_READ, rkey, address);
}

static void rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_rdma(ex, IBV_WR_RDMA_WRITE, rkey, address);
}

static void rdma_write_immediate(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
				 __be32 immediate)
{
	begin_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void send_plain(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND);
}

static void send_immediate(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin(ex, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void send_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void set_destination(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (ex->qp_base.qp_type == IBV_QPT_UD)
		vb_send_set_destination(qp_of(ex), qp_of(ex)->batch->last, ah, qpn, qkey);
}

static void set_srq(struct ibv_qp_ex *ex, uint32_t srqn)
{
	qp_of(ex)->batch->last->remote_srqn = srqn;
}

VB_INLINE struct vb_send *begin_inline(struct ibv_qp_ex *ex)
{
	struct vb_send *send = qp_of(ex)->batch->last;

	send->flags |= IBV_SEND_INLINE;
	send->length = 0;
	return send;
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct vb_send *send = begin_inline(ex);

	for (size_t i = 0; i < count; i++)
		if (!vb_send_add_inline(qp_of(ex), send, list[i].addr, list[i].length))
			refuse(ex, -EINVAL, VB_TOO_MUCH_INLINE);
}

static void set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
	if (!vb_send_add_inline(qp_of(ex), begin_inline(ex), address, length))
		refuse(ex, -EINVAL, VB_TOO_MUCH_INLINE);
}

VB_INLINE struct vb_send *begin_elements(struct ibv_qp_ex *ex)
{
	struct vb_send *send = qp_of(ex)->batch->last;

	send->flags &= (uint8_t)~IBV_SEND_INLINE;
	return send;
}

static void set_elements(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct vb_qp *qp = qp_of(ex);

	if (count > qp->max_send_sge)
		refuse(ex, -EINVAL, "there are more elements than its max_send_sge");
	else
		vb_send_set_elements(qp, begin_elements(ex), list, (uint32_t)count);
}

static void set_element(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	vb_send_set_elements(qp_of(ex), begin_elements(ex),
			     &(struct ibv_sge){ address, length, lkey }, 1);
}

int vb_batch_create(struct vb_qp *qp, uint32_t opcodes)
{
	size_t stride = qp->sq.stride;
	struct vb_batch *batch = vb_alloc(sizeof(*batch) + (qp->sq.capacity + 1) * stride);
	struct ibv_qp_ex *ex = &qp->ex;

	if (!batch)
		return -ENOMEM;
	vb_batch_lock_init(&batch->lock, !qp->ibv.pd || !vb_pd_of(qp->ibv.pd)->parent.td);
	batch->stride = stride;
	batch->opcodes = opcodes;
	batch->next = batch->slots;
	batch->spare = batch->slots + qp->sq.capacity * stride;
	batch->last = (void *)batch->spare;
	qp->batch = batch;
	ex->wr_start = start;
	ex->wr_abort = end;
	ex->wr_atomic_cmp_swp = compare_swap;
	ex->wr_atomic_fetch_add = fetch_add;
	ex->wr_bind_mw = bind_window;
	ex->wr_local_inv = local_invalidate;
	ex->wr_rdma_read = rdma_read;
	ex->wr_rdma_write = rdma_write;
	ex->wr_rdma_write_imm = rdma_write_immediate;
	ex->wr_send = send_plain;
	ex->wr_send_imm = send_immediate;
	ex->wr_send_inv = send_invalidate;
	ex->wr_set_ud_addr = set_destination;
	ex->wr_set_xrc_srqn = set_srq;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
	ex->wr_set_sge = set_element;
	ex->wr_set_sge_list = set_elements;
	return 0;
}
