/*
 * lab/ offers what the rows above consult in order to test a program: fault rules (rule.h,
 * faults.h), their effect on packets (packets.h), capture (capture.h), and reports of misuse
 * (finding.h). The processes of a run share their results with the launcher (run.h); control.h is
 * how `verbatim status` and `verbatim fault` reach a process.
 *
 * A hook elsewhere tests one flag of vb_lab and does nothing more unless it is set. The halves of
 * the lab that need another folder's objects are that folder's lab*.c. Everything holds the lock.
 */
#ifndef VB_LAB_LAB_H
#define VB_LAB_LAB_H

#include "base/list.h"
#include "lab/run.h"

extern struct vb_lab {
	bool verbs;   /* calls, requests and completions are of interest */
	bool packets; /* so is every packet: none may be bundled, or replaced by a direct copy */
	bool explain, check;
	uint32_t qps_created;
	uint64_t lockable, locked; /* bytes of registered memory, in whole pages */
	struct vb_list devices;	   /* struct vb_device_lab */
	/* NULL under `verbatim env`, and in a native program that was started by hand. */
	struct vb_run *run;
	/* Optional: called when `packets` has changed. */
	void (*packets_changed)(void);
} vb_lab;

/* Reads the settings and joins the run. It names the cause of a failure, and can be tried again. */
int vb_lab_start(void);
/* Brings the flags in line, after a change of rules or of the port. */
void vb_lab_refresh(void);

/* Which process of the run this is, from 1, in the order of their first RDMA calls. */
uint32_t vb_lab_process(void);
/* This process's entry, or NULL unless `verbatim explore` is counting. */
struct vb_census *vb_lab_census(void);

/* Prints a line that was asked for, whatever --log says, behind the program's name. */
void vb_lab_say(const char *format, ...) VB_PRINTF(1, 2);
/* The same for --explain, unless it has just been said. */
void vb_lab_explain(const char *format, ...) VB_PRINTF(1, 2);

#endif
