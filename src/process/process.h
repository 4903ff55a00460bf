/* What a process has once, whatever its devices. The lock guards it. */
#ifndef VB_PROCESS_PROCESS_H
#define VB_PROCESS_PROCESS_H

#include "base/device_config.h"
#include "base/turn.h"
#include "verbs/device.h"
#include "verbs/devices.h"

struct vb_process {
	/* For process.c. */
	struct vb_device_configs configs;
	struct vb_device *devices[VB_MAX_DEVICES];
	unsigned device_count, head_count;
	struct vb_turn creation;

	/* For rdma_cm/, since librdmacm has one table of handles for all channels and devices. */
	struct {
		struct vb_hash ids, groups;
		uint32_t last_handle;
		bool probed;		     /* librdmacm has opened its own channel */
		struct vb_condition fetched; /* signalled after each event of any channel */
		struct vb_condition command_over;
	} cm;
};

extern struct vb_process vb_process;

/*
 * Creates the devices that the settings name, one for each port, on the first call; they live as
 * long as the process. Hold the lock, which that call may release for a while. A bad setting is
 * reported, and gives -EINVAL.
 */
int vb_process_devices(struct vb_devices *devices);

/* For a process that is ending: sends what the peers are owed. Call it without the lock. */
void vb_process_finish(void);

#endif
