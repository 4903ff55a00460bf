/* With --wire, the fabric's processes exchange real RoCEv2, each on a loopback port of its own. */
#include <string.h>

#include "adapter/parts.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/sys.h"

struct vb_udp_options vb_udp_settings(void)
{
	return (struct vb_udp_options){ .gso = vb_setting_on(VB_SET_GSO),
					.loss = vb_setting_fraction(VB_SET_LOSS) };
}

static int bind_loopback(uint16_t *port)
{
	int fd = (int)vb_sys(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	union vb_address address;
	socklen_t size = sizeof(address);

	if (fd < 0)
		return fd;
	vb_address_from_gid(&address, vb_udp_loopback_path.dgid);
	long err = vb_sys(SYS_bind, fd, &address, vb_address_size(&address));
	if (!err)
		err = vb_sys(SYS_getsockname, fd, &address, &size);
	if (err) {
		vb_close(&fd);
		return (int)err;
	}
	*port = vb_address_port(&address);
	return fd;
}

int vb_wire_open(struct vb_adapter *adapter)
{
	struct vb_udp_options options = vb_udp_settings();
	int fd = bind_loopback(&adapter->wire_port);

	options.loopback = true;
	options.gro = options.gso;
	int err = fd < 0 ? fd : vb_udp_open(&adapter->wire, fd, &options, &adapter->port.sink);
	if (!err)
		err = vb_fabric_announce_wire(adapter->wire_port);
	if (err) {
		vb_warn("--wire cannot use a UDP port on 127.0.0.1: %s", strerror(-err));
		vb_wire_close(adapter);
	}
	return err;
}

void vb_wire_close(struct vb_adapter *adapter)
{
	if (adapter->wire)
		vb_udp_close(adapter->wire);
	adapter->wire = NULL;
	adapter->wire_port = 0;
}

int vb_wire_link(const struct vb_adapter *adapter, uint16_t port, struct vb_link **link)
{
	if (!adapter->wire)
		return -ENETUNREACH;
	*link = vb_udp_link(adapter->wire, vb_udp_loopback_path.dgid, port);
	return *link ? 0 : -ENOMEM;
}
