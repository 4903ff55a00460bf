/*
 * lab/ has the tools that test a program, a folder for each. Five are clients of the points in
 * observe/observe.h: faults/, chaos/, check/, explain/ and capture/. trace/ draws a capture, and
 * control/ is how `verbatim status` and `verbatim fault` reach a process. The processes of a run
 * share their results with the launcher (run.h). Everything holds the control lock.
 */
#ifndef VB_LAB_LAB_H
#define VB_LAB_LAB_H

#include "lab/run.h"
#include "observe/observe.h"
#include "verbs/device.h"

extern struct vb_lab_process {
	/* NULL under `verbatim env`, and in a native program that was started by hand. */
	struct vb_run *run;
	struct vb_list devices;
	struct vb_list holders; /* of completions; see held.h */
	bool started;
	atomic_bool has_devices;
	bool packets_only;	     /* direct copies are off */
	uint64_t cut_off;	     /* the hosts that a partition hides */
	uint32_t number, generation; /* for vb_lab_process_number */
	struct vb_fork_hook fork_hook;
} vb_lab_process;

#define vb_lab_for_each_device(device)                                                             \
	vb_list_for_each(device, &vb_lab_process.devices, struct vb_device, lab.node)

/*
 * Reads the settings and joins the run, before any device is created. It names the cause of a
 * failure, and can be tried again.
 */
int vb_lab_start(void);
/* For a device that lives as long as the process. */
void vb_lab_attach(struct vb_device *device);
/* The program has opened it, so the times of the rules for the whole device now run. */
void vb_lab_use_device(struct vb_device *device);
/* It has a QP or a listener: makes the process known to `verbatim status`, if it can. */
void vb_lab_serve(struct vb_device *device);
/* Closes the lab's descriptors, unless a device is in use. */
void vb_lab_rest(void);

/* Brings the flags of vb_lab in line, after a change of rules or of a port. */
void vb_lab_refresh(void);
/* Takes in a change of the cluster's partitions and ports. */
void vb_lab_follow_cluster(void);

/* Which process of the run this is, from 1, in the order of their first RDMA calls. */
uint32_t vb_lab_process_number(void);
/* This process's entry, or NULL unless `verbatim explore` is counting. */
struct vb_profile *vb_lab_profile(void);

#endif
