/* What the files of the shared-memory link have in common. */
#ifndef VB_LINK_SHM_PRIVATE_H
#define VB_LINK_SHM_PRIVATE_H

#include <sys/types.h>
#include <time.h>

#include "base/loop.h"
#include "link/shm_layout.h"

struct vb_shm_sender {
	uint64_t position;
	_Atomic uint64_t *word;			/* at that position */
	const _Atomic uint64_t *last_for_small; /* of the words at which any small packet fits */
	uint64_t limit;	   /* a record and the line after it may reach this far without a check */
	uint64_t consumed; /* the peer's, as last seen */
	uint64_t unread_since;	    /* when vb_shm_ops.has_read first said no; 0 after a yes */
	uint64_t refused_at;	    /* the same, when a reservation was first refused */
	uint32_t unanswered;	    /* packets sent since one last came */
	uint32_t polls_until_fence; /* 0 unless vb_shm_wake_peer() has been put off */
	bool blocked;		    /* the sink is owed space() */
	bool owes_responses;	    /* and one of those was refused */
	struct vb_copier copier;
};

struct vb_shm_receiver {
	uint64_t position;
	uint64_t publish_at; /* when next to say how much it has consumed */
	uint64_t settled;    /* as published */
	uint32_t idle_polls;
	bool polled;  /* the program is in charge, not the thread */
	bool waiting; /* as published */
};

struct vb_shm_direct {
	/* As the initiator. */
	pid_t pid;   /* the peer's, once the kernel has vouched for it; otherwise 0 */
	bool denied; /* by the kernel, for good */
	bool streaming;
	struct timespec seen_alive;
	uint64_t burst_start, burst_end; /* of the latest copies made back to back */
	uint64_t serial;
	uint64_t asked[VB_SHM_GRANTS]; /* what each slot was last asked for */
	uint8_t misses[VB_SHM_GRANTS];
	/* As the target. The shared grants are the peer's to spoil, so these are the truth. */
	uint64_t granted; /* a bit for each slot */
	uint64_t last_serial;
	_Atomic uint64_t abandoned_copy;
	struct vb_exporter exporter;
	struct vb_shm_tally reported;
	struct vb_shm_grant grants[VB_SHM_GRANTS];
};

struct vb_shm {
	struct vb_link link;
	struct vb_shm_half *own, *peer;
	struct vb_shm_sender tx;
	struct vb_shm_receiver rx;
	struct vb_source source;
	struct vb_work recheck;
	struct vb_work escalation; /* for a record, or the end, that takes the control lock */
	bool hung_up;
	struct vb_shm_owner *owner;
	bool dead;
	atomic_bool broken; /* we hung up, so the peer may be alive */
	struct vb_watch watch;
	int loop_bell; /* the other end of the socket, if the peer is this process; else -1 */
	struct vb_shm_memory *memory;
	struct vb_shm *twin; /* the other end, while that is open on the same mapping */
	uint32_t generation;
	struct vb_shm_direct direct;
};

static inline struct vb_shm *vb_shm_of(struct vb_link *link)
{
	return vb_container_of(link, struct vb_shm, link);
}

/* The header of the next record from the peer, or 0. */
static inline uint64_t vb_shm_peek(const struct vb_shm *shm)
{
	uint64_t word = atomic_load_explicit(vb_shm_word(shm->peer, shm->rx.position),
					     memory_order_acquire);

	return vb_shm_is_header(word, shm->rx.position) && !shm->dead ? word : 0;
}

/* Orders a store before a later load, against a peer that does the reverse. */
static inline void vb_shm_fence(void)
{
#ifdef __SANITIZE_THREAD__
	static atomic_uint substitute; /* GCC's ThreadSanitizer refuses fences */

	atomic_fetch_add(&substitute, 1);
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

static inline unsigned int vb_shm_attention(struct vb_shm_half *half)
{
	return atomic_load_explicit(&half->control.attention, memory_order_relaxed);
}

static inline bool vb_shm_sleeps(struct vb_shm_half *half)
{
	return vb_shm_attention(half) == VB_SHM_ASLEEP;
}

/* shm.c */
void vb_shm_ring_bell(const struct vb_shm *shm);
/* The peer has written nonsense: hang up on it. */
void vb_shm_break(struct vb_shm *shm);
/* How much of its ring it may use. */
size_t vb_shm_span(const struct vb_shm *shm);

/* shm_send.c */
extern const struct vb_link_ops vb_shm_ops;
void vb_shm_wake_peer(struct vb_shm *shm);
int vb_shm_send(struct vb_shm *shm, enum vb_shm_kind kind, const void *body, size_t len);

/* shm_receive.c */
void vb_shm_start_receiving(struct vb_shm *shm);
bool vb_shm_poll(struct vb_shm *shm);
/* A reservation was refused: see that the sink hears when the peer has consumed more. */
void vb_shm_await_space(struct vb_shm *shm);

/* shm_direct.c */
bool vb_shm_copy_directly(struct vb_link *link, const struct vb_direct_copy *copy);
void vb_shm_answer_ask(struct vb_shm *shm, const uint8_t *body, size_t len);

#endif
