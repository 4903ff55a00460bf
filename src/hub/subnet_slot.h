/* The hub's end of the shortcut for SMPs (subnet/shared.h). It polls one slot at a time. */
#ifndef VB_HUB_SUBNET_SLOT_H
#define VB_HUB_SUBNET_SLOT_H

#include "subnet/shared.h"
#include "subnet/subnet.h"

/*
 * Offers a response that is for the slot's process, on `port`. Returns false if it must go through
 * the socket; the slot may then be polled for what that process asks next.
 */
bool vb_hub_slot_answer(struct vb_smp_slot *slot, struct vb_subnet_port *port,
			const struct vb_mad_addr *from, const uint8_t mad[VB_MAD_LEN]);

/* Stops polling the slot: it is going, or its next response must not overtake the socket. */
void vb_hub_slot_leave(struct vb_smp_slot *slot);

#endif
