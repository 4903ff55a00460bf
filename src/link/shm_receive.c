/* The receiving end of a shared-memory ring, and sleeping until there is data or space. */
#include <string.h>

#include "link/shm_private.h"

#define RECORDS_PER_POLL 64
#define LINES_AHEAD 6
#define BYTES_PER_POLL (256u << 10)
/* Small enough that the longest record fits in the smallest ring once all else is consumed. */
#define CONSUMED_STEP (16u << 10)
#define IDLE_POLLS_TO_ADVERTISE 128

VB_OUT_OF_LINE static void publish_consumed(struct vb_shm *shm)
{
	atomic_uint *wanted = &shm->peer->control.wants_space;

	shm->rx.publish_at = shm->rx.position + CONSUMED_STEP;
	atomic_store_explicit(&shm->own->control.consumed, shm->rx.position, memory_order_release);
	vb_shm_fence();
	if (atomic_load_explicit(wanted, memory_order_relaxed) &&
	    atomic_exchange_explicit(wanted, 0, memory_order_relaxed))
		vb_shm_ring_bell(shm);
}

/* Acknowledgements wait for the next poll, so records count as answered only then. */
VB_INLINE void publish_settled(struct vb_shm *shm)
{
	if (shm->rx.settled == shm->rx.position || shm->tx.owes_responses)
		return;
	shm->rx.settled = shm->rx.position;
	atomic_store_explicit(&shm->own->control.settled, shm->rx.position, memory_order_release);
}

static void publish_waiting(struct vb_shm *shm, bool waiting)
{
	if (shm->rx.waiting == waiting)
		return;
	shm->rx.waiting = waiting;
	atomic_store_explicit(&shm->own->control.waiting, waiting, memory_order_relaxed);
}

static void deliver_note(struct vb_shm *shm, const uint8_t *body, size_t len)
{
	alignas(max_align_t) uint8_t note[VB_SHM_MAX_NOTE];

	memcpy(note, body, len);
	shm->owner->note(shm->owner, note, len);
}

static void deliver_redirect(struct vb_shm *shm, const uint8_t *body)
{
	struct vb_redirect redirect;

	memcpy(&redirect, body, sizeof(redirect));
	shm->owner->redirected(shm->owner, &redirect);
}

/* These return false if the record stays in the ring. */

static bool refuse(struct vb_shm *shm)
{
	vb_shm_break(shm);
	return false;
}

static bool escalate(struct vb_shm *shm)
{
	vb_work_escalate(&shm->escalation);
	return false;
}

static bool deliver_to_owner(struct vb_shm *shm, unsigned int kind, const uint8_t *body, size_t len)
{
	if (!vb_in_control())
		return escalate(shm);
	if (kind == VB_SHM_NOTE && len <= VB_SHM_MAX_NOTE)
		deliver_note(shm, body, len);
	else if (kind == VB_SHM_ASK)
		vb_shm_answer_ask(shm, body, len);
	else if (kind == VB_SHM_REDIRECT && len == sizeof(struct vb_redirect))
		deliver_redirect(shm, body);
	else
		return refuse(shm);
	return true;
}

VB_INLINE bool deliver_packet(struct vb_shm *shm, const uint8_t *data, size_t len)
{
	return vb_likely(shm->link.sink->receive_from(&shm->link, data, len)) || escalate(shm);
}

/* Returns how much of the ring it takes, or 0 if it stays there. */
VB_OUT_OF_LINE static size_t deliver_any(struct vb_shm *shm, uint64_t header)
{
	unsigned int kind = header >> VB_SHM_KIND_SHIFT & VB_SHM_KIND_MASK;
	size_t len = header & VB_SHM_LENGTH_MASK, size = vb_shm_record_size(len);
	size_t offset = shm->rx.position % VB_SHM_RING_SIZE;

	if (len > VB_SHM_MAX_PACKET || size > VB_SHM_RING_SIZE - offset)
		return refuse(shm);

	const uint8_t *body = &shm->peer->ring[offset + vb_shm_body_offset(len)];

	if (kind == VB_SHM_PACKET && len % 4 == 0)
		return deliver_packet(shm, body, len) ? size : 0;
	if (kind == VB_SHM_WRAP)
		return VB_SHM_RING_SIZE - offset;
	return deliver_to_owner(shm, kind, body, len) ? size : 0;
}

/* Returns the position after the record, or the same if there is none or it stays in the ring. */
VB_INLINE uint64_t receive_one(struct vb_shm *shm, uint64_t position, const _Atomic uint64_t *word,
			       uint64_t header)
{
	/* For a small packet that has come, nothing is left but a length of whole words. */
	uint64_t len = header - vb_shm_header(position, VB_SHM_PACKET, 0);

	/* One that a peer lets overhang the ring is still in the mapping. */
	if (vb_likely(!(len & ~(uint64_t)(VB_LINK_SMALL - 4)))) {
		if (!deliver_packet(shm, (const uint8_t *)(word + 1), len))
			return position;
		return shm->rx.position = position + vb_shm_record_size(len);
	}
	if (!vb_shm_is_header(header, position) || shm->dead)
		return position;
	return shm->rx.position = position + deliver_any(shm, header);
}

/* One record after another means a backlog, whose lines can cross together. */
VB_OUT_OF_LINE static void receive_backlog(struct vb_shm *shm)
{
	struct vb_shm_half *peer = shm->peer;
	uint64_t position = shm->rx.position;
	uint64_t end = position + BYTES_PER_POLL;

	for (uint64_t line = 1; line < LINES_AHEAD; line++)
		__builtin_prefetch(vb_shm_word(peer, position + line * VB_CACHE_LINE));
	for (int left = RECORDS_PER_POLL - 1; left; left--) {
		const _Atomic uint64_t *word = vb_shm_word(peer, position);
		uint64_t before = position;

		if (vb_unlikely(position >= shm->rx.publish_at)) {
			publish_consumed(shm);
			if (position >= end)
				return;
		}
		/* Past the end of the ring, it merely misses. */
		__builtin_prefetch((const uint8_t *)word + LINES_AHEAD * VB_CACHE_LINE);
		position = receive_one(shm, position, word,
				       atomic_load_explicit(word, memory_order_acquire));
		if (position == before)
			return;
	}
}

VB_INLINE void receive_some(struct vb_shm *shm, const _Atomic uint64_t *word, uint64_t header)
{
	uint64_t position = shm->rx.position, next = receive_one(shm, position, word, header);
	uint64_t following =
		atomic_load_explicit(vb_shm_word(shm->peer, next), memory_order_relaxed);

	if (vb_shm_is_header(following, next) && next != position && !shm->dead)
		receive_backlog(shm);
	if (vb_unlikely(shm->rx.position >= shm->rx.publish_at))
		publish_consumed(shm);
}

static bool has_new_space(const struct vb_shm *shm)
{
	return shm->tx.blocked && atomic_load_explicit(&shm->peer->control.consumed,
						       memory_order_relaxed) != shm->tx.refused_at;
}

/* Returns whether there was any, or else `moved`. */
VB_OUT_OF_LINE static bool offer_new_space(struct vb_shm *shm, bool moved)
{
	if (!has_new_space(shm))
		return moved;
	vb_source_wake(&shm->source);
	shm->tx.blocked = shm->tx.owes_responses = false;
	shm->link.sink->space(shm->link.sink, &shm->link);
	return true;
}

VB_INLINE bool end_poll(struct vb_shm *shm, bool moved)
{
	return vb_unlikely(shm->tx.blocked) ? offer_new_space(shm, moved) : moved;
}

VB_OUT_OF_LINE static bool poll_busy_link(struct vb_shm *shm, const _Atomic uint64_t *word,
					  uint64_t header)
{
	shm->rx.idle_polls = shm->tx.unanswered = 0;
	publish_waiting(shm, false);
	receive_some(shm, word, header);
	vb_source_wake(&shm->source);
	return end_poll(shm, true);
}

VB_OUT_OF_LINE static bool poll_after_fence(struct vb_shm *shm)
{
	vb_shm_wake_peer(shm);
	return vb_shm_poll(shm);
}

static bool poll_link(struct vb_source *source)
{
	struct vb_shm *shm = vb_container_of(source, struct vb_shm, source);

	if (shm->tx.polls_until_fence && vb_unlikely(!--shm->tx.polls_until_fence))
		return poll_after_fence(shm);
	publish_settled(shm);

	uint64_t position = shm->rx.position;
	const _Atomic uint64_t *word = vb_shm_word(shm->peer, position);
	uint64_t header = atomic_load_explicit(word, memory_order_acquire);

	if (vb_shm_is_header(header, position) && !shm->dead)
		return poll_busy_link(shm, word, header);
	if (++shm->rx.idle_polls == IDLE_POLLS_TO_ADVERTISE)
		publish_waiting(shm, shm->rx.polled);
	return end_poll(shm, false);
}

bool vb_shm_poll(struct vb_shm *shm)
{
	return poll_link(&shm->source);
}

/* Bounded, since a living peer may send as fast as we receive. */
static bool drain_ring(struct vb_link *link)
{
	struct vb_shm *shm = vb_shm_of(link);
	uint64_t end = shm->rx.position + VB_SHM_RING_SIZE;

	for (uint64_t header; (header = vb_shm_peek(shm)) && shm->rx.position < end;)
		receive_some(shm, vb_shm_word(shm->peer, shm->rx.position), header);
	return !shm->dead;
}

void vb_shm_drain(struct vb_shm *shm)
{
	vb_claim(shm->link.loop);
	if (vb_shm_peek(shm))
		vb_source_wake(&shm->source);
	drain_ring(&shm->link);
	vb_receipts_deliver(&shm->peer->receipts, &shm->link, shm->link.sink, drain_ring);
	vb_shm_report_copies(shm);
}

void vb_shm_await_space(struct vb_shm *shm)
{
	if (!shm->tx.blocked)
		shm->tx.refused_at = shm->tx.consumed;
	shm->tx.blocked = true;
	/* Unless the thread has gone to sleep, a poll or arm() will follow. */
	if (!vb_shm_sleeps(shm->own))
		return;
	atomic_store_explicit(&shm->own->control.wants_space, 1, memory_order_relaxed);
	vb_shm_fence();
	if (has_new_space(shm))
		vb_work_defer(&shm->recheck);
}

static void recheck(struct vb_work *work)
{
	poll_link(&vb_container_of(work, struct vb_shm, recheck)->source);
}

static bool arm(struct vb_source *source)
{
	struct vb_shm *shm = vb_container_of(source, struct vb_shm, source);
	struct vb_shm_control *own = &shm->own->control;

	if (shm->tx.polls_until_fence)
		vb_shm_wake_peer(shm);
	shm->rx.polled = false;
	publish_waiting(shm, false);
	publish_settled(shm);
	vb_shm_report_copies(shm);
	if (!vb_shm_sleeps(shm->own))
		atomic_store_explicit(&own->attention, VB_SHM_ASLEEP, memory_order_relaxed);
	if (shm->tx.blocked)
		atomic_store_explicit(&own->wants_space, 1, memory_order_relaxed);
	vb_shm_fence();
	return !vb_shm_peek(shm) && !has_new_space(shm);
}

static void disarm(struct vb_source *source)
{
	struct vb_shm *shm = vb_container_of(source, struct vb_shm, source);

	shm->rx.polled = true;
	shm->rx.idle_polls = 0;
	atomic_store_explicit(&shm->own->control.attention, VB_SHM_POLLING, memory_order_relaxed);
	atomic_store_explicit(&shm->own->control.wants_space, 0, memory_order_relaxed);
}

void vb_shm_start_receiving(struct vb_shm *shm)
{
	shm->link.sink = shm->owner->sink;
	shm->rx.publish_at = CONSUMED_STEP;
	shm->recheck = (struct vb_work){ .run = recheck, .loop = shm->link.loop };
	shm->source = (struct vb_source){
		.poll = poll_link, .arm = arm, .disarm = disarm, .loop = shm->link.loop
	};
	vb_source_add(&shm->source);
}
