/* The rules that act on whole devices, and what is left to do when the process exits. */
#include "adapter/adapter.h"
#include "base/log.h"
#include "lab/capture_file.h"
#include "lab/packets.h"
#include "process/lab.h"

#define DELAY_PATIENCE (10 * VB_SECOND)

static atomic_bool has_devices;

static void restore_port(struct vb_device *device)
{
	device->lab.port_down = false;
	device->port.attr.state = device->lab.hidden_state;
	device->port.attr.phys_state = device->lab.hidden_physical_state;
}

static void bring_port_up(struct vb_timer *timer)
{
	struct vb_device *device = vb_container_of(timer, struct vb_device, lab.outage);

	if (!device->lab.port_down)
		return;
	restore_port(device);
	vb_lab_refresh();
	if (device->lab.hidden_state == IBV_PORT_ACTIVE)
		vb_port_changed(device, IBV_EVENT_PORT_ACTIVE);
}

static void take_port_down(struct vb_device *device, uint64_t lasting)
{
	struct vb_timer *outage = &device->lab.outage;
	uint64_t until = lasting ? vb_now() + lasting : VB_NEVER;

	if (device->lab.port_down)
		until = vb_timer_armed(outage) ? VB_MAX(until, outage->deadline) : VB_NEVER;
	vb_timer_cancel(outage);
	outage->expired = bring_port_up;
	if (until != VB_NEVER)
		vb_timer_at(outage, until);
	if (device->lab.port_down)
		return;
	device->lab.port_down = true;
	vb_lab_refresh();
	vb_lab_hide_port(&device->lab, &device->port.attr);
	vb_port_changed(device, IBV_EVENT_PORT_ERR);
}

void vb_lab_end_outages(void)
{
	vb_lab_for_each_device(device) {
		vb_timer_cancel(&device->lab.outage);
		bring_port_up(&device->lab.outage);
	}
}

static void remove_device(struct vb_device *device)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };

	device->lab.removed = device->is_removed = true;
	vb_lab_refresh();
	vb_list_for_each(context, &device->contexts, struct vb_context, node)
		vb_event_raise(context, NULL, &event);
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
		vb_qp_enter(qp, IBV_QPS_ERR);
	if (device->removed)
		device->removed(device);
}

static void identify(struct vb_subject *subject, struct vb_party *party)
{
	party->device = vb_container_of(subject, struct vb_device_lab, subject);
}

static void strike(struct vb_subject *subject, const struct vb_rule *rule)
{
	struct vb_device *device = vb_container_of(subject, struct vb_device, lab.subject);

	if (rule->action == VB_ACTION_PORT_DOWN)
		take_port_down(device, rule->lasting);
	else if (!device->lab.removed)
		remove_device(device);
}

void vb_lab_use_device(struct vb_device *device)
{
	static const struct vb_subject_type type = {
		VB_BIT(VB_ACTION_PORT_DOWN) | VB_BIT(VB_ACTION_DEVICE_REMOVAL), identify, strike
	};

	vb_subject_add(&device->lab.subject, &type);
}

static void follow_packets(void)
{
	vb_lab_for_each_device(device)
		if (!vb_device_is_iwarp(device))
			vb_adapter_use_packets_only(vb_adapter_of(device), vb_lab.packets);
}

int vb_lab_prepare(void)
{
	struct vb_text complaint = { 0 };

	if (vb_limits_apply(NULL, &complaint))
		return vb_lab_start();
	vb_warn("%s", complaint.chars);
	return -EINVAL;
}

/* The child has no timer to end its parent's outage. */
static void after_fork(struct vb_fork_hook *hook)
{
	vb_lab_for_each_device(device)
		if (device->lab.port_down)
			restore_port(device);
}

static void closing(struct vb_device *device)
{
	vb_lab_send_delayed_packets(&device->lab);
	vb_work_run(true);
	vb_lab_for_each_device(other)
		if (other->users)
			return;
	vb_lab_stop_serving();
	vb_capture_file_close();
}

void vb_lab_attach(struct vb_device *device)
{
	static struct vb_fork_hook fork_hook = { after_fork };

	has_devices = true;
	vb_list_append(&vb_lab.devices, &device->lab.node);
	device->lab.name = device->ibv.name;
	device->lab.infiniband = device->port.attr.link_layer == IBV_LINK_LAYER_INFINIBAND;
	device->closing = closing;
	vb_limits_apply(device, &(struct vb_text){ 0 });
	vb_lab.packets_changed = follow_packets;
	if (vb_lab.packets)
		follow_packets();
	vb_fork_hook_add(&fork_hook);
}

__attribute__((destructor)) static void finish(void)
{
	static struct vb_condition never;

	if (!has_devices || vb_clock_is_virtual() || !vb_lock_for_exit())
		return;
	vb_lab_for_each_device(device)
		if (vb_lab.check)
			vb_check_what_is_left(device);
	vb_work_run(true);
	for (uint64_t end = vb_now() + DELAY_PATIENCE; vb_lab_delayed_packets && vb_now() < end;)
		vb_wait(&never, vb_now() + VB_MILLISECOND);
	vb_faults_report();
	vb_unlock();
}
