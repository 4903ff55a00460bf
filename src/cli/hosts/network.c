/* The cluster's Ethernet: a bridge for each rail, and a veth pair from it to each host. */
#include <net/if.h>

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sys.h"
#include "base/timer.h"
#include "cli/hosts/hosts.h"

#define MTU 9000 /* for RoCE's largest packets */
#define PREFIX_LENGTH 16
#define LOOPBACK 1
#define CREATE (NLM_F_CREATE | NLM_F_EXCL)
#define CARRIER_PATIENCE (5 * VB_SECOND)
#define CARRIER_PAUSE (VB_MILLISECOND / 5)

union request {
	struct nlmsghdr header;
	char bytes[512];
};

/* A host's end and the switch's must differ, or the kernel reports the carrier a second late. */
static int rail_index(uint32_t rail)
{
	return LOOPBACK + 1 + (int)rail;
}

static int cable_index(uint32_t host, uint32_t rail)
{
	return rail_index((host + 1) * VB_MAX_DEVICES + rail);
}

static void append(union request *request, const void *data, size_t size)
{
	memcpy(request->bytes + request->header.nlmsg_len, data, size);
	request->header.nlmsg_len += NLMSG_ALIGN(size);
}

static void begin(union request *request, uint16_t type, uint16_t flags, const void *body,
		  size_t size)
{
	memset(request, 0, sizeof(*request));
	request->header =
		(struct nlmsghdr){ NLMSG_HDRLEN, type, NLM_F_REQUEST | NLM_F_ACK | flags };
	append(request, body, size);
}

/* Returns its place, for one that `end_nest` will extend over those that follow. */
static size_t put(union request *request, uint16_t type, const void *data, size_t size)
{
	size_t at = request->header.nlmsg_len;

	append(request, &(struct rtattr){ (uint16_t)RTA_LENGTH(size), type },
	       sizeof(struct rtattr));
	append(request, data, size);
	return at;
}

static void end_nest(union request *request, size_t at)
{
	uint16_t length = (uint16_t)(request->header.nlmsg_len - at);

	memcpy(request->bytes + at, &length, sizeof(length));
}

static void put_number(union request *request, uint16_t type, uint32_t number)
{
	put(request, type, &number, sizeof(number));
}

static void put_text(union request *request, uint16_t type, const char *text)
{
	put(request, type, text, strlen(text) + 1);
}

static int call(int socket, const union request *request)
{
	struct {
		struct nlmsghdr header;
		int error;
	} reply = { .error = -EPROTO };

	if (send(socket, request, request->header.nlmsg_len, 0) < 0 ||
	    recv(socket, &reply, sizeof(reply), 0) < 0)
		return -errno;
	return reply.error;
}

static struct ifinfomsg link_at(int index, bool up)
{
	return (struct ifinfomsg){ .ifi_index = index,
				   .ifi_flags = up ? IFF_UP : 0,
				   .ifi_change = IFF_UP };
}

static void begin_link(union request *request, uint16_t flags, int index, bool up)
{
	const struct ifinfomsg link = link_at(index, up);

	begin(request, RTM_NEWLINK, flags, &link, sizeof(link));
}

static int set_link(int socket, int index, bool up)
{
	union request request;

	begin_link(&request, 0, index, up);
	return call(socket, &request);
}

/* Link-local addresses would appear seconds later, as a change of every GID table. */
static int open_namespace(int *socket_fd)
{
	int fd = open("/proc/sys/net/ipv6/conf/default/disable_ipv6", O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		vb_sys(SYS_write, fd, "1", 1);
	vb_close(&fd);
	*socket_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	return *socket_fd < 0 ? -errno : 0;
}

static int add_bridge(int socket, uint32_t rail)
{
	char name[IF_NAMESIZE];
	union request request;

	snprintf(name, sizeof(name), "rail%u", rail);
	begin_link(&request, CREATE, rail_index(rail), true);
	put_text(&request, IFLA_IFNAME, name);

	size_t info = put(&request, IFLA_LINKINFO, "", 0);

	put_text(&request, IFLA_INFO_KIND, "bridge");
	end_nest(&request, info);
	return call(socket, &request);
}

int vb_network_add_switch(struct vb_site *site)
{
	int err = open_namespace(&site->switch_socket);

	for (uint32_t rail = 0; !err && rail < site->cluster->rail_count; rail++)
		err = add_bridge(site->switch_socket, rail);
	return err;
}

/* By default each end would get a queue for every processor. */
static void describe_end(union request *request, const char *name)
{
	put_text(request, IFLA_IFNAME, name);
	put_number(request, IFLA_MTU, MTU);
	put_number(request, IFLA_NUM_TX_QUEUES, 1);
	put_number(request, IFLA_NUM_RX_QUEUES, 1);
}

static int add_cable(const struct vb_site *site, uint32_t host, uint32_t rail)
{
	const struct ifinfomsg far_end = link_at(rail_index(rail), false);
	char name[IF_NAMESIZE];
	union request request;
	size_t info, data, peer;

	snprintf(name, sizeof(name), "cable%hu", (uint16_t)cable_index(host, rail));
	begin_link(&request, CREATE, cable_index(host, rail), true);
	describe_end(&request, name);
	put_number(&request, IFLA_MASTER, (uint32_t)rail_index(rail));
	info = put(&request, IFLA_LINKINFO, "", 0);
	put_text(&request, IFLA_INFO_KIND, "veth");
	data = put(&request, IFLA_INFO_DATA, "", 0);
	peer = put(&request, VETH_INFO_PEER, &far_end, sizeof(far_end));
	snprintf(name, sizeof(name), VB_RAIL_INTERFACE, rail);
	describe_end(&request, name);
	put_number(&request, IFLA_NET_NS_FD,
		   (uint32_t)site->cluster->hosts[host].namespaces[VB_NAMESPACE_NET]);
	end_nest(&request, peer);
	end_nest(&request, data);
	end_nest(&request, info);
	return call(site->switch_socket, &request);
}

static int add_address(int socket, uint32_t host, uint32_t rail)
{
	const struct ifaddrmsg about = { AF_INET, PREFIX_LENGTH,
					 .ifa_index = (uint32_t)rail_index(rail) };
	union request request;

	begin(&request, RTM_NEWADDR, CREATE, &about, sizeof(about));
	put_number(&request, IFA_LOCAL, vb_cluster_address(host, rail).s_addr);
	return call(socket, &request);
}

int vb_network_add_host(struct vb_site *site, uint32_t host)
{
	int err = open_namespace(&site->host_sockets[host]), socket = site->host_sockets[host];

	if (!err)
		err = set_link(socket, LOOPBACK, true);
	for (uint32_t rail = 0; !err && rail < site->cluster->rail_count; rail++) {
		err = add_cable(site, host, rail);
		if (!err)
			err = add_address(socket, host, rail);
		if (!err)
			err = set_link(socket, rail_index(rail), true);
	}
	return err;
}

int vb_network_plug(const struct vb_site *site, uint32_t host, uint32_t rail, bool plugged)
{
	return set_link(site->switch_socket, cable_index(host, rail), plugged);
}

/* One that the host itself has switched off or deleted will never have a carrier. */
static bool has_settled(int socket, int index, bool up)
{
	struct ifreq request = { .ifr_ifindex = index };

	return ioctl(socket, SIOCGIFNAME, &request) || ioctl(socket, SIOCGIFFLAGS, &request) ||
	       !(request.ifr_flags & IFF_UP) || !!(request.ifr_flags & IFF_RUNNING) == up;
}

int vb_network_await_carrier(const struct vb_site *site, uint32_t host, uint32_t rail, bool up)
{
	uint64_t deadline = vb_now() + CARRIER_PATIENCE;

	while (!has_settled(site->host_sockets[host], rail_index(rail), up) ||
	       (up && !has_settled(site->switch_socket, cable_index(host, rail), up))) {
		if (vb_now() > deadline)
			return -ETIMEDOUT;
		vb_nap(CARRIER_PAUSE);
	}
	return 0;
}

/* A route or a filter would give the sender an error. A frame for nobody is lost in silence. */
int vb_network_hide(const struct vb_site *site, uint32_t from, uint32_t to, bool hidden)
{
	static const uint8_t nobody[] = { 0x02, 0, 0, 0, 0, 0 };
	int worst = 0;

	for (uint32_t rail = 0; rail < site->cluster->rail_count; rail++) {
		const struct ndmsg neighbour = { AF_INET, .ndm_ifindex = rail_index(rail),
						 .ndm_state = NUD_PERMANENT };
		union request request;

		begin(&request, hidden ? RTM_NEWNEIGH : RTM_DELNEIGH,
		      hidden ? NLM_F_CREATE | NLM_F_REPLACE : 0, &neighbour, sizeof(neighbour));
		put_number(&request, NDA_DST, vb_cluster_address(to, rail).s_addr);
		put(&request, NDA_LLADDR, nobody, sizeof(nobody));

		int err = call(site->host_sockets[from], &request);

		if (err != -ENOENT && err != -ENODEV)
			worst = VB_MIN(worst, err);
	}
	return worst;
}
