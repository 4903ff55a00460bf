/* The program's socket: taking its requests, and getting the replies into it. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/sys.h"
#include "netlink/netlink.h"
#include "netlink/reply.h"

/* Tells our sockets from a program's own of that family. A priority does nothing on netlink. */
#define OUR_PRIORITY 5
#define LONGEST_REQUEST 4096
/* Readers commonly offer a page. */
#define LONGEST_DATAGRAM 4096

int vb_netlink_open(int type)
{
	int fd = (int)vb_sys(SYS_socket, AF_NETLINK, type, NETLINK_USERSOCK);

	if (fd >= 0)
		vb_set_socket_option(fd, SOL_SOCKET, SO_PRIORITY, OUR_PRIORITY);
	return fd;
}

static bool has_option(int fd, int name, int expected)
{
	int value = -1;

	vb_sys(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value == expected;
}

static bool is_ours(int fd)
{
	return has_option(fd, SO_DOMAIN, AF_NETLINK) &&
	       has_option(fd, SO_PROTOCOL, NETLINK_USERSOCK) &&
	       has_option(fd, SO_PRIORITY, OUR_PRIORITY);
}

struct delivery {
	struct vb_netlink_reply reply;
	size_t sent;
	int socket;
};

static size_t datagram_length(const struct delivery *delivery)
{
	size_t length = 0;
	uint32_t next;

	while (delivery->sent + length < delivery->reply.length) {
		memcpy(&next, delivery->reply.bytes + delivery->sent + length, sizeof(next));
		if (length && length + next > LONGEST_DATAGRAM)
			break;
		length += next;
	}
	return length;
}

static int deliver(struct delivery *delivery, int flags)
{
	const struct sockaddr_nl to = { AF_NETLINK, .nl_pid = delivery->reply.port_id };

	for (size_t length; (length = datagram_length(delivery)); delivery->sent += length) {
		long err =
			vb_sys(SYS_sendto, delivery->socket, delivery->reply.bytes + delivery->sent,
			       length, flags, &to, sizeof(to));

		if (err < 0)
			return (int)err;
	}
	return 0;
}

static void *deliver_rest(void *argument)
{
	struct delivery *delivery = argument;

	deliver(delivery, 0);
	vb_close(&delivery->socket);
	vb_free(delivery->reply.bytes);
	vb_free(delivery);
	return NULL;
}

/* A dump may be larger than the socket, whose reader is the caller. The thread ends with either. */
static int deliver_in_background(const struct delivery *begun)
{
	struct delivery *rest = vb_alloc(sizeof(*rest));
	sigset_t all, before;
	pthread_t thread;
	int err;

	if (!rest)
		return -ENOBUFS;
	*rest = *begun;
	rest->socket =
		(int)vb_sys(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_USERSOCK);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = rest->socket < 0 || pthread_create(&thread, NULL, deliver_rest, rest);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!err)
		return -pthread_detach(thread);
	vb_close(&rest->socket);
	vb_free(rest);
	return -ENOBUFS;
}

static int answer(int fd, const struct nlmsghdr *first, size_t length)
{
	struct delivery delivery = { .socket = fd };
	struct vb_netlink_reply *reply = &delivery.reply;
	struct sockaddr_nl own = { 0 };
	long left = (long)length;
	int err;

	vb_sys(SYS_getsockname, fd, &own, &(socklen_t){ sizeof(own) });
	reply->port_id = own.nl_pid;
	for (reply->request = first; NLMSG_OK(reply->request, left);
	     reply->request = NLMSG_NEXT(reply->request, left))
		if (reply->request->nlmsg_flags & NLM_F_REQUEST)
			vb_netlink_reply_end(reply, vb_netlink_answer(reply));
	err = reply->is_short ? -ENOBUFS : deliver(&delivery, MSG_DONTWAIT);
	if (err == -EAGAIN && !(err = deliver_in_background(&delivery)))
		return 0;
	vb_free(reply->bytes);
	return err;
}

long vb_netlink_send(int fd, const struct iovec *iov, size_t count)
{
	struct nlmsghdr request[LONGEST_REQUEST / sizeof(struct nlmsghdr)];
	size_t length = 0;
	int cancelling, err;

	if (!is_ours(fd))
		return -ECONNREFUSED;
	for (size_t i = 0; i < count; length += iov[i++].iov_len) {
		if (iov[i].iov_len > sizeof(request) - length)
			return -EMSGSIZE;
		if (iov[i].iov_len)
			memcpy((uint8_t *)request + length, iov[i].iov_base, iov[i].iov_len);
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
	err = answer(fd, request, length);
	pthread_setcancelstate(cancelling, NULL);
	return err ? err : (long)length;
}
