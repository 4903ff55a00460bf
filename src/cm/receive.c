/* Finds the connection or the listener that an arriving message is for. */
#include "cm/conn.h"

#include "base/bytes.h"

static uint64_t remote_key(uint64_t guid, uint32_t number)
{
	return guid ^ number;
}

/* Two hosts may have the same GUID, since it is made up, so the address counts too. */
static bool has_peer(const struct vb_cm_conn *conn, uint64_t guid, const struct vb_mad_addr *from)
{
	return conn->remote_guid == guid && vb_mad_same_peer(&conn->record.peer, from);
}

static struct vb_cm_conn *by_remote_id(struct vb_cm *cm, uint64_t guid, uint32_t id,
				       const struct vb_mad_addr *from)
{
	struct vb_hash_node *node = vb_hash_find(&cm->by_remote_id, remote_key(guid, id));

	for (; node; node = vb_hash_find_next(node)) {
		struct vb_cm_conn *conn = vb_container_of(node, struct vb_cm_conn, by_remote_id);

		if (has_peer(conn, guid, from))
			return conn;
	}
	return NULL;
}

/* Whether the QP belongs to another connection, which is then closed: the peer has forgotten it. */
static bool evict_stale(struct vb_cm *cm, uint64_t guid, uint32_t qpn,
			const struct vb_mad_addr *from)
{
	struct vb_hash_node *node = vb_hash_find(&cm->by_remote_qpn, remote_key(guid, qpn));

	for (; node; node = vb_hash_find_next(node)) {
		struct vb_cm_conn *conn = vb_container_of(node, struct vb_cm_conn, by_remote_qpn);

		if (has_peer(conn, guid, from)) {
			vb_cm_step(conn, VB_CM_FOUND_STALE, NULL);
			return true;
		}
	}
	return false;
}

static void remember_peer(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	struct vb_cm *cm = conn->cm;

	conn->remote_guid = message->ca_guid;
	conn->record.remote_id = message->local_id;
	conn->record.remote_qpn = vb_cm_peer_qpn(conn, message);
	if (conn->passive)
		vb_hash_insert(&cm->by_remote_id, &conn->by_remote_id,
			       remote_key(conn->remote_guid, conn->record.remote_id));
	if (message->kind != VB_CM_SIDR_REQ)
		vb_hash_insert(&cm->by_remote_qpn, &conn->by_remote_qpn,
			       remote_key(conn->remote_guid, conn->record.remote_qpn));
}

static void step(struct vb_cm_conn *conn, const struct vb_cm_message *message)
{
	struct vb_mad_port *port = conn->cm->port;

	if (vb_cm_step(conn, vb_cm_input_of(message), message))
		port->dropped++;
}

static enum vb_cm_reject_reason fault_in(const struct vb_cm_conn *listener,
					 const struct vb_cm_message *request)
{
	enum ibv_qp_type type = vb_cm_serving_type(request);
	struct vb_cm_ip_header ip;

	if (!listener ||
	    (!listener->base.service_id && vb_cm_ip_header_decode(&ip, request->private_data)))
		return VB_CM_REJ_INVALID_SERVICE_ID;
	if (!type || (listener->base.qp_type && listener->base.qp_type != type))
		return VB_CM_REJ_INVALID_TRANSPORT;
	if (request->kind == VB_CM_REQ &&
	    (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096))
		return VB_CM_REJ_INVALID_MTU;
	return 0;
}

static void take_addresses(struct vb_cm_conn *conn, const struct vb_cm_message *request)
{
	struct vb_cm_ip_header ip;

	if (conn->base.service_id || vb_cm_ip_header_decode(&ip, request->private_data))
		return;
	vb_address_from_gid(&conn->base.local, ip.destination);
	vb_address_set_port(&conn->base.local, (uint16_t)request->service_id);
	vb_address_from_gid(&conn->base.remote, ip.source);
	vb_address_set_port(&conn->base.remote, ip.source_port);
}

/* Short of memory we say nothing, and the peer tries again. */
static struct vb_cm_conn *create_passive(struct vb_cm_conn *listener,
					 const struct vb_cm_message *request,
					 const struct vb_mad_addr *from)
{
	struct vb_cm_conn *conn =
		vb_cm_conn_create(listener->cm, listener->base.space, vb_cm_serving_type(request));

	if (!conn)
		return NULL;
	if (vb_cm_conn_register(conn)) {
		vb_cm_conn_free(conn);
		return NULL;
	}
	conn->passive = true;
	conn->base.service_id = listener->base.service_id;
	conn->base.options = listener->base.options;
	conn->record.state = request->kind == VB_CM_REQ ? VB_CM_REQ_RECEIVED : VB_CM_SIDR_RECEIVED;
	conn->record.tid = conn->request_tid = request->tid;
	conn->record.service_id = request->service_id;
	conn->record.peer = *from;
	take_addresses(conn, request);
	vb_cm_take_path(conn, request, from);
	vb_cm_take_offer(conn, request);
	remember_peer(conn, request);
	vb_cm_table_update(conn->table_entry, &conn->record);
	return conn;
}

/* False if the backlog is full. */
static bool announce(struct vb_cm_conn *listener, struct vb_cm_conn *conn,
		     const struct vb_cm_message *request)
{
	struct vb_cm *cm = conn->cm;
	uint32_t id = conn->record.local_id;

	conn->announcing = true;
	listener->base.handler(&listener->base,
			       &(struct vb_conn_event){ .type = VB_CONN_REQUEST,
							.request = &conn->base,
							.peer = vb_cm_peer_params(conn, request) });
	if (!vb_hash_find(&cm->by_id, id))
		return false;
	conn->announcing = false;
	return true;
}

/* The connection that a request repeats. One that is over gives way if its peer's ID is reused. */
static struct vb_cm_conn *repeated_by(struct vb_cm *cm, const struct vb_cm_message *request,
				      const struct vb_mad_addr *from)
{
	struct vb_cm_conn *conn = by_remote_id(cm, request->ca_guid, request->local_id, from);

	if (!conn || conn->record.state != VB_CM_TIMEWAIT || conn->request_tid == request->tid)
		return conn;
	vb_hash_remove(&cm->by_remote_id, &conn->by_remote_id);
	return NULL;
}

bool vb_cm_take_request(struct vb_cm *cm, const struct vb_cm_message *request,
			const struct vb_mad_addr *from)
{
	struct vb_cm_conn *conn = repeated_by(cm, request, from);
	enum vb_cm_reject_reason fault;
	struct vb_cm_conn *listener;
	struct vb_cm_target target;

	if (conn) {
		step(conn, request);
		return true;
	}
	vb_cm_target_of(&target, request);
	listener = vb_cm_find_listener(cm, &target);
	fault = fault_in(listener, request);
	if (!fault && request->kind == VB_CM_REQ &&
	    evict_stale(cm, request->ca_guid, request->qpn, from))
		fault = VB_CM_REJ_STALE_CONNECTION;
	if (fault) {
		vb_cm_refuse(cm, from, request, fault);
		return true;
	}
	conn = create_passive(listener, request, from);
	if (!conn)
		cm->port->dropped++;
	return conn && announce(listener, conn, request);
}

static void take_first_reply(struct vb_cm_conn *conn, const struct vb_cm_message *rep,
			     const struct vb_mad_addr *from)
{
	if (evict_stale(conn->cm, rep->ca_guid, vb_cm_peer_qpn(conn, rep), from)) {
		vb_cm_refuse(conn->cm, from, rep, VB_CM_REJ_STALE_CONNECTION);
		vb_cm_step(conn, VB_CM_FOUND_STALE, NULL);
		return;
	}
	remember_peer(conn, rep);
	step(conn, rep);
}

static bool is_for(const struct vb_cm_conn *conn, const struct vb_cm_message *message,
		   const struct vb_mad_addr *from)
{
	bool knows_peer = conn->passive || conn->record.remote_id;

	if (!vb_mad_same_peer(&conn->record.peer, from))
		return false;
	if (message->kind == VB_CM_REP && conn->passive)
		return false;
	if (message->kind == VB_CM_DREQ && (!knows_peer || message->qpn != conn->qp.number))
		return false;
	return !knows_peer || message->local_id == conn->record.remote_id;
}

static struct vb_cm_conn *addressee(struct vb_cm *cm, const struct vb_cm_message *message,
				    const struct vb_mad_addr *from)
{
	struct vb_hash_node *node = vb_hash_find(&cm->by_id, message->remote_id);
	struct vb_cm_conn *conn;

	if (message->kind == VB_CM_REJ && !message->remote_id)
		return by_remote_id(cm, vb_be64(message->info), message->local_id, from);
	if (!node)
		return NULL;
	conn = vb_container_of(node, struct vb_cm_conn, by_id);
	return is_for(conn, message, from) ? conn : NULL;
}

void vb_cm_receive(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	struct vb_cm *cm = vb_container_of(agent, struct vb_cm, agent);
	struct vb_cm_message message;
	struct vb_cm_message answer;
	struct vb_cm_conn *conn;

	if (vb_cm_decode(&message, mad->data)) {
		cm->port->dropped++;
		return;
	}
	if (message.kind == VB_CM_REQ || message.kind == VB_CM_SIDR_REQ) {
		vb_cm_overflow_serve(cm, message.service_id);
		if (!vb_cm_take_request(cm, &message, mad->from))
			vb_cm_overflow_add(cm, &message, mad->from);
		return;
	}
	if (message.kind == VB_CM_REJ && !message.remote_id)
		vb_cm_overflow_withdraw(cm, message.local_id, mad->from);
	conn = addressee(cm, &message, mad->from);
	if (conn && message.kind == VB_CM_REP && conn->record.state == VB_CM_REQ_SENT)
		take_first_reply(conn, &message, mad->from);
	else if (conn)
		step(conn, &message);
	else if (vb_cm_answer_stray(&answer, &message))
		vb_cm_post(cm, mad->from, &answer);
	else
		cm->port->dropped++;
}
