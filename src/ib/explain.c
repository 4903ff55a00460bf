/* --explain: why the responder refused a request. */
#include "base/text.h"
#include "ib/qp.h"
#include "observe/observe.h"

/* The other faults come with a refused access or a failed receive, which the core explains. */
void vb_ib_explain_refusal(const struct vb_ib_qp *qp, const struct vb_inbound *packet,
			   enum vb_refusal refusal)
{
	const struct ibv_qp_attr *attr = &qp->base.attr;
	uint32_t right = packet->traits & VB_IS_WRITE  ? IBV_ACCESS_REMOTE_WRITE
			 : packet->traits & VB_IS_READ ? IBV_ACCESS_REMOTE_READ
						       : IBV_ACCESS_REMOTE_ATOMIC;
	struct vb_text why = { 0 };

	if (refusal == VB_REFUSAL_OPCODE &&
	    packet->traits & (VB_IS_WRITE | VB_IS_READ | VB_IS_ATOMIC) &&
	    !(attr->qp_access_flags & right))
		vb_text_add(&why, "needs %s, which is not among the QP's qp_access_flags",
			    vb_right_name(right));
	else if (refusal == VB_REFUSAL_OPCODE && packet->traits & VB_HAS_XRCETH &&
		 !vb_xrc_find_srq(&qp->base, packet->headers.srqn))
		vb_text_add(&why, "names SRQ %#x, which is not in the QP's XRC domain",
			    packet->headers.srqn);
	else if (refusal == VB_REFUSAL_OPCODE)
		vb_text_add(&why, "has opcode %#x, which is unknown or out of sequence",
			    packet->headers.opcode);
	else if (refusal != VB_REFUSAL_MALFORMED)
		return;
	else if (packet->traits & (VB_IS_READ | VB_IS_ATOMIC) && !vb_replies_within_limit(qp))
		vb_text_add(&why, "is a read or atomic beyond the QP's max_dest_rd_atomic of %u",
			    attr->max_dest_rd_atomic);
	else if (packet->traits & VB_IS_ATOMIC)
		vb_text_add(&why, "is an atomic on %#llx, which is not a multiple of 8",
			    (unsigned long long)packet->headers.addr);
	else
		vb_text_add(&why, "has a packet of %u bytes, as if its path MTU were not our %u",
			    packet->len, vb_mtu_bytes(attr->path_mtu));
	vb_lab_explain("QP %#x: the peer's request %s", qp->base.ibv.qp_num, why.chars);
}
