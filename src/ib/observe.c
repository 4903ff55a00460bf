/* Shows the transport's packets, and a QP's peer, to the lab. */
#include "observe/observe.h"
#include "ib/qp.h"

/* Enough to send a packet after its QP has gone. */
struct destination {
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

static bool resend(const struct vb_observed_packet *packet)
{
	struct vb_route route = { .path = packet->path };
	struct destination destination;
	uint8_t *room;
	int err;

	memcpy(&destination, packet->route, sizeof(destination));
	route.acknowledged = destination.acknowledged;
	err = destination.port->ops->find_link(destination.port, &route.path, destination.pkey,
					       destination.dest_qpn, &route.link);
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

static bool show_leaving(struct vb_ib_qp *qp, uint8_t *data, size_t len)
{
	const struct destination destination = { vb_ib_own_port(qp), qp->dest_qpn, vb_ib_pkey(qp),
						 qp->route.acknowledged };
	bool encloses_path = qp->service == VB_IB_UD && !qp->route.link->addressed;
	struct vb_observed_packet packet = {
		.device = qp->base.port_device,
		.path = qp->route.path,
		.data = data,
		.len = len,
		.private_len = encloses_path ? VB_IB_PATH_LEN : 0,
		.kind = kind_of(data, len),
		.qpn = qp->base.ibv.qp_num,
		.nth_qp = qp->base.lab.nth,
		.version_at = 1,
		.resend = resend,
	};

	memcpy(packet.route, &destination, sizeof(destination));
	return vb_observers.packet_leaves(&packet);
}

/* An acknowledgement is carried only while no observer takes packets away. */
bool vb_ib_lab_lets_out(struct vb_ib_qp *qp, uint8_t *packet, size_t len, bool carries_ack)
{
	size_t ack_len = carries_ack ? VB_BTH_LEN + VB_AETH_LEN : 0;

	if (ack_len)
		show_leaving(qp, packet, ack_len);
	return show_leaving(qp, packet + ack_len, len - ack_len);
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
	struct vb_observed_packet packet = { .device = &port->device,
					     .data = (uint8_t *)from->data + offset,
					     .len = len };
	struct vb_qp *qp = vb_qp_find(&port->device, inbound->headers.dest_qpn);

	if (qp)
		packet.device = qp->port_device;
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
	return vb_observers.packet_arrives(&packet);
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
