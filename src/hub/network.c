/* The fabric on the network: sockets for its members, and QP 1 for the hub itself. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "hub/port.h"
#include "link/udp.h"
#include "wire/mad.h"
#include "wire/transport.h"

#define DEFAULT_PKEY 0xffff
#define HOP_LIMIT 64
#define CLOSE_DELAY (100 * VB_MILLISECOND)
#define DROPS_DELAY (100 * VB_MILLISECOND)
#define MAX_STALE_PACKETS 8192

/* The port of one interface. */
struct vb_hub_network {
	struct vb_list node;
	struct vb_shared_port port;
	uint32_t interface_index;
	bool is_rail;
	unsigned int users;
	struct vb_timer close_timer;
	struct vb_udp *gsi[VB_PORT_FAMILIES];
	struct vb_link_sink gsi_sink;
	uint32_t psn;
	struct vb_network_drops drops;
	struct vb_timer drops_timer;
};

static struct vb_list networks = VB_LIST_INIT(networks);

/* The hub has no counters that anybody reads, and nowhere to print. */
static void report_drops(struct vb_timer *timer)
{
	struct vb_hub_network *network = vb_container_of(timer, struct vb_hub_network, drops_timer);
	const struct vb_message message = { .service = VB_SERVICE_CORE,
					    .type = VB_CORE_DROPS,
					    .body = &network->drops,
					    .len = sizeof(network->drops) };

	vb_list_for_each(member, &vb_hub_members, struct vb_hub_member, link)
		if (vb_hub_client_of(member)->network == network)
			vb_hub_send(member, &message);
	network->drops = (struct vb_network_drops){ 0 };
}

static void count_drop(struct vb_link_sink *sink, bool damaged)
{
	struct vb_hub_network *network = vb_container_of(sink, struct vb_hub_network, gsi_sink);

	++*(damaged ? &network->drops.damaged : &network->drops.refused);
	if (!vb_timer_armed(&network->drops_timer))
		vb_timer_after(&network->drops_timer, DROPS_DELAY);
}

static void count_damaged(struct vb_link_sink *sink)
{
	count_drop(sink, true);
}

static bool receive_packet(struct vb_link_sink *sink, const struct vb_packet *packet)
{
	struct vb_ib_headers headers;
	int at = vb_ib_headers_decode(&headers, packet->data, packet->len);

	/* Every socket of the port gets a copy of multicast. */
	if (at >= 0 && headers.dest_qpn == VB_QPN_MULTICAST)
		return true;
	if (at < 0 || headers.opcode != (VB_IB_UD | VB_OP_SEND_ONLY) ||
	    headers.dest_qpn != VB_QPN_GSI || headers.qkey != VB_QKEY_GSI ||
	    (headers.pkey | 0x8000) != DEFAULT_PKEY || packet->len - (size_t)at != VB_MAD_LEN) {
		count_drop(sink, false);
		return true;
	}
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i]->from_network)
			vb_hub_services[i]->from_network(packet->path->sgid, packet->path->dgid,
							 packet->data + at, VB_MAD_LEN);
	return true;
}

/* A MAD that found no room is lost, and its sender repeats it. */
static void ignore_space(struct vb_link_sink *sink, struct vb_link *link)
{
}

/* The first, unless another's interface has the address. */
static struct vb_hub_network *network_from(const uint8_t gid[VB_GID_LEN])
{
	struct vb_hub_network *found = NULL;
	union vb_address source;

	vb_address_from_gid(&source, gid);
	uint32_t interface = networks.next == networks.previous ? 0 : vb_address_interface(&source);

	vb_list_for_each(network, &networks, struct vb_hub_network, node)
		if (!found || network->interface_index == interface)
			found = network;
	return found;
}

int vb_hub_send_to_network(const uint8_t source_gid[16], const uint8_t dest_gid[16],
			   const uint8_t *mad, size_t len)
{
	struct vb_hub_network *network = network_from(source_gid);

	if (!network)
		return -ENETUNREACH;

	struct vb_ib_headers headers = { .opcode = VB_IB_UD | VB_OP_SEND_ONLY,
					 .pkey = DEFAULT_PKEY,
					 .dest_qpn = VB_QPN_GSI,
					 .source_qpn = VB_QPN_GSI,
					 .qkey = VB_QKEY_GSI,
					 .psn = network->psn++ & VB_PSN_MASK };
	struct vb_route route = { .path = { .hop_limit = HOP_LIMIT, .global = true } };
	size_t at = vb_ib_opcodes[headers.opcode].headers_len;
	union vb_address destination;

	vb_address_from_gid(&destination, dest_gid);
	struct vb_udp *udp =
		network->gsi[destination.any.sa_family == AF_INET ? VB_PORT_IPV4 : VB_PORT_IPV6];
	if (!udp)
		return -ENETUNREACH;
	if (len != VB_MAD_LEN)
		return -EMSGSIZE;
	memcpy(route.path.sgid, source_gid, VB_GID_LEN);
	memcpy(route.path.dgid, dest_gid, VB_GID_LEN);
	route.link = vb_udp_link(udp, dest_gid, VB_ROCE_PORT);
	uint8_t *packet =
		route.link ? route.link->ops->reserve(route.link, &route, at + len) : NULL;
	if (!packet)
		return -ENOBUFS;
	vb_ib_headers_encode(packet, &headers);
	memcpy(packet + at, mad, len);
	route.link->ops->commit(route.link, at + len);
	route.link->ops->flush(route.link);
	return 0;
}

static void close_port(struct vb_hub_network *network)
{
	for (int family = 0; family < VB_PORT_FAMILIES; family++)
		if (network->gsi[family])
			vb_udp_close(network->gsi[family]);
	vb_shared_port_close(&network->port);
	vb_timer_cancel(&network->drops_timer);
	vb_list_remove(&network->node);
	vb_free(network);
}

/* Teardown messages for the last member may still be on their way. */
static void close_when_quiet(struct vb_timer *timer)
{
	if (vb_hub_is_busy())
		vb_timer_after(timer, CLOSE_DELAY);
	else
		close_port(vb_container_of(timer, struct vb_hub_network, close_timer));
}

/* Frees the network if it fails. */
static int open_port(struct vb_hub_network *network, const char *interface,
		     struct vb_message *request)
{
	const struct vb_udp_options options = { .interface_index = network->interface_index };
	int fd_store[2] = { -1, -1 };

	if (request->fd_count == 2)
		for (unsigned int i = 0; i < 2; i++)
			fd_store[i] = vb_message_take_fd(request, i);
	int err = fd_store[0] < 0 ? vb_shared_port_open(&network->port, interface)
				  : vb_shared_port_adopt(&network->port, interface, fd_store);
	if (err) {
		vb_free(network);
		return err;
	}
	vb_list_append(&networks, &network->node);
	for (unsigned int family = 0; !err && family < network->port.families; family++) {
		int fd = fcntl(network->port.sockets[0][family], F_DUPFD_CLOEXEC, 0);

		err = fd < 0 ? -errno
			     : vb_udp_open(&network->gsi[family], fd, &options, &network->gsi_sink);
	}
	if (err)
		close_port(network);
	else
		vb_timer_after(&network->close_timer, CLOSE_DELAY);
	return err;
}

/* What came for the slot's last owner. */
static void discard_stale_packets(const struct vb_hub_network *network, unsigned int slot)
{
	for (unsigned int family = 0; family < network->port.families; family++)
		for (int i = 0; i < MAX_STALE_PACKETS; i++)
			if (recv(network->port.sockets[slot][family], NULL, 0, MSG_DONTWAIT) < 0)
				break;
}

static void hand_out(struct vb_hub_client *client, unsigned int slot)
{
	const struct vb_hub_network *network = client->network;
	struct vb_message reply = { .fd_count = (uint8_t)(VB_NETWORK_IPV4 + network->port.families),
				    .fds = { network->port.fd_store[0],
					     network->port.fd_store[1] } };

	discard_stale_packets(network, slot);
	memcpy(&reply.fds[VB_NETWORK_IPV4], network->port.sockets[slot],
	       sizeof(network->port.sockets[slot]));
	vb_hub_reply(&client->member, &reply);
}

/* A member with all the host's addresses would hear requests from another interface too. */
static int find_or_open(const struct vb_hub_client *client, const char *interface,
			struct vb_message *request, struct vb_hub_network **found)
{
	*found = NULL;
	vb_list_for_each(network, &networks, struct vb_hub_network, node) {
		if (!strcmp(interface, network->port.interface))
			*found = network;
		else if (!network->is_rail || !client->hello.is_rail)
			return -EXDEV;
	}
	if (*found) {
		(*found)->is_rail &= client->hello.is_rail != 0;
		return 0;
	}
	*found = vb_alloc(sizeof(**found));
	if (!*found)
		return -ENOMEM;
	**found = (struct vb_hub_network){
		.interface_index = if_nametoindex(interface),
		.is_rail = client->hello.is_rail,
		.close_timer.expired = close_when_quiet,
		.gsi_sink = { .receive = receive_packet,
			      .space = ignore_space,
			      .damaged = count_damaged },
		.drops_timer.expired = report_drops,
	};
	return open_port(*found, interface, request);
}

int vb_hub_network_request(struct vb_hub_client *client, struct vb_message *message)
{
	const char *interface = vb_message_body(message, IF_NAMESIZE);
	unsigned int slot = client->member.id % VB_PORT_SLOTS;
	bool returning = message->fd_count > 0;
	struct vb_hub_network *network;

	if (!interface || !interface[0] || interface[IF_NAMESIZE - 1] ||
	    !client->hello.uses_network || !slot)
		return -EINVAL;
	int err = find_or_open(client, interface, message, &network);
	if (err)
		return err;
	if (client->network && client->network != network)
		return -EXDEV;
	err = vb_shared_port_extend(&network->port, slot);
	if (err)
		return err;
	network->users += !client->network;
	client->network = network;
	vb_timer_cancel(&network->close_timer);
	if (!returning)
		hand_out(client, slot);
	return 0;
}

void vb_hub_network_release(struct vb_hub_client *client)
{
	if (client->network && --client->network->users == 0)
		vb_timer_after(&client->network->close_timer, CLOSE_DELAY);
	client->network = NULL;
}
