/* The commands, and what they say of devices, ports and the system. */
#include <endian.h>

#include "netlink/reply.h"
#include "process/process.h"

static bool is_infiniband(const struct vb_device_view *view)
{
	return view->port.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

static int describe_device(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	const struct vb_device *device = view->device;
	const char *protocol = vb_device_is_iwarp(device) ? "iw"
			       : is_infiniband(view)	  ? "ib"
							  : "roce";
	size_t message = vb_netlink_message_about(reply, view);

	VB_ATTRIBUTE(reply, PORT_INDEX, uint32_t, device->attr.phys_port_cnt);
	VB_ATTRIBUTE(reply, CAP_FLAGS, uint64_t, device->attr.device_cap_flags);
	vb_attribute_text(reply, RDMA_NLDEV_ATTR_FW_VERSION, device->attr.fw_ver);
	VB_ATTRIBUTE(reply, NODE_GUID, uint64_t, be64toh(device->attr.node_guid));
	VB_ATTRIBUTE(reply, SYS_IMAGE_GUID, uint64_t, be64toh(device->attr.sys_image_guid));
	VB_ATTRIBUTE(reply, DEV_NODE_TYPE, uint8_t, device->ibv.node_type);
	VB_ATTRIBUTE(reply, DEV_DIM, uint8_t, 0);
	vb_attribute_text(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL, protocol);
	vb_netlink_message_end(reply, message);
	return 0;
}

static int describe_port(struct vb_netlink_reply *reply, const struct vb_device_view *view)
{
	const struct ibv_port_attr *port = &view->port;
	size_t message = vb_netlink_message_about(reply, view);

	VB_ATTRIBUTE(reply, PORT_INDEX, uint32_t, view->device->port_num);
	if (is_infiniband(view)) {
		VB_ATTRIBUTE(reply, CAP_FLAGS, uint64_t,
			     (uint64_t)port->port_cap_flags2 << 32 | port->port_cap_flags);
		VB_ATTRIBUTE(reply, SUBNET_PREFIX, uint64_t, view->subnet_prefix);
		VB_ATTRIBUTE(reply, LID, uint32_t, port->lid);
		VB_ATTRIBUTE(reply, SM_LID, uint32_t, port->sm_lid);
		VB_ATTRIBUTE(reply, LMC, uint8_t, port->lmc);
	}
	VB_ATTRIBUTE(reply, PORT_STATE, uint8_t, port->state);
	VB_ATTRIBUTE(reply, PORT_PHYS_STATE, uint8_t, port->phys_state);
	if (!is_infiniband(view)) {
		VB_ATTRIBUTE(reply, NDEV_INDEX, uint32_t, view->interface.interface_index);
		vb_attribute_text(reply, RDMA_NLDEV_ATTR_NDEV_NAME, view->interface.interface);
	}
	vb_netlink_message_end(reply, message);
	return 0;
}

/* Devices are shared between network namespaces, and a fork needs no ibv_fork_init. */
static int describe_system(struct vb_netlink_reply *reply)
{
	size_t message = vb_netlink_message_begin(reply);

	vb_attribute(reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, &(uint8_t){ 1 }, 1);
	vb_attribute(reply, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, &(uint8_t){ 1 }, 1);
	vb_netlink_message_end(reply, message);
	return 0;
}

static int view_devices(struct vb_device_view views[VB_MAX_DEVICES], int *count)
{
	struct vb_devices devices;
	int err;

	vb_lock();
	err = vb_process_devices(&devices);
	for (uint32_t index = 0; index < devices.count; index++) {
		struct vb_device *device = devices.at[index];

		vb_device_refresh(device);
		if (device->is_removed)
			continue;
		views[*count] = (struct vb_device_view){
			device->head->listing->index, device, device->port.attr,
			be64toh(device->port.gids[0].gid.global.subnet_prefix)
		};
		vb_device_interface(device, &views[(*count)++].interface);
	}
	vb_unlock();
	return err;
}

typedef int answer_for_device(struct vb_netlink_reply *reply, const struct vb_device_view *view);

/* A dump that names no device is of all. With `by_port`, the same holds for a device's ports. */
static int answer_for_devices(struct vb_netlink_reply *reply, answer_for_device *answer,
			      bool by_port)
{
	struct vb_device_view views[VB_MAX_DEVICES];
	uint32_t index, port = 1;
	bool is_named = vb_request_u32(reply, RDMA_NLDEV_ATTR_DEV_INDEX, &index),
	     is_found = !is_named;
	bool is_one = !by_port || vb_request_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, &port) ||
		      !vb_is_dump(reply);
	int count = 0, err = view_devices(views, &count);

	if (!is_named && !vb_is_dump(reply))
		return -EINVAL;
	for (int i = 0; !err && i < count; i++) {
		if ((is_named && views[i].index != index) ||
		    (is_one && views[i].device->port_num != port))
			continue;
		is_found = true;
		err = answer(reply, &views[i]);
	}
	return err || is_found ? err : -EINVAL;
}

int vb_netlink_answer(struct vb_netlink_reply *reply)
{
	uint16_t type = reply->request->nlmsg_type;

	if (RDMA_NL_GET_CLIENT(type) != RDMA_NL_NLDEV)
		return -EINVAL;
	switch (RDMA_NL_GET_OP(type)) {
	case RDMA_NLDEV_CMD_GET:
		return answer_for_devices(reply, describe_device, false);
	case RDMA_NLDEV_CMD_PORT_GET:
		return answer_for_devices(reply, describe_port, true);
	case RDMA_NLDEV_CMD_SYS_GET:
		return describe_system(reply);
	case RDMA_NLDEV_CMD_RES_GET:
		return answer_for_devices(reply, vb_netlink_summary, false);
	case RDMA_NLDEV_CMD_STAT_GET:
		return answer_for_devices(reply, vb_netlink_statistics, true);
	case RDMA_NLDEV_CMD_RES_PD_GET:
	case RDMA_NLDEV_CMD_RES_CQ_GET:
	case RDMA_NLDEV_CMD_RES_QP_GET:
	case RDMA_NLDEV_CMD_RES_CM_ID_GET:
	case RDMA_NLDEV_CMD_RES_MR_GET:
	case RDMA_NLDEV_CMD_RES_CTX_GET:
	case RDMA_NLDEV_CMD_RES_SRQ_GET:
		return answer_for_devices(reply, vb_netlink_resources, false);
	default:
		/* Nothing can be changed. Refused its device file, librdmacm looks in sysfs. */
		return -EOPNOTSUPP;
	}
}
