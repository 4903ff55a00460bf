/* The device that this process sees. */
#ifndef VB_PROCESS_DEVICES_H
#define VB_PROCESS_DEVICES_H

#include "verbs/device.h"

/*
 * Creates the device that the settings name on the first call; it lives as long as the process.
 * Hold the lock, which that call may release for a while. A bad setting is reported, and gives
 * -EINVAL.
 */
int vb_process_device(struct vb_device **device);

#endif
