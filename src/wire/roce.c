#include "wire/roce.h"

#include "base/bytes.h"
#include "wire/transport.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>

enum {
	MASKED_LRH_LEN = 8, /* the ICRC starts with ones where InfiniBand has its local header */
	IPV4_NO_OPTIONS = 0x45, /* the version, and the header's length in words */
	IPV4_ID_OFFSET = 4,
	IPV4_DONT_FRAGMENT = 0x4000,
	BTH_VARIANT_OFFSET = 4, /* the congestion bits */
};

/* Polynomials modulo the CRC's own, bit-reflected as the CRC is: the top bit is x^0. */
#define CRC_POLYNOMIAL 0xedb88320u
#define POLYNOMIAL_ONE 0x80000000u
#define POLYNOMIAL_INVERSE_OF_X (CRC_POLYNOMIAL << 1 | 1)

VB_INLINE void ipv4_fields(uint8_t *p, const struct vb_ib_path *path, size_t udp_len)
{
	p[0] = IPV4_NO_OPTIONS;
	p[1] = path->traffic_class;
	vb_put_be16(p + 2, (uint16_t)(VB_IPV4_LEN + udp_len));
	vb_put_be16(p + IPV4_ID_OFFSET, 0);
	vb_put_be16(p + 6, IPV4_DONT_FRAGMENT);
	p[8] = path->hop_limit;
	p[9] = VB_PROTOCOL_UDP;
	vb_put_be16(p + 10, 0);
	memcpy(p + 12, path->sgid + 12, 4);
	memcpy(p + 16, path->dgid + 12, 4);
}

void vb_ipv4_encode(uint8_t *p, const struct vb_ib_path *path, size_t udp_len)
{
	uint64_t sum = (uint64_t)vb_be32(path->sgid + 12) + vb_be32(path->dgid + 12) +
		       (IPV4_NO_OPTIONS << 8 | path->traffic_class) + VB_IPV4_LEN + udp_len +
		       IPV4_DONT_FRAGMENT + (path->hop_limit << 8 | VB_PROTOCOL_UDP);

	ipv4_fields(p, path, udp_len);
	/* Adding 16 bits at a time with end-around carry is the same as this remainder. */
	vb_put_be16(p + 10, (uint16_t)(UINT16_MAX - 1 - (sum - 1) % UINT16_MAX));
}

void vb_ipv6_encode(uint8_t *p, const struct vb_ib_path *path, size_t payload_len,
		    uint8_t next_header)
{
	vb_put_be32(p,
		    6u << 28 | (uint32_t)path->traffic_class << 20 | (path->flow_label & 0xfffff));
	vb_put_be16(p + 4, (uint16_t)payload_len);
	p[6] = next_header;
	p[7] = path->hop_limit;
	memcpy(p + 8, path->sgid, VB_GID_LEN);
	memcpy(p + 24, path->dgid, VB_GID_LEN);
}

static uint8_t *udp_header(struct vb_roce_flow *flow)
{
	return flow->masked + MASKED_LRH_LEN + (flow->ipv4 ? VB_IPV4_LEN : VB_IPV6_LEN);
}

void vb_roce_flow_init(struct vb_roce_flow *flow, const struct vb_ib_path *path,
		       uint16_t source_port, uint16_t dest_port)
{
	uint8_t *ip = flow->masked + MASKED_LRH_LEN;
	struct vb_ib_path variant_ones = *path;

	variant_ones.traffic_class = UINT8_MAX;
	variant_ones.hop_limit = UINT8_MAX;
	variant_ones.flow_label = UINT32_MAX;
	memset(flow->masked, 0xff, sizeof(flow->masked));
	flow->ipv4 = vb_gid_is_ipv4(path->dgid);
	if (flow->ipv4) {
		ipv4_fields(ip, &variant_ones, 0);
		vb_put_be16(ip + 10, UINT16_MAX);
	} else {
		vb_ipv6_encode(ip, &variant_ones, 0, VB_PROTOCOL_UDP);
	}
	vb_put_be16(udp_header(flow), source_port);
	vb_put_be16(udp_header(flow) + 2, dest_port);
}

static uint32_t icrc(struct vb_roce_flow *flow, uint16_t ip_id, const uint8_t *packet, size_t len)
{
	uint16_t udp_len = (uint16_t)(VB_UDP_LEN + len + VB_ICRC_LEN);
	uint8_t *ip = flow->masked + MASKED_LRH_LEN;
	uint8_t *bth = udp_header(flow) + VB_UDP_LEN;

	if (flow->ipv4) {
		vb_put_be16(ip + 2, VB_IPV4_LEN + udp_len);
		vb_put_be16(ip + IPV4_ID_OFFSET, ip_id);
	} else {
		vb_put_be16(ip + 4, udp_len);
	}
	vb_put_be16(udp_header(flow) + 4, udp_len);
	memcpy(bth, packet, VB_BTH_LEN);
	bth[BTH_VARIANT_OFFSET] = 0xff;

	uint32_t crc = crc32_gzip_refl(0, flow->masked, (size_t)(bth + VB_BTH_LEN - flow->masked));

	return crc32_gzip_refl(crc, packet + VB_BTH_LEN, len - VB_BTH_LEN);
}

void vb_icrc_append(struct vb_roce_flow *flow, uint16_t ip_id, uint8_t *packet, size_t len)
{
	uint32_t crc = htole32(icrc(flow, ip_id, packet, len));

	memcpy(packet + len, &crc, sizeof(crc));
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & POLYNOMIAL_ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

/* x^(-8 * distance), which undoes the CRC's passage over that many bytes. */
static uint32_t rewinding_factor(struct vb_icrc_solver *solver, uint32_t distance)
{
	size_t slot =
		(distance / 4 ^ distance / 256) % (sizeof(solver->known) / sizeof(*solver->known));

	if (solver->known[slot].distance != distance) {
		uint32_t factor = POLYNOMIAL_ONE;
		uint32_t square = POLYNOMIAL_INVERSE_OF_X;

		for (uint32_t bits = 8 * distance; bits; bits >>= 1) {
			if (bits & 1)
				factor = multiply(factor, square);
			square = multiply(square, square);
		}
		solver->known[slot].distance = distance;
		solver->known[slot].factor = factor;
	}
	return solver->known[slot].factor;
}

int vb_icrc_check(struct vb_roce_flow *flow, struct vb_icrc_solver *solver, uint16_t likely_id,
		  const uint8_t *packet, size_t len)
{
	uint32_t received;

	if (len < VB_BTH_LEN)
		return -EBADMSG;
	memcpy(&received, packet + len, sizeof(received));

	uint32_t difference = le32toh(received) ^ icrc(flow, likely_id, packet, len);

	if (!difference)
		return likely_id;
	if (!flow->ipv4)
		return -EBADMSG;

	/* A CRC is linear: wound back to the ID's place, the difference is that of the two IDs. */
	uint32_t distance = (uint32_t)(VB_IPV4_LEN - IPV4_ID_OFFSET + VB_UDP_LEN + len);
	uint32_t error = multiply(difference, rewinding_factor(solver, distance));

	if (error > UINT16_MAX)
		return -EBADMSG;
	return likely_id ^ (int)((error & 0xff) << 8 | error >> 8);
}
