/* The lab's top half: what needs whole devices. */
#ifndef VB_PROCESS_LAB_H
#define VB_PROCESS_LAB_H

#include "verbs/lab.h"

/* lab_device.c. Before any device is created, and after each. The first fails on a bad setting. */
int vb_lab_prepare(void);
void vb_lab_attach(struct vb_device *device);

#define vb_lab_for_each_device(device)                                                             \
	vb_list_for_each(device, &vb_lab.devices, struct vb_device, lab.node)

/* The program has opened it, so the times of the rules for the whole device now run. */
void vb_lab_use_device(struct vb_device *device);
void vb_lab_end_outages(void);

/* lab_control.c. Makes the process known to `verbatim status`; failing to is no error. */
void vb_lab_serve(struct vb_device *device);
void vb_lab_stop_serving(void);

#endif
