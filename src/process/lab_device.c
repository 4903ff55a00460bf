/* The rules that act on the whole device, and what is left to do when the process exits. */
#include "adapter/adapter.h"
#include "base/log.h"
#include "lab/capture_file.h"
#include "lab/packets.h"
#include "process/lab.h"

#define DELAY_PATIENCE (10 * VB_SECOND)

static struct vb_device *_Atomic the_device;

static void restore_port(struct vb_device *device)
{
	vb_lab.port_down = false;
	device->port.attr.state = vb_lab.hidden_state;
	device->port.attr.phys_state = vb_lab.hidden_physical_state;
}

static void bring_port_up(struct vb_timer *timer)
{
	struct vb_device *device = the_device;

	if (!vb_lab.port_down)
		return;
	restore_port(device);
	vb_lab_refresh();
	if (vb_lab.hidden_state == IBV_PORT_ACTIVE)
		vb_port_changed(device, IBV_EVENT_PORT_ACTIVE);
}

static struct vb_timer outage = { .expired = bring_port_up };

static void take_port_down(struct vb_device *device, uint64_t lasting)
{
	uint64_t until = lasting ? vb_now() + lasting : VB_NEVER;

	if (vb_lab.port_down)
		until = vb_timer_armed(&outage) ? VB_MAX(until, outage.deadline) : VB_NEVER;
	vb_timer_cancel(&outage);
	if (until != VB_NEVER)
		vb_timer_at(&outage, until);
	if (vb_lab.port_down)
		return;
	vb_lab.port_down = true;
	vb_lab_refresh();
	vb_lab_hide_port(&device->port.attr);
	vb_port_changed(device, IBV_EVENT_PORT_ERR);
}

void vb_lab_end_outage(void)
{
	vb_timer_cancel(&outage);
	bring_port_up(&outage);
}

static void remove_device(struct vb_device *device)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };

	vb_lab.removed = device->is_removed = true;
	vb_lab_refresh();
	vb_list_for_each(context, &device->contexts, struct vb_context, node)
		vb_event_raise(context, NULL, &event);
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));)
		vb_qp_enter(qp, IBV_QPS_ERR);
	if (device->removed)
		device->removed(device);
}

static void strike(struct vb_subject *subject, const struct vb_rule *rule)
{
	if (rule->action == VB_ACTION_PORT_DOWN)
		take_port_down(the_device, rule->lasting);
	else if (!vb_lab.removed)
		remove_device(the_device);
}

static const struct vb_subject_type device_type = {
	VB_BIT(VB_ACTION_PORT_DOWN) | VB_BIT(VB_ACTION_DEVICE_REMOVAL), .strike = strike
};
static struct vb_subject device_subject;

void vb_lab_use_device(void)
{
	vb_subject_add(&device_subject, &device_type);
}

static void follow_packets(void)
{
	if (!vb_device_is_iwarp(the_device))
		vb_adapter_use_packets_only(vb_adapter_of(the_device), vb_lab.packets);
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
	if (vb_lab.port_down)
		restore_port(the_device);
}

static void closing(struct vb_device *device)
{
	vb_lab_send_delayed_packets();
	vb_work_run(true);
	vb_lab_stop_serving();
	vb_capture_file_close();
}

void vb_lab_attach(struct vb_device *device)
{
	static struct vb_fork_hook fork_hook = { after_fork };

	the_device = device;
	device->closing = closing;
	vb_limits_apply(device, &(struct vb_text){ 0 });
	vb_lab.lid = &device->port.attr.lid;
	vb_lab.gid = device->port.gids[0].gid.raw;
	vb_lab.pkeys = device->port.pkeys;
	vb_lab.packets_changed = follow_packets;
	if (vb_lab.packets)
		follow_packets();
	vb_fork_hook_add(&fork_hook);
}

__attribute__((destructor)) static void finish(void)
{
	static struct vb_condition never;
	struct vb_device *device = the_device;

	if (!device || vb_clock_is_virtual() || !vb_lock_for_exit())
		return;
	if (vb_lab.check)
		vb_check_what_is_left(device);
	vb_work_run(true);
	for (uint64_t end = vb_now() + DELAY_PATIENCE; vb_lab_delayed_packets && vb_now() < end;)
		vb_wait(&never, vb_now() + VB_MILLISECOND);
	vb_faults_report();
	vb_unlock();
}
