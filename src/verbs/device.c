#include "verbs/device.h"

#include <stdio.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "base/random.h"
#include "verbs/transport.h"

/* Locally administered, so it is nobody's: programs key workarounds on real vendors. */
#define VENDOR_OUI 0x027662
#define WIDTH_4X 2
#define SPEED_EDR 32
#define PHYSICAL_LINK_UP 5
/* Tools ask dozens of things to describe one port. */
#define PORT_STATE_LIFE (10 * VB_MILLISECOND)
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

/* The same for this name throughout this host. */
static __be64 make_guid(const char *name)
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
	struct vb_device *device = vb_container_of(hook, struct vb_device, fork_hook);

	vb_shards_forget(device);
	vb_qps_disown(device);
}

int vb_device_init(struct vb_device *device, const char *name, enum ibv_transport_type type,
		   const struct vb_transport *transport)
{
	struct ibv_device *ibv = &device->ibv;

	*device = (struct vb_device){ .first_listing.device = device,
				      .listing = &device->first_listing,
				      .head = device,
				      .ports = { device },
				      .port_num = 1,
				      .transport = transport,
				      .attr = common_attr,
				      .max_inline_data = VB_MAX_INLINE,
				      .max_device_memory = VB_MAX_DEVICE_MEMORY,
				      .has_on_demand_paging = true };
	int err = vb_keys_init(&device->keys);

	if (err)
		return err;
	ibv->transport_type = type;
	ibv->node_type = type == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
	snprintf(ibv->name, sizeof(ibv->name), "%s", name);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", name);
	snprintf(device->description, sizeof(device->description), "verbatim %s", name);
	device->attr.node_guid = device->attr.sys_image_guid = make_guid(name);
	advertise_qp_types(&device->attr, transport);
	device->port.attr = ethernet_port;
	device->port.pkeys[0] = DEFAULT_PKEY;
	vb_shards_init(device);
	vb_list_init(&device->contexts);
	vb_list_init(&device->closed_contexts);
	vb_list_init(&device->port_observers);
	vb_list_init(&device->xrc_domains);
	device->fork_hook.in_child = after_fork;
	vb_fork_hook_add(&device->fork_hook);
	return 0;
}

void vb_device_add_port(struct vb_device *head, struct vb_device *port)
{
	head->ports[head->attr.phys_port_cnt++] = port;
	port->head = head;
	port->port_num = head->attr.phys_port_cnt;
}

/* librdmacm knows a new device by both the address and the index. */
int vb_device_list_anew(struct vb_device *head)
{
	struct vb_listing *listing = vb_alloc(sizeof(*listing));

	if (!listing)
		return -ENOMEM;
	*listing = *head->listing;
	listing->index += VB_MAX_DEVICES;
	listing->previous = head->listing;
	head->listing = listing;
	return 0;
}

/* An InfiniBand port's state is its subnet's, of which a device that is not open hears nothing. */
void vb_device_refresh(struct vb_device *device)
{
	if (device->transport->refresh)
		device->transport->refresh(device);
	if (device->lab.refresh)
		device->lab.refresh();
	if (!vb_device_is_infiniband(device) || vb_now() < device->refreshed + PORT_STATE_LIFE)
		return;
	vb_device_hold(device);
	device->transport->open(device);
	vb_device_release(device);
	device->refreshed = vb_now();
}

void vb_device_interface(const struct vb_device *device, struct vb_host_address *first)
{
	const struct vb_gid *gid = &device->port.gids[0];

	*first = (struct vb_host_address){ .interface = "lo", .interface_index = 1 };
	if (!*gid->interface) {
		vb_host_addresses(first, 1);
		return;
	}
	first->interface_index = gid->interface_index;
	memcpy(first->interface, gid->interface, sizeof(first->interface));
}

void vb_device_hold(struct vb_device *device)
{
	if (!device->users++ && !vb_control_loop.users++)
		vb_loop_resume();
}

void vb_device_release(struct vb_device *device)
{
	if (--device->users)
		return;
	vb_contexts_reclaim(device);
	vb_claim_all();
	vb_work_run(true); /* as at exit, the peers are owed what was held back */
	if (device->closing)
		device->closing(device);
	if (device->transport->close)
		device->transport->close(device);
	vb_shards_free(device);
	vb_control_loop.users--;
	vb_loop_stop();
}

void vb_device_hold_ports(struct vb_device *device)
{
	vb_device_for_each_port(port, device)
		vb_device_hold(port);
}

void vb_device_release_ports(struct vb_device *device)
{
	vb_device_for_each_port(port, device)
		vb_device_release(port);
}

void vb_device_fini(struct vb_device *device)
{
	vb_list_for_each_safe(context, &device->closed_contexts, struct vb_context, node)
		vb_context_free(context);
	vb_fork_hook_remove(&device->fork_hook);
	vb_hash_clear(&device->qps);
	vb_hash_clear(&device->home.qps);
	vb_hash_clear(&device->xrc_srqs);
	vb_keys_fini(&device->keys);
}
