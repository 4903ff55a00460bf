/* What --chaos leaves in the program's memory, wherever the specifications call it undefined. */
#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/sys.h"
#include "lab/chaos/chaos.h"
#include "verbs/cq.h"
#include "verbs/keys.h"

#define RUBBISH 0xdb
/* Enough to reach past a datagram's GRH. */
#define SPOILT_BYTES 104
/* The bus keeps the bytes of one cache line together. */
#define LINE 64
#define WRITE_PAUSE (60 * VB_MICROSECOND)

struct spoilt {
	struct vb_hash_node node;
	uint8_t original[SPOILT_BYTES];
};

static bool find_bytes(const struct vb_device *device, const struct ibv_sge *buffer,
		       struct vb_span *span)
{
	const struct vb_key *entry = vb_key_entry(&device->keys, buffer->lkey);
	const struct vb_access access = { buffer->lkey,		  entry->pd,	0,
					  IBV_ACCESS_LOCAL_WRITE, buffer->addr, buffer->length };

	if (!buffer->length || entry->kind != VB_KEY_REGION || vb_key_check(entry, &access))
		return false;
	*span = vb_key_span(entry, buffer->addr, VB_MIN(buffer->length, SPOILT_BYTES));
	return vb_pin_in_place(span->pin);
}

static uint64_t key_of(const struct ibv_sge *buffer)
{
	return buffer->addr ^ (uint64_t)buffer->lkey << 32;
}

void vb_chaos_spoil(const struct vb_device *device, const struct vb_qp *qp,
		    const struct ibv_sge *buffer)
{
	uint8_t rubbish[SPOILT_BYTES];
	struct spoilt *spoilt;
	struct vb_span span;

	if (vb_hash_find(&vb_chaos.spoilt, key_of(buffer)) || !find_bytes(device, buffer, &span))
		return;
	spoilt = vb_alloc(sizeof(*spoilt));
	if (!spoilt || !vb_span_read(span, spoilt->original, NULL)) {
		vb_free(spoilt);
		return;
	}
	memset(spoilt->original + span.length, RUBBISH, SPOILT_BYTES - span.length);
	vb_span_write(span, memset(rubbish, RUBBISH, sizeof(rubbish)));
	vb_hash_insert(&vb_chaos.spoilt, &spoilt->node, key_of(buffer));
	vb_liberty_note(VB_LIBERTY_RUBBISH, qp ? qp->ibv.qp_num : 0);
}

/* If something else has written there since, it stays as that left it. */
static void put_back(struct vb_span span, uint8_t original[SPOILT_BYTES])
{
	uint8_t now[SPOILT_BYTES];

	if (!vb_span_read(span, now, NULL))
		return;
	for (size_t start = 0, end; start < span.length; start = end + 1) {
		for (end = start; end < span.length && now[end] == RUBBISH;)
			end++;
		if (end - start >= VB_MIN(span.length, sizeof(uint32_t)))
			vb_span_write((struct vb_span){ span.pin, span.at + start, end - start },
				      original + start);
	}
}

void vb_chaos_restore(struct vb_qp *qp, const struct ibv_sge *buffer)
{
	struct vb_hash_node *node = vb_hash_find(&vb_chaos.spoilt, key_of(buffer));
	struct vb_span span;

	if (!node)
		return;

	struct spoilt *spoilt = vb_container_of(node, struct spoilt, node);

	if (qp && find_bytes(qp->device, buffer, &span))
		put_back(span, spoilt->original);
	vb_hash_remove(&vb_chaos.spoilt, node);
	vb_free(spoilt);
}

void vb_chaos_restore_queue(struct vb_qp *qp, const struct vb_queue *queue)
{
	for (uint32_t i = queue->done; i != queue->posted; i++)
		vb_chaos_restore(qp, ((const struct vb_recv *)vb_queue_at(queue, i))->sge);
}

/* Each byte is written once, since the program may answer one that it has seen by changing it. */
void vb_chaos_write_lands(const struct vb_qp *qp, const struct vb_span *span, const void *from,
			  bool *placed)
{
	size_t tail = ((uintptr_t)span->at + span->length - 1) % LINE + 1;

	if (tail >= span->length || !vb_chaos_dares(&((struct vb_qp *)qp)->lab.chaos.chances, 3))
		return;

	size_t head = span->length - tail;

	vb_liberty_note(VB_LIBERTY_END_FIRST, qp->ibv.qp_num);
	if (!vb_span_write((struct vb_span){ span->pin, span->at + head, tail },
			   (const uint8_t *)from + head))
		return;
	vb_nap(WRITE_PAUSE);
	*placed = vb_span_write((struct vb_span){ span->pin, span->at, head }, from);
}

/* What ibv_poll_cq(3) and the specification define is kept. */
void vb_chaos_polled(const struct vb_cq *cq, struct vb_completion *completion)
{
	const struct ibv_wc real = completion->wc;
	const struct vb_qp *qp = vb_qp_find(cq->object.context->device, real.qp_num);
	struct ibv_wc *wc = &completion->wc;
	uint64_t dice = vb_random_step(&vb_chaos.random);

	if (!qp || qp->ibv.qp_type != IBV_QPT_UD || real.opcode != IBV_WC_RECV || real.status) {
		wc->src_qp = dice & VB_QPN_MASK;
		wc->pkey_index = wc->slid = (uint16_t)(dice >> 8);
		wc->sl = wc->dlid_path_bits = (uint8_t)(dice >> 16);
	}
	if (!(real.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)))
		wc->imm_data = (uint32_t)(dice >> 24);
	if (real.status || (!(real.opcode & IBV_WC_RECV) && real.opcode != IBV_WC_RDMA_READ &&
			    real.opcode != IBV_WC_COMP_SWAP && real.opcode != IBV_WC_FETCH_ADD))
		wc->byte_len = (uint32_t)(dice >> 32);
	if (real.status) {
		wc->opcode = (enum ibv_wc_opcode)(dice & UINT8_MAX);
		wc->wc_flags = (uint8_t)(dice >> 40);
		vb_liberty_note(VB_LIBERTY_FAILED_FIELDS, real.qp_num);
	}
}
