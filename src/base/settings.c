#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/quantity.h"
#include "base/text.h"

#define CHOICES(...) ((const char *const[]){ __VA_ARGS__, NULL })

const struct vb_setting vb_settings[VB_SETTING_COUNT] = {
	[VB_SET_DEVICE] = { "device", "VERBATIM_DEVICE", VB_SETTING_DEVICES, NULL,
			    vb_device_kind_names, "roce",
			    "a device for the program to see, as in roce,count=2,name=rail "
			    "or ib,ports=2; "
			    "repeatable" },
	[VB_SET_LIKE] = { "like", "VERBATIM_LIKE", VB_SETTING_FILE, "FILE", NULL, "",
			  "have the devices that this output of `ibv_devinfo -v` describes" },
	[VB_SET_FABRIC] = { "fabric", "VERBATIM_FABRIC", VB_SETTING_FABRIC, "NAME|DIR", NULL,
			    "default",
			    "keep apart from other jobs; a folder admits whoever may open it" },
	[VB_SET_WIRE] = { "wire", "VERBATIM_WIRE", VB_SETTING_SWITCH, NULL, NULL, "off",
			  "RoCE: use real UDP on this host too, not shared memory" },
	[VB_SET_NETDEV] = { "netdev", "VERBATIM_NETDEV", VB_SETTING_NAMES, "IFACE|auto", NULL, "",
			    "RoCE: reach other hosts, opening UDP port 4791 on this interface; "
			    "repeatable" },
	[VB_SET_GSO] = { "gso", "VERBATIM_GSO", VB_SETTING_SWITCH, NULL, NULL, "on",
			 "RoCE: hand the kernel many packets in one call" },
	[VB_SET_LOSS] = { "loss", "VERBATIM_LOSS", VB_SETTING_PERCENT, "PERCENT", NULL, "0",
			  "RoCE: drop this share of the UDP packets sent" },
	[VB_SET_DIRECT_COPY] = { "direct-copy", "VERBATIM_DIRECT_COPY", VB_SETTING_SWITCH, NULL,
				 NULL, "on",
				 "read and write the memory of a peer that is not polling" },
	[VB_SET_RELAX_YAMA] = { "relax-yama", "VERBATIM_RELAX_YAMA", VB_SETTING_SWITCH, NULL, NULL,
				"off",
				"let this user's processes trace the program, for direct copies" },
	[VB_SET_WAIT_FOR_STOPPED] = { "wait-for-stopped", "VERBATIM_WAIT_FOR_STOPPED",
				      VB_SETTING_SWITCH, NULL, NULL, "on",
				      "use up no retries on a local peer that is stopped" },
	[VB_SET_MPA_CRC] = { "mpa-crc", "VERBATIM_MPA_CRC", VB_SETTING_SWITCH, NULL, NULL, "on",
			     "iWARP: ask for CRC32C" },
	[VB_SET_MPA_MARKERS] = { "mpa-markers", "VERBATIM_MPA_MARKERS", VB_SETTING_SWITCH, NULL,
				 NULL, "off", "iWARP: ask the peer to send markers" },
	[VB_SET_MPA_REVISION] = { "mpa-revision", "VERBATIM_MPA_REVISION", VB_SETTING_CHOICE, NULL,
				  CHOICES("1", "2"), "2",
				  "iWARP: the MPA revision to connect with" },
	[VB_SET_RECV_GRACE] = { "recv-grace", "VERBATIM_RECV_GRACE", VB_SETTING_SWITCH, NULL, NULL,
				"on",
				"iWARP: let a Send wait briefly for its receive to be posted" },
	[VB_SET_TOPOLOGY] = { "topology", "VERBATIM_TOPOLOGY", VB_SETTING_FILE, "FILE", NULL, "",
			      "InfiniBand: build the subnet from ibnetdiscover's output" },
	[VB_SET_NODE] = { "node", "VERBATIM_NODE", VB_SETTING_TEXT, "NAME", NULL, "",
			  "InfiniBand: the host to be, or one adapter by its description or GUID" },
	[VB_SET_SM] = { "sm", "VERBATIM_SM", VB_SETTING_CHOICE, NULL, CHOICES("builtin", "none"),
			"builtin", "InfiniBand: the subnet manager to start with" },
	[VB_SET_GPU_DIRECT] = { "gpu-direct", "VERBATIM_GPU_DIRECT", VB_SETTING_SWITCH, NULL, NULL,
				"off", "take a GPU's memory, and tell libraries so" },
	[VB_SET_FAULT] = { "fault", "VERBATIM_FAULT", VB_SETTING_LIST, "RULE", NULL, "",
			   "inject a fault, such as 'drop packet=data rate=2%'; repeatable" },
	[VB_SET_FAULTS] = { "faults", "VERBATIM_FAULTS", VB_SETTING_FILE, "FILE", NULL, "",
			    "inject the faults of a file, one rule a line" },
	[VB_SET_CHAOS] = { "chaos", "VERBATIM_CHAOS", VB_SETTING_SWITCH, NULL, NULL, "off",
			   "take every liberty that an adapter has with order and time, often" },
	[VB_SET_SEED] = { "seed", "VERBATIM_SEED", VB_SETTING_NUMBER, "N", NULL, "",
			  "make the same random choices of faults and chaos as an earlier run" },
	[VB_SET_MEMLOCK] = { "memlock", "VERBATIM_MEMLOCK", VB_SETTING_SIZE, "SIZE", NULL, "",
			     "let a process register only this much memory" },
	[VB_SET_LIMIT] = { "limit", "VERBATIM_LIMIT", VB_SETTING_LIST, "NAME=N", NULL, "",
			   "lower a limit of the device, such as max_qp=64; repeatable" },
	[VB_SET_EXPLAIN] = { "explain", "VERBATIM_EXPLAIN", VB_SETTING_SWITCH, NULL, NULL, "off",
			     "say why each request or connection fails" },
	[VB_SET_CHECK] = { "check", "VERBATIM_CHECK", VB_SETTING_SWITCH, NULL, CHOICES("strict"),
			   "off",
			   "report misuse that hardware punishes only sometimes, and exit 4; "
			   "--check=strict does for warnings and leaks too" },
	[VB_SET_SUPPRESS] = { "suppress", "VERBATIM_SUPPRESS", VB_SETTING_FILE, "FILE", NULL, "",
			      "leave out the findings that match a pattern of this file" },
	[VB_SET_REPORT] = { "report", "VERBATIM_REPORT", VB_SETTING_OUTPUT, "FILE", NULL, "",
			    "write the results as FILE.json, or for JUnit as FILE.xml" },
	[VB_SET_PCAP] = { "pcap", "VERBATIM_PCAP", VB_SETTING_OUTPUT, "FILE", NULL, "",
			  "capture every packet, for Wireshark or `verbatim trace`" },
	[VB_SET_LOG] = { "log", "VERBATIM_LOG", VB_SETTING_CHOICE, NULL,
			 CHOICES("none", "warn", "debug"), "warn",
			 "what to print on standard error" },
};

/* Each word for off is followed by its word for on. */
static const char *const switch_words[] = { "off", "on",    "0",    "1", "no",
					    "yes", "false", "true", NULL };

static int position(const char *const *words, const char *value)
{
	for (int i = 0; words[i]; i++)
		if (strcasecmp_l(words[i], value, vb_c_locale()) == 0)
			return i;
	return -1;
}

static bool parse_amount(const struct vb_setting *setting, const char *value, uint64_t *amount)
{
	return (setting->kind == VB_SETTING_SIZE ? vb_parse_size : vb_parse_number)(value, amount);
}

static int check_devices(const char *value, struct vb_text *why)
{
	struct vb_device_configs configs;

	return vb_device_configs_parse(&configs, value, why);
}

static bool is_valid(const struct vb_setting *setting, const char *value)
{
	switch (setting->kind) {
	case VB_SETTING_SWITCH:
		return position(switch_words, value) >= 0 ||
		       (setting->choices && position(setting->choices, value) >= 0);
	case VB_SETTING_CHOICE:
		return position(setting->choices, value) >= 0;
	case VB_SETTING_DEVICES:
		return !check_devices(value, NULL);
	case VB_SETTING_PERCENT:
		return vb_parse_percent(value, &(double){ 0 });
	case VB_SETTING_NUMBER:
	case VB_SETTING_SIZE:
		return parse_amount(setting, value, &(uint64_t){ 0 });
	default:
		return *value != '\0';
	}
}

static void describe_values(const struct vb_setting *setting, char *text, size_t size)
{
	size_t used = 0;

	if (setting->kind == VB_SETTING_SWITCH)
		used = (size_t)snprintf(text, size, setting->choices ? "on, off" : "on or off");
	else if (setting->kind == VB_SETTING_PERCENT)
		snprintf(text, size, "a percentage from 0 to 100");
	else if (setting->kind == VB_SETTING_NUMBER)
		snprintf(text, size, "a whole number");
	else if (setting->kind == VB_SETTING_SIZE)
		snprintf(text, size, "a size such as 65536, 64K or 8M");
	else if (!setting->choices)
		snprintf(text, size, "%s", setting->argument);
	for (const char *const *word = setting->choices; word && *word && used < size; word++) {
		const char *separator = word[1] ? ", " : " or ";

		used += (size_t)snprintf(text + used, size - used, "%s%s", used ? separator : "",
					 *word);
	}
}

static bool check(const struct vb_setting *setting, const char *prefix, const char *name,
		  const char *value, char *complaint, size_t size)
{
	struct vb_text why = { 0 };
	char values[128];

	if (is_valid(setting, value))
		return true;
	if (setting->kind == VB_SETTING_DEVICES && check_devices(value, &why) == -EDOM) {
		snprintf(complaint, size, "%s%s %s", prefix, name, why.chars);
		return false;
	}
	describe_values(setting, values, sizeof(values));
	snprintf(complaint, size, "%s%s cannot be '%s': it takes %s", prefix, name, value, values);
	return false;
}

bool vb_setting_check(enum vb_setting_id id, const char *value, char *complaint, size_t size)
{
	return check(&vb_settings[id], "--", vb_settings[id].flag, value, complaint, size);
}

bool vb_settings_check_environment(char *complaint, size_t size)
{
	for (size_t i = 0; i < VB_SETTING_COUNT; i++) {
		const struct vb_setting *setting = &vb_settings[i];
		const char *value = secure_getenv(setting->variable);

		if (value && *value &&
		    !check(setting, "", setting->variable, value, complaint, size))
			return false;
	}
	if (vb_setting_devices(&(struct vb_device_configs){ 0 }))
		return true;
	snprintf(complaint, size,
		 "--netdev cannot add a device for each interface: a process can have %d, with "
		 "different names and one port each",
		 VB_MAX_DEVICES);
	return false;
}

const char *vb_setting_text(enum vb_setting_id id)
{
	const struct vb_setting *setting = &vb_settings[id];
	const char *value = secure_getenv(setting->variable);

	return value && is_valid(setting, value) ? value : setting->fallback;
}

bool vb_setting_on(enum vb_setting_id id)
{
	return position(switch_words, vb_setting_text(id)) % 2 != 0;
}

int vb_setting_choice(enum vb_setting_id id)
{
	return position(vb_settings[id].choices, vb_setting_text(id));
}

double vb_setting_fraction(enum vb_setting_id id)
{
	double fraction = 0;

	vb_parse_percent(vb_setting_text(id), &fraction);
	return fraction;
}

bool vb_setting_amount(enum vb_setting_id id, uint64_t *amount)
{
	const char *value = vb_setting_text(id);

	return *value && parse_amount(&vb_settings[id], value, amount);
}
