#include "hub/port.h"

#include <linux/filter.h>
#include <string.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "link/udp.h"

#define BTH_QPN_WORD 4
#define FD_STORE_BUFFER (1 << 20)

static int steer(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_QPN_WORD),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, VB_RANGE_SHIFT),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, VB_PORT_SLOTS - 1),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = { .len = VB_COUNT(code), .filter = code };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program))
		       ? -errno
		       : 0;
}

/* The first socket offers to share only once it is bound, so it cannot join a stranger's group. */
static int bind_socket(int fd, const struct vb_shared_port *port, int domain)
{
	union vb_address any = { .v6.sin6_family = (sa_family_t)domain };
	int err = domain == AF_INET6 ? vb_set_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1) : 0;

	if (!err && port->slots)
		err = vb_set_socket_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	if (err)
		return err;
	vb_address_set_port(&any, VB_ROCE_PORT);
	if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, port->interface, IF_NAMESIZE) ||
	    bind(fd, &any.any, vb_address_size(&any)))
		return -errno;
	return port->slots ? steer(fd) : vb_set_socket_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
}

static int add_slot(struct vb_shared_port *port)
{
	struct vb_message kept = { 0 };
	int err = 0;

	while (!err && kept.fd_count < port->families) {
		int domain = kept.fd_count == VB_PORT_IPV4 ? AF_INET : AF_INET6;
		int fd = socket(domain, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

		if (fd >= 0) {
			kept.fds[kept.fd_count++] = fd;
			err = bind_socket(fd, port, domain);
		} else if (errno == EAFNOSUPPORT && domain == AF_INET6 && !port->slots) {
			port->families = 1;
		} else {
			err = -errno;
		}
	}
	if (!err)
		err = vb_message_write(port->fd_store[VB_NETWORK_FD_STORE_IN], &kept);
	if (err)
		vb_message_close_fds(&kept); /* the last of a group leaves the others in place */
	else
		memcpy(port->sockets[port->slots++], kept.fds, sizeof(port->sockets[0]));
	return err;
}

int vb_shared_port_extend(struct vb_shared_port *port, unsigned int slot)
{
	int err = 0;

	while (!err && port->slots <= slot)
		err = add_slot(port);
	return err;
}

int vb_shared_port_open(struct vb_shared_port *port, const char interface[IF_NAMESIZE])
{
	*port = (struct vb_shared_port){ .families = VB_PORT_FAMILIES };
	memcpy(port->interface, interface, IF_NAMESIZE);
	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, port->fd_store))
		return -errno;
	vb_set_socket_option(port->fd_store[VB_NETWORK_FD_STORE_IN], SOL_SOCKET, SO_SNDBUF,
			     FD_STORE_BUFFER);
	int err = add_slot(port);
	if (err)
		vb_shared_port_close(port);
	return err;
}

int vb_shared_port_adopt(struct vb_shared_port *port, const char interface[IF_NAMESIZE],
			 const int fd_store[2])
{
	int out = fd_store[VB_NETWORK_FD_STORE_OUT];
	struct vb_message kept;

	*port = (struct vb_shared_port){ .fd_store = { fd_store[0], fd_store[1] } };
	memcpy(port->interface, interface, IF_NAMESIZE);
	/* With an offset set, each peek moves on to the next message, and none is consumed. */
	int err = vb_set_socket_option(out, SOL_SOCKET, SO_PEEK_OFF, 0);
	while (!err && port->slots < VB_PORT_SLOTS && !(err = vb_message_peek(out, &kept))) {
		if (!port->slots)
			port->families = kept.fd_count;
		if (kept.fd_count != port->families || kept.fd_count > VB_PORT_FAMILIES) {
			vb_message_close_fds(&kept);
			err = -EPROTO;
		} else {
			memcpy(port->sockets[port->slots++], kept.fds, sizeof(port->sockets[0]));
		}
	}
	if (err == -EAGAIN && port->families)
		return 0;
	vb_shared_port_close(port);
	return -EPROTO;
}

void vb_shared_port_close(struct vb_shared_port *port)
{
	for (unsigned int slot = 0; slot < port->slots; slot++)
		for (unsigned int family = 0; family < port->families; family++)
			vb_close(&port->sockets[slot][family]);
	vb_close(&port->fd_store[0]);
	vb_close(&port->fd_store[1]);
	port->slots = 0;
}
