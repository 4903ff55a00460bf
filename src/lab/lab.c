#include "lab/lab.h"

#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/settings.h"
#include "lab/capture.h"
#include "lab/faults.h"
#include "wire/smp.h"

struct vb_lab vb_lab = { .lockable = UINT64_MAX, .devices = VB_LIST_INIT(vb_lab.devices) };

void vb_lab_refresh(void)
{
	bool exploring = vb_lab.run && vb_lab.run->exploring;
	bool had_packets = vb_lab.packets;
	uint64_t actions = vb_faults_actions();
	bool port_down = false, removed = false;

	vb_list_for_each(device, &vb_lab.devices, struct vb_device_lab, node) {
		port_down |= device->port_down;
		removed |= device->removed;
	}
	vb_lab.verbs = actions || vb_lab.run || vb_lab.explain || vb_lab.check || removed;
	vb_lab.packets = actions & (VB_PACKET_ACTIONS | VB_BIT(VB_ACTION_PORT_DOWN)) || exploring ||
			 vb_lab.check || port_down || vb_capture_is_on();
	if (vb_lab.packets != had_packets && vb_lab.packets_changed)
		vb_lab.packets_changed();
}

void vb_lab_hide_port(struct vb_device_lab *device, struct ibv_port_attr *attr)
{
	device->hidden_state = attr->state;
	device->hidden_physical_state = attr->phys_state;
	attr->state = IBV_PORT_DOWN;
	attr->phys_state = VB_PHYSICAL_POLLING;
}

uint32_t vb_lab_process(void)
{
	static uint32_t number, generation;

	if (!number || generation != vb_fork_generation) {
		number = vb_lab.run ? atomic_fetch_add(&vb_lab.run->processes, 1) + 1 : 1;
		generation = vb_fork_generation;
	}
	return number;
}

struct vb_census *vb_lab_census(void)
{
	struct vb_census *census;

	if (!vb_lab.run || !vb_lab.run->exploring || vb_lab_process() > VB_RUN_PROCESSES)
		return NULL;
	census = &vb_lab.run->census[vb_lab_process() - 1];
	if (!*census->program)
		snprintf(census->program, sizeof(census->program), "%s",
			 program_invocation_short_name);
	return census;
}

static void note_crash(int signal)
{
	atomic_store(&vb_lab.run->crash_signal, signal);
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
	int err = vb_faults_start(&complaint);

	if (!err && *capture)
		err = vb_capture_start(capture, &complaint);
	if (err) {
		vb_faults_clear();
		vb_warn("%s", complaint.chars);
	}
	return err;
}

int vb_lab_start(void)
{
	static bool started;
	const struct vb_run *run;
	int err;

	if (started)
		return 0;
	if (!vb_lab.run)
		vb_lab.run = vb_run_join();
	run = vb_lab.run;
	vb_lab.explain = vb_setting_on(VB_SET_EXPLAIN);
	vb_lab.check = (run && run->check) || vb_setting_on(VB_SET_CHECK);
	vb_setting_amount(VB_SET_MEMLOCK, &vb_lab.lockable);
	err = start_faults_and_capture(run);
	if (err)
		return err;
	if (run && run->exploring)
		watch_for_crashes();
	vb_lab_refresh();
	started = true;
	return 0;
}

static void say(const struct vb_text *text)
{
	vb_print("%s[%d]: %s", program_invocation_short_name, getpid(), text->chars);
}

void vb_lab_say(const char *format, ...)
{
	struct vb_text text = { 0 };
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(&text, format, arguments);
	va_end(arguments);
	say(&text);
}

void vb_lab_explain(const char *format, ...)
{
	static struct vb_text previous;
	va_list arguments;

	if (!vb_lab.explain)
		return;

	struct vb_text text = { 0 };

	va_start(arguments, format);
	vb_text_add_list(&text, format, arguments);
	va_end(arguments);
	if (strcmp(text.chars, previous.chars) != 0)
		say(&text);
	previous = text;
}
