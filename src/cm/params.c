/* A connection's parameters: what a REQ and a REP say about the QPs, and the QPs' attributes. */
#include "cm/conn.h"
#include "observe/observe.h"

#include <string.h>

#define MAX_TIME 31
/* The times that a peer names are kept between 17 ms and 69 s. */
#define SHORTEST_WAIT 12
#define LONGEST_WAIT 24
#define FAILOVER_UNSUPPORTED 1

uint64_t vb_cm_duration(uint8_t exponent)
{
	return UINT64_C(4096) << VB_MIN(VB_MAX(exponent, SHORTEST_WAIT), LONGEST_WAIT);
}

/* The exponent nearest to two packet lifetimes plus the responder's delay. */
static uint8_t ack_timeout(uint8_t packet_lifetime, uint8_t ack_delay)
{
	int round_trip = packet_lifetime + 1;
	int longer = VB_MAX(round_trip, ack_delay);
	int shorter = VB_MIN(round_trip, ack_delay);

	return (uint8_t)VB_MIN(longer + (longer - shorter <= 1), MAX_TIME);
}

static uint8_t own_ack_delay(const struct vb_cm_conn *conn)
{
	return conn->cm->connector.device->attr.local_ca_ack_delay;
}

static void set_retries(struct vb_cm_conn *conn, uint8_t response_time, uint8_t max_retries)
{
	conn->retry_interval =
		vb_cm_duration(response_time) + vb_cm_duration(conn->base.path.packet_lifetime + 1);
	conn->max_retries = max_retries;
}

/* What a REQ and a REP both say. */
static void describe_qp(struct vb_cm_conn *conn, const struct vb_conn_params *params,
			struct vb_cm_message *message)
{
	conn->qp.number = params->qpn & 0xffffff;
	conn->qp.responder_resources = params->responder_resources;
	conn->qp.initiator_depth = params->initiator_depth;
	message->ca_guid = conn->record.local_guid;
	message->qpn = params->qpn;
	message->starting_psn = conn->qp.receive_psn;
	message->responder_resources = params->responder_resources;
	message->initiator_depth = params->initiator_depth;
	message->flow_control = params->flow_control;
	message->rnr_retry_count = VB_MIN(params->rnr_retry_count, VB_CM_MAX_RETRY_COUNT);
	message->srq = params->srq;
	message->vendor_id = params->ece.vendor_id;
	message->ece_options = params->ece.options;
}

static void take_description(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	conn->qp.send_psn = message->starting_psn;
	conn->qp.responder_resources = message->initiator_depth;
	conn->qp.initiator_depth = message->responder_resources;
	conn->qp.rnr_retry_count = message->rnr_retry_count;
}

static void describe_path(const struct vb_cm_conn *conn, struct vb_cm_path *wire)
{
	const struct vb_path *path = &conn->base.path;
	bool roce = vb_cm_is_roce(conn->cm);

	*wire = (struct vb_cm_path){
		.local_lid = roce ? VB_CM_PERMISSIVE_LID : path->slid,
		.remote_lid = roce ? VB_CM_PERMISSIVE_LID : path->dlid,
		.flow_label = path->flow_label,
		.rate = path->rate,
		.traffic_class = path->traffic_class,
		.hop_limit = path->hop_limit,
		.sl = path->sl,
		.subnet_local = !roce && path->hop_limit <= 1,
		.ack_timeout = ack_timeout(path->packet_lifetime, own_ack_delay(conn)),
	};
	memcpy(wire->local_gid, path->sgid.raw, VB_GID_LEN);
	memcpy(wire->remote_gid, path->dgid.raw, VB_GID_LEN);
}

void vb_cm_make_offer(struct vb_cm_conn *conn, const struct vb_conn_params *params,
		      struct vb_cm_message *req)
{
	set_retries(conn, VB_CM_RESPONSE_TIME, VB_CM_MAX_RETRIES);
	req->pkey = conn->base.path.pkey;
	if (req->kind == VB_CM_SIDR_REQ)
		return;
	describe_qp(conn, params, req);
	describe_path(conn, &req->path);
	conn->qp.retry_count = VB_MIN(params->retry_count, VB_CM_MAX_RETRY_COUNT);
	req->retry_count = conn->qp.retry_count;
	req->mtu = conn->base.path.mtu;
	req->local_response_time = req->remote_response_time = VB_CM_RESPONSE_TIME;
	req->max_retries = VB_CM_MAX_RETRIES;
	if (conn->base.qp_type == IBV_QPT_UC)
		req->transport = VB_CM_TRANSPORT_UC;
	if (conn->base.qp_type == IBV_QPT_XRC_SEND) {
		req->transport = VB_CM_TRANSPORT_EXTENDED;
		req->extended_transport = VB_CM_EXTENDED_XRC;
	}
}

void vb_cm_take_offer(struct vb_cm_conn *conn, const struct vb_cm_message *req)
{
	if (req->kind == VB_CM_SIDR_REQ) {
		set_retries(conn, VB_CM_RESPONSE_TIME, VB_CM_MAX_RETRIES);
		return;
	}
	set_retries(conn, req->local_response_time, req->max_retries);
	take_description(conn, req);
	conn->qp.retry_count = req->retry_count;
	conn->qp.ack_timeout = conn->base.path.packet_lifetime + 1;
}

void vb_cm_make_reply(struct vb_cm_conn *conn, const struct vb_conn_params *params,
		      struct vb_cm_message *rep)
{
	describe_qp(conn, params, rep);
	rep->ack_delay = own_ack_delay(conn);
	rep->failover_refused = FAILOVER_UNSUPPORTED;
	if (conn->base.qp_type == IBV_QPT_XRC_RECV) {
		rep->xrc_qpn = rep->qpn;
		rep->qpn = 0;
		rep->srq = true;
	}
}

void vb_cm_take_reply(struct vb_cm_conn *conn, const struct vb_cm_message *rep)
{
	const struct ibv_device_attr *limits = &conn->cm->connector.device->attr;

	take_description(conn, rep);
	/* Linux lets a program accept with more than we offered, or than our QP would take. */
	conn->qp.responder_resources = VB_MIN(conn->qp.responder_resources, limits->max_qp_rd_atom);
	conn->qp.initiator_depth = VB_MIN(conn->qp.initiator_depth, limits->max_qp_init_rd_atom);
	conn->qp.ack_timeout = ack_timeout(conn->base.path.packet_lifetime, rep->ack_delay);
}

enum ibv_qp_type vb_cm_serving_type(const struct vb_cm_message *request)
{
	if (request->kind == VB_CM_SIDR_REQ)
		return IBV_QPT_UD;
	switch (request->transport) {
	case VB_CM_TRANSPORT_RC:
		return IBV_QPT_RC;
	case VB_CM_TRANSPORT_UC:
		return IBV_QPT_UC;
	case VB_CM_TRANSPORT_EXTENDED:
		return request->extended_transport == VB_CM_EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	default:
		return 0;
	}
}

uint32_t vb_cm_peer_qpn(const struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	if (message->kind == VB_CM_REP && conn->base.qp_type == IBV_QPT_XRC_SEND)
		return message->xrc_qpn;
	return message->kind == VB_CM_DREQ ? 0 : message->qpn;
}

struct vb_conn_params vb_cm_peer_params(const struct vb_cm_conn *conn,
					const struct vb_cm_message *message)
{
	bool request = message->kind == VB_CM_REQ || message->kind == VB_CM_SIDR_REQ;
	size_t header_len = request && !conn->base.service_id ? VB_CM_IP_HEADER_LEN : 0;

	return (struct vb_conn_params){
		.private_data = message->private_data + header_len,
		.private_data_len = (uint16_t)(vb_cm_private_len(message->kind) - header_len),
		.qpn = vb_cm_peer_qpn(conn, message),
		.qkey = message->qkey,
		.responder_resources = message->initiator_depth,
		.initiator_depth = message->responder_resources,
		.retry_count = message->retry_count,
		.rnr_retry_count = message->rnr_retry_count,
		.flow_control = message->flow_control,
		.srq = message->srq,
		.ece = { .vendor_id = message->vendor_id, .options = message->ece_options },
	};
}

static int init_attr(const struct vb_cm_conn *conn, struct ibv_qp_attr *attr)
{
	const int common = IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attr->pkey_index = vb_cm_pkey_index(conn->cm, conn->base.path.pkey);
	attr->port_num = conn->cm->connector.device->port_num;
	if (conn->base.qp_type == IBV_QPT_UD) {
		attr->qkey = vb_cm_default_qkey(conn);
		return common | IBV_QP_QKEY;
	}
	attr->qp_access_flags = conn->record.local_id ? IBV_ACCESS_REMOTE_WRITE : 0;
	if (conn->qp.responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return common | IBV_QP_ACCESS_FLAGS;
}

static int rtr_attr(const struct vb_cm_conn *conn, struct ibv_qp_attr *attr)
{
	const int common = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	if (conn->base.qp_type == IBV_QPT_UD)
		return 0;
	attr->ah_attr = vb_cm_address_vector(conn->cm, &conn->base.path);
	attr->path_mtu = conn->base.path.mtu;
	attr->dest_qp_num = conn->record.remote_qpn;
	attr->rq_psn = conn->qp.receive_psn;
	if (conn->base.qp_type == IBV_QPT_UC || conn->base.qp_type == IBV_QPT_XRC_SEND)
		return common;
	attr->max_dest_rd_atomic = conn->qp.responder_resources;
	attr->min_rnr_timer = 0;
	return common | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int rts_attr(const struct vb_cm_conn *conn, struct ibv_qp_attr *attr)
{
	attr->sq_psn = conn->qp.send_psn;
	if (conn->base.qp_type == IBV_QPT_UD || conn->base.qp_type == IBV_QPT_UC)
		return IBV_QP_SQ_PSN;
	attr->timeout = conn->base.options.has_ack_timeout ? conn->base.options.ack_timeout
							   : conn->qp.ack_timeout;
	if (conn->base.qp_type == IBV_QPT_XRC_RECV)
		return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
	attr->retry_cnt = conn->qp.retry_count;
	attr->rnr_retry = conn->qp.rnr_retry_count;
	attr->max_rd_atomic = conn->qp.initiator_depth;
	return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

int vb_cm_conn_qp_attr(struct vb_conn *base, struct ibv_qp_attr *attr, int *mask)
{
	const struct vb_cm_conn *conn = vb_cm_conn_of(base);
	bool agreed = base->qp_type == IBV_QPT_UD || conn->passive || conn->record.remote_id;

	if (attr->qp_state == IBV_QPS_INIT)
		*mask = init_attr(conn, attr);
	else if (attr->qp_state == IBV_QPS_RTR && agreed)
		*mask = rtr_attr(conn, attr);
	else if (attr->qp_state == IBV_QPS_RTS && agreed)
		*mask = rts_attr(conn, attr);
	else
		return vb_refuse(-EINVAL, "rdma_init_qp_attr takes a qp_state of INIT, or of RTR "
					  "or RTS once the peer is known");
	*mask |= IBV_QP_STATE;
	return 0;
}
