/*
 * --like: what the command has learnt of a real machine's devices. It passes that on in a variable,
 * as words such as " mlx5_0/1/max_qp=4092". Those of a whole device stand under its first port.
 */
#ifndef VB_VERBS_LIKENESS_H
#define VB_VERBS_LIKENESS_H

#include "verbs/device.h"

#define VB_LIKENESS_VARIABLE "VERBATIM_LIKENESS"

bool vb_likeness_is_on(void);
/* The value, which ends at a space; or NULL. */
const char *vb_likeness_text(const char *device, unsigned port, const char *key);
bool vb_likeness_number(const char *device, unsigned port, const char *key, uint64_t *value);

/* The key "gids" has a list of these, each as "INDEX,TYPE,ADDRESS;". */
struct vb_like_gid {
	union ibv_gid gid;
	enum ibv_gid_type type;
	uint8_t index;
};

bool vb_likeness_next_gid(const char **list, struct vb_like_gid *entry);

/* These only take away from what a device can do. Its limits are lowered with those of --limit. */
void vb_device_imitate(struct vb_device *device);
/* Call after each change to the port's attributes. */
void vb_port_imitate(struct vb_device *device);

#endif
