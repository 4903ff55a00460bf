/* A RoCEv2 socket and its links. */
#include <netinet/udp.h>

#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/sys.h"
#include "link/udp_private.h"

enum {
	WANTED_BUFFER = 4 * 1024 * 1024,
	/* What another host's kernel grants by default to a socket that asks for more. */
	STOCK_BUFFER = 425984,
	LINKS_KEPT = 1024,
};

struct socket_option {
	int level, name, value;
};

/* Refusing to fragment also makes the IP ID predictable, as the ICRC needs it to be. */
static const struct socket_option loopback_options[] = {
	{ IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ 0 },
};

static const struct socket_option ipv4_options[] = {
	{ IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ IPPROTO_IP, IP_PKTINFO, 1 },
	{ IPPROTO_IP, IP_RECVTOS, 1 },
	{ IPPROTO_IP, IP_RECVTTL, 1 },
	{ 0 },
};

static const struct socket_option ipv6_options[] = {
	{ IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ IPPROTO_IPV6, IPV6_RECVPKTINFO, 1 },
	{ IPPROTO_IPV6, IPV6_RECVTCLASS, 1 },
	{ IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1 },
	{ IPPROTO_UDP, UDP_NO_CHECK6_RX, 1 }, /* RoCE senders leave the checksum zero */
	{ 0 },
};

const struct vb_ib_path vb_udp_loopback_path = {
	.sgid = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
	.dgid = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
};

static int size_window(struct vb_udp *udp, int fd)
{
	int granted = 0;
	socklen_t len = sizeof(granted);

	vb_set_socket_option(fd, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER);
	vb_set_socket_option(fd, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER);

	int err = (int)vb_sys(SYS_getsockopt, fd, SOL_SOCKET, SO_RCVBUF, &granted, &len);
	/* The kernel frees what has been read only once that is a quarter of the buffer. */
	uint32_t usable =
		(uint32_t)(udp->options.loopback ? granted : VB_MIN(granted, STOCK_BUFFER)) / 4 * 3;

	udp->window = VB_MIN(usable, VB_UDP_LARGEST_WINDOW);
	return err;
}

static int configure(struct vb_udp *udp, int fd)
{
	union vb_address bound = { 0 };
	socklen_t len = sizeof(bound);
	int err = (int)vb_sys(SYS_getsockname, fd, &bound, &len);

	udp->ipv4 = bound.any.sa_family == AF_INET;
	udp->port = vb_address_port(&bound);

	const struct socket_option *option = udp->ipv4 ? ipv4_options : ipv6_options;

	if (udp->options.loopback)
		option = loopback_options;
	for (; !err && option->name; option++)
		err = vb_set_socket_option(fd, option->level, option->name, option->value);
	if (err)
		return err;
	/* A kernel without the offloads is merely slower. */
	if (udp->options.gso && vb_set_socket_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0))
		udp->options.gso = false;
	if (udp->options.gro)
		vb_set_socket_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	return size_window(udp, fd);
}

int vb_udp_open(struct vb_udp **udp, int fd, const struct vb_udp_options *options,
		struct vb_link_sink *sink)
{
	struct vb_udp *opened = vb_alloc(sizeof(*opened));
	int memory = options->loopback ? options->memory : -1;
	int err = -ENOMEM;

	if (opened) {
		opened->options = *options;
		opened->sink = sink;
		opened->watch.ready = vb_udp_receive;
		opened->memory = memory;
		vb_fd_hold(&opened->memory);
		opened->generation = vb_fork_generation;
		vb_list_init(&opened->askers);
		err = configure(opened, fd);
	}
	if (!err && options->loopback)
		err = vb_udp_flow_open(opened);
	if (!err)
		err = vb_watch_add(&opened->watch, fd, EPOLLIN, VB_WATCH_DATA);
	if (err) {
		vb_close(&fd);
		if (opened)
			vb_udp_close(opened);
		else
			vb_close(&memory);
		return err;
	}
	*udp = opened;
	return 0;
}

static void free_link(struct vb_udp_link *link)
{
	vb_hash_remove(&link->udp->links, &link->node);
	vb_free(link);
}

static void free_links(struct vb_udp *udp, bool even_in_use)
{
	struct vb_hash_node *next;

	for (struct vb_hash_node *node = vb_hash_next(&udp->links, NULL); node; node = next) {
		struct vb_udp_link *link = vb_container_of(node, struct vb_udp_link, node);

		next = vb_hash_next(&udp->links, node);
		if (!link->link.usage.routes || even_in_use)
			free_link(link);
	}
}

void vb_udp_close(struct vb_udp *udp)
{
	free_links(udp, true);
	vb_hash_clear(&udp->links);
	vb_watch_close(&udp->watch);
	vb_udp_flow_close(udp);
	vb_free(udp);
}

int vb_udp_memory(const struct vb_udp *udp)
{
	return udp->memory;
}

static uint64_t key_of(const uint8_t gid[VB_GID_LEN], uint16_t port)
{
	uint64_t halves[2];

	memcpy(halves, gid, sizeof(halves));
	return halves[0] ^ halves[1] ^ port;
}

static struct vb_udp_link *find_link(struct vb_udp *udp, const uint8_t gid[VB_GID_LEN],
				     uint16_t port)
{
	for (struct vb_hash_node *node = vb_hash_find(&udp->links, key_of(gid, port)); node;
	     node = vb_hash_find_next(node)) {
		struct vb_udp_link *link = vb_container_of(node, struct vb_udp_link, node);

		if (link->port == port && !memcmp(link->gid, gid, VB_GID_LEN))
			return link;
	}
	return NULL;
}

struct vb_link *vb_udp_link(struct vb_udp *udp, const uint8_t dgid[VB_GID_LEN], uint16_t port)
{
	struct vb_udp_link *link = find_link(udp, dgid, port);

	if (link)
		return &link->link;
	if (udp->links.count >= LINKS_KEPT) {
		vb_udp_send_batch(udp);
		free_links(udp, false);
	}
	link = vb_alloc(sizeof(*link));
	if (!link)
		return NULL;
	vb_link_init(&link->link, &vb_udp_link_ops);
	link->link.window = udp->window;
	link->link.addressed = true;
	link->udp = udp;
	link->port = port;
	memcpy(link->gid, dgid, VB_GID_LEN);
	vb_hash_insert(&udp->links, &link->node, key_of(dgid, port));
	return &link->link;
}
