/* Shows the transport's packets to the lab, and explains the responder's refusals. */
#include "verbs/lab.h"
#include "ib/qp.h"
#include "lab/packets.h"

/* Enough to send a packet after its QP has gone. */
struct way {
	struct vb_ib_port *port;
	uint32_t dest_qpn;
	uint16_t pkey;
	bool acknowledged;
};

static enum vb_packet_kind kind_of(const uint8_t *data, size_t len)
{
	struct vb_ib_headers headers;
	unsigned int traits = vb_ib_opcodes[data[0]].traits;

	if (traits & VB_IS_RESPONSE && traits & (VB_IS_READ | VB_IS_ATOMIC))
		return VB_PACKET_RESPONSE;
	if (traits & VB_IS_RESPONSE) {
		vb_ib_headers_decode(&headers, data, len);
		return headers.syndrome & VB_AETH_KIND_MASK ? VB_PACKET_NAK : VB_PACKET_ACK;
	}
	if (traits & (VB_IS_SEND | VB_IS_WRITE))
		return traits & VB_IS_SEND ? VB_PACKET_SEND : VB_PACKET_WRITE;
	return traits & VB_IS_READ ? VB_PACKET_READ : VB_PACKET_ATOMIC;
}

static bool resend(const struct vb_lab_packet *packet)
{
	struct vb_route route = { .path = packet->path };
	struct way way;
	uint8_t *room;
	int err;

	memcpy(&way, packet->route, sizeof(way));
	route.acknowledged = way.acknowledged;
	err = way.port->ops->find_link(way.port, &route.path, way.pkey, way.dest_qpn, &route.link);
	if (err)
		return err != -EINPROGRESS;
	room = route.link->ops->reserve(route.link, &route, packet->len);
	if (!room)
		return false;
	memcpy(room, packet->data, packet->len);
	route.link->ops->commit(route.link, packet->len);
	route.link->ops->flush(route.link);
	return true;
}

bool vb_ib_lab_lets_out(struct vb_ib_qp *qp, const struct vb_outbound *outbound)
{
	const struct way way = { vb_ib_port_of(qp), qp->dest_qpn, vb_ib_pkey(qp),
				 qp->route.acknowledged };
	bool encloses_path = qp->service == VB_IB_UD && !qp->route.link->addressed;
	struct vb_lab_packet packet = {
		.kind = kind_of(outbound->start, outbound->size),
		.party = { &qp->base.device->lab, qp->base.ibv.qp_num, qp->base.lab.nth },
		.path = qp->route.path,
		.data = outbound->start,
		.len = outbound->size,
		.private_len = encloses_path ? VB_IB_PATH_LEN : 0,
		.version_at = 1,
		.resend = resend,
	};

	memcpy(packet.route, &way, sizeof(way));
	return vb_lab_packet_leaves(&packet);
}

static struct vb_ib_path reversed(const struct vb_ib_path *out)
{
	struct vb_ib_path in = *out;

	memcpy(in.sgid, out->dgid, VB_GID_LEN);
	memcpy(in.dgid, out->sgid, VB_GID_LEN);
	in.slid = out->dlid;
	in.dlid = out->slid;
	return in;
}

bool vb_ib_lab_lets_in(struct vb_ib_port *port, const struct vb_packet *from,
		       const struct vb_inbound *inbound, size_t offset, size_t len)
{
	struct vb_lab_packet packet = { .party.device = &port->device.lab,
					.data = (uint8_t *)from->data + offset,
					.len = len };
	struct vb_qp *qp = vb_qp_find(&port->device, inbound->headers.dest_qpn);

	if (from->path) {
		packet.path = *from->path;
	} else if (inbound->traits & VB_HAS_DETH && inbound->len >= VB_IB_PATH_LEN) {
		vb_ib_path_decode(&packet.path, inbound->payload);
		packet.private_len = VB_IB_PATH_LEN;
	} else if (qp) {
		packet.path = reversed(&vb_ib_qp_of(qp)->route.path);
	} else {
		/* Shared memory has no addresses, and no QP is left that knew them. */
		return !port->device.lab.port_down;
	}
	return vb_lab_packet_arrives(&packet);
}

void vb_ib_qp_peer(struct vb_qp *base, struct vb_qp_peer *peer)
{
	const struct vb_ib_qp *qp = vb_ib_qp_of(base);
	const struct vb_link *link = qp->route.link;

	if (link)
		peer->link = link->addressed || link->window ? "udp" : "shm";
	peer->connected = qp->service != VB_IB_UD && base->attr.ah_attr.port_num;
	if (!peer->connected)
		return;
	peer->lid = qp->route.path.dlid;
	memcpy(peer->gid, qp->route.path.dgid, VB_GID_LEN);
}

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
