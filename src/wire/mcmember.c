#include "wire/mcmember.h"

#include "wire/bitfield.h"

#include <string.h>

#define FIELD(...) VB_BITFIELD(struct vb_mcmember, __VA_ARGS__)

static const struct vb_bitfield layout[] = {
	FIELD(mgid, 0, 0, 128),
	FIELD(port_gid, 16, 0, 128),
	FIELD(qkey, 32, 0, 32),
	FIELD(mlid, 36, 0, 16),
	FIELD(mtu_selector, 38, 0, 2),
	FIELD(mtu, 38, 2, 6),
	FIELD(traffic_class, 39, 0, 8),
	FIELD(pkey, 40, 0, 16),
	FIELD(rate_selector, 42, 0, 2),
	FIELD(rate, 42, 2, 6),
	FIELD(lifetime_selector, 43, 0, 2),
	FIELD(lifetime, 43, 2, 6),
	FIELD(sl, 44, 0, 4),
	FIELD(flow_label, 44, 4, 20),
	FIELD(hop_limit, 47, 0, 8),
	FIELD(scope, 48, 0, 4),
	FIELD(join_state, 48, 4, 4),
	FIELD(proxy_join, 49, 0, 1),
	{ 0 },
};

void vb_mcmember_decode(struct vb_mcmember *member, const uint8_t bytes[VB_MCMEMBER_LEN])
{
	vb_bitfields_decode(layout, member, bytes);
}

void vb_mcmember_encode(const struct vb_mcmember *member, uint8_t bytes[VB_MCMEMBER_LEN])
{
	memset(bytes, 0, VB_MCMEMBER_LEN);
	vb_bitfields_encode(layout, member, bytes);
}
