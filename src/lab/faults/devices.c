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
	bool down = device->lab.in_outage || device->lab.is_cut || device->lacks_carrier;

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

static void set_presence(struct vb_device *device, enum vb_device_news news)
{
	vb_device_for_each_port(port, device)
		port->is_removed = news == VB_DEVICE_REMOVED;
	vb_lab_refresh();
}

static void tell_of(struct vb_device *device, enum vb_device_news news)
{
	vb_device_for_each_port(port, device)
		if (port->tell)
			port->tell(port, news, 0);
}

static void plug_in(struct vb_timer *timer)
{
	struct vb_device *device = vb_container_of(timer, struct vb_device, lab.absence);

	if (vb_device_list_anew(device)) {
		vb_timer_after(timer, VB_SECOND);
		return;
	}
	set_presence(device, VB_DEVICE_RETURNED);
	tell_of(device, VB_DEVICE_RETURNED);
}

void vb_outages_end(void)
{
	vb_lab_for_each_device(device) {
		vb_timer_cancel(&device->lab.outage);
		bring_port_up(&device->lab.outage);
		if (!vb_timer_armed(&device->lab.absence))
			continue;
		vb_timer_cancel(&device->lab.absence);
		plug_in(&device->lab.absence);
	}
}

void vb_absences_review(void)
{
	vb_lab_for_each_device(device) {
		if (!vb_timer_armed(&device->lab.absence) ||
		    vb_now() < device->lab.absence.deadline)
			continue;
		vb_timer_cancel(&device->lab.absence);
		plug_in(&device->lab.absence);
	}
}

static void remove_device(struct vb_device *device, uint64_t lasting)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };

	set_presence(device, VB_DEVICE_REMOVED);
	vb_list_for_each(context, &device->contexts, struct vb_context, node) {
		if (!context->is_removed)
			vb_event_raise(context, NULL, &event);
		context->is_removed = true;
	}
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
		vb_qp_enter(qp, IBV_QPS_ERR);
	tell_of(device, VB_DEVICE_REMOVED);
	device->lab.absence.expired = plug_in;
	if (lasting)
		vb_timer_after(&device->lab.absence, lasting);
}

static void identify(struct vb_fault_target *target, struct vb_match *match)
{
	match->device = vb_container_of(target, struct vb_device, lab.target);
	match->port = match->device->port_num;
}

static void inject(struct vb_fault_target *target, const struct vb_rule *rule)
{
	struct vb_device *device = vb_container_of(target, struct vb_device, lab.target);

	if (rule->action == VB_ACTION_PORT_DOWN)
		take_port_down(device, rule->lasting);
	else if (!device->is_removed)
		remove_device(device, rule->lasting);
}

void vb_faults_use_device(struct vb_device *device)
{
	static const struct vb_fault_target_type type = {
		VB_BIT(VB_ACTION_PORT_DOWN) | VB_BIT(VB_ACTION_DEVICE_REMOVAL), identify, inject
	};

	static const struct vb_fault_target_type port_type = { VB_BIT(VB_ACTION_PORT_DOWN),
							       identify, inject };

	vb_device_for_each_port(port, device)
		vb_fault_target_add(&port->lab.target,
				    vb_device_is_head(port) ? &type : &port_type);
}

/* The child has no timer to end its parent's outage. */
void vb_outages_forget(void)
{
	vb_lab_for_each_device(device) {
		device->lab.in_outage = false;
		if (device->lab.port_down && !device->lab.is_cut && !device->lacks_carrier)
			restore_port(device);
	}
}
