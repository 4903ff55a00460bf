/* The native MAD API: handles and their agents. */
#include "native_mad/native_mad.h"

#include "base/alloc.h"
#include "cm/cm.h"

_Static_assert(sizeof(struct verbatim_mad_header) == VB_MAD_HEADER_LEN, "no padding");

struct vb_native_agent *vb_native_find_agent(struct verbatim_mad *mad, uint32_t id)
{
	vb_list_for_each(agent, &mad->agents, struct vb_native_agent, link)
		if (agent->core.id == id)
			return agent;
	return NULL;
}

VB_EXPORT int verbatim_mad_open(struct ibv_context *context, struct verbatim_mad **mad)
{
	struct vb_device *device = vb_context_of(context)->device;
	struct verbatim_mad *opened = vb_alloc(sizeof(*opened));
	struct vb_mad_port *port;
	int err;

	if (!opened)
		return -ENOMEM;
	vb_lock();
	vb_device_hold_ports(device);
	err = vb_loop_await_thread();
	if (!err)
		err = vb_cm_mad_port(device, &port);
	if (err)
		vb_device_release_ports(device);
	vb_unlock();
	if (err) {
		vb_free(opened);
		return err;
	}
	opened->device = device;
	vb_list_init(&opened->agents);
	vb_list_init(&opened->receives);
	vb_list_init(&opened->unread);
	*mad = opened;
	return 0;
}

static void take_request(struct vb_mad_agent *core, const struct vb_mad_received *request)
{
	if (vb_native_queue_mad(vb_container_of(core, struct vb_native_agent, core), request))
		core->port->dropped++;
}

static int add_agent(struct verbatim_mad *mad, const struct verbatim_mad_agent *wanted,
		     uint32_t *id)
{
	struct vb_native_agent *agent;
	struct vb_mad_port *port;
	int err = vb_cm_mad_port(vb_device_port(mad->device, wanted->port), &port);

	if (err)
		return err;
	agent = vb_alloc(sizeof(*agent));
	if (!agent)
		return -ENOMEM;
	agent->core.filter = (struct vb_mad_filter){
		.methods = { wanted->methods[0], wanted->methods[1] },
		.oui = wanted->oui,
		.qpn = wanted->qp_num,
		.mgmt_class = wanted->mgmt_class,
		.class_version = wanted->class_version,
	};
	agent->core.rmpp = wanted->flags & VERBATIM_MAD_RMPP;
	agent->core.receive = take_request;
	err = vb_mad_register(port, &agent->core);
	if (err) {
		vb_free(agent);
		return err;
	}
	agent->mad = mad;
	agent->port = &vb_device_port(mad->device, wanted->port)->port;
	vb_list_init(&agent->sends);
	vb_list_append(&mad->agents, &agent->link);
	*id = agent->core.id;
	return 0;
}

VB_EXPORT int verbatim_mad_register(struct verbatim_mad *mad,
				    const struct verbatim_mad_agent *agent, uint32_t *id)
{
	int err;

	if (agent->flags & ~VERBATIM_MAD_RMPP ||
	    !vb_all_zero(agent->reserved, VB_COUNT(agent->reserved)))
		return -EINVAL;
	vb_lock();
	vb_turn_take(&mad->registering);
	if (!vb_device_port(mad->device, agent->port) ||
	    (agent->device_guid && agent->device_guid != mad->device->attr.node_guid))
		err = -ENODEV;
	else
		err = add_agent(mad, agent, id);
	vb_turn_end(&mad->registering);
	vb_unlock();
	return err;
}

static void remove_agent(struct vb_native_agent *agent)
{
	vb_mad_unregister(&agent->core);
	vb_native_cancel_receives(agent->mad, agent);
	vb_native_drop_unread(agent);
	vb_list_remove(&agent->link);
	vb_free(agent);
}

VB_EXPORT int verbatim_mad_deregister(struct verbatim_mad *mad, uint32_t id)
{
	struct vb_native_agent *agent;
	int err = -ENOENT;

	vb_lock();
	agent = vb_native_find_agent(mad, id);
	if (agent) {
		remove_agent(agent);
		err = 0;
	}
	vb_unlock();
	return err;
}

VB_EXPORT int verbatim_mad_cancel(struct verbatim_mad *mad, uint32_t id)
{
	struct vb_native_agent *named;
	bool known;

	vb_lock();
	named = vb_native_find_agent(mad, id);
	known = named || id == VERBATIM_ANY_AGENT;
	if (known) {
		vb_list_for_each(agent, &mad->agents, struct vb_native_agent, link)
			if (!named || agent == named)
				vb_requests_cancel(&agent->sends);
		vb_native_cancel_receives(mad, named);
	}
	vb_unlock();
	return known ? 0 : -ENOENT;
}

VB_EXPORT void verbatim_mad_close(struct verbatim_mad *mad)
{
	if (!mad)
		return;
	vb_lock();
	vb_turn_take(&mad->registering);
	vb_list_for_each_safe(agent, &mad->agents, struct vb_native_agent, link)
		remove_agent(agent);
	vb_native_cancel_receives(mad, NULL);
	vb_device_release_ports(mad->device);
	vb_unlock();
	vb_free(mad);
}
