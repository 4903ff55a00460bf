/* The disconnect rule. */
#include <string.h>

#include "endpoint/endpoint.h"
#include "lab/faults/faults.h"
#include "verbs/transport.h"

static struct vb_endpoint *endpoint_of(struct vb_fault_target *target)
{
	return vb_container_of(target, struct vb_endpoint, fault_target);
}

void vb_endpoint_identify(const struct vb_endpoint *endpoint, struct vb_match *match)
{
	const struct vb_qp *qp =
		endpoint->device ? vb_qp_find(endpoint->device, endpoint->own_qpn) : NULL;
	const struct vb_conn *conn = endpoint->conn;

	*match = (struct vb_match){ endpoint->device, endpoint->own_qpn, qp ? qp->lab.nth : 0 };
	match->port = endpoint->device ? endpoint->device->port_num : 0;
	if (!conn)
		return;
	match->peer_lid = conn->path.dlid;
	if (conn->remote.any.sa_family)
		vb_address_to_gid(&conn->remote, match->peer_gid);
	else
		memcpy(match->peer_gid, conn->path.dgid.raw, VB_GID_LEN);
}

static void identify(struct vb_fault_target *target, struct vb_match *match)
{
	vb_endpoint_identify(endpoint_of(target), match);
}

/*
 * Each side is to think that the other left, so ours does not wait for the peer's answer. A DREQ
 * alone stops no traffic: whoever leaves also takes its QP to Error, as closing a stream does.
 */
static void disconnect(struct vb_fault_target *target, const struct vb_rule *rule)
{
	struct vb_endpoint *endpoint = endpoint_of(target);
	struct vb_qp *qp = vb_qp_find(endpoint->device, endpoint->own_qpn);

	if (vb_endpoint_disconnect(endpoint, NULL, 0) || vb_endpoint_is_iwarp(endpoint))
		return;
	if (qp)
		vb_qp_enter(qp, IBV_QPS_ERR);
	endpoint->conn->handler(endpoint->conn, &(struct vb_conn_event){ .type = VB_CONN_CLOSED });
}

void vb_faults_endpoint_changed(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	static const struct vb_fault_target_type type = { VB_BIT(VB_ACTION_DISCONNECT), identify,
							  disconnect };

	if (endpoint->state == VB_EP_CONNECTED && !vb_endpoint_is_datagram(endpoint))
		vb_fault_target_add(&endpoint->fault_target, &type);
	else
		vb_fault_target_remove(&endpoint->fault_target);
}
