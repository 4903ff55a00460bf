/* The verbs transport: a QP's life and changes of state. */
#include "ib/xrc.h"

static enum vb_ib_service service_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UC:
		return VB_IB_UC;
	case IBV_QPT_UD:
		return VB_IB_UD;
	case IBV_QPT_XRC_SEND:
	case IBV_QPT_XRC_RECV:
		return VB_IB_XRC;
	default:
		return VB_IB_RC;
	}
}

void vb_ib_qp_init(struct vb_ib_qp *qp)
{
	qp->service = service_of(qp->base.ibv.qp_type);
	qp->route.acknowledged = vb_ib_reliable(qp);
	qp->work.run = vb_ib_transmit_later;
	qp->escalation.run = vb_ib_escalated;
	vb_ib_set_loop(qp);
}

void vb_ib_set_loop(struct vb_ib_qp *qp)
{
	struct vb_loop *loop = vb_qp_loop(&qp->base);

	vb_work_move(&qp->work, loop);
	vb_timer_move(&qp->requester.timer, loop);
	vb_timer_move(&qp->breather, loop);
	vb_timer_move(&qp->drain_timer, loop);
}

static int qp_create(struct vb_qp *base)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);
	struct vb_ib_port *port = vb_ib_port_of(qp);

	vb_ib_qp_init(qp);
	return port->ops->claim_qpn(port, &base->ibv.qp_num);
}

/* From the numbers of QPs, so that it tells which process has the SRQ. */
static int srq_number(struct vb_device *device, uint32_t *number)
{
	struct vb_ib_port *port = vb_container_of(device, struct vb_ib_port, device);

	return port->ops->claim_qpn(port, number);
}

static void withdraw_grants(struct vb_ib_qp *qp)
{
	struct vb_ib_port *port = vb_ib_port_of(qp);

	if (qp->service == VB_IB_RC && port->ops->withdraw_grants)
		port->ops->withdraw_grants(port, qp->base.placement.shard, qp->base.ibv.qp_num);
}

static void stop(struct vb_ib_qp *qp)
{
	vb_replies_stop(qp);
	vb_ib_route_forget(qp);
	vb_ib_forget_remembered_routes(qp);
	vb_ib_forget_old_link(qp);
	qp->timer_due = false;
	vb_work_cancel(&qp->work);
	vb_timer_cancel(&qp->requester.timer);
	vb_timer_cancel(&qp->drain_timer);
	qp->requester.draining = false;
	if (qp->relay)
		vb_xrc_relay_stop(qp);
}

static void qp_destroy(struct vb_qp *base)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);

	withdraw_grants(qp);
	stop(qp);
	vb_work_cancel(&qp->escalation);
	if (qp->traffic && !vb_shard_is_home(base->placement.shard))
		vb_ib_report_traffic(vb_ib_port_of(qp));
}

static void start_receiving(struct vb_ib_qp *qp)
{
	qp->responder = (struct vb_responder){ .expected_psn = qp->base.attr.rq_psn & VB_PSN_MASK };
	qp->payload_size = 0;
}

static void aim(struct vb_ib_qp *qp)
{
	vb_ib_route_set(qp, &qp->base.attr.ah_attr, qp->base.attr.dest_qp_num & VB_PSN_MASK);
	/* Setting up a link takes time, so begin now; a failure shows when there is work. */
	(void)vb_ib_route(qp);
}

static void enter(struct vb_ib_qp *qp, enum ibv_qp_state from)
{
	switch (qp->base.state) {
	case IBV_QPS_RESET:
		stop(qp);
		qp->requester = (struct vb_requester){ 0 };
		qp->responder = (struct vb_responder){ 0 };
		break;
	case IBV_QPS_ERR:
		stop(qp);
		break;
	case IBV_QPS_RTR:
		start_receiving(qp);
		break;
	case IBV_QPS_RTS:
		if (from == IBV_QPS_RTR)
			vb_requester_start(qp, qp->base.attr.sq_psn & VB_PSN_MASK);
		else if (from == IBV_QPS_SQE)
			vb_requester_start(qp, qp->requester.next_psn);
		else
			vb_work_defer(&qp->work);
		qp->requester.draining = false;
		break;
	case IBV_QPS_SQD:
		qp->requester.draining = true;
		vb_work_defer(&qp->work);
		break;
	default:
		break;
	}
}

static void qp_changed(struct vb_qp *base, enum ibv_qp_state from, int mask)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);

	vb_ib_doubt(qp);
	if (base->state != from)
		enter(qp, from);
	if (mask & (IBV_QP_PKEY_INDEX | IBV_QP_PORT)) {
		vb_ib_route_forget(qp);
		vb_ib_forget_remembered_routes(qp);
	}
	if (mask & (IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PORT) && qp->service != VB_IB_UD &&
	    vb_ib_receiving(qp))
		aim(qp);
	withdraw_grants(qp);
}

static void qp_query(struct vb_qp *base, struct ibv_qp_attr *attr)
{
	const struct vb_ib_qp *qp = vb_ib_qp_of(base);

	if (vb_ib_receiving(qp) && qp->service != VB_IB_UD)
		attr->rq_psn = qp->responder.expected_psn;
	if (vb_ib_sending(qp))
		attr->sq_psn = qp->requester.sent_end;
	attr->sq_draining = qp->requester.draining;
}

static const struct vb_transport transport = {
	.qp_size = sizeof(struct vb_ib_qp),
	.qp_types = 1 << IBV_QPT_RC | 1 << IBV_QPT_UC | 1 << IBV_QPT_UD | 1 << IBV_QPT_XRC_SEND |
		    1 << IBV_QPT_XRC_RECV,
	.transition_allowed = vb_ib_transition,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.qp_changed = qp_changed,
	.qp_query = qp_query,
	.qp_peer = vb_ib_qp_peer,
	.qp_prepare_move = vb_ib_qp_prepare_move,
	.qp_moved = vb_ib_qp_moved,
	.send_posted = vb_requester_take,
	.srq_number = srq_number,
	.attach = vb_datagram_attach,
	.detach = vb_datagram_detach,
};

static void count_damaged(struct vb_link_sink *sink)
{
	((struct vb_shard *)sink->owner)->counters->dropped_packets++;
}

void vb_ib_sink_init(struct vb_link_sink *sink, struct vb_shard *shard)
{
	*sink = (struct vb_link_sink){ .receive = vb_ib_receive,
				       .receive_from = vb_ib_receive_from,
				       .space = vb_ib_link_has_space,
				       .receipt = vb_receipt_read,
				       .damaged = count_damaged,
				       .owner = shard };
}

int vb_ib_port_init(struct vb_ib_port *port, const char *name, const struct vb_ib_port_ops *ops)
{
	vb_ib_sink_init(&port->sink, &port->device.home);
	port->ops = ops;
	vb_list_init(&port->memberships);
	vb_list_init(&port->unlinked);
	return vb_device_init(&port->device, name, IBV_TRANSPORT_IB, &transport);
}

void vb_ib_port_close(struct vb_ib_port *port)
{
	vb_xrc_free_proxies(port);
	vb_ib_forget_traffic(port);
}

void vb_ib_port_fini(struct vb_ib_port *port)
{
	vb_ib_port_close(port);
	vb_device_fini(&port->device);
}
