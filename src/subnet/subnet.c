#include "base/alloc.h"
#include "base/bytes.h"
#include "subnet/agent.h"
#include "subnet/manager.h"

#define VL_CAP 4 /* VL 0 to 7 */
#define END_PORT_CAPABILITIES                                                                      \
	(VB_CAP_TRAPS | VB_CAP_SL_MAPPING | VB_CAP_SYSTEM_GUID | VB_CAP_EXTENDED_SPEEDS |          \
	 VB_CAP_CAPABILITIES2 | VB_CAP_CAPABILITY_NOTICE)

static void init_end_port(struct vb_subnet_port *port)
{
	bool adapter = port->node->topo->type == VB_NODE_ADAPTER;

	vb_put_be64(port->guids, port->topo->guid);
	vb_port_set(port, VB_PI_GID_PREFIX, VB_GID_PREFIX_DEFAULT);
	vb_port_set(port, VB_PI_CAPABILITIES,
		    END_PORT_CAPABILITIES | (adapter ? VB_CAP_CM | VB_CAP_REREGISTER : 0));
	vb_port_set(port, VB_PI_CAPABILITIES2,
		    VB_CAP2_WIDTH_2X | VB_CAP2_HDR | VB_CAP2_NDR | VB_CAP2_EXTENDED_SPEEDS2 |
			    VB_CAP2_XDR);
	vb_port_set(port, VB_PI_GUID_CAP, VB_SUBNET_GUIDS);
	vb_port_set(port, VB_PI_RESPONSE_TIME, VB_SUBNET_LIFETIME);
	vb_hash_insert(&port->node->subnet->ports_by_guid, &port->by_guid, port->topo->guid);
}

static void init_port(struct vb_subnet *subnet, struct vb_subnet_port *port)
{
	if (port->topo->peer)
		port->peer = vb_subnet_port(subnet, port->topo->peer);
	vb_put_be16(port->pkeys, VB_PKEY_DEFAULT);
	vb_port_set(port, VB_PI_MTU_CAP, VB_SUBNET_MTU);
	vb_port_set(port, VB_PI_NEIGHBOR_MTU, VB_SUBNET_MTU);
	vb_port_set(port, VB_PI_VL_CAP, VL_CAP);
	vb_port_set(port, VB_PI_OPERATIONAL_VLS, VL_CAP);
	vb_port_set(port, VB_PI_ARBITRATION_HIGH_CAP, VB_SUBNET_ARBITRATION_ENTRIES);
	vb_port_set(port, VB_PI_ARBITRATION_LOW_CAP, VB_SUBNET_ARBITRATION_ENTRIES);
	if (vb_topology_is_end_port(port->topo))
		init_end_port(port);
	vb_link_power_on(port);
}

static void init_switch_info(struct vb_subnet_node *node)
{
	uint8_t *info = node->switch_info;

	vb_field_set(info, VB_SI_LINEAR_CAP, VB_LID_MULTICAST);
	vb_field_set(info, VB_SI_MULTICAST_CAP, VB_SUBNET_MULTICAST_LIDS);
	vb_field_set(info, VB_SI_PORT_STATE_CHANGE, 1);
	vb_field_set(info, VB_SI_ENFORCEMENT_CAP, VB_SUBNET_PKEYS);
	vb_field_set(info, VB_SI_CAN_ENFORCE_INBOUND, 1);
	vb_field_set(info, VB_SI_CAN_ENFORCE_OUTBOUND, 1);
	vb_field_set(info, VB_SI_ENHANCED_PORT0, node->topo->enhanced_port0);
}

static struct vb_subnet_node *create_node(struct vb_subnet *subnet,
					  const struct vb_topology_node *topo)
{
	struct vb_subnet_node *node =
		vb_alloc(sizeof(*node) + (topo->port_count + 1U) * sizeof(node->ports[0]));

	if (!node)
		return NULL;
	node->subnet = subnet;
	node->topo = topo;
	node->is_switch = topo->type == VB_NODE_SWITCH;
	node->port_count = topo->port_count;
	for (unsigned i = 0; i <= node->port_count; i++) {
		node->ports[i].node = node;
		node->ports[i].topo = &topo->ports[i];
		node->ports[i].number = (uint8_t)i;
	}
	if (node->is_switch)
		init_switch_info(node);
	return node;
}

static bool create_nodes(struct vb_subnet *subnet, const struct vb_topology *topology)
{
	subnet->nodes = vb_alloc_array(topology->node_count, sizeof(struct vb_subnet_node *));
	if (!subnet->nodes)
		return false;
	for (uint32_t i = 0; i < topology->node_count; i++) {
		subnet->nodes[i] = create_node(subnet, topology->nodes[i]);
		if (!subnet->nodes[i])
			return false;
		subnet->node_count++;
	}
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));)
		init_port(subnet, port);
	return true;
}

static void settle(struct vb_work *work)
{
	struct vb_subnet *subnet = vb_container_of(work, struct vb_subnet, work);

	vb_packets_carry(subnet);
	vb_subnet_announce(subnet);
}

struct vb_subnet *vb_subnet_create(const struct vb_topology *topology, bool managed,
				   const struct vb_subnet_ops *ops, void *owner)
{
	struct vb_subnet *subnet = vb_alloc(sizeof(*subnet));

	if (!subnet)
		return NULL;
	subnet->ops = ops;
	subnet->owner = owner;
	subnet->work.run = settle;
	vb_list_init(&subnet->packets);
	vb_list_init(&subnet->traps);
	if (!create_nodes(subnet, topology) || (managed && vb_manager_start(subnet))) {
		vb_subnet_destroy(subnet);
		return NULL;
	}
	return subnet;
}

void vb_subnet_destroy(struct vb_subnet *subnet)
{
	vb_manager_stop(subnet);
	vb_traps_discard(subnet);
	vb_packets_discard(subnet);
	vb_work_cancel(&subnet->work);
	vb_hash_clear(&subnet->ports_by_guid);
	for (uint32_t i = 0; i < subnet->node_count; i++) {
		vb_free(subnet->nodes[i]->linear);
		vb_free(subnet->nodes[i]->sl_to_vl);
		vb_free(subnet->nodes[i]->multicast);
		vb_free(subnet->nodes[i]);
	}
	vb_free(subnet->nodes);
	vb_free(subnet);
}

void vb_subnet_will_change(struct vb_subnet *subnet)
{
	subnet->ops->collect(subnet->owner);
	subnet->changed = true;
	subnet->flood.from = NULL;
	vb_work_defer(&subnet->work);
}

void vb_subnet_announce(struct vb_subnet *subnet)
{
	if (!subnet->changed)
		return;
	subnet->changed = false;
	subnet->ops->changed(subnet->owner);
}

struct vb_subnet_port *vb_subnet_port(struct vb_subnet *subnet, const struct vb_topology_port *topo)
{
	return &subnet->nodes[topo->node->index]->ports[topo->number];
}

const struct vb_topology_node *vb_subnet_node_of(const struct vb_subnet_port *port)
{
	return port->topo->node;
}

struct vb_subnet_port *vb_subnet_find_guid(struct vb_subnet *subnet, uint64_t guid)
{
	struct vb_hash_node *found = vb_hash_find(&subnet->ports_by_guid, guid);
	struct vb_subnet_port *port = NULL;

	/* A dump leaves out ports with no cable, and the GUID made up for one may be another's. */
	for (; found && (!port || (port->number && !port->peer)); found = vb_hash_find_next(found))
		port = vb_container_of(found, struct vb_subnet_port, by_guid);
	return port;
}

struct vb_subnet_port *vb_subnet_next_port(struct vb_subnet *subnet, struct vb_subnet_port *port)
{
	if (port && port->number < port->node->port_count)
		return port + 1;
	uint32_t next = port ? port->node->topo->index + 1 : 0;

	if (next == subnet->node_count)
		return NULL;
	return &subnet->nodes[next]->ports[subnet->nodes[next]->is_switch ? 0 : 1];
}

void vb_port_gid(const struct vb_subnet_port *port, uint8_t gid[16])
{
	vb_put_be64(gid, vb_port_get(port, VB_PI_GID_PREFIX));
	vb_put_be64(gid + 8, port->topo->guid);
}

void vb_subnet_port_status(const struct vb_subnet_port *port, struct vb_subnet_port_status *status)
{
	*status = (struct vb_subnet_port_status){
		.guid = port->topo->guid,
		.gid_prefix = vb_port_get(port, VB_PI_GID_PREFIX),
		.capabilities = vb_port_get(port, VB_PI_CAPABILITIES),
		.reregistrations = port->reregistrations,
		.capabilities2 = vb_port_get(port, VB_PI_CAPABILITIES2),
		.lid = vb_port_lid(port),
		.sm_lid = vb_port_get(port, VB_PI_SM_LID),
		.lmc = vb_port_get(port, VB_PI_LMC),
		.sm_sl = vb_port_get(port, VB_PI_SM_SL),
		.state = vb_port_get(port, VB_PI_STATE),
		.physical_state = vb_port_get(port, VB_PI_PHYSICAL_STATE),
		.width = vb_port_get(port, VB_PI_WIDTH_ACTIVE),
		.speed = port->speed,
		.mtu = vb_port_get(port, VB_PI_NEIGHBOR_MTU),
		.vl_cap = vb_port_get(port, VB_PI_VL_CAP),
		.subnet_timeout = vb_port_get(port, VB_PI_SUBNET_TIMEOUT),
		.init_reply = vb_port_get(port, VB_PI_INIT_REPLY),
	};
	for (size_t i = 0; i < VB_SUBNET_PKEYS; i++)
		status->pkeys[i] = vb_be16(port->pkeys + 2 * i);
}

int vb_subnet_set_manager(struct vb_subnet_port *port, bool running)
{
	struct vb_subnet *subnet = port->node->subnet;

	if (running == port->runs_manager)
		return running ? -EBUSY : 0;
	vb_subnet_will_change(subnet);
	vb_manager_stop(subnet);
	port->runs_manager = running;
	vb_port_advertise_manager(port, running);
	vb_trap_capabilities(port);
	return 0;
}

bool vb_subnet_is_self_managed(const struct vb_subnet *subnet)
{
	return subnet->manager != NULL;
}

bool vb_node_grow_linear(struct vb_subnet_node *node, uint32_t size)
{
	if (size <= node->linear_size)
		return true;
	uint8_t *linear = vb_resize(node->linear, size);

	if (!linear)
		return false;
	memset(linear + node->linear_size, VB_NO_ROUTE, size - node->linear_size);
	node->linear = linear;
	node->linear_size = size;
	return true;
}

bool vb_node_make_multicast(struct vb_subnet_node *node)
{
	if (!node->multicast)
		node->multicast = vb_alloc_array(VB_SUBNET_MULTICAST_LIDS,
						 vb_multicast_positions(node) * sizeof(uint16_t));
	return node->multicast != NULL;
}
