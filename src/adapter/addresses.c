/* Follows the host's addresses, of which the hub and a RoCE port keep lists. */
#include <linux/rtnetlink.h>
#include <string.h>

#include "adapter/parts.h"
#include "base/log.h"
#include "base/sys.h"

/* The interface, if this says that a bond has changed its active slave; otherwise 0. */
static uint32_t failover_in(const struct nlmsghdr *message, long len)
{
	const struct ifinfomsg *link = NLMSG_DATA(message);
	uint32_t event;

	len -= NLMSG_SPACE(sizeof(*link));
	if (len < 0 || message->nlmsg_type != RTM_NEWLINK)
		return 0;
	for (const struct rtattr *at = IFLA_RTA(link); RTA_OK(at, len); at = RTA_NEXT(at, len)) {
		if (at->rta_type != IFLA_EVENT || RTA_PAYLOAD(at) != sizeof(event))
			continue;
		memcpy(&event, RTA_DATA(at), sizeof(event));
		return event == IFLA_EVENT_BONDING_FAILOVER ? (uint32_t)link->ifi_index : 0;
	}
	return 0;
}

/* Of addresses, only that there is news matters, so an overrun loses nothing. */
static bool take_news(struct vb_adapter *adapter)
{
	struct vb_device *device = &adapter->port.device;
	struct nlmsghdr news[2048 / sizeof(struct nlmsghdr)] = { 0 };

	for (bool any = false;; any = true) {
		long len = vb_sys(SYS_recvfrom, adapter->address_news.fd, news, sizeof(news),
				  MSG_DONTWAIT, NULL, NULL);
		uint32_t bond = failover_in(news, len);

		if (len < 0 && len != -ENOBUFS)
			return any;
		if (bond && device->tell)
			device->tell(device, VB_DEVICE_FAILED_OVER, bond);
	}
}

void vb_adapter_follow_addresses(struct vb_adapter *adapter)
{
	if (!adapter->address_news.added)
		return;
	adapter->addresses_stale |= take_news(adapter);
	if (!adapter->addresses_stale)
		return;
	/* Cleared first, since the port's observers may come back here. */
	adapter->addresses_stale = false;
	if ((adapter->ops->update_addresses && adapter->ops->update_addresses(adapter)) ||
	    vb_member_announce_addresses(&adapter->member))
		adapter->addresses_stale = true;
}

static bool news_came(struct vb_watch *watch, uint32_t events)
{
	vb_adapter_follow_addresses(vb_container_of(watch, struct vb_adapter, address_news));
	return true;
}

static int subscribe(struct vb_watch *watch)
{
	const struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = (int)vb_sys(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK,
			     NETLINK_ROUTE);
	int err = fd < 0 ? fd : (int)vb_sys(SYS_bind, fd, &groups, sizeof(groups));

	watch->ready = news_came;
	if (!err)
		err = vb_watch_add(watch, fd, EPOLLIN, VB_WATCH_CONTROL);
	if (err)
		vb_close(&fd);
	return err;
}

/* A sandbox that forbids the subscription leaves the device usable with the addresses it has. */
int vb_addresses_open(struct vb_adapter *adapter)
{
	int err = adapter->address_news.added ? 0 : subscribe(&adapter->address_news);

	if (vb_is_shortage(err))
		return err;
	if (err)
		vb_debug("cannot follow the host's addresses: %s", strerror(-err));
	adapter->addresses_stale = true; /* they may have changed before the subscription */
	vb_adapter_follow_addresses(adapter);
	return 0;
}
