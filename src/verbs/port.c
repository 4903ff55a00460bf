/* The port's tables, and news of changes to it. */
#include <string.h>

#include "observe/observe.h"
#include "verbs/object.h"
#include "verbs/transport.h"

void vb_port_changed(struct vb_device *device, enum ibv_event_type event)
{
	struct ibv_async_event raised = { .element.port_num = device->port_num,
					  .event_type = event };

	vb_list_for_each_safe(observer, &device->port_observers, struct vb_port_observer, node)
		observer->changed(observer, event);
	vb_list_for_each(context, &device->head->contexts, struct vb_context, node)
		if (!context->is_removed)
			vb_event_raise(context, NULL, &raised);
}

int vb_port_find_gid(const struct vb_port *port, const union ibv_gid *gid)
{
	int found = -ENOENT;

	for (int i = 0; i < port->attr.gid_tbl_len; i++) {
		if (!vb_gid_in_use(&port->gids[i]) ||
		    memcmp(port->gids[i].gid.raw, gid->raw, VB_GID_LEN) != 0)
			continue;
		if (port->gids[i].type != IBV_GID_TYPE_ROCE_V1)
			return i;
		found = i;
	}
	return found;
}

int vb_port_find_pkey(const struct vb_port *port, uint16_t pkey)
{
	for (int i = 0; i < port->attr.pkey_tbl_len; i++)
		if (port->pkeys[i] == pkey)
			return i;
	return -ENOENT;
}

int vb_device_check_address(const struct vb_device *device, const struct ibv_ah_attr *address)
{
	const struct vb_device *owner = vb_device_port(device, address->port_num);
	const struct vb_port *port = owner ? &owner->port : NULL;
	uint8_t source = address->grh.sgid_index;

	if (!port)
		return vb_refuse(-EINVAL, "the address's port_num is %u, which %s lacks",
				 address->port_num, device->ibv.name);
	if (address->sl > 15)
		return vb_refuse(-EINVAL, "the address's sl is %u, and the highest is 15",
				 address->sl);
	if (!address->is_global)
		return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET
			       ? vb_refuse(-EINVAL, "a RoCE address needs is_global and a GID, "
						    "since it has no LID")
			       : 0;
	if (source >= port->attr.gid_tbl_len || !vb_gid_in_use(&port->gids[source]))
		return vb_refuse(-EINVAL,
				 "the address's sgid_index is %u, where the port has no GID",
				 source);
	return 0;
}

int vb_device_check_destination(struct vb_device *device, const struct ibv_ah_attr *address)
{
	struct vb_device *port = vb_device_port(device, address->port_num);
	const uint8_t *source = port->port.gids[address->grh.sgid_index].gid.raw;
	union vb_address destination;

	vb_address_from_gid(&destination, address->grh.dgid.raw);
	if (port->port.attr.link_layer != IBV_LINK_LAYER_ETHERNET ||
	    vb_address_is_multicast(&destination))
		return 0;
	if (vb_gid_is_ipv4(source) != vb_gid_is_ipv4(address->grh.dgid.raw))
		return vb_refuse(
			-EINVAL,
			"of the GID at sgid_index %u and the dgid, one is IPv4 and the other IPv6",
			address->grh.sgid_index);
	return port->transport->resolve ? port->transport->resolve(port, address->grh.dgid.raw) : 0;
}
