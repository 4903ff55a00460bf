#include "adapter/netdev.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "adapter/host.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/sys.h"
#include "base/timer.h"

/* The hub of a fabric that has just finished, or the members of one killed, let go within this. */
#define TRIES_FOR_PORT 100
#define PAUSE_BETWEEN_TRIES (10 * VB_MILLISECOND)

static int ask_about(const struct vb_netdev *netdev, unsigned long question, struct ifreq *request)
{
	int fd = (int)vb_sys(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), err = fd;

	memcpy(request->ifr_name, netdev->name, IF_NAMESIZE);
	if (fd >= 0)
		err = (int)vb_sys(SYS_ioctl, fd, question, request);
	vb_close(&fd);
	return err;
}

static int describe_interface(struct vb_netdev *netdev)
{
	struct ifreq request = { 0 };
	int err = ask_about(netdev, SIOCGIFINDEX, &request);

	netdev->index = (uint32_t)request.ifr_ifindex;
	if (!err)
		err = ask_about(netdev, SIOCGIFMTU, &request);
	netdev->mtu = (uint32_t)request.ifr_mtu;
	return err;
}

int vb_netdev_has_carrier(const struct vb_netdev *netdev)
{
	struct ifreq request = { 0 };
	int err = ask_about(netdev, SIOCGIFFLAGS, &request);

	return vb_is_shortage(err) ? err : !err && request.ifr_flags & IFF_RUNNING;
}

int vb_netdev_choose(struct vb_netdev *netdev, const char *name)
{
	int err = 0;

	*netdev = (struct vb_netdev){ .fd_store = { -1, -1 } };
	if (!*name)
		return 0;
	if (strcmp(name, "auto") != 0) {
		if (snprintf(netdev->name, IF_NAMESIZE, "%s", name) >= IF_NAMESIZE)
			err = -ENODEV;
	} else if (!vb_default_route_interface(netdev->name)) {
		vb_warn("--netdev auto: there is no default route; name an interface instead");
		return -ENODEV;
	}
	if (!err)
		err = describe_interface(netdev);
	if (err)
		vb_warn("--netdev %s: %s", name,
			err == -ENODEV ? "there is no such interface" : strerror(-err));
	return err;
}

static struct vb_member *member_of(const struct vb_netdev *netdev)
{
	return &vb_adapter_of_port(netdev->port)->member;
}

static struct vb_message request_for(const struct vb_netdev *netdev)
{
	return (struct vb_message){ .service = VB_SERVICE_CORE,
				    .type = VB_CORE_NETWORK,
				    .body = netdev->name,
				    .len = IF_NAMESIZE,
				    .fd_count = netdev->fd_store[0] < 0 ? 0 : 2,
				    .fds = { netdev->fd_store[0], netdev->fd_store[1] } };
}

static void complain(const struct vb_netdev *netdev, int err)
{
	char holder[128];

	if (err == -EADDRINUSE)
		vb_warn("UDP port %d on %s is taken by %s", VB_ROCE_PORT, netdev->name,
			vb_udp_port_holder(VB_ROCE_PORT, holder, sizeof(holder)));
	else if (err == -EXDEV)
		vb_warn("--netdev %s: this fabric uses another interface; keep the two apart with "
			"--fabric NAME, or have each use --device roce,netdev=IFACE",
			netdev->name);
	else
		vb_warn("cannot open UDP port %d on %s: %s", VB_ROCE_PORT, netdev->name,
			strerror(-err));
}

static void renewed(struct vb_hub_call *call, struct vb_message *reply)
{
	if (reply->status && reply->status != -ENODEV)
		complain(vb_container_of(call, struct vb_netdev, renewal), reply->status);
}

static void rejoined(struct vb_fabric_service *service)
{
	struct vb_netdev *netdev = vb_container_of(service, struct vb_netdev, service);

	vb_hub_call_cancel(&netdev->renewal);
	netdev->renewal = (struct vb_hub_call){ .request = request_for(netdev), .done = renewed };

	int err = vb_member_ask(member_of(netdev), &netdev->renewal);

	if (err)
		complain(netdev, err);
}

static void count_hubs_drops(struct vb_fabric_service *service, struct vb_message *message)
{
	struct vb_netdev *netdev = vb_container_of(service, struct vb_netdev, service);
	const struct vb_network_drops *drops = vb_message_body(message, sizeof(*drops));

	if (message->type != VB_CORE_DROPS || !drops)
		return;
	netdev->port->device.counters.dropped_packets += (uint64_t)drops->damaged + drops->refused;
	if (drops->damaged && !netdev->warned_of_icrc)
		vb_warn("packets on %s fail their ICRC; RoCE cannot cross NAT or a published port",
			netdev->name);
	netdev->warned_of_icrc |= drops->damaged != 0;
}

static void close_port(struct vb_fabric_service *service)
{
	struct vb_netdev *netdev = vb_container_of(service, struct vb_netdev, service);

	if (netdev->ipv4)
		vb_udp_close(netdev->ipv4);
	if (netdev->ipv6)
		vb_udp_close(netdev->ipv6);
	netdev->ipv4 = netdev->ipv6 = NULL;
	vb_close(&netdev->fd_store[0]);
	vb_close(&netdev->fd_store[1]);
	vb_member_remove_service(service);
}

static int ask_for_port(const struct vb_netdev *netdev, struct vb_fabric_reply *reply)
{
	const struct vb_message request = request_for(netdev);
	int err = vb_member_call(member_of(netdev), &request, reply);

	for (int i = 0; err == -EADDRINUSE && i < TRIES_FOR_PORT; i++) {
		vb_wait_uninterruptibly(&(struct vb_condition){ 0 },
					vb_now() + PAUSE_BETWEEN_TRIES);
		err = vb_member_call(member_of(netdev), &request, reply);
	}
	return err;
}

static int use_sockets(struct vb_netdev *netdev, int fds[VB_HUB_MAX_FDS])
{
	struct vb_link_sink *sink = &netdev->port->sink;
	struct vb_udp_options options = vb_udp_settings();

	options.interface_index = netdev->index;
	netdev->fd_store[0] = fds[VB_NETWORK_FD_STORE_IN];
	netdev->fd_store[1] = fds[VB_NETWORK_FD_STORE_OUT];
	vb_fd_hold(&netdev->fd_store[0]);
	vb_fd_hold(&netdev->fd_store[1]);
	int err = vb_udp_open(&netdev->ipv4, fds[VB_NETWORK_IPV4], &options, sink);
	if (err)
		vb_close(&fds[VB_NETWORK_IPV6]);
	else if (fds[VB_NETWORK_IPV6] >= 0)
		err = vb_udp_open(&netdev->ipv6, fds[VB_NETWORK_IPV6], &options, sink);
	return err;
}

int vb_netdev_open(struct vb_netdev *netdev, struct vb_ib_port *port)
{
	struct vb_fabric_reply reply = { 0 };

	if (!vb_adapter_of_port(port)->member.uses_network || netdev->ipv4)
		return 0;
	netdev->port = port;
	netdev->service = (struct vb_fabric_service){ .id = VB_SERVICE_CORE,
						      .receive = count_hubs_drops,
						      .rejoined = rejoined,
						      .forked = close_port };
	int err = ask_for_port(netdev, &reply);
	if (!err)
		err = use_sockets(netdev, reply.fds);
	if (err) {
		complain(netdev, err);
		close_port(&netdev->service);
	} else {
		vb_member_add_service(member_of(netdev), &netdev->service);
	}
	return err;
}

void vb_netdev_drain(const struct vb_netdev *netdev)
{
	if (netdev->ipv4)
		vb_udp_drain(netdev->ipv4);
	if (netdev->ipv6)
		vb_udp_drain(netdev->ipv6);
}

int vb_netdev_link(const struct vb_netdev *netdev, const uint8_t dgid[VB_GID_LEN],
		   struct vb_link **link)
{
	struct vb_udp *udp = vb_gid_is_ipv4(dgid) ? netdev->ipv4 : netdev->ipv6;

	if (!udp)
		return -ENETUNREACH;
	*link = vb_udp_link(udp, dgid, VB_ROCE_PORT);
	return *link ? 0 : -ENOMEM;
}

/* Not on the port's own socket, which outlives this process and may hold only twenty groups. */
int vb_netdev_open_group(const struct vb_netdev *netdev, const uint8_t mgid[VB_GID_LEN])
{
	struct group_req request = { .gr_interface = netdev->index };
	bool ipv4 = vb_gid_is_ipv4(mgid);
	union vb_address group;

	vb_address_from_gid(&group, mgid);
	if (!(ipv4 ? netdev->ipv4 : netdev->ipv6) || !vb_address_is_multicast(&group))
		return -ENETUNREACH;
	memcpy(&request.gr_group, &group, sizeof(group));
	int fd = (int)vb_sys(SYS_socket, group.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	long err = vb_sys(SYS_setsockopt, fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
			  &request, sizeof(request));
	if (err)
		vb_close(&fd);
	return err ? (int)err : fd;
}
