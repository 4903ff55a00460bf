/* The life of a connection manager and of its connection objects. */
#include "cm/conn.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/random.h"

#include <endian.h>

/* Beyond this many, the oldest destroyed connection leaves timewait early. */
#define MAX_ORPHANS 8192
#define ID_MASK ((1u << VB_CM_OWNER_SHIFT) - 1)

const struct vb_mad_filter vb_cm_filter = { .methods = { 1u << VB_MAD_SEND },
					    .qpn = VB_QPN_GSI,
					    .mgmt_class = VB_MAD_CLASS_CM,
					    .class_version = VB_CM_CLASS_VERSION };

static void port_changed(struct vb_port_observer *observer, enum ibv_event_type event)
{
	struct vb_cm *cm = vb_container_of(observer, struct vb_cm, observer);

	if (event != IBV_EVENT_CLIENT_REREGISTER && event != IBV_EVENT_SM_CHANGE)
		return;
	vb_list_for_each(conn, &cm->conns, struct vb_cm_conn, link)
		vb_cm_memberships_lost(conn);
}

void vb_cm_init(struct vb_cm *cm, struct vb_device *device, struct vb_mad_port *port,
		const struct vb_cm_host *host)
{
	*cm = (struct vb_cm){
		.connector = { .ops = &vb_cm_connector_ops, .device = device },
		.host = host,
		.port = port,
		.agent = { .filter = vb_cm_filter, .receive = vb_cm_receive },
		.sa_agent.filter.qpn = VB_QPN_GSI,
		.observer.changed = port_changed,
	};
	vb_list_init(&cm->conns);
	vb_list_init(&cm->orphans);
	vb_list_init(&cm->overflow);
	vb_list_init(&cm->unverified);
	vb_list_append(&device->port_observers, &cm->observer.node);
	device->connector = &cm->connector;
}

int vb_cm_mad_port(struct vb_device *device, struct vb_mad_port **port)
{
	struct vb_cm *cm;

	if (!device->connector || device->connector->ops != &vb_cm_connector_ops)
		return -EOPNOTSUPP;
	cm = vb_container_of(device->connector, struct vb_cm, connector);
	*port = cm->port;
	return cm->host->join(cm);
}

int vb_cm_prepare(struct vb_cm *cm)
{
	int err = cm->host->join(cm);

	if (err || vb_list_linked(&cm->agent.link))
		return err;
	if (cm->port->owner > VB_CM_LAST_OWNER)
		return -EUSERS;
	/* A process that inherits the owner number must not repeat the IDs of the last one. */
	cm->last_id = vb_random32();
	if (!cm->table)
		err = cm->host->open_table(cm);
	if (!err)
		err = vb_mad_register(cm->port, &cm->sa_agent);
	if (!err)
		err = vb_mad_register(cm->port, &cm->agent);
	if (err)
		vb_mad_unregister(&cm->sa_agent);
	return err;
}

static void stop(struct vb_cm *cm)
{
	vb_list_for_each_safe(conn, &cm->orphans, struct vb_cm_conn, link)
		vb_cm_conn_free(conn);
	vb_cm_overflow_clear(cm);
	vb_mad_unregister(&cm->agent);
	vb_mad_unregister(&cm->sa_agent);
	vb_hash_clear(&cm->by_id);
	vb_hash_clear(&cm->by_remote_id);
	vb_hash_clear(&cm->by_remote_qpn);
	vb_hash_clear(&cm->by_service);
}

void vb_cm_fini(struct vb_cm *cm)
{
	stop(cm);
	vb_list_remove(&cm->observer.node);
}

static void verify_peers(struct vb_cm *cm)
{
	struct vb_cm_set owners = { 0 };

	vb_list_for_each(conn, &cm->conns, struct vb_cm_conn, link) {
		if (!conn->table_entry || !conn->record.remote_id ||
		    !cm->host->is_in_fabric(cm, &conn->record.peer))
			continue;
		vb_cm_set_add(&owners, vb_cm_owner_of(conn->record.remote_id));
		vb_list_remove(&conn->verifying);
		vb_list_append(&cm->unverified, &conn->verifying);
	}
	if (!vb_list_empty(&cm->unverified))
		cm->host->look_for(cm, &owners);
}

static void take_unsent_teardown(struct vb_cm_conn *conn)
{
	struct vb_cm_message teardown = { .kind = VB_CM_REJ, .reason = VB_CM_REJ_TIMEOUT };

	if (conn->record.state == VB_CM_ESTABLISHED)
		teardown.kind = VB_CM_DREQ;
	else if (conn->record.state == VB_CM_DREQ_SENT)
		teardown.kind = VB_CM_DREP;
	vb_cm_step(conn, vb_cm_input_of(&teardown), &teardown);
}

void vb_cm_owner_gone(struct vb_cm *cm, uint32_t owner)
{
	struct vb_list affected = VB_LIST_INIT(affected);

	vb_list_for_each_safe(conn, &cm->unverified, struct vb_cm_conn, verifying) {
		if (vb_cm_owner_of(conn->record.remote_id) != owner)
			continue;
		vb_list_remove(&conn->verifying);
		vb_list_append(&affected, &conn->verifying);
	}
	/* One at a time, since a handler may destroy any of them. */
	while (!vb_list_empty(&affected))
		take_unsent_teardown(
			vb_container_of(vb_list_pop(&affected), struct vb_cm_conn, verifying));
}

void vb_cm_claim_again(struct vb_cm *cm)
{
	verify_peers(cm);
	if (cm->next_port)
		vb_cm_keep_ports(cm);
	vb_list_for_each(conn, &cm->conns, struct vb_cm_conn, link) {
		if (conn->claimed)
			cm->host->renew(cm, &conn->binding);
		vb_cm_hold_again(conn);
	}
}

void vb_cm_disown(struct vb_cm *cm)
{
	vb_list_for_each(conn, &cm->conns, struct vb_cm_conn, link) {
		if (conn->bound || conn->record.state != VB_CM_IDLE)
			conn->record.state = VB_CM_DONE;
		conn->table_entry = NULL;
		conn->claimed = false;
		vb_cm_cancel_lookup(conn);
		vb_cm_leave_all(conn, false);
		vb_cm_conn_unbind(conn);
		vb_cm_conn_forget(conn);
	}
	stop(cm);
	cm->table = NULL;
	cm->next_port = cm->ports_left = 0;
}

static void raise_now(struct vb_work *work)
{
	struct vb_cm_conn *conn = vb_container_of(work, struct vb_cm_conn, later.work);

	conn->base.handler(&conn->base, &(struct vb_conn_event){ .type = conn->later.type,
								 .status = conn->later.status });
}

void vb_cm_raise_later(struct vb_cm_conn *conn, enum vb_conn_event_type type, int status)
{
	conn->later.status = status;
	conn->later.type = type;
	vb_work_defer(&conn->later.work);
}

struct vb_cm_conn *vb_cm_conn_create(struct vb_cm *cm, enum vb_port_space space,
				     enum ibv_qp_type qp_type)
{
	struct vb_cm_conn *conn = vb_alloc(sizeof(*conn));

	if (!conn)
		return NULL;
	conn->base.connector = &cm->connector;
	conn->base.space = space;
	conn->base.qp_type = qp_type;
	conn->cm = cm;
	conn->timer.expired = vb_cm_timer_expired;
	conn->later.work.run = raise_now;
	vb_list_init(&conn->groups);
	vb_list_append(&cm->conns, &conn->link);
	return conn;
}

static int refuse_at_limit(struct vb_cm *cm)
{
	uint32_t capacity = cm->table->capacity;

	if (!cm->warned_of_limit)
		vb_warn("this process has %u connections, the most that %s", capacity,
			capacity < VB_CM_MAX_CONNECTIONS ? "its file size limit (ulimit -f) allows"
							 : "it can have");
	cm->warned_of_limit = true;
	return -ENOMEM;
}

int vb_cm_conn_register(struct vb_cm_conn *conn)
{
	struct vb_cm *cm = conn->cm;
	uint32_t id;

	conn->table_entry = vb_cm_table_add(cm->table);
	if (!conn->table_entry)
		return refuse_at_limit(cm);
	do
		id = (uint32_t)cm->port->owner << VB_CM_OWNER_SHIFT | (++cm->last_id & ID_MASK);
	while (!id || vb_hash_find(&cm->by_id, id));
	vb_hash_insert(&cm->by_id, &conn->by_id, id);
	conn->record.local_id = id;
	conn->record.local_guid = be64toh(cm->connector.device->attr.node_guid);
	conn->qp.receive_psn = vb_random32() & 0xffffff;
	return 0;
}

void vb_cm_conn_forget(struct vb_cm_conn *conn)
{
	struct vb_cm *cm = conn->cm;

	vb_timer_cancel(&conn->timer);
	vb_list_remove(&conn->verifying);
	vb_hash_remove(&cm->by_id, &conn->by_id);
	vb_hash_remove(&cm->by_remote_id, &conn->by_remote_id);
	vb_hash_remove(&cm->by_remote_qpn, &conn->by_remote_qpn);
	if (conn->table_entry)
		vb_cm_table_remove(cm->table, conn->table_entry);
	conn->table_entry = NULL;
}

void vb_cm_conn_free(struct vb_cm_conn *conn)
{
	vb_cm_conn_forget(conn);
	vb_list_remove(&conn->link);
	conn->cm->orphan_count -= conn->orphaned;
	vb_free(conn);
}

/* It waits out timewait alone, so that a late copy of its request is not taken for a new one. */
static void orphan(struct vb_cm_conn *conn)
{
	struct vb_cm *cm = conn->cm;

	if (cm->orphan_count == MAX_ORPHANS)
		vb_cm_conn_free(vb_list_first(&cm->orphans, struct vb_cm_conn, link));
	conn->orphaned = true;
	cm->orphan_count++;
	vb_list_remove(&conn->link);
	vb_list_append(&cm->orphans, &conn->link);
}

void vb_cm_conn_destroy(struct vb_conn *base)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_message teardown;

	vb_work_cancel(&conn->later.work);
	vb_cm_cancel_lookup(conn);
	vb_cm_leave_all(conn, true);
	vb_cm_conn_unbind(conn);
	/* A request that finds the backlog full gets no answer, so that the peer tries again. */
	if (!conn->announcing && vb_cm_teardown_message(&teardown, &conn->record))
		vb_cm_step(conn, VB_CM_DO_DESTROY, &teardown);
	if (conn->passive && conn->record.state == VB_CM_TIMEWAIT)
		orphan(conn);
	else
		vb_cm_conn_free(conn);
}
