/* Shows a port's datagrams to the lab, as the packets that they would be on a cable. */
#include <string.h>

#include "mad/internal.h"
#include "observe/observe.h"
#include "verbs/device.h"
#include "wire/cm.h"
#include "wire/smp.h"
#include "wire/transport.h"

#define MAD_AT (VB_BTH_LEN + VB_DETH_LEN)

struct destination {
	struct vb_mad_port *port;
	uint32_t qpn;
	struct vb_mad_addr to;
};

_Static_assert(sizeof(struct destination) <= sizeof(((struct vb_observed_packet *)0)->route),
	       "it must fit");

static enum vb_packet_kind kind_of(const uint8_t *mad)
{
	struct vb_mad_header header;

	vb_mad_header_decode(&header, mad);
	if (header.mgmt_class != VB_MAD_CLASS_CM || header.attribute < VB_CM_REQ ||
	    header.attribute > VB_CM_SIDR_REP)
		return VB_PACKET_MAD;
	return VB_PACKET_REQ + (header.attribute - VB_CM_REQ);
}

static void wrap(struct vb_observed_packet *packet, struct vb_device *device, uint32_t qpn,
		 const struct vb_mad_addr *peer, const uint8_t *mad, bool outgoing)
{
	static const uint8_t unset[VB_GID_LEN];
	bool is_partitioned = qpn == VB_QPN_GSI && peer->pkey_index < VB_MAX_PKEYS;
	const struct vb_ib_headers headers = {
		.opcode = VB_IB_UD | VB_OP_SEND_ONLY,
		.pkey = is_partitioned ? device->port.pkeys[peer->pkey_index] : VB_PKEY_DEFAULT,
		.dest_qpn = outgoing ? peer->qpn : qpn,
		.qkey = qpn == VB_QPN_GSI ? VB_QKEY_GSI : 0,
		.source_qpn = outgoing ? qpn : peer->qpn
	};
	bool has_own_gid = memcmp(peer->local_gid, unset, VB_GID_LEN) != 0;
	struct vb_ib_path *path = &packet->path;

	packet->device = device;
	*path = (struct vb_ib_path){ .flow_label = peer->flow_label,
				     .slid = outgoing ? device->port.attr.lid : peer->lid,
				     .dlid = outgoing ? peer->lid : device->port.attr.lid,
				     .sl = peer->sl,
				     .traffic_class = peer->traffic_class,
				     .hop_limit = peer->hop_limit,
				     .global = peer->has_grh };
	memcpy(outgoing ? path->dgid : path->sgid, peer->gid, VB_GID_LEN);
	memcpy(outgoing ? path->sgid : path->dgid,
	       has_own_gid ? peer->local_gid : device->port.gids[0].gid.raw, VB_GID_LEN);
	vb_ib_headers_encode(packet->data, &headers);
	memcpy(packet->data + MAD_AT, mad, VB_MAD_LEN);
	packet->len = MAD_AT + VB_MAD_LEN;
}

static bool send_wrapped(const struct vb_observed_packet *packet)
{
	struct destination destination;

	memcpy(&destination, packet->route, sizeof(destination));
	destination.port->ops->transmit(destination.port, destination.qpn, &destination.to,
					packet->data + MAD_AT);
	return true;
}

void vb_mad_lab_transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
			 const uint8_t mad[VB_MAD_LEN])
{
	const struct destination destination = { port, qpn, *to };
	uint8_t data[MAD_AT + VB_MAD_LEN];
	struct vb_observed_packet packet = {
		.kind = kind_of(mad), .data = data, .version_at = MAD_AT, .resend = send_wrapped
	};

	wrap(&packet, port->device, qpn, to, mad, true);
	memcpy(packet.route, &destination, sizeof(destination));
	if (vb_observers.packet_leaves(&packet))
		send_wrapped(&packet);
}

bool vb_mad_lab_lets_in(const struct vb_mad_port *port, uint32_t qpn,
			const struct vb_mad_addr *from, const uint8_t mad[VB_MAD_LEN])
{
	uint8_t data[MAD_AT + VB_MAD_LEN];
	struct vb_observed_packet packet = { .data = data };

	wrap(&packet, port->device, qpn, from, mad, false);
	return vb_observers.packet_arrives(&packet);
}
