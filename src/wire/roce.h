/* What RoCEv2 puts round a transport packet: IP and UDP headers, and the invariant CRC. */
#ifndef VB_WIRE_ROCE_H
#define VB_WIRE_ROCE_H

#include "wire/ib_path.h"

enum {
	VB_IPV4_LEN = 20,
	VB_IPV6_LEN = 40,
	VB_UDP_LEN = 8,
	VB_ICRC_LEN = 4,
	VB_PROTOCOL_UDP = 17,
};

/* With ID 0, "don't fragment" and a valid checksum. */
void vb_ipv4_encode(uint8_t *p, const struct vb_ib_path *path, size_t udp_len);
/* An InfiniBand GRH has the same layout. */
void vb_ipv6_encode(uint8_t *p, const struct vb_ib_path *path, size_t payload_len,
		    uint8_t next_header);

/* The network headers of packets between two sockets, as the ICRC sees them. */
struct vb_roce_flow {
	uint8_t masked[8 + VB_IPV6_LEN + VB_UDP_LEN + 12];
	bool ipv4;
};

void vb_roce_flow_init(struct vb_roce_flow *flow, const struct vb_ib_path *path,
		       uint16_t source_port, uint16_t dest_port);

/* Appends the ICRC to the `len` bytes from BTH to padding, which will leave with `ip_id`. */
void vb_icrc_append(struct vb_roce_flow *flow, uint16_t ip_id, uint8_t *packet, size_t len);

/* Remembers the constants that recover an IP ID, for a few packet lengths. Starts zeroed. */
struct vb_icrc_solver {
	struct {
		uint32_t distance;
		uint32_t factor;
	} known[16];
};

/*
 * Checks the ICRC that follows `len` bytes. It covers the IPv4 ID, which a socket does not show,
 * so a packet passes if some ID explains it. Returns that ID, or -EBADMSG. A right `likely_id`
 * only saves time.
 */
int vb_icrc_check(struct vb_roce_flow *flow, struct vb_icrc_solver *solver, uint16_t likely_id,
		  const uint8_t *packet, size_t len);

#endif
