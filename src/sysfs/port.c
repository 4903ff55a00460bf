/* A port's entries, in the formats of Linux's sysfs-class-infiniband ABI. */
#include <inttypes.h>

#include "base/bytes.h"
#include "lab/control/ledger.h"
#include "sysfs/tree.h"
#include "wire/link_rate.h"

VB_SHOW(lid, "0x%x", port->lid)
VB_SHOW(lmc, "%u", port->lmc)
VB_SHOW(sm_lid, "0x%x", port->sm_lid)
VB_SHOW(sm_sl, "%u", port->sm_sl)
VB_SHOW(capabilities, "0x%08x", port->port_cap_flags)
VB_SHOW(link_layer, "%s", vb_device_is_infiniband(device) ? "InfiniBand" : "Ethernet")
VB_SHOW(state, "%d: %s", port->state,
	VB_WORD_FOR(port->state, "NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"))
VB_SHOW(physical_state, "%u: %s", port->phys_state,
	VB_WORD_FOR(port->phys_state, "<unknown>", "Sleep", "Polling", "Disabled",
		    "PortConfigurationTraining", "LinkUp", "LinkErrorRecovery", "Phy Test"))
VB_SHOW(pkey, "0x%04x", device->port.pkeys[index])
VB_SHOW(gid_type, "%s",
	device->port.gids[index].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1")
VB_SHOW(gid_interface, "%s", device->port.gids[index].interface)

/* Data is counted in four-byte words. */
VB_SHOW(sent_data, "%" PRIu64, scope->counters->named.sent_bytes / 4)
VB_SHOW(received_data, "%" PRIu64, scope->counters->named.received_bytes / 4)
VB_SHOW(sent_packets, "%" PRIu64, scope->counters->named.sent_packets)
VB_SHOW(received_packets, "%" PRIu64, scope->counters->named.received_packets)
VB_SHOW(counter, "%" PRIu64, scope->counters->at[vb_hardware_counters[index].index])

void vb_sysfs_show_groups(char *text, const void *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += 2)
		text += snprintf(text, sizeof(":ffff"), "%s%04x", at ? ":" : "",
				 vb_be16((const uint8_t *)bytes + at));
}

static void show_gid(const struct vb_sysfs_scope *scope, char *text)
{
	vb_sysfs_show_groups(text, &(*scope->chosen)->port.gids[scope->index].gid, VB_GID_LEN);
}

static void show_rate(const struct vb_sysfs_scope *scope, char *text)
{
	const struct vb_port *port = &(*scope->chosen)->port;
	struct vb_lane_speed speed =
		vb_lane_speed(VB_MAX(port->attr.active_speed, port->active_speed_ex));
	unsigned lanes = vb_width_lanes(port->attr.active_width), tenths = lanes * speed.tenths;

	snprintf(text, VB_SYSFS_TEXT_MAX - 1, "%u%s Gb/sec (%uX %s)", tenths / 10,
		 tenths % 10 ? ".5" : "", lanes, speed.name);
}

static bool gid_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "%u", scope->index);
	return (int)scope->index < (*scope->chosen)->port.attr.gid_tbl_len;
}

static bool pkey_at(struct vb_sysfs_scope *scope, char *name)
{
	snprintf(name, VB_SYSFS_NAME_MAX, "%u", scope->index);
	return scope->index < (*scope->chosen)->port.attr.pkey_tbl_len;
}

static bool counter_at(struct vb_sysfs_scope *scope, char *name)
{
	const char *own = vb_hardware_counters[scope->index].name;

	snprintf(name, VB_SYSFS_NAME_MAX, "%s", own ? own : "");
	return own;
}

/* A link that is no cable has none of these errors. */
static bool flawless_at(struct vb_sysfs_scope *scope, char *name)
{
	static const char *const names[] = { "VL15_dropped",
					     "excessive_buffer_overrun_errors",
					     "link_error_recovery",
					     "local_link_integrity_errors",
					     "port_rcv_errors",
					     "port_rcv_remote_physical_errors",
					     "port_rcv_switch_relay_errors",
					     "port_xmit_wait",
					     "symbol_error" };

	snprintf(name, VB_SYSFS_NAME_MAX, "%s", vb_word_for(scope->index, names, VB_COUNT(names)));
	return scope->index < VB_COUNT(names);
}

static bool is_ethernet(const struct vb_sysfs_scope *scope)
{
	return !vb_device_is_infiniband(*scope->chosen);
}

const struct vb_sysfs_row vb_sysfs_port_rows[] = {
	{ "cap_mask", .show = show_capabilities },
	{ "counters", .has_counters = true,
	  VB_DIRECTORY({ "port_rcv_data", .show = show_received_data },
		       { "port_rcv_packets", .show = show_received_packets },
		       { "port_xmit_data", .show = show_sent_data },
		       { "port_xmit_packets", .show = show_sent_packets },
		       { .name_at = flawless_at, .text = "0" }) },
	{ "gid_attrs",
	  VB_DIRECTORY({ "ndevs", .present = is_ethernet,
			 VB_DIRECTORY({ .name_at = gid_at, .show = show_gid_interface }) },
		       { "types", VB_DIRECTORY({ .name_at = gid_at, .show = show_gid_type }) }) },
	{ "gids", VB_DIRECTORY({ .name_at = gid_at, .show = show_gid }) },
	{ "hw_counters", .has_counters = true,
	  VB_DIRECTORY({ .name_at = counter_at, .show = show_counter }) },
	{ "lid", .show = show_lid },
	{ "lid_mask_count", .show = show_lmc },
	{ "link_layer", .show = show_link_layer },
	{ "phys_state", .show = show_physical_state },
	{ "pkeys", VB_DIRECTORY({ .name_at = pkey_at, .show = show_pkey }) },
	{ "rate", .show = show_rate },
	{ "sm_lid", .show = show_sm_lid },
	{ "sm_sl", .show = show_sm_sl },
	{ "state", .show = show_state },
	{ 0 },
};
