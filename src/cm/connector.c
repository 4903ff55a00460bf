/* The calls of a connection's owner: each builds its message and hands it to the state machine. */
#include "cm/conn.h"

#include "base/random.h"
#include "observe/observe.h"

#include <string.h>

static int create(struct vb_connector *connector, enum vb_port_space space,
		  enum ibv_qp_type qp_type, struct vb_conn **created)
{
	struct vb_cm *cm = vb_container_of(connector, struct vb_cm, connector);
	struct vb_cm_conn *conn = vb_cm_conn_create(cm, space, qp_type);

	if (!conn)
		return -ENOMEM;
	*created = &conn->base;
	return 0;
}

static struct vb_cm_message message_for(const struct vb_cm_conn *conn, enum vb_cm_kind kind)
{
	return (struct vb_cm_message){ .tid = conn->record.tid,
				       .kind = kind,
				       .local_id = conn->record.local_id,
				       .remote_id = conn->record.remote_id,
				       .service_id = conn->record.service_id };
}

static int put_private_data(struct vb_cm_message *message, size_t offset, const void *data,
			    size_t len)
{
	if (len > vb_cm_private_len(message->kind) - offset || (len && !data))
		return vb_refuse(-EINVAL,
				 "this message has room for %zu bytes of private data, not %zu",
				 vb_cm_private_len(message->kind) - offset, len);
	if (len)
		memcpy(message->private_data + offset, data, len);
	return 0;
}

static int put_request_data(const struct vb_conn *base, struct vb_cm_message *request,
			    const struct vb_conn_params *params)
{
	struct vb_cm_ip_header ip = { .source_port = vb_address_port(&base->local) };

	if (base->service_id)
		return put_private_data(request, 0, params->private_data, params->private_data_len);
	vb_address_to_gid(&base->local, ip.source);
	vb_address_to_gid(&base->remote, ip.destination);
	vb_cm_ip_header_encode(&ip, request->private_data);
	return put_private_data(request, VB_CM_IP_HEADER_LEN, params->private_data,
				params->private_data_len);
}

static int connect_to_peer(struct vb_conn *base, const struct vb_conn_params *params)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	bool datagram = base->qp_type == IBV_QPT_UD;
	enum vb_cm_input input = datagram ? VB_CM_DO_LOOK_UP : VB_CM_DO_CONNECT;
	struct vb_cm_message request = { .kind = datagram ? VB_CM_SIDR_REQ : VB_CM_REQ };
	int err;

	if (!vb_cm_allows(conn, input) || !base->path.mtu || conn->lookup || conn->search)
		return -EINVAL;
	err = put_request_data(base, &request, params);
	if (!err)
		err = vb_cm_prepare(conn->cm);
	if (!err)
		err = vb_cm_conn_register(conn);
	if (err)
		return err;
	conn->record.peer = vb_cm_mad_address(conn);
	request.local_id = conn->record.local_id;
	request.service_id = conn->record.service_id = vb_cm_remote_service(conn);
	/* It tells this request from that of an earlier process with the same owner and ID. */
	request.tid = conn->record.tid = (uint64_t)conn->cm->agent.id << 32 | vb_random32();
	vb_cm_make_offer(conn, params, &request);
	return vb_cm_step(conn, input, &request);
}

static int accept_request(struct vb_conn *base, const struct vb_conn_params *params)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	bool datagram = base->qp_type == IBV_QPT_UD;
	enum vb_cm_input input = datagram ? VB_CM_DO_ANSWER : VB_CM_DO_ACCEPT;
	struct vb_cm_message reply = message_for(conn, datagram ? VB_CM_SIDR_REP : VB_CM_REP);

	if (!vb_cm_allows(conn, input) ||
	    put_private_data(&reply, 0, params->private_data, params->private_data_len))
		return -EINVAL;
	if (datagram) {
		reply.qpn = params->qpn;
		reply.qkey = params->qkey ? params->qkey : vb_cm_default_qkey(conn);
	} else {
		vb_cm_make_reply(conn, params, &reply);
	}
	return vb_cm_step(conn, input, &reply);
}

static int send_with_data(struct vb_cm_conn *conn, enum vb_cm_input input,
			  struct vb_cm_message *message, const void *private_data, uint16_t length)
{
	int err = put_private_data(message, 0, private_data, length);

	return err ? err : vb_cm_step(conn, input, message);
}

static int confirm(struct vb_conn *base, const void *private_data, uint16_t length)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_message rtu = message_for(conn, VB_CM_RTU);

	return send_with_data(conn, VB_CM_DO_CONFIRM, &rtu, private_data, length);
}

static int reject(struct vb_conn *base, int reason, const void *private_data, uint16_t length)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_message rejection;

	if (!vb_cm_teardown_message(&rejection, &conn->record))
		return -EINVAL;
	if (reason && rejection.kind == VB_CM_REJ)
		rejection.reason = (uint16_t)reason;
	return send_with_data(conn, VB_CM_DO_REJECT, &rejection, private_data, length);
}

static int notify(struct vb_conn *base)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);

	if (conn->record.state == VB_CM_ESTABLISHED)
		return -EISCONN;
	return vb_cm_step(conn, VB_CM_DO_NOTIFY, NULL);
}

static int disconnect(struct vb_conn *base, const void *private_data, uint16_t length)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_record as_connected = conn->record;
	struct vb_cm_message message;

	if (conn->closed)
		return 0;
	if (as_connected.state != VB_CM_DREQ_RECEIVED)
		as_connected.state = VB_CM_ESTABLISHED;
	vb_cm_teardown_message(&message, &as_connected);
	return send_with_data(conn, VB_CM_DO_DISCONNECT, &message, private_data, length);
}

const struct vb_connector_ops vb_cm_connector_ops = {
	.create = create,
	.destroy = vb_cm_conn_destroy,
	.bind = vb_cm_conn_bind,
	.listen = vb_cm_conn_listen,
	.resolve = vb_cm_conn_resolve,
	.connect = connect_to_peer,
	.accept = accept_request,
	.confirm = confirm,
	.reject = reject,
	.notify = notify,
	.disconnect = disconnect,
	.qp_attr = vb_cm_conn_qp_attr,
	.join = vb_cm_conn_join,
	.leave = vb_cm_conn_leave,
};
