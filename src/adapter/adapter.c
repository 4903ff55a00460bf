/* An adapter's membership of the fabric, and its answers to the transport's questions. */
#include <string.h>
#include <sys/prctl.h>

#include "adapter/parts.h"
#include "base/log.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/sys.h"

#define LAST_SENDS_PATIENCE VB_SECOND

static int join(struct vb_adapter *adapter)
{
	int id = vb_member_join(&adapter->member);
	if (id < 0)
		return id;
	adapter->id = (uint32_t)id;
	adapter->next_qpn = vb_random32();
	if (vb_setting_on(VB_SET_RELAX_YAMA))
		vb_sys(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	int err = vb_addresses_open(adapter);
	if (!err && adapter->ops->joined)
		err = adapter->ops->joined(adapter);
	if (err)
		adapter->id = 0;
	return err;
}

int vb_adapter_join(struct vb_adapter *adapter)
{
	if (adapter->is_open)
		return 0;
	vb_turn_take(&adapter->opening);
	int err = adapter->is_open ? 0 : join(adapter);

	adapter->is_open = !err;
	vb_turn_end(&adapter->opening);
	return err;
}

static int open_device(struct vb_device *device)
{
	return vb_adapter_join(vb_adapter_of(device));
}

static void close_device(struct vb_device *device)
{
	struct vb_adapter *adapter = vb_adapter_of(device);

	vb_ib_port_close(&adapter->port);
	vb_member_leave(&adapter->member);
	if (adapter->ops->closed)
		adapter->ops->closed(adapter);
}

/* In turn, so that a number rests for as long as possible before it is used again. */
static int claim_qpn(struct vb_ib_port *port, uint32_t *qpn)
{
	struct vb_adapter *adapter = vb_adapter_of_port(port);

	if (!adapter->is_open)
		return -ENODEV;
	if (adapter->id > VB_RANGE_LAST) {
		vb_warn("a fabric has QP numbers for %d processes, and this one came too late; "
			"keep unrelated jobs apart with --fabric NAME",
			VB_RANGE_LAST);
		return -ENOMEM;
	}
	for (uint32_t i = 0; i < VB_RANGE_SIZE; i++) {
		*qpn = adapter->id << VB_RANGE_SHIFT | adapter->next_qpn++ % VB_RANGE_SIZE;
		if (!vb_qp_find(&port->device, *qpn))
			return 0;
	}
	return -ENOMEM;
}

static int find_link(struct vb_ib_port *port, const struct vb_ib_path *path, uint16_t pkey,
		     uint32_t dest_qpn, struct vb_link **link)
{
	struct vb_adapter *adapter = vb_adapter_of_port(port);

	return adapter->ops->route(adapter, path, pkey, dest_qpn, link);
}

int vb_adapter_fabric_link(struct vb_adapter *adapter, uint32_t dest_qpn, struct vb_link **link)
{
	if (dest_qpn != VB_QPN_MULTICAST)
		return vb_peers_link(vb_adapter_head(adapter)->peers, vb_range_of(dest_qpn), link);
	*link = vb_groups_link(adapter->groups);
	return 0;
}

/*
 * Makes the link while the modify can still fail, and before the peer's packets need it. A missing
 * peer shows later, as on hardware.
 */
static int await_link(const struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct vb_adapter *adapter = vb_adapter_of(qp->port_device);
	const struct vb_port *port = &qp->port_device->port;
	uint16_t pkey_index = mask & IBV_QP_PKEY_INDEX ? attr->pkey_index : qp->attr.pkey_index;
	uint16_t pkey = port->pkeys[pkey_index % VB_MAX_PKEYS];
	struct vb_ib_path path = { .dlid = attr->ah_attr.dlid };
	bool waited = false;

	if (!(mask & IBV_QP_DEST_QPN) || !(mask & IBV_QP_AV) ||
	    vb_device_check_address(qp->device, &attr->ah_attr))
		return 0;
	memcpy(path.dgid, attr->ah_attr.grh.dgid.raw, VB_GID_LEN);
	int reach = adapter->ops->reach(adapter, &path, pkey, attr->dest_qp_num);

	if (reach == -EINPROGRESS) {
		waited = vb_member_settle(&adapter->member, VB_NEVER);
		reach = adapter->is_open
				? adapter->ops->reach(adapter, &path, pkey, attr->dest_qp_num)
				: -ENODEV;
	}
	if (reach == VB_REACH_FABRIC)
		reach = vb_peers_await(vb_adapter_head(adapter)->peers,
				       vb_range_of(attr->dest_qp_num), &waited);
	return vb_is_shortage(reach) ? reach : waited;
}

/* Hardware would have sent them by now, and programs count on that for unsignalled datagrams. */
static void await_sends(struct vb_device *device, const struct vb_context *context)
{
	struct vb_adapter *adapter = vb_adapter_of(device);
	uint64_t deadline = vb_now() + LAST_SENDS_PATIENCE;

	for (bool waited = true; waited && vb_now() < deadline;) {
		vb_work_run(false);
		waited = false;
		vb_device_for_each_port(port, device)
			waited |= !vb_list_empty(&adapter->port.unlinked) &&
				  vb_member_settle(&vb_adapter_of(port)->member, deadline);
	}
}

static void resume(struct vb_work *work)
{
	struct vb_adapter *adapter = vb_container_of(work, struct vb_adapter, resume);

	vb_ib_links_settled(&adapter->port);
	vb_peers_expire_failures(adapter->peers);
}

void vb_adapter_resume(struct vb_adapter *adapter)
{
	vb_work_defer(&adapter->resume);
}

void vb_adapter_routes_changed(struct vb_adapter *adapter)
{
	vb_grants_withdraw_all(vb_adapter_head(adapter));
	vb_ib_routes_changed(&adapter->port);
}

/* A disconnect must not overtake the data sent before it, nor a request the address it names. */
static void precede_cm(struct vb_fabric_service *service, struct vb_message *message)
{
	struct vb_adapter *adapter = vb_container_of(service, struct vb_adapter, service);

	vb_adapter_follow_addresses(adapter);
	vb_adapter_catch_up(adapter);
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_adapter *adapter = vb_container_of(service, struct vb_adapter, service);

	adapter->id = 0;
	adapter->is_open = false;
	vb_work_cancel(&adapter->resume);
	vb_ib_links_settled(&adapter->port);
	if (adapter->peers)
		vb_peers_forget(adapter->peers);
	vb_wire_close(adapter);
	vb_watch_close(&adapter->address_news);
}

static const struct vb_ib_port_ops port_ops = {
	.claim_qpn = claim_qpn,
	.find_link = find_link,
	.join_group = vb_groups_join,
	.leave_group = vb_groups_leave,
	.find_shard_link = vb_peers_shard_link,
	.withdraw_grants = vb_grants_withdraw_for_qp,
};

int vb_adapter_init(struct vb_adapter *adapter, const struct vb_device_config *config,
		    const struct vb_adapter_ops *ops)
{
	*adapter = (struct vb_adapter){
		.ops = ops,
		.resume.run = resume,
		.index = config->index,
		.service = { .id = VB_SERVICE_CM, .receive = precede_cm, .forked = forked }
	};
	int err = vb_ib_port_init(&adapter->port, config->name, &port_ops);
	if (err)
		return err;
	adapter->port.device.port_num = VB_MAX(config->port, 1);
	vb_member_init(&adapter->member);
	adapter->transport = *adapter->port.device.transport;
	adapter->transport.open = open_device;
	adapter->transport.close = close_device;
	adapter->transport.qp_await_link = await_link;
	adapter->transport.await_sends = await_sends;
	adapter->transport.fence_attachments = vb_groups_fence;
	adapter->transport.key_revoked = vb_grants_key_revoked;
	adapter->transport.resolve = vb_adapter_resolve;
	adapter->port.device.transport = &adapter->transport;
	adapter->port.device.attr.max_qp = VB_RANGE_SIZE;
	vb_member_add_service(&adapter->member, &adapter->service);
	vb_reach_init(adapter);
	err = vb_peers_create(adapter);
	if (!err)
		err = vb_groups_create(adapter);
	if (err)
		vb_adapter_fini(adapter);
	return err;
}

void vb_adapter_fini(struct vb_adapter *adapter)
{
	vb_member_fini(&adapter->member);
	if (adapter->groups)
		vb_groups_destroy(adapter->groups);
	if (adapter->peers)
		vb_peers_destroy(adapter->peers);
	vb_watch_close(&adapter->address_news);
	vb_member_remove_service(&adapter->service);
	vb_ib_port_fini(&adapter->port);
}
