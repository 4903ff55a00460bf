#include "hub/subnet_slot.h"

#include "base/loop.h"

#define PATIENCE (200 * VB_MICROSECOND)
#define HITS_WORTH_POLLING 4
#define LONGEST_PAUSE 255 /* responses */

static bool poll_slot(struct vb_source *source);
static bool may_sleep(struct vb_source *source);
static void disarm(struct vb_source *source);

static struct {
	struct vb_source source;
	struct vb_smp_slot *slot; /* NULL while none is polled */
	struct vb_subnet_port *port;
	uint64_t until;
	unsigned hits;
	bool has_request;
	uint8_t tid[8];
	/* Without a free core, polling only delays the asker. Each failure lengthens the pause. */
	unsigned pause;
	unsigned pause_left;
} polling = { .source = { .poll = poll_slot, .arm = may_sleep, .disarm = disarm } };

/* Tells the process that nothing is coming this way. */
static void drop_request(void)
{
	if (polling.has_request)
		atomic_store(&polling.slot->state, VB_SLOT_IDLE);
	polling.has_request = false;
}

void vb_hub_slot_leave(struct vb_smp_slot *slot)
{
	if (slot != polling.slot)
		return;
	drop_request();
	atomic_store(&slot->polled, false);
	vb_source_remove(&polling.source);
	polling.slot = NULL;
	if (polling.hits >= HITS_WORTH_POLLING)
		polling.pause = 0;
	else
		polling.pause = VB_MIN(2 * polling.pause + 1, LONGEST_PAUSE);
	polling.pause_left = polling.pause;
}

static bool poll_slot(struct vb_source *source)
{
	struct vb_smp_slot *slot = polling.slot;
	struct vb_slot_datagram request;

	drop_request(); /* the last one was lost, or is for a program to answer */
	if (atomic_load(&slot->state) != VB_SLOT_ASKED ||
	    !vb_slot_move(slot, VB_SLOT_ASKED, VB_SLOT_TAKEN)) {
		if (vb_now() > polling.until)
			vb_hub_slot_leave(slot);
		return false;
	}
	request = slot->request;
	memcpy(polling.tid, request.mad + VB_MAD_TID_OFFSET, sizeof(polling.tid));
	polling.has_request = true;
	polling.hits++;
	polling.until = vb_now() + PATIENCE;
	vb_subnet_send(polling.port, VB_QPN_SMI, &request.peer, request.mad);
	return true;
}

static bool may_sleep(struct vb_source *source)
{
	return false;
}

static void disarm(struct vb_source *source)
{
}

static void start_polling(struct vb_smp_slot *slot, struct vb_subnet_port *port)
{
	if (polling.pause_left) {
		polling.pause_left--;
		return;
	}
	polling.slot = slot;
	polling.port = port;
	polling.hits = 0;
	polling.until = vb_now() + PATIENCE;
	atomic_store(&slot->polled, true);
	vb_source_add(&polling.source);
}

bool vb_hub_slot_answer(struct vb_smp_slot *slot, struct vb_subnet_port *port,
			const struct vb_mad_addr *from, const uint8_t mad[VB_MAD_LEN])
{
	if (!polling.slot)
		start_polling(slot, port);
	if (!polling.slot || slot != polling.slot || !polling.has_request ||
	    memcmp(polling.tid, mad + VB_MAD_TID_OFFSET, sizeof(polling.tid)) != 0)
		return false;
	slot->response.peer = *from;
	memcpy(slot->response.mad, mad, VB_MAD_LEN);
	polling.has_request = !vb_slot_move(slot, VB_SLOT_TAKEN, VB_SLOT_ANSWERED);
	return !polling.has_request;
}
