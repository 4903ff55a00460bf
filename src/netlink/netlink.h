/*
 * RDMA netlink, answered inside the process. The program gets a real netlink socket, of the family
 * that no kernel subsystem serves. So only sending to the kernel fails, with ECONNREFUSED; the
 * hooks then bring the request here, and the replies go to the socket's own address.
 *
 * Call these without the lock.
 */
#ifndef VB_NETLINK_NETLINK_H
#define VB_NETLINK_NETLINK_H

#include <sys/uio.h>

#include "base/base.h"

/* A descriptor, or a negative errno. `type` is as for socket(). */
int vb_netlink_open(int type);
/* For a send that was refused. Returns how much it took, or -ECONNREFUSED for another's socket. */
long vb_netlink_send(int fd, const struct iovec *iov, size_t count);

#endif
