#include "adapter/subnet_slot.h"

/* A hub that is running answers much sooner; one that is not may need this core. */
#define PATIENCE (20 * VB_MICROSECOND)

static void hand_up(struct vb_work *work)
{
	struct vb_smp_shortcut *shortcut = vb_container_of(work, struct vb_smp_shortcut, work);
	struct vb_slot_datagram response = shortcut->response;
	struct vb_mad_port *port = shortcut->port;

	shortcut->port = NULL;
	vb_mad_port_receive(port, VB_QPN_SMI, &response.peer, response.mad, VB_MAD_LEN);
}

static void await_hub(struct vb_smp_slot *slot)
{
	uint64_t deadline = vb_now() + PATIENCE;
	unsigned state;

	do
		state = atomic_load(&slot->state);
	while ((state == VB_SLOT_ASKED || state == VB_SLOT_TAKEN) && vb_now() < deadline);
}

bool vb_slot_send(struct vb_smp_shortcut *shortcut, struct vb_mad_port *port,
		  const struct vb_mad_addr *to, const uint8_t mad[VB_MAD_LEN])
{
	struct vb_smp_slot *slot = shortcut->slot;

	if (!slot || shortcut->port || !atomic_load(&slot->polled) ||
	    atomic_load(&slot->state) != VB_SLOT_IDLE)
		return false;
	slot->request.peer = *to;
	memcpy(slot->request.mad, mad, VB_MAD_LEN);
	atomic_store(&slot->state, VB_SLOT_ASKED);
	await_hub(slot);
	if (vb_slot_move(slot, VB_SLOT_ASKED, VB_SLOT_IDLE))
		return false;
	if (vb_slot_move(slot, VB_SLOT_TAKEN, VB_SLOT_ABANDONED) ||
	    !vb_slot_move(slot, VB_SLOT_ANSWERED, VB_SLOT_IDLE))
		return true;
	shortcut->response = slot->response;
	shortcut->port = port;
	shortcut->work.run = hand_up;
	vb_work_defer(&shortcut->work);
	return true;
}
