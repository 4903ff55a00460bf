/* A responder that acts, beside one XRC SRQ, for a target QP of another process. */
#include "base/alloc.h"
#include "ib/xrc.h"
#include "verbs/queue.h"
#include "verbs/srq.h"

/* Between runs it keeps only results of atomics, and a message that was left half sent. */
#define IDLE_LIFE (120 * VB_SECOND)
/* They count as QPs, and peers must not be able to use up the program's. */
#define MAX_PROXIES 4096

struct proxy {
	struct vb_ib_qp qp;
	struct vb_xrcd xrcd; /* names the domain, which is looked up again for each request */
	uint32_t connection;
	uint64_t run, relayed;

	bool used; /* since the timer was set */
	struct vb_timer idle;
};

static struct proxy *proxy_of(struct vb_qp *qp)
{
	return vb_container_of(qp, struct proxy, qp.base);
}

static void destroy(struct proxy *proxy)
{
	struct vb_qp *base = &proxy->qp.base;

	if (!vb_qp_inherited(base))
		vb_qp_enter(base, IBV_QPS_ERR);
	vb_work_cancel(&proxy->qp.work);
	vb_work_cancel(&base->overrun);
	vb_timer_cancel(&proxy->idle);
	vb_work_cancel(&proxy->qp.escalation);
	vb_qp_delist(base);
	vb_ib_port_of(&proxy->qp)->proxies--;
	vb_free(base->shared_recv);
	vb_free(proxy);
}

static void idle_expired(struct vb_timer *timer)
{
	struct proxy *proxy = vb_container_of(timer, struct proxy, idle);

	if (!proxy->used) {
		destroy(proxy);
		return;
	}
	proxy->used = false;
	vb_timer_after(timer, IDLE_LIFE);
}

/* It sits among the device's QPs, so as to hear of lost links and SRQs, under a key no QP has. */
static struct proxy *create(struct vb_ib_port *port, uint64_t key,
			    const struct vb_xrc_context *context)
{
	struct vb_device *device = &port->device;
	struct proxy *proxy = NULL;
	struct vb_recv *recv = vb_alloc(vb_recv_size(VB_MAX_SGE));

	if (recv && port->proxies < MAX_PROXIES)
		proxy = vb_alloc(sizeof(*proxy));
	if (!proxy) {
		vb_free(recv);
		return NULL;
	}

	struct vb_qp *base = &proxy->qp.base;

	base->ibv.qp_type = IBV_QPT_XRC_RECV;
	base->ibv.qp_num = context->target_qpn;
	base->device = base->port_device = device;
	base->state = IBV_QPS_RTR;
	base->xrcd = &proxy->xrcd;
	base->generation = vb_fork_generation;
	base->shared_recv = recv;
	base->overrun.run = vb_qp_fail_after_overrun;
	vb_list_init(&base->groups);
	vb_list_init(&base->windows);
	vb_qp_choose_shard(base);
	vb_qp_enlist(base, key);
	port->proxies++;
	vb_ib_qp_init(&proxy->qp);
	proxy->qp.dest_qpn = context->requester_qpn & VB_PSN_MASK;
	proxy->qp.payload_size = context->payload_size;
	base->attr.path_mtu = IBV_MTU_256;
	while (base->attr.path_mtu < IBV_MTU_4096 &&
	       vb_mtu_bytes(base->attr.path_mtu) < context->payload_size)
		base->attr.path_mtu++;
	vb_ib_path_decode(&proxy->qp.route.path, context->path);
	proxy->connection = context->connection;
	proxy->idle.expired = idle_expired;
	vb_timer_after(&proxy->idle, IDLE_LIFE);
	return proxy;
}

static uint64_t key_of(uint32_t srqn, const struct vb_xrc_context *context)
{
	return 1ULL << 63 | (uint64_t)srqn << 32 | context->target_qpn;
}

static struct proxy *find_or_create(struct vb_ib_port *port, uint32_t srqn,
				    const struct vb_xrc_context *context)
{
	const struct vb_device *device = &port->device;
	uint64_t key = key_of(srqn, context);

	/* One is enough to refuse all the numbers that a requester may make up. */
	if (!vb_hash_find(&device->qps, key) && !vb_hash_find(&device->xrc_srqs, srqn))
		key = key_of(0, context);

	struct vb_hash_node *node = vb_hash_find(&device->qps, key);

	if (node) {
		struct proxy *known = proxy_of(vb_container_of(node, struct vb_qp, by_number));

		if (known->connection == context->connection)
			return known;
		destroy(known);
	}
	return create(port, key, context);
}

static struct vb_xrc_domain *find_domain(struct vb_device *device,
					 const struct vb_xrc_context *context)
{
	vb_list_for_each(domain, &device->xrc_domains, struct vb_xrc_domain, node) {
		if (domain->file_inode && domain->file_inode == context->domain_inode &&
		    domain->file_device == context->domain_device)
			return domain;
	}
	return NULL;
}

static void adopt(struct proxy *proxy, const struct vb_xrc_context *context)
{
	struct vb_qp *base = &proxy->qp.base;
	struct vb_responder *resp = &proxy->qp.responder;

	if (base->attr.pkey_index != context->pkey_index % VB_MAX_PKEYS)
		vb_ib_route_forget(&proxy->qp);
	base->attr.pkey_index = context->pkey_index % VB_MAX_PKEYS;
	base->attr.qp_access_flags = context->access;
	base->attr.max_dest_rd_atomic = VB_MIN(context->max_dest_rd_atomic, VB_MAX_RD_ATOMIC);
	base->attr.min_rnr_timer = context->min_rnr_timer;
	proxy->xrcd.domain = find_domain(base->device, context);
	proxy->relayed = context->relayed;

	proxy->used = true;
	if (proxy->run == context->start.relayed)
		return;
	proxy->run = context->start.relayed;
	resp->expected_psn = context->start.expected_psn & VB_PSN_MASK;
	resp->msn = context->start.msn;
	resp->nak_standing = context->start.nak_standing;
}

static void carry_out(struct vb_ib_qp *qp, const uint8_t *bytes, size_t len)
{
	struct vb_inbound packet;

	if (vb_inbound_parse(&packet, bytes, len) || !(packet.traits & VB_HAS_XRCETH) ||
	    !vb_ib_receiving(qp) || vb_ib_route(qp))
		qp->base.counters->dropped_packets++;
	else
		vb_responder_receive(qp, &packet);
}

void vb_xrc_take_relayed(struct vb_ib_port *port, uint32_t srqn, const uint8_t *body, size_t len)
{
	struct vb_xrc_context context;

	if (len < sizeof(context))
		return;
	memcpy(&context, body, sizeof(context));
	if (!context.payload_size)
		return;

	struct proxy *proxy = find_or_create(port, srqn, &context);

	if (!proxy || context.relayed < proxy->relayed)
		return;

	/* A copy that comes after our report would find the sequence no longer ours. */
	bool is_new = context.relayed != proxy->relayed;

	adopt(proxy, &context);
	if (is_new && len > sizeof(context))
		carry_out(&proxy->qp, body + sizeof(context), len - sizeof(context));
	vb_work_defer(&proxy->qp.work);
}

void vb_xrc_report(struct vb_ib_qp *qp)
{
	struct proxy *proxy = proxy_of(&qp->base);
	const struct vb_responder *resp = &qp->responder;
	struct vb_xrc_progress report = { proxy->relayed, resp->expected_psn, resp->msn,
					  resp->nak_standing, resp->refusal };
	struct vb_link *link;
	uint8_t *body;

	/* The target's next answers must not overtake ours. It asks again if this stays unsent. */
	if (resp->reply_count || resp->ack_due ||
	    vb_xrc_message_begin(qp, VB_OP_XRC_REPORT, qp->base.ibv.qp_num, sizeof(report), &link,
				 &body))
		return;
	if (!vb_ib_receiving(qp) && !report.refusal)
		report.refusal = VB_REFUSAL_RECEIVE_BUFFER;
	memcpy(body, &report, sizeof(report));
	vb_xrc_message_end(link, sizeof(report));
}

void vb_xrc_free_proxies(struct vb_ib_port *port)
{
	struct vb_hash_node *node;

	while ((node = vb_hash_next(&port->device.qps, NULL)))
		destroy(proxy_of(vb_container_of(node, struct vb_qp, by_number)));
}
