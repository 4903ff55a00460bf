/* PortInfo. A Set with any bad value changes nothing. */
#include "subnet/agent.h"
#include "subnet/manager.h"

#include <string.h>

#define PORT_NUMBER 0xff /* of the modifier, whose top bit says "I know extended speeds" */
#define EXTENDED_SPEEDS_OFF 30

static const enum vb_port_info_field of_end_ports[] = {
	VB_PI_MKEY,
	VB_PI_GID_PREFIX,
	VB_PI_LID,
	VB_PI_SM_LID,
	VB_PI_MKEY_LEASE,
	VB_PI_MKEY_PROTECTION,
	VB_PI_LMC,
	VB_PI_SM_SL,
	VB_PI_INIT_REPLY,
	VB_PI_MKEY_VIOLATIONS,
	VB_PI_PKEY_VIOLATIONS,
	VB_PI_QKEY_VIOLATIONS,
	VB_PI_SUBNET_TIMEOUT,
};

static const enum vb_port_info_field of_all_ports[] = {
	VB_PI_VL_HIGH_LIMIT,	VB_PI_STALL_AND_LIFE,	VB_PI_ENFORCE_INBOUND,
	VB_PI_ENFORCE_OUTBOUND, VB_PI_ERROR_THRESHOLDS,
};

static void copy_fields(uint8_t *info, const uint8_t *wanted, const enum vb_port_info_field *fields,
			size_t count)
{
	for (size_t i = 0; i < count; i++)
		vb_field_set(info, fields[i], vb_field_get(wanted, fields[i]));
}

/* For a field in which 0 means "no change". */
static bool take_up_to(uint8_t *info, const uint8_t *wanted, enum vb_port_info_field field,
		       uint64_t largest)
{
	uint64_t value = vb_field_get(wanted, field);

	if (value)
		vb_field_set(info, field, value);
	return value <= largest;
}

/* For a mask in which 0 means "no change" and all ones "whatever is supported". */
static bool take_mask(uint8_t *info, const uint8_t *wanted, enum vb_port_info_field enabled,
		      enum vb_port_info_field supported)
{
	uint64_t value = vb_field_get(wanted, enabled);
	uint64_t allowed = vb_field_get(info, supported);

	if (value == (1U << vb_field_width(enabled)) - 1)
		vb_field_set(info, enabled, allowed);
	else if (enabled == VB_PI_EXTENDED_SPEED_ENABLED && value == EXTENDED_SPEEDS_OFF)
		vb_field_set(info, enabled, 0);
	else if (value & ~allowed)
		return false;
	else if (value)
		vb_field_set(info, enabled, value);
	return true;
}

static bool take_state(uint8_t *info, const uint8_t *wanted)
{
	uint64_t now = vb_field_get(info, VB_PI_STATE);
	uint64_t next = vb_field_get(wanted, VB_PI_STATE);

	if (next <= VB_LINK_DOWN || next == now)
		return true;
	if (next == VB_LINK_INIT || next > VB_LINK_ACTIVE || next != now + 1)
		return false;
	vb_field_set(info, VB_PI_STATE, next);
	return true;
}

static bool take_link(uint8_t *info, const uint8_t *wanted)
{
	return take_state(info, wanted) &&
	       vb_field_get(wanted, VB_PI_PHYSICAL_STATE) <= VB_PHYSICAL_DISABLED &&
	       take_up_to(info, wanted, VB_PI_DOWN_DEFAULT, VB_PHYSICAL_POLLING) &&
	       take_up_to(info, wanted, VB_PI_NEIGHBOR_MTU, vb_field_get(info, VB_PI_MTU_CAP)) &&
	       take_up_to(info, wanted, VB_PI_OPERATIONAL_VLS, vb_field_get(info, VB_PI_VL_CAP)) &&
	       take_mask(info, wanted, VB_PI_WIDTH_ENABLED, VB_PI_WIDTH_SUPPORTED) &&
	       take_mask(info, wanted, VB_PI_SPEED_ENABLED, VB_PI_SPEED_SUPPORTED) &&
	       take_mask(info, wanted, VB_PI_EXTENDED_SPEED_ENABLED,
			 VB_PI_EXTENDED_SPEED_SUPPORTED) &&
	       take_mask(info, wanted, VB_PI_EXTENDED_SPEED2_ENABLED,
			 VB_PI_EXTENDED_SPEED2_SUPPORTED);
}

static bool take_address(uint8_t *info, const uint8_t *wanted)
{
	copy_fields(info, wanted, of_end_ports, VB_COUNT(of_end_ports));
	return vb_field_get(info, VB_PI_LID) < VB_LID_MULTICAST &&
	       vb_field_get(info, VB_PI_SM_LID) < VB_LID_MULTICAST;
}

static int set_port_info(struct vb_access *access, struct vb_subnet_port *port)
{
	const uint8_t *wanted = access->wanted;
	uint64_t physical = vb_field_get(wanted, VB_PI_PHYSICAL_STATE);
	bool has_link = port->number != 0 || port->node->topo->enhanced_port0;
	uint8_t info[VB_SMP_DATA_LEN];

	memcpy(info, port->info, sizeof(info));
	copy_fields(info, wanted, of_all_ports, VB_COUNT(of_all_ports));
	if ((has_link && !take_link(info, wanted)) ||
	    (vb_end_port(port) == port && !take_address(info, wanted)))
		return VB_MAD_STATUS_BAD_VALUE;
	memcpy(port->info, info, sizeof(info));
	port->reregistrations += vb_field_get(wanted, VB_PI_REREGISTER);
	if (port->number != 0 && physical)
		vb_port_set(port, VB_PI_PHYSICAL_STATE, physical);
	if (physical || vb_field_get(wanted, VB_PI_STATE) == VB_LINK_DOWN)
		access->retrain = port;
	else
		vb_manager_wake(port->node->subnet);
	return 0;
}

int vb_access_port_info(struct vb_access *access)
{
	struct vb_subnet_port *port = vb_named_port(access->entry, access->modifier & PORT_NUMBER);

	if (!port)
		return VB_MAD_STATUS_BAD_VALUE;
	int status = access->wanted ? set_port_info(access, port) : 0;

	memcpy(access->answer, port->info, VB_SMP_DATA_LEN);
	vb_field_set(access->answer, VB_PI_LOCAL_PORT, access->entry->number);
	if (access->retrain && port->peer)
		vb_field_set(access->answer, VB_PI_STATE, VB_LINK_DOWN);
	return status;
}

/* Tells FDR10 from QDR. It follows the topology, so a Set only reads it. */
int vb_access_mellanox_port_info(struct vb_access *access)
{
	struct vb_subnet_port *port = vb_named_port(access->entry, access->modifier & PORT_NUMBER);

	if (!port)
		return VB_MAD_STATUS_BAD_VALUE;
	bool supported = port->topo->speed == VB_SPEED_FDR10;

	vb_field_set(access->answer, VB_MELLANOX_FDR10_SUPPORTED, supported);
	vb_field_set(access->answer, VB_MELLANOX_FDR10_ENABLED, supported);
	vb_field_set(access->answer, VB_MELLANOX_FDR10_ACTIVE, port->speed == VB_SPEED_FDR10);
	return 0;
}

void vb_port_advertise_manager(struct vb_subnet_port *port, bool running)
{
	uint64_t others = vb_port_get(port, VB_PI_CAPABILITIES) & ~(uint64_t)VB_CAP_SM;

	vb_port_set(port, VB_PI_CAPABILITIES, running ? others | VB_CAP_SM : others);
}
