/* Gathers packets into batches that the kernel segments, and gives each its ICRC. */
#include <netinet/udp.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "link/udp_private.h"

enum {
	MAX_SEGMENTS = 64, /* the limit before Linux 6.9 */
};

struct message {
	struct msghdr header;
	struct iovec bytes;
	union vb_address to;
	_Alignas(struct cmsghdr) uint8_t control[128];
};

static void add_control(struct message *message, int level, int type, const void *value, size_t len)
{
	struct cmsghdr header = { .cmsg_len = CMSG_LEN(len),
				  .cmsg_level = level,
				  .cmsg_type = type };
	uint8_t *at = message->control + message->header.msg_controllen;

	memcpy(at, &header, sizeof(header));
	memcpy(at + CMSG_LEN(0), value, len);
	message->header.msg_controllen += CMSG_SPACE(len);
}

/* The source address is in the ICRC, so it cannot be left to the routing table. */
static void add_path(struct message *message, const struct vb_udp *udp)
{
	const struct vb_ib_path *path = &udp->batch.path;
	int level = udp->ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	int traffic_class = path->traffic_class;
	int hop_limit = path->hop_limit;

	if (udp->ipv4) {
		struct in_pktinfo source = { 0 };

		memcpy(&source.ipi_spec_dst, path->sgid + 12, sizeof(source.ipi_spec_dst));
		add_control(message, level, IP_PKTINFO, &source, sizeof(source));
	} else {
		struct in6_pktinfo source = { .ipi6_ifindex = udp->options.interface_index };

		memcpy(&source.ipi6_addr, path->sgid, VB_GID_LEN);
		add_control(message, level, IPV6_PKTINFO, &source, sizeof(source));
	}
	if (traffic_class)
		add_control(message, level, udp->ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
			    sizeof(traffic_class));
	if (hop_limit)
		add_control(message, level, udp->ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
			    sizeof(hop_limit));
}

/* The kernel numbers the segments of each call from 0, and the ICRC covers that number. */
static void seal(struct vb_udp *udp, uint8_t *bytes, uint32_t len)
{
	const struct vb_udp_batch *batch = &udp->batch;
	struct vb_roce_flow flow;
	uint16_t ip_id = 0;

	vb_roce_flow_init(&flow, &batch->path, udp->port, batch->link->port);
	for (uint32_t at = 0; at < len; at += batch->segment_len)
		vb_icrc_append(&flow, ip_id++, bytes + at,
			       VB_MIN(batch->segment_len, len - at) - VB_ICRC_LEN);
}

static long send_segments(struct vb_udp *udp, uint32_t offset, uint32_t len)
{
	struct vb_udp_batch *batch = &udp->batch;
	uint16_t segment_len = (uint16_t)batch->segment_len;
	struct message message = { .bytes = { batch->bytes + offset, len } };

	seal(udp, batch->bytes + offset, len);
	vb_address_from_gid(&message.to, batch->link->gid);
	vb_address_set_port(&message.to, batch->link->port);
	message.header = (struct msghdr){
		.msg_name = &message.to,
		.msg_namelen = vb_address_size(&message.to),
		.msg_iov = &message.bytes,
		.msg_iovlen = 1,
		.msg_control = message.control,
	};
	if (len > segment_len)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &segment_len, sizeof(segment_len));
	if (!udp->options.loopback)
		add_path(&message, udp);
	return vb_sys(SYS_sendmsg, udp->watch.fd, &message.header, MSG_DONTWAIT);
}

/* Any failure is a lost packet, but this one will never mend by itself. */
static void explain_too_long(struct vb_udp *udp)
{
	char text[VB_ADDRESS_TEXT_LEN];
	union vb_address peer;

	if (udp->warned)
		return;
	udp->warned = true;
	vb_address_from_gid(&peer, udp->batch.link->gid);
	vb_warn("a RoCE packet of %u bytes does not fit the route to %s: use a smaller path MTU",
		udp->batch.segment_len, vb_address_text(&peer, text));
}

static long send_singly(struct vb_udp *udp)
{
	const struct vb_udp_batch *batch = &udp->batch;
	long result = 0;

	for (uint32_t at = 0; at < batch->len && result >= 0; at += batch->segment_len)
		result = send_segments(udp, at, VB_MIN(batch->segment_len, batch->len - at));
	return result;
}

void vb_udp_send_batch(struct vb_udp *udp)
{
	struct vb_udp_batch *batch = &udp->batch;

	if (!batch->count)
		return;

	long result = send_segments(udp, 0, batch->len);

	/* Some interfaces cannot take a batch. */
	if (batch->count > 1 && (result == -EIO || result == -EINVAL)) {
		result = send_singly(udp);
		udp->options.gso = result < 0;
	}
	if (result == -EMSGSIZE)
		explain_too_long(udp);
	batch->count = 0;
	batch->len = 0;
}

static bool same_headers(const struct vb_ib_path *a, const struct vb_ib_path *b)
{
	return a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit &&
	       !memcmp(a->sgid, b->sgid, VB_GID_LEN);
}

static bool can_join(const struct vb_udp_link *link, const struct vb_ib_path *path, size_t len)
{
	const struct vb_udp_batch *batch = &link->udp->batch;

	return batch->link == link && link->udp->options.gso && batch->count < MAX_SEGMENTS &&
	       len <= batch->segment_len && batch->len == batch->count * batch->segment_len &&
	       batch->len + len <= sizeof(batch->bytes) && same_headers(&batch->path, path);
}

uint8_t *vb_udp_batch_reserve(struct vb_udp_link *link, const struct vb_ib_path *path, size_t len)
{
	struct vb_udp *udp = link->udp;
	struct vb_udp_batch *batch = &udp->batch;

	if (batch->count && !can_join(link, path, len + VB_ICRC_LEN))
		vb_udp_send_batch(udp);
	if (!batch->count) {
		batch->link = link;
		batch->path = *path;
		batch->segment_len = (uint32_t)len + VB_ICRC_LEN;
	}
	return batch->bytes + batch->len;
}

bool vb_udp_batch_commit(struct vb_udp *udp, size_t len)
{
	double loss = udp->options.loss;

	if (vb_unlikely(loss > 0) && vb_random32() < loss * (UINT32_MAX + 1.0))
		return false;
	udp->batch.count++;
	udp->batch.len += (uint32_t)len + VB_ICRC_LEN;
	return true;
}

static uint8_t *reserve(struct vb_link *base, const struct vb_route *route, size_t len)
{
	return vb_udp_batch_reserve(vb_udp_link_of(base), &route->path, len);
}

static void commit(struct vb_link *base, size_t len)
{
	vb_udp_batch_commit(vb_udp_link_of(base)->udp, len);
}

static void flush(struct vb_link *base)
{
	vb_udp_send_batch(vb_udp_link_of(base)->udp);
}

const struct vb_link_ops vb_udp_link_ops = {
	.reserve = reserve,
	.commit = commit,
	.flush = flush,
};
