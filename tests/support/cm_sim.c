#include "support/cm_sim.h"

#include "base/alloc.h"
#include "base/lock.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

struct cm_sim cm_sim;

static struct cm_node *node_of(struct vb_cm *cm)
{
	return vb_container_of(cm, struct cm_node, cm);
}

static struct ibv_port_attr *port_attr(const struct cm_node *node)
{
	return &node->node->port.device.port.attr;
}

struct vb_mad_addr cm_sim_address(const struct cm_node *node)
{
	struct vb_mad_addr address = { .qpn = VB_QPN_GSI,
				       .qkey = VB_QKEY_GSI,
				       .lid = port_attr(node)->lid,
				       .has_grh = !port_attr(node)->lid };

	memcpy(address.gid, node->node->gid.raw, VB_GID_LEN);
	return address;
}

static bool is_lost(const uint8_t *mad, unsigned int position)
{
	struct vb_cm_message message;

	if (position < 64 && (cm_sim.lose_positions >> position & 1))
		return true;
	if (vb_cm_decode(&message, mad) || !cm_sim.lose_kind[message.kind])
		return false;
	cm_sim.lose_kind[message.kind]--;
	return true;
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	struct cm_node *from = vb_container_of(port, struct cm_node, port);
	unsigned int position = cm_sim.sent++;

	if (from->cm.table)
		cm_sim.table_state = from->cm.table->records[0].state;
	if (position < CM_SIM_LOG_LEN)
		memcpy(cm_sim.log[position], mad, VB_MAD_LEN);
	if (is_lost(mad, position))
		return;
	for (int i = 0; i < CM_SIM_NODES; i++) {
		struct vb_mad_addr address = cm_sim_address(&cm_sim.nodes[i]);

		if (vb_mad_same_peer(&address, to) && (address.lid || to->has_grh))
			sim_send(from->node, cm_sim.nodes[i].node, mad, VB_MAD_LEN);
	}
}

static void arrive(struct sim_node *node, struct sim_node *from, const uint8_t *data, size_t len)
{
	struct cm_node *receiver = node->owner;
	struct vb_mad_addr sender = cm_sim_address(from->owner);

	memcpy(sender.local_gid, node->gid.raw, VB_GID_LEN);
	vb_mad_port_receive(&receiver->port, vb_mad_class_qpn(data[1]), &sender, data, len);
}

static int join(struct vb_cm *cm)
{
	return 0;
}

static int open_table(struct vb_cm *cm)
{
	static struct vb_cm_table tables[CM_SIM_NODES];

	cm->table = &tables[node_of(cm) - cm_sim.nodes];
	cm->table->capacity = VB_CM_MAX_CONNECTIONS;
	cm->table->used = cm->table->first_free = 0;
	return 0;
}

/* Each node is a host with one process, so there is nobody to share with. */
static int claim(struct vb_cm *cm, struct vb_cm_binding *binding)
{
	return 0;
}

static void ignore_binding(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
}

static int lend_ports(struct vb_cm *cm, const struct vb_cm_set *kept)
{
	return (int)(vb_cm_port_block(cm->next_port) % VB_CM_PORT_BLOCKS);
}

/* As for the real host: RoCE nodes are other hosts, and a subnet is one fabric. */
static bool is_in_fabric(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	return port_attr(node_of(cm))->lid;
}

static void ignore_set(struct vb_cm *cm, const struct vb_cm_set *set)
{
}

static int locate(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid)
{
	if (vb_cm_is_ip_service(target->service_id))
		memcpy(gid->raw, target->address, VB_GID_LEN);
	return sim_find_node(cm_sim.sim, gid->raw) ? 0 : -EHOSTUNREACH;
}

static int hold_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	node_of(cm)->memberships++;
	return 0;
}

static void drop_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	node_of(cm)->memberships--;
}

void cm_sim_start(bool infiniband)
{
	static const struct vb_mad_port_ops port_ops = { .transmit = transmit };
	static const struct vb_cm_host host = { .join = join,
						.open_table = open_table,
						.claim = claim,
						.renew = ignore_binding,
						.release = ignore_binding,
						.lend_ports = lend_ports,
						.keep_ports = ignore_set,
						.is_in_fabric = is_in_fabric,
						.look_for = ignore_set,
						.locate = locate,
						.hold_membership = hold_membership,
						.drop_membership = drop_membership };

	cm_sim = (struct cm_sim){ .sim = sim_create(CM_SIM_NODES, NULL, 1) };
	vb_lock();
	for (uint16_t i = 0; i < CM_SIM_NODES; i++) {
		struct cm_node *node = &cm_sim.nodes[i];

		node->node = &cm_sim.sim->nodes[i];
		node->node->owner = node;
		node->node->on_message = arrive;
		if (infiniband) {
			port_attr(node)->link_layer = IBV_LINK_LAYER_INFINIBAND;
			port_attr(node)->lid = i + 1;
			port_attr(node)->sm_lid = CM_SIM_NODES;
		}
		vb_mad_port_init(&node->port, &node->node->port.device, &port_ops, i + 1,
				 infiniband);
		vb_cm_init(&node->cm, &node->node->port.device, &node->port, &host);
	}
}

void cm_sim_stop(void)
{
	vb_alloc_fail_after(-1);
	for (int i = 0; i < CM_SIM_NODES; i++) {
		vb_cm_fini(&cm_sim.nodes[i].cm);
		vb_mad_port_fini(&cm_sim.nodes[i].port);
	}
	vb_unlock();
	sim_destroy(cm_sim.sim);
}

void cm_sim_run_for(uint64_t duration)
{
	vb_unlock();
	sim_run_for(cm_sim.sim, duration);
	vb_lock();
}

void cm_sim_deliver(void)
{
	cm_sim_run_for(VB_MILLISECOND);
}

bool cm_sim_settle(void)
{
	bool settled;

	vb_unlock();
	settled = sim_settle(cm_sim.sim, 3600 * VB_SECOND);
	vb_lock();
	return settled;
}

bool cm_sim_at_rest(void)
{
	for (int i = 0; i < CM_SIM_NODES; i++) {
		const struct vb_cm *cm = &cm_sim.nodes[i].cm;

		if (cm->by_id.count || cm->by_remote_id.count || cm->by_remote_qpn.count ||
		    cm->orphan_count)
			return false;
		for (uint32_t n = 0; cm->table && n < cm->table->used; n++)
			if (cm->table->records[n].state != VB_CM_IDLE)
				return false;
	}
	return true;
}

void cm_sim_clear_log(void)
{
	cm_sim.sent = 0;
}

static unsigned int search_log(enum vb_cm_kind kind, unsigned int nth, struct vb_cm_message *found)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < VB_MIN(cm_sim.sent, CM_SIM_LOG_LEN); i++) {
		struct vb_cm_message message;

		if (!vb_cm_decode(&message, cm_sim.log[i]) && message.kind == kind &&
		    count++ == nth)
			*found = message;
	}
	return count;
}

unsigned int cm_sim_count(enum vb_cm_kind kind)
{
	struct vb_cm_message first;

	return search_log(kind, 0, &first);
}

struct vb_cm_message cm_sim_logged(enum vb_cm_kind kind, unsigned int nth)
{
	struct vb_cm_message message = { 0 };

	assert_true(search_log(kind, nth, &message) > nth);
	return message;
}

void cm_sim_inject(struct cm_node *from, struct cm_node *to, const struct vb_cm_message *message)
{
	uint8_t mad[VB_MAD_LEN];

	vb_cm_encode(message, mad);
	sim_send(from->node, to->node, mad, sizeof(mad));
	cm_sim_deliver();
}

static void note_event(struct vb_conn *conn, const struct vb_conn_event *event);

static void own(struct cm_party *party, struct vb_conn *conn)
{
	party->conn = conn;
	conn->owner = party;
	conn->handler = note_event;
}

static void note_event(struct vb_conn *conn, const struct vb_conn_event *event)
{
	struct cm_party *party = conn->owner;

	if (event->type == VB_CONN_REQUEST) {
		struct cm_party *listener = party;

		listener->seen[VB_CONN_REQUEST]++;
		party = listener->next_request;
		if (!party) {
			conn->connector->ops->destroy(event->request);
			return;
		}
		listener->next_request = party->next_request;
		own(party, event->request);
	}
	party->seen[event->type]++;
	party->last = *event;
	if (event->peer.private_data_len)
		memcpy(party->private_data, event->peer.private_data, event->peer.private_data_len);
	if (party->react)
		party->react(party, event);
}

void cm_party_create(struct cm_party *party, struct cm_node *node, enum ibv_qp_type type)
{
	struct vb_connector *connector = &node->cm.connector;
	enum vb_port_space space = type == IBV_QPT_UD ? VB_SPACE_UDP : VB_SPACE_TCP;
	struct vb_conn *conn;

	assert_int_equal(connector->ops->create(connector, space, type, &conn), 0);
	own(party, conn);
}

void cm_party_listen(struct cm_party *party, struct cm_node *node, enum ibv_qp_type type)
{
	union vb_address any = { .v4.sin_family = AF_INET };

	vb_address_set_port(&any, CM_SIM_PORT);
	cm_party_create(party, node, type);
	assert_int_equal(CM_CALL(party, bind, &any), 0);
	assert_int_equal(CM_CALL(party, listen), 0);
}

void cm_party_resolve(struct cm_party *party, struct cm_node *node, struct cm_node *to,
		      enum ibv_qp_type type)
{
	union vb_address local;

	cm_party_create(party, node, type);
	party->conn->options.outgoing = true;
	vb_address_from_gid(&local, node->node->gid.raw);
	assert_int_equal(CM_CALL(party, bind, &local), 0);
	vb_address_from_gid(&party->conn->remote, to->node->gid.raw);
	vb_address_set_port(&party->conn->remote, CM_SIM_PORT);
	assert_int_equal(CM_CALL(party, resolve, 2 * VB_SECOND), 0);
}

void cm_party_destroy(struct cm_party *party)
{
	if (party->conn)
		CM_CALL(party, destroy);
	party->conn = NULL;
}
