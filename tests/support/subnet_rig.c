#include "support/subnet_rig.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/loop.h"

static const char usual[] = "Switch 4 \"left\"\n[1] \"a\"[1]\n[3] \"top\"[2]\n[4] \"right\"[4]\n"
			    "Switch 4 \"top\"\n[1] \"right\"[3]\n"
			    "Switch 4 \"right\"\n[1] \"b\"[1]\n[2] \"c\"[1] # 1xSDR\n"
			    "caguid=0xa0\nCa 1 \"a\"\n"
			    "caguid=0xb0\nCa 1 \"b\"\n"
			    "caguid=0xc0\nCa 1 \"c\"\n";

static void deliver(void *owner, uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *from,
		    const uint8_t mad[VB_MAD_LEN])
{
	struct subnet_rig *rig = owner;

	rig->deliveries++;
	rig->port_guid = port_guid;
	rig->from = *from;
	memcpy(rig->mad, mad, VB_MAD_LEN);
}

static void ignore(void *owner)
{
}

struct vb_subnet_port *subnet_rig_port(struct subnet_rig *rig, const char *node, unsigned number)
{
	struct vb_topology_error error;

	return vb_subnet_port(rig->subnet,
			      &vb_topology_find_node(&rig->topology, node, &error)->ports[number]);
}

void subnet_rig_open_topology(struct subnet_rig *rig, const char *text, bool managed)
{
	static const struct vb_subnet_ops ops = { deliver, ignore, ignore };
	struct vb_topology_error error;

	if (!vb_clock_is_virtual())
		vb_clock_make_virtual();
	vb_lock();
	*rig = (struct subnet_rig){ 0 };
	if (vb_topology_parse(&rig->topology, text, strlen(text), &error))
		abort();
	rig->subnet = vb_subnet_create(&rig->topology, managed, &ops, rig);
	if (!rig->subnet)
		abort();
	rig->a = subnet_rig_port(rig, "a", 1);
	rig->b = subnet_rig_port(rig, "b", 1);
	rig->c = subnet_rig_port(rig, "c", 1);
}

void subnet_rig_open(struct subnet_rig *rig, bool managed)
{
	subnet_rig_open_topology(rig, usual, managed);
}

void subnet_rig_close(struct subnet_rig *rig)
{
	vb_subnet_destroy(rig->subnet);
	vb_topology_free(&rig->topology);
	vb_unlock();
}

void subnet_rig_queue(struct vb_subnet_port *from, uint16_t dlid, const uint8_t mad[VB_MAD_LEN])
{
	uint32_t qpn = vb_mad_class_qpn(mad[1]);

	vb_subnet_send(from, qpn, &(struct vb_mad_addr){ .lid = dlid, .qpn = qpn }, mad);
}

unsigned subnet_rig_send(struct subnet_rig *rig, struct vb_subnet_port *from, uint16_t dlid,
			 const uint8_t mad[VB_MAD_LEN])
{
	unsigned before = rig->deliveries;

	subnet_rig_queue(from, dlid, mad);
	vb_work_run(true);
	return rig->deliveries - before;
}

void subnet_rig_set_cable(struct subnet_rig *rig, const char *node, unsigned number, bool plugged)
{
	if (vb_subnet_set_cable(subnet_rig_port(rig, node, number), plugged))
		abort();
	vb_work_run(true);
}
