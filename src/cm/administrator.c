/* Questions to the subnet administrator that are answered with one record. */
#include "cm/conn.h"

#include "base/bytes.h"
#include "wire/smp.h"

#define TRIES 4

uint8_t *vb_sa_request(uint8_t mad[VB_MAD_LEN], uint8_t method, uint16_t attribute,
		       uint64_t components)
{
	const struct vb_mad_header header = { .base_version = VB_MAD_BASE_VERSION,
					      .mgmt_class = VB_MAD_CLASS_SA,
					      .class_version = VB_SA_CLASS_VERSION,
					      .method = method,
					      .attribute = attribute };

	memset(mad, 0, VB_MAD_LEN);
	vb_mad_header_encode(&header, mad);
	vb_sa_header_encode(&(struct vb_sa_header){ .components = components }, mad);
	return mad + VB_SA_HEADER_END;
}

struct vb_mad_addr vb_sa_address(const struct vb_cm *cm)
{
	const struct ibv_port_attr *port = &vb_cm_port(cm)->attr;

	/* Only in the default partition is the administrator sure to be a member. */
	return (struct vb_mad_addr){ .qpn = VB_QPN_GSI,
				     .qkey = VB_QKEY_GSI,
				     .lid = port->sm_lid,
				     .pkey_index = vb_cm_pkey_index(cm, VB_PKEY_DEFAULT),
				     .sl = port->sm_sl };
}

static void done(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	struct vb_sa_query *query = vb_container_of(send, struct vb_sa_query, send);

	if (!status &&
	    (response->header.status || response->header.attribute != send->header.attribute))
		status = -ENOENT;
	query->answered(query, status, status ? NULL : response->data + VB_SA_HEADER_END);
}

int vb_sa_ask(struct vb_cm *cm, struct vb_sa_query *query, uint64_t timeout)
{
	const struct ibv_port_attr *port = &vb_cm_port(cm)->attr;
	uint64_t each_try_ms = timeout / TRIES / VB_MILLISECOND;

	if (port->state != IBV_PORT_ACTIVE || !port->sm_lid)
		return -ENETDOWN;
	vb_put_be64(query->mad + VB_MAD_TID_OFFSET, ++cm->last_query);
	query->send = (struct vb_mad_send){
		.to = vb_sa_address(cm),
		.data = query->mad,
		.len = sizeof(query->mad),
		.timeout_ms = (uint32_t)VB_MIN(each_try_ms + 1, UINT32_MAX),
		.retries = TRIES - 1,
		.done = done,
	};
	return vb_mad_send(&cm->sa_agent, &query->send);
}
