/* Paths: made up on RoCE, asked of the administrator on InfiniBand, or taken from a request. */
#include "cm/conn.h"
#include "wire/ib_path.h"

#include "base/alloc.h"
#include "wire/path_record.h"
#include "wire/smp.h"

#include <string.h>

#define ROCE_HOP_LIMIT 64
#define ROCE_PACKET_LIFETIME 16 /* 0.27 s, as on Linux */

struct vb_cm_lookup {
	struct vb_sa_query query;
	struct vb_cm_conn *conn;
	uint64_t timeout;
	bool may_widen; /* to any partition, if the path's has no record */
};

static int look_up(struct vb_cm_conn *conn, uint64_t timeout, bool in_any_partition);

void vb_cm_start_path(const struct vb_cm_conn *conn, struct vb_path *path)
{
	const struct vb_port *port = vb_cm_port(conn->cm);
	const union vb_address *local = &conn->base.local;

	*path = (struct vb_path){
		.sgid = port->gids[0].gid,
		.slid = port->attr.lid,
		.pkey = port->pkeys[conn->base.options.pkey
					    ? vb_cm_pkey_index(conn->cm, conn->base.options.pkey)
					    : 0],
		.traffic_class = conn->base.options.type_of_service
	};
	if (!vb_cm_is_roce(conn->cm))
		return;
	if (local->any.sa_family != AF_UNSPEC && !vb_address_is_wildcard(local))
		vb_address_to_gid(local, path->sgid.raw);
	path->hop_limit = ROCE_HOP_LIMIT;
	path->mtu = port->attr.active_mtu;
	/* This is how the option reaches the passive side, as on Linux. */
	path->packet_lifetime = conn->base.options.has_ack_timeout && conn->base.options.ack_timeout
					? conn->base.options.ack_timeout - 1
					: ROCE_PACKET_LIFETIME;
}

uint64_t vb_cm_remote_service(const struct vb_cm_conn *conn)
{
	if (conn->base.service_id)
		return conn->base.service_id;
	return vb_cm_ip_service(conn->base.space, vb_address_port(&conn->base.remote));
}

static void take_record(struct vb_path *path, const uint8_t *bytes)
{
	struct vb_path_record record;

	vb_path_record_decode(&record, bytes);
	path->slid = record.slid;
	path->dlid = record.dlid;
	path->pkey = record.pkey;
	path->flow_label = record.flow_label;
	path->hop_limit = record.hop_limit;
	path->traffic_class = record.traffic_class;
	path->sl = record.sl;
	path->mtu = record.mtu;
	path->rate = record.rate;
	path->packet_lifetime = record.lifetime;
}

static void lookup_answered(struct vb_sa_query *query, int status, const uint8_t *record)
{
	const struct vb_cm_lookup *lookup = vb_container_of(query, struct vb_cm_lookup, query);
	struct vb_cm_conn *conn = lookup->conn;
	bool widen = status == -ENOENT && lookup->may_widen;
	uint64_t timeout = lookup->timeout;

	vb_free(conn->lookup);
	conn->lookup = NULL;
	if (widen)
		status = look_up(conn, timeout, true);
	if (status == -ECANCELED || conn->lookup)
		return;
	if (record)
		take_record(&conn->base.path, record);
	if (status == -ENOENT || (record && !conn->base.path.mtu))
		status = -EHOSTUNREACH;
	conn->base.handler(&conn->base,
			   &(struct vb_conn_event){ .type = VB_CONN_RESOLVED, .status = status });
}

/*
 * On Linux an IP address belongs to an IPoIB interface, and so to one partition: that at index 0,
 * unless a child interface has been made for another. Our addresses stand for all of those.
 */
static bool has_other_partitions(const struct vb_cm_conn *conn)
{
	const struct vb_port *port = vb_cm_port(conn->cm);

	for (int i = 1; i < port->attr.pkey_tbl_len; i++)
		if (port->pkeys[i] & VB_PKEY_PARTITION)
			return conn->base.path.pkey == port->pkeys[0];
	return false;
}

static int look_up(struct vb_cm_conn *conn, uint64_t timeout, bool in_any_partition)
{
	const uint64_t components = VB_PATH_SERVICE_ID | VB_PATH_DGID | VB_PATH_SGID |
				    VB_PATH_REVERSIBLE | VB_PATH_COUNT |
				    (in_any_partition ? 0 : VB_PATH_PKEY);
	struct vb_path_record wanted = { .service_id = vb_cm_remote_service(conn),
					 .pkey = in_any_partition ? 0 : conn->base.path.pkey,
					 .reversible = true,
					 .path_count = 1 };
	struct vb_cm_lookup *lookup = vb_alloc(sizeof(*lookup));
	int err;

	if (!lookup)
		return -ENOMEM;
	memcpy(wanted.sgid, conn->base.path.sgid.raw, VB_GID_LEN);
	memcpy(wanted.dgid, conn->base.path.dgid.raw, VB_GID_LEN);
	vb_path_record_encode(&wanted, vb_sa_request(lookup->query.mad, VB_MAD_GET,
						     VB_SA_PATH_RECORD, components));
	lookup->query.answered = lookup_answered;
	lookup->conn = conn;
	lookup->timeout = timeout;
	lookup->may_widen = !in_any_partition && has_other_partitions(conn);
	err = vb_sa_ask(conn->cm, &lookup->query, timeout);
	if (err)
		vb_free(lookup);
	else
		conn->lookup = lookup;
	return err == -ENETDOWN ? -EHOSTUNREACH : err;
}

void vb_cm_cancel_lookup(struct vb_cm_conn *conn)
{
	if (conn->search)
		conn->cm->host->cancel_search(conn->search);
	conn->search = NULL;
	if (conn->lookup)
		vb_mad_cancel(&conn->lookup->query.send);
}

static bool is_link_local(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

/*
 * A RoCE GID is an address, and routing decides which of ours it is reached from. A link-local one
 * has no route; the table starts with the GIDs of the interface that leads to other hosts.
 */
static void choose_source(const struct vb_port *port, struct vb_path *path)
{
	union vb_address destination;
	union vb_address source;

	vb_address_from_gid(&destination, path->dgid.raw);
	if (!vb_address_source_for(&destination, &source))
		vb_address_to_gid(&source, path->sgid.raw);
	for (int i = 0; i < port->attr.gid_tbl_len && is_link_local(&path->dgid); i++) {
		if (is_link_local(&port->gids[i].gid)) {
			path->sgid = port->gids[i].gid;
			return;
		}
	}
}

static void take_given_ends(const struct vb_cm_conn *conn, struct vb_path *path)
{
	const struct vb_path *given = &conn->base.path;

	path->dgid = given->dgid;
	if (given->pkey)
		path->pkey = given->pkey;
	if (given->sgid.global.subnet_prefix || given->sgid.global.interface_id)
		path->sgid = given->sgid;
	else if (vb_cm_is_roce(conn->cm) && conn->base.local.any.sa_family == AF_UNSPEC)
		choose_source(vb_cm_port(conn->cm), path);
}

static int find_ends(struct vb_cm_conn *conn, struct vb_path *path)
{
	struct vb_cm_target target = { .service_id = vb_cm_remote_service(conn) };
	bool roce = vb_cm_is_roce(conn->cm);

	vb_cm_start_path(conn, path);
	if (conn->base.service_id) {
		take_given_ends(conn, path);
		if (!roce)
			return 0;
	} else {
		vb_address_to_gid(&conn->base.remote, target.address);
		memcpy(path->dgid.raw, roce ? target.address : path->sgid.raw, VB_GID_LEN);
	}

	const struct vb_cm_host *host = conn->cm->host;
	int err = host->locate(conn->cm, &target, &path->dgid);

	return err == -EINPROGRESS
		       ? host->search(conn->cm, &target, &path->dgid, conn, &conn->search)
		       : err;
}

void vb_cm_located(struct vb_cm_conn *conn, int status, const union ibv_gid *gid)
{
	conn->search = NULL;
	conn->base.path.dgid = *gid;
	if (status)
		conn->base.path.mtu = 0;
	else if (!vb_cm_is_roce(conn->cm))
		status = look_up(conn, conn->lookup_timeout, false);
	if (!conn->lookup)
		vb_cm_raise_later(conn, VB_CONN_RESOLVED, status);
}

int vb_cm_conn_resolve(struct vb_conn *base, uint64_t timeout)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_path path;
	int err;

	if (conn->record.state != VB_CM_IDLE || conn->lookup || conn->search)
		return -EINVAL;
	err = vb_cm_prepare(conn->cm);
	if (err)
		return err;
	err = find_ends(conn, &path);
	if (!err)
		base->path = path;
	conn->lookup_timeout = timeout;
	if (conn->search)
		return 0;
	if (!err && !vb_cm_is_roce(conn->cm))
		err = look_up(conn, timeout, false);
	if (err && err != -EHOSTUNREACH)
		return err;
	if (!conn->lookup)
		vb_cm_raise_later(conn, VB_CONN_RESOLVED, err);
	return 0;
}

void vb_cm_take_path(struct vb_cm_conn *conn, const struct vb_cm_message *request,
		     const struct vb_mad_addr *from)
{
	const struct vb_cm_path *theirs = &request->path;
	struct vb_path *path = &conn->base.path;

	vb_cm_start_path(conn, path);
	path->pkey = request->pkey;
	path->dlid = from->lid;
	path->sl = from->sl;
	if (request->kind == VB_CM_REQ) {
		memcpy(path->dgid.raw, theirs->local_gid, VB_GID_LEN);
		path->flow_label = theirs->flow_label;
		path->hop_limit = theirs->hop_limit;
		path->traffic_class = theirs->traffic_class;
		path->sl = theirs->sl;
		path->mtu = request->mtu;
		path->rate = theirs->rate;
		path->packet_lifetime = theirs->ack_timeout - (theirs->ack_timeout > 0);
	}
	/* Data goes back to whoever asked, never to a third party that the request names. */
	if (from->has_grh) {
		memcpy(path->dgid.raw, from->gid, VB_GID_LEN);
		memcpy(path->sgid.raw, from->local_gid, VB_GID_LEN);
	}
}

uint16_t vb_cm_pkey_index(const struct vb_cm *cm, uint16_t pkey)
{
	int full = vb_port_find_pkey(vb_cm_port(cm), pkey | VB_PKEY_FULL);
	int limited = vb_port_find_pkey(vb_cm_port(cm), pkey & VB_PKEY_PARTITION);

	if (!(pkey & VB_PKEY_PARTITION))
		return 0;
	return (uint16_t)(full >= 0 ? full : VB_MAX(limited, 0));
}

/* The host has addresses that the table does not list, such as 127.0.0.2. */
static int source_index(const struct vb_port *port, const union ibv_gid *sgid)
{
	int index = vb_port_find_gid(port, sgid);

	for (int i = 0; index < 0 && i < port->attr.gid_tbl_len; i++)
		if (vb_gid_is_ipv4(port->gids[i].gid.raw) == vb_gid_is_ipv4(sgid->raw))
			index = vb_port_find_gid(port, &port->gids[i].gid);
	return index;
}

struct ibv_ah_attr vb_cm_address_vector(const struct vb_cm *cm, const struct vb_path *path)
{
	const struct vb_port *port = vb_cm_port(cm);
	bool roce = vb_cm_is_roce(cm);
	struct ibv_ah_attr vector = {
		.dlid = path->dlid,
		.sl = path->sl,
		.src_path_bits = (uint8_t)(path->slid & ((1u << port->attr.lmc) - 1)),
		.static_rate = path->rate,
		.is_global = roce || path->hop_limit > 1 || path->dgid.raw[0] == 0xff,
		.port_num = cm->connector.device->port_num,
	};

	if (vector.is_global) {
		int index = source_index(port, &path->sgid);

		vector.grh = (struct ibv_global_route){ .dgid = path->dgid,
							.flow_label = path->flow_label,
							.sgid_index = (uint8_t)VB_MAX(index, 0),
							.hop_limit = path->hop_limit,
							.traffic_class = path->traffic_class };
	}
	return vector;
}

struct vb_mad_addr vb_cm_mad_address(const struct vb_cm_conn *conn)
{
	const struct vb_path *path = &conn->base.path;
	struct ibv_ah_attr vector = vb_cm_address_vector(conn->cm, path);
	struct vb_mad_addr address = { .qpn = VB_QPN_GSI,
				       .qkey = VB_QKEY_GSI,
				       .flow_label = path->flow_label,
				       .lid = path->dlid,
				       .pkey_index = vb_cm_pkey_index(conn->cm, path->pkey),
				       .sl = path->sl,
				       .path_bits = vector.src_path_bits,
				       .rate = path->rate,
				       .has_grh = vector.is_global,
				       .gid_index = vector.grh.sgid_index,
				       .hop_limit = path->hop_limit,
				       .traffic_class = path->traffic_class };

	memcpy(address.gid, path->dgid.raw, VB_GID_LEN);
	memcpy(address.local_gid, path->sgid.raw, VB_GID_LEN);
	return address;
}
