#include "wire/mad.h"

#include "wire/bitfield.h"

#include <string.h>

#define COMMON(...) VB_BITFIELD(struct vb_mad_header, __VA_ARGS__)
#define RMPP(...) VB_BITFIELD(struct vb_rmpp_header, __VA_ARGS__)
#define SA(...) VB_BITFIELD(struct vb_sa_header, __VA_ARGS__)

static const struct vb_bitfield common_layout[] = {
	COMMON(base_version, 0, 0, 8),
	COMMON(mgmt_class, 1, 0, 8),
	COMMON(class_version, 2, 0, 8),
	COMMON(method, 3, 0, 8),
	COMMON(status, 4, 0, 16),
	COMMON(class_specific, 6, 0, 16),
	COMMON(tid, VB_MAD_TID_OFFSET, 0, 64),
	COMMON(attribute, 16, 0, 16),
	COMMON(modifier, 20, 0, 32),
	{ 0 },
};

static const struct vb_bitfield rmpp_layout[] = {
	RMPP(version, 24, 0, 8),       RMPP(type, 25, 0, 8),
	RMPP(response_time, 26, 0, 5), RMPP(flags, 26, 5, 3),
	RMPP(status, 27, 0, 8),	       RMPP(segment, 28, 0, 32),
	RMPP(payload_len, 32, 0, 32),  { 0 },
};

static const struct vb_bitfield sa_layout[] = {
	SA(sm_key, 36, 0, 64),
	SA(record_words, 44, 0, 16),
	SA(components, 48, 0, 64),
	{ 0 },
};

void vb_mad_header_decode(struct vb_mad_header *header, const uint8_t *mad)
{
	vb_bitfields_decode(common_layout, header, mad);
}

void vb_mad_header_encode(const struct vb_mad_header *header, uint8_t *mad)
{
	memset(mad, 0, VB_MAD_HEADER_LEN);
	vb_bitfields_encode(common_layout, header, mad);
}

void vb_rmpp_header_decode(struct vb_rmpp_header *header, const uint8_t *mad)
{
	vb_bitfields_decode(rmpp_layout, header, mad);
}

void vb_rmpp_header_encode(const struct vb_rmpp_header *header, uint8_t *mad)
{
	memset(mad + VB_MAD_HEADER_LEN, 0, VB_RMPP_HEADER_END - VB_MAD_HEADER_LEN);
	vb_bitfields_encode(rmpp_layout, header, mad);
}

void vb_sa_header_decode(struct vb_sa_header *header, const uint8_t *mad)
{
	vb_bitfields_decode(sa_layout, header, mad);
}

void vb_sa_header_encode(const struct vb_sa_header *header, uint8_t *mad)
{
	memset(mad + VB_RMPP_HEADER_END, 0, VB_SA_HEADER_END - VB_RMPP_HEADER_END);
	vb_bitfields_encode(sa_layout, header, mad);
}

uint32_t vb_mad_oui(const uint8_t *mad)
{
	const uint8_t *oui = mad + VB_RMPP_HEADER_END + 1;

	return (uint32_t)oui[0] << 16 | (uint32_t)oui[1] << 8 | oui[2];
}

bool vb_mad_class_has_oui(uint8_t mgmt_class)
{
	return mgmt_class >= VB_MAD_CLASS_OUI_FIRST && mgmt_class <= VB_MAD_CLASS_OUI_LAST;
}

size_t vb_mad_data_offset(uint8_t mgmt_class)
{
	switch (mgmt_class) {
	case VB_MAD_CLASS_SA:
		return VB_SA_HEADER_END;
	case VB_MAD_CLASS_DEVICE_MANAGEMENT:
	case VB_MAD_CLASS_DEVICE_ADMINISTRATION:
	case VB_MAD_CLASS_BOOT_INFORMATION:
		return VB_DEVICE_HEADER_END;
	default:
		return vb_mad_class_has_oui(mgmt_class) ? VB_VENDOR_HEADER_END : VB_MAD_HEADER_LEN;
	}
}

bool vb_mad_class_has_rmpp(uint8_t mgmt_class)
{
	return vb_mad_data_offset(mgmt_class) > VB_MAD_HEADER_LEN;
}

uint32_t vb_mad_class_qpn(uint8_t mgmt_class)
{
	if (mgmt_class == VB_MAD_CLASS_SM || mgmt_class == VB_MAD_CLASS_SM_DIRECTED)
		return VB_QPN_SMI;
	return VB_QPN_GSI;
}

bool vb_mad_is_response(const struct vb_mad_header *header)
{
	/* Baseboard management only has Send, and marks its responses in the modifier. */
	return (header->method & VB_MAD_RESPONSE) || header->method == VB_MAD_TRAP_REPRESS ||
	       (header->mgmt_class == VB_MAD_CLASS_BASEBOARD && (header->modifier & 1));
}

uint8_t vb_mad_response_method(uint8_t request_method)
{
	switch (request_method) {
	case VB_MAD_SET:
		return VB_MAD_GET_RESPONSE;
	case VB_MAD_TRAP:
		return VB_MAD_TRAP_REPRESS;
	default:
		return request_method | VB_MAD_RESPONSE;
	}
}

bool vb_mad_refusal(uint8_t refusal[VB_MAD_LEN], const uint8_t request[VB_MAD_LEN])
{
	struct vb_mad_header header;

	vb_mad_header_decode(&header, request);
	if (vb_mad_is_response(&header) ||
	    (header.method != VB_MAD_GET && header.method != VB_MAD_SET))
		return false;
	header.method = VB_MAD_GET_RESPONSE;
	header.status = VB_MAD_STATUS_BAD_ATTRIBUTE;
	if (header.mgmt_class == VB_MAD_CLASS_SM_DIRECTED)
		header.status |= VB_MAD_STATUS_RETURNING;
	memcpy(refusal, request, VB_MAD_LEN);
	vb_mad_header_encode(&header, refusal);
	/* The refusal is one datagram, also if the request was a segment of many. */
	if (vb_mad_class_has_rmpp(header.mgmt_class))
		vb_rmpp_header_encode(&(struct vb_rmpp_header){ 0 }, refusal);
	return true;
}
