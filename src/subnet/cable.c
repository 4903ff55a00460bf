/* The physical layer: what a link trains to, and who hears when it comes or goes. */
#include "subnet/agent.h"
#include "subnet/manager.h"

#define PLAIN_SPEEDS (VB_SPEED_SDR | VB_SPEED_DDR | VB_SPEED_QDR)
#define EXTENDED_SPEEDS (VB_SPEED_FDR | VB_SPEED_EDR | VB_SPEED_HDR | VB_SPEED_NDR)
#define EXTENDED_SPEED_SHIFT 4
#define EXTENDED_SPEED2_SHIFT 8

static const uint8_t narrowest_first[] = { VB_WIDTH_1X, VB_WIDTH_2X, VB_WIDTH_4X, VB_WIDTH_8X,
					   VB_WIDTH_12X };

static unsigned widths_up_to(uint8_t widest)
{
	unsigned widths = 0;

	for (size_t i = 0; !(widths & widest); i++)
		widths |= narrowest_first[i];
	/* 2x came late, and management tools expect it only where it is in use. */
	return widest == VB_WIDTH_2X ? widths : widths & ~VB_WIDTH_2X;
}

static uint8_t widest_of(unsigned widths)
{
	for (size_t i = VB_COUNT(narrowest_first); i > 0; i--)
		if (widths & narrowest_first[i - 1])
			return narrowest_first[i - 1];
	return 0;
}

static unsigned speeds_enabled(const struct vb_subnet_port *port)
{
	unsigned speeds = vb_port_get(port, VB_PI_SPEED_ENABLED) |
			  vb_port_get(port, VB_PI_EXTENDED_SPEED_ENABLED) << EXTENDED_SPEED_SHIFT;

	if (port->topo->speed == VB_SPEED_FDR10 && (speeds & VB_SPEED_QDR))
		speeds |= VB_SPEED_FDR10;
	/* So that a tool that knows nothing of XDR can still slow a link. */
	if (speeds & VB_SPEED_NDR)
		speeds |= vb_port_get(port, VB_PI_EXTENDED_SPEED2_ENABLED) << EXTENDED_SPEED2_SHIFT;
	return speeds;
}

static void set_up(struct vb_subnet_port *port, uint8_t width, uint16_t speed)
{
	port->speed = speed;
	vb_port_set(port, VB_PI_WIDTH_ACTIVE, width);
	vb_port_set(port, VB_PI_SPEED_ACTIVE, VB_MIN(speed, VB_SPEED_QDR));
	vb_port_set(port, VB_PI_EXTENDED_SPEED_ACTIVE,
		    VB_MIN(speed, VB_SPEED_NDR) >> EXTENDED_SPEED_SHIFT);
	vb_port_set(port, VB_PI_EXTENDED_SPEED2_ACTIVE, speed >> EXTENDED_SPEED2_SHIFT);
	vb_port_set(port, VB_PI_PHYSICAL_STATE, VB_PHYSICAL_UP);
	vb_port_set(port, VB_PI_STATE, VB_LINK_INIT);
}

static void set_down(struct vb_subnet_port *port)
{
	vb_port_set(port, VB_PI_STATE, VB_LINK_DOWN);
	if (vb_port_get(port, VB_PI_PHYSICAL_STATE) == VB_PHYSICAL_UP)
		vb_port_set(port, VB_PI_PHYSICAL_STATE, vb_port_get(port, VB_PI_DOWN_DEFAULT));
}

void vb_link_power_on(struct vb_subnet_port *port)
{
	const struct vb_topology_port *topo = port->topo;
	unsigned speeds = topo->speed * 2U - 1;
	unsigned extended = (speeds & EXTENDED_SPEEDS) >> EXTENDED_SPEED_SHIFT;

	vb_port_set(port, VB_PI_WIDTH_SUPPORTED, widths_up_to(topo->width));
	vb_port_set(port, VB_PI_WIDTH_ENABLED, widths_up_to(topo->width));
	vb_port_set(port, VB_PI_SPEED_SUPPORTED, speeds & PLAIN_SPEEDS);
	vb_port_set(port, VB_PI_SPEED_ENABLED, speeds & PLAIN_SPEEDS);
	vb_port_set(port, VB_PI_EXTENDED_SPEED_SUPPORTED, extended);
	vb_port_set(port, VB_PI_EXTENDED_SPEED_ENABLED, extended);
	vb_port_set(port, VB_PI_EXTENDED_SPEED2_SUPPORTED, speeds >> EXTENDED_SPEED2_SHIFT);
	vb_port_set(port, VB_PI_EXTENDED_SPEED2_ENABLED, speeds >> EXTENDED_SPEED2_SHIFT);
	vb_port_set(port, VB_PI_DOWN_DEFAULT, VB_PHYSICAL_POLLING);
	set_up(port, topo->width, topo->speed);
	if (port->number == 0 && !topo->node->enhanced_port0)
		vb_port_set(port, VB_PI_STATE, VB_LINK_ACTIVE);
	port->unplugged = topo->unplugged;
	if (port->number != 0 && (!port->peer || port->unplugged))
		set_down(port);
}

static void train(struct vb_subnet_port *a, struct vb_subnet_port *b)
{
	uint64_t a_state = vb_port_get(a, VB_PI_PHYSICAL_STATE);
	uint64_t b_state = vb_port_get(b, VB_PI_PHYSICAL_STATE);
	uint8_t width = widest_of(vb_port_get(a, VB_PI_WIDTH_ENABLED) &
				  vb_port_get(b, VB_PI_WIDTH_ENABLED));
	unsigned speeds = speeds_enabled(a) & speeds_enabled(b);

	if (a->unplugged || !width || !speeds)
		return;
	if (a_state == VB_PHYSICAL_DISABLED || b_state == VB_PHYSICAL_DISABLED ||
	    (a_state == VB_PHYSICAL_SLEEP && b_state == VB_PHYSICAL_SLEEP))
		return;
	uint16_t speed = (uint16_t)(1U << (31 - __builtin_clz(speeds)));

	set_up(a, width, speed);
	set_up(b, width, speed);
}

static void report(struct vb_subnet_port *port, bool went_down)
{
	port->counters[VB_COUNTER_LINK_DOWNED] += went_down;
	if (!port->node->is_switch)
		return;
	vb_field_set(port->node->switch_info, VB_SI_PORT_STATE_CHANGE, 1);
	vb_trap_link_change(port->node);
}

void vb_link_retrain(struct vb_subnet_port *port)
{
	struct vb_subnet *subnet = port->node->subnet;
	bool was_up = vb_port_is_up(port);

	if (!port->peer)
		return;
	vb_subnet_will_change(subnet);
	set_down(port);
	set_down(port->peer);
	train(port, port->peer);
	if (!was_up && !vb_port_is_up(port))
		return;
	report(port, was_up);
	report(port->peer, was_up);
	vb_manager_wake(subnet);
}

int vb_subnet_set_cable(struct vb_subnet_port *port, bool plugged)
{
	if (!port->peer)
		return -ENOLINK;
	if (port->unplugged == plugged) {
		port->unplugged = port->peer->unplugged = !plugged;
		vb_link_retrain(port);
	}
	return 0;
}
