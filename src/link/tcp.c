#include "link/tcp.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>

#include "base/descriptor.h"
#include "base/sys.h"

enum {
	LEAST_MSS = 536,
	DISCARD_LIMIT = 1 << 20,
};

/* A copy left in a child would keep the port, and later the connection, after the parent died. */
static void close_in_child(struct vb_fork_hook *hook)
{
	vb_close(&vb_container_of(hook, struct vb_tcp, fork_hook)->bound_fd);
}

void vb_tcp_init(struct vb_tcp *tcp, bool (*ready)(struct vb_watch *watch, uint32_t events))
{
	*tcp = (struct vb_tcp){
		.watch = { .ready = ready, .fd = -1 },
		.bound_fd = -1,
		.fork_hook.in_child = close_in_child,
	};
}

static int name_of(int fd, union vb_address *address)
{
	socklen_t size = sizeof(*address);

	return (int)vb_sys(SYS_getsockname, fd, address, &size);
}

/*
 * With SO_REUSEADDR from the start, two binds to one port would both succeed. So it comes second,
 * and then passes only sockets that have it too: those that have listened or connected.
 */
static int claim_port(int fd, union vb_address *address, bool share)
{
	long err = share ? -EADDRINUSE : vb_sys(SYS_bind, fd, address, vb_address_size(address));

	if (err == -EADDRINUSE) {
		vb_set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
		err = vb_sys(SYS_bind, fd, address, vb_address_size(address));
		vb_set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, share);
	}
	return err ? (int)err : name_of(fd, address);
}

int vb_tcp_bind(struct vb_tcp *tcp, union vb_address *address, struct vb_tcp_options options)
{
	int fd = (int)vb_sys(SYS_socket, address->any.sa_family,
			     SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return fd;
	if (address->any.sa_family == AF_INET6)
		vb_set_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, options.ipv6_only);

	int err = claim_port(fd, address, options.share_port);

	if (err) {
		vb_close(&fd);
		return err;
	}
	tcp->bound_fd = fd;
	vb_fd_hold(&tcp->bound_fd);
	vb_fork_hook_add(&tcp->fork_hook);
	return 0;
}

/* Accepted sockets inherit these from their listener. */
static void set_stream_options(int fd)
{
	vb_set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	vb_set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static int watch_bound(struct vb_tcp *tcp, uint32_t events)
{
	int err = vb_watch_add(&tcp->watch, tcp->bound_fd, events, VB_WATCH_CONTROL);

	if (err)
		return err;
	tcp->bound_fd = -1;
	vb_fork_hook_remove(&tcp->fork_hook);
	return 0;
}

int vb_tcp_listen(struct vb_tcp *tcp, int silence_s)
{
	set_stream_options(tcp->bound_fd);
	vb_set_socket_option(tcp->bound_fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, silence_s);

	int err = (int)vb_sys(SYS_listen, tcp->bound_fd, SOMAXCONN);

	return err ? err : watch_bound(tcp, EPOLLIN);
}

int vb_tcp_accept(struct vb_tcp *tcp, const struct vb_tcp *listener, union vb_address *remote)
{
	socklen_t size = sizeof(*remote);
	int fd = (int)vb_sys(SYS_accept4, listener->watch.fd, remote, &size,
			     SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return fd;

	int err = vb_watch_add(&tcp->watch, fd, EPOLLIN, VB_WATCH_CONTROL);

	if (err)
		vb_close(&fd);
	return err;
}

int vb_tcp_connect(struct vb_tcp *tcp, const union vb_address *remote)
{
	set_stream_options(tcp->bound_fd);

	int err = (int)vb_sys(SYS_connect, tcp->bound_fd, remote, vb_address_size(remote));

	return err && err != -EINPROGRESS ? err : watch_bound(tcp, EPOLLOUT);
}

int vb_tcp_local_address(const struct vb_tcp *tcp, union vb_address *address)
{
	return name_of(tcp->watch.fd, address);
}

void vb_tcp_set_type_of_service(const struct vb_tcp *tcp, int family, uint8_t type)
{
	int fd = vb_tcp_is_bound(tcp) ? tcp->bound_fd : tcp->watch.fd;

	if (!type)
		return;
	vb_set_socket_option(fd, IPPROTO_IP, IP_TOS, type);
	if (family == AF_INET6)
		vb_set_socket_option(fd, IPPROTO_IPV6, IPV6_TCLASS, type);
}

uint32_t vb_tcp_mss(const struct vb_tcp *tcp)
{
	int mss = LEAST_MSS;
	socklen_t size = sizeof(mss);

	vb_sys(SYS_getsockopt, tcp->watch.fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &size);
	return (uint32_t)mss;
}

/* Asked through a low-water mark, since emulators such as qemu-user lack the ioctl for it. */
bool vb_tcp_has_unsent(const struct vb_tcp *tcp)
{
	struct pollfd socket = { .fd = tcp->watch.fd, .events = POLLOUT };

	vb_set_socket_option(socket.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
	vb_sys(SYS_ppoll, &socket, 1, &(struct timespec){ 0 });
	vb_set_socket_option(socket.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 0);
	return !socket.revents;
}

size_t vb_tcp_unacknowledged(const struct vb_tcp *tcp)
{
	struct tcp_info info = { .tcpi_state = TCP_CLOSE };
	socklen_t size = sizeof(info);
	int count = 0;

	if (!tcp->watch.added || vb_sys(SYS_ioctl, tcp->watch.fd, TIOCOUTQ, &count) || !count)
		return 0;
	vb_sys(SYS_getsockopt, tcp->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	if (info.tcpi_state == TCP_CLOSE)
		return 0;

	bool counts_fin = info.tcpi_state != TCP_ESTABLISHED && info.tcpi_state != TCP_CLOSE_WAIT;

	return (size_t)(count - counts_fin);
}

/* A lone buffer spares the kernel copying in a header and a vector. */
long vb_tcp_send(const struct vb_tcp *tcp, const struct iovec *iov, int count)
{
	if (count == 1)
		return vb_sys(SYS_sendto, tcp->watch.fd, iov->iov_base, iov->iov_len, MSG_NOSIGNAL);

	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count };

	return vb_sys(SYS_sendmsg, tcp->watch.fd, &message, MSG_NOSIGNAL);
}

long vb_tcp_receive(const struct vb_tcp *tcp, const struct iovec *iov, int count)
{
	if (count == 1)
		return vb_sys(SYS_recvfrom, tcp->watch.fd, iov->iov_base, iov->iov_len);

	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count };

	return vb_sys(SYS_recvmsg, tcp->watch.fd, &message);
}

long vb_tcp_discard(const struct vb_tcp *tcp)
{
	return vb_sys(SYS_recvfrom, tcp->watch.fd, NULL, DISCARD_LIMIT, MSG_TRUNC);
}

void vb_tcp_half_close(const struct vb_tcp *tcp)
{
	vb_sys(SYS_shutdown, tcp->watch.fd, SHUT_WR);
}

void vb_tcp_close(struct vb_tcp *tcp)
{
	vb_watch_close(&tcp->watch);
	vb_close(&tcp->bound_fd);
	vb_fork_hook_remove(&tcp->fork_hook);
}

void vb_tcp_reset(struct vb_tcp *tcp)
{
	struct linger at_once = { .l_onoff = 1 };

	if (tcp->watch.added)
		vb_sys(SYS_setsockopt, tcp->watch.fd, SOL_SOCKET, SO_LINGER, &at_once,
		       sizeof(at_once));
	vb_tcp_close(tcp);
}
