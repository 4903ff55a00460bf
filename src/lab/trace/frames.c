#include "lab/trace/frames.h"

#include "base/bytes.h"
#include "wire/pcap.h"
#include "wire/roce.h"

enum {
	LINUX_ANY_LEN = 16,
	LINUX_ANY_2_LEN = 20,
	VLAN_LEN = 4,
	IPV4_MORE_FRAGMENTS = 0x2000,
	IPV4_FRAGMENT_OFFSET = 0x1fff,

	GRE_LEN = 4,
	GRE_OPTION_LEN = 4,
	GRE_HAS_CHECKSUM = 0x8000,
	GRE_HAS_KEY = 0x2000,
	GRE_HAS_SEQUENCE = 0x1000,
	GRE_OPTIONS = GRE_HAS_CHECKSUM | GRE_HAS_KEY | GRE_HAS_SEQUENCE,

	ERSPAN2_LEN = 8,
	ERSPAN3_LEN = 12,
	ERSPAN3_PLATFORM_LEN = 8,
	ERSPAN3_HAS_PLATFORM = 0x0001,
	ERSPAN3_FRAME_TYPE = 0x7c00,
	ERSPAN3_IS_IP = 0x0800,

	/* In place of an EtherType. */
	NOTHING_MORE = 0,
};

static bool skip(struct vb_frame *frame, size_t len)
{
	if (frame->captured < len || frame->len < len)
		return false;
	frame->data += len;
	frame->captured -= len;
	frame->len -= len;
	return true;
}

static void shorten(struct vb_frame *frame, size_t len)
{
	frame->len = VB_MIN(frame->len, len);
	frame->captured = VB_MIN(frame->captured, len);
}

/* A header knows best: a switch may cut what it mirrors, and the capture cannot tell. */
static void set_length(struct vb_frame *frame, size_t len)
{
	frame->len = len;
	frame->captured = VB_MIN(frame->captured, len);
}

static void take_roce(struct vb_frame *frame)
{
	if (frame->len < VB_ICRC_LEN)
		return;
	frame->kind = VB_FRAME_ROCE;
	shorten(frame, frame->len - VB_ICRC_LEN);
}

/* From here on, a function that strips a header returns the EtherType of what follows it. */

static uint16_t take_gre(struct vb_frame *frame)
{
	const uint8_t *gre = frame->data;

	if (!skip(frame, GRE_LEN) ||
	    !skip(frame, (size_t)__builtin_popcount(vb_be16(gre) & GRE_OPTIONS) * GRE_OPTION_LEN))
		return NOTHING_MORE;
	/* Type I has no header of its own, and is told from type II by its lack of a sequence. */
	if (vb_be16(gre + 2) == VB_ETHERTYPE_ERSPAN && !(vb_be16(gre) & GRE_HAS_SEQUENCE))
		return VB_ETHERTYPE_ETHERNET;
	return vb_be16(gre + 2);
}

static uint16_t take_erspan3(struct vb_frame *frame)
{
	if (!skip(frame, ERSPAN3_LEN))
		return NOTHING_MORE;

	uint16_t bits = vb_be16(frame->data - 2);

	if (bits & ERSPAN3_HAS_PLATFORM && !skip(frame, ERSPAN3_PLATFORM_LEN))
		return NOTHING_MORE;
	return (bits & ERSPAN3_FRAME_TYPE) == ERSPAN3_IS_IP ? VB_ETHERTYPE_IPV4
							    : VB_ETHERTYPE_ETHERNET;
}

static uint16_t take_transport(struct vb_frame *frame, uint8_t protocol)
{
	const uint8_t *header = frame->data;

	if (protocol == IPPROTO_GRE)
		return take_gre(frame);
	if (protocol == IPPROTO_UDP && skip(frame, VB_UDP_LEN) &&
	    vb_be16(header + 2) == VB_ROCE_UDP_PORT) {
		take_roce(frame);
	} else if (protocol == IPPROTO_TCP && frame->captured >= VB_TCP_LEN &&
		   skip(frame, (size_t)(header[12] >> 4) * 4)) {
		frame->kind = VB_FRAME_TCP;
		frame->sequence = vb_be32(header + 4);
		frame->tcp_flags = header[13];
		vb_address_set_port(&frame->from, vb_be16(header));
		vb_address_set_port(&frame->to, vb_be16(header + 2));
	}
	return NOTHING_MORE;
}

/* IPv6's header is laid out as a GRH. */
static bool take_grh(struct vb_frame *frame)
{
	const uint8_t *grh = frame->data;

	if (!skip(frame, VB_GRH_LEN) || grh[0] >> 4 != 6)
		return false;
	set_length(frame, vb_be16(grh + 4));
	vb_address_from_gid(&frame->from, grh + 8);
	vb_address_from_gid(&frame->to, grh + 24);
	return true;
}

static uint16_t take_ip(struct vb_frame *frame)
{
	const uint8_t *ip = frame->data;

	if (frame->captured < VB_IPV4_LEN || ip[0] >> 4 != 4)
		return take_grh(frame) ? take_transport(frame, ip[6]) : NOTHING_MORE;

	/* Mirroring makes a full frame too long, but its first fragment has the headers. */
	uint16_t unusable = IPV4_FRAGMENT_OFFSET | (ip[9] == IPPROTO_GRE ? 0 : IPV4_MORE_FRAGMENTS);

	/* With segmentation offload, the length may not be filled in yet. */
	if (vb_be16(ip + 2))
		set_length(frame, vb_be16(ip + 2));
	frame->from.v4 = frame->to.v4 = (struct sockaddr_in){ AF_INET };
	memcpy(&frame->from.v4.sin_addr, ip + 12, 4);
	memcpy(&frame->to.v4.sin_addr, ip + 16, 4);
	if (vb_be16(ip + 6) & unusable ||
	    !skip(frame, VB_MAX((size_t)(ip[0] & 0xf) * 4, VB_IPV4_LEN)))
		return NOTHING_MORE;
	return take_transport(frame, ip[9]);
}

static uint16_t take_link(struct vb_frame *frame, size_t header_len, size_t type_at)
{
	const uint8_t *header = frame->data;

	return skip(frame, header_len) ? vb_be16(header + type_at) : NOTHING_MORE;
}

static uint16_t take_header(struct vb_frame *frame, uint16_t type)
{
	switch (type) {
	case VB_ETHERTYPE_ETHERNET:
		return take_link(frame, VB_ETHERNET_LEN, VB_ETHERNET_LEN - 2);
	case VB_ETHERTYPE_VLAN:
	case VB_ETHERTYPE_OUTER_VLAN:
		return take_link(frame, VLAN_LEN, VLAN_LEN - 2);
	case VB_ETHERTYPE_IPV4:
	case VB_ETHERTYPE_IPV6:
		return take_ip(frame);
	case VB_ETHERTYPE_ERSPAN:
		return skip(frame, ERSPAN2_LEN) ? VB_ETHERTYPE_ETHERNET : NOTHING_MORE;
	case VB_ETHERTYPE_ERSPAN3:
		return take_erspan3(frame);
	case VB_ETHERTYPE_ROCE_V1:
		if (take_grh(frame))
			take_roce(frame);
		return NOTHING_MORE;
	default:
		return NOTHING_MORE;
	}
}

static void take_lrh(struct vb_frame *frame)
{
	const uint8_t *lrh = frame->data;

	if (!skip(frame, VB_LRH_LEN) || (lrh[1] & 3) < VB_LRH_NEXT_IS_BTH ||
	    ((lrh[1] & 3) == VB_LRH_NEXT_IS_GRH && !skip(frame, VB_GRH_LEN)) ||
	    frame->len < VB_ICRC_LEN + VB_VCRC_LEN)
		return;
	shorten(frame, frame->len - VB_ICRC_LEN - VB_VCRC_LEN);
	frame->kind = VB_FRAME_INFINIBAND;
	frame->from.v4 = (struct sockaddr_in){ AF_INET, htons(vb_be16(lrh + 6)) };
	frame->to.v4 = (struct sockaddr_in){ AF_INET, htons(vb_be16(lrh + 2)) };
}

static uint16_t take_erf(struct vb_frame *frame)
{
	const uint8_t *erf = frame->data;

	if (!skip(frame, VB_ERF_LEN))
		return NOTHING_MORE;
	if (erf[8] == VB_ERF_ETHERNET && skip(frame, VB_ERF_ETHERNET_PAD))
		return VB_ETHERTYPE_ETHERNET;
	shorten(frame, vb_be16(erf + 14));
	if (erf[8] == VB_ERF_INFINIBAND)
		take_lrh(frame);
	return NOTHING_MORE;
}

void vb_frame_dissect(struct vb_frame *frame, uint32_t link_type)
{
	uint16_t type = NOTHING_MORE;

	frame->len = VB_MAX(frame->len, frame->captured);
	if (link_type == VB_LINK_TYPE_ETHERNET)
		type = VB_ETHERTYPE_ETHERNET;
	else if (link_type == VB_LINK_TYPE_LINUX_ANY)
		type = take_link(frame, LINUX_ANY_LEN, LINUX_ANY_LEN - 2);
	else if (link_type == VB_LINK_TYPE_LINUX_ANY_2)
		type = take_link(frame, LINUX_ANY_2_LEN, 0);
	else if (link_type == VB_LINK_TYPE_RAW_IP)
		type = take_ip(frame);
	else if (link_type == VB_LINK_TYPE_ERF)
		type = take_erf(frame);
	while (type != NOTHING_MORE)
		type = take_header(frame, type);
}
