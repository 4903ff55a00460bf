/* The port's tables, and news of changes to it. */
#include <string.h>

#include "verbs/object.h"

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

	if (!port || address->sl > 15)
		return -EINVAL;
	if (!address->is_global)
		return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ? -EINVAL : 0;
	return source < port->attr.gid_tbl_len && vb_gid_in_use(&port->gids[source]) ? 0 : -EINVAL;
}
