/* Hooks that put our RDMA netlink in place of the host's. A send costs others nothing until it
 * fails. */
#include "hooks/hook.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "netlink/netlink.h"

VB_EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return (int)vb_hook_result(vb_netlink_open(type));
	return NEXT(socket)(domain, type, protocol);
}

ssize_t vb_hook_after_send(ssize_t result, int fd, const void *buffer, size_t size)
{
	if (result >= 0 || errno != ECONNREFUSED)
		return result;
	return vb_hook_result(vb_netlink_send(fd, &(struct iovec){ (void *)buffer, size }, 1));
}

VB_EXPORT ssize_t send(int fd, const void *buffer, size_t size, int flags)
{
	return vb_hook_after_send(NEXT(send)(fd, buffer, size, flags), fd, buffer, size);
}

VB_EXPORT ssize_t sendto(int fd, const void *buffer, size_t size, int flags,
			 __CONST_SOCKADDR_ARG to, socklen_t to_size)
{
	return vb_hook_after_send(NEXT(sendto)(fd, buffer, size, flags, to, to_size), fd, buffer,
				  size);
}

VB_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = NEXT(sendmsg)(fd, message, flags);

	if (result >= 0 || errno != ECONNREFUSED)
		return result;
	return vb_hook_result(vb_netlink_send(fd, message->msg_iov, message->msg_iovlen));
}
