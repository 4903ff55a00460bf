/* An XRC target QP, passing requests on to the processes whose SRQs they name. */
#include "base/alloc.h"
#include "base/random.h"
#include "ib/xrc.h"
#include "verbs/srq.h"

#define MOST_BYTES_HELD (4U << 20)
#define FIRST_PAUSE (100 * VB_MICROSECOND)
#define LONGEST_PAUSE (50 * VB_MILLISECOND)

struct held {
	struct vb_list node;
	struct vb_inbound packet;
	uint8_t payload[];
};

struct vb_xrc_relay {
	struct vb_ib_qp *qp;
	uint32_t connection;
	uint64_t relayed;
	bool lent; /* the proxy for `srqn` has the sequence, and the QP's own is stale */
	uint32_t srqn;
	struct vb_xrc_progress start;
	struct vb_list held;
	size_t bytes_held;
	struct vb_timer timer; /* for a full link, or a report that was lost */
	uint64_t pause;
};

int vb_xrc_message_begin(struct vb_ib_qp *qp, uint8_t opcode, uint32_t number, size_t len,
			 struct vb_link **link, uint8_t **body)
{
	struct vb_ib_port *port = vb_ib_port_of(qp);
	struct vb_route route = { .path = qp->route.path, .acknowledged = true };

	route.path.dlid = route.path.slid;
	memcpy(route.path.dgid, route.path.sgid, VB_GID_LEN);

	int err = port->ops->find_link(port, &route.path, vb_ib_pkey(qp), number, &route.link);

	if (err)
		return err == -EINPROGRESS ? -EAGAIN : err;
	if (route.link->addressed ||
	    qp->payload_size > VB_MAX(route.link->payload_size, vb_mtu_bytes(IBV_MTU_4096)))
		return -EHOSTUNREACH;

	uint8_t *p = route.link->ops->reserve(route.link, &route, VB_BTH_LEN + len);

	if (!p)
		return -EAGAIN;
	vb_ib_headers_encode(p, &(struct vb_ib_headers){ .opcode = opcode, .dest_qpn = number });
	*link = route.link;
	*body = p + VB_BTH_LEN;
	return 0;
}

void vb_xrc_message_end(struct vb_link *link, size_t len)
{
	link->ops->commit(link, VB_BTH_LEN + len);
	link->ops->flush(link);
}

static void describe(const struct vb_xrc_relay *relay, struct vb_xrc_context *context)
{
	const struct vb_ib_qp *qp = relay->qp;
	const struct ibv_qp_attr *attr = &qp->base.attr;

	*context = (struct vb_xrc_context){
		.start = relay->start,
		.relayed = relay->relayed,
		.domain_device = qp->base.xrcd->domain->file_device,
		.domain_inode = qp->base.xrcd->domain->file_inode,
		.connection = relay->connection,
		.target_qpn = qp->base.ibv.qp_num,
		.requester_qpn = qp->dest_qpn,
		.payload_size = qp->payload_size,
		.pkey_index = (uint8_t)attr->pkey_index,
		.access = (uint8_t)attr->qp_access_flags,
		.max_dest_rd_atomic = attr->max_dest_rd_atomic,
		.min_rnr_timer = attr->min_rnr_timer,
	};
	vb_ib_path_encode(context->path, &qp->route.path);
}

/* A NULL `packet` only asks for a report. */
static int send_to_proxy(struct vb_xrc_relay *relay, const struct vb_inbound *packet)
{
	struct vb_xrc_context context;
	size_t headers_len = packet ? vb_ib_opcodes[packet->headers.opcode].headers_len : 0;
	size_t len = sizeof(context) + (packet ? headers_len + VB_ALIGN(packet->len, 4) : 0);
	struct vb_link *link;
	uint8_t *body;
	int err = vb_xrc_message_begin(relay->qp, VB_OP_XRC_RELAY, relay->srqn, len, &link, &body);

	if (err)
		return err;
	if (packet) {
		memset(body + len - 4, 0, 4);
		vb_ib_headers_encode(body + sizeof(context), &packet->headers);
		memcpy(body + sizeof(context) + headers_len, packet->payload, packet->len);
		relay->relayed++;
		relay->lent = true;
	}
	describe(relay, &context);
	memcpy(body, &context, sizeof(context));
	vb_xrc_message_end(link, len);
	return 0;
}

/* The QP's own responder also takes what nobody can carry out, and refuses it. */
static bool is_for_elsewhere(const struct vb_ib_qp *qp, const struct vb_inbound *packet)
{
	return packet->traits & VB_HAS_XRCETH && qp->base.xrcd->domain->file_inode &&
	       packet->len <= qp->payload_size &&
	       !vb_hash_find(&qp->base.device->xrc_srqs, packet->headers.srqn);
}

static void begin_run(struct vb_xrc_relay *relay, uint32_t srqn)
{
	const struct vb_responder *resp = &relay->qp->responder;

	relay->srqn = srqn;
	relay->start = (struct vb_xrc_progress){ .relayed = relay->relayed,
						 .expected_psn = resp->expected_psn,
						 .msn = resp->msn,
						 .nak_standing = resp->nak_standing };
}

/* False if the request has to wait. */
static bool pass_on(struct vb_xrc_relay *relay, struct vb_inbound *packet)
{
	struct vb_ib_qp *qp = relay->qp;
	bool elsewhere = is_for_elsewhere(qp, packet) && !qp->responder.refusal;

	if (relay->lent)
		return elsewhere && packet->headers.srqn == relay->srqn &&
		       !send_to_proxy(relay, packet);
	if (elsewhere) {
		/* The proxy's answers must not overtake ours. */
		if (qp->responder.reply_count || qp->responder.ack_due)
			return false;
		begin_run(relay, packet->headers.srqn);

		int err = send_to_proxy(relay, packet);

		if (!err || err == -EAGAIN)
			return !err;
	}
	vb_responder_receive(qp, packet);
	return true;
}

static void release(struct vb_xrc_relay *relay, struct held *held)
{
	relay->bytes_held -= sizeof(*held) + held->packet.len;
	vb_list_remove(&held->node);
	vb_free(held);
}

static void watch(struct vb_xrc_relay *relay)
{
	if ((relay->lent || !vb_list_empty(&relay->held)) && !vb_timer_armed(&relay->timer))
		vb_timer_after(&relay->timer, relay->pause);
}

void vb_xrc_relay_resume(struct vb_ib_qp *qp)
{
	struct vb_xrc_relay *relay = qp->relay;

	vb_list_for_each_safe(held, &relay->held, struct held, node) {
		if (!pass_on(relay, &held->packet))
			break;
		release(relay, held);
		relay->pause = FIRST_PAUSE;
	}
	watch(relay);
}

static void timer_expired(struct vb_timer *timer)
{
	struct vb_xrc_relay *relay = vb_container_of(timer, struct vb_xrc_relay, timer);
	int err = relay->lent ? send_to_proxy(relay, NULL) : 0;

	/* If the proxy's process has died, its last report is all there is to go on. */
	if (err && err != -EAGAIN)
		relay->lent = false;
	relay->pause = VB_MIN(2 * relay->pause, LONGEST_PAUSE);
	vb_xrc_relay_resume(relay->qp);
}

/* What cannot be held is lost, and the requester sends it again. */
static void hold(struct vb_xrc_relay *relay, const struct vb_inbound *packet)
{
	size_t size = sizeof(struct held) + packet->len;
	struct held *held = relay->bytes_held < MOST_BYTES_HELD ? vb_alloc(size) : NULL;

	if (!held) {
		relay->qp->base.counters->dropped_packets++;
		return;
	}
	held->packet = *packet;
	held->packet.payload = held->payload;
	if (packet->len)
		memcpy(held->payload, packet->payload, packet->len);
	relay->bytes_held += size;
	vb_list_append(&relay->held, &held->node);
}

static struct vb_xrc_relay *create_relay(struct vb_ib_qp *qp)
{
	struct vb_xrc_relay *relay = vb_alloc(sizeof(*relay));

	if (!relay)
		return NULL;
	relay->qp = qp;
	relay->connection = vb_random32();
	relay->relayed = vb_random64() >> 1;
	relay->timer.expired = timer_expired;
	relay->pause = FIRST_PAUSE;
	vb_list_init(&relay->held);
	return relay;
}

void vb_xrc_receive(struct vb_ib_qp *qp, struct vb_inbound *packet)
{
	if (!qp->relay && !is_for_elsewhere(qp, packet)) {
		vb_responder_receive(qp, packet);
		return;
	}
	if (!qp->relay)
		qp->relay = create_relay(qp);
	if (!qp->relay)
		return;
	if (!vb_list_empty(&qp->relay->held) || !pass_on(qp->relay, packet))
		hold(qp->relay, packet);
	watch(qp->relay);
}

void vb_xrc_take_report(struct vb_ib_port *port, uint32_t qpn, const uint8_t *body, size_t len)
{
	struct vb_qp *base = vb_qp_find(&port->device, qpn);
	struct vb_xrc_relay *relay = base ? vb_ib_qp_of(base)->relay : NULL;
	struct vb_xrc_progress report;

	if (!relay || !relay->lent || len != sizeof(report))
		return;
	memcpy(&report, body, len);
	if (report.relayed <= relay->start.relayed || report.relayed > relay->relayed ||
	    report.refusal >= VB_REFUSAL_NOT_READY)
		return;

	struct vb_ib_qp *qp = relay->qp;

	if (report.refusal) {
		vb_refusal_take_effect(qp, report.refusal);
		return;
	}
	qp->responder.expected_psn = report.expected_psn & VB_PSN_MASK;
	qp->responder.msn = report.msn;
	qp->responder.nak_standing = report.nak_standing;
	if (report.relayed == relay->relayed) {
		relay->lent = false;
		relay->pause = FIRST_PAUSE;
		vb_timer_cancel(&relay->timer);
	}
	vb_xrc_relay_resume(qp);
}

void vb_xrc_relay_stop(struct vb_ib_qp *qp)
{
	struct vb_xrc_relay *relay = qp->relay;

	vb_list_for_each_safe(held, &relay->held, struct held, node)
		release(relay, held);
	vb_timer_cancel(&relay->timer);
	vb_free(relay);
	qp->relay = NULL;
}
