/* Where an InfiniBand packet comes from and goes to: what its routing headers say. */
#ifndef VB_WIRE_IB_PATH_H
#define VB_WIRE_IB_PATH_H

#include "base/address.h"
#include "base/bytes.h"

#include <string.h>

enum {
	VB_GRH_LEN = 40,
	VB_IB_PATH_LEN = 44,
	VB_FLOW_LABEL_MASK = 0xfffff,
};

/* Seen from the packet: in a received one, the source is the peer. IPv4 GIDs are ::ffff:a.b.c.d. */
struct vb_ib_path {
	uint8_t sgid[VB_GID_LEN];
	uint8_t dgid[VB_GID_LEN];
	uint32_t flow_label;
	uint16_t slid;
	uint16_t dlid;
	uint8_t sl;
	uint8_t traffic_class;
	uint8_t hop_limit;
	bool global; /* the GIDs are meaningful; always so on RoCE */
};

/* Our own VB_IB_PATH_LEN-byte form, for links that have no network header to carry a path. */
static inline void vb_ib_path_encode(uint8_t *p, const struct vb_ib_path *path)
{
	memcpy(p, path->sgid, VB_GID_LEN);
	memcpy(p + 16, path->dgid, VB_GID_LEN);
	vb_put_be32(p + 32, path->flow_label);
	vb_put_be16(p + 36, path->slid);
	vb_put_be16(p + 38, path->dlid);
	p[40] = path->sl;
	p[41] = path->traffic_class;
	p[42] = path->hop_limit;
	p[43] = path->global;
}

static inline void vb_ib_path_decode(struct vb_ib_path *path, const uint8_t *p)
{
	memcpy(path->sgid, p, VB_GID_LEN);
	memcpy(path->dgid, p + 16, VB_GID_LEN);
	path->flow_label = vb_be32(p + 32) & VB_FLOW_LABEL_MASK;
	path->slid = vb_be16(p + 36);
	path->dlid = vb_be16(p + 38);
	path->sl = p[40] & 0x0f;
	path->traffic_class = p[41];
	path->hop_limit = p[42];
	path->global = p[43] != 0;
}

/*
 * The VB_GRH_LEN bytes that precede a datagram in its receive buffer, for a packet of `len` bytes
 * from BTH to padding. RoCE shows its IP header there, an IPv4 one in the last 20 bytes.
 */
void vb_grh_encode(uint8_t *p, const struct vb_ib_path *path, size_t len, bool roce);

static inline bool vb_gid_is_ipv4(const uint8_t gid[VB_GID_LEN])
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return memcmp(gid, prefix, sizeof(prefix)) == 0;
}

#endif
