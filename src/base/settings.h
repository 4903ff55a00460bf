/* Every setting, as one table: the command line turns flags into variables, which we read. */
#ifndef VB_BASE_SETTINGS_H
#define VB_BASE_SETTINGS_H

#include "base/device_config.h"

enum vb_setting_id {
	VB_SET_DEVICE,
	VB_SET_LIKE,
	VB_SET_FABRIC,
	VB_SET_WIRE,
	VB_SET_NETDEV,
	VB_SET_GSO,
	VB_SET_LOSS,
	VB_SET_DIRECT_COPY,
	VB_SET_RELAX_YAMA,
	VB_SET_WAIT_FOR_STOPPED,
	VB_SET_MPA_CRC,
	VB_SET_MPA_MARKERS,
	VB_SET_MPA_REVISION,
	VB_SET_RECV_GRACE,
	VB_SET_TOPOLOGY,
	VB_SET_NODE,
	VB_SET_SM,
	VB_SET_GPU_DIRECT,
	VB_SET_FAULT,
	VB_SET_FAULTS,
	VB_SET_CHAOS,
	VB_SET_SEED,
	VB_SET_MEMLOCK,
	VB_SET_LIMIT,
	VB_SET_EXPLAIN,
	VB_SET_CHECK,
	VB_SET_SUPPRESS,
	VB_SET_REPORT,
	VB_SET_PCAP,
	VB_SET_LOG,
	VB_SETTING_COUNT
};

enum vb_setting_kind {
	VB_SETTING_SWITCH,  /* --flag, --no-flag, --flag=on or --flag=off; its `choices` are on too
			     */
	VB_SETTING_CHOICE,  /* one of `choices` */
	VB_SETTING_PERCENT, /* 0 to 100, with an optional fraction and % sign */
	VB_SETTING_NUMBER,
	VB_SETTING_SIZE,
	VB_SETTING_TEXT,
	VB_SETTING_LIST,    /* each use of the flag adds a line */
	VB_SETTING_NAMES,   /* the same, but the first use replaces the variable */
	VB_SETTING_DEVICES, /* as names, each of which describes devices */
	VB_SETTING_OUTPUT,  /* a file that need not exist; the launcher makes it absolute */
	VB_SETTING_FILE,    /* the launcher makes it absolute */
	VB_SETTING_FABRIC,  /* a name or, with a slash, a folder that the launcher makes absolute */
};

struct vb_setting {
	const char *flag; /* without the dashes */
	const char *variable;
	enum vb_setting_kind kind;
	const char *argument;	    /* its name in the help, for kinds without choices */
	const char *const *choices; /* ends with NULL */
	const char *fallback;	    /* the default; "" for none */
	const char *help;
};

/* The positions of the choices. */
enum vb_sm_choice {
	VB_SM_BUILTIN,
	VB_SM_NONE,
};
enum vb_log_level {
	VB_LOG_NONE,
	VB_LOG_WARN,
	VB_LOG_DEBUG,
};

extern const struct vb_setting vb_settings[VB_SETTING_COUNT];

/* Returns false for a bad value, and a sentence that names it and the choices in `complaint`. */
bool vb_setting_check(enum vb_setting_id id, const char *value, char *complaint, size_t size);
/* The same for every variable that is set. */
bool vb_settings_check_environment(char *complaint, size_t size);

/*
 * These read the environment on each call, so keep the result off the data path. An unset, empty
 * or bad variable gives the default; no device is offered while one is bad.
 */
const char *vb_setting_text(enum vb_setting_id id);
bool vb_setting_on(enum vb_setting_id id);
int vb_setting_choice(enum vb_setting_id id);
/* A number or a size. Returns false, leaving `amount` alone, if none is set. */
bool vb_setting_amount(enum vb_setting_id id, uint64_t *amount);
/* A percentage as a fraction of 1. */
double vb_setting_fraction(enum vb_setting_id id);

#endif
