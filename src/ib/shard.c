/*
 * A QP in a shard, whose links are that shard's own.
 *
 * A peer sends to the shard in which it last heard of the QP, at first the home shard. What arrives
 * in another is delivered under the control lock, and answered with a redirect. A connected QP that
 * changes links waits until the peer has read all that it sent on the old one, so order is kept.
 */
#include "base/alloc.h"
#include "base/counter.h"
#include "ib/qp.h"

#define FIRST_DRAIN_PAUSE (20 * VB_MICROSECOND)
#define LONGEST_DRAIN_PAUSE (10 * VB_MILLISECOND)
/* A peer that reads nothing for this long is stopped, and loses what is unreliable. */
#define DRAIN_PATIENCE VB_SECOND
/* The sender may not have its new link yet, or may be one of several. */
#define STRAYS_PER_REDIRECT 16
#define MOST_REMEMBERED_ROUTES 16384
#define TRAFFIC_INTERVAL (50 * VB_MILLISECOND)

/* What a UD QP has learnt under the control lock. */
struct remembered_route {
	struct vb_hash_node by_qpn;
	struct vb_ib_path path;
	struct vb_link *link;
	struct vb_lid_traffic *traffic;
};

/* One shard's traffic to one LID. Counting in the port's own table would have shards contend. */
struct traffic_share {
	struct vb_hash_node by_key;
	struct vb_lid_traffic counted;
	uint64_t reported[4];
	uint8_t apart[VB_CACHE_LINE];
};

static void report(_Atomic uint64_t *total, const _Atomic uint64_t *counted, uint64_t *reported)
{
	uint64_t now = atomic_load_explicit(counted, memory_order_relaxed);

	vb_counter_add(total, now - *reported);
	*reported = now;
}

void vb_ib_report_traffic(struct vb_ib_port *port)
{
	for (struct vb_hash_node *node = NULL;
	     port->traffic && (node = vb_hash_next(&port->traffic_shares, node));) {
		struct traffic_share *share = vb_container_of(node, struct traffic_share, by_key);
		struct vb_lid_traffic *total = &port->traffic[(uint16_t)node->key];

		report(&total->sent_packets, &share->counted.sent_packets, &share->reported[0]);
		report(&total->sent_bytes, &share->counted.sent_bytes, &share->reported[1]);
		report(&total->fetched_packets, &share->counted.fetched_packets,
		       &share->reported[2]);
		report(&total->fetched_bytes, &share->counted.fetched_bytes, &share->reported[3]);
	}
}

static void traffic_due(struct vb_timer *timer)
{
	vb_ib_report_traffic(vb_container_of(timer, struct vb_ib_port, traffic_timer));
	vb_timer_after(timer, TRAFFIC_INTERVAL);
}

void vb_ib_forget_traffic(struct vb_ib_port *port)
{
	vb_timer_cancel(&port->traffic_timer);
	vb_hash_free_all(&port->traffic_shares, offsetof(struct traffic_share, by_key));
}

struct vb_lid_traffic *vb_ib_traffic_for(struct vb_ib_qp *qp)
{
	struct vb_ib_port *port = vb_ib_own_port(qp);
	uint64_t key = (uint64_t)vb_qp_loop(&qp->base)->index << 16 | qp->route.path.dlid;
	struct vb_hash_node *node = vb_hash_find(&port->traffic_shares, key);
	struct traffic_share *share;

	if (!port->traffic || vb_shard_is_home(qp->base.placement.shard))
		return port->traffic ? &port->traffic[qp->route.path.dlid] : NULL;
	share = node ? vb_container_of(node, struct traffic_share, by_key)
		     : vb_alloc(sizeof(*share));
	if (share && !node)
		vb_hash_insert(&port->traffic_shares, &share->by_key, key);
	port->traffic_timer.expired = traffic_due;
	if (!vb_timer_armed(&port->traffic_timer))
		vb_timer_after(&port->traffic_timer, TRAFFIC_INTERVAL);
	return share ? &share->counted : NULL;
}

void vb_ib_forget_remembered_routes(struct vb_ib_qp *qp)
{
	vb_hash_free_all(&qp->remembered_routes, offsetof(struct remembered_route, by_qpn));
}

void vb_ib_remember_route(struct vb_ib_qp *qp)
{
	if (qp->service != VB_IB_UD || vb_shard_is_home(qp->base.placement.shard) ||
	    vb_ib_recall_route(qp))
		return;
	if (qp->remembered_routes.count == MOST_REMEMBERED_ROUTES)
		vb_ib_forget_remembered_routes(qp);

	struct remembered_route *route = vb_alloc(sizeof(*route));

	if (!route)
		return;
	*route = (struct remembered_route){ .path = qp->route.path,
					    .link = qp->route.link,
					    .traffic = qp->traffic };
	route->link->usage.remembered = true;
	vb_hash_insert(&qp->remembered_routes, &route->by_qpn, qp->dest_qpn);
}

struct vb_link *vb_ib_recall_route(struct vb_ib_qp *qp)
{
	for (struct vb_hash_node *node = vb_hash_find(&qp->remembered_routes, qp->dest_qpn); node;
	     node = vb_hash_find_next(node)) {
		const struct remembered_route *route =
			vb_container_of(node, struct remembered_route, by_qpn);

		if (vb_ib_same_ends(&route->path, &qp->route.path)) {
			qp->traffic = route->traffic;
			return route->link;
		}
	}
	return NULL;
}

static void retry_route(struct vb_timer *timer)
{
	vb_work_escalate(&vb_container_of(timer, struct vb_ib_qp, drain_timer)->escalation);
}

static bool old_link_is_read(struct vb_ib_qp *qp)
{
	struct vb_link *old = qp->old_link;

	vb_claim(old->loop);
	if (old->ops->has_read(old, qp->old_link_mark))
		return true;
	qp->drain_since = qp->drain_pause ? qp->drain_since : vb_now();
	qp->drain_pause = VB_MIN(2 * qp->drain_pause + FIRST_DRAIN_PAUSE, LONGEST_DRAIN_PAUSE);
	qp->drain_timer.expired = retry_route;
	if (!vb_timer_armed(&qp->drain_timer))
		vb_timer_after(&qp->drain_timer, qp->drain_pause);
	return false;
}

static int find_own_link(struct vb_ib_qp *qp, struct vb_shard *shard, struct vb_link *first,
			 struct vb_link **link)
{
	struct vb_ib_port *port = vb_ib_port_of(qp);

	*link = first;
	if (first->ops->redirect)
		return port->ops->find_shard_link(port, shard, qp->dest_qpn, link);
	return vb_shard_is_home(shard) ? 0 : -EXDEV;
}

/* Between links, an acknowledgement that is due lies in the receipts of the next. */
static void await(struct vb_ib_qp *qp, struct vb_link *next)
{
	const struct vb_responder *resp = &qp->responder;

	qp->next_link = next;
	next->usage.remembered = true;
	if (resp->ack_due && resp->syndrome == (VB_AETH_ACK | VB_ACK_NO_CREDITS) &&
	    vb_receipt_is_allowed(qp))
		vb_receipt_write(qp);
}

int vb_ib_choose_link(struct vb_ib_qp *qp, struct vb_link **link)
{
	int err = find_own_link(qp, qp->base.placement.shard, *link, link);

	if (qp->next_link != *link)
		vb_receipt_forget(qp);
	if (qp->route.parting) {
		vb_claim((*link)->loop); /* a last acknowledgement takes whichever there is */
	} else if (err || (qp->old_link && qp->old_link != *link && !old_link_is_read(qp))) {
		qp->stays_home |= err && err != -EINPROGRESS;
		if (qp->stays_home && err)
			vb_work_escalate(&qp->escalation);
		await(qp, *link);
		return !err && !vb_ib_reliable(qp) && vb_now() - qp->drain_since > DRAIN_PATIENCE
			       ? -EHOSTUNREACH
			       : -EINPROGRESS;
	}
	vb_ib_forget_old_link(qp);
	qp->next_link = NULL;
	qp->drain_pause = 0;
	return 0;
}

void vb_ib_escalated(struct vb_work *work)
{
	struct vb_ib_qp *qp = vb_container_of(work, struct vb_ib_qp, escalation);

	if (qp->stays_home)
		vb_qp_go_home(&qp->base);
	if (qp->timer_due) {
		qp->timer_due = false;
		vb_completer_expire(qp);
	}
	vb_ib_transmit(qp);
}

/* The QP keeps its link until the new one is there, so a hub that is slow holds nothing up. */
int vb_ib_qp_prepare_move(struct vb_qp *base, struct vb_shard *to)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);
	struct vb_link *link = vb_ib_link_to_peer(qp);

	if (qp->stays_home || qp->service == VB_IB_XRC || !vb_list_empty(&base->groups) ||
	    !vb_ib_port_of(qp)->ops->find_shard_link)
		return -EPERM;
	return link ? find_own_link(qp, to, link, &link) : 0;
}

static void reroute(struct vb_ib_qp *qp)
{
	vb_ib_route_forget(qp);
	vb_ib_forget_remembered_routes(qp);
	if (qp->service != VB_IB_UD && vb_ib_receiving(qp))
		(void)vb_ib_route(qp);
	vb_work_defer(&qp->work);
}

void vb_ib_qp_moved(struct vb_qp *base, struct vb_shard *from)
{
	struct vb_ib_qp *qp = vb_ib_qp_of(base);
	struct vb_ib_port *port = vb_ib_port_of(qp);

	if (port->ops->withdraw_grants)
		port->ops->withdraw_grants(port, from, base->ibv.qp_num);
	vb_ib_set_loop(qp);
	qp->strays = 0;
	reroute(qp);
}

void vb_ib_redirect(struct vb_ib_qp *qp, struct vb_link *link, uint32_t source_qpn)
{
	struct vb_loop *loop = vb_qp_loop(&qp->base);

	if (link && link->ops->redirect && qp->strays++ % STRAYS_PER_REDIRECT == 0)
		link->ops->redirect(link, &(struct vb_redirect){ source_qpn, qp->base.ibv.qp_num,
								 loop->index });
}

void vb_ib_redirected(struct vb_ib_port *port, const struct vb_redirect *redirect)
{
	struct vb_qp *base = vb_qp_find(&port->device, redirect->source_qpn);
	struct vb_ib_qp *qp = base ? vb_ib_qp_of(base) : NULL;
	struct vb_link *link;

	if (!qp)
		return;
	vb_placement_claim(&base->placement);
	vb_ib_forget_remembered_routes(qp);
	if (qp->dest_qpn == redirect->dest_qpn && qp->route.link &&
	    !find_own_link(qp, base->placement.shard, qp->route.link, &link) &&
	    link != qp->route.link)
		reroute(qp);
}
