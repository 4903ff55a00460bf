#include "wire/ib_path.h"

#include "wire/roce.h"

enum {
	NEXT_HEADER_BTH = 0x1b,
};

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
