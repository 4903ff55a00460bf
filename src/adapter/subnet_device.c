/* vb_ib0: an adapter whose port, and whose reach, are those of a node of the hub's subnet. */
#include "adapter/adapter.h"
#include "adapter/cm_host.h"
#include "adapter/subnet_client.h"
#include "adapter/subnet_routes.h"
#include "adapter/subnet_slot.h"
#include "base/alloc.h"
#include "base/bytes.h"
#include "base/sys.h"
#include "fabric/fabric.h"
#include "observe/observe.h"
#include "verbs/likeness.h"

#include <sys/mman.h>

struct ib_device {
	struct vb_adapter adapter;
	struct vb_fabric_service service;
	struct vb_subnet_attachment attachment;
	struct vb_subnet_port_status status;
	struct vb_subnet_shared *shared;
	struct vb_smp_shortcut shortcut;
	struct vb_subnet_routes routes;
	struct vb_hub_call reattaching;
	struct vb_subnet_port_status next_status; /* for the work */
	struct vb_work status_work;
	uint8_t is_manager;
	bool becoming_manager;
	uint16_t host_ports, host_adapters;
};

static struct ib_device *ib_device_of(struct vb_adapter *adapter)
{
	return vb_container_of(adapter, struct ib_device, adapter);
}

static int reach_of(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		    uint32_t dest_qpn)
{
	if ((path->dlid >= VB_LID_MULTICAST) != (dest_qpn == VB_QPN_MULTICAST) ||
	    adapter->port.device.is_uncabled)
		return -EHOSTUNREACH;

	int err = vb_subnet_routes_check(
		&ib_device_of(adapter)->routes,
		(struct vb_subnet_reach){ path->dlid, pkey, vb_range_of(dest_qpn) });

	return err ? err : VB_REACH_FABRIC;
}

static int route(struct vb_adapter *adapter, const struct vb_ib_path *path, uint16_t pkey,
		 uint32_t dest_qpn, struct vb_link **link)
{
	int reach = reach_of(adapter, path, pkey, dest_qpn);

	return reach < 0 ? reach : vb_adapter_fabric_link(adapter, dest_qpn, link);
}

static void describe_port(struct vb_device *device, const struct vb_subnet_port_status *status)
{
	struct vb_port *port = &device->port;
	struct ibv_port_attr *attr = &port->attr;

	vb_claim_all();
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->flags = 0; /* no GRH is required */
	attr->state = status->state;
	attr->phys_state = status->physical_state;
	if (device->lab.port_down)
		vb_lab_hide_port(&device->lab, attr);
	attr->max_mtu = IBV_MTU_4096;
	attr->active_mtu = status->mtu;
	attr->port_cap_flags = status->capabilities;
	attr->port_cap_flags2 = status->capabilities2;
	attr->lid = status->lid;
	attr->lmc = status->lmc;
	attr->sm_lid = status->sm_lid;
	attr->sm_sl = status->sm_sl;
	attr->max_vl_num = status->vl_cap;
	attr->subnet_timeout = status->subnet_timeout;
	attr->init_type_reply = status->init_reply;
	attr->active_width = status->width;
	attr->active_speed = (uint8_t)VB_MIN(status->speed, VB_SPEED_NDR);
	port->active_speed_ex = status->speed;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = VB_SUBNET_PKEYS;
	port->gids[0].type = IBV_GID_TYPE_IB;
	vb_put_be64(port->gids[0].gid.raw, status->gid_prefix);
	vb_put_be64(port->gids[0].gid.raw + 8, status->guid);
	memcpy(port->pkeys, status->pkeys, sizeof(status->pkeys));
	vb_port_imitate(device);
}

static void raise_events(struct vb_device *device, const struct vb_subnet_port_status *old,
			 const struct vb_subnet_port_status *now)
{
	bool was_active = old->state == VB_LINK_ACTIVE && !device->lab.port_down;
	bool is_active = now->state == VB_LINK_ACTIVE && !device->lab.port_down;
	const struct {
		bool happened;
		enum ibv_event_type event;
	} events[] = {
		{ was_active && !is_active, IBV_EVENT_PORT_ERR },
		{ old->lid != now->lid || old->lmc != now->lmc, IBV_EVENT_LID_CHANGE },
		{ old->gid_prefix != now->gid_prefix, IBV_EVENT_GID_CHANGE },
		{ memcmp(old->pkeys, now->pkeys, sizeof(now->pkeys)) != 0, IBV_EVENT_PKEY_CHANGE },
		{ old->sm_lid != now->sm_lid || old->sm_sl != now->sm_sl, IBV_EVENT_SM_CHANGE },
		{ old->reregistrations != now->reregistrations, IBV_EVENT_CLIENT_REREGISTER },
		{ !was_active && is_active, IBV_EVENT_PORT_ACTIVE },
	};

	for (size_t i = 0; i < VB_COUNT(events); i++)
		if (events[i].happened)
			vb_port_changed(device, events[i].event);
}

static void take_status(struct ib_device *ib, const struct vb_subnet_port_status *status)
{
	struct vb_subnet_port_status old = ib->status;

	ib->status = *status;
	describe_port(&ib->adapter.port.device, status);
	vb_work_cancel(&ib->status_work);
	vb_adapter_routes_changed(&ib->adapter);
	if (old.guid)
		raise_events(&ib->adapter.port.device, &old, status);
}

/* Without the memory, traffic only goes uncounted, and SMPs the slower way. */
static void share_memory(struct ib_device *ib, int fd)
{
	long memory = fd < 0 ? -1
			     : vb_sys(SYS_mmap, NULL, sizeof(*ib->shared), PROT_READ | PROT_WRITE,
				      MAP_SHARED, fd, 0);

	if (ib->shared)
		vb_sys(SYS_munmap, ib->shared, sizeof(*ib->shared));
	ib->shared = memory < 0 ? NULL : vb_pointer((uint64_t)memory);
	ib->adapter.port.traffic = ib->shared ? ib->shared->traffic : NULL;
	ib->shortcut.slot = ib->shared ? &ib->shared->slot : NULL;
	vb_close(&fd);
}

static int attach(struct vb_adapter *adapter)
{
	struct ib_device *ib = ib_device_of(adapter);
	struct vb_device *device = &adapter->port.device;
	struct vb_subnet_port_info info;
	int shared_fd = vb_subnet_attach(&adapter->member, &ib->attachment, &info);

	if (shared_fd < 0)
		return shared_fd;
	share_memory(ib, shared_fd);
	ib->host_ports = info.port_count;
	ib->host_adapters = info.adapter_count;
	device->attr.node_guid = htobe64(info.node_guid);
	device->attr.sys_image_guid = htobe64(info.system_guid);
	device->attr.max_pkeys = VB_SUBNET_PKEYS;
	memcpy(device->description, info.description, sizeof(device->description) - 1);
	take_status(ib, &info.status);
	return 0;
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	const struct vb_subnet_port_status *status = vb_message_body(message, sizeof(*status));

	if (message->type == VB_SUBNET_CHANGED && status)
		take_status(vb_container_of(service, struct ib_device, service), status);
}

static struct vb_message manager_message(const uint8_t *running)
{
	return (struct vb_message){
		.service = VB_SERVICE_SUBNET, .type = VB_SUBNET_MANAGER, .body = running, .len = 1
	};
}

static int tell_if_manager(struct ib_device *ib)
{
	const struct vb_message message = manager_message(&ib->is_manager);

	return vb_member_send(&ib->adapter.member, &message);
}

static void take_next_status(struct vb_work *work)
{
	struct ib_device *ib = vb_container_of(work, struct ib_device, status_work);

	take_status(ib, &ib->next_status);
}

static void reattached(struct vb_hub_call *call, struct vb_message *reply)
{
	struct ib_device *ib = vb_container_of(call, struct ib_device, reattaching);
	struct vb_subnet_port_info info;
	int shared_fd = reply->status == -ENODEV
				? -ENODEV
				: vb_subnet_take_reattach_reply(&ib->attachment, reply, &info);

	if (shared_fd < 0)
		return;
	share_memory(ib, shared_fd);
	ib->next_status = info.status;
	vb_work_defer(&ib->status_work);
}

static void rejoined(struct vb_fabric_service *service)
{
	struct ib_device *ib = vb_container_of(service, struct ib_device, service);

	if (!ib->adapter.is_open)
		return;
	vb_hub_call_cancel(&ib->reattaching);
	ib->reattaching =
		(struct vb_hub_call){ .request = vb_subnet_reattach_request(&ib->attachment),
				      .done = reattached };

	int err = vb_member_ask(&ib->adapter.member, &ib->reattaching);

	if (err)
		reattached(&ib->reattaching, &(struct vb_message){ .status = err });
	else if (ib->is_manager)
		tell_if_manager(ib);
}

static void forked(struct vb_fabric_service *service)
{
	struct ib_device *ib = vb_container_of(service, struct ib_device, service);

	ib->is_manager = ib->becoming_manager = false;
	vb_work_cancel(&ib->status_work);
	share_memory(ib, -1);
}

static void closed(struct vb_adapter *adapter)
{
	struct ib_device *ib = ib_device_of(adapter);

	vb_close(&ib->attachment.file_fd);
	ib->attachment.request.rejoining = false;
}

int vb_ib_device_set_manager(struct vb_device *device, bool running)
{
	struct ib_device *ib = vb_container_of(device, struct ib_device, adapter.port.device);
	const uint8_t yes = true;
	const struct vb_message request = manager_message(&yes);

	if (!running) {
		ib->is_manager = false;
		return tell_if_manager(ib);
	}
	int err = vb_adapter_join(&ib->adapter);

	if (err || ib->is_manager || ib->becoming_manager)
		return err ? err : -EBUSY;
	ib->becoming_manager = true;
	err = vb_member_call(&ib->adapter.member, &request, NULL);
	ib->becoming_manager = false;
	ib->is_manager = !err;
	if (err == -ETIMEDOUT)
		tell_if_manager(ib); /* the hub may yet act on the request */
	return err;
}

void vb_ib_device_host(struct vb_device *device, unsigned *ports, unsigned *adapters)
{
	const struct ib_device *ib = ib_device_of(vb_adapter_of(device));

	*ports = ib->host_ports;
	*adapters = ib->host_adapters;
}

int vb_ib_device_create(const struct vb_device_config *config, struct vb_device **device)
{
	static const struct vb_adapter_ops ops = {
		.joined = attach, .closed = closed, .reach = reach_of, .route = route
	};
	struct ib_device *ib = vb_alloc(sizeof(*ib));

	if (!ib)
		return -ENOMEM;
	ib->attachment.file_fd = -1;
	ib->status_work.run = take_next_status;
	ib->service = (struct vb_fabric_service){
		.id = VB_SERVICE_SUBNET, .receive = receive, .rejoined = rejoined, .forked = forked
	};
	ib->attachment.adapter = config->adapter;
	ib->attachment.port = config->has_port_count || config->port > 1 ? config->port : 0;

	int err = vb_adapter_init(&ib->adapter, config, &ops);

	if (err)
		goto free_device;
	ib->adapter.shortcut = &ib->shortcut;
	/* Before the CM's: a new hub must know our port before it hears of the port's agents. */
	vb_member_add_service(&ib->adapter.member, &ib->service);
	vb_subnet_routes_init(&ib->routes, &ib->adapter);
	err = vb_adapter_join(&ib->adapter); /* now, since even its GUID is the subnet's to say */
	if (!err)
		err = vb_cm_attach(&ib->adapter);
	if (err)
		goto fini_adapter;
	*device = &ib->adapter.port.device;
	return 0;
fini_adapter:
	vb_adapter_fini(&ib->adapter);
free_device:
	vb_close(&ib->attachment.file_fd);
	vb_free(ib);
	return err;
}
