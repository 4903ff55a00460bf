/* The tree's entries, in the formats of Linux's sysfs-class-infiniband ABI. */
#include "sysfs/tree.h"

#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/lines.h"
#include "device_file/device_file.h"
#include "endpoint/endpoint.h"

#define INFINIBAND_MAJOR 231
#define MISC_MAJOR 10

#define DIRECTORY(...) .children = ((const struct vb_sysfs_row[]){ __VA_ARGS__, { 0 } })

#define TEXT_OF(number) #number
#define DIGITS_OF(constant) TEXT_OF(constant)

/* Defines show_NAME, whose format arguments may use `device`, `port` and `index`. */
#define SHOW(name, ...)                                                                            \
	static void show_##name(const struct vb_sysfs_scope *scope, char *text)                    \
	{                                                                                          \
		const struct vb_device *device = vb_sysfs_device(scope);                           \
		__attribute__((unused)) const struct ibv_port_attr *port = &device->port.attr;     \
		__attribute__((unused)) unsigned index = scope->index;                             \
		snprintf(text, VB_SYSFS_TEXT_MAX - 1, __VA_ARGS__);                                \
	}

#define WORD_FOR(value, ...)                                                                       \
	word_for(value, (const char *const[]){ __VA_ARGS__ },                                      \
		 VB_COUNT(((const char *const[]){ __VA_ARGS__ })))

static const char *word_for(unsigned value, const char *const *words, size_t count)
{
	return value < count ? words[value] : "<unknown>";
}

static bool is_infiniband(const struct vb_device *device)
{
	return device->port.attr.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

static bool has_infiniband(const struct vb_sysfs_scope *scope)
{
	for (unsigned i = 0; i < scope->devices.count; i++)
		if (is_infiniband(scope->devices.at[i]))
			return true;
	return false;
}

static bool lacks_infiniband(const struct vb_sysfs_scope *scope)
{
	return !has_infiniband(scope);
}

SHOW(name, "%s", device->ibv.name)
SHOW(description, "%s", device->description)
SHOW(firmware, "%s", device->attr.fw_ver)
SHOW(hardware, "%x", device->attr.hw_ver)
SHOW(node_type, "%d: %s", device->ibv.node_type,
     WORD_FOR(device->ibv.node_type, "<unknown>", "CA", "switch", "router", "RNIC"))
SHOW(cpu_list, "0-%d", vb_cpu_count() - 1)

SHOW(lid, "0x%x", port->lid)
SHOW(lmc, "%u", port->lmc)
SHOW(sm_lid, "0x%x", port->sm_lid)
SHOW(sm_sl, "%u", port->sm_sl)
SHOW(capabilities, "0x%08x", port->port_cap_flags)
SHOW(link_layer, "%s", is_infiniband(device) ? "InfiniBand" : "Ethernet")
SHOW(state, "%d: %s", port->state,
     WORD_FOR(port->state, "NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"))
SHOW(physical_state, "%u: %s", port->phys_state,
     WORD_FOR(port->phys_state, "<unknown>", "Sleep", "Polling", "Disabled",
	      "PortConfigurationTraining", "LinkUp", "LinkErrorRecovery", "Phy Test"))
SHOW(pkey, "0x%04x", device->port.pkeys[index])
SHOW(gid_type, "%s",
     device->port.gids[index].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1")
SHOW(gid_interface, "%s", device->port.gids[index].interface)

/* Data is counted in four-byte words. */
SHOW(sent_data, "%lu", vb_device_counters(device).sent_bytes / 4)
SHOW(received_data, "%lu", vb_device_counters(device).received_bytes / 4)
SHOW(sent_packets, "%lu", vb_device_counters(device).sent_packets)
SHOW(received_packets, "%lu", vb_device_counters(device).received_packets)
SHOW(dropped_packets, "%lu", vb_device_counters(device).dropped_packets)
SHOW(retransmissions, "%lu", vb_device_counters(device).retransmissions)
SHOW(rnr_naks, "%lu", vb_device_counters(device).rnr_naks)

static void show_groups(char *text, const void *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += 2)
		text += snprintf(text, sizeof(":ffff"), "%s%04x", at ? ":" : "",
				 vb_be16((const uint8_t *)bytes + at));
}

static void show_node_guid(const struct vb_sysfs_scope *scope, char *text)
{
	show_groups(text, &vb_sysfs_device(scope)->attr.node_guid, sizeof(__be64));
}

static void show_system_guid(const struct vb_sysfs_scope *scope, char *text)
{
	show_groups(text, &vb_sysfs_device(scope)->attr.sys_image_guid, sizeof(__be64));
}

static void show_gid(const struct vb_sysfs_scope *scope, char *text)
{
	show_groups(text, &vb_sysfs_device(scope)->port.gids[scope->index].gid, VB_GID_LEN);
}

/* Width and speed each have one bit set. */
static void show_rate(const struct vb_sysfs_scope *scope, char *text)
{
	static const unsigned widths[8] = { 1, 4, 8, 12, 2 };
	static const struct {
		unsigned tenths; /* of a Gb/s, for one lane */
		const char *name;
	} speeds[] = { { 25, "SDR" },	 { 50, "DDR" },	  { 100, "QDR" },
		       { 100, "FDR10" }, { 140, "FDR" },  { 250, "EDR" },
		       { 500, "HDR" },	 { 1000, "NDR" }, { 2000, "XDR" } };
	const struct ibv_port_attr *port = &vb_sysfs_device(scope)->port.attr;
	unsigned width = widths[port->active_width ? __builtin_ctz(port->active_width) : 0];
	unsigned code = VB_MAX(port->active_speed, vb_sysfs_device(scope)->port.active_speed_ex);
	unsigned speed = code ? __builtin_ctz(code) : 0;
	unsigned tenths = width * speeds[speed].tenths;

	snprintf(text, VB_SYSFS_TEXT_MAX - 1, "%u%s Gb/sec (%uX %s)", tenths / 10,
		 tenths % 10 ? ".5" : "", width, speeds[speed].name);
}

/* Every processor is as near as any other: a mask in 32-bit words, the highest first. */
static void show_cpu_mask(const struct vb_sysfs_scope *scope, char *text)
{
	const size_t word_size = sizeof(",ffffffff");
	int most = 32 * (int)((VB_SYSFS_TEXT_MAX - 1) / word_size);
	int cpus = VB_MIN(vb_cpu_count(), most);

	text += snprintf(text, word_size, "%x", UINT32_MAX >> (31 - (cpus - 1) % 32));
	for (int word = 0; word < (cpus - 1) / 32; word++)
		text += snprintf(text, word_size, ",ffffffff");
}

/* Chooses the device at the scope's index, counting only those that `counts` approves, if given. */
static bool choose_device(struct vb_sysfs_scope *scope, bool (*counts)(const struct vb_device *))
{
	for (unsigned i = 0, index = 0; i < scope->devices.count; i++) {
		if ((counts && !counts(scope->devices.at[i])) || index++ != scope->index)
			continue;
		scope->devices = (struct vb_devices){ &scope->devices.at[i], 1 };
		scope->is_gone = vb_sysfs_device(scope)->is_removed;
		return true;
	}
	return false;
}

static bool device_at(struct vb_sysfs_scope *scope, char *name)
{
	if (!choose_device(scope, NULL))
		return false;
	snprintf(name, VB_SYSFS_NAME_MAX, "%s", vb_sysfs_device(scope)->ibv.name);
	return true;
}

static bool uverbs_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "uverbs%u", scope->index);
	return choose_device(scope, NULL);
}

static bool umad_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "umad%u", scope->index);
	return choose_device(scope, is_infiniband);
}

static bool issm_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "issm%u", scope->index);
	return choose_device(scope, is_infiniband);
}

static bool gid_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "%u", scope->index);
	return (int)scope->index < vb_sysfs_device(scope)->port.attr.gid_tbl_len;
}

static bool pkey_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "%u", scope->index);
	return scope->index < vb_sysfs_device(scope)->port.attr.pkey_tbl_len;
}

static bool interface_at(struct vb_sysfs_scope *scope, char *name)
{
	struct vb_host_address first;

	if (scope->index)
		return false;
	vb_device_interface(vb_sysfs_device(scope), &first);
	snprintf(name, VB_SYSFS_NAME_MAX, "%s", first.interface);
	return true;
}

static const struct vb_sysfs_row port_rows[] = {
	{ "cap_mask", .show = show_capabilities },
	{ "counters", DIRECTORY({ "port_rcv_data", .show = show_received_data },
				{ "port_rcv_packets", .show = show_received_packets },
				{ "port_xmit_data", .show = show_sent_data },
				{ "port_xmit_packets", .show = show_sent_packets }) },
	{ "gid_attrs",
	  DIRECTORY({ "ndevs", .present = lacks_infiniband,
		      DIRECTORY({ .name_at = gid_at, .show = show_gid_interface }) },
		    { "types", DIRECTORY({ .name_at = gid_at, .show = show_gid_type }) }) },
	{ "gids", DIRECTORY({ .name_at = gid_at, .show = show_gid }) },
	{ "hw_counters", DIRECTORY({ "dropped_packets", .show = show_dropped_packets },
				   { "rcvd_pkts", .show = show_received_packets },
				   { "retransmissions", .show = show_retransmissions },
				   { "rnr_naks", .show = show_rnr_naks },
				   { "sent_pkts", .show = show_sent_packets }) },
	{ "lid", .show = show_lid },
	{ "lid_mask_count", .show = show_lmc },
	{ "link_layer", .show = show_link_layer },
	{ "phys_state", .show = show_physical_state },
	{ "pkeys", DIRECTORY({ .name_at = pkey_at, .show = show_pkey }) },
	{ "rate", .show = show_rate },
	{ "sm_lid", .show = show_sm_lid },
	{ "sm_sl", .show = show_sm_sl },
	{ "state", .show = show_state },
	{ 0 },
};

static const struct vb_sysfs_row device_rows[] = {
	{ "device", DIRECTORY({ "local_cpulist", .show = show_cpu_list },
			      { "local_cpus", .show = show_cpu_mask },
			      { "net", DIRECTORY({ .name_at = interface_at,
						   DIRECTORY({ "dev_port", .text = "0" }) }) },
			      { "numa_node", .text = "-1" }) },
	{ "fw_ver", .show = show_firmware },
	{ "hca_type", .text = "verbatim" },
	{ "hw_rev", .show = show_hardware },
	{ "node_desc", .show = show_description },
	{ "node_guid", .show = show_node_guid },
	{ "node_type", .show = show_node_type },
	{ "ports", DIRECTORY({ DIGITS_OF(VB_PORT), .children = port_rows }) },
	{ "sys_image_guid", .show = show_system_guid },
	{ 0 },
};

static const struct vb_sysfs_row mad_file_rows[] = {
	{ "ibdev", .show = show_name },
	{ "port", .text = DIGITS_OF(VB_PORT) },
	{ 0 },
};

const struct vb_sysfs_row vb_sysfs_roots[] = {
	{ "/sys/class/infiniband", DIRECTORY({ .name_at = device_at, .children = device_rows }) },
	{ "/sys/class/infiniband_verbs", DIRECTORY({ "abi_version", .text = "6" },
						   { .name_at = uverbs_at,
						     DIRECTORY({ "abi_version", .text = "1" },
							       { "ibdev", .show = show_name }) }) },
	/* libibumad reads the version as it opens a port. */
	{ "/sys/class/infiniband_mad",
	  DIRECTORY({ "abi_version", .present = has_infiniband, .text = "5" },
		    { "abi_version", .present = lacks_infiniband, .text = "5",
		      .warning = "libibumad needs the InfiniBand subnet: run with --device ib" },
		    { .name_at = issm_at, .children = mad_file_rows },
		    { .name_at = umad_at, .children = mad_file_rows }) },
	{ "/sys/class/misc/rdma_cm", DIRECTORY({ "abi_version", .text = "4" }) },
	{ "/proc/sys/net/rdma_ucm",
	  DIRECTORY({ "max_backlog", .text = DIGITS_OF(VB_DEFAULT_BACKLOG) }) },
	/* uverbsN is only there to be seen: UCX skips a device that has none. */
	{ "/dev/infiniband",
	  DIRECTORY({ .name_at = issm_at, .file = { INFINIBAND_MAJOR, 64, &vb_issm_file } },
		    { "rdma_cm", .file = { MISC_MAJOR, 58, &vb_rdma_cm_file } },
		    { .name_at = umad_at, .file = { INFINIBAND_MAJOR, 0, &vb_umad_file } },
		    { .name_at = uverbs_at, .file = { INFINIBAND_MAJOR, 192 } }) },
	{ 0 },
};
