/* Carries management datagrams from port to port, by LID or by directed route. */
#include "base/alloc.h"
#include "base/bytes.h"
#include "subnet/agent.h"
#include "subnet/forward.h"
#include "subnet/manager.h"

#define MAD_PACKET_LEN (8 + 12 + 8 + VB_MAD_LEN + 4) /* LRH, BTH, DETH, MAD, ICRC */
#define MAX_QUEUED 65536

struct packet {
	struct vb_list link;
	struct vb_subnet_port *source;
	uint32_t qpn;
	struct vb_mad_addr to;
	uint8_t mad[VB_MAD_LEN];
};

void vb_subnet_send(struct vb_subnet_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		    const uint8_t mad[VB_MAD_LEN])
{
	struct vb_subnet *subnet = port->node->subnet;
	struct packet *packet =
		subnet->packet_count < MAX_QUEUED ? vb_alloc(sizeof(*packet)) : NULL;

	if (!packet)
		return;
	packet->source = port;
	packet->qpn = qpn;
	packet->to = *to;
	memcpy(packet->mad, mad, VB_MAD_LEN);
	vb_list_append(&subnet->packets, &packet->link);
	subnet->packet_count++;
	vb_work_defer(&subnet->work);
}

/* Moves a datagram from where it is to a LID. Returns false if it is lost, as the others do. */
static bool go_to_lid(struct vb_arrival *at, uint16_t dlid, uint8_t path_bits, int pkey)
{
	struct vb_subnet_port *source = at->port;
	struct vb_trail trail;

	at->port = vb_trail_follow(&trail, source, dlid, pkey);
	vb_trail_count(&trail, 1, MAD_PACKET_LEN);
	if (!at->port)
		return false;
	at->entry = trail.last;
	at->from.lid = vb_port_lid(source) | (path_bits & (vb_port_lid_count(source) - 1));
	at->from.path_bits = dlid & (vb_port_lid_count(at->port) - 1);
	return true;
}

static bool go_out_of(struct vb_arrival *at, uint8_t number, bool first_hop)
{
	struct vb_subnet_node *node = at->port->node;

	if (number == 0 || number > node->port_count || !vb_port_is_up(&node->ports[number]))
		return false;
	if (!node->is_switch && (!first_hop || number != at->port->number))
		return false;
	vb_hop_count(&node->ports[number], false, 1, MAD_PACKET_LEN);
	at->entry = node->ports[number].peer;
	at->port = vb_end_port(at->entry);
	at->from.lid = VB_LID_PERMISSIVE;
	return true;
}

/* A directed route may have a part at each end that is routed by LID. */
static bool go_directed(struct vb_arrival *at, uint16_t dlid)
{
	uint8_t *smp = at->mad;
	bool returning = vb_field_get(smp, VB_SMP_RETURNING);
	unsigned hops = vb_field_get(smp, VB_SMP_HOP_COUNT);
	uint16_t start = vb_field_get(smp, returning ? VB_SMP_DR_DLID : VB_SMP_DR_SLID);
	uint16_t finish = vb_field_get(smp, returning ? VB_SMP_DR_SLID : VB_SMP_DR_DLID);

	if (hops > VB_SMP_MAX_HOPS)
		return false;
	at->from.lid = VB_LID_PERMISSIVE;
	if (start != VB_LID_PERMISSIVE && dlid != VB_LID_PERMISSIVE &&
	    !go_to_lid(at, dlid, 0, VB_UNPARTITIONED))
		return false;
	const struct vb_subnet_port *first = at->port;

	for (unsigned i = 1; i <= hops; i++) {
		uint8_t exit = returning ? smp[VB_SMP_RETURN_PATH + hops + 1 - i]
					 : smp[VB_SMP_INITIAL_PATH + i];

		if (!go_out_of(at, exit, i == 1))
			return false;
		if (!returning)
			smp[VB_SMP_RETURN_PATH + i] = at->entry->number;
	}
	vb_field_set(smp, VB_SMP_HOP_POINTER, returning ? 0 : hops + 1);
	if (finish == VB_LID_PERMISSIVE)
		return true;
	if (at->port != first && !at->port->node->is_switch && finish != vb_port_lid(at->port))
		return false;
	return go_to_lid(at, finish, 0, VB_UNPARTITIONED);
}

static bool go_to_general_services(struct vb_arrival *at, const struct vb_mad_addr *to)
{
	const struct vb_subnet_port *source = at->port;

	if (to->pkey_index >= VB_SUBNET_PKEYS || to->qpn != VB_QPN_GSI)
		return false;
	uint16_t pkey = vb_be16(source->pkeys + (size_t)2 * to->pkey_index);

	if (!go_to_lid(at, to->lid, to->path_bits, pkey))
		return false;
	at->from.pkey_index = (uint16_t)vb_port_match_pkey(at->port, pkey);
	at->from.qkey = VB_QKEY_GSI;
	if (to->has_grh) {
		at->from.has_grh = true;
		at->from.flow_label = to->flow_label;
		at->from.hop_limit = to->hop_limit;
		at->from.traffic_class = to->traffic_class;
		vb_port_gid(source, at->from.gid);
		vb_port_gid(at->port, at->from.local_gid);
	}
	return true;
}

static bool travel(struct vb_arrival *at, struct packet *packet)
{
	const struct vb_mad_addr *to = &packet->to;

	*at = (struct vb_arrival){
		.entry = packet->source,
		.port = packet->source,
		.from = { .qpn = packet->qpn, .sl = to->sl },
		.mad = packet->mad,
	};
	vb_mad_header_decode(&at->header, packet->mad);
	if (packet->qpn != vb_mad_class_qpn(at->header.mgmt_class))
		return false;
	if (at->header.mgmt_class == VB_MAD_CLASS_SM_DIRECTED)
		return go_directed(at, to->lid);
	if (at->header.mgmt_class == VB_MAD_CLASS_SM)
		return go_to_lid(at, to->lid, to->path_bits, VB_UNPARTITIONED);
	return go_to_general_services(at, to);
}

static int serve(struct vb_arrival *at)
{
	if (at->from.qpn == VB_QPN_SMI)
		return vb_agent_serve_smp(at);
	if (at->header.mgmt_class == VB_MAD_CLASS_PERFORMANCE)
		return vb_agent_serve_performance(at);
	/* With no switch, the administrator shares a port with those who await its answers. */
	if (at->header.mgmt_class == VB_MAD_CLASS_SA && at->port->manager == at->port &&
	    !vb_mad_is_response(&at->header)) {
		vb_admin_receive(at->port->node->subnet->manager, &at->from, at->mad);
		return VB_AGENT_SILENT;
	}
	return VB_AGENT_NOT_MINE;
}

/* Turns the packet into the response to itself. */
static void turn_around(struct packet *packet, struct vb_arrival *at, int status)
{
	at->header.method = vb_mad_response_method(at->header.method);
	at->header.status = (uint16_t)status;
	if (at->header.mgmt_class == VB_MAD_CLASS_SM_DIRECTED)
		at->header.status |= VB_MAD_STATUS_RETURNING;
	vb_mad_header_encode(&at->header, packet->mad);
	packet->source = at->port;
	packet->to = at->from;
}

static void carry(struct vb_subnet *subnet, struct packet *packet)
{
	struct vb_subnet_port *retrain = NULL;
	struct vb_arrival at;

	/* A request, then its response, which nobody answers. */
	while (travel(&at, packet)) {
		int status = serve(&at);

		if (status == VB_AGENT_NOT_MINE && at.port->node->topo->type == VB_NODE_ADAPTER) {
			vb_subnet_announce(subnet);
			subnet->ops->deliver(subnet->owner, at.port->topo->guid, packet->qpn,
					     &at.from, packet->mad);
			break;
		}
		if (status == VB_AGENT_NOT_MINE &&
		    (at.header.method == VB_MAD_GET || at.header.method == VB_MAD_SET))
			status = VB_MAD_STATUS_BAD_ATTRIBUTE;
		if (status < 0)
			break;
		retrain = at.retrain;
		turn_around(packet, &at, status);
	}
	if (retrain)
		vb_link_retrain(retrain);
}

void vb_packets_carry(struct vb_subnet *subnet)
{
	for (struct vb_list *link; (link = vb_list_pop(&subnet->packets));) {
		struct packet *packet = vb_container_of(link, struct packet, link);

		subnet->packet_count--;
		carry(subnet, packet);
		vb_free(packet);
	}
}

void vb_packets_discard(struct vb_subnet *subnet)
{
	for (struct vb_list *link; (link = vb_list_pop(&subnet->packets));)
		vb_free(vb_container_of(link, struct packet, link));
}
