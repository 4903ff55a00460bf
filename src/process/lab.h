/* The lab's top half: what needs the process's whole device. */
#ifndef VB_PROCESS_LAB_H
#define VB_PROCESS_LAB_H

#include "verbs/lab.h"

/* lab_device.c. Before the device is created, and after. The first fails on a bad setting. */
int vb_lab_prepare(void);
void vb_lab_attach(struct vb_device *device);

/* The program has opened it, so the times of the rules for the whole device now run. */
void vb_lab_use_device(void);
void vb_lab_end_outage(void);

/* lab_control.c. Makes the process known to `verbatim status`; failing to is no error. */
void vb_lab_serve(struct vb_device *device);
void vb_lab_stop_serving(void);

#endif
