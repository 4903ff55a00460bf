/* Commands that set connections up and tear them down. librdmacm moves the QP itself. */
#include "lab/lab.h"
#include "observe/observe.h"
#include "rdma_cm/rdma_cm.h"
#include "wire/cm.h"

#define QPN_BITS 0xffffff
#define EVENTS_OF_A_CONNECTION 3 /* it comes up, it ends, and it leaves timewait */

static struct vb_conn_params params_from(const struct vb_ucm_id *id,
					 const struct rdma_ucm_conn_param *given,
					 const struct rdma_ucm_ece *ece)
{
	return (struct vb_conn_params){
		.private_data = given->private_data,
		.private_data_len = given->private_data_len,
		.qpn = given->qp_num & QPN_BITS,
		/* With an IP address, the port space fixes the Q_Key. */
		.qkey = id->own_service_id ? given->qkey : 0,
		.responder_resources = given->responder_resources,
		.initiator_depth = given->initiator_depth,
		.retry_count = given->retry_count,
		.rnr_retry_count = given->rnr_retry_count,
		.flow_control = given->flow_control,
		.srq = given->srq,
		.ece = { .vendor_id = ece->vendor_id, .options = ece->attr_mod },
	};
}

int vb_ucm_listen(struct vb_ucm_command *command)
{
	struct vb_endpoint *endpoint = command->id->endpoint;
	struct vb_devices devices = vb_endpoint_devices(endpoint);

	/* First, so that `verbatim status` sees a process that `verbatim wait` has seen. */
	for (unsigned i = 0; i < devices.count; i++)
		vb_lab_serve(devices.at[i]);
	return vb_endpoint_listen(endpoint, (int)command->listen.backlog);
}

int vb_ucm_connect(struct vb_ucm_command *command)
{
	const struct rdma_ucm_connect *given = &command->connect;
	struct vb_conn_params params = params_from(command->id, &given->conn_param, &given->ece);
	int error = vb_ucm_reserve_events(command->id, EVENTS_OF_A_CONNECTION);

	if (!given->conn_param.valid)
		return -EINVAL;
	return error ? error : vb_endpoint_connect(command->id->endpoint, &params);
}

/* Without parameters, it is the active side's answer to the reply. A failure rejects the peer. */
int vb_ucm_accept(struct vb_ucm_command *command)
{
	const struct rdma_ucm_accept *given = &command->accept;
	struct vb_conn_params params = params_from(command->id, &given->conn_param, &given->ece);
	struct vb_endpoint *endpoint = command->id->endpoint;
	int error;

	if (!given->conn_param.valid)
		error = vb_endpoint_confirm(endpoint, NULL, 0);
	else if (vb_ucm_reserve_events(command->id, EVENTS_OF_A_CONNECTION))
		error = -ENOMEM;
	else
		error = vb_endpoint_accept(endpoint, &params);
	if (error)
		vb_endpoint_reject(endpoint, 0, NULL, 0);
	else if (given->conn_param.valid)
		command->id->uid = given->uid;
	return error;
}

int vb_ucm_reject(struct vb_ucm_command *command)
{
	const struct rdma_ucm_reject *given = &command->reject;
	int reason = given->reason == VB_CM_REJ_CONSUMER ? 0 : given->reason;

	if (reason && reason != VB_CM_REJ_VENDOR_OPTION)
		return -EINVAL;
	return vb_endpoint_reject(command->id->endpoint, reason, given->private_data,
				  given->private_data_len);
}

int vb_ucm_notify(struct vb_ucm_command *command)
{
	if (command->notify.event != IBV_EVENT_COMM_EST)
		return vb_refuse(-EINVAL, "rdma_notify takes only IBV_EVENT_COMM_EST");
	return vb_endpoint_notify(command->id->endpoint);
}

/*
 * Programs call this whenever they tidy up, and Linux lets them: once an ID has begun to connect,
 * it succeeds in every state, if only by doing nothing.
 */
int vb_ucm_disconnect(struct vb_ucm_command *command)
{
	struct vb_endpoint *endpoint = command->id->endpoint;
	int error;

	/* Before ESTABLISHED, InfiniBand's does nothing, and iWARP's waits for that event. */
	if (endpoint->state == VB_EP_ACCEPTING) {
		if (!vb_endpoint_is_iwarp(endpoint))
			return 0;
		vb_ucm_raise(command->id, VB_EVENT_ESTABLISHED, 0);
	}
	error = vb_endpoint_disconnect(endpoint, NULL, 0);
	return error == VB_WRONG_STATE && endpoint->state >= VB_EP_CONNECTING ? 0 : error;
}
