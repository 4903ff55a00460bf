/* vb_roce0: an Ethernet port whose GIDs are the host's addresses, or those of one interface. */
#include "adapter/cm_host.h"
#include "adapter/gid_table.h"
#include "adapter/netdev.h"
#include "base/alloc.h"
#include "base/cluster.h"
#include "base/settings.h"
#include "verbs/likeness.h"

/* IPv6, UDP, the longest transport headers and the ICRC. */
#define ROCE_OVERHEAD 96

struct roce {
	struct vb_adapter adapter;
	struct vb_netdev netdev;
};

static struct vb_netdev *netdev_of(struct vb_adapter *adapter)
{
	return &vb_container_of(adapter, struct roce, adapter)->netdev;
}

static int joined(struct vb_adapter *adapter)
{
	int err = vb_netdev_open(netdev_of(adapter), &adapter->port);

	return !err && vb_setting_on(VB_SET_WIRE) ? vb_wire_open(adapter) : err;
}

/* On a network the kernel spreads multicast, to this host's members too. */
static bool is_network_group(const struct vb_adapter *adapter, const uint8_t mgid[VB_GID_LEN])
{
	union vb_address group;

	vb_address_from_gid(&group, mgid);
	return adapter->member.uses_network && vb_address_is_multicast(&group);
}

static int reach_of(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		    uint32_t dest_qpn)
{
	if (adapter->port.device.is_uncabled)
		return -EHOSTUNREACH;
	return vb_adapter_reach(adapter, path->dgid);
}

static int route(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		 uint32_t dest_qpn, struct vb_link **link)
{
	const struct vb_netdev *netdev = netdev_of(adapter);
	int reach = VB_REACH_FABRIC;

	if (dest_qpn != VB_QPN_MULTICAST || adapter->port.device.is_uncabled)
		reach = reach_of(adapter, path, pkey, dest_qpn);
	else if (is_network_group(adapter, path->dgid))
		reach = VB_REACH_NETWORK;
	if (reach < 0)
		return reach;
	if (reach == VB_REACH_FABRIC)
		return vb_adapter_fabric_link(adapter, dest_qpn, link);
	return vb_netdev_link(netdev, path->dgid, link);
}

static int open_group(struct vb_adapter *adapter, const uint8_t mgid[VB_GID_LEN])
{
	return vb_netdev_open_group(netdev_of(adapter), mgid);
}

static void drain(struct vb_adapter *adapter)
{
	vb_netdev_drain(netdev_of(adapter));
}

static int follow_carrier(struct vb_device *device, const struct vb_netdev *netdev)
{
	int has_carrier = netdev->name[0] ? vb_netdev_has_carrier(netdev) : 1;

	if (has_carrier >= 0 && device->lacks_carrier != !has_carrier) {
		device->lacks_carrier = !has_carrier;
		if (device->carrier_changed)
			device->carrier_changed(device);
	}
	return VB_MIN(has_carrier, 0);
}

static int follow_interfaces(struct vb_adapter *adapter)
{
	struct vb_device *device = &adapter->port.device;
	const struct vb_netdev *netdev = netdev_of(adapter);
	const char *layout = vb_likeness_text(device->ibv.name, device->port_num, "gids");
	int changed = layout ? vb_gid_table_imitate(&device->port, layout, netdev->index)
			     : vb_gid_table_update(&device->port, netdev->index, device->rail);

	if (changed > 0)
		vb_port_changed(device, IBV_EVENT_GID_CHANGE);
	return changed < 0 ? changed : follow_carrier(device, netdev);
}

static void refresh(struct vb_device *device)
{
	struct vb_adapter *adapter = vb_adapter_of(device);

	if (adapter->address_news.added)
		vb_adapter_follow_addresses(adapter);
	else
		follow_interfaces(adapter);
}

static const struct vb_adapter_ops roce_ops = {
	.joined = joined,
	.reach = reach_of,
	.route = route,
	.open_group = open_group,
	.drain = drain,
	.update_addresses = follow_interfaces,
};

static enum ibv_mtu path_mtu(const struct vb_netdev *netdev)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (netdev->name[0] && mtu > IBV_MTU_256 &&
	       vb_mtu_bytes(mtu) + ROCE_OVERHEAD > netdev->mtu)
		mtu--;
	return mtu;
}

static int assemble(struct roce *roce, const struct vb_device_config *config)
{
	struct vb_device *device = &roce->adapter.port.device;
	int err = vb_netdev_choose(&roce->netdev, config->netdev);

	if (!err)
		err = vb_adapter_init(&roce->adapter, config, &roce_ops);
	if (err)
		return err;
	device->port.attr.active_mtu = path_mtu(&roce->netdev);
	vb_port_imitate(device);
	device->rail = roce->adapter.member.rail = config->is_rail ? roce->netdev.index : 0;
	roce->adapter.member.uses_network = *config->netdev && !vb_in_cluster();
	if (*config->netdev)
		roce->adapter.transport.refresh = refresh;
	err = follow_interfaces(&roce->adapter);
	if (!err)
		err = vb_cm_attach(&roce->adapter);
	if (err)
		vb_adapter_fini(&roce->adapter);
	return err;
}

int vb_roce_device_create(const struct vb_device_config *config, struct vb_device **device)
{
	struct roce *roce = vb_alloc(sizeof(*roce));
	int err = roce ? assemble(roce, config) : -ENOMEM;

	if (err)
		vb_free(roce);
	else
		*device = &roce->adapter.port.device;
	return err;
}
