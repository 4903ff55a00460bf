#include "base/alloc.h"
#include "subnet/agent.h"

#include <string.h>

#define REPEAT_AFTER (250 * VB_MILLISECOND)
#define TRIES 20

struct trap {
	struct vb_list link;
	struct vb_timer timer;
	struct vb_subnet_port *port;
	enum vb_trap number;
	unsigned tries;
	uint64_t tid;
	uint8_t notice[VB_SMP_DATA_LEN];
};

static void discard(struct trap *trap)
{
	vb_timer_cancel(&trap->timer);
	vb_list_remove(&trap->link);
	vb_free(trap);
}

static void transmit(struct trap *trap)
{
	struct vb_mad_addr to = { .lid = vb_port_get(trap->port, VB_PI_SM_LID) };
	uint8_t mad[VB_MAD_LEN] = { 0 };

	vb_mad_header_encode(&(struct vb_mad_header){ .base_version = VB_MAD_BASE_VERSION,
						      .mgmt_class = VB_MAD_CLASS_SM,
						      .class_version = VB_SMP_CLASS_VERSION,
						      .method = VB_MAD_TRAP,
						      .tid = trap->tid,
						      .attribute = VB_SMP_NOTICE },
			     mad);
	memcpy(mad + VB_SMP_DATA, trap->notice, sizeof(trap->notice));
	vb_subnet_send(trap->port, VB_QPN_SMI, &to, mad);
	vb_timer_after(&trap->timer, REPEAT_AFTER);
}

static void repeat(struct vb_timer *timer)
{
	struct trap *trap = vb_container_of(timer, struct trap, timer);

	if (++trap->tries < TRIES)
		transmit(trap);
	else
		discard(trap);
}

/* Sends `notice`, whose details are filled in. It replaces the port's last trap of that number. */
static void raise_trap(struct vb_subnet_port *port, enum vb_trap number, enum vb_notice_type type,
		       uint8_t notice[VB_SMP_DATA_LEN])
{
	struct vb_subnet *subnet = port->node->subnet;

	vb_list_for_each_safe(old, &subnet->traps, struct trap, link)
		if (old->port == port && old->number == number)
			discard(old);

	struct trap *trap = vb_port_get(port, VB_PI_SM_LID) ? vb_alloc(sizeof(*trap)) : NULL;

	if (!trap)
		return;
	vb_field_set(notice, VB_NOTICE_GENERIC, 1);
	vb_field_set(notice, VB_NOTICE_TYPE, type);
	vb_field_set(notice, VB_NOTICE_PRODUCER, port->node->topo->type);
	vb_field_set(notice, VB_NOTICE_TRAP, number);
	vb_field_set(notice, VB_NOTICE_ISSUER_LID, vb_port_lid(port));
	memcpy(trap->notice, notice, sizeof(trap->notice));
	trap->timer.expired = repeat;
	trap->port = port;
	trap->number = number;
	trap->tid = ++subnet->trap_count;
	vb_list_append(&subnet->traps, &trap->link);
	transmit(trap);
}

void vb_trap_link_change(struct vb_subnet_node *node)
{
	uint8_t notice[VB_SMP_DATA_LEN] = { 0 };

	vb_field_set(notice, VB_NOTICE_128_LID, vb_port_lid(&node->ports[0]));
	raise_trap(&node->ports[0], VB_TRAP_LINK_CHANGE, VB_NOTICE_URGENT, notice);
}

void vb_trap_capabilities(struct vb_subnet_port *port)
{
	uint8_t notice[VB_SMP_DATA_LEN] = { 0 };

	vb_field_set(notice, VB_NOTICE_144_LID, vb_port_lid(port));
	vb_field_set(notice, VB_NOTICE_144_CAPABILITIES, vb_port_get(port, VB_PI_CAPABILITIES));
	raise_trap(port, VB_TRAP_CAPABILITIES, VB_NOTICE_INFORMATION, notice);
}

void vb_trap_bad_mkey(const struct vb_arrival *smp)
{
	uint8_t notice[VB_SMP_DATA_LEN] = { 0 };

	vb_field_set(notice, VB_NOTICE_256_LID, smp->from.lid);
	vb_field_set(notice, VB_NOTICE_256_METHOD, smp->header.method);
	vb_field_set(notice, VB_NOTICE_256_ATTRIBUTE, smp->header.attribute);
	vb_field_set(notice, VB_NOTICE_256_MODIFIER, smp->header.modifier);
	vb_field_set(notice, VB_NOTICE_256_MKEY, vb_field_get(smp->mad, VB_SMP_MKEY));
	raise_trap(smp->port, VB_TRAP_BAD_MKEY, VB_NOTICE_SECURITY, notice);
}

void vb_trap_repress(struct vb_subnet_port *port, uint64_t tid)
{
	vb_list_for_each_safe(trap, &port->node->subnet->traps, struct trap, link)
		if (trap->port == port && trap->tid == tid)
			discard(trap);
}

void vb_traps_discard(struct vb_subnet *subnet)
{
	vb_list_for_each_safe(trap, &subnet->traps, struct trap, link)
		discard(trap);
}
