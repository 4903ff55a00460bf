/* The QP changes that a native endpoint makes for the program. */
#include "verbs/qp.h"
#include "native/native.h"
#include "wire/cm.h"

struct vb_qp *vb_native_find_qp(const struct verbatim_endpoint *endpoint, uint32_t qpn)
{
	struct vb_qp *qp = vb_qp_find(endpoint->core->device, qpn);

	if (qp)
		vb_placement_claim(&qp->placement);
	return qp;
}

bool vb_native_has_qp(const struct verbatim_endpoint *endpoint)
{
	return vb_native_find_qp(endpoint, endpoint->link.offer.qpn) != NULL;
}

/* InfiniBand settles the partition and the rights later; an iWARP QP starts with what it has. */
static int initialise(struct vb_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = qp->port_device->port_num,
				    .qkey = VB_CM_UDP_QKEY };
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	int error;

	if (qp->device->ibv.transport_type == IBV_TRANSPORT_IWARP)
		attr.qp_access_flags = VB_REMOTE_RIGHTS;
	if (qp->ibv.qp_type != IBV_QPT_UD)
		return vb_qp_modify(qp, &attr, mask | IBV_QP_ACCESS_FLAGS);
	error = vb_qp_modify(qp, &attr, mask | IBV_QP_QKEY);
	attr.qp_state = IBV_QPS_RTR;
	if (!error)
		error = vb_qp_modify(qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	return error ? error : vb_qp_modify(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

int vb_native_prepare_qp(struct verbatim_endpoint *endpoint, uint32_t qpn)
{
	struct vb_qp *qp = vb_native_find_qp(endpoint, qpn);

	if (!qp)
		return VERBATIM_UNKNOWN_QP;
	if (qp->ibv.qp_type != endpoint->core->qp_type)
		return -EINVAL;
	if (qp->state == IBV_QPS_RESET)
		return initialise(qp);
	return qp->state == (qp->ibv.qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT) ? 0
											 : -EBUSY;
}

VB_EXPORT int verbatim_prepare_qp(struct verbatim_endpoint *endpoint, uint32_t qp_num)
{
	int error;

	vb_lock();
	error = vb_native_prepare_qp(endpoint, qp_num);
	vb_unlock();
	return error;
}

static int move_towards_peer(struct verbatim_endpoint *endpoint, struct vb_qp *qp,
			     enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask = 0;
	int error = vb_endpoint_qp_attr(endpoint->core, &attr, &mask);

	attr.max_dest_rd_atomic = endpoint->link.offer.responder_resources;
	attr.max_rd_atomic = endpoint->link.offer.initiator_depth;
	return error ? error : vb_qp_modify(qp, &attr, mask);
}

int vb_native_start_qp(struct verbatim_endpoint *endpoint)
{
	struct vb_qp *qp = vb_native_find_qp(endpoint, endpoint->link.offer.qpn);
	int error = 0;

	if (!qp)
		return VERBATIM_UNKNOWN_QP;
	/* A datagram QP is there already, and so is an iWARP one once the peer has replied. */
	if (qp->state == IBV_QPS_RTS)
		return 0;
	for (int state = IBV_QPS_INIT; !error && state <= IBV_QPS_RTS; state++)
		error = move_towards_peer(endpoint, qp, state);
	return error;
}

int vb_native_flush_qp(struct verbatim_endpoint *endpoint, uint32_t qpn)
{
	static const struct ibv_qp_attr error_state = { .qp_state = IBV_QPS_ERR };
	struct vb_qp *qp = vb_native_find_qp(endpoint, qpn);

	return qp ? vb_qp_modify(qp, &error_state, IBV_QP_STATE) : VERBATIM_UNKNOWN_QP;
}
