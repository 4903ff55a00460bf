/* Commands that describe an ID. */
#include <endian.h>
#include <string.h>

#include "libibverbs/marshal.h"
#include "rdma_cm/rdma_cm.h"
#include "wire/cm.h"

#define EXACTLY 2 /* the selector of a path's MTU, rate or lifetime */
#define SELECTOR_SHIFT 6
#define REVERSIBLE 0x80
#define NO_DEVICE_INDEX UINT32_MAX

static const struct vb_conn *conn_of(const struct vb_endpoint *endpoint)
{
	static const struct vb_conn unbound;

	return endpoint->conn ? endpoint->conn : &unbound;
}

static bool is_zero(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !gid->global.interface_id;
}

/* An ID bound to a wildcard has none, because on Linux it stands for every device. */
static bool has_device(const struct vb_endpoint *endpoint)
{
	return endpoint->device && endpoint->conn;
}

static bool has_path(const struct vb_endpoint *endpoint)
{
	return endpoint->state >= VB_EP_RESOLVED && !vb_endpoint_is_iwarp(endpoint);
}

/* The path, or as much of one as the addresses tell. */
static struct vb_path path_of(const struct vb_endpoint *endpoint)
{
	const struct vb_conn *conn = conn_of(endpoint);
	struct vb_path path = conn->path;

	if (has_path(endpoint) || !has_device(endpoint))
		return path;

	const struct vb_port *port = &endpoint->device->port;
	bool gids_are_addresses = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET &&
				  !vb_endpoint_is_iwarp(endpoint) && !conn->service_id;

	path.pkey = conn->options.pkey ? conn->options.pkey : port->pkeys[0];
	if (gids_are_addresses)
		vb_address_to_gid(&conn->local, path.sgid.raw);
	else if (is_zero(&path.sgid))
		path.sgid = port->gids[0].gid;
	if (gids_are_addresses && conn->remote.any.sa_family != AF_UNSPEC)
		vb_address_to_gid(&conn->remote, path.dgid.raw);
	return path;
}

static uint64_t service_id_of(const struct vb_endpoint *endpoint, const union vb_address *address)
{
	return vb_cm_ip_service(endpoint->space, vb_address_port(address));
}

int vb_ucm_query_route(struct vb_ucm_command *command)
{
	const struct vb_endpoint *endpoint = command->id->endpoint;
	struct rdma_ucm_query_route_resp reply = { .ibdev_index = NO_DEVICE_INDEX };
	struct ib_user_path_rec *record = &reply.ib_route[0];
	struct vb_path path = path_of(endpoint);

	*record = (struct ib_user_path_rec){
		.dlid = htobe16(path.dlid),
		.slid = htobe16(path.slid),
		.flow_label = htobe32(path.flow_label),
		.reversible = 1,
		.mtu = path.mtu,
		.pkey = htobe16(path.pkey),
		.hop_limit = path.hop_limit,
		.traffic_class = path.traffic_class,
		.numb_path = 1,
		.sl = path.sl,
		.mtu_selector = EXACTLY,
		.rate_selector = EXACTLY,
		.rate = path.rate,
		.packet_life_time_selector = EXACTLY,
		.packet_life_time = path.packet_lifetime,
	};
	memcpy(record->sgid, &path.sgid, sizeof(record->sgid));
	memcpy(record->dgid, &path.dgid, sizeof(record->dgid));
	reply.src_addr = conn_of(endpoint)->local.v6;
	reply.dst_addr = conn_of(endpoint)->remote.v6;
	reply.num_paths = has_path(endpoint);
	if (has_device(endpoint)) {
		reply.node_guid = endpoint->device->attr.node_guid;
		reply.ibdev_index = endpoint->device->head->listing->index;
		reply.port_num = endpoint->device->port_num;
	}
	return vb_ucm_reply(command, command->query.response, &reply, sizeof(reply));
}

static uint16_t store_ip(void *to, const union vb_address *address)
{
	size_t size = address->any.sa_family == AF_UNSPEC ? 0 : vb_address_size(address);

	memcpy(to, address, size);
	return size;
}

static uint16_t store_ib(void *to, const union ibv_gid *gid, uint16_t pkey, uint64_t service_id)
{
	struct sockaddr_ib address = {
		.sib_family = AF_IB,
		.sib_pkey = htobe16(pkey),
		.sib_sid = htobe64(service_id),
		.sib_sid_mask = UINT64_MAX,
	};

	memcpy(&address.sib_addr, gid, sizeof(*gid));
	memcpy(to, &address, sizeof(address));
	return sizeof(address);
}

static int query_addresses(struct vb_ucm_command *command, bool as_gids)
{
	const struct vb_endpoint *endpoint = command->id->endpoint;
	struct rdma_ucm_query_addr_resp reply = { .ibdev_index = NO_DEVICE_INDEX };
	const struct vb_conn *conn = conn_of(endpoint);
	uint64_t ours = command->id->own_service_id, theirs = conn->service_id;
	struct vb_path path = path_of(endpoint);

	if (command->out < offsetof(struct rdma_ucm_query_addr_resp, ibdev_index))
		return -ENOSPC;
	if (ours || as_gids) {
		reply.src_size = store_ib(&reply.src_addr, &path.sgid, path.pkey,
					  ours ? ours : service_id_of(endpoint, &conn->local));
		reply.dst_size = store_ib(&reply.dst_addr, &path.dgid, path.pkey,
					  ours ? theirs : service_id_of(endpoint, &conn->remote));
	} else {
		reply.src_size = store_ip(&reply.src_addr, &conn->local);
		reply.dst_size = store_ip(&reply.dst_addr, &conn->remote);
	}
	if (has_device(endpoint)) {
		reply.node_guid = endpoint->device->attr.node_guid;
		reply.ibdev_index = endpoint->device->head->listing->index;
		reply.port_num = endpoint->device->port_num;
		reply.pkey = htobe16(path.pkey);
	}
	return vb_ucm_reply(command, command->query.response, &reply, sizeof(reply));
}

static int query_path(struct vb_ucm_command *command)
{
	const struct vb_endpoint *endpoint = command->id->endpoint;
	const struct vb_conn *conn = conn_of(endpoint);
	const struct vb_path *path = &conn->path;
	struct {
		uint32_t count;
		uint32_t reserved;
		struct ibv_path_data data;
	} reply = { .count = has_path(endpoint) };

	if (command->out < sizeof(struct rdma_ucm_query_path_resp))
		return -ENOSPC;
	reply.data.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
	reply.data.path = (struct ibv_path_record){
		.service_id = htobe64(conn->service_id ? conn->service_id
						       : service_id_of(endpoint, &conn->remote)),
		.dgid = path->dgid,
		.sgid = path->sgid,
		.dlid = htobe16(path->dlid),
		.slid = htobe16(path->slid),
		.flowlabel_hoplimit = htobe32(path->flow_label << 8 | path->hop_limit),
		.tclass = path->traffic_class,
		.reversible_numpath = REVERSIBLE,
		.pkey = htobe16(path->pkey),
		.qosclass_sl = htobe16(path->sl),
		.mtu = EXACTLY << SELECTOR_SHIFT | path->mtu,
		.rate = EXACTLY << SELECTOR_SHIFT | path->rate,
		.packetlifetime = EXACTLY << SELECTOR_SHIFT | path->packet_lifetime,
	};
	return vb_ucm_reply(command, command->query.response, &reply, sizeof(reply));
}

int vb_ucm_query(struct vb_ucm_command *command)
{
	switch (command->query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		return query_addresses(command, false);
	case RDMA_USER_CM_QUERY_GID:
		return query_addresses(command, true);
	case RDMA_USER_CM_QUERY_PATH:
		return query_path(command);
	default:
		return -ENOSYS;
	}
}

int vb_ucm_qp_attr(struct vb_ucm_command *command)
{
	struct ibv_qp_attr attr = { .qp_state = command->qp_attr.qp_state };
	struct ib_uverbs_qp_attr reply = { 0 };
	int mask = 0, error;

	if (command->qp_attr.qp_state > IBV_QPS_ERR || !has_device(command->id->endpoint))
		return -EINVAL;
	error = vb_endpoint_qp_attr(command->id->endpoint, &attr, &mask);
	if (error)
		return error;
	vb_qp_attr_to_kernel(&reply, &attr);
	reply.qp_attr_mask = mask;
	return vb_ucm_reply(command, command->qp_attr.response, &reply, sizeof(reply));
}
