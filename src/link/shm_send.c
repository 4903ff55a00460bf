/* The sending end of a shared-memory ring. */
#include <string.h>

#include "link/shm_private.h"

/* What other records leave free, for the last acknowledgements of QPs that are destroyed. */
#define ROOM_FOR_PARTING (128UL * VB_CACHE_LINE)

#define ROOM_FOR_SMALL (VB_LINK_SMALL + 2 * VB_CACHE_LINE + ROOM_FOR_PARTING)

#define MARK_IN_PEERS_RING (1ULL << 63)

#define READ_PATIENCE VB_SECOND
#define POLLS_BEFORE_FENCE 64
#define RECORDS_OF_A_STREAM 4
#define WRITE_AHEAD (16UL * VB_CACHE_LINE)

static inline void fetch_to_write(const void *line)
{
#ifdef __x86_64__
	/* Compilers leave this instruction out unless told the processor's model. */
	__asm__("prefetchw (%0)" : : "r"(line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* Returns the word at which the next record begins. */
VB_INLINE _Atomic uint64_t *commit_record(struct vb_shm *shm, enum vb_shm_kind kind, size_t len)
{
	struct vb_shm_sender *tx = &shm->tx;
	size_t size = vb_shm_record_size(len);
	_Atomic uint64_t *word = tx->word, *next = word + size / sizeof(*word);
	uint64_t header = vb_shm_header(tx->position, kind, len);

	tx->position += size;
	tx->word = next;
	shm->link.next = next <= tx->last_for_small ? (uint8_t *)(next + 1) : NULL;
	/* Old payload may pose as the next header. Always clearing it would move the line. */
	if (vb_unlikely(vb_shm_is_header(atomic_load_explicit(next, memory_order_relaxed),
					 tx->position)))
		atomic_store_explicit(next, 0, memory_order_relaxed);
	atomic_store_explicit(word, header, memory_order_release);
	return next;
}

static void wrap(struct vb_shm *shm, uint64_t lap)
{
	struct vb_shm_sender *tx = &shm->tx;

	atomic_store_explicit(tx->word, vb_shm_header(tx->position, VB_SHM_WRAP, 0),
			      memory_order_release);
	tx->position = lap;
	tx->word = vb_shm_word(shm->own, lap);
}

/* The fence pairs with that of a peer going to sleep: it sees our records, or we see it asleep. */
void vb_shm_wake_peer(struct vb_shm *shm)
{
	unsigned int asleep = VB_SHM_ASLEEP;

	shm->tx.polls_until_fence = 0;
	vb_shm_fence();
	if (vb_shm_sleeps(shm->peer) &&
	    atomic_compare_exchange_strong(&shm->peer->control.attention, &asleep, VB_SHM_AWAKE))
		vb_shm_ring_bell(shm);
}

/*
 * A fence now would wait for the record's cache line. If the peer polls it is seldom needed, so it
 * is put off until we have polled a few times or go to sleep; being awake, we will do either.
 */
static void flush(struct vb_link *link)
{
	struct vb_shm *shm = vb_shm_of(link);

	if (vb_likely(vb_shm_attention(shm->peer) == VB_SHM_POLLING && !vb_shm_sleeps(shm->own)))
		shm->tx.polls_until_fence = POLLS_BEFORE_FENCE;
	else
		vb_shm_wake_peer(shm);
}

/* Nothing is read from a dead peer's ring, so it always has room. */
static uint64_t consumed_by_peer(struct vb_shm *shm)
{
	uint64_t consumed =
		atomic_load_explicit(&shm->peer->control.consumed, memory_order_acquire);

	if (shm->tx.position - consumed > VB_SHM_RING_SIZE)
		vb_shm_break(shm);
	return shm->dead ? shm->tx.position : consumed;
}

/* `size` includes the line after the record, where a wrap may have to go. */
static bool make_room(struct vb_shm *shm, size_t size)
{
	struct vb_shm_sender *tx = &shm->tx;
	uint64_t consumed = consumed_by_peer(shm);
	uint64_t lap = tx->position - tx->position % VB_SHM_RING_SIZE;
	size_t span = vb_shm_span(shm);

	tx->consumed = consumed;
	shm->link.next = NULL;
	if (tx->position + size > lap + span) {
		/* A wrap must not leave the peer more than a ring behind. */
		if (consumed < lap + size)
			return false;
		lap += VB_SHM_RING_SIZE;
		wrap(shm, lap);
	}
	tx->limit = VB_MIN(lap + span, consumed + VB_SHM_RING_SIZE);
	tx->last_for_small =
		vb_shm_word(shm->own, VB_MAX(tx->limit, lap + ROOM_FOR_SMALL) - ROOM_FOR_SMALL);
	return tx->position + size <= tx->limit;
}

static uint8_t *reserve_record(struct vb_shm *shm, size_t len, size_t spare)
{
	size_t size = vb_shm_record_size(len) + VB_CACHE_LINE + spare;

	if (vb_unlikely(shm->tx.position + size > shm->tx.limit) && !make_room(shm, size))
		return NULL;
	return (uint8_t *)shm->tx.word + vb_shm_body_offset(len);
}

static uint8_t *reserve(struct vb_link *link, const struct vb_route *route, size_t len)
{
	struct vb_shm *shm = vb_shm_of(link);
	uint8_t *packet = reserve_record(shm, len, route->parting ? 0 : ROOM_FOR_PARTING);

	if (vb_unlikely(!packet)) {
		shm->tx.owes_responses |= route->responding;
		flush(link);
		vb_shm_await_space(shm);
	}
	return packet;
}

static void commit(struct vb_link *link, size_t len)
{
	struct vb_shm *shm = vb_shm_of(link);
	const void *next = commit_record(shm, VB_SHM_PACKET, len);

	/* Not in a ping-pong, whose receiver would find the line after each record missing. */
	if (shm->tx.unanswered >= RECORDS_OF_A_STREAM)
		fetch_to_write((const uint8_t *)next + WRITE_AHEAD);
	else
		shm->tx.unanswered++;
}

int vb_shm_send(struct vb_shm *shm, enum vb_shm_kind kind, const void *body, size_t len)
{
	uint8_t *to = reserve_record(shm, len, ROOM_FOR_PARTING);

	if (shm->dead)
		return -EPIPE;
	if (!to)
		return -ENOBUFS;
	memcpy(to, body, len);
	commit_record(shm, kind, len);
	flush(&shm->link);
	return 0;
}

int vb_shm_send_note(struct vb_shm *shm, const void *note, size_t len)
{
	return len > VB_SHM_MAX_NOTE ? -EMSGSIZE : vb_shm_send(shm, VB_SHM_NOTE, note, len);
}

/* First the peer must answer our records up to the mark, and then we must read its answers. */
static bool peer_stalled(struct vb_link *link, uint64_t *mark)
{
	struct vb_shm *shm = vb_shm_of(link);

	if (shm->dead || !shm->owner->waits_for_stopped)
		return false;
	if (!*mark)
		*mark = shm->tx.position;
	if (!(*mark & MARK_IN_PEERS_RING)) {
		if (atomic_load_explicit(&shm->peer->control.settled, memory_order_acquire) < *mark)
			return true;
		*mark = MARK_IN_PEERS_RING | (shm->rx.position + VB_SHM_RING_SIZE);
	}
	return vb_shm_peek(shm) && shm->rx.position < (*mark & ~MARK_IN_PEERS_RING);
}

static void redirect(struct vb_link *link, const struct vb_redirect *what)
{
	vb_shm_send(vb_shm_of(link), VB_SHM_REDIRECT, what, sizeof(*what));
}

static uint64_t mark_sent(struct vb_link *link)
{
	return vb_shm_of(link)->tx.position;
}

static bool has_read(struct vb_link *link, uint64_t mark)
{
	struct vb_shm *shm = vb_shm_of(link);
	struct vb_shm_sender *tx = &shm->tx;

	if (shm->dead ||
	    atomic_load_explicit(&shm->peer->control.settled, memory_order_acquire) >= mark) {
		tx->unread_since = 0;
		return true;
	}
	tx->unread_since = tx->unread_since ? tx->unread_since : vb_now();
	return !shm->owner->waits_for_stopped && vb_now() - tx->unread_since > READ_PATIENCE;
}

const struct vb_link_ops vb_shm_ops = {
	.reserve = reserve,
	.commit = commit,
	.flush = flush,
	.peer_stalled = peer_stalled,
	.copy_directly = vb_shm_copy_directly,
	.redirect = redirect,
	.mark = mark_sent,
	.has_read = has_read,
};
