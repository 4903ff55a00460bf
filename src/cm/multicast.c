/* Multicast joins: a matter of naming on RoCE, and of asking the administrator on InfiniBand. */
#include "cm/conn.h"

#include "base/alloc.h"
#include "base/bytes.h"
#include "wire/mcmember.h"

#define MULTICAST_QPN 0xffffff
#define JOIN_TIMEOUT (3 * VB_SECOND)
#define MEMBER_COMPONENTS (VB_MCMEMBER_MGID | VB_MCMEMBER_PORT_GID | VB_MCMEMBER_JOIN_STATE)
/* With these, the administrator creates a group that does not exist. */
#define GROUP_COMPONENTS                                                                           \
	(VB_MCMEMBER_QKEY | VB_MCMEMBER_PKEY | VB_MCMEMBER_SL | VB_MCMEMBER_FLOW_LABEL |           \
	 VB_MCMEMBER_TRAFFIC_CLASS)

struct group {
	struct vb_list link;
	struct vb_cm_conn *conn;
	void *name;
	struct vb_path path;
	uint32_t qkey;
	uint8_t join_state;
	int status;
	struct vb_work report;
	struct vb_sa_query query;
	struct vb_cm_membership membership;
	bool held; /* the host knows the membership */
	bool joined;
};

static void report(struct vb_work *work)
{
	struct group *group = vb_container_of(work, struct group, report);
	struct vb_cm_conn *conn = group->conn;

	conn->base.handler(
		&conn->base,
		&(struct vb_conn_event){ .type = VB_CONN_JOINED,
					 .status = group->status,
					 .group = group->name,
					 .address = vb_cm_address_vector(conn->cm, &group->path),
					 .peer = { .qpn = MULTICAST_QPN, .qkey = group->qkey } });
}

/* The mapping of IP over InfiniBand, with rdma_cm's own signature outside that port space. */
static void map_to_mgid(const struct vb_cm_conn *conn, const union vb_address *address,
			struct vb_path *path)
{
	bool ipv4 = address->any.sa_family == AF_INET;
	uint8_t *mgid = path->dgid.raw;

	if (vb_address_is_wildcard(address))
		return; /* the administrator chooses */
	vb_address_to_gid(address, mgid);
	if (!ipv4 &&
	    (conn->base.space == VB_SPACE_IB || (vb_be32(mgid) & 0xfff0ffff) == 0xff10a01b))
		return; /* an MGID already: the program's own, or the administrator's choice */
	if (ipv4) {
		mgid[10] = mgid[11] = 0;
		mgid[12] &= 0x0f;
	}
	vb_put_be16(mgid, 0xff12);
	mgid[2] = ipv4 ? 0x40 : 0x60;
	mgid[3] = conn->base.space == VB_SPACE_UDP ? 0x01 : 0x1b;
	vb_put_be16(mgid + 4, path->pkey | 0x8000);
}

static struct vb_mcmember member_of(const struct group *group)
{
	struct vb_mcmember member = { .join_state = group->join_state };

	memcpy(member.mgid, group->path.dgid.raw, VB_GID_LEN);
	memcpy(member.port_gid, group->path.sgid.raw, VB_GID_LEN);
	return member;
}

static int hold(struct group *group)
{
	struct vb_cm *cm = group->conn->cm;
	struct vb_mcmember member = member_of(group);
	int err;

	group->membership.administrator = vb_sa_address(cm);
	vb_mcmember_encode(&member, vb_sa_request(group->membership.leave, VB_MAD_DELETE,
						  VB_SA_MCMEMBER_RECORD, MEMBER_COMPONENTS));
	err = cm->host->hold_membership(cm, &group->membership);
	group->held = !err;
	return err;
}

static void join_answered(struct vb_sa_query *query, int status, const uint8_t *record)
{
	struct group *group = vb_container_of(query, struct group, query);
	struct vb_mcmember member;

	if (status == -ECANCELED)
		return;
	if (record) {
		vb_mcmember_decode(&member, record);
		memcpy(group->path.dgid.raw, member.mgid, VB_GID_LEN);
		group->path.dlid = member.mlid;
		group->path.sl = member.sl;
		group->path.rate = member.rate;
		group->path.flow_label = member.flow_label;
		group->path.hop_limit = member.hop_limit;
		group->path.traffic_class = member.traffic_class;
		group->qkey = member.qkey;
		status = group->held ? 0 : hold(group);
	}
	group->joined = !status;
	group->status = status == -ENOENT ? -EINVAL : status;
	vb_work_defer(&group->report);
}

static int ask_to_join(struct group *group, const union vb_address *address)
{
	struct vb_mcmember member;
	int err;

	map_to_mgid(group->conn, address, &group->path);
	/* Held first, so that another process's leaving cannot undo our join. */
	err = vb_address_is_wildcard(address) ? 0 : hold(group);
	if (err)
		return err;
	member = member_of(group);
	member.qkey = group->qkey;
	member.pkey = group->path.pkey | 0x8000;
	vb_mcmember_encode(&member,
			   vb_sa_request(group->query.mad, VB_MAD_SET, VB_SA_MCMEMBER_RECORD,
					 MEMBER_COMPONENTS | GROUP_COMPONENTS));
	group->query.answered = join_answered;
	return vb_sa_ask(group->conn->cm, &group->query, JOIN_TIMEOUT);
}

static int join_by_name(struct group *group, const union vb_address *address)
{
	if (!vb_address_is_multicast(address))
		return -EINVAL;
	vb_address_to_gid(address, group->path.dgid.raw);
	vb_work_defer(&group->report);
	return 0;
}

static void leave(struct group *group, bool tell_host)
{
	struct vb_cm *cm = group->conn->cm;

	vb_mad_cancel(&group->query.send);
	vb_work_cancel(&group->report);
	if (group->held && tell_host)
		cm->host->drop_membership(cm, &group->membership);
	vb_list_remove(&group->link);
	vb_free(group);
}

int vb_cm_conn_join(struct vb_conn *base, const union vb_address *address, bool send_only,
		    void *name)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	int err = base->qp_type == IBV_QPT_UD ? vb_cm_prepare(conn->cm) : -EINVAL;
	struct group *group;

	if (err)
		return err;
	group = vb_alloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	group->conn = conn;
	group->name = name;
	group->membership.handle = ++conn->cm->last_handle;
	group->qkey = vb_cm_default_qkey(conn);
	group->join_state = send_only ? VB_JOIN_SEND_ONLY_FULL : VB_JOIN_FULL;
	group->report.run = report;
	vb_cm_start_path(conn, &group->path);
	vb_list_append(&conn->groups, &group->link);
	err = vb_cm_is_roce(conn->cm) ? join_by_name(group, address) : ask_to_join(group, address);
	if (err)
		leave(group, true);
	return err;
}

void vb_cm_conn_leave(struct vb_conn *base, void *name)
{
	vb_list_for_each_safe(group, &vb_cm_conn_of(base)->groups, struct group, link)
		if (group->name == name)
			leave(group, true);
}

void vb_cm_leave_all(struct vb_cm_conn *conn, bool tell_host)
{
	vb_list_for_each_safe(group, &conn->groups, struct group, link)
		leave(group, tell_host);
}

void vb_cm_hold_again(struct vb_cm_conn *conn)
{
	vb_list_for_each(group, &conn->groups, struct group, link)
		if (group->held)
			hold(group);
}

/* A new subnet manager knows no groups. As on Linux, the program is told, and joins again. */
void vb_cm_memberships_lost(struct vb_cm_conn *conn)
{
	vb_list_for_each(group, &conn->groups, struct group, link) {
		if (!group->joined)
			continue;
		group->joined = false;
		group->status = -ENETRESET;
		vb_work_defer(&group->report);
	}
}
