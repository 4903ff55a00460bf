/*
 * What two processes share. Each has a half, whose ring it sends on.
 *
 * A ring holds records, each starting on a cache line with a header word, so that the line the
 * receiver polls also brings a small packet. Positions count bytes and never wrap. A header is
 * stamped with its position, so nobody need clear it: the receiver never writes to the ring.
 */
#ifndef VB_LINK_SHM_LAYOUT_H
#define VB_LINK_SHM_LAYOUT_H

#include <stdalign.h>
#include <stdatomic.h>

#include "link/receipts.h"
#include "link/shm.h"

#define VB_SHM_PAYLOAD 32768
#define VB_SHM_MAX_PACKET (VB_SHM_PAYLOAD + VB_LINK_MAX_HEADERS)
/* A sender may use just the start of its ring; pages that are never touched cost nothing. */
#define VB_SHM_RING_SIZE (256u << 10)
#define VB_SHM_GRANTS 64
/* Two lines, since processors fetch them in pairs. */
#define VB_SHM_APART alignas(2 * VB_CACHE_LINE)

enum vb_shm_kind {
	VB_SHM_PACKET = 1,
	VB_SHM_WRAP, /* the next record is at the start of the ring */
	VB_SHM_NOTE,
	VB_SHM_ASK, /* a vb_shm_grant that the sender would like */
	VB_SHM_REDIRECT,
};

/* Header word: a stamp of 44 bits, the kind in 4, and the body's length in 16. */
#define VB_SHM_KIND_SHIFT 16
#define VB_SHM_STAMP_SHIFT 20
#define VB_SHM_LENGTH_MASK 0xffffu
#define VB_SHM_KIND_MASK 0xfu

static inline uint64_t vb_shm_header(uint64_t position, enum vb_shm_kind kind, size_t len)
{
	return (position + VB_CACHE_LINE) * ((1U << VB_SHM_STAMP_SHIFT) / VB_CACHE_LINE) +
	       ((uint64_t)kind << VB_SHM_KIND_SHIFT) + len;
}

static inline bool vb_shm_is_header(uint64_t word, uint64_t position)
{
	return (word ^ vb_shm_header(position, 0, 0)) >> VB_SHM_STAMP_SHIFT == 0;
}

static inline size_t vb_shm_record_size(size_t len)
{
	return VB_ALIGN(sizeof(uint64_t) + len, VB_CACHE_LINE);
}

/* A long packet ends with its record, which aligns a full payload for copying. */
static inline size_t vb_shm_body_offset(size_t len)
{
	return len < VB_LINK_SMALL ? sizeof(uint64_t) : vb_shm_record_size(len) - len;
}

struct vb_shm_grant_slot {
	/* 0 while there is no grant; otherwise a number that changes with the grant. */
	alignas(VB_CACHE_LINE) _Atomic uint64_t serial;
	struct vb_shm_grant grant;
};

enum vb_shm_attention {
	VB_SHM_AWAKE, /* it will look at the ring again before it sleeps */
	VB_SHM_ASLEEP,
	VB_SHM_POLLING, /* as awake, and likely to stay so */
};

/* One process's state. Whoever rings its bell clears the reason. */
struct vb_shm_control {
	VB_SHM_APART atomic_uint attention;
	atomic_uint wants_space;

	/* Positions in the other half's ring. */
	VB_SHM_APART _Atomic uint64_t consumed; /* lags by up to a part of the ring */
	_Atomic uint64_t settled;		/* acted on and answered */

	VB_SHM_APART atomic_uint waiting; /* the program has long been polling in vain */

	/* This process's direct copies. */
	VB_SHM_APART _Atomic uint64_t copy_serial; /* odd during a copy */
	struct {
		_Atomic uintptr_t base;
		atomic_size_t len;
	} copy_target[2]; /* the system call's own iovecs, so that the peer can cancel it */
	VB_SHM_APART _Atomic uint64_t copies[2]; /* reads, then writes */
	_Atomic uint64_t copied_bytes[2];

	VB_SHM_APART struct vb_shm_grant_slot grants[VB_SHM_GRANTS]; /* to the peer */
};

struct vb_shm_half {
	struct vb_shm_control control;
	VB_SHM_APART uint8_t ring[VB_SHM_RING_SIZE];
	VB_SHM_APART struct vb_receipts receipts;
};

struct vb_shm_memory {
	struct vb_shm_half halves[2];
};

static inline _Atomic uint64_t *vb_shm_word(struct vb_shm_half *half, uint64_t position)
{
	return (_Atomic uint64_t *)(void *)&half->ring[position % VB_SHM_RING_SIZE];
}

#endif
