#include "verbs/batch.h"

#include <string.h>

#include "base/alloc.h"

struct staged {
	struct ibv_send_wr wr;
	struct ibv_sge inline_element;
	struct ibv_sge data[]; /* or inline bytes */
};

struct vb_batch {
	pthread_mutex_t mutex; /* held from wr_start until the batch ends, */
	bool is_shared;	       /* unless the QP is in a thread domain */
	size_t stride;
	uint32_t count;
	int err;
	struct staged *last;
	/* One more than the send queue holds: requests beyond it all land in that spare. */
	_Alignas(struct staged) uint8_t slots[];
};

static struct vb_qp *qp_of(struct ibv_qp_ex *ex)
{
	return vb_container_of(ex, struct vb_qp, ex);
}

static struct staged *slot(struct vb_batch *batch, uint32_t index)
{
	return (void *)(batch->slots + index * batch->stride);
}

static void start(struct ibv_qp_ex *ex)
{
	struct vb_batch *batch = qp_of(ex)->batch;

	if (batch->is_shared)
		pthread_mutex_lock(&batch->mutex);
	batch->count = 0;
	batch->err = 0;
	batch->last = slot(batch, 0);
}

static void end(struct ibv_qp_ex *ex)
{
	if (qp_of(ex)->batch->is_shared)
		pthread_mutex_unlock(&qp_of(ex)->batch->mutex);
}

int vb_batch_post(struct vb_qp *qp)
{
	struct vb_batch *batch = qp->batch;

	return batch->err || !batch->count ? batch->err : vb_qp_post_all(qp, &slot(batch, 0)->wr);
}

static struct ibv_send_wr *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct vb_qp *qp = qp_of(ex);
	struct vb_batch *batch = qp->batch;
	struct staged *next = slot(batch, batch->count);

	if (batch->count < qp->sq.capacity)
		batch->count++;
	else
		batch->err = -ENOMEM;
	batch->last->wr.next = &next->wr;
	batch->last = next;
	next->wr = (struct ibv_send_wr){ .wr_id = ex->wr_id,
					 .opcode = opcode,
					 .send_flags = ex->wr_flags & ~IBV_SEND_INLINE };
	return &next->wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				      uint32_t rkey, uint64_t address)
{
	struct ibv_send_wr *wr = begin(ex, opcode);

	wr->wr.rdma.rkey = rkey;
	wr->wr.rdma.remote_addr = address;
	return wr;
}

static struct ibv_send_wr *begin_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
					uint32_t rkey, uint64_t address, uint64_t compare_add)
{
	struct ibv_send_wr *wr = begin(ex, opcode);

	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.compare_add = compare_add;
	return wr;
}

static void compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t compare,
			 uint64_t swap)
{
	begin_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare)->wr.atomic.swap = swap;
}

static void fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add);
}

static void bind_window(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
			const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = begin(ex, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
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
	struct ibv_send_wr *wr = &qp_of(ex)->batch->last->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qpn;
	wr->wr.ud.remote_qkey = qkey;
}

static void set_srq(struct ibv_qp_ex *ex, uint32_t srqn)
{
	qp_of(ex)->batch->last->wr.qp_type.xrc.remote_srqn = srqn;
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct vb_qp *qp = qp_of(ex);
	struct staged *last = qp->batch->last;
	size_t length = 0;

	for (size_t i = 0; i < count; length += list[i++].length) {
		if (list[i].length > qp->attr.cap.max_inline_data - length) {
			qp->batch->err = -EINVAL;
			return;
		}
		if (list[i].length)
			memcpy((uint8_t *)last->data + length, list[i].addr, list[i].length);
	}
	last->inline_element = (struct ibv_sge){ (uintptr_t)last->data, (uint32_t)length, 0 };
	last->wr.sg_list = &last->inline_element;
	last->wr.num_sge = 1;
	last->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
	set_inline_list(ex, 1, &(struct ibv_data_buf){ address, length });
}

static void set_elements(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct vb_qp *qp = qp_of(ex);
	struct staged *last = qp->batch->last;

	if (count > qp->attr.cap.max_send_sge) {
		qp->batch->err = -EINVAL;
		return;
	}
	for (size_t i = 0; i < count; i++)
		last->data[i] = list[i];
	last->wr.sg_list = last->data;
	last->wr.num_sge = (int)count;
}

static void set_element(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_elements(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

int vb_batch_create(struct vb_qp *qp, size_t data_size)
{
	size_t stride = VB_ALIGN(sizeof(struct staged) + data_size, _Alignof(struct staged));
	struct ibv_qp_ex *ex = &qp->ex;

	qp->batch = vb_alloc(sizeof(*qp->batch) + (qp->sq.capacity + 1) * stride);
	if (!qp->batch)
		return -ENOMEM;
	pthread_mutex_init(&qp->batch->mutex, NULL);
	qp->batch->is_shared = !qp->ibv.pd || !vb_pd_of(qp->ibv.pd)->parent.td;
	qp->batch->stride = stride;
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
