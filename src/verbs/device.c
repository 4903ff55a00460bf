#include "verbs/device.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/random.h"
#include "verbs/lab.h"
#include "verbs/transport.h"

/* Locally administered, so it is nobody's: programs key workarounds on real vendors. */
#define VENDOR_OUI 0x027662
#define WIDTH_4X 2
#define SPEED_EDR 32
#define PHYSICAL_LINK_UP 5
#define DEFAULT_PKEY 0xffff

static const struct ibv_device_attr common_attr = {
	.fw_ver = VB_VERSION,
	.max_mr_size = UINT64_MAX,
	.page_size_cap = ~UINT64_C(0xfff),
	.vendor_id = VENDOR_OUI,
	.vendor_part_id = 1,
	.hw_ver = 1,
	.max_qp = VB_MAX_QP,
	.max_qp_wr = VB_MAX_WR,
	.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
			    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_SRQ_RESIZE |
			    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
			    IBV_DEVICE_MEM_MGT_EXTENSIONS,
	.max_sge = VB_MAX_SGE,
	.max_sge_rd = VB_MAX_SGE,
	.max_cq = VB_MAX_CQ,
	.max_cqe = VB_MAX_CQE,
	.max_mr = VB_MAX_MR,
	.max_mw = VB_MAX_MW,
	.max_pd = VB_MAX_PD,
	.max_qp_rd_atom = VB_MAX_RD_ATOMIC,
	.max_qp_init_rd_atom = VB_MAX_RD_ATOMIC,
	.max_res_rd_atom = VB_MAX_RD_ATOMIC * VB_MAX_QP,
	.atomic_cap = IBV_ATOMIC_GLOB,
	.max_srq = VB_MAX_SRQ,
	.max_srq_wr = VB_MAX_WR,
	.max_srq_sge = VB_MAX_SGE,
	.max_pkeys = 1,
	.local_ca_ack_delay = 15,
	.phys_port_cnt = 1,
};

static const struct ibv_port_attr ethernet_port = {
	.state = IBV_PORT_ACTIVE,
	.max_mtu = IBV_MTU_4096,
	.active_mtu = IBV_MTU_4096,
	.port_cap_flags = IBV_PORT_CM_SUP,
	.max_msg_sz = VB_MAX_MESSAGE,
	.pkey_tbl_len = 1,
	.max_vl_num = 1,
	.active_width = WIDTH_4X,
	.active_speed = SPEED_EDR,
	.phys_state = PHYSICAL_LINK_UP,
	.link_layer = IBV_LINK_LAYER_ETHERNET,
};

static uint64_t mix_text(uint64_t state, const char *text)
{
	for (; *text; text++) {
		state ^= (uint8_t)*text;
		state = vb_random_step(&state);
	}
	return state;
}

__be64 vb_device_make_guid(const char *name)
{
	struct utsname host = { 0 };

	uname(&host);
	return htobe64((uint64_t)VENDOR_OUI << 40 |
		       mix_text(mix_text(0, host.nodename), name) >> 24);
}

static void advertise_qp_types(struct ibv_device_attr *attr, const struct vb_transport *transport)
{
	if (transport->qp_types & 1U << IBV_QPT_UD) {
		attr->device_cap_flags |= IBV_DEVICE_RC_RNR_NAK_GEN;
		attr->max_ah = VB_MAX_AH;
	}
	if (transport->attach) {
		attr->max_mcast_grp = VB_MAX_GROUPS;
		attr->max_mcast_qp_attach = VB_MAX_QP;
		attr->max_total_mcast_qp_attach = VB_MAX_QP;
	}
	if (transport->qp_types & 1U << IBV_QPT_XRC_RECV)
		attr->device_cap_flags |= IBV_DEVICE_XRC;
}

static void after_fork(struct vb_fork_hook *hook)
{
	vb_qps_disown(vb_container_of(hook, struct vb_device, fork_hook));
}

int vb_device_init(struct vb_device *device, const char *name, enum ibv_transport_type type,
		   const struct vb_transport *transport)
{
	struct ibv_device *ibv = &device->ibv;

	*device = (struct vb_device){ .transport = transport,
				      .attr = common_attr,
				      .max_inline_data = VB_MAX_INLINE,
				      .lockable = UINT64_MAX };
	int err = vb_keys_init(&device->keys);

	if (err)
		return err;
	ibv->transport_type = type;
	ibv->node_type = type == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
	snprintf(ibv->name, sizeof(ibv->name), "%s", name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs0");
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs0");
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", name);
	snprintf(device->description, sizeof(device->description), "verbatim %s", name);
	device->attr.node_guid = device->attr.sys_image_guid = vb_device_make_guid(name);
	advertise_qp_types(&device->attr, transport);
	device->port.attr = ethernet_port;
	device->port.pkeys[0] = DEFAULT_PKEY;
	vb_list_init(&device->contexts);
	vb_list_init(&device->port_observers);
	vb_list_init(&device->xrc_domains);
	device->fork_hook.in_child = after_fork;
	vb_fork_hook_add(&device->fork_hook);
	return 0;
}

void vb_device_fini(struct vb_device *device)
{
	vb_fork_hook_remove(&device->fork_hook);
	vb_hash_clear(&device->qps);
	vb_hash_clear(&device->xrc_srqs);
	vb_keys_fini(&device->keys);
}

void vb_port_changed(struct vb_device *device, enum ibv_event_type event)
{
	struct ibv_async_event raised = { .element.port_num = VB_PORT, .event_type = event };

	vb_list_for_each_safe(observer, &device->port_observers, struct vb_port_observer, node)
		observer->changed(observer, event);
	vb_list_for_each(context, &device->contexts, struct vb_context, node)
		vb_event_raise(context, NULL, &raised);
}

int vb_port_find_gid(const struct vb_port *port, const union ibv_gid *gid)
{
	for (int i = 0; i < port->attr.gid_tbl_len; i++)
		if (vb_gid_in_use(&port->gids[i]) &&
		    memcmp(port->gids[i].gid.raw, gid->raw, VB_GID_LEN) == 0)
			return i;
	return -ENOENT;
}

int vb_port_find_pkey(const struct vb_port *port, uint16_t pkey)
{
	for (int i = 0; i < port->attr.pkey_tbl_len; i++)
		if (port->pkeys[i] == pkey)
			return i;
	return -ENOENT;
}

int vb_port_check_address(const struct vb_port *port, const struct ibv_ah_attr *address)
{
	uint8_t source = address->grh.sgid_index;

	if (address->port_num != VB_PORT || address->sl > 15)
		return -EINVAL;
	if (!address->is_global)
		return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ? -EINVAL : 0;
	return source < port->attr.gid_tbl_len && vb_gid_in_use(&port->gids[source]) ? 0 : -EINVAL;
}

int vb_context_open(struct vb_device *device, struct vb_context **context)
{
	int err = device->transport->open ? device->transport->open(device) : 0;
	struct vb_context *opened;

	if (err)
		return err;
	opened = vb_alloc(sizeof(*opened));
	if (!opened)
		return -ENOMEM;
	err = vb_flag_open(&opened->event_flag);
	if (err) {
		vb_free(opened);
		return err;
	}
	opened->device = device;
	opened->verbs.sz = sizeof(opened->verbs);
	opened->verbs.context = (struct ibv_context){
		.device = &device->ibv,
		.cmd_fd = opened->event_flag.fd, /* takes no commands, but programs dup it */
		.async_fd = opened->event_flag.fd,
		/* One thread serves them all; programs expect as many as a soft device has. */
		.num_comp_vectors = (int)VB_MAX(sysconf(_SC_NPROCESSORS_CONF), 1),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = vb_pointer(UINTPTR_MAX),
	};
	vb_list_init(&opened->objects);
	vb_list_init(&opened->events);
	vb_list_append(&device->contexts, &opened->node);
	*context = opened;
	return 0;
}

/* Objects of another context may still depend on some; those are left alive. */
static bool reclaim_unused(struct vb_context *context)
{
	struct vb_list pending = VB_LIST_INIT(pending);
	struct vb_list *node;
	bool any = false;

	/* One at a time, since reclaiming an object may free another. */
	vb_list_splice(&pending, &context->objects);
	while ((node = vb_list_pop(&pending))) {
		struct vb_object *object = vb_container_of(node, struct vb_object, node);

		vb_list_append(&context->objects, node);
		object->unacknowledged = 0;
		if (!object->users) {
			object->type->reclaim(object);
			any = true;
		}
	}
	return any;
}

void vb_context_close(struct vb_context *context)
{
	if (vb_lab.check)
		vb_check_leaks(context, "the device was closed");
	while (reclaim_unused(context))
		continue;
	vb_list_remove(&context->node);
	if (!vb_list_empty(&context->objects))
		return;
	vb_events_discard(context);
	vb_flag_close(&context->event_flag);
	vb_free(context);
}
