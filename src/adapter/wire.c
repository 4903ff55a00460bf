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

static struct vb_message announcement(const struct vb_adapter *adapter)
{
	return (struct vb_message){ .service = VB_SERVICE_CORE,
				    .type = VB_CORE_WIRE_PORT,
				    .body = &adapter->wire_port,
				    .len = sizeof(adapter->wire_port),
				    .fd_count = 1,
				    .fds = { vb_udp_memory(adapter->wire) } };
}

static int announce(struct vb_adapter *adapter)
{
	const struct vb_message message = announcement(adapter);
	int err = vb_member_call(&adapter->member, &message, NULL);

	if (!err)
		vb_member_set_wire_port(&adapter->member, adapter->wire_port);
	return err;
}

int vb_wire_announce_again(struct vb_adapter *adapter)
{
	const struct vb_message message = announcement(adapter);

	return vb_member_send(&adapter->member, &message);
}

static int ask_for_memory(struct vb_adapter *adapter)
{
	struct vb_fabric_reply reply = { .fds = { -1 } };
	int err = vb_member_call(
		&adapter->member,
		&(struct vb_message){ .service = VB_SERVICE_CORE, .type = VB_CORE_WIRE_MEMORY },
		&reply);

	if (err)
		return err;
	return reply.fds[0] < 0 ? -EMFILE : reply.fds[0];
}

static int open_port(struct vb_adapter *adapter)
{
	struct vb_udp_options options = vb_udp_settings();

	options.loopback = true;
	options.gro = options.gso;
	options.memory = ask_for_memory(adapter);
	if (options.memory < 0)
		return options.memory;

	int fd = bind_loopback(&adapter->wire_port);

	if (fd >= 0)
		return vb_udp_open(&adapter->wire, fd, &options, &adapter->port.sink);
	vb_close(&options.memory);
	return fd;
}

int vb_wire_open(struct vb_adapter *adapter)
{
	int err = open_port(adapter);

	if (!err)
		err = announce(adapter);
	if (err) {
		vb_warn("--wire cannot use a UDP port on 127.0.0.1: %s",
			err == -EFBIG ? "the limit on file size (ulimit -f) must be 1 MiB or more"
				      : strerror(-err));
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
