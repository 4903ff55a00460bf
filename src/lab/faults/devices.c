/* The rules that act on whole devices. */
#include "lab/faults/faults.h"
#include "verbs/transport.h"

static void restore_port(struct vb_device *device)
{
	device->lab.port_down = false;
	device->port.attr.state = device->lab.hidden_state;
	device->port.attr.phys_state = device->lab.hidden_physical_state;
}

void vb_lab_follow_port(struct vb_device *device)
{
	bool down = device->lab.in_outage || device->lacks_carrier;

	if (down == device->lab.port_down)
		return;
	vb_claim_all();
	device->lab.port_down = down;
	if (down)
		vb_lab_hide_port(&device->lab, &device->port.attr);
	else
		restore_port(device);
	vb_lab_refresh();
	if (down || device->lab.hidden_state == IBV_PORT_ACTIVE)
		vb_port_changed(device, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

static void bring_port_up(struct vb_timer *timer)
{
	struct vb_device *device = vb_container_of(timer, struct vb_device, lab.outage);

	device->lab.in_outage = false;
	vb_lab_follow_port(device);
}

static void take_port_down(struct vb_device *device, uint64_t lasting)
{
	struct vb_timer *outage = &device->lab.outage;
	uint64_t until = lasting ? vb_now() + lasting : VB_NEVER;

	if (device->lab.in_outage)
		until = vb_timer_armed(outage) ? VB_MAX(until, outage->deadline) : VB_NEVER;
	vb_timer_cancel(outage);
	outage->expired = bring_port_up;
	if (until != VB_NEVER)
		vb_timer_at(outage, until);
	device->lab.in_outage = true;
	vb_lab_follow_port(device);
}

void vb_outages_end(void)
{
	vb_lab_for_each_device(device) {
		vb_timer_cancel(&device->lab.outage);
		bring_port_up(&device->lab.outage);
	}
}

static void remove_device(struct vb_device *device)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };

	device->is_removed = true;
	vb_lab_refresh();
	vb_list_for_each(context, &device->contexts, struct vb_context, node)
		vb_event_raise(context, NULL, &event);
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
		vb_qp_enter(qp, IBV_QPS_ERR);
	if (device->removed)
		device->removed(device);
}

static void identify(struct vb_fault_target *target, struct vb_match *match)
{
	match->device = vb_container_of(target, struct vb_device, lab.target);
}

static void inject(struct vb_fault_target *target, const struct vb_rule *rule)
{
	struct vb_device *device = vb_container_of(target, struct vb_device, lab.target);

	if (rule->action == VB_ACTION_PORT_DOWN)
		take_port_down(device, rule->lasting);
	else if (!device->is_removed)
		remove_device(device);
}

void vb_faults_use_device(struct vb_device *device)
{
	static const struct vb_fault_target_type type = {
		VB_BIT(VB_ACTION_PORT_DOWN) | VB_BIT(VB_ACTION_DEVICE_REMOVAL), identify, inject
	};

	vb_fault_target_add(&device->lab.target, &type);
}

/* The child has no timer to end its parent's outage. */
void vb_outages_forget(void)
{
	vb_lab_for_each_device(device) {
		device->lab.in_outage = false;
		if (device->lab.port_down && !device->lacks_carrier)
			restore_port(device);
	}
}
