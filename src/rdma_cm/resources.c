/* The IDs, as RDMA netlink lists them. */
#include "lab/control/resources.h"
#include "rdma_cm/rdma_cm.h"

/* The kernel's enum rdma_cm_state. */
enum {
	IDLE,
	ADDR_RESOLVED = 2,
	ROUTE_QUERY,
	ROUTE_RESOLVED,
	CONNECT,
	DISCONNECT,
	ADDR_BOUND,
	LISTEN,
};

static const uint8_t kernel_states[VB_EP_STATE_COUNT] = {
	[VB_EP_IDLE] = IDLE,
	[VB_EP_BOUND] = ADDR_BOUND,
	[VB_EP_LISTENING] = LISTEN,
	[VB_EP_ADDRESSED] = ADDR_RESOLVED,
	[VB_EP_RESOLVING] = ROUTE_QUERY,
	[VB_EP_RESOLVED] = ROUTE_RESOLVED,
	[VB_EP_CONNECTING] = CONNECT,
	[VB_EP_REPLIED] = CONNECT,
	[VB_EP_REQUESTED] = CONNECT,
	[VB_EP_ACCEPTING] = CONNECT,
	[VB_EP_CONNECTED] = CONNECT,
	[VB_EP_PEER_CLOSING] = DISCONNECT,
	[VB_EP_DISCONNECTING] = CONNECT,
	[VB_EP_CLOSED] = DISCONNECT,
	[VB_EP_FAILED] = CONNECT,
};

/* A wildcard shows on each device, as the kernel's listeners do. */
void vb_ucm_list_ids(struct vb_resource_list *list)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&vb_process.cm.ids, node));) {
		const struct vb_endpoint *endpoint =
			vb_container_of(node, struct vb_ucm_id, by_handle)->endpoint;

		if (endpoint->generation != vb_fork_generation)
			continue;
		for (const struct vb_conn *conn = endpoint->conn; conn; conn = conn->next)
			vb_resource_add(
				list, conn->connector->device,
				&(struct vb_resource){
					.kind = VB_RESOURCE_CM_ID,
					.id = (uint32_t)node->key,
					.cm_id = { kernel_states[endpoint->state], endpoint->space,
						   endpoint->qp_type, endpoint->own_qpn,
						   conn->local, conn->remote } });
	}
}
