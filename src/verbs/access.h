/*
 * Registered memory. A span is good only until the lock is released, so ask again on resuming; that
 * is what makes deregistration final. Touch it only as memory/pin.h says, and treat a failure as
 * VB_DENIED_UNMAPPED.
 */
#ifndef VB_VERBS_ACCESS_H
#define VB_VERBS_ACCESS_H

#include "verbs/qp.h"

/* Part of a request's buffers. */
struct vb_spans {
	struct vb_span at[VB_MAX_SGE];
	int count;
};

/*
 * For a message that comes in parts; NULL stands for one that is whole. While the parts to come may
 * be too short to fill the last store, the latest bytes wait here.
 */
struct vb_tail {
	uint32_t following; /* set for each part: the bytes after it, or VB_MORE_MAY_FOLLOW */
	uint8_t length;
	uint8_t bytes[VB_LAST_BYTES];
	uint32_t rkey; /* of a write, and where its waiting bytes end */
	uint64_t iova;
};

/* For a part that is not the last, where the length of the message is not known. */
#define VB_MORE_MAY_FOLLOW 1

/* Checks every element of a request, before any byte moves. Reads and atomics need local write. */
enum vb_denial vb_send_check(const struct vb_qp *qp, const struct vb_send *send);
/* Checks the first `length` bytes of qp->receiving, which must have that many. */
enum vb_denial vb_recv_check(const struct vb_qp *qp, uint32_t length);

/* These check the range they touch, which must lie within the request's length. */
enum vb_denial vb_send_map(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			   uint32_t length, struct vb_spans *spans);
enum vb_denial vb_send_gather_spans(const struct vb_qp *qp, const struct vb_send *send,
				    uint32_t offset, void *to, uint32_t length,
				    struct vb_copier *copier);
/* For the answer to a read or an atomic. */
enum vb_denial vb_send_scatter(const struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			       const void *from, uint32_t length, struct vb_tail *tail);
enum vb_denial vb_recv_map(const struct vb_qp *qp, uint32_t offset, uint32_t length,
			   struct vb_spans *spans);
enum vb_denial vb_recv_scatter(struct vb_qp *qp, uint32_t offset, const void *from, uint32_t length,
			       struct vb_tail *tail);

/*
 * A peer's access with one IBV_ACCESS_REMOTE_* right. A length of 0 is granted whatever the key.
 * The QP's own qp_access_flags are the transport's to check, since their error differs.
 */
enum vb_denial vb_remote_map(const struct vb_qp *qp, uint32_t rkey, uint64_t iova, uint64_t length,
			     uint32_t right, struct vb_span *span);
enum vb_denial vb_remote_read(const struct vb_qp *qp, uint32_t rkey, uint64_t iova, void *to,
			      uint32_t length, struct vb_copier *copier);
/* Empty the tail before a new message, unless the last one ended. */
enum vb_denial vb_remote_write(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
			       const void *from, uint32_t length, struct vb_tail *tail);

/* The masks are RFC 7306's; InfiniBand adds with mask 0, and swaps with both masks all ones. */
struct vb_atomic {
	bool is_swap;
	uint64_t operand, operand_mask; /* to add or to swap in; an add's mask marks field ends */
	uint64_t compare, compare_mask;
};

/* `iova` is a multiple of 8; memory behind it that is not so aligned is VB_DENIED_BOUNDS. */
enum vb_denial vb_remote_atomic(const struct vb_qp *qp, uint32_t rkey, uint64_t iova,
				const struct vb_atomic *atomic, uint64_t *original);
/* Under the control lock. VB_DENIED_RIGHTS: the key is good, but none of the peer's business. */
enum vb_denial vb_remote_invalidate(struct vb_qp *qp, uint32_t rkey);

/*
 * Nearly every access is to one range of a region. These do just that, with no observer, and leave
 * it to the calls above to say why they could not.
 */

/* False unless it is a region's key that the QP may use for the purpose. */
bool vb_qp_learn_region(struct vb_qp *qp, enum vb_purpose purpose, uint32_t key);
void vb_qp_forget_regions(struct vb_qp *qp);

VB_INLINE bool vb_map_plainly(struct vb_qp *qp, enum vb_purpose purpose, uint32_t key,
			      uint64_t iova, size_t length, struct vb_span *span)
{
	const struct vb_known_region *known = &qp->known[purpose];
	const struct vb_key *entry = known->entry;
	uint64_t offset, end;

	if (vb_unlikely(key != known->key ||
			atomic_load_explicit(&entry->closings, memory_order_relaxed) !=
				known->closings)) {
		if (!vb_qp_learn_region(qp, purpose, key))
			return false;
		entry = known->entry;
	}
	if (vb_unlikely(__builtin_sub_overflow(iova, entry->iova, &offset) ||
			__builtin_add_overflow(offset, length, &end) || end > entry->length))
		return false;
	*span = (struct vb_span){ entry->pin, vb_pointer(entry->address + offset), length };
	return true;
}

/* The first `length` bytes of an element, all of which must lie in its region. */
VB_INLINE bool vb_map_element_plainly(struct vb_qp *qp, enum vb_purpose purpose,
				      const struct ibv_sge *sge, size_t length,
				      struct vb_span *span)
{
	if (vb_unlikely(length > sge->length ||
			!vb_map_plainly(qp, purpose, sge->lkey, sge->addr, sge->length, span)))
		return false;
	span->length = length;
	return true;
}

/* Copies part of what a request sends. */
VB_INLINE bool vb_send_gather(struct vb_qp *qp, const struct vb_send *send, uint32_t offset,
			      void *to, uint32_t length, struct vb_copier *copier)
{
	struct vb_span span;

	if (send->flags & IBV_SEND_INLINE)
		return vb_copy(to, (const uint8_t *)send->sge + offset, length);
	if (vb_likely(!offset && !vb_lab.verbs &&
		      vb_map_element_plainly(qp, VB_TO_SEND, send->sge, length, &span)))
		return vb_span_read(span, to, copier);
	return vb_send_gather_spans(qp, send, offset, to, length, copier) == VB_GRANTED;
}

#endif
