/* Some devices, in the order in which the user named them. */
#ifndef VB_VERBS_DEVICES_H
#define VB_VERBS_DEVICES_H

struct vb_device;

/* A view of an array that outlives it. */
struct vb_devices {
	struct vb_device *const *at;
	unsigned count;
};

#endif
