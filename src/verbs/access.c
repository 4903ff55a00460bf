/* Every access to registered memory: each passes through `translate`. */
#include <stdatomic.h>
#include <string.h>

#include "verbs/lab.h"
#include "verbs/memory.h"
#include "verbs/transport.h"

__attribute__((always_inline)) static inline enum vb_denial
translate(const struct vb_qp *qp, const struct vb_access *access, void **at)
{
	const struct vb_key *entry = vb_key_entry(&qp->device->keys, access->key);
	enum vb_denial denial = vb_key_check(entry, access);

	/* A copy, so that the original can stay in registers. */
	VB_LAB_HOOK(
		vb_lab_access(qp,
			      &(struct vb_access){ access->key, access->pd, access->qpn,
						   access->rights, access->iova, access->length },
			      denial));
	if (vb_unlikely(denial))
		return denial;
	if (vb_unlikely(entry->kind == VB_KEY_NULL_REGION))
		*at = vb_null_bytes(access->rights);
	else
		*at = vb_pointer(entry->address + (access->iova - entry->iova));
	return VB_GRANTED;
}

/* A request's elements, and what it needs of them. */
struct elements {
	const struct ibv_sge *sge;
	uint32_t pd, rights;
};

static inline struct elements send_elements(const struct vb_qp *qp, const struct vb_send *send)
{
	bool answered = send->opcode == IBV_WR_RDMA_READ ||
			send->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
			send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	return (struct elements){ send->sge, qp->pd, answered ? IBV_ACCESS_LOCAL_WRITE : 0 };
}

static inline struct elements recv_elements(const struct vb_qp *qp)
{
	return (struct elements){ qp->receiving->sge, qp->recv_pd, IBV_ACCESS_LOCAL_WRITE };
}

static inline enum vb_denial map(const struct vb_qp *qp, struct elements elements, uint32_t offset,
				 uint32_t length, struct vb_spans *spans)
{
	spans->count = 0;
	for (const struct ibv_sge *sge = elements.sge; length; sge++) {
		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		struct iovec *span = &spans->at[spans->count];
		const struct vb_access access = {
			.key = sge->lkey,
			.pd = elements.pd,
			.rights = elements.rights,
			.iova = sge->addr + offset,
			.length = VB_MIN(length, sge->length - offset),
		};
		enum vb_denial denial = vb_unlikely(access.iova < sge->addr)
						? VB_DENIED_WRAP
						: translate(qp, &access, &span->iov_base);

		if (vb_unlikely(denial))
			return denial;
		span->iov_len = access.length;
		spans->count++;
		length -= (uint32_t)access.length;
		offset = 0;
	}
	return VB_GRANTED;
}

/* Most transfers lie at the start of their first element, and then need no list of spans. */
static inline bool starts_first(struct elements elements, uint32_t offset, uint32_t length)
{
	return !offset && length && length <= elements.sge->length;
}

static inline enum vb_denial map_first(const struct vb_qp *qp, struct elements elements,
				       uint32_t length, void **at)
{
	const struct vb_access access = { .key = elements.sge->lkey,
					  .pd = elements.pd,
					  .rights = elements.rights,
					  .iova = elements.sge->addr,
					  .length = length };

	return translate(qp, &access, at);
}

static enum vb_denial scatter(const struct vb_qp *qp, struct elements elements, uint32_t offset,
			      const uint8_t *from, uint32_t length)
{
	struct vb_spans spans;
	enum vb_denial denial = map(qp, elements, offset, length, &spans);

	for (int i = 0; !denial && i < spans.count; from += spans.at[i++].iov_len)
		if (!vb_place(spans.at[i].iov_base, from, spans.at[i].iov_len))
			denial = VB_DENIED_UNMAPPED;
	return denial;
}

enum vb_denial vb_send_map(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			   uint32_t length, struct vb_spans *spans)
{
	if (!(send->flags & IBV_SEND_INLINE))
		return map(qp, send_elements(qp, send), offset, length, spans);
	spans->at[0] = (struct iovec){ (uint8_t *)send->sge + offset, length };
	spans->count = length > 0;
	return VB_GRANTED;
}

enum vb_denial vb_send_check(const struct vb_qp *qp, const struct vb_send *send)
{
	struct vb_spans spans;

	return vb_send_map(qp, send, 0, send->length, &spans);
}

static enum vb_denial gather(const struct vb_qp *qp, struct elements elements, uint32_t offset,
			     uint8_t *to, uint32_t length, struct vb_copier *copier)
{
	struct vb_spans spans;
	enum vb_denial denial = map(qp, elements, offset, length, &spans);

	for (int i = 0; !denial && i < spans.count; to += spans.at[i++].iov_len)
		if (!vb_copy_by(copier, to, spans.at[i].iov_base, spans.at[i].iov_len))
			denial = VB_DENIED_UNMAPPED;
	return denial;
}

enum vb_denial vb_send_gather(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			      void *to, uint32_t length, struct vb_copier *copier)
{
	const struct elements elements = { send->sge, qp->pd, 0 };
	enum vb_denial denial;
	void *at;

	if (send->flags & IBV_SEND_INLINE) {
		memcpy(to, (const uint8_t *)send->sge + offset, length);
		return VB_GRANTED;
	}
	if (!starts_first(elements, offset, length))
		return gather(qp, elements, offset, to, length, copier);
	denial = map_first(qp, elements, length, &at);
	return denial || vb_copy_by(copier, to, at, length) ? denial : VB_DENIED_UNMAPPED;
}

enum vb_denial vb_send_scatter(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			       const void *from, uint32_t length)
{
	return scatter(qp, send_elements(qp, send), offset, from, length);
}

enum vb_denial vb_recv_map(const struct vb_qp *qp, uint32_t offset, uint32_t length,
			   struct vb_spans *spans)
{
	return map(qp, recv_elements(qp), offset, length, spans);
}

enum vb_denial vb_recv_check(const struct vb_qp *qp, uint32_t length)
{
	struct vb_spans spans;

	return vb_recv_map(qp, 0, length, &spans);
}

enum vb_denial vb_recv_scatter(const struct vb_qp *qp, uint32_t offset, const void *from,
			       uint32_t length)
{
	const struct elements elements = recv_elements(qp);
	enum vb_denial denial;
	void *at;

	if (!starts_first(elements, offset, length))
		return scatter(qp, elements, offset, from, length);
	denial = map_first(qp, elements, length, &at);
	return denial || vb_place(at, from, length) ? denial : VB_DENIED_UNMAPPED;
}

enum vb_denial vb_remote_map(const struct vb_qp *qp, uint32_t rkey, uint64_t iova, uint64_t length,
			     uint32_t right, void **at)
{
	const struct vb_access access = { rkey, qp->pd, qp->ibv.qp_num, right, iova, length };

	*at = NULL;
	return length ? translate(qp, &access, at) : VB_GRANTED;
}

struct atomic_run {
	const struct vb_atomic *atomic;
	void *target;
	uint64_t original;
};

static uint64_t atomic_result(const struct vb_atomic *atomic, uint64_t value)
{
	uint64_t mask = atomic->operand_mask;

	/* Adding without each field's top bit, and then that bit alone, carries nothing out. */
	if (!atomic->is_swap)
		return ((value & ~mask) + (atomic->operand & ~mask)) ^
		       ((value ^ atomic->operand) & mask);
	if ((value ^ atomic->compare) & atomic->compare_mask)
		return value;
	return (value & ~mask) | (atomic->operand & mask);
}

/* With the processor's own atomics, so that it is atomic against the program too. */
static void run_atomic(void *argument)
{
	struct atomic_run *run = argument;
	_Atomic uint64_t *target = run->target;

	run->original = atomic_load_explicit(target, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(target, &run->original,
					     atomic_result(run->atomic, run->original)))
		continue;
}

enum vb_denial vb_remote_atomic(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
				const struct vb_atomic *atomic, uint64_t *original)
{
	struct atomic_run run = { .atomic = atomic };
	enum vb_denial denial = vb_remote_map(qp, rkey, iova, sizeof(*original),
					      IBV_ACCESS_REMOTE_ATOMIC, &run.target);

	if (denial)
		return denial;
	if ((uintptr_t)run.target % sizeof(*original))
		return VB_DENIED_BOUNDS;
	if (!vb_guarded(run_atomic, &run))
		return VB_DENIED_UNMAPPED;
	*original = run.original;
	return VB_GRANTED;
}
