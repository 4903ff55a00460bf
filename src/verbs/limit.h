/* Refusing what is beyond one of the device's limits, and saying which. */
#ifndef VB_VERBS_LIMIT_H
#define VB_VERBS_LIMIT_H

#include "verbs/device.h"

/* 0 if there is room for one more object; else -ENOMEM, and a warning. */
int vb_limit_count(int in_use, int most, const char *name);
/* 0 or -EINVAL. Programs probe for sizes, so only --explain prints the refusal. */
int vb_limit_size(uint64_t asked, uint64_t most, const char *name);

/* `name` is a member of struct ibv_device_attr. */
#define VB_LIMIT_COUNT(device, name, in_use) vb_limit_count(in_use, (device)->attr.name, #name)
#define VB_LIMIT_SIZE(device, name, asked)                                                         \
	vb_limit_size(asked, (uint64_t)(device)->attr.name, #name)

#endif
