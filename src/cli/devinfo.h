/* The output of `ibv_devinfo -v`, as people paste it. */
#ifndef VB_CLI_DEVINFO_H
#define VB_CLI_DEVINFO_H

#include "verbs/likeness.h"

#define VB_TRAIT_UNKNOWN UINT64_MAX

/* What has a number. Those of a port come last. */
extern const char *const vb_trait_names[];

enum vb_trait {
	VB_TRAIT_TRANSPORT,
	VB_TRAIT_PORT_COUNT,
	VB_TRAIT_FLAGS,
	VB_TRAIT_ATOMICS,
	VB_TRAIT_ON_DEMAND,
	VB_TRAIT_DEVICE_MEMORY,
	VB_TRAIT_STATE,
	VB_TRAIT_MAX_MTU,
	VB_TRAIT_ACTIVE_MTU,
	VB_TRAIT_GID_TABLE,
	VB_TRAIT_WIDTH,
	VB_TRAIT_SPEED,
	VB_TRAIT_COUNT
};

#define VB_DEVINFO_MAX_LIMITS 24

/* A device's first port also has what is said of the whole. */
struct vb_devinfo_port {
	char name[VB_DEVICE_NAME_SIZE];
	unsigned number;
	enum vb_device_kind kind;
	uint64_t traits[VB_TRAIT_COUNT];
	uint64_t limits[VB_DEVINFO_MAX_LIMITS]; /* in the order of vb_limit_at */
	unsigned gid_count;
	struct vb_like_gid gids[VB_MAX_GIDS];
};

struct vb_devinfo {
	unsigned count;
	struct vb_devinfo_port at[VB_MAX_DEVICES];
};

/* Cuts up `text`. Returns false with a sentence in `why`. */
bool vb_devinfo_parse(struct vb_devinfo *info, char *text, struct vb_text *why);

#endif
