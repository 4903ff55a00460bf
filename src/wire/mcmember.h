/* The subnet administrator's MCMemberRecord: one port's membership of a multicast group. */
#ifndef VB_WIRE_MCMEMBER_H
#define VB_WIRE_MCMEMBER_H

#include <stdbool.h>
#include <stdint.h>

#define VB_SA_MCMEMBER_RECORD 0x0038
#define VB_MCMEMBER_LEN 56 /* 52 bytes, padded as in a table */

enum vb_mcmember_component {
	VB_MCMEMBER_MGID = 1 << 0,
	VB_MCMEMBER_PORT_GID = 1 << 1,
	VB_MCMEMBER_QKEY = 1 << 2,
	VB_MCMEMBER_MLID = 1 << 3,
	VB_MCMEMBER_MTU_SELECTOR = 1 << 4,
	VB_MCMEMBER_MTU = 1 << 5,
	VB_MCMEMBER_TRAFFIC_CLASS = 1 << 6,
	VB_MCMEMBER_PKEY = 1 << 7,
	VB_MCMEMBER_RATE_SELECTOR = 1 << 8,
	VB_MCMEMBER_RATE = 1 << 9,
	VB_MCMEMBER_LIFETIME_SELECTOR = 1 << 10,
	VB_MCMEMBER_LIFETIME = 1 << 11,
	VB_MCMEMBER_SL = 1 << 12,
	VB_MCMEMBER_FLOW_LABEL = 1 << 13,
	VB_MCMEMBER_HOP_LIMIT = 1 << 14,
	VB_MCMEMBER_SCOPE = 1 << 15,
	VB_MCMEMBER_JOIN_STATE = 1 << 16,
	VB_MCMEMBER_PROXY_JOIN = 1 << 17,
};

enum vb_join_state {
	VB_JOIN_FULL = 1,
	VB_JOIN_NON_MEMBER = 2,
	VB_JOIN_SEND_ONLY = 4,
	VB_JOIN_SEND_ONLY_FULL = 8,
};

/* Selectors, MTU, rate and lifetime are coded as in a path record. */
struct vb_mcmember {
	uint8_t mgid[16];
	uint8_t port_gid[16];
	uint32_t qkey;
	uint16_t mlid;
	uint8_t mtu_selector;
	uint8_t mtu;
	uint8_t traffic_class;
	uint16_t pkey;
	uint8_t rate_selector;
	uint8_t rate;
	uint8_t lifetime_selector;
	uint8_t lifetime;
	uint8_t sl;
	uint32_t flow_label;
	uint8_t hop_limit;
	uint8_t scope;
	uint8_t join_state;
	bool proxy_join;
};

void vb_mcmember_decode(struct vb_mcmember *member, const uint8_t bytes[VB_MCMEMBER_LEN]);
void vb_mcmember_encode(const struct vb_mcmember *member, uint8_t bytes[VB_MCMEMBER_LEN]);

#endif
