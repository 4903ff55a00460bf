/* Which link a QP uses, and its turn at that link's space and window. */
#include "ib/qp.h"

enum {
	/* Loss never narrows a window below this part of it. */
	NARROWEST_FRACTION = 8,
	/* It regains one packet for this many acknowledged. */
	PACKETS_PER_WIDENING = 8,
};

/* A receiver that reads nothing for this long is stopped, and loses what is unreliable. */
#define PATIENCE_TICK (250 * VB_MILLISECOND)
#define PATIENCE (4 * PATIENCE_TICK)

static void path_from_address(struct vb_ib_path *path, const struct vb_port *port,
			      const struct ibv_ah_attr *address)
{
	memset(path, 0, sizeof(*path));
	path->slid = port->attr.lid | (address->src_path_bits & ((1U << port->attr.lmc) - 1));
	path->dlid = address->dlid;
	path->sl = address->sl;
	path->global = address->is_global;
	if (!path->global)
		return;
	memcpy(path->sgid, port->gids[address->grh.sgid_index % VB_MAX_GIDS].gid.raw, VB_GID_LEN);
	memcpy(path->dgid, address->grh.dgid.raw, VB_GID_LEN);
	path->flow_label = address->grh.flow_label;
	path->traffic_class = address->grh.traffic_class;
	path->hop_limit = address->grh.hop_limit;
}

bool vb_ib_same_ends(const struct vb_ib_path *a, const struct vb_ib_path *b)
{
	return a->slid == b->slid && a->dlid == b->dlid && a->sl == b->sl &&
	       !memcmp(a->sgid, b->sgid, VB_GID_LEN) && !memcmp(a->dgid, b->dgid, VB_GID_LEN);
}

void vb_ib_route_set(struct vb_ib_qp *qp, const struct ibv_ah_attr *address, uint32_t dest_qpn)
{
	struct vb_ib_path path;

	path_from_address(&path, &qp->base.port_device->port, address);
	if (dest_qpn != qp->dest_qpn || !vb_ib_same_ends(&path, &qp->route.path)) {
		vb_ib_route_forget(qp);
		vb_ib_forget_old_link(qp);
	}
	qp->route.path = path;
	qp->dest_qpn = dest_qpn;
}

/* PSNs count packets, so a connection cannot move to a link with packets of another size. */
static bool fix_payload_size(struct vb_ib_qp *qp, const struct vb_link *link)
{
	uint32_t size =
		link->payload_size ? link->payload_size : vb_mtu_bytes(qp->base.attr.path_mtu);

	if (!qp->payload_size) {
		qp->payload_size = size;
		qp->splits_reads = link->window != 0;
	}
	return qp->payload_size == size;
}

static void use_link(struct vb_ib_qp *qp, struct vb_link *link)
{
	qp->route.link = link;
	qp->bth_template = vb_bth_template(vb_ib_pkey(qp), qp->dest_qpn);
	if (link->payload_size && qp->service != VB_IB_UD)
		qp->bth_template |= (uint64_t)qp->base.attr.path_mtu << VB_BTH_RESERVED_SHIFT;
	link->usage.routes++;
}

static void await_link(struct vb_ib_qp *qp)
{
	if (!vb_list_linked(&qp->unlinked))
		vb_list_append(&vb_ib_port_of(qp)->unlinked, &qp->unlinked);
}

static int find_in_shard(struct vb_ib_qp *qp)
{
	struct vb_link *link = vb_ib_recall_route(qp);

	if (link)
		use_link(qp, link);
	else
		vb_work_escalate(&qp->escalation);
	return link ? 0 : -EINPROGRESS;
}

int vb_ib_route_find(struct vb_ib_qp *qp)
{
	struct vb_ib_port *port = vb_ib_own_port(qp);
	struct vb_link *link;

	if (!vb_in_control())
		return find_in_shard(qp);

	int err = port->ops->find_link(port, &qp->route.path, vb_ib_pkey(qp), qp->dest_qpn, &link);

	if (err == -EINPROGRESS) {
		await_link(qp);
		/* Its retries go on being counted while a failed link is tried again. */
		return qp->unreachable && vb_ib_reliable(qp) ? -EHOSTUNREACH : err;
	}
	qp->unreachable = err;
	if (err)
		return err;
	if (qp->service != VB_IB_UD && !fix_payload_size(qp, link))
		return -EHOSTUNREACH;
	qp->peer_loopback_port = link->loopback_port;
	err = vb_ib_choose_link(qp, &link);
	if (err) {
		await_link(qp);
		return err;
	}
	use_link(qp, link);
	qp->traffic = vb_ib_traffic_for(qp);
	vb_ib_remember_route(qp);
	return 0;
}

/* They run in turn, and those that got nothing out last time go first. */
static void wake_waiters(struct vb_link *link)
{
	vb_list_splice(&link->usage.waiters, &link->usage.served);
	for (struct vb_list *node; (node = vb_list_pop(&link->usage.waiters));)
		vb_work_defer(&vb_container_of(node, struct vb_ib_qp, waiter)->work);
}

void vb_ib_link_has_space(struct vb_link_sink *sink, struct vb_link *link)
{
	link->usage.openings++;
	link->usage.stuck = false;
	wake_waiters(link);
}

void vb_ib_wait_for_link(struct vb_ib_qp *qp)
{
	struct vb_link_usage *usage = &qp->route.link->usage;

	qp->unhindered = false;
	if (!vb_list_linked(&qp->waiter))
		vb_list_append(qp->needs_flush ? &usage->served : &usage->waiters, &qp->waiter);
}

/* In ticks, so that time in which this process did not run itself counts for little. */
static void patience_tick(struct vb_timer *timer)
{
	struct vb_ib_qp *qp = vb_container_of(timer, struct vb_ib_qp, requester.timer);
	struct vb_link *link = qp->route.link;

	if (!vb_list_linked(&qp->waiter))
		return;
	qp->requester.silence += PATIENCE_TICK;
	if (qp->requester.silence < PATIENCE) {
		vb_timer_after(timer, PATIENCE_TICK);
		return;
	}
	link->usage.stuck = true;
	wake_waiters(link);
}

bool vb_ib_gives_up(struct vb_ib_qp *qp)
{
	struct vb_requester *req = &qp->requester;

	if (qp->route.link->usage.stuck) {
		vb_list_remove(&qp->waiter);
		qp->base.counters->dropped_packets++;
		return true;
	}
	req->silence = 0;
	req->timer.expired = patience_tick;
	vb_timer_after(&req->timer, PATIENCE_TICK);
	return false;
}

static uint32_t open_window(const struct vb_link *link)
{
	return link->window - link->usage.withheld;
}

/* Waking the others for less than half the window would have them send in small batches. */
static void set_window_share(struct vb_ib_qp *qp, uint32_t share)
{
	struct vb_link *link = qp->route.link;
	bool freed = share < qp->window_share;

	link->usage.in_flight += share - qp->window_share;
	qp->window_share = share;
	if (freed && link->usage.in_flight <= open_window(link) / 2)
		wake_waiters(link);
}

/* Under another loop's lock the count stays too high, which costs only a search. */
void vb_ib_forget_old_link(struct vb_ib_qp *qp)
{
	if (qp->old_link && qp->old_link->loop == vb_thread.held)
		qp->old_link->usage.routes--;
	qp->old_link = NULL;
}

void vb_ib_route_forget(struct vb_ib_qp *qp)
{
	struct vb_link *link = qp->route.link;

	if (vb_in_control())
		vb_list_remove(&qp->unlinked);
	qp->unreachable = false;
	vb_ib_doubt(qp);
	vb_receipt_forget(qp);
	qp->next_link = NULL;
	if (!link)
		return;
	vb_ib_flush(qp);
	if (link->ops->mark && qp->service != VB_IB_UD) {
		qp->old_link = link;
		qp->old_link_mark = link->ops->mark(link);
		link->usage.routes++;
	}
	qp->requester.stall_mark = 0;
	qp->requester.refused = false;
	vb_list_remove(&qp->waiter);
	set_window_share(qp, 0);
	if (*vb_ib_recent_slot(link, qp->base.ibv.qp_num) == qp)
		*vb_ib_recent_slot(link, qp->base.ibv.qp_num) = NULL;
	link->usage.routes--;
	qp->route.link = NULL;
}

static void resume(struct vb_ib_qp *qp)
{
	if (qp->base.sq.done != qp->base.sq.posted || vb_ib_owes_responses(qp))
		vb_work_defer(&qp->work);
}

void vb_ib_links_settled(struct vb_ib_port *port)
{
	for (struct vb_list *node; (node = vb_list_pop(&vb_ib_head(port)->unlinked));) {
		struct vb_ib_qp *qp = vb_container_of(node, struct vb_ib_qp, unlinked);

		vb_placement_claim(&qp->base.placement);
		if (!vb_qp_inherited(&qp->base))
			resume(qp);
	}
}

static bool uses(const struct vb_ib_qp *qp, const struct vb_link *link)
{
	return qp->route.link == link || qp->next_link == link || qp->old_link == link ||
	       qp->remembered_routes.count;
}

/* Those that use `lost`, or with NULL all. */
static void reroute_qps(struct vb_ib_port *port, const struct vb_link *lost)
{
	const struct vb_hash *qps = &port->device.head->qps;

	vb_claim_all();
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(qps, node));) {
		struct vb_ib_qp *qp = vb_ib_qp_of(vb_container_of(node, struct vb_qp, by_number));

		if (vb_qp_inherited(&qp->base) || (lost && !uses(qp, lost)))
			continue;
		if (!lost || vb_ib_link_to_peer(qp) == lost)
			vb_ib_route_forget(qp);
		if (qp->old_link == lost)
			vb_ib_forget_old_link(qp);
		vb_ib_forget_remembered_routes(qp);
		resume(qp);
	}
}

void vb_ib_routes_changed(struct vb_ib_port *port)
{
	reroute_qps(port, NULL);
}

void vb_ib_link_lost(struct vb_ib_port *port, struct vb_link *link)
{
	if (link->usage.routes || link->usage.remembered)
		reroute_qps(port, link);
}

static uint32_t packet_cost(const struct vb_ib_qp *qp)
{
	return vb_link_packet_cost(qp->payload_size);
}

uint32_t vb_ib_window_room(const struct vb_ib_qp *qp)
{
	const struct vb_link *link = qp->route.link;
	uint32_t open = open_window(link);

	if (!link->usage.in_flight)
		return VB_MAX(open / packet_cost(qp), 1);
	if (link->usage.in_flight >= open || !vb_list_empty(&link->usage.waiters) ||
	    !vb_list_empty(&link->usage.served))
		return 0;
	return (open - link->usage.in_flight) / packet_cost(qp);
}

uint32_t vb_ib_window_packets(const struct vb_ib_qp *qp)
{
	return open_window(qp->route.link) / packet_cost(qp);
}

void vb_ib_window_settle(struct vb_ib_qp *qp)
{
	const struct vb_requester *req = &qp->requester;
	uint32_t packets = vb_psn_distance(req->oldest_psn, req->next_psn);

	/* A QP whose peer has gone quiet must not hold up the others. */
	set_window_share(qp, req->cautious ? 0 : packets * packet_cost(qp));
}

void vb_ib_window_widen(struct vb_ib_qp *qp, uint32_t packets_acknowledged)
{
	struct vb_link_usage *usage = &qp->route.link->usage;
	uint32_t gain = packets_acknowledged * (packet_cost(qp) / PACKETS_PER_WIDENING);

	usage->withheld -= VB_MIN(gain, usage->withheld);
}

void vb_ib_window_narrow(struct vb_ib_qp *qp)
{
	struct vb_link *link = qp->route.link;
	link->usage.withheld =
		link->window - VB_MAX(open_window(link) / 2, link->window / NARROWEST_FRACTION);
}
