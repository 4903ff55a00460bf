/* The classic capture file, and the lower headers that a capture shows. */
#ifndef VB_WIRE_PCAP_H
#define VB_WIRE_PCAP_H

#include <stdint.h>

#define VB_PCAP_MICROSECONDS 0xa1b2c3d4U
#define VB_PCAP_NANOSECONDS 0xa1b23c4dU

/* Both are in the byte order of whoever wrote the file. */
struct vb_pcap_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2];
	uint32_t snap_len;
	uint32_t link_type;
};

struct vb_pcap_record {
	uint32_t seconds, fraction;
	uint32_t captured_len, len;
};

enum vb_link_type {
	VB_LINK_TYPE_ETHERNET = 1,
	VB_LINK_TYPE_RAW_IP = 101,
	VB_LINK_TYPE_LINUX_ANY = 113,
	VB_LINK_TYPE_ERF = 197, /* Endace's records: how Wireshark takes InfiniBand */
	VB_LINK_TYPE_LINUX_ANY_2 = 276,
};

enum {
	VB_ETHERNET_LEN = 14,
	VB_ETHERTYPE_IPV4 = 0x0800,
	VB_ETHERTYPE_ERSPAN3 = 0x22eb,
	VB_ETHERTYPE_ETHERNET = 0x6558, /* a whole frame, in GRE */
	VB_ETHERTYPE_VLAN = 0x8100,
	VB_ETHERTYPE_IPV6 = 0x86dd,
	VB_ETHERTYPE_OUTER_VLAN = 0x88a8,
	VB_ETHERTYPE_ERSPAN = 0x88be, /* types I and II */
	VB_ETHERTYPE_ROCE_V1 = 0x8915,
	VB_ROCE_UDP_PORT = 4791,

	VB_TCP_LEN = 20,
	VB_TCP_FIN = 0x01,
	VB_TCP_SYN = 0x02,
	VB_TCP_RST = 0x04,
	VB_TCP_ACK = 0x10,

	VB_ERF_LEN = 16,
	VB_ERF_ETHERNET = 2,
	VB_ERF_ETHERNET_PAD = 2, /* bytes before the frame */
	VB_ERF_INFINIBAND = 21,
	VB_ERF_VARYING_LENGTH = 0x04,

	VB_LRH_LEN = 8,
	VB_LRH_NEXT_IS_BTH = 2,
	VB_LRH_NEXT_IS_GRH = 3,
	VB_VCRC_LEN = 2,
};

#endif
