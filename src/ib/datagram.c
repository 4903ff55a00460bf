/* UD and multicast. A link that cannot tell a datagram's path gets it ahead of the payload. */
#include "base/alloc.h"
#include "ib/packet.h"

enum {
	ROCE_IPV6 = 1,
	ROCE_IPV4 = 2,
	ROCE_OVER_UDP = 8,
};

struct membership {
	struct vb_list node;
	struct vb_qp *qp;
	union ibv_gid gid;
	uint16_t lid;
	uint32_t generation; /* after a fork, `qp` is the parent's and may be freed unannounced */
};

/* The GID table can change under an address handle. */
VB_INLINE bool is_aimed_at(const struct vb_ib_qp *qp, const struct vb_send *send)
{
	const struct ibv_ah_attr *address = &send->ud.address;
	const union ibv_gid *own = &qp->base.port_device->port.gids[address->grh.sgid_index].gid;

	return qp->route.link && send->ud.qpn == qp->dest_qpn &&
	       !memcmp((const uint8_t *)address, qp->last.destination, sizeof(*address)) &&
	       (!address->is_global || !memcmp(own, qp->route.path.sgid, VB_GID_LEN));
}

VB_OUT_OF_LINE static int aim(struct vb_ib_qp *qp, const struct vb_send *send)
{
	memcpy(qp->last.destination, &send->ud.address, sizeof(qp->last.destination));
	vb_ib_route_set(qp, &send->ud.address, send->ud.qpn);
	vb_ib_path_encode(qp->last.sent_path, &qp->route.path);
	return vb_ib_route(qp);
}

/* For a datagram that has not left, and whose buffers have so not been checked. */
VB_OUT_OF_LINE static int fate_of_unsent(const struct vb_ib_qp *qp, const struct vb_send *send,
					 int otherwise)
{
	return vb_send_check(&qp->base, send) == VB_GRANTED ? otherwise : IBV_WC_LOC_PROT_ERR;
}

/* Returns its status, which is success if it is lost; or -EAGAIN if it must wait. */
VB_INLINE int send_datagram(struct vb_ib_qp *qp, const struct vb_send *send, uint8_t operation)
{
	if (vb_unlikely(send->status != IBV_WC_SUCCESS))
		return send->status == VB_SEND_WITHHELD ? -EAGAIN : send->status;
	if (vb_unlikely(send->length > vb_mtu_bytes(qp->base.port_device->port.attr.active_mtu)))
		return IBV_WC_LOC_LEN_ERR;
	if (vb_unlikely(!is_aimed_at(qp, send))) {
		int err = aim(qp, send);

		if (err == -EINPROGRESS)
			return fate_of_unsent(qp, send, -EAGAIN);
		if (err)
			return fate_of_unsent(qp, send,
					      vb_is_shortage(err) ? IBV_WC_GENERAL_ERR : 0);
	}

	uint32_t path_len = qp->route.link->addressed ? 0 : VB_IB_PATH_LEN;
	struct vb_ib_headers headers = {
		.opcode = VB_IB_UD | operation,
		.solicited = send->flags & IBV_SEND_SOLICITED,
		.psn = qp->requester.next_psn,
		.qkey = send->ud.qkey,
		.source_qpn = qp->base.ibv.qp_num,
		.immediate = be32toh(send->imm_data),
	};
	struct vb_outbound packet;

	if (vb_unlikely(!vb_ib_packet_begin(qp, &headers, path_len + send->length, false, &packet)))
		return fate_of_unsent(qp, send, vb_ib_gives_up(qp) ? 0 : -EAGAIN);
	if (path_len)
		memcpy(packet.payload, qp->last.sent_path, VB_IB_PATH_LEN);
	if (!vb_send_gather(&qp->base, send, 0, packet.payload + path_len, send->length,
			    qp->route.link->copier))
		return IBV_WC_LOC_PROT_ERR;
	vb_ib_packet_end(qp, &packet);
	return IBV_WC_SUCCESS;
}

void vb_datagram_send(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	while (qp->base.state == IBV_QPS_RTS && qp->base.sq.done != qp->base.sq.posted) {
		const struct vb_send *send = vb_send_at(&qp->base, qp->base.sq.done);
		int status = vb_likely(send->opcode == IBV_WR_SEND)
				     ? send_datagram(qp, send, VB_OP_SEND_ONLY)
				     : send_datagram(qp, send, VB_OP_SEND_ONLY_IMM);

		if (vb_unlikely(status != IBV_WC_SUCCESS)) {
			if (status != -EAGAIN)
				vb_send_fail(&qp->base, qp->base.sq.done, status);
			break;
		}
		req->sent_end = req->next_psn = vb_psn_add(req->next_psn, 1);
		req->started++;
		vb_send_complete(&qp->base);
	}
	vb_ib_flush(qp);
}

static bool is_roce(const struct vb_device *device)
{
	return device->port.attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* RoCE has no service level. Adapters report the kind of packet instead, and UCX needs that. */
static uint8_t roce_packet_type(const struct vb_ib_path *path)
{
	return ROCE_OVER_UDP | (vb_gid_is_ipv4(path->dgid) ? ROCE_IPV4 : ROCE_IPV6);
}

/* `size` is the packet's, with the path enclosed. */
static void note_path(struct vb_ib_qp *qp, const struct vb_ib_path *path, size_t size)
{
	const struct vb_device *device = qp->base.port_device;
	struct vb_last_datagrams *last = &qp->last;

	vb_ib_path_encode(last->path, path);
	last->size = (uint32_t)size;
	last->global = path->global;
	if (path->global)
		vb_grh_encode(last->grh, path, size - VB_IB_PATH_LEN, is_roce(device));
	last->slid = path->slid;
	last->sl = is_roce(device) ? roce_packet_type(path) : path->sl;
	last->dlid_path_bits = (uint8_t)(path->dlid & ((1U << device->port.attr.lmc) - 1));
}

VB_INLINE void describe(struct ibv_wc *wc, const struct vb_ib_qp *qp,
			const struct vb_ib_headers *headers, unsigned int traits, uint32_t len)
{
	if (vb_unlikely(!wc))
		return;
	wc->wc_flags = qp->last.global ? IBV_WC_GRH : 0;
	wc->pkey_index = qp->base.attr.pkey_index;
	wc->slid = qp->last.slid;
	wc->sl = qp->last.sl;
	wc->dlid_path_bits = qp->last.dlid_path_bits;
	vb_ib_describe_message(wc, headers, traits, VB_GRH_LEN + len, headers->source_qpn);
}

static bool place(struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	struct vb_qp *base = &qp->base;

	return !vb_recv_check(base, VB_GRH_LEN + packet->len) &&
	       (!qp->last.global || !vb_recv_scatter(base, 0, qp->last.grh, VB_GRH_LEN, NULL)) &&
	       !vb_recv_scatter(base, VB_GRH_LEN, packet->payload, packet->len, NULL);
}

static bool deliver(struct vb_qp *base, const struct vb_inbound *packet,
		    const struct vb_ib_path *path)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);

	if (!vb_ib_admits(qp, &packet->headers))
		return false;
	if (packet->headers.qkey != base->attr.qkey) {
		__atomic_fetch_add(&base->port_device->port.attr.qkey_viol_cntr, 1,
				   __ATOMIC_RELAXED);
		return false;
	}

	const struct vb_recv *recv = vb_recv_take(base);

	if (!recv)
		return false;
	note_path(qp, path,
		  vb_ib_opcodes[packet->headers.opcode].headers_len + VB_IB_PATH_LEN +
			  VB_ALIGN(packet->len, 4));
	if (VB_GRH_LEN + packet->len > recv->length)
		vb_recv_fail(base, IBV_WC_LOC_LEN_ERR);
	else if (!place(qp, packet))
		vb_recv_fail(base, IBV_WC_LOC_PROT_ERR);
	else
		describe(vb_recv_complete(base, packet->headers.solicited), qp, &packet->headers,
			 packet->traits, packet->len);
	return true;
}

VB_OUT_OF_LINE static void note_enclosed_path(struct vb_ib_qp *qp, const uint8_t *enclosed,
					      size_t size)
{
	struct vb_ib_path path;

	vb_ib_path_decode(&path, enclosed);
	note_path(qp, &path, size);
}

/* As deliver, for a receive whose first element takes it all. */
VB_INLINE bool deliver_plainly(struct vb_ib_qp *qp, uint8_t opcode, const uint8_t *bytes,
			       size_t size, uint64_t start)
{
	const unsigned int traits = vb_ib_opcodes[opcode].traits;
	const uint8_t *path = bytes + vb_ib_opcodes[opcode].headers_len;
	struct vb_qp *base = &qp->base;
	struct vb_ib_headers headers = { 0 };
	struct vb_span span;

	vb_bth_decode(&headers, start, bytes);

	size_t len = size - vb_ib_opcodes[opcode].headers_len - VB_IB_PATH_LEN - headers.pad;

	if (vb_unlikely(len > vb_mtu_bytes(base->port_device->port.attr.max_mtu) ||
			!vb_recv_is_ready(base)))
		return false;

	const struct vb_recv *recv = vb_recv_next(base);

	vb_ib_decode_extensions(&headers, bytes + VB_BTH_LEN, traits);
	if (vb_unlikely(size != qp->last.size || memcmp(path, qp->last.path, VB_IB_PATH_LEN) != 0))
		note_enclosed_path(qp, path, size);
	if (vb_unlikely(headers.qkey != base->attr.qkey ||
			!vb_map_element_plainly(base, VB_TO_RECEIVE, recv->sge, VB_GRH_LEN + len,
						&span) ||
			(qp->last.global &&
			 !vb_span_write((struct vb_span){ span.pin, span.at, VB_GRH_LEN },
					qp->last.grh)) ||
			!vb_span_write((struct vb_span){ span.pin, span.at + VB_GRH_LEN, len },
				       path + VB_IB_PATH_LEN)))
		return false;
	describe(vb_recv_complete_next(base, recv, headers.solicited), qp, &headers, traits,
		 (uint32_t)len);
	base->counters->received_packets++;
	base->counters->received_bytes += size;
	return true;
}

bool vb_datagram_take_predicted(struct vb_ib_qp *qp, const uint8_t *bytes, size_t size,
				uint64_t start)
{
	uint8_t opcode = (uint8_t)(start >> VB_BTH_OPCODE_SHIFT);

	if (vb_likely(opcode == (VB_IB_UD | VB_OP_SEND_ONLY)))
		return deliver_plainly(qp, VB_IB_UD | VB_OP_SEND_ONLY, bytes, size, start);
	return opcode == (VB_IB_UD | VB_OP_SEND_ONLY_IMM) &&
	       deliver_plainly(qp, VB_IB_UD | VB_OP_SEND_ONLY_IMM, bytes, size, start);
}

static bool in_group(const struct membership *member, const uint8_t gid[VB_GID_LEN])
{
	return !memcmp(member->gid.raw, gid, VB_GID_LEN) &&
	       member->generation == vb_fork_generation;
}

static bool deliver_to_group(struct vb_ib_port *port, const struct vb_inbound *packet,
			     const struct vb_ib_path *path)
{
	bool roce = is_roce(&port->device);
	bool taken = false;

	vb_list_for_each(member, &port->memberships, struct membership, node) {
		if (in_group(member, path->dgid) && (roce || member->lid == path->dlid))
			taken |= deliver(member->qp, packet, path);
	}
	return taken;
}

bool vb_datagram_receive(struct vb_ib_port *port, struct vb_ib_qp *qp, struct vb_inbound *packet,
			 const struct vb_packet *from)
{
	const struct vb_ib_path *path = from->path;
	struct vb_ib_path enclosed;

	if (!path) {
		if (packet->len < VB_IB_PATH_LEN)
			return false;
		vb_ib_path_decode(&enclosed, packet->payload);
		packet->payload += VB_IB_PATH_LEN;
		packet->len -= VB_IB_PATH_LEN;
		path = &enclosed;
	}
	if (packet->len > vb_mtu_bytes(port->device.port.attr.max_mtu))
		return false;
	if (!qp)
		return deliver_to_group(port, packet, path);
	if (!deliver(&qp->base, packet, path))
		return false;
	vb_ib_predict(qp, from, &packet->headers);
	return true;
}

/* A NULL `qp` matches any. */
static struct membership *find_member(struct vb_ib_port *port, const struct vb_qp *qp,
				      const union ibv_gid *gid, uint16_t lid)
{
	vb_list_for_each(member, &port->memberships, struct membership, node) {
		if (in_group(member, gid->raw) && member->lid == lid && (!qp || member->qp == qp))
			return member;
	}
	return NULL;
}

int vb_datagram_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct vb_ib_port *port = vb_ib_own_port(vb_ib_qp_of(qp));
	struct membership *member = vb_alloc(sizeof(*member));

	if (!member)
		return -ENOMEM;
	if (port->ops->join_group && !find_member(port, NULL, gid, lid)) {
		int err = port->ops->join_group(port, gid->raw, lid);

		if (err) {
			vb_free(member);
			return err;
		}
	}
	*member = (struct membership){
		.qp = qp, .gid = *gid, .lid = lid, .generation = vb_fork_generation
	};
	vb_list_append(&port->memberships, &member->node);
	return 0;
}

static void detach(struct vb_ib_port *port, const struct vb_qp *qp, const union ibv_gid *gid,
		   uint16_t lid)
{
	struct membership *member = find_member(port, qp, gid, lid);

	if (!member)
		return;
	vb_list_remove(&member->node);
	vb_free(member);
	if (port->ops->leave_group && !find_member(port, NULL, gid, lid))
		port->ops->leave_group(port, gid->raw, lid);
}

/* The QP may have changed its port since. */
void vb_datagram_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	vb_device_for_each_port(port, qp->device)
		detach(vb_container_of(port, struct vb_ib_port, device), qp, gid, lid);
}
