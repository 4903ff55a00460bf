#include "adapter/cm_host.h"

#include "adapter/subnet_slot.h"
#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/storage.h"
#include "base/sys.h"
#include "cm/protocol.h"
#include "fabric/fabric.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Far fewer than the socket to the hub holds. */
#define MAX_UNCONFIRMED 64

struct vb_cm_client {
	struct vb_mad_port port;
	struct vb_cm cm;
	struct vb_fabric_service service;
	struct vb_adapter *adapter;
	int ledger_fd;
	uint8_t last_unanswered[VB_GID_LEN];
	unsigned int unconfirmed; /* messages that the hub may not have read */
	/* How connections have spoken lately, by the low bits of their ID. */
	struct habit {
		uint32_t id;
		uint16_t last_kind;
		bool detoured; /* through the hub */
	} habits[4096];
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

	client->unconfirmed++;
	return vb_member_send(&client->adapter->member, &message);
}

static int ask(struct vb_cm_client *client, enum vb_cm_hub_type type, const void *body, size_t len)
{
	struct vb_message message = message_of(type, body, len);

	client->unconfirmed = 0;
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
	struct habit *habit;

	if (!is_roce(client) || vb_cm_decode(&message, datagram->mad))
		return false;
	if (message.kind != VB_CM_REP && message.kind != VB_CM_RTU && message.kind != VB_CM_DREQ &&
	    message.kind != VB_CM_DREP)
		return false;
	habit = &client->habits[message.local_id % VB_COUNT(client->habits)];
	if (habit->id != message.local_id)
		*habit = (struct habit){ .id = message.local_id };
	habit->detoured =
		habit->detoured || habit->last_kind == message.kind ||
		vb_member_reach(&client->adapter->member, datagram->peer.gid) != VB_REACH_FABRIC ||
		vb_adapter_send_note(client->adapter, vb_cm_owner_of(message.remote_id), datagram,
				     sizeof(*datagram));
	habit->last_kind = message.kind;
	return !habit->detoured;
}

/*
 * What does not fit in the socket waits in our memory, and would die with us although the ledger
 * shows it as said. So in a burst of CM messages we let the hub catch up.
 */
static void send_through_hub(struct vb_cm_client *client, const struct vb_cm_datagram *datagram)
{
	bool wait = client->unconfirmed >= MAX_UNCONFIRMED &&
		    vb_mad_filter_matches(&vb_cm_filter, datagram->mad);

	(wait ? ask : tell)(client, VB_CM_HUB_DATAGRAM, datagram, sizeof(*datagram));
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	struct vb_cm_client *client = client_of_port(port);
	static const uint8_t unset[VB_GID_LEN];
	struct vb_cm_datagram datagram = { .peer = *to, .qpn = qpn };

	if (!memcmp(to->local_gid, unset, VB_GID_LEN) && to->gid_index < VB_MAX_GIDS)
		memcpy(datagram.peer.local_gid, device_port(client)->gids[to->gid_index].gid.raw,
		       VB_GID_LEN);
	memcpy(datagram.mad, mad, VB_MAD_LEN);
	if (qpn == VB_QPN_SMI && client->adapter->shortcut &&
	    vb_slot_send(client->adapter->shortcut, port, to, mad))
		return;
	if (!send_directly(client, &datagram))
		send_through_hub(client, &datagram);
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
	datagram.peer = vb_cm_sender_of(&datagram.peer);
	take_datagram(client, &datagram);
}

/* Responses find an agent by its ID, and the CM's messages by what they say. */
static int send_claim(struct vb_cm_client *client, enum vb_cm_hub_type type,
		      const struct vb_mad_agent *agent)
{
	const struct vb_cm_agent_claim claim = { .filter = agent->filter, .id = agent->id };

	if (agent == &client->cm.agent || !vb_mad_filter_serves(&agent->filter))
		return 0;
	return ask(client, type, &claim, sizeof(claim));
}

static int claim_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	return send_claim(client_of_port(port), VB_CM_HUB_CLAIM_AGENT, agent);
}

static void release_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	send_claim(client_of_port(port), VB_CM_HUB_RELEASE_AGENT, agent);
}

/* Without /proc, all processes seem to share one. */
static uint64_t namespace_at(const char *path)
{
	struct stat status = { 0 };

	vb_sys(SYS_newfstatat, -1, path, &status, 0);
	return status.st_ino;
}

static int say_hello(struct vb_cm_client *client)
{
	const struct vb_cm_hello body = { .net_namespace = namespace_at("/proc/self/ns/net"),
					  .pid_namespace = namespace_at("/proc/self/ns/pid"),
					  .pid = (uint32_t)vb_sys(SYS_getpid),
					  .adapter = client->adapter->index };
	struct vb_message hello = message_of(VB_CM_HUB_HELLO, &body, sizeof(body));

	hello.fd_count = client->ledger_fd >= 0;
	hello.fds[0] = client->ledger_fd;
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
	if (!err)
		err = say_hello(client);
	if (!err)
		client->port.owner = (uint16_t)client->adapter->id;
	return err;
}

static void close_ledger(struct vb_cm_client *client, struct vb_cm_ledger *ledger)
{
	if (ledger)
		munmap(ledger, sizeof(*ledger));
	vb_close(&client->ledger_fd);
}

/* The limit on file sizes holds for memory files too. Returns the capacity. */
static int create_ledger_file(struct vb_cm_client *client)
{
	for (int capacity = VB_CM_MAX_CONNECTIONS; capacity; capacity /= 2) {
		int fd = vb_memory_file("verbatim-connections",
					offsetof(struct vb_cm_ledger, records) +
						capacity * sizeof(struct vb_cm_record));

		if (fd == -EFBIG)
			continue;
		if (fd < 0)
			return fd;
		client->ledger_fd = fd;
		vb_fd_hold(&client->ledger_fd);
		return capacity;
	}
	vb_warn("the file size limit (ulimit -f) leaves no room to list connections");
	return -EFBIG;
}

static int open_ledger(struct vb_cm *cm)
{
	struct vb_cm_client *client = client_of(cm);
	int capacity = create_ledger_file(client);
	struct vb_cm_ledger *ledger;
	int err;

	if (capacity < 0)
		return capacity;
	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED, client->ledger_fd,
		      0);
	if (ledger == MAP_FAILED) {
		close_ledger(client, NULL);
		return -ENOMEM;
	}
	ledger->capacity = (uint32_t)capacity;
	err = say_hello(client);
	if (err)
		close_ledger(client, ledger);
	else
		cm->ledger = ledger;
	return err;
}

static int claim(struct vb_cm *cm, struct vb_cm_binding *binding)
{
	struct vb_cm_client *client = client_of(cm);
	int port = ask(client, VB_CM_HUB_BIND, binding, sizeof(*binding));

	if (port < 0)
		return port;
	binding->service_id |= (uint16_t)port;
	return 0;
}

/* A listener's port must be free for other processes by the time it has been destroyed. */
static void release(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
	(binding->listening ? ask : tell)(client_of(cm), VB_CM_HUB_UNBIND, binding,
					  sizeof(*binding));
}

static int lend_ports(struct vb_cm *cm, const struct vb_cm_set *kept)
{
	return ask(client_of(cm), VB_CM_HUB_LEND_PORTS, kept, sizeof(*kept));
}

static bool is_in_fabric(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	struct vb_cm_client *client = client_of(cm);

	return !is_roce(client) ||
	       vb_member_reach(&client->adapter->member, peer->gid) == VB_REACH_FABRIC;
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

/* On InfiniBand all adapters have the host's addresses, so only the port tells them apart. */
static int locate(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid)
{
	struct vb_cm_client *client = client_of(cm);
	struct vb_message question = message_of(VB_CM_HUB_LOCATE, target, sizeof(*target));
	struct vb_fabric_reply reply = { .body = gid->raw, .capacity = sizeof(gid->raw) };
	int reach;

	if (!is_roce(client))
		return vb_member_call(&client->adapter->member, &question, &reply);
	reach = vb_member_reach(&client->adapter->member, gid->raw);
	return reach == VB_REACH_NONE ? -EHOSTUNREACH : VB_MIN(reach, 0);
}

static int hold_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	return ask(client_of(cm), VB_CM_HUB_HOLD_MEMBERSHIP, membership, sizeof(*membership));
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
			claim_agent(&client->port, agent);
	vb_cm_claim_again(&client->cm);
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_cm_client *client = client_of_service(service);
	struct vb_cm_ledger *ledger = client->cm.ledger;

	client->port.owner = 0;
	vb_cm_disown(&client->cm);
	close_ledger(client, ledger);
}

int vb_cm_attach(struct vb_adapter *adapter)
{
	static const struct vb_mad_port_ops port_ops = { .transmit = transmit,
							 .claim = claim_agent,
							 .release = release_agent };
	static const struct vb_cm_host cm_host = { .join = join,
						   .open_ledger = open_ledger,
						   .claim = claim,
						   .release = release,
						   .lend_ports = lend_ports,
						   .is_in_fabric = is_in_fabric,
						   .look_for = look_for,
						   .unanswered = unanswered,
						   .locate = locate,
						   .hold_membership = hold_membership,
						   .drop_membership = drop_membership };
	struct vb_cm_client *client = vb_alloc(sizeof(*client));

	if (!client)
		return -ENOMEM;
	adapter->cm = client;
	client->adapter = adapter;
	client->ledger_fd = -1;
	client->service = (struct vb_fabric_service){
		.id = VB_SERVICE_CM, .receive = receive, .rejoined = rejoined, .forked = forked
	};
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
