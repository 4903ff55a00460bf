#include "adapter/cm_host.h"

#include "adapter/cm_outbox.h"
#include "adapter/cm_search.h"
#include "adapter/subnet_slot.h"
#include "base/alloc.h"
#include "base/cluster.h"
#include "base/log.h"
#include "base/sys.h"
#include "cm/protocol.h"

#include <string.h>

struct vb_cm_client {
	struct vb_mad_port port;
	struct vb_cm cm;
	struct vb_fabric_service service;
	struct vb_adapter *adapter;
	struct vb_cm_outbox outbox;
	uint8_t last_unanswered[VB_GID_LEN];
	/* How connections have spoken lately, by the low bits of their ID. */
	struct history {
		uint32_t id;
		uint16_t last_kind;
		bool detoured; /* through the hub */
	} histories[4096];
};

static struct vb_cm_client *client_of(struct vb_cm *cm)
{
	return vb_container_of(cm, struct vb_cm_client, cm);
}

static struct vb_cm_client *client_of_port(struct vb_mad_port *port)
{
	return vb_container_of(port, struct vb_cm_client, port);
}

static struct vb_cm_client *client_of_service(struct vb_fabric_service *service)
{
	return vb_container_of(service, struct vb_cm_client, service);
}

static struct vb_message message_of(enum vb_cm_hub_type type, const void *body, size_t len)
{
	return (struct vb_message){
		.service = VB_SERVICE_CM, .type = type, .body = body, .len = len
	};
}

static int tell(struct vb_cm_client *client, enum vb_cm_hub_type type, const void *body, size_t len)
{
	struct vb_message message = message_of(type, body, len);

	return vb_member_send(&client->adapter->member, &message);
}

/* Waits. */
static int ask(struct vb_cm_client *client, enum vb_cm_hub_type type, const void *body, size_t len)
{
	struct vb_message message = message_of(type, body, len);

	return vb_member_call(&client->adapter->member, &message, NULL);
}

static const struct vb_port *device_port(struct vb_cm_client *client)
{
	return &client->adapter->port.device.port;
}

static bool is_roce(struct vb_cm_client *client)
{
	return device_port(client)->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/*
 * Processes whose QPs are connected share a ring, which saves their CMs waking the hub. What takes
 * the ring can overtake what took the hub, so a connection never goes back to it. A repeat takes
 * the hub, since the peer may have had no room to open the ring.
 */
static bool send_directly(struct vb_cm_client *client, const struct vb_cm_datagram *datagram)
{
	struct vb_cm_message message;
	struct history *history;

	if (!is_roce(client) || !vb_device_is_head(&client->adapter->port.device) ||
	    vb_cm_decode(&message, datagram->mad))
		return false;
	if (message.kind != VB_CM_REP && message.kind != VB_CM_RTU && message.kind != VB_CM_DREQ &&
	    message.kind != VB_CM_DREP)
		return false;
	history = &client->histories[message.local_id % VB_COUNT(client->histories)];
	if (history->id != message.local_id)
		*history = (struct history){ .id = message.local_id };
	history->detoured =
		history->detoured || history->last_kind == message.kind ||
		vb_adapter_reach(client->adapter, datagram->peer.gid) != VB_REACH_FABRIC ||
		vb_adapter_send_note(client->adapter, vb_cm_owner_of(message.remote_id), datagram,
				     sizeof(*datagram));
	history->last_kind = message.kind;
	return !history->detoured;
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	struct vb_cm_client *client = client_of_port(port);
	static const uint8_t unset[VB_GID_LEN];
	struct vb_cm_datagram datagram = { .peer = *to, .qpn = qpn };

	if (!memcmp(to->local_gid, unset, VB_GID_LEN))
		memcpy(datagram.peer.local_gid, device_port(client)->gids[to->gid_index].gid.raw,
		       VB_GID_LEN);
	memcpy(datagram.mad, mad, VB_MAD_LEN);
	if (qpn == VB_QPN_SMI && client->adapter->shortcut &&
	    vb_slot_send(client->adapter->shortcut, port, to, mad))
		return;
	if (!send_directly(client, &datagram))
		vb_cm_outbox_send(&client->outbox, &datagram);
}

static void take_datagram(struct vb_cm_client *client, const struct vb_cm_datagram *datagram)
{
	struct vb_mad_addr from = datagram->peer;
	union ibv_gid local;
	int index;

	memcpy(local.raw, from.local_gid, VB_GID_LEN);
	index = from.has_grh ? vb_port_find_gid(device_port(client), &local) : 0;
	from.gid_index = (uint8_t)VB_MAX(index, 0);
	vb_mad_port_receive(&client->port, datagram->qpn, &from, datagram->mad, VB_MAD_LEN);
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	struct vb_cm_client *client = client_of_service(service);

	if (message->type == VB_CM_HUB_DATAGRAM && message->len == sizeof(struct vb_cm_datagram))
		take_datagram(client, message->body);
	else if (message->type == VB_CM_HUB_GONE && message->len == sizeof(uint32_t))
		vb_cm_owner_gone(&client->cm, *(const uint32_t *)message->body);
	else if (message->type == VB_CM_HUB_RENEW && message->len == sizeof(struct vb_cm_binding))
		vb_cm_claim_lost(&client->cm, message->body);
}

/* A member may speak only for its own connections. */
static void take_note(struct vb_adapter *adapter, uint32_t from, const void *note, size_t len)
{
	struct vb_cm_client *client = adapter->cm;
	struct vb_cm_datagram datagram;
	struct vb_cm_message message;

	if (len != sizeof(datagram))
		return;
	memcpy(&datagram, note, sizeof(datagram));
	if (vb_cm_decode(&message, datagram.mad) ||
	    (message.local_id && vb_cm_owner_of(message.local_id) != from))
		return;
	/* The data that was sent before it took the ring of the first port. */
	if (!vb_device_is_head(&adapter->port.device))
		vb_adapter_catch_up(adapter);
	datagram.peer = vb_cm_sender_of(&datagram.peer);
	take_datagram(client, &datagram);
}

/* Responses find an agent by its ID, and the CM's messages by what they say. */
static bool needs_claim(const struct vb_cm_client *client, const struct vb_mad_agent *agent)
{
	return agent != &client->cm.agent && vb_mad_filter_serves(&agent->filter);
}

static void tell_of_agent(struct vb_cm_client *client, enum vb_cm_hub_type type,
			  const struct vb_mad_agent *agent)
{
	const struct vb_cm_agent_claim claim = { .filter = agent->filter, .id = agent->id };

	if (needs_claim(client, agent))
		tell(client, type, &claim, sizeof(claim));
}

static void release_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	tell_of_agent(client_of_port(port), VB_CM_HUB_RELEASE_AGENT, agent);
}

static int claim_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	const struct vb_cm_agent_claim claim = { .filter = agent->filter, .id = agent->id };
	struct vb_cm_client *client = client_of_port(port);

	if (!needs_claim(client, agent))
		return 0;
	int err = ask(client, VB_CM_HUB_CLAIM_AGENT, &claim, sizeof(claim));

	if (err == -ETIMEDOUT)
		release_agent(port, agent); /* the hub may yet grant it */
	return err;
}

/* Without /proc, all processes seem to share their namespaces. */
static int say_hello(struct vb_cm_client *client)
{
	const struct vb_cm_hello body = { .net_namespace = vb_namespace_at("/proc/self/ns/net"),
					  .pid_namespace = vb_namespace_at("/proc/self/ns/pid"),
					  .batch_offset = client->outbox.batch_offset,
					  .pid = (uint32_t)vb_sys(SYS_getpid),
					  .adapter = client->adapter->index };
	struct vb_message hello = message_of(VB_CM_HUB_HELLO, &body, sizeof(body));

	hello.fd_count = client->outbox.fd >= 0;
	hello.fds[0] = client->outbox.fd;
	return vb_member_send(&client->adapter->member, &hello);
}

static int join(struct vb_cm *cm)
{
	struct vb_cm_client *client = client_of(cm);
	int err;

	vb_adapter_follow_addresses(client->adapter);
	if (client->port.owner)
		return 0;
	err = vb_adapter_join(client->adapter);
	if (!err && !client->port.owner)
		err = say_hello(client);
	if (!err)
		client->port.owner = (uint16_t)client->adapter->id;
	return err;
}

static int open_table(struct vb_cm *cm)
{
	struct vb_cm_client *client = client_of(cm);
	int err = vb_cm_outbox_open(&client->outbox);

	if (!err)
		err = say_hello(client);
	if (err)
		vb_cm_outbox_close(&client->outbox);
	cm->table = client->outbox.table;
	return err;
}

static void renew(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
	tell(client_of(cm), VB_CM_HUB_RENEW, binding, sizeof(*binding));
}

static void release(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
	tell(client_of(cm), VB_CM_HUB_UNBIND, binding, sizeof(*binding));
}

static int claim(struct vb_cm *cm, struct vb_cm_binding *binding)
{
	int port = ask(client_of(cm), VB_CM_HUB_BIND, binding, sizeof(*binding));

	if (port == -ETIMEDOUT)
		release(cm, binding); /* the hub may yet grant it */
	if (port < 0)
		return port;
	binding->service_id |= (uint16_t)port;
	return 0;
}

static void keep_ports(struct vb_cm *cm, const struct vb_cm_set *kept)
{
	tell(client_of(cm), VB_CM_HUB_KEEP_PORTS, kept, sizeof(*kept));
}

static int lend_ports(struct vb_cm *cm, const struct vb_cm_set *kept)
{
	return ask(client_of(cm), VB_CM_HUB_LEND_PORTS, kept, sizeof(*kept));
}

static bool is_in_fabric(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	struct vb_cm_client *client = client_of(cm);

	return !is_roce(client) || vb_adapter_reach(client->adapter, peer->gid) == VB_REACH_FABRIC;
}

static void unanswered(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	struct vb_cm_client *client = client_of(cm);
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address address;

	if (is_in_fabric(cm, peer) || !memcmp(client->last_unanswered, peer->gid, VB_GID_LEN))
		return;
	memcpy(client->last_unanswered, peer->gid, VB_GID_LEN);
	vb_address_from_gid(&address, peer->gid);
	vb_warn("no answer from %s on UDP port 4791: a verbatim there needs --netdev too, and RoCE "
		"cannot cross NAT or a published port, which --device iwarp can",
		vb_address_text(&address, text));
}

static void look_for(struct vb_cm *cm, const struct vb_cm_set *owners)
{
	tell(client_of(cm), VB_CM_HUB_LOOK_FOR, owners, sizeof(*owners));
}

static int hold_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	return tell(client_of(cm), VB_CM_HUB_HOLD_MEMBERSHIP, membership, sizeof(*membership));
}

static void drop_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	tell(client_of(cm), VB_CM_HUB_DROP_MEMBERSHIP, membership, sizeof(*membership));
}

static void rejoined(struct vb_fabric_service *service)
{
	struct vb_cm_client *client = client_of_service(service);

	if (!client->port.owner)
		return;
	say_hello(client);
	vb_list_for_each(agent, &client->port.agents, struct vb_mad_agent, link)
		if (vb_mad_agent_is_current(agent))
			tell_of_agent(client, VB_CM_HUB_CLAIM_AGENT, agent);
	vb_cm_claim_again(&client->cm);
	vb_cm_outbox_rejoined(&client->outbox);
}

static void writable(struct vb_fabric_service *service)
{
	vb_cm_outbox_end_batch(&client_of_service(service)->outbox);
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_cm_client *client = client_of_service(service);

	client->port.owner = 0;
	vb_cm_disown(&client->cm);
	vb_cm_outbox_close(&client->outbox);
}

int vb_cm_attach(struct vb_adapter *adapter)
{
	static const struct vb_mad_port_ops port_ops = { .transmit = transmit,
							 .claim = claim_agent,
							 .release = release_agent };
	static const struct vb_cm_host cm_host = { .join = join,
						   .open_table = open_table,
						   .claim = claim,
						   .renew = renew,
						   .release = release,
						   .lend_ports = lend_ports,
						   .keep_ports = keep_ports,
						   .is_in_fabric = is_in_fabric,
						   .look_for = look_for,
						   .unanswered = unanswered,
						   .locate = vb_cm_locate,
						   .search = vb_cm_search_start,
						   .cancel_search = vb_cm_search_cancel,
						   .hold_membership = hold_membership,
						   .drop_membership = drop_membership };
	struct vb_cm_client *client = vb_alloc(sizeof(*client));

	if (!client)
		return -ENOMEM;
	adapter->cm = client;
	client->adapter = adapter;
	client->outbox = (struct vb_cm_outbox){ .member = &adapter->member, .fd = -1 };
	client->service = (struct vb_fabric_service){ .id = VB_SERVICE_CM,
						      .receive = receive,
						      .rejoined = rejoined,
						      .writable = writable,
						      .forked = forked };
	vb_cm_init(&client->cm, &adapter->port.device, &client->port, &cm_host);
	vb_mad_port_init(&client->port, &adapter->port.device, &port_ops, 0, !is_roce(client));
	if (is_roce(client))
		adapter->note = take_note;
	vb_member_add_service(&client->adapter->member, &client->service);
	return 0;
}

int vb_cm_port_listening(struct vb_member *member, uint16_t port)
{
	struct vb_message question = message_of(VB_CM_HUB_PROBE, &port, sizeof(port));

	return vb_member_call(member, &question, NULL);
}
