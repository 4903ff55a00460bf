/* The answers of the running processes, checked and laid out. */
#ifndef VB_CLI_PROCESSES_H
#define VB_CLI_PROCESSES_H

#include "base/text.h"
#include "cli/cli.h"
#include "lab/control/protocol.h"

struct vb_process {
	pid_t pid;
	double time; /* of the answer, in seconds */
	/* NULL if it did not answer, as when it is stopped. The others point behind it. */
	struct vb_process_status *status;
	struct vb_rule_status *rules;
	struct vb_device_status *devices; /* the first */
};

static inline struct vb_qp_status *vb_status_qps(struct vb_device_status *device)
{
	return (void *)(device + 1);
}

static inline struct vb_region_status *vb_status_regions(struct vb_device_status *device)
{
	return (void *)(vb_status_qps(device) + device->qp_count);
}

static inline struct vb_device_status *vb_status_next_device(struct vb_device_status *device)
{
	return (void *)(vb_status_regions(device) + device->region_count);
}

struct vb_processes {
	size_t count;
	struct vb_process *at; /* by ID */
};

/* Only the one that --pid names, if given. Returns 0, or the exit status after complaining. */
int vb_processes_ask(struct vb_processes *processes, struct vb_control_request *request);
void vb_processes_free(struct vb_processes *processes);
/* What it means that none was found. */
void vb_describe_nobody(struct vb_text *text);

#endif
