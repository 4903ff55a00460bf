/* The one place where packets arrive, but for those that predict.c has taken. */
#include "ib/packet.h"
#include "ib/xrc.h"

enum {
	ACK_TRAITS = VB_IS_RESPONSE | VB_IS_ONLY | VB_HAS_AETH,
	PKEY_FULL_MEMBER = 0x8000,
	PKEY_PARTITION = 0x7fff,
};

bool vb_ib_admits(struct vb_ib_qp *qp, const struct vb_ib_headers *headers)
{
	uint16_t own = vb_ib_pkey(qp);

	if (!vb_ib_receiving(qp) || (headers->opcode & VB_IB_SERVICE_MASK) != qp->service)
		return false;
	if ((own ^ headers->pkey) & PKEY_PARTITION || !(own & PKEY_PARTITION) ||
	    !((own | headers->pkey) & PKEY_FULL_MEMBER)) {
		__atomic_fetch_add(&qp->base.port_device->port.attr.bad_pkey_cntr, 1,
				   __ATOMIC_RELAXED);
		vb_lab_explain(
			"QP %#x drops a packet with P_Key 0x%04x: its own, 0x%04x, is of another "
			"partition, or both are limited members",
			qp->base.ibv.qp_num, headers->pkey, own);
		return false;
	}
	return true;
}

static bool comes_from_peer(struct vb_ib_qp *qp, const struct vb_packet *packet)
{
	const struct vb_ib_path *own = &qp->route.path;

	/*
	 * A socket may still hold what a peer sent before it left, so its packets need no way back.
	 * But it takes a link, once, to know the size of a full packet.
	 */
	if ((packet->link || !qp->payload_size) && vb_ib_route(qp) && !qp->next_link)
		return false;
	if (packet->link && !vb_ib_is_from_peer(qp, packet->link))
		return false;
	if (packet->loopback_port != qp->peer_loopback_port &&
	    qp->base.ibv.qp_type != IBV_QPT_XRC_SEND)
		return false;
	return !packet->path || (!memcmp(packet->path->sgid, own->dgid, VB_GID_LEN) &&
				 !memcmp(packet->path->dgid, own->sgid, VB_GID_LEN));
}

static void take_request(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	if (qp->base.state == IBV_QPS_RTR && !qp->responder.established) {
		qp->responder.established = true;
		vb_qp_raise(&qp->base, IBV_EVENT_COMM_EST);
	}
	if (vb_likely(qp->service != VB_IB_XRC))
		vb_responder_receive(qp, packet);
	else if (qp->base.ibv.qp_type == IBV_QPT_XRC_RECV)
		vb_xrc_receive(qp, packet);
}

/* These pass only between the processes of a fabric, whose links are not addressed. */
static bool take_xrc_message(struct vb_ib_port *port, const struct vb_inbound *packet)
{
	uint32_t number = packet->headers.dest_qpn;

	if (packet->headers.opcode == VB_OP_XRC_RELAY)
		vb_xrc_take_relayed(port, number, packet->payload, packet->len);
	else if (packet->headers.opcode == VB_OP_XRC_REPORT)
		vb_xrc_take_report(port, number, packet->payload, packet->len);
	else
		return false;
	return true;
}

/* `qp` is the one that it names, if there is one. */
static bool dispatch(struct vb_ib_port *port, const struct vb_packet *from, struct vb_ib_qp *qp,
		     struct vb_inbound *packet)
{
	if (vb_unlikely(!packet->traits) && !from->path && take_xrc_message(port, packet))
		return true;
	if (packet->traits & VB_HAS_DETH)
		return (qp || packet->headers.dest_qpn == VB_QPN_MULTICAST) &&
		       vb_datagram_receive(port, qp, packet, from);
	if (!qp || qp->service == VB_IB_UD || !vb_ib_admits(qp, &packet->headers) ||
	    !comes_from_peer(qp, from))
		return false;
	if (from->link && from->link->payload_size)
		qp->responder.peer_mtu = packet->headers.reserved;
	if (packet->traits & VB_IS_RESPONSE)
		vb_completer_receive(qp, packet);
	else
		take_request(qp, packet);
	vb_ib_predict(qp, from, &packet->headers);
	return true;
}

int vb_inbound_parse(struct vb_inbound *packet, const uint8_t *bytes, size_t len)
{
	int headers_len = len % 4 ? -EMSGSIZE : vb_ib_headers_decode(&packet->headers, bytes, len);

	if (vb_unlikely(headers_len == -EOPNOTSUPP)) {
		headers_len = VB_BTH_LEN;
		packet->headers.pad = 0;
	}
	if (headers_len < 0)
		return headers_len;
	packet->traits = vb_ib_opcodes[packet->headers.opcode].traits;
	packet->payload = bytes + headers_len;
	packet->len = (uint32_t)(len - (size_t)headers_len - packet->headers.pad);
	return 0;
}

/* What a shard cannot take with its own lock alone. */
static bool needs_control(const struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	return !qp || !packet->traits || packet->traits & VB_HAS_IETH ||
	       (!qp->route.link && qp->service != VB_IB_UD);
}

static struct vb_ib_qp *find_stray(struct vb_shard *shard, const struct vb_packet *from,
				   const struct vb_inbound *packet)
{
	struct vb_qp *base = vb_qp_find(shard->device, packet->headers.dest_qpn);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;

	if (!qp)
		return NULL;
	vb_placement_claim(&base->placement);
	vb_ib_redirect(qp, from->link,
		       packet->traits & VB_HAS_DETH ? packet->headers.source_qpn : qp->dest_qpn);
	return qp;
}

/*
 * Returns how many of the bytes it took: fewer than all if a request follows an acknowledgement,
 * and none if it needs the control lock.
 */
static size_t receive_one(struct vb_shard *shard, const struct vb_packet *from, size_t offset)
{
	struct vb_ib_port *port = vb_container_of(shard->device, struct vb_ib_port, device);
	size_t len = from->len - offset;
	struct vb_inbound packet;

	if (vb_unlikely(vb_inbound_parse(&packet, from->data + offset, len))) {
		shard->counters->received_packets++;
		shard->counters->received_bytes += len;
		shard->counters->dropped_packets++;
		return len;
	}

	struct vb_qp *base = vb_shard_find_qp(shard, packet.headers.dest_qpn);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;

	if (vb_unlikely(needs_control(qp, &packet)) && !vb_in_control())
		return 0;
	if (vb_unlikely(!qp))
		qp = find_stray(shard, from, &packet);
	if (packet.traits == ACK_TRAITS && !offset && from->link && from->link->payload_size)
		len = VB_ACK_LEN;

	struct vb_counters *counters = base ? base->counters : shard->counters;

	counters->received_packets++;
	counters->received_bytes += len;
	if ((vb_unlikely(vb_lab.packets) && !vb_ib_lab_lets_in(port, from, &packet, offset, len)) ||
	    !dispatch(port, from, qp, &packet))
		counters->dropped_packets++;
	return len;
}

/* An acknowledgement ahead of a request that is put off comes twice, which does no harm. */
bool vb_ib_receive(struct vb_link_sink *sink, const struct vb_packet *packet)
{
	struct vb_shard *shard = sink->owner;
	size_t offset = 0, taken;

	do {
		taken = receive_one(shard, packet, offset);
		offset += taken;
	} while (taken && offset < packet->len);
	return offset == packet->len;
}

bool vb_ib_receive_unforeseen(struct vb_link *link, const uint8_t *bytes, size_t len)
{
	return vb_ib_receive(link->sink, &(struct vb_packet){ bytes, len, link });
}
