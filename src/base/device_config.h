/* What --device asks for: the devices of a process, as values that each device is created from. */
#ifndef VB_BASE_DEVICE_CONFIG_H
#define VB_BASE_DEVICE_CONFIG_H

#include "base/text.h"

#define VB_MAX_DEVICES 32 /* counting each port */
#define VB_MAX_PORTS 8
#define VB_DEVICE_NAME_SIZE 32

enum vb_device_kind {
	VB_DEVICE_ROCE,
	VB_DEVICE_IWARP,
	VB_DEVICE_IB,
	VB_DEVICE_KIND_COUNT
};

/* As the user spells them. It ends with NULL. */
extern const char *const vb_device_kind_names[VB_DEVICE_KIND_COUNT + 1];

/* One port of a device. A device's ports follow one another. */
struct vb_device_config {
	enum vb_device_kind kind;
	unsigned index;	  /* among the ports of its kind */
	unsigned adapter; /* among the devices of its kind */
	uint8_t port;	  /* from 1 */
	bool has_port_count;
	bool is_plain; /* it was given neither a count nor a name */
	char name[VB_DEVICE_NAME_SIZE];
	char netdev[VB_DEVICE_NAME_SIZE]; /* the interface that its port is on, or "" */
	bool is_rail;			  /* it has no addresses but that interface's */
};

/* In the order given. */
struct vb_device_configs {
	unsigned count;
	struct vb_device_config at[VB_MAX_DEVICES];
};

/*
 * Reads descriptions such as "roce,count=2,name=rail", which spaces or newlines separate. Fails
 * with -EINVAL for an unknown kind or no description. For any other fault it fails with -EDOM, and
 * adds to `why`, which may be NULL, what a sentence that begins with the setting's name would say.
 */
int vb_device_configs_parse(struct vb_device_configs *configs, const char *text,
			    struct vb_text *why);

/*
 * For an InfiniBand device whose host has turned out to have more: gives the device at `position`
 * that many ports, and has a further one follow if `adapters` are more than there are. False if
 * that makes too many.
 */
bool vb_device_configs_grow(struct vb_device_configs *configs, unsigned position, unsigned ports,
			    unsigned adapters);

/* The devices that the settings name. Returns false if --netdev cannot be dealt to them. */
bool vb_setting_devices(struct vb_device_configs *configs);
/* Whether a device opens UDP port 4791. */
bool vb_setting_uses_network(void);
/* Counts each port. */
unsigned vb_setting_device_count(enum vb_device_kind kind);
bool vb_setting_has_device(enum vb_device_kind kind);
/* Whether there is no device of another kind. */
bool vb_setting_has_only(enum vb_device_kind kind);

#endif
