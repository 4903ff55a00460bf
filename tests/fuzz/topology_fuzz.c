/* Any topology that the parser accepts must also make a subnet. */
#include <stdlib.h>

#include "base/lock.h"
#include "fuzz/fuzz.h"
#include "subnet/subnet.h"

static void ignore(void *owner)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct vb_subnet_ops ops = { .changed = ignore, .collect = ignore };
	struct vb_topology_error error;
	struct vb_topology topology;

	if (vb_topology_parse(&topology, data, size, &error))
		return 0;
	vb_lock();
	struct vb_subnet *subnet = vb_subnet_create(&topology, true, &ops, NULL);

	if (!subnet || !vb_topology_find_host(&topology, "", &error))
		abort();
	vb_topology_find_host(&topology, "host1", &error);
	vb_subnet_destroy(subnet);
	vb_unlock();
	vb_topology_free(&topology);
	return 0;
}
