/* A port's agents, and which of them an arriving datagram is for. */
#include "mad/internal.h"
#include "observe/observe.h"

#include <errno.h>
#include <string.h>

void vb_mad_port_init(struct vb_mad_port *port, struct vb_device *device,
		      const struct vb_mad_port_ops *ops, uint16_t owner, bool has_smi)
{
	*port = (struct vb_mad_port){
		.ops = ops, .device = device, .owner = owner, .has_smi = has_smi
	};
	vb_list_init(&port->agents);
	vb_list_init(&port->finished_assemblies);
}

void vb_mad_port_fini(struct vb_mad_port *port)
{
	vb_hash_clear(&port->sends);
	vb_hash_clear(&port->assemblies);
}

static struct vb_mad_agent *agent_by_id(struct vb_mad_port *port, uint32_t id)
{
	vb_list_for_each(agent, &port->agents, struct vb_mad_agent, link)
		if (agent->id == id)
			return agent;
	return NULL;
}

static struct vb_mad_agent *agent_serving(struct vb_mad_port *port, const uint8_t *request)
{
	vb_list_for_each(agent, &port->agents, struct vb_mad_agent, link)
		if (vb_mad_agent_is_current(agent) &&
		    vb_mad_filter_matches(&agent->filter, request))
			return agent;
	return NULL;
}

static int check_registration(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	const struct vb_mad_filter *filter = &agent->filter;

	if (!vb_mad_filter_is_valid(filter))
		return -EINVAL;
	if (agent->rmpp && filter->mgmt_class && !vb_mad_class_has_rmpp(filter->mgmt_class))
		return -EINVAL;
	if (filter->qpn == VB_QPN_SMI && !port->has_smi)
		return -EPROTONOSUPPORT;
	vb_list_for_each(other, &port->agents, struct vb_mad_agent, link)
		if (vb_mad_agent_is_current(other) &&
		    vb_mad_filters_overlap(&other->filter, filter))
			return -EADDRINUSE;
	return 0;
}

/* IDs go round, so that a late response does not reach the next agent. None is 0. */
static int choose_id(struct vb_mad_port *port, struct vb_mad_agent *agent)
{
	for (uint32_t tries = 0; tries <= UINT16_MAX; tries++) {
		agent->id = (uint32_t)port->owner << 16 | ++port->last_agent;
		if (port->last_agent && !agent_by_id(port, agent->id))
			return 0;
	}
	return -ENOMEM;
}

int vb_mad_register(struct vb_mad_port *port, struct vb_mad_agent *agent)
{
	int err = check_registration(port, agent);

	if (!err)
		err = vb_loop_start();
	if (!err)
		err = choose_id(port, agent);
	if (!err && port->ops->claim)
		err = port->ops->claim(port, agent);
	if (err)
		return err;
	agent->port = port;
	vb_list_init(&agent->sends);
	vb_list_init(&agent->assemblies);
	vb_list_append(&port->agents, &agent->link);
	return 0;
}

void vb_mad_unregister(struct vb_mad_agent *agent)
{
	struct vb_mad_port *port = agent->port;
	struct vb_mad_send *send;

	if (!vb_list_linked(&agent->link))
		return;
	vb_list_remove(&agent->link);
	if (port->ops->release && vb_mad_agent_is_current(agent))
		port->ops->release(port, agent);
	vb_rmpp_drop_assemblies(agent);
	while ((send = vb_list_first(&agent->sends, struct vb_mad_send, link)))
		vb_mad_cancel(send);
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	(vb_unlikely(vb_lab.packets) ? vb_mad_lab_transmit : port->ops->transmit)(port, qpn, to,
										  mad);
}

void vb_mad_transmit(struct vb_mad_agent *agent, const struct vb_mad_addr *to, const uint8_t *data,
		     size_t len)
{
	uint8_t padded[VB_MAD_LEN];

	if (len < VB_MAD_LEN) {
		memcpy(padded, data, len);
		memset(padded + len, 0, VB_MAD_LEN - len);
		data = padded;
	}
	transmit(agent->port, agent->filter.qpn, to, data);
}

bool vb_mad_same_peer(const struct vb_mad_addr *a, const struct vb_mad_addr *b)
{
	if (a->has_grh && b->has_grh)
		return !memcmp(a->gid, b->gid, sizeof(a->gid));
	return a->lid == b->lid;
}

bool vb_mad_is_segment(const uint8_t *mad, size_t len)
{
	struct vb_mad_header header;
	struct vb_rmpp_header rmpp;

	if (len < VB_RMPP_HEADER_END)
		return false;
	vb_mad_header_decode(&header, mad);
	if (!vb_mad_class_has_rmpp(header.mgmt_class))
		return false;
	vb_rmpp_header_decode(&rmpp, mad);
	return rmpp.flags & VB_RMPP_ACTIVE;
}

void vb_mad_deliver(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	bool response = vb_mad_is_response(&mad->header);
	struct vb_mad_send *send = response ? vb_mad_answered_send(agent, mad) : NULL;

	if (send && send->timeout_ms)
		vb_mad_finish(send, 0, mad);
	else if (!response || (agent->own_rmpp && vb_mad_is_segment(mad->data, mad->len)))
		agent->receive(agent, mad);
	else
		agent->port->dropped++;
}

static void refuse(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_received *request)
{
	uint8_t refusal[VB_MAD_LEN];

	port->dropped++;
	if (vb_mad_refusal(refusal, request->data))
		transmit(port, qpn, request->from, refusal);
}

void vb_mad_port_receive(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *from,
			 const uint8_t *mad, size_t len)
{
	struct vb_mad_received received = { .from = from, .data = mad, .len = len };
	struct vb_mad_agent *agent;

	if (len == VB_MAD_LEN &&
	    (vb_likely(!vb_lab.packets) || vb_mad_lab_lets_in(port, qpn, from, mad)))
		vb_mad_header_decode(&received.header, mad);
	if (received.header.base_version != VB_MAD_BASE_VERSION ||
	    qpn != vb_mad_class_qpn(received.header.mgmt_class)) {
		port->dropped++;
		return;
	}
	if (vb_mad_is_response(&received.header))
		agent = agent_by_id(port, (uint32_t)(received.header.tid >> 32));
	else
		agent = agent_serving(port, mad);
	if (!agent)
		refuse(port, qpn, &received);
	else if (agent->rmpp && !agent->own_rmpp && vb_mad_is_segment(mad, len))
		vb_rmpp_receive(agent, &received);
	else
		vb_mad_deliver(agent, &received);
}
