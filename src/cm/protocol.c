#include "cm/protocol.h"

#include <string.h>

uint32_t vb_cm_addressee(const uint8_t mad[VB_MAD_LEN])
{
	struct vb_mad_header header;
	struct vb_cm_message message;

	vb_mad_header_decode(&header, mad);
	if (vb_mad_is_response(&header))
		return vb_mad_tid_owner(header.tid);
	return vb_cm_decode(&message, mad) ? 0 : vb_cm_owner_of(message.remote_id);
}

struct vb_mad_addr vb_cm_sender_of(const struct vb_mad_addr *to)
{
	struct vb_mad_addr from = { .qpn = VB_QPN_GSI,
				    .qkey = VB_QKEY_GSI,
				    .flow_label = to->flow_label,
				    .has_grh = true,
				    .hop_limit = to->hop_limit,
				    .traffic_class = to->traffic_class };

	memcpy(from.gid, to->local_gid, sizeof(from.gid));
	memcpy(from.local_gid, to->gid, sizeof(from.local_gid));
	return from;
}
