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

bool vb_receipt_write(struct vb_ib_qp *qp)
{
	if (!qp->route.link || !qp->route.link->receipts)
		return false;
	/* It must neither overtake a reply, nor get past a rule that drops packets. */
	if (qp->responder.reply_count || vb_lab.lossy)
		return false;
	if (!qp->receipt)
		qp->receipt = vb_receipts_claim(qp->route.link->receipts, &qp->receipt_index);
	if (!qp->receipt)
		return false;
	atomic_store_explicit(qp->receipt,
			      (uint64_t)vb_ib_pkey(qp) << PKEY_SHIFT |
				      (uint64_t)qp->dest_qpn << QPN_SHIFT | qp->responder.ack_psn,
			      memory_order_release);
	return true;
}

void vb_receipt_read(struct vb_link_sink *sink, struct vb_link *link, uint64_t word)
{
	struct vb_ib_port *port = vb_container_of(sink, struct vb_ib_port, sink);
	struct vb_qp *base = vb_qp_find(&port->device, word >> QPN_SHIFT & VB_PSN_MASK);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;

	/* An XRC request is answered by whichever process has the SRQ. */
	if (!qp || !vb_ib_reliable(qp) ||
	    (qp->route.link != link && base->ibv.qp_type != IBV_QPT_XRC_SEND))
		return;

	const struct vb_inbound ack = {
		.headers = { .opcode = (uint8_t)(qp->service | VB_OP_ACK),
			     .pkey = (uint16_t)(word >> PKEY_SHIFT),
			     .psn = word & VB_PSN_MASK,
			     .syndrome = VB_AETH_ACK },
	};

	if (!port->device.lab.port_down && vb_ib_admits(qp, &ack.headers))
		vb_completer_receive(qp, &ack);
}
