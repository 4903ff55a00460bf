/* The host's addresses, asked of the kernel directly: getifaddrs calls the program's malloc. */
#include <net/if.h>

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/sys.h"

/* No part of a dump is longer. */
#define REPLY_SIZE 32768
#define DUMP_TRIES 8

struct listing {
	int socket;
	struct vb_host_address *list;
	int count, capacity;
	bool interrupted; /* by a change, so that an address may be missing */
};

static int rank(const union vb_address *address)
{
	bool is_v6 = address->any.sa_family == AF_INET6;

	if (is_v6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
		return 4;
	return (is_v6 ? 2 : 0) + vb_address_is_loopback(address);
}

/* After all of its rank. In a full list, the last gives way. */
static void insert(struct listing *listing, const struct vb_host_address *host)
{
	int at = listing->count;

	for (; at && rank(&listing->list[at - 1].address) > rank(&host->address); at--)
		if (at < listing->capacity)
			listing->list[at] = listing->list[at - 1];
	if (at < listing->capacity)
		listing->list[at] = *host;
	listing->count = VB_MIN(listing->count + 1, listing->capacity);
}

/* On a point-to-point link IFA_ADDRESS is the peer's, and IFA_LOCAL ours. */
static const void *own_address(struct nlmsghdr *message, size_t size)
{
	struct rtattr *attribute = IFA_RTA(NLMSG_DATA(message));
	long left = (long)IFA_PAYLOAD(message);
	const void *found = NULL;

	for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
		if (RTA_PAYLOAD(attribute) == size &&
		    (attribute->rta_type == IFA_LOCAL ||
		     (attribute->rta_type == IFA_ADDRESS && !found)))
			found = RTA_DATA(attribute);
	return found;
}

static void add_address(struct listing *listing, struct nlmsghdr *message)
{
	const struct ifaddrmsg *about = NLMSG_DATA(message);
	struct vb_host_address host = { .address.v6.sin6_family = about->ifa_family,
					.interface_index = about->ifa_index };
	struct ifreq interface = { .ifr_ifindex = (int)about->ifa_index };
	bool is_v6 = about->ifa_family == AF_INET6;
	size_t size = is_v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
	const void *bytes = own_address(message, size);

	if (!bytes || (!is_v6 && about->ifa_family != AF_INET) ||
	    vb_sys(SYS_ioctl, listing->socket, SIOCGIFNAME, &interface) ||
	    vb_sys(SYS_ioctl, listing->socket, SIOCGIFFLAGS, &interface) ||
	    !(interface.ifr_flags & IFF_UP))
		return;
	memcpy(is_v6 ? (void *)&host.address.v6.sin6_addr : &host.address.v4.sin_addr, bytes, size);
	if (is_v6 && IN6_IS_ADDR_LINKLOCAL(&host.address.v6.sin6_addr))
		host.address.v6.sin6_scope_id = about->ifa_index;
	memcpy(host.interface, interface.ifr_name, sizeof(host.interface));
	insert(listing, &host);
}

/* Returns 1 if more is to come, 0 at the end, or a negative errno. */
static int read_part(struct listing *listing, struct nlmsghdr *message)
{
	long left = vb_sys(SYS_recvfrom, listing->socket, message, REPLY_SIZE);

	if (left < 0)
		return left == -EINTR ? 1 : (int)left;
	for (; NLMSG_OK(message, left); message = NLMSG_NEXT(message, left)) {
		listing->interrupted |= !!(message->nlmsg_flags & NLM_F_DUMP_INTR);
		if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
			return VB_MIN(*(int *)NLMSG_DATA(message), 0);
		if (message->nlmsg_type == RTM_NEWADDR)
			add_address(listing, message);
	}
	return 1;
}

static int dump(struct listing *listing, struct nlmsghdr *reply)
{
	const struct {
		struct nlmsghdr header;
		struct ifaddrmsg any;
	} request = { { sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP } };
	long result = vb_sys(SYS_sendto, listing->socket, &request, sizeof(request));

	listing->count = 0;
	listing->interrupted = false;
	while (result > 0)
		result = read_part(listing, reply);
	return (int)result;
}

int vb_host_addresses(struct vb_host_address *list, int capacity)
{
	struct listing listing = { .list = list, .capacity = capacity, .interrupted = true };
	struct nlmsghdr *reply = vb_resize(NULL, REPLY_SIZE);
	int err;

	if (!reply)
		return -ENOMEM;
	listing.socket =
		(int)vb_sys(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	err = VB_MIN(listing.socket, 0);
	for (int tries = 0; !err && listing.interrupted && tries < DUMP_TRIES; tries++)
		err = dump(&listing, reply);
	vb_close(&listing.socket);
	vb_free(reply);
	return err ? err : listing.count;
}

uint32_t vb_address_interface(const union vb_address *address)
{
	struct vb_host_address hosts[VB_MOST_ADDRESSES];
	int count =
		vb_address_is_loopback(address) ? 0 : vb_host_addresses(hosts, VB_MOST_ADDRESSES);

	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) &&
	    address->v6.sin6_scope_id)
		return address->v6.sin6_scope_id;
	for (int i = 0; i < count; i++)
		if (vb_address_same_host(&hosts[i].address, address))
			return hosts[i].interface_index;
	return 0;
}
