/*
 * A program may see a message, and be killed, before the acknowledgement has left: that waits for
 * the answer, or for room on the link. Hardware would have sent it. So until it leaves, the
 * responder keeps it in a word of shared memory too, where the requester finds it afterwards.
 */
#include "ib/qp.h"
#include "link/receipts.h"

/* Above the PSN. A P_Key that admits anything is not 0, so neither is the word. */
enum {
	QPN_SHIFT = 24,
	PKEY_SHIFT = 48,
};

bool vb_receipt_claim(struct vb_ib_qp *qp)
{
	struct vb_link *link = vb_ib_link_to_peer(qp);

	if (!link || !link->receipts)
		return false;
	if (!qp->route.link)
		vb_claim(link->loop);
	qp->receipt_template = (uint64_t)vb_ib_pkey(qp) << PKEY_SHIFT | (uint64_t)qp->dest_qpn
										<< QPN_SHIFT;
	qp->receipt = vb_receipts_claim(link->receipts, &qp->receipt_index);
	return qp->receipt;
}

void vb_receipt_read(struct vb_link_sink *sink, struct vb_link *link, uint64_t word)
{
	const struct vb_shard *shard = sink->owner;
	struct vb_qp *base = vb_qp_find(shard->device, word >> QPN_SHIFT & VB_PSN_MASK);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;

	if (qp)
		vb_placement_claim(&base->placement);
	if (!qp || !vb_ib_reliable(qp) || !vb_ib_is_from_peer(qp, link))
		return;

	const struct vb_inbound ack = {
		.headers = { .opcode = (uint8_t)(qp->service | VB_OP_ACK),
			     .pkey = (uint16_t)(word >> PKEY_SHIFT),
			     .psn = word & VB_PSN_MASK,
			     .syndrome = VB_AETH_ACK },
	};

	if (!base->port_device->lab.port_down && vb_ib_admits(qp, &ack.headers))
		vb_completer_receive(qp, &ack);
}
