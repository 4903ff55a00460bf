/* Follows the host's addresses, of which the hub and a RoCE port keep lists. */
#include <linux/rtnetlink.h>
#include <string.h>

#include "adapter/parts.h"
#include "base/log.h"
#include "base/sys.h"

/* Only that there is news matters, so an overrun loses nothing. */
static bool take_news(const struct vb_watch *watch)
{
	bool any = false;

	for (;;) {
		long len = vb_sys(SYS_recvfrom, watch->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);

		if (len < 0 && len != -ENOBUFS)
			return any;
		any = true;
	}
}

void vb_adapter_follow_addresses(struct vb_adapter *adapter)
{
	if (!adapter->address_news.added)
		return;
	adapter->addresses_stale |= take_news(&adapter->address_news);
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
