/* The subnet management agent: M_Key checks, and the attributes of a node as a whole. */
#include "subnet/agent.h"

#include "subnet/manager.h"

#include <string.h>

enum protection {
	READABLE,
	KEY_HIDDEN,
	UNREADABLE
};

struct vb_subnet_port *vb_named_port(struct vb_subnet_port *entry, uint32_t number)
{
	struct vb_subnet_node *node = entry->node;

	if (number > node->port_count)
		return NULL;
	return number || node->is_switch ? &node->ports[number] : entry;
}

void vb_node_info_encode(struct vb_subnet_port *entry, uint8_t info[VB_NODE_INFO_LEN])
{
	const struct vb_topology_node *node = entry->node->topo;

	vb_field_set(info, VB_NI_BASE_VERSION, VB_MAD_BASE_VERSION);
	vb_field_set(info, VB_NI_CLASS_VERSION, VB_SMP_CLASS_VERSION);
	vb_field_set(info, VB_NI_TYPE, node->type);
	vb_field_set(info, VB_NI_PORT_COUNT, node->port_count);
	vb_field_set(info, VB_NI_SYSTEM_GUID, node->system_guid);
	vb_field_set(info, VB_NI_NODE_GUID, node->guid);
	vb_field_set(info, VB_NI_PORT_GUID, vb_end_port(entry)->topo->guid);
	vb_field_set(info, VB_NI_PARTITION_CAP, VB_SUBNET_PKEYS);
	vb_field_set(info, VB_NI_DEVICE_ID, node->device_id);
	vb_field_set(info, VB_NI_LOCAL_PORT, entry->number);
	vb_field_set(info, VB_NI_VENDOR_ID, node->vendor_id);
}

void vb_node_description_encode(const struct vb_subnet_node *node, uint8_t text[VB_SMP_DATA_LEN])
{
	memcpy(text, node->topo->description, VB_SMP_DATA_LEN);
}

static int access_node_info(struct vb_access *access)
{
	vb_node_info_encode(access->entry, access->answer);
	return 0;
}

static int access_description(struct vb_access *access)
{
	vb_node_description_encode(access->node, access->answer);
	return 0;
}

static int access_switch_info(struct vb_access *access)
{
	static const unsigned writable[] = { VB_SI_LINEAR_TOP, VB_SI_DEFAULT_PORTS,
					     VB_SI_LIFETIME };
	const uint8_t *wanted = access->wanted;
	uint8_t *info = access->node->switch_info;
	bool bad = wanted && vb_field_get(wanted, VB_SI_LINEAR_TOP) >= VB_LID_MULTICAST;

	if (wanted && !bad) {
		for (size_t i = 0; i < VB_COUNT(writable); i++)
			vb_field_set(info, writable[i], vb_field_get(wanted, writable[i]));
		if (vb_field_get(wanted, VB_SI_PORT_STATE_CHANGE))
			vb_field_set(info, VB_SI_PORT_STATE_CHANGE, 0);
	}
	memcpy(access->answer, info, VB_SMP_DATA_LEN);
	return bad ? VB_MAD_STATUS_BAD_VALUE : 0;
}

/* Where no manager runs, the state reads "not active". */
static int access_sm_info(struct vb_access *access)
{
	const struct vb_subnet_port *port = vb_end_port(access->entry);

	vb_field_set(access->answer, VB_SMI_GUID, port->topo->guid);
	if (port->manager == port) {
		vb_field_set(access->answer, VB_SMI_STATE, VB_SM_STATE_MASTER);
		vb_field_set(access->answer, VB_SMI_ACTIVITY,
			     ++access->node->subnet->manager->activity);
	}
	return 0;
}

enum {
	SETTABLE = 1,
	SWITCH_ONLY = 2
};

static const struct attribute {
	uint16_t id;
	uint8_t flags;
	int (*access)(struct vb_access *access);
} attributes[] = {
	{ VB_SMP_PORT_INFO, SETTABLE, vb_access_port_info },
	{ VB_SMP_NODE_INFO, 0, access_node_info },
	{ VB_SMP_NODE_DESCRIPTION, 0, access_description },
	{ VB_SMP_SWITCH_INFO, SETTABLE | SWITCH_ONLY, access_switch_info },
	{ VB_SMP_GUID_INFO, SETTABLE, vb_access_guids },
	{ VB_SMP_PKEY_TABLE, SETTABLE, vb_access_pkeys },
	{ VB_SMP_SL_TO_VL, SETTABLE, vb_access_sl_to_vl },
	{ VB_SMP_VL_ARBITRATION, SETTABLE, vb_access_arbitration },
	{ VB_SMP_LINEAR_TABLE, SETTABLE | SWITCH_ONLY, vb_access_linear_table },
	{ VB_SMP_MULTICAST_TABLE, SETTABLE | SWITCH_ONLY, vb_access_multicast_table },
	{ VB_SMP_SM_INFO, 0, access_sm_info },
	{ VB_SMP_MELLANOX_PORT_INFO, SETTABLE, vb_access_mellanox_port_info },
};

static int access_attribute(struct vb_arrival *smp)
{
	const struct attribute *attribute = attributes;
	bool set = smp->header.method == VB_MAD_SET;
	uint8_t answer[VB_SMP_DATA_LEN] = { 0 };
	struct vb_access access = {
		.entry = smp->entry,
		.node = smp->entry->node,
		.modifier = smp->header.modifier,
		.wanted = set ? smp->mad + VB_SMP_DATA : NULL,
		.answer = answer,
	};

	while (attribute->id != smp->header.attribute)
		if (++attribute == attributes + VB_COUNT(attributes))
			return VB_MAD_STATUS_BAD_ATTRIBUTE;
	if ((set && !(attribute->flags & SETTABLE)) ||
	    ((attribute->flags & SWITCH_ONLY) && !access.node->is_switch))
		return VB_MAD_STATUS_BAD_ATTRIBUTE;
	if (set)
		vb_subnet_will_change(access.node->subnet);

	int status = attribute->access(&access);

	memcpy(smp->mad + VB_SMP_DATA, answer, sizeof(answer));
	smp->retrain = access.retrain;
	return status;
}

static bool has_right_key(const struct vb_arrival *smp)
{
	uint64_t key = vb_port_get(smp->port, VB_PI_MKEY);

	return !key || key == vb_field_get(smp->mad, VB_SMP_MKEY);
}

/* A violation starts the lease. Unless the key's owner is heard from in time, protection ends. */
static bool check_key(const struct vb_arrival *smp)
{
	struct vb_subnet_port *port = smp->port;
	uint64_t lease = vb_port_get(port, VB_PI_MKEY_LEASE);

	if (port->lease_end && vb_now() >= port->lease_end) {
		vb_port_set(port, VB_PI_MKEY_PROTECTION, READABLE);
		port->lease_end = 0;
	}
	if (has_right_key(smp)) {
		port->lease_end = 0;
		return true;
	}
	if (smp->header.method == VB_MAD_GET &&
	    vb_port_get(port, VB_PI_MKEY_PROTECTION) < UNREADABLE)
		return true;
	vb_field_set_saturating(port->info, VB_PI_MKEY_VIOLATIONS,
				vb_port_get(port, VB_PI_MKEY_VIOLATIONS) + 1);
	if (lease && !port->lease_end)
		port->lease_end = vb_now() + lease * VB_SECOND;
	vb_trap_bad_mkey(smp);
	return false;
}

int vb_agent_serve_smp(struct vb_arrival *smp)
{
	const struct vb_mad_header *header = &smp->header;
	struct vb_subnet_port *port = smp->port;

	if (header->method & VB_MAD_RESPONSE)
		return VB_AGENT_NOT_MINE;
	if (header->method == VB_MAD_TRAP)
		return port->manager == port ? 0 : VB_AGENT_NOT_MINE;
	if (header->attribute == VB_SMP_SM_INFO && port->runs_manager)
		return VB_AGENT_NOT_MINE;
	if (header->method == VB_MAD_TRAP_REPRESS) {
		/* A wrong key raises no trap here, or the two would answer each other for ever. */
		if (has_right_key(smp))
			vb_trap_repress(port, header->tid);
		return VB_AGENT_SILENT;
	}
	if (header->base_version != VB_MAD_BASE_VERSION || !check_key(smp))
		return VB_AGENT_SILENT;
	if (header->class_version != VB_SMP_CLASS_VERSION)
		return VB_MAD_STATUS_BAD_VERSION;
	if (header->method != VB_MAD_GET && header->method != VB_MAD_SET)
		return VB_MAD_STATUS_BAD_METHOD;

	bool hide_key = header->attribute == VB_SMP_PORT_INFO && !has_right_key(smp) &&
			vb_port_get(port, VB_PI_MKEY_PROTECTION) == KEY_HIDDEN;
	int status = access_attribute(smp);

	if (hide_key)
		vb_field_set(smp->mad + VB_SMP_DATA, VB_PI_MKEY, 0);
	return status;
}
