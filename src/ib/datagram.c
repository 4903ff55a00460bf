/* UD and multicast. A link that cannot tell a datagram's path gets it ahead of the payload. */
#include "base/alloc.h"
#include "ib/qp.h"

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

static enum ibv_wc_status check(const struct vb_ib_qp *qp, const struct vb_send *send)
{
	if (send->status != IBV_WC_SUCCESS)
		return send->status;
	if (send->length > vb_mtu_bytes(qp->base.device->port.attr.active_mtu))
		return IBV_WC_LOC_LEN_ERR;
	return vb_send_check(&qp->base, send) == VB_GRANTED ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

/* Returns 0 if the datagram left or was lost, -EAGAIN if it must wait, -EFAULT, or a shortage. */
static int send_datagram(struct vb_ib_qp *qp, const struct vb_send *send)
{
	bool has_immediate = send->opcode == IBV_WR_SEND_WITH_IMM;
	struct vb_ib_headers headers = {
		.opcode = VB_IB_UD | (has_immediate ? VB_OP_SEND_ONLY_IMM : VB_OP_SEND_ONLY),
		.solicited = send->flags & IBV_SEND_SOLICITED,
		.psn = qp->requester.next_psn,
		.qkey = send->ud.qkey,
		.source_qpn = qp->base.ibv.qp_num,
		.immediate = be32toh(send->imm_data),
	};
	struct vb_outbound packet;

	vb_ib_route_set(qp, &send->ud.address, send->ud.qpn & VB_PSN_MASK);

	int err = vb_ib_route(qp);

	if (err == -EINPROGRESS)
		return -EAGAIN;
	if (err)
		return vb_is_shortage(err) ? err : 0;

	uint32_t path_len = qp->route.link->addressed ? 0 : VB_IB_PATH_LEN;

	if (!vb_ib_packet_begin(qp, &headers, path_len + send->length, &packet))
		return vb_ib_gives_up(qp) ? 0 : -EAGAIN;
	if (path_len)
		vb_ib_path_encode(packet.payload, &qp->route.path);
	if (vb_send_gather(&qp->base, send, 0, packet.payload + path_len, send->length,
			   qp->route.link->copier) != VB_GRANTED)
		return -EFAULT;
	vb_ib_packet_end(qp, &packet);
	return 0;
}

void vb_datagram_send(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	while (qp->base.state == IBV_QPS_RTS && qp->base.sq.done != qp->base.sq.posted) {
		const struct vb_send *send = vb_send_at(&qp->base, qp->base.sq.done);
		enum ibv_wc_status status = check(qp, send);
		int err = status == IBV_WC_SUCCESS ? send_datagram(qp, send) : 0;

		if (err == -EAGAIN)
			return;
		if (err)
			status = err == -EFAULT ? IBV_WC_LOC_PROT_ERR : IBV_WC_GENERAL_ERR;
		if (status != IBV_WC_SUCCESS) {
			vb_send_fail(&qp->base, qp->base.sq.done, status);
			return;
		}
		req->sent_end = req->next_psn = vb_psn_add(req->next_psn, 1);
		req->started++;
		vb_send_complete(&qp->base);
	}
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

static bool place(struct vb_ib_qp *qp, const struct vb_inbound *packet,
		  const struct vb_ib_path *path)
{
	size_t len = vb_ib_opcodes[packet->headers.opcode].headers_len + VB_ALIGN(packet->len, 4);
	uint8_t grh[VB_GRH_LEN];

	if (vb_recv_check(&qp->base, VB_GRH_LEN + packet->len) != VB_GRANTED)
		return false;
	if (path->global) {
		vb_grh_encode(grh, path, len, is_roce(qp->base.device));
		if (vb_recv_scatter(&qp->base, 0, grh, sizeof(grh), NULL) != VB_GRANTED)
			return false;
	}
	return vb_recv_scatter(&qp->base, VB_GRH_LEN, packet->payload, packet->len, NULL) ==
	       VB_GRANTED;
}

static bool deliver(struct vb_qp *base, const struct vb_inbound *packet,
		    const struct vb_ib_path *path)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);
	struct ibv_port_attr *port = &base->device->port.attr;

	if (!vb_ib_admits(qp, &packet->headers))
		return false;
	if (packet->headers.qkey != base->attr.qkey) {
		__atomic_fetch_add(&port->qkey_viol_cntr, 1, __ATOMIC_RELAXED);
		return false;
	}

	const struct vb_recv *recv = vb_recv_take(base);
	struct ibv_wc wc = {
		.byte_len = VB_GRH_LEN + packet->len,
		.src_qp = packet->headers.source_qpn,
		.wc_flags = path->global ? IBV_WC_GRH : 0,
		.pkey_index = base->attr.pkey_index,
		.slid = path->slid,
		.sl = is_roce(base->device) ? roce_packet_type(path) : path->sl,
		.dlid_path_bits = (uint8_t)(path->dlid & ((1U << port->lmc) - 1)),
	};

	if (!recv)
		return false;
	if (wc.byte_len > recv->length)
		vb_recv_fail(base, IBV_WC_LOC_LEN_ERR);
	else if (!place(qp, packet, path))
		vb_recv_fail(base, IBV_WC_LOC_PROT_ERR);
	else
		vb_responder_deliver(qp, packet, &wc);
	return true;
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
			 const struct vb_ib_path *path)
{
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
	return qp ? deliver(&qp->base, packet, path) : deliver_to_group(port, packet, path);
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
	struct vb_ib_port *port = vb_ib_port_of(vb_ib_qp_of(qp));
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

void vb_datagram_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct vb_ib_port *port = vb_ib_port_of(vb_ib_qp_of(qp));
	struct membership *member = find_member(port, qp, gid, lid);

	if (!member)
		return;
	vb_list_remove(&member->node);
	vb_free(member);
	if (port->ops->leave_group && !find_member(port, NULL, gid, lid))
		port->ops->leave_group(port, gid->raw, lid);
}
