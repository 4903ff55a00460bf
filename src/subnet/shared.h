/* The memory that a process on vb_ib0 shares with the hub, which trusts none of it. */
#ifndef VB_SUBNET_SHARED_H
#define VB_SUBNET_SHARED_H

#include "ib/ib.h"
#include "mad/mad.h"

#include <stdatomic.h>

enum vb_slot_state {
	VB_SLOT_IDLE,
	VB_SLOT_ASKED,	   /* by the process, which may withdraw it again */
	VB_SLOT_TAKEN,	   /* by the hub, which moves on to ANSWERED, or else to IDLE */
	VB_SLOT_ABANDONED, /* the process has stopped waiting, so any answer takes the socket */
	VB_SLOT_ANSWERED,
};

struct vb_slot_datagram {
	struct vb_mad_addr peer;
	uint8_t mad[VB_MAD_LEN];
};

/*
 * A shortcut for SMPs. Management tools send thousands, one or two at a time, and through the
 * socket each costs three wake-ups. So while they keep coming, the hub polls this slot.
 */
struct vb_smp_slot {
	atomic_uint state;
	atomic_bool polled;
	struct vb_slot_datagram request;
	struct vb_slot_datagram response;
};

struct vb_subnet_shared {
	struct vb_lid_traffic traffic[UINT16_MAX + 1]; /* by destination LID */
	struct vb_smp_slot slot;
};

static inline bool vb_slot_move(struct vb_smp_slot *slot, unsigned from, enum vb_slot_state to)
{
	return atomic_compare_exchange_strong(&slot->state, &from, to);
}

#endif
