#include "adapter/cm_host.h"

#include "adapter/subnet_slot.h"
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

static struct {
	struct vb_mad_port port;
	struct vb_cm cm;
	struct vb_fabric_service service;
	struct vb_adapter *adapter;
	int ledger_fd;
	unsigned int unconfirmed; /* messages that the hub may not have read */
	/* How connections have spoken lately, by the low bits of their ID. */
	struct habit {
		uint32_t id;
		uint16_t last_kind;
		bool detoured; /* through the hub */
	} habits[4096];
} host;

static struct vb_message message_of(enum vb_cm_hub_type type, const void *body, size_t len)
{
	return (struct vb_message){
		.service = VB_SERVICE_CM, .type = type, .body = body, .len = len
	};
}

static int tell(enum vb_cm_hub_type type, const void *body, size_t len)
{
	struct vb_message message = message_of(type, body, len);

	host.unconfirmed++;
	return vb_fabric_send(&message);
}

static int ask(enum vb_cm_hub_type type, const void *body, size_t len)
{
	struct vb_message message = message_of(type, body, len);

	host.unconfirmed = 0;
	return vb_fabric_call(&message, NULL);
}

static const struct vb_port *device_port(void)
{
	return &host.adapter->port.device.port;
}

static bool is_roce(void)
{
	return device_port()->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/*
 * Processes whose QPs are connected share a ring, which saves their CMs waking the hub. What takes
 * the ring can overtake what took the hub, so a connection never goes back to it. A repeat takes
 * the hub, since the peer may have had no room to open the ring.
 */
static bool send_directly(const struct vb_cm_datagram *datagram)
{
	struct vb_cm_message message;
	struct habit *habit;

	if (!is_roce() || vb_cm_decode(&message, datagram->mad))
		return false;
	if (message.kind != VB_CM_REP && message.kind != VB_CM_RTU && message.kind != VB_CM_DREQ &&
	    message.kind != VB_CM_DREP)
		return false;
	habit = &host.habits[message.local_id % VB_COUNT(host.habits)];
	if (habit->id != message.local_id)
		*habit = (struct habit){ .id = message.local_id };
	habit->detoured = habit->detoured || habit->last_kind == message.kind ||
			  vb_fabric_reach(datagram->peer.gid) != VB_REACH_FABRIC ||
			  vb_adapter_send_note(host.adapter, vb_cm_owner_of(message.remote_id),
					       datagram, sizeof(*datagram));
	habit->last_kind = message.kind;
	return !habit->detoured;
}

/*
 * What does not fit in the socket waits in our memory, and would die with us although the ledger
 * shows it as said. So in a burst of CM messages we let the hub catch up.
 */
static void send_through_hub(const struct vb_cm_datagram *datagram)
{
	bool wait = host.unconfirmed >= MAX_UNCONFIRMED &&
		    vb_mad_filter_matches(&vb_cm_filter, datagram->mad);

	(wait ? ask : tell)(VB_CM_HUB_DATAGRAM, datagram, sizeof(*datagram));
}

static void transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
		     const uint8_t mad[VB_MAD_LEN])
{
	static const uint8_t unset[VB_GID_LEN];
	struct vb_cm_datagram datagram = { .peer = *to, .qpn = qpn };

	if (!memcmp(to->local_gid, unset, VB_GID_LEN) && to->gid_index < VB_MAX_GIDS)
		memcpy(datagram.peer.local_gid, device_port()->gids[to->gid_index].gid.raw,
		       VB_GID_LEN);
	memcpy(datagram.mad, mad, VB_MAD_LEN);
	if (qpn == VB_QPN_SMI && vb_slot_send(port, to, mad))
		return;
	if (!send_directly(&datagram))
		send_through_hub(&datagram);
}

static void take_datagram(const struct vb_cm_datagram *datagram)
{
	struct vb_mad_addr from = datagram->peer;
	union ibv_gid local;
	int index;

	memcpy(local.raw, from.local_gid, VB_GID_LEN);
	index = from.has_grh ? vb_port_find_gid(device_port(), &local) : 0;
	from.gid_index = (uint8_t)VB_MAX(index, 0);
	vb_mad_port_receive(&host.port, datagram->qpn, &from, datagram->mad, VB_MAD_LEN);
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	if (message->type == VB_CM_HUB_DATAGRAM && message->len == sizeof(struct vb_cm_datagram))
		take_datagram(message->body);
	else if (message->type == VB_CM_HUB_GONE && message->len == sizeof(uint32_t))
		vb_cm_owner_gone(&host.cm, *(const uint32_t *)message->body);
}

/* A member may speak only for its own connections. */
static void take_note(struct vb_adapter *adapter, uint32_t from, const void *note, size_t len)
{
	struct vb_cm_datagram datagram;
	struct vb_cm_message message;

	if (len != sizeof(datagram))
		return;
	memcpy(&datagram, note, sizeof(datagram));
	if (vb_cm_decode(&message, datagram.mad) ||
	    (message.local_id && vb_cm_owner_of(message.local_id) != from))
		return;
	datagram.peer = vb_cm_sender_of(&datagram.peer);
	take_datagram(&datagram);
}

/* Responses find an agent by its ID, and the CM's messages by what they say. */
static int send_claim(enum vb_cm_hub_type type, const struct vb_mad_agent *agent)
{
	const struct vb_cm_agent_claim claim = { .filter = agent->filter, .id = agent->id };

	if (agent == &host.cm.agent || !vb_mad_filter_serves(&agent->filter))
		return 0;
	return ask(type, &claim, sizeof(claim));
}

static int claim_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	return send_claim(VB_CM_HUB_CLAIM_AGENT, agent);
}

static void release_agent(struct vb_mad_port *port, const struct vb_mad_agent *agent)
{
	send_claim(VB_CM_HUB_RELEASE_AGENT, agent);
}

static int say_hello(void)
{
	struct stat status = { 0 };
	struct vb_message hello;
	uint64_t namespace;

	/* Without /proc, all such processes count as one host. */
	vb_sys(SYS_newfstatat, -1, "/proc/self/ns/net", &status, 0);
	namespace = status.st_ino;
	hello = message_of(VB_CM_HUB_HELLO, &namespace, sizeof(namespace));
	hello.fd_count = host.ledger_fd >= 0;
	hello.fds[0] = host.ledger_fd;
	return vb_fabric_send(&hello);
}

static int join(struct vb_cm *cm)
{
	int err;

	vb_adapter_follow_addresses(host.adapter);
	if (host.port.owner)
		return 0;
	err = vb_adapter_join(host.adapter);
	if (!err)
		err = say_hello();
	if (!err)
		host.port.owner = (uint16_t)host.adapter->id;
	return err;
}

static void close_ledger(struct vb_cm_ledger *ledger)
{
	if (ledger)
		munmap(ledger, sizeof(*ledger));
	vb_close(&host.ledger_fd);
}

/* The limit on file sizes holds for memory files too. Returns the capacity. */
static int create_ledger_file(void)
{
	for (int capacity = VB_CM_MAX_CONNECTIONS; capacity; capacity /= 2) {
		int fd = vb_memory_file("verbatim-connections",
					offsetof(struct vb_cm_ledger, records) +
						capacity * sizeof(struct vb_cm_record));

		if (fd == -EFBIG)
			continue;
		if (fd < 0)
			return fd;
		host.ledger_fd = fd;
		vb_fd_hold(&host.ledger_fd);
		return capacity;
	}
	vb_warn("the file size limit (ulimit -f) leaves no room to list connections");
	return -EFBIG;
}

static int open_ledger(struct vb_cm *cm)
{
	int capacity = create_ledger_file();
	struct vb_cm_ledger *ledger;
	int err;

	if (capacity < 0)
		return capacity;
	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED, host.ledger_fd, 0);
	if (ledger == MAP_FAILED) {
		close_ledger(NULL);
		return -ENOMEM;
	}
	ledger->capacity = (uint32_t)capacity;
	err = say_hello();
	if (err)
		close_ledger(ledger);
	else
		cm->ledger = ledger;
	return err;
}

static int claim(struct vb_cm *cm, struct vb_cm_binding *binding)
{
	int port = ask(VB_CM_HUB_BIND, binding, sizeof(*binding));

	if (port < 0)
		return port;
	binding->service_id |= (uint16_t)port;
	return 0;
}

/* A listener's port must be free for other processes by the time it has been destroyed. */
static void release(struct vb_cm *cm, const struct vb_cm_binding *binding)
{
	(binding->listening ? ask : tell)(VB_CM_HUB_UNBIND, binding, sizeof(*binding));
}

static int lend_ports(struct vb_cm *cm, const struct vb_cm_set *kept)
{
	return ask(VB_CM_HUB_LEND_PORTS, kept, sizeof(*kept));
}

static bool is_in_fabric(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	return !is_roce() || vb_fabric_reach(peer->gid) == VB_REACH_FABRIC;
}

static void unanswered(struct vb_cm *cm, const struct vb_mad_addr *peer)
{
	static uint8_t last_named[VB_GID_LEN];
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address address;

	if (is_in_fabric(cm, peer) || !memcmp(last_named, peer->gid, VB_GID_LEN))
		return;
	memcpy(last_named, peer->gid, VB_GID_LEN);
	vb_address_from_gid(&address, peer->gid);
	vb_warn("no answer from %s on UDP port 4791: a verbatim there needs --netdev too, and RoCE "
		"cannot cross NAT or a published port, which --device iwarp can",
		vb_address_text(&address, text));
}

static void look_for(struct vb_cm *cm, const struct vb_cm_set *owners)
{
	tell(VB_CM_HUB_LOOK_FOR, owners, sizeof(*owners));
}

/* On InfiniBand all adapters have the host's addresses, so only the port tells them apart. */
static int locate(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid)
{
	struct vb_message question = message_of(VB_CM_HUB_LOCATE, target, sizeof(*target));
	struct vb_fabric_reply reply = { .body = gid->raw, .capacity = sizeof(gid->raw) };
	int reach;

	if (!is_roce())
		return vb_fabric_call(&question, &reply);
	reach = vb_fabric_reach(gid->raw);
	return reach == VB_REACH_NONE ? -EHOSTUNREACH : VB_MIN(reach, 0);
}

static int hold_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	return ask(VB_CM_HUB_HOLD_MEMBERSHIP, membership, sizeof(*membership));
}

static void drop_membership(struct vb_cm *cm, const struct vb_cm_membership *membership)
{
	tell(VB_CM_HUB_DROP_MEMBERSHIP, membership, sizeof(*membership));
}

static void rejoined(struct vb_fabric_service *service)
{
	if (!host.port.owner)
		return;
	say_hello();
	vb_list_for_each(agent, &host.port.agents, struct vb_mad_agent, link)
		if (vb_mad_agent_is_current(agent))
			claim_agent(&host.port, agent);
	vb_cm_claim_again(&host.cm);
}

static void forked(struct vb_fabric_service *service)
{
	struct vb_cm_ledger *ledger = host.cm.ledger;

	host.port.owner = 0;
	vb_cm_disown(&host.cm);
	close_ledger(ledger);
}

void vb_cm_attach(struct vb_adapter *adapter)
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

	host.adapter = adapter;
	host.ledger_fd = -1;
	host.service = (struct vb_fabric_service){
		.id = VB_SERVICE_CM, .receive = receive, .rejoined = rejoined, .forked = forked
	};
	vb_cm_init(&host.cm, &adapter->port.device, &host.port, &cm_host);
	vb_mad_port_init(&host.port, &port_ops, 0, !is_roce());
	if (is_roce())
		adapter->note = take_note;
	vb_fabric_add_service(&host.service);
}

int vb_cm_port_listening(uint16_t port)
{
	return ask(VB_CM_HUB_PROBE, &port, sizeof(port));
}
