/* The receiving end of a shared-memory ring, and sleeping until there is data or space. */
#include <string.h>

#include "link/shm_private.h"

#define RECORDS_PER_POLL 32
#define LINES_AHEAD 6
#define BYTES_PER_POLL (256u << 10)
/* Small enough that the longest record fits in the smallest ring once all else is consumed. */
#define CONSUMED_STEP (16u << 10)
#define IDLE_POLLS_TO_ADVERTISE 128

static void publish_consumed(struct vb_shm *shm)
{
	atomic_uint *wanted = &shm->peer->control.wants_space;

	shm->rx.consumed = shm->rx.position;
	atomic_store_explicit(&shm->own->control.consumed, shm->rx.position, memory_order_release);
	vb_shm_fence();
	if (atomic_load_explicit(wanted, memory_order_relaxed) &&
	    atomic_exchange_explicit(wanted, 0, memory_order_relaxed))
		vb_shm_ring_bell(shm);
}

/* Acknowledgements wait for the next poll, so records count as answered only then. */
static void publish_settled(struct vb_shm *shm)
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

static bool deliver(struct vb_shm *shm, uint64_t header, size_t *size)
{
	unsigned int kind = header >> VB_SHM_KIND_SHIFT & VB_SHM_KIND_MASK;
	size_t len = header & VB_SHM_LENGTH_MASK;
	size_t offset = shm->rx.position % VB_SHM_RING_SIZE;
	struct vb_link_sink *sink = shm->owner->sink;

	*size = vb_shm_record_size(len);
	if (len > VB_SHM_MAX_PACKET || *size > VB_SHM_RING_SIZE - offset)
		return refuse(shm);
	const uint8_t *body = &shm->peer->ring[offset + vb_shm_body_offset(len)];
	if (vb_likely(kind == VB_SHM_PACKET && len % 4 == 0))
		return sink->receive(sink, &(struct vb_packet){ body, len, &shm->link }) ||
		       escalate(shm);
	if (kind != VB_SHM_WRAP)
		return deliver_to_owner(shm, kind, body, len);
	*size = VB_SHM_RING_SIZE - offset;
	return true;
}

/* One record after another means a backlog, whose lines can cross together. */
static void fetch_ahead(const struct vb_shm *shm, int records_seen)
{
	for (uint64_t line = records_seen == 1 ? 1 : LINES_AHEAD; line <= LINES_AHEAD; line++)
		__builtin_prefetch(vb_shm_word(shm->peer, shm->rx.position + line * VB_CACHE_LINE));
}

static void receive_some(struct vb_shm *shm, uint64_t header)
{
	struct vb_shm_receiver *rx = &shm->rx;
	size_t bytes = 0;

	for (int i = 0; header; header = vb_shm_peek(shm)) {
		if (i)
			fetch_ahead(shm, i);
		size_t size;

		if (vb_unlikely(!deliver(shm, header, &size)))
			return;
		rx->position += size;
		if (rx->position - rx->consumed >= CONSUMED_STEP)
			publish_consumed(shm);
		bytes += header & VB_SHM_LENGTH_MASK;
		if (++i == RECORDS_PER_POLL || bytes >= BYTES_PER_POLL)
			return;
	}
}

static bool has_new_space(const struct vb_shm *shm)
{
	return shm->tx.blocked && atomic_load_explicit(&shm->peer->control.consumed,
						       memory_order_relaxed) != shm->tx.refused_at;
}

static bool poll_link(struct vb_source *source)
{
	struct vb_shm *shm = vb_container_of(source, struct vb_shm, source);
	uint64_t header = vb_shm_peek(shm);

	publish_settled(shm);
	if (shm->tx.polls_until_fence && !--shm->tx.polls_until_fence)
		vb_shm_wake_peer(shm);
	if (header) {
		shm->rx.idle_polls = shm->tx.unanswered = 0;
		vb_source_wake(source);
		publish_waiting(shm, false);
		receive_some(shm, header);
	} else if (++shm->rx.idle_polls == IDLE_POLLS_TO_ADVERTISE) {
		publish_waiting(shm, shm->rx.polled);
	}
	if (vb_likely(!has_new_space(shm)))
		return header != 0;
	vb_source_wake(source);
	shm->tx.blocked = shm->tx.owes_responses = false;
	shm->owner->sink->space(shm->owner->sink, &shm->link);
	return true;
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

	for (uint64_t header = vb_shm_peek(shm); header && shm->rx.position < end;
	     header = vb_shm_peek(shm))
		receive_some(shm, header);
	return !shm->dead;
}

void vb_shm_drain(struct vb_shm *shm)
{
	vb_claim(shm->link.loop);
	if (vb_shm_peek(shm))
		vb_source_wake(&shm->source);
	drain_ring(&shm->link);
	vb_receipts_deliver(&shm->peer->receipts, &shm->link, shm->owner->sink, drain_ring);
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
	shm->recheck = (struct vb_work){ .run = recheck, .loop = shm->link.loop };
	shm->source = (struct vb_source){
		.poll = poll_link, .arm = arm, .disarm = disarm, .loop = shm->link.loop
	};
	vb_source_add(&shm->source);
}
