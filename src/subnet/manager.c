#include "subnet/manager.h"

#include "base/alloc.h"
#include "subnet/agent.h"

#include <string.h>

#define RETRY_AFTER (100 * VB_MILLISECOND)

static void dismiss(struct vb_subnet *subnet)
{
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));) {
		if (port->manager == port)
			vb_port_advertise_manager(port, false);
		port->manager = NULL;
	}
}

/* Gives `home` every end port that can be reached from its switch. */
static void spread(struct vb_subnet_port *home, struct vb_subnet_node **queue)
{
	size_t count = 0;

	home->manager = home;
	queue[count++] = home->node;
	for (size_t next = 0; next < count; next++) {
		for (unsigned i = 1; i <= queue[next]->port_count; i++) {
			struct vb_subnet_port *exit = &queue[next]->ports[i];

			if (!vb_port_is_up(exit) || vb_end_port(exit->peer)->manager)
				continue;
			vb_end_port(exit->peer)->manager = home;
			if (exit->peer->node->is_switch)
				queue[count++] = exit->peer->node;
		}
	}
}

static int elect(struct vb_subnet *subnet)
{
	struct vb_subnet_node **queue =
		vb_alloc_array(subnet->node_count, sizeof(struct vb_subnet_node *));

	if (!queue)
		return -ENOMEM;
	dismiss(subnet);
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));) {
		if (port->manager)
			continue;
		if (port->number == 0)
			spread(port, queue);
		else if (vb_port_is_up(port) && !port->node->is_switch &&
			 !port->peer->node->is_switch)
			port->manager = port->peer->manager = port;
	}
	vb_free(queue);
	return 0;
}

static bool claim_lids(struct vb_manager *manager, struct vb_subnet_port *port, unsigned base,
		       unsigned lmc)
{
	unsigned end = base + (1U << lmc);

	if (!base || base % (1U << lmc) || end > VB_LID_MULTICAST)
		return false;
	for (unsigned lid = base; lid < end; lid++)
		if (manager->by_lid[lid])
			return false;
	for (unsigned lid = base; lid < end; lid++)
		manager->by_lid[lid] = port;
	manager->top_lid = (uint16_t)VB_MAX(manager->top_lid, end - 1);
	vb_port_set(port, VB_PI_LID, base);
	vb_port_set(port, VB_PI_LMC, lmc);
	return true;
}

/* A port keeps the LID it has, or gets the one in the topology file, or else the lowest free. */
static void assign_lids(struct vb_manager *manager)
{
	struct vb_subnet *subnet = manager->subnet;
	unsigned next = 1;

	memset(manager->by_lid, 0, (manager->top_lid + 1U) * sizeof(struct vb_subnet_port *));
	manager->top_lid = 0;
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));)
		if (!claim_lids(manager, port, vb_port_lid(port), vb_port_get(port, VB_PI_LMC)))
			vb_port_set(port, VB_PI_LID, 0);
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));)
		if (port->manager && !vb_port_lid(port))
			claim_lids(manager, port, port->topo->lid, port->topo->lmc);
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));)
		while (port->manager && !vb_port_lid(port) && next < VB_LID_MULTICAST)
			claim_lids(manager, port, next++, 0);
}

static void activate(struct vb_subnet *subnet)
{
	for (struct vb_subnet_port *port = NULL; (port = vb_subnet_next_port(subnet, port));) {
		if (!vb_port_is_up(port) || !vb_port_lid(vb_end_port(port)))
			continue;
		vb_port_set(port, VB_PI_STATE, VB_LINK_ACTIVE);
		if (!port->manager)
			continue;
		vb_port_set(port, VB_PI_SM_LID, vb_port_lid(port->manager));
		vb_port_set(port, VB_PI_SUBNET_TIMEOUT, VB_SUBNET_LIFETIME);
		vb_port_advertise_manager(port, port->manager == port);
		if (port->number == 0)
			vb_field_set(port->node->switch_info, VB_SI_PORT_STATE_CHANGE, 0);
	}
}

static int sweep(struct vb_manager *manager)
{
	vb_subnet_will_change(manager->subnet);

	int err = elect(manager->subnet);

	if (err)
		return err;
	assign_lids(manager);
	activate(manager->subnet);
	err = vb_route_unicast(manager);
	for (size_t i = 0; !err && i < VB_SUBNET_MULTICAST_LIDS; i++)
		if (manager->groups[i])
			err = vb_route_multicast(manager, i);
	manager->activity++;
	return err;
}

static void sweep_again(struct vb_work *work)
{
	struct vb_manager *manager = vb_container_of(work, struct vb_manager, sweep);

	/* Programs should see a link that bounced go down before they see it active again. */
	vb_subnet_announce(manager->subnet);
	if (sweep(manager))
		vb_timer_after(&manager->retry, RETRY_AFTER);
}

static void retry_sweep(struct vb_timer *timer)
{
	vb_work_defer(&vb_container_of(timer, struct vb_manager, retry)->sweep);
}

int vb_manager_start(struct vb_subnet *subnet)
{
	struct vb_manager *manager = vb_alloc(sizeof(*manager));

	if (!manager)
		return -ENOMEM;
	manager->subnet = subnet;
	manager->sweep.run = sweep_again;
	manager->retry.expired = retry_sweep;

	int err = vb_admin_start(manager);

	if (err) {
		vb_free(manager);
		return err;
	}
	subnet->manager = manager;
	return sweep(manager);
}

void vb_manager_stop(struct vb_subnet *subnet)
{
	struct vb_manager *manager = subnet->manager;

	if (!manager)
		return;
	vb_admin_stop(manager);
	vb_timer_cancel(&manager->retry);
	vb_work_cancel(&manager->sweep);
	dismiss(subnet);
	vb_free(manager);
	subnet->manager = NULL;
}

void vb_manager_wake(struct vb_subnet *subnet)
{
	if (subnet->manager)
		vb_work_defer(&subnet->manager->sweep);
}
