/* The subnet administrator's PathRecord. */
#ifndef VB_WIRE_PATH_RECORD_H
#define VB_WIRE_PATH_RECORD_H

#include <stdbool.h>
#include <stdint.h>

#define VB_SA_PATH_RECORD 0x0035
#define VB_PATH_RECORD_LEN 64

enum vb_path_component {
	VB_PATH_SERVICE_ID = 3 << 0,
	VB_PATH_DGID = 1 << 2,
	VB_PATH_SGID = 1 << 3,
	VB_PATH_DLID = 1 << 4,
	VB_PATH_SLID = 1 << 5,
	VB_PATH_RAW_TRAFFIC = 1 << 6,
	VB_PATH_FLOW_LABEL = 1 << 8,
	VB_PATH_HOP_LIMIT = 1 << 9,
	VB_PATH_TRAFFIC_CLASS = 1 << 10,
	VB_PATH_REVERSIBLE = 1 << 11,
	VB_PATH_COUNT = 1 << 12,
	VB_PATH_PKEY = 1 << 13,
	VB_PATH_QOS_CLASS = 1 << 14,
	VB_PATH_SL = 1 << 15,
	VB_PATH_MTU_SELECTOR = 1 << 16,
	VB_PATH_MTU = 1 << 17,
	VB_PATH_RATE_SELECTOR = 1 << 18,
	VB_PATH_RATE = 1 << 19,
	VB_PATH_LIFETIME_SELECTOR = 1 << 20,
	VB_PATH_LIFETIME = 1 << 21,
	VB_PATH_PREFERENCE = 1 << 22,
};

enum vb_sa_selector {
	VB_SA_GREATER,
	VB_SA_LESS,
	VB_SA_EXACTLY,
	VB_SA_BEST
};

struct vb_path_record {
	uint64_t service_id;
	uint8_t dgid[16];
	uint8_t sgid[16];
	uint16_t dlid;
	uint16_t slid;
	bool raw_traffic;
	uint32_t flow_label;
	uint8_t hop_limit;
	uint8_t traffic_class;
	bool reversible;
	uint8_t path_count;
	uint16_t pkey;
	uint16_t qos_class;
	uint8_t sl;
	uint8_t mtu_selector;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t rate_selector;
	uint8_t rate; /* enum ibv_rate */
	uint8_t lifetime_selector;
	uint8_t lifetime; /* 4.096 us << lifetime */
	uint8_t preference;
};

void vb_path_record_decode(struct vb_path_record *path, const uint8_t bytes[VB_PATH_RECORD_LEN]);
void vb_path_record_encode(const struct vb_path_record *path, uint8_t bytes[VB_PATH_RECORD_LEN]);

#endif
