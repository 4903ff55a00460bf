#include "lab/lab.h"

#include <signal.h>
#include <stdio.h>

#include "adapter/adapter.h"
#include "base/cluster.h"
#include "base/log.h"
#include "base/settings.h"
#include "lab/capture/capture.h"
#include "lab/chaos/chaos.h"
#include "lab/check/check.h"
#include "lab/check/finding.h"
#include "lab/control/ledger.h"
#include "lab/control/server.h"
#include "lab/explain/explain.h"
#include "lab/faults/faults.h"

#define DELAY_PATIENCE (10 * VB_SECOND)

struct vb_lab_process vb_lab_process = { .devices = VB_LIST_INIT(vb_lab_process.devices),
					 .holders = VB_LIST_INIT(vb_lab_process.holders) };

static void set_direct_copies(struct vb_device *device)
{
	if (!vb_device_is_iwarp(device))
		vb_adapter_use_packets_only(vb_adapter_of(device), vb_lab_process.packets_only);
}

void vb_lab_refresh(void)
{
	const struct vb_run *run = vb_lab_process.run;
	bool removed = false, packets_only;

	vb_claim_all();
	vb_lab.lossy = vb_faults_disturb_qps() || vb_lab_process.cut_off;
	vb_lab_for_each_device(device) {
		vb_lab.lossy |= device->lab.port_down;
		removed |= device->is_removed;
	}
	vb_lab.packets = vb_lab.lossy || vb_faults.actions & VB_PACKET_ACTIONS ||
			 (run && run->exploring) || vb_capture_is_on() || vb_chaos.loses_packets;
	vb_lab.verbs = vb_lab.packets || vb_faults.actions || run || vb_lab.explain ||
		       vb_lab.check || vb_lab.chaos || removed;
	vb_lab_for_each_device(device)
		if (vb_lab.verbs)
			vb_shards_evacuate(device);
	/* A direct copy is no packet, and the process whose memory it reaches does not see it. */
	packets_only = vb_lab.lossy || vb_lab.check || vb_lab.chaos || vb_capture_is_on();
	if (packets_only == vb_lab_process.packets_only)
		return;
	vb_lab_process.packets_only = packets_only;
	vb_lab_for_each_device(device)
		set_direct_copies(device);
}

void vb_lab_follow_cluster(void)
{
	uint64_t cut_off = vb_cluster_cut_off();

	vb_lab_for_each_device(device) {
		device->lab.is_cut = vb_cluster_cuts_port(device->ibv.name, device->port_num);
		vb_lab_follow_port(device);
	}
	if (cut_off == vb_lab_process.cut_off)
		return;
	vb_lab_process.cut_off = cut_off;
	vb_lab_refresh();
}

uint32_t vb_lab_process_number(void)
{
	struct vb_lab_process *self = &vb_lab_process;

	if (!self->number || self->generation != vb_fork_generation) {
		self->number = self->run ? atomic_fetch_add(&self->run->processes, 1) + 1 : 1;
		self->generation = vb_fork_generation;
	}
	return self->number;
}

struct vb_profile *vb_lab_profile(void)
{
	struct vb_profile *profile;

	if (!vb_lab_process.run || !vb_lab_process.run->exploring ||
	    vb_lab_process_number() > VB_RUN_PROCESSES)
		return NULL;
	profile = &vb_lab_process.run->profiles[vb_lab_process_number() - 1];
	if (!*profile->program)
		snprintf(profile->program, sizeof(profile->program), "%s",
			 program_invocation_short_name);
	return profile;
}

static void note_crash(int signal)
{
	if (!atomic_exchange(&vb_lab_process.run->crash_signal, signal))
		vb_finding_report_crash(signal);
	raise(signal);
}

/* A test script may swallow the exit status of a server that it left in the background. */
static void watch_for_crashes(void)
{
	const struct sigaction once = { .sa_handler = note_crash, .sa_flags = SA_RESETHAND };
	struct sigaction old;

	for (int signal = 1; signal < NSIG; signal++)
		if (vb_signal_is_crash(signal) && !sigaction(signal, NULL, &old) &&
		    old.sa_handler == SIG_DFL)
			sigaction(signal, &once, NULL);
}

static int start_faults_and_capture(const struct vb_run *run)
{
	const char *capture = run && *run->capture ? run->capture : vb_setting_text(VB_SET_PCAP);
	struct vb_text complaint = { 0 };
	int err = vb_limits_apply(NULL, &complaint) ? vb_faults_start(&complaint) : -EINVAL;

	if (!err && *capture)
		err = vb_capture_start(capture, &complaint);
	if (err) {
		vb_faults_clear();
		vb_warn("%s", complaint.chars);
	}
	return err;
}

/*
 * Explanations and checks see a request as the program made it, and the capture sees a packet as
 * the rules left it. A rule may be added at any time.
 */
static void choose_observers(void)
{
	const struct vb_observer **next = vb_lab.observers;

	if (vb_lab.explain)
		*next++ = &vb_explain_observer;
	if (vb_lab.check)
		*next++ = &vb_check_observer;
	*next++ = &vb_fault_observer;
	if (vb_lab.chaos)
		*next++ = &vb_chaos_observer;
	if (vb_capture_is_on())
		*next = &vb_capture_observer;
}

static void after_fork(struct vb_fork_hook *hook)
{
	vb_faults_forked();
	vb_ledger_forked();
}

int vb_lab_start(void)
{
	const struct vb_run *run;
	int err;

	if (vb_lab_process.started)
		return 0;
	if (!vb_lab_process.run)
		vb_lab_process.run = vb_run_join();
	run = vb_lab_process.run;
	vb_lab.explain = vb_setting_on(VB_SET_EXPLAIN);
	vb_lab.check = (run && run->check) || vb_setting_on(VB_SET_CHECK);
	if ((run && run->chaos) || vb_setting_on(VB_SET_CHAOS))
		vb_chaos_start();
	vb_setting_amount(VB_SET_MEMLOCK, &vb_lab.lockable);
	err = start_faults_and_capture(run);
	if (err)
		return err;
	if (run && run->exploring)
		watch_for_crashes();
	choose_observers();
	vb_lab_refresh();
	vb_lab_process.fork_hook.in_child = after_fork;
	vb_fork_hook_add(&vb_lab_process.fork_hook);
	vb_lab_process.started = true;
	return 0;
}

void vb_lab_rest(void)
{
	vb_lab_for_each_device(device)
		if (device->users)
			return;
	vb_control_server_stop();
	vb_capture_file_close();
}

static void closing(struct vb_device *device)
{
	vb_held_packets_flush(device);
	vb_work_run(true);
	vb_ledger_deposit();
	vb_lab_rest();
}

void vb_lab_attach(struct vb_device *device)
{
	vb_lab_process.has_devices = true;
	vb_list_append(&vb_lab_process.devices, &device->lab.node);
	device->closing = closing;
	vb_limits_apply(device, &(struct vb_text){ 0 });
	if (vb_lab_process.packets_only)
		set_direct_copies(device);
	device->carrier_changed = vb_lab_follow_port;
	device->lab.refresh = vb_in_cluster() ? vb_lab_follow_cluster : NULL;
	vb_lab_follow_port(device);
}

/* In a cluster, it must hear of a port that the keeper takes down. */
void vb_lab_use_device(struct vb_device *device)
{
	if (device->lab.refresh)
		vb_lab_serve(device);
	else if (vb_list_linked(&device->lab.node))
		vb_faults_use_device(device);
}

void vb_lab_serve(struct vb_device *device)
{
	if (!vb_list_linked(&device->lab.node))
		return;
	vb_faults_use_device(device);
	vb_control_server_start();
	vb_lab_follow_cluster();
}

__attribute__((destructor)) static void finish(void)
{
	static struct vb_condition never;

	if (!vb_lab_process.has_devices || vb_clock_is_virtual() || !vb_lock_for_exit())
		return;
	vb_lab_for_each_device(device)
		if (vb_lab.check)
			vb_check_what_is_left(device);
	vb_work_run(true);
	for (uint64_t end = vb_now() + DELAY_PATIENCE; vb_lab.delayed && vb_now() < end;)
		vb_wait(&never, vb_now() + VB_MILLISECOND);
	vb_faults_report();
	vb_unlock();
}
