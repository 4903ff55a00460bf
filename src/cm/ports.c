/* This process's part of the port space: binding and listening. */
#include "cm/conn.h"

#include "base/log.h"

#include <string.h>

static struct vb_cm_conn *holder(struct vb_hash_node *node)
{
	return vb_container_of(node, struct vb_cm_conn, by_service);
}

struct vb_cm_conn *vb_cm_find_listener(struct vb_cm *cm, const struct vb_cm_target *target)
{
	struct vb_hash_node *node = vb_hash_find(&cm->by_service, target->service_id);

	for (; node; node = vb_hash_find_next(node))
		if (vb_cm_binding_accepts(&holder(node)->binding, target))
			return holder(node);
	return NULL;
}

static int clashes_here(const struct vb_cm_conn *conn, const struct vb_cm_binding *binding)
{
	struct vb_hash_node *node = vb_hash_find(&conn->cm->by_service, binding->service_id);

	for (; node; node = vb_hash_find_next(node))
		if (holder(node) != conn && vb_cm_bindings_clash(&holder(node)->binding, binding))
			return vb_cm_clash_error(&holder(node)->binding, binding);
	return 0;
}

static void keep(struct vb_cm_conn *conn, const struct vb_cm_binding *binding)
{
	conn->binding = *binding;
	if (!conn->bound)
		vb_hash_insert(&conn->cm->by_service, &conn->by_service, binding->service_id);
	conn->bound = true;
}

static int claim(struct vb_cm_conn *conn, struct vb_cm_binding *binding)
{
	int err = clashes_here(conn, binding);

	if (!err && conn->base.options.rebinding)
		conn->cm->host->renew(conn->cm, binding);
	else if (!err)
		err = conn->cm->host->claim(conn->cm, binding);
	conn->base.met_wildcard =
		err == -EADDRNOTAVAIL && (binding->listening || (uint16_t)binding->service_id);
	if (conn->base.met_wildcard)
		return -EADDRINUSE;
	if (err == -ETIMEDOUT && conn->claimed)
		conn->cm->host->renew(conn->cm, &conn->binding);
	if (err)
		return err;
	conn->claimed = true;
	keep(conn, binding);
	return 0;
}

void vb_cm_claim_lost(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
	struct vb_hash_node *node = vb_hash_find(&cm->by_service, binding->service_id);
	char text[VB_ADDRESS_TEXT_LEN];

	for (; node; node = vb_hash_find_next(node))
		if (holder(node)->binding.handle == binding->handle &&
		    !holder(node)->base.options.outgoing)
			vb_warn("%s was taken while the hub restarted, and gets no more requests",
				vb_address_text(&holder(node)->base.local, text));
}

static struct vb_cm_set blocks_in_use(const struct vb_cm *cm)
{
	struct vb_cm_set blocks = { 0 };

	for (uint32_t i = 0; i < VB_CM_PORT_BLOCKS; i++)
		if (cm->borrowers[i])
			vb_cm_set_add(&blocks, i);
	if (cm->ports_left)
		vb_cm_set_add(&blocks, vb_cm_port_block(cm->next_port));
	return blocks;
}

void vb_cm_keep_ports(struct vb_cm *cm)
{
	const struct vb_cm_set kept = blocks_in_use(cm);

	cm->host->keep_ports(cm, &kept);
}

static int ask_for_block(struct vb_cm *cm)
{
	const struct vb_cm_set kept = blocks_in_use(cm);
	int block = cm->host->lend_ports(cm, &kept);

	if (block < 0 || block >= VB_CM_PORT_BLOCKS)
		return block < 0 ? block : -EPROTO;
	cm->next_port = (uint16_t)(VB_CM_FIRST_EPHEMERAL_PORT + block * VB_CM_PORT_BLOCK);
	cm->ports_left = VB_CM_PORT_BLOCK;
	return 0;
}

/* One thread at a time, since each request gives back the blocks that it does not list. */
static int borrow_block(struct vb_cm *cm)
{
	vb_turn_take(&cm->borrowing);
	int err = cm->ports_left ? 0 : ask_for_block(cm);

	vb_turn_end(&cm->borrowing);
	return err;
}

static uint32_t *borrowers_beside(const struct vb_cm_conn *conn)
{
	return &conn->cm->borrowers[vb_cm_port_block(conn->binding.service_id)];
}

/* Nothing is routed by an outgoing connection's port, so it need not cost a call to the host. */
static int borrow_port(struct vb_cm_conn *conn, struct vb_cm_binding *binding)
{
	struct vb_cm *cm = conn->cm;

	for (int tries = 0; tries < VB_CM_EPHEMERAL_PORTS; tries++) {
		int err = cm->ports_left ? 0 : borrow_block(cm);

		if (err)
			return err;
		cm->ports_left--;
		binding->service_id = vb_cm_ip_service(conn->base.space, cm->next_port++);
		if (!clashes_here(conn, binding)) {
			keep(conn, binding);
			conn->borrowed = true;
			++*borrowers_beside(conn);
			return 0;
		}
	}
	return -EADDRNOTAVAIL;
}

static struct vb_cm_binding binding_for(struct vb_cm_conn *conn, const union vb_address *address)
{
	struct vb_cm_binding binding = {
		.service_id = vb_cm_ip_service(conn->base.space, vb_address_port(address)),
		.handle = ++conn->cm->last_handle,
		.reusable = conn->base.options.reuse_address,
		.on_all_devices = conn->base.options.on_all_devices,
	};

	if (vb_address_is_wildcard(address)) {
		binding.any_ipv6 = address->any.sa_family == AF_INET6;
		binding.any_ipv4 = !binding.any_ipv6 || !conn->base.options.ipv6_only;
	} else {
		vb_address_to_gid(address, binding.address);
	}
	return binding;
}

int vb_cm_conn_bind(struct vb_conn *base, const union vb_address *address)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_binding binding = binding_for(conn, address);
	int err = 0;

	if (conn->bound || conn->record.state != VB_CM_IDLE)
		return -EINVAL;
	if (!base->options.outgoing && !vb_address_is_wildcard(address))
		err = vb_address_check_local(address);
	if (!err)
		err = vb_cm_prepare(conn->cm);
	if (err)
		return err;
	if (base->options.outgoing && !vb_address_port(address))
		err = borrow_port(conn, &binding);
	else
		err = claim(conn, &binding);
	if (err)
		return err;
	base->local = *address;
	vb_address_set_port(&base->local, (uint16_t)binding.service_id);
	return 0;
}

int vb_cm_conn_listen(struct vb_conn *base)
{
	struct vb_cm_conn *conn = vb_cm_conn_of(base);
	struct vb_cm_binding binding = conn->binding;
	int err;

	if (conn->record.state != VB_CM_IDLE || conn->bound == (base->service_id != 0))
		return -EINVAL;
	if (base->service_id)
		binding = (struct vb_cm_binding){ .service_id = base->service_id,
						  .handle = ++conn->cm->last_handle,
						  .any_ipv4 = true,
						  .any_ipv6 = true,
						  .on_all_devices = base->options.on_all_devices };
	binding.listening = true;
	err = vb_cm_prepare(conn->cm);
	if (!err)
		err = claim(conn, &binding);
	if (!err)
		conn->record.state = VB_CM_LISTEN;
	return err;
}

void vb_cm_conn_unbind(struct vb_cm_conn *conn)
{
	if (conn->binding.listening)
		vb_cm_overflow_close(conn->cm, conn->binding.service_id);
	if (conn->claimed)
		conn->cm->host->release(conn->cm, &conn->binding);
	if (conn->bound)
		vb_hash_remove(&conn->cm->by_service, &conn->by_service);
	if (conn->borrowed)
		--*borrowers_beside(conn);
	conn->bound = conn->claimed = conn->borrowed = false;
}
