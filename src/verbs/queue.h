/* What the files behind qp.h and srq.h share. */
#ifndef VB_VERBS_QUEUE_H
#define VB_VERBS_QUEUE_H

#include "verbs/qp.h"

/* An opcode's bit in qp->opcodes. */
#define VB_OPCODE(name) (1U << IBV_WR_##name)
#define VB_ATOMIC_OPCODES (VB_OPCODE(ATOMIC_CMP_AND_SWP) | VB_OPCODE(ATOMIC_FETCH_AND_ADD))
#define VB_DATA_OPCODES                                                                            \
	(VB_OPCODE(SEND) | VB_OPCODE(SEND_WITH_IMM) | VB_OPCODE(SEND_WITH_INV) |                   \
	 VB_OPCODE(RDMA_WRITE) | VB_OPCODE(RDMA_WRITE_WITH_IMM))

/* queue.c */
int vb_queue_init(struct vb_queue *queue, struct vb_pd *pd, uint32_t capacity, size_t slot_size);
void vb_queue_fini(struct vb_queue *queue);

static inline size_t vb_recv_size(uint32_t num_sge)
{
	return sizeof(struct vb_recv) + num_sge * sizeof(struct ibv_sge);
}

/* complete.c */
/* vb_qp_enter, telling the transport which attributes changed too. */
void vb_qp_change(struct vb_qp *qp, enum ibv_qp_state state, int mask);
/* Flushes what the present state does not let through. */
void vb_qp_flush(struct vb_qp *qp);
/* Forgets every request, and every completion not yet polled. */
void vb_qp_discard(struct vb_qp *qp);
void vb_qp_fail_after_overrun(struct vb_work *work);

/* groups.c */
void vb_qp_detach_all(struct vb_qp *qp);

#endif
