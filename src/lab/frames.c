#include "lab/frames.h"

#include "base/bytes.h"
#include "wire/pcap.h"
#include "wire/roce.h"

enum {
	LINUX_ANY_LEN = 16,
	LINUX_ANY_2_LEN = 20,
	VLAN_LEN = 4,
	IPV4_FRAGMENT_BITS = 0x3fff,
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

static void take_transport(struct vb_frame *frame, uint8_t protocol)
{
	const uint8_t *header = frame->data;

	if (protocol == IPPROTO_UDP && skip(frame, VB_UDP_LEN) &&
	    vb_be16(header + 2) == VB_ROCE_UDP_PORT && frame->len >= VB_ICRC_LEN) {
		frame->kind = VB_FRAME_ROCE;
		shorten(frame, frame->len - VB_ICRC_LEN);
	} else if (protocol == IPPROTO_TCP && frame->captured >= VB_TCP_LEN &&
		   skip(frame, (size_t)(header[12] >> 4) * 4)) {
		frame->kind = VB_FRAME_TCP;
		frame->sequence = vb_be32(header + 4);
		frame->tcp_flags = header[13];
		vb_address_set_port(&frame->from, vb_be16(header));
		vb_address_set_port(&frame->to, vb_be16(header + 2));
	}
}

static void take_ip(struct vb_frame *frame)
{
	const uint8_t *ip = frame->data;

	if (frame->captured >= VB_IPV4_LEN && ip[0] >> 4 == 4) {
		/* With segmentation offload, the length may not be filled in yet. */
		if (vb_be16(ip + 2))
			shorten(frame, vb_be16(ip + 2));
		frame->from.v4.sin_family = frame->to.v4.sin_family = AF_INET;
		memcpy(&frame->from.v4.sin_addr, ip + 12, 4);
		memcpy(&frame->to.v4.sin_addr, ip + 16, 4);
		if (!(vb_be16(ip + 6) & IPV4_FRAGMENT_BITS) &&
		    skip(frame, (size_t)(ip[0] & 0xf) * 4))
			take_transport(frame, ip[9]);
	} else if (skip(frame, VB_IPV6_LEN) && ip[0] >> 4 == 6) {
		shorten(frame, vb_be16(ip + 4));
		vb_address_from_gid(&frame->from, ip + 8);
		vb_address_from_gid(&frame->to, ip + 24);
		take_transport(frame, ip[6]);
	}
}

static void take_ethernet(struct vb_frame *frame, size_t header_len, size_t type_at)
{
	const uint8_t *type = frame->data + type_at;

	if (!skip(frame, header_len))
		return;
	while (vb_be16(type) == VB_ETHERTYPE_VLAN && skip(frame, VLAN_LEN))
		type = frame->data - 2;
	if (vb_be16(type) == VB_ETHERTYPE_IPV4 || vb_be16(type) == VB_ETHERTYPE_IPV6)
		take_ip(frame);
}

static void take_erf(struct vb_frame *frame)
{
	const uint8_t *erf = frame->data, *lrh;

	if (!skip(frame, VB_ERF_LEN) || erf[8] != VB_ERF_INFINIBAND)
		return;
	shorten(frame, vb_be16(erf + 14));
	lrh = frame->data;
	if (!skip(frame, VB_LRH_LEN) || (lrh[1] & 3) < VB_LRH_NEXT_IS_BTH ||
	    ((lrh[1] & 3) == VB_LRH_NEXT_IS_GRH && !skip(frame, VB_GRH_LEN)) ||
	    frame->len < VB_ICRC_LEN + VB_VCRC_LEN)
		return;
	shorten(frame, frame->len - VB_ICRC_LEN - VB_VCRC_LEN);
	frame->kind = VB_FRAME_INFINIBAND;
	frame->from.v4 = (struct sockaddr_in){ AF_INET, htons(vb_be16(lrh + 6)) };
	frame->to.v4 = (struct sockaddr_in){ AF_INET, htons(vb_be16(lrh + 2)) };
}

void vb_frame_dissect(struct vb_frame *frame, uint32_t link_type)
{
	frame->len = VB_MAX(frame->len, frame->captured);
	if (link_type == VB_LINK_TYPE_ETHERNET && frame->captured >= VB_ETHERNET_LEN)
		take_ethernet(frame, VB_ETHERNET_LEN, VB_ETHERNET_LEN - 2);
	else if (link_type == VB_LINK_TYPE_LINUX_ANY && frame->captured >= LINUX_ANY_LEN)
		take_ethernet(frame, LINUX_ANY_LEN, LINUX_ANY_LEN - 2);
	else if (link_type == VB_LINK_TYPE_LINUX_ANY_2)
		take_ethernet(frame, LINUX_ANY_2_LEN, 0);
	else if (link_type == VB_LINK_TYPE_RAW_IP)
		take_ip(frame);
	else if (link_type == VB_LINK_TYPE_ERF)
		take_erf(frame);
}
