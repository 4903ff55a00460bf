#include "verbs/access.h"

#include <stdatomic.h>
#include <string.h>

#include "observe/observe.h"
#include "verbs/memory.h"

VB_INLINE enum vb_denial translate(const struct vb_qp *qp, const struct vb_access *access,
				   struct vb_span *span)
{
	struct vb_key *entry = vb_key_entry(&qp->device->keys, access->key);
	enum vb_denial denial = vb_key_is_readable(entry, qp->loop_bit)
					? vb_key_check(entry, access)
					: VB_DENIED_KEY;

	/* A copy, so that the original can stay in registers. */
	VB_OBSERVE(access, qp,
		   &(struct vb_access){ access->key, access->pd, access->qpn, access->rights,
					access->iova, access->length },
		   denial);
	if (vb_unlikely(denial))
		return denial;
	*span = vb_key_span(entry, access->iova, access->length);
	if (vb_unlikely(entry->kind == VB_KEY_NULL_REGION))
		span->at = vb_null_bytes(access->rights);
	return VB_GRANTED;
}

bool vb_qp_learn_region(struct vb_qp *qp, enum vb_purpose purpose, uint32_t key)
{
	static const uint32_t rights[] = { [VB_TO_RECEIVE] = IBV_ACCESS_LOCAL_WRITE,
					   [VB_TO_BE_WRITTEN] = IBV_ACCESS_REMOTE_WRITE };
	struct vb_key *entry = vb_key_entry(&qp->device->keys, key);

	/* An XRC target has another protection domain for each request. */
	if (qp->xrcd || !vb_key_is_readable(entry, qp->loop_bit) || entry->kind != VB_KEY_REGION ||
	    vb_key_check(entry,
			 &(struct vb_access){ key, purpose == VB_TO_RECEIVE ? qp->recv_pd : qp->pd,
					      0, rights[purpose], entry->iova, entry->length }))
		return false;
	qp->known[purpose] = (struct vb_known_region){ entry, key, entry->closings };
	return true;
}

void vb_qp_forget_regions(struct vb_qp *qp)
{
	static const struct vb_key none = { .closings = 1 };

	for (size_t i = 0; i < VB_COUNT(qp->known); i++)
		qp->known[i] = (struct vb_known_region){ &none };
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

/* An adapter checks all of an element, however little of it a message needs. */
static enum vb_denial map_element(const struct vb_qp *qp, const struct ibv_sge *sge,
				  struct vb_access *access, struct vb_span *span)
{
	const struct vb_key *entry = vb_key_entry(&qp->device->keys, sge->lkey);
	enum vb_denial denial = translate(qp, access, span);

	if (denial || sge->addr + sge->length - entry->iova <= entry->length)
		return denial;
	access->iova = sge->addr;
	access->length = sge->length;
	return translate(qp, access, span);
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
		struct vb_access access = {
			.key = sge->lkey,
			.pd = elements.pd,
			.qpn = qp->ibv.qp_num,
			.rights = elements.rights,
			.iova = sge->addr + offset,
			.length = VB_MIN(length, sge->length - offset),
		};
		enum vb_denial denial =
			vb_unlikely(access.iova < sge->addr)
				? VB_DENIED_WRAP
				: map_element(qp, sge, &access, &spans->at[spans->count]);

		if (vb_unlikely(denial))
			return denial;
		spans->count++;
		length -= (uint32_t)access.length;
		offset = 0;
	}
	return VB_GRANTED;
}

/* Writes `length` bytes, beginning `skip` bytes into the spans. */
static bool write_spans(const struct vb_spans *spans, size_t skip, const uint8_t *from,
			size_t length)
{
	for (int i = 0; length && i < spans->count; i++) {
		const struct vb_span *span = &spans->at[i];

		if (skip >= span->length) {
			skip -= span->length;
			continue;
		}

		size_t part = VB_MIN(length, span->length - skip);

		if (!vb_span_write((struct vb_span){ span->pin, span->at + skip, part }, from))
			return false;
		from += part;
		length -= part;
		skip = 0;
	}
	return true;
}

/* Short elements at the end that adjoin in memory take the last bytes in one store together. */
static bool write_adjoining(const struct vb_spans *spans, const uint8_t *last_bytes)
{
	const struct vb_span *span = &spans->at[spans->count - 1];
	uint8_t *end = span->at + span->length;
	bool done;

	vb_access_begin();
	for (done = vb_pin_in_place(span->pin); done && end - span->at < VB_LAST_BYTES; span--)
		done = span[-1].at + span[-1].length == span->at && vb_pin_in_place(span[-1].pin);
	done = done && vb_place(end - VB_LAST_BYTES, last_bytes, VB_LAST_BYTES);
	vb_access_end();
	return done;
}

static bool write_ending(const struct vb_spans *spans, size_t skip, const uint8_t *from,
			 size_t length)
{
	if (length < VB_LAST_BYTES || spans->count < 2 ||
	    spans->at[spans->count - 1].length >= VB_LAST_BYTES)
		return write_spans(spans, skip, from, length);

	size_t head = length - VB_LAST_BYTES;

	return write_spans(spans, skip, from, head) &&
	       (write_adjoining(spans, from + head) ||
		write_spans(spans, skip + head, from + head, VB_LAST_BYTES));
}

/* No bytes are waiting, and none will have to. */
static inline bool is_idle(const struct vb_tail *tail)
{
	return !tail || (!tail->length && (!tail->following || tail->following >= VB_LAST_BYTES));
}

static enum vb_denial scatter(const struct vb_qp *qp, struct elements elements, uint32_t offset,
			      const uint8_t *from, uint32_t length, struct vb_tail *tail)
{
	uint32_t waiting = tail && offset ? tail->length : 0,
		 following = tail ? tail->following : 0;
	uint8_t joined[2 * VB_LAST_BYTES];
	struct vb_spans spans;
	enum vb_denial denial = map(qp, elements, offset - waiting, waiting + length, &spans);

	if (denial)
		return denial;
	if (waiting && length < VB_LAST_BYTES) {
		memcpy(joined, tail->bytes, waiting);
		memcpy(joined + waiting, from, length);
		from = joined;
		length += waiting;
		waiting = 0;
	}

	/* Even an empty part may follow, and then these must be the whole of the last store. */
	uint32_t kept = following && following < VB_LAST_BYTES ? VB_MIN(length, VB_LAST_BYTES) : 0;

	if ((waiting && !write_spans(&spans, 0, tail->bytes, waiting)) ||
	    !(following ? write_spans : write_ending)(&spans, waiting, from, length - kept))
		return VB_DENIED_UNMAPPED;
	if (kept)
		memcpy(tail->bytes, from + length - kept, kept);
	if (tail)
		tail->length = (uint8_t)kept;
	return VB_GRANTED;
}

enum vb_denial vb_send_map(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			   uint32_t length, struct vb_spans *spans)
{
	if (!(send->flags & IBV_SEND_INLINE))
		return map(qp, send_elements(qp, send), offset, length, spans);
	spans->at[0] = (struct vb_span){ &vb_unpinned, (uint8_t *)send->sge + offset, length };
	spans->count = length > 0;
	return VB_GRANTED;
}

enum vb_denial vb_send_check(const struct vb_qp *qp, const struct vb_send *send)
{
	struct vb_spans spans;

	return vb_send_map(qp, send, 0, send->length, &spans);
}

enum vb_denial vb_send_gather_spans(const struct vb_qp *qp, const struct vb_send *send,
				    uint32_t offset, void *to, uint32_t length,
				    struct vb_copier *copier)
{
	struct vb_spans spans;
	enum vb_denial denial = vb_send_map(qp, send, offset, length, &spans);
	uint8_t *at = to;

	for (int i = 0; !denial && i < spans.count; at += spans.at[i++].length)
		if (!vb_span_read(spans.at[i], at, copier))
			denial = VB_DENIED_UNMAPPED;
	return denial;
}

enum vb_denial vb_send_scatter(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			       const void *from, uint32_t length, struct vb_tail *tail)
{
	return scatter(qp, send_elements(qp, send), offset, from, length, tail);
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

enum vb_denial vb_recv_scatter(struct vb_qp *qp, uint32_t offset, const void *from, uint32_t length,
			       struct vb_tail *tail)
{
	struct vb_span span;

	if (!offset && is_idle(tail) && !vb_lab.verbs &&
	    vb_map_element_plainly(qp, VB_TO_RECEIVE, qp->receiving->sge, length, &span))
		return vb_span_write(span, from) ? VB_GRANTED : VB_DENIED_UNMAPPED;
	return scatter(qp, recv_elements(qp), offset, from, length, tail);
}

VB_INLINE enum vb_denial map_remote(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
				    uint64_t length, uint32_t right, struct vb_span *span)
{
	const struct vb_access access = { rkey, qp->pd, qp->ibv.qp_num, right, iova, length };

	*span = (struct vb_span){ &vb_unpinned };
	return length ? translate(qp, &access, span) : VB_GRANTED;
}

enum vb_denial vb_remote_map(const struct vb_qp *qp, uint32_t rkey, uint64_t iova, uint64_t length,
			     uint32_t right, struct vb_span *span)
{
	return map_remote(qp, rkey, iova, length, right, span);
}

enum vb_denial vb_remote_read(const struct vb_qp *qp, uint32_t rkey, uint64_t iova, void *to,
			      uint32_t length, struct vb_copier *copier)
{
	struct vb_span span;
	enum vb_denial denial = map_remote(qp, rkey, iova, length, IBV_ACCESS_REMOTE_READ, &span);

	return denial || vb_span_read(span, to, copier) ? denial : VB_DENIED_UNMAPPED;
}

/* An iWARP peer may send each part of a write anywhere, so the waiting bytes need not adjoin. */
static enum vb_denial write_part(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
				 const void *from, uint32_t length, struct vb_tail *tail)
{
	if (tail->length && (tail->rkey != rkey || tail->iova != iova)) {
		enum vb_denial denial = vb_remote_write(qp, tail->rkey, tail->iova - tail->length,
							tail->bytes, tail->length, NULL);

		if (denial)
			return denial;
		tail->length = 0;
	}

	/* The analyser cannot tell that a second is never needed. */
	const struct ibv_sge sge[2] = { { iova - tail->length, tail->length + length, rkey } };

	tail->rkey = rkey;
	tail->iova = iova + length;
	return scatter(qp, (struct elements){ sge, qp->pd, IBV_ACCESS_REMOTE_WRITE }, tail->length,
		       from, length, tail);
}

enum vb_denial vb_remote_write(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
			       const void *from, uint32_t length, struct vb_tail *tail)
{
	struct vb_span span;

	if (!is_idle(tail))
		return write_part(qp, rkey, iova, from, length, tail);

	enum vb_denial denial = map_remote(qp, rkey, iova, length, IBV_ACCESS_REMOTE_WRITE, &span);
	bool placed = false;

	if (!denial)
		VB_OBSERVE(write_lands, qp, &span, from, &placed);
	return denial || placed || vb_span_write(span, from) ? denial : VB_DENIED_UNMAPPED;
}

static uint64_t atomic_result(const void *how, uint64_t value)
{
	const struct vb_atomic *atomic = how;
	uint64_t mask = atomic->operand_mask;

	/* Adding without each field's top bit, and then that bit alone, carries nothing out. */
	if (!atomic->is_swap)
		return ((value & ~mask) + (atomic->operand & ~mask)) ^
		       ((value ^ atomic->operand) & mask);
	if ((value ^ atomic->compare) & atomic->compare_mask)
		return value;
	return (value & ~mask) | (atomic->operand & mask);
}

enum vb_denial vb_remote_atomic(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
				const struct vb_atomic *atomic, uint64_t *original)
{
	struct vb_span span;
	enum vb_denial denial =
		vb_remote_map(qp, rkey, iova, sizeof(*original), IBV_ACCESS_REMOTE_ATOMIC, &span);

	if (denial)
		return denial;
	if ((uintptr_t)span.at % sizeof(*original))
		return VB_DENIED_BOUNDS;
	return vb_span_update(span, atomic_result, atomic, original) ? VB_GRANTED
								     : VB_DENIED_UNMAPPED;
}
