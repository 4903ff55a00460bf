/* Reads datagrams, splits those that the kernel merged, and checks each packet's ICRC. */
#include <netinet/udp.h>

#include "base/sys.h"
#include "link/udp_private.h"

enum {
	/* In a ping-pong, asking for a second datagram would only delay the first. */
	POLLS_BEFORE_DRAINING = 2,
	DATAGRAMS_PER_DRAIN = 16,
	BYTES_PER_DRAIN = 100 * 1024,
	ROUNDS_TO_EMPTY = 256,
};

struct datagram {
	struct vb_ib_path path;
	uint16_t source_port;
	size_t len;
	size_t segment_len;
};

static int control_int(const struct cmsghdr *control)
{
	int value;

	memcpy(&value, CMSG_DATA(control), sizeof(value));
	return value;
}

static void read_ipv4_control(struct vb_ib_path *path, const struct cmsghdr *control)
{
	if (control->cmsg_type == IP_PKTINFO)
		memcpy(path->dgid + 12, CMSG_DATA(control) + offsetof(struct in_pktinfo, ipi_addr),
		       4);
	else if (control->cmsg_type == IP_TOS)
		path->traffic_class = *CMSG_DATA(control);
	else if (control->cmsg_type == IP_TTL)
		path->hop_limit = (uint8_t)control_int(control);
}

static void read_ipv6_control(struct vb_ib_path *path, const struct cmsghdr *control)
{
	if (control->cmsg_type == IPV6_PKTINFO)
		memcpy(path->dgid, CMSG_DATA(control), VB_GID_LEN);
	else if (control->cmsg_type == IPV6_TCLASS)
		path->traffic_class = (uint8_t)control_int(control);
	else if (control->cmsg_type == IPV6_HOPLIMIT)
		path->hop_limit = (uint8_t)control_int(control);
}

static bool read_datagram(struct vb_udp *udp, struct datagram *datagram)
{
	_Alignas(struct cmsghdr) uint8_t controls[160];
	union vb_address from;
	struct iovec bytes = { udp->received, sizeof(udp->received) };
	struct msghdr header = {
		.msg_name = &from,
		.msg_namelen = sizeof(from),
		.msg_iov = &bytes,
		.msg_iovlen = 1,
		.msg_control = controls,
		.msg_controllen = sizeof(controls),
	};
	long len = vb_sys(SYS_recvmsg, udp->watch.fd, &header, MSG_DONTWAIT);

	if (len < 0)
		return false;
	datagram->len = datagram->segment_len = (size_t)len;
	datagram->source_port = vb_address_port(&from);
	datagram->path = vb_udp_loopback_path;
	datagram->path.global = true;
	vb_address_to_gid(&from, datagram->path.sgid);
	for (struct cmsghdr *control = CMSG_FIRSTHDR(&header); control;
	     control = CMSG_NXTHDR(&header, control)) {
		if (control->cmsg_level == IPPROTO_IP)
			read_ipv4_control(&datagram->path, control);
		else if (control->cmsg_level == IPPROTO_IPV6)
			read_ipv6_control(&datagram->path, control);
		else if (control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO)
			datagram->segment_len = (size_t)VB_MAX(control_int(control), 1);
	}
	return true;
}

static void deliver(struct vb_udp *udp, const struct datagram *datagram)
{
	struct vb_packet packet = { 0 };
	struct vb_roce_flow flow;
	uint16_t likely_id = 0;

	if (udp->options.loopback)
		packet.loopback_port = datagram->source_port;
	else
		packet.path = &datagram->path;
	if (!datagram->len)
		udp->sink->damaged(udp->sink);
	vb_roce_flow_init(&flow, &datagram->path, datagram->source_port, udp->port);
	for (size_t at = 0; at < datagram->len; at += datagram->segment_len) {
		size_t len = VB_MIN(datagram->segment_len, datagram->len - at);
		int id = -EBADMSG;

		packet.data = udp->received + at;
		packet.len = len - VB_ICRC_LEN;
		if (len >= VB_ICRC_LEN && len % 4 == 0)
			id = vb_icrc_check(&flow, &udp->solver, likely_id, packet.data, packet.len);
		if (id < 0) {
			udp->sink->damaged(udp->sink);
			continue;
		}
		likely_id = (uint16_t)(id + 1);
		udp->sink->receive(udp->sink, &packet);
	}
}

bool vb_udp_receive(struct vb_watch *watch, uint32_t events)
{
	struct vb_udp *udp = vb_container_of(watch, struct vb_udp, watch);
	unsigned int limit = udp->busy_polls < POLLS_BEFORE_DRAINING ? 1 : DATAGRAMS_PER_DRAIN;
	unsigned int count = 0;
	size_t bytes = 0;
	struct datagram datagram;

	for (; count < limit && bytes < BYTES_PER_DRAIN && read_datagram(udp, &datagram); count++) {
		bytes += datagram.len;
		if (udp->options.loopback)
			vb_udp_flow_count_read(udp, datagram.len, datagram.segment_len);
		deliver(udp, &datagram);
	}
	if (!vb_list_empty(&udp->askers))
		vb_udp_answer_pings(udp);
	udp->busy_polls = count ? VB_MIN(udp->busy_polls + 1, POLLS_BEFORE_DRAINING) : 0;
	return count;
}

/* Bounded, since a peer may send as fast as we receive. */
void vb_udp_drain(struct vb_udp *udp)
{
	for (int round = 0; round < ROUNDS_TO_EMPTY && vb_udp_receive(&udp->watch, EPOLLIN);
	     round++)
		continue;
}
