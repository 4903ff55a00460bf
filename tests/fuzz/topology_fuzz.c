/* Any topology that the parser accepts must make a subnet, in which routes lead both ways. */
#include <stdlib.h>

#include "base/lock.h"
#include "fuzz/fuzz.h"
#include "subnet/subnet.h"

static void ignore(void *owner)
{
}

static bool reaches(struct vb_subnet_port *from, struct vb_subnet_port *to)
{
	struct vb_subnet_port_status status;

	vb_subnet_port_status(to, &status);
	return vb_subnet_destination(from, status.lid, VB_PKEY_DEFAULT) == to;
}

static void check_hosts(struct vb_subnet *subnet, const struct vb_topology *topology)
{
	struct vb_topology_error error;
	const struct vb_topology_port *first = vb_topology_find_host(topology, "", &error);

	if (!first)
		abort();
	for (uint32_t i = 0; i < VB_MIN(topology->node_count, 16); i++) {
		const struct vb_topology_port *other =
			vb_topology_find_host(topology, topology->nodes[i]->description, &error);
		struct vb_subnet_port *a = vb_subnet_port(subnet, first);
		struct vb_subnet_port *b = other ? vb_subnet_port(subnet, other) : a;

		if (reaches(a, b) != reaches(b, a))
			abort();
	}
	vb_topology_find_host(topology, "0x2c903000a0001", &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct vb_subnet_ops ops = { .changed = ignore, .collect = ignore };
	struct vb_topology_error error;
	struct vb_topology topology;

	if (vb_topology_parse(&topology, data, size, &error))
		return 0;
	vb_topology_digest(&topology);
	vb_lock();
	struct vb_subnet *subnet = vb_subnet_create(&topology, true, &ops, NULL);

	if (!subnet)
		abort();
	check_hosts(subnet, &topology);
	vb_subnet_destroy(subnet);
	vb_unlock();
	vb_topology_free(&topology);
	return 0;
}
