#include "wire/ib_path.h"

#include "base/bytes.h"
#include "wire/roce.h"

enum {
	FLOW_LABEL_MASK = 0xfffff,
	NEXT_HEADER_BTH = 0x1b,
};

void vb_ib_path_encode(uint8_t *p, const struct vb_ib_path *path)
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

void vb_ib_path_decode(struct vb_ib_path *path, const uint8_t *p)
{
	memcpy(path->sgid, p, VB_GID_LEN);
	memcpy(path->dgid, p + 16, VB_GID_LEN);
	path->flow_label = vb_be32(p + 32) & FLOW_LABEL_MASK;
	path->slid = vb_be16(p + 36);
	path->dlid = vb_be16(p + 38);
	path->sl = p[40] & 0x0f;
	path->traffic_class = p[41];
	path->hop_limit = p[42];
	path->global = p[43] != 0;
}

void vb_grh_encode(uint8_t *p, const struct vb_ib_path *path, size_t len, bool roce)
{
	size_t udp_len = VB_UDP_LEN + len + VB_ICRC_LEN;

	if (!roce) {
		vb_ipv6_encode(p, path, len + VB_ICRC_LEN, NEXT_HEADER_BTH);
	} else if (vb_gid_is_ipv4(path->dgid)) {
		memset(p, 0, VB_GRH_LEN - VB_IPV4_LEN);
		vb_ipv4_encode(p + VB_GRH_LEN - VB_IPV4_LEN, path, udp_len);
	} else {
		vb_ipv6_encode(p, path, udp_len, VB_PROTOCOL_UDP);
	}
}
