/* A non-blocking TCP socket on the event loop. Calls return a negative errno on failure. */
#ifndef VB_LINK_TCP_H
#define VB_LINK_TCP_H

#include <sys/uio.h>

#include "base/address.h"
#include "base/fork.h"
#include "base/loop.h"

struct vb_tcp {
	struct vb_watch watch; /* holds the socket once it listens, connects or is accepted */
	int bound_fd;	       /* holds it until then */
	struct vb_fork_hook fork_hook;
};

struct vb_tcp_options {
	bool share_port;
	bool ipv6_only;
};

void vb_tcp_init(struct vb_tcp *tcp, bool (*ready)(struct vb_watch *watch, uint32_t events));

static inline bool vb_tcp_is_bound(const struct vb_tcp *tcp)
{
	return tcp->bound_fd >= 0;
}

/* Stores the port it was given in `address`. Old connections on the port are no obstacle. */
int vb_tcp_bind(struct vb_tcp *tcp, union vb_address *address, struct vb_tcp_options options);
/* Connections that have sent nothing stay in the kernel for about `silence_s` seconds. */
int vb_tcp_listen(struct vb_tcp *tcp, int silence_s);
int vb_tcp_accept(struct vb_tcp *tcp, const struct vb_tcp *listener, union vb_address *remote);
/* The socket becomes writable when this has ended; the first send then tells how. */
int vb_tcp_connect(struct vb_tcp *tcp, const union vb_address *remote);

int vb_tcp_local_address(const struct vb_tcp *tcp, union vb_address *address);
void vb_tcp_set_type_of_service(const struct vb_tcp *tcp, int family, uint8_t type);
/* The largest segment that the connection would send now. */
uint32_t vb_tcp_mss(const struct vb_tcp *tcp);
/* Whether the kernel holds bytes that it has not yet sent at all, or has no room for more. */
bool vb_tcp_has_unsent(const struct vb_tcp *tcp);
/* The bytes that the peer's kernel has yet to acknowledge, while it still can. */
size_t vb_tcp_unacknowledged(const struct vb_tcp *tcp);

/* These return the number of bytes moved; receiving returns 0 at the end of the stream. */
long vb_tcp_send(const struct vb_tcp *tcp, const struct iovec *iov, int count);
long vb_tcp_receive(const struct vb_tcp *tcp, const struct iovec *iov, int count);
/* Receives whatever is there, and drops it. */
long vb_tcp_discard(const struct vb_tcp *tcp);

void vb_tcp_half_close(const struct vb_tcp *tcp);
/* Both are harmless on a closed socket. A reset drops what has not been sent. */
void vb_tcp_close(struct vb_tcp *tcp);
void vb_tcp_reset(struct vb_tcp *tcp);

#endif
