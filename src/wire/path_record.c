#include "wire/path_record.h"

#include "wire/bitfield.h"

#include <string.h>

#define FIELD(...) VB_BITFIELD(struct vb_path_record, __VA_ARGS__)

static const struct vb_bitfield layout[] = {
	FIELD(service_id, 0, 0, 64),
	FIELD(dgid, 8, 0, 128),
	FIELD(sgid, 24, 0, 128),
	FIELD(dlid, 40, 0, 16),
	FIELD(slid, 42, 0, 16),
	FIELD(raw_traffic, 44, 0, 1),
	FIELD(flow_label, 44, 4, 20),
	FIELD(hop_limit, 47, 0, 8),
	FIELD(traffic_class, 48, 0, 8),
	FIELD(reversible, 49, 0, 1),
	FIELD(path_count, 49, 1, 7),
	FIELD(pkey, 50, 0, 16),
	FIELD(qos_class, 52, 0, 12),
	FIELD(sl, 53, 4, 4),
	FIELD(mtu_selector, 54, 0, 2),
	FIELD(mtu, 54, 2, 6),
	FIELD(rate_selector, 55, 0, 2),
	FIELD(rate, 55, 2, 6),
	FIELD(lifetime_selector, 56, 0, 2),
	FIELD(lifetime, 56, 2, 6),
	FIELD(preference, 57, 0, 8),
	{ 0 },
};

void vb_path_record_decode(struct vb_path_record *path, const uint8_t bytes[VB_PATH_RECORD_LEN])
{
	vb_bitfields_decode(layout, path, bytes);
}

void vb_path_record_encode(const struct vb_path_record *path, uint8_t bytes[VB_PATH_RECORD_LEN])
{
	memset(bytes, 0, VB_PATH_RECORD_LEN);
	vb_bitfields_encode(layout, path, bytes);
}
