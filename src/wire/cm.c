#include "wire/cm.h"

#include "wire/bitfield.h"

#include <errno.h>
#include <string.h>

/* Offsets count from the end of the common header, as the specification's tables do. */
#define FIELD(...) VB_BITFIELD(struct vb_cm_message, __VA_ARGS__)
#define BOTH_IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

/* Alternate paths are neither offered nor taken up: the REP refuses failover. */
static const struct vb_bitfield req_layout[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(vendor_id, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(ca_guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qpn, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_response_time, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(starting_psn, 44, 0, 24),
	FIELD(local_response_time, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(path.local_lid, 52, 0, 16),
	FIELD(path.remote_lid, 54, 0, 16),
	FIELD(path.local_gid, 56, 0, 128),
	FIELD(path.remote_gid, 72, 0, 128),
	FIELD(path.flow_label, 88, 0, 20),
	FIELD(path.rate, 91, 2, 6),
	FIELD(path.traffic_class, 92, 0, 8),
	FIELD(path.hop_limit, 93, 0, 8),
	FIELD(path.sl, 94, 0, 4),
	FIELD(path.subnet_local, 94, 4, 1),
	FIELD(path.ack_timeout, 95, 0, 5),
	{ 0 },
};

static const struct vb_bitfield mra_layout[] = {
	BOTH_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(service_time, 9, 0, 5),
	{ 0 },
};

static const struct vb_bitfield rej_layout[] = {
	BOTH_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(info_len, 9, 0, 7),
	FIELD(reason, 10, 0, 16),
	FIELD(info, 12, 0, VB_CM_REJECT_INFO_LEN * 8),
	{ 0 },
};

static const struct vb_bitfield rep_layout[] = {
	BOTH_IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qpn, 12, 0, 24),
	FIELD(xrc_qpn, 16, 0, 24),
	FIELD(starting_psn, 20, 0, 24),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(ack_delay, 26, 0, 5),
	FIELD(failover_refused, 26, 5, 2),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(ca_guid, 28, 0, 64),
	{ 0 },
};

/* A REP's vendor ID is spread over three bytes that used to be reserved. */
static const uint8_t rep_vendor_bytes[] = { 15, 19, 23 };

static const struct vb_bitfield ids_layout[] = { BOTH_IDS, { 0 } };

static const struct vb_bitfield dreq_layout[] = { BOTH_IDS, FIELD(qpn, 8, 0, 24), { 0 } };

static const struct vb_bitfield sidr_req_layout[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
	{ 0 },
};

static const struct vb_bitfield sidr_rep_layout[] = {
	FIELD(remote_id, 0, 0, 32),   FIELD(reason, 4, 0, 8), FIELD(qpn, 8, 0, 24),
	FIELD(service_id, 12, 0, 64), FIELD(qkey, 20, 0, 32), { 0 },
};

/* Private data is the last field of every message. */
static const struct format {
	const struct vb_bitfield *layout;
	size_t private_len;
} formats[] = {
	[VB_CM_REQ] = { req_layout, 92 },
	[VB_CM_MRA] = { mra_layout, 222 },
	[VB_CM_REJ] = { rej_layout, 148 },
	[VB_CM_REP] = { rep_layout, 196 },
	[VB_CM_RTU] = { ids_layout, 224 },
	[VB_CM_DREQ] = { dreq_layout, 220 },
	[VB_CM_DREP] = { ids_layout, 224 },
	[VB_CM_SIDR_REQ] = { sidr_req_layout, 216 },
	[VB_CM_SIDR_REP] = { sidr_rep_layout, 136 },
};

size_t vb_cm_private_len(enum vb_cm_kind kind)
{
	return formats[kind].private_len;
}

int vb_cm_decode(struct vb_cm_message *message, const uint8_t mad[VB_MAD_LEN])
{
	const uint8_t *body = mad + VB_MAD_HEADER_LEN;
	const struct format *format;
	struct vb_mad_header header;

	vb_mad_header_decode(&header, mad);
	if (header.base_version != VB_MAD_BASE_VERSION || header.mgmt_class != VB_MAD_CLASS_CM ||
	    header.class_version != VB_CM_CLASS_VERSION || header.method != VB_MAD_SEND)
		return -EPROTONOSUPPORT;
	if (header.attribute < VB_CM_REQ || header.attribute > VB_CM_SIDR_REP)
		return -ENOMSG;
	format = &formats[header.attribute];
	*message = (struct vb_cm_message){ .tid = header.tid,
					   .kind = header.attribute,
					   .ece_options = header.modifier };
	vb_bitfields_decode(format->layout, message, body);
	memcpy(message->private_data, mad + VB_MAD_LEN - format->private_len, format->private_len);
	if (message->kind == VB_CM_REP)
		for (size_t i = 0; i < sizeof(rep_vendor_bytes); i++)
			message->vendor_id = message->vendor_id << 8 | body[rep_vendor_bytes[i]];
	return 0;
}

void vb_cm_encode(const struct vb_cm_message *message, uint8_t mad[VB_MAD_LEN])
{
	const struct format *format = &formats[message->kind];
	uint8_t *body = mad + VB_MAD_HEADER_LEN;
	const struct vb_mad_header header = {
		.base_version = VB_MAD_BASE_VERSION,
		.mgmt_class = VB_MAD_CLASS_CM,
		.class_version = VB_CM_CLASS_VERSION,
		.method = VB_MAD_SEND,
		.tid = message->tid,
		.attribute = message->kind,
		.modifier = message->ece_options,
	};

	memset(mad, 0, VB_MAD_LEN);
	vb_mad_header_encode(&header, mad);
	vb_bitfields_encode(format->layout, message, body);
	memcpy(mad + VB_MAD_LEN - format->private_len, message->private_data, format->private_len);
	if (message->kind == VB_CM_REP)
		for (size_t i = 0; i < sizeof(rep_vendor_bytes); i++)
			body[rep_vendor_bytes[i]] = (uint8_t)(message->vendor_id >> (16 - 8 * i));
}

bool vb_cm_answer_stray(struct vb_cm_message *answer, const struct vb_cm_message *stray)
{
	*answer = (struct vb_cm_message){ .tid = stray->tid,
					  .local_id = stray->remote_id,
					  .remote_id = stray->local_id };
	switch (stray->kind) {
	case VB_CM_REQ:
		answer->kind = VB_CM_REJ;
		answer->subject = VB_CM_ABOUT_REQ;
		answer->reason = VB_CM_REJ_INVALID_SERVICE_ID;
		return true;
	case VB_CM_REP:
		answer->kind = VB_CM_REJ;
		answer->subject = VB_CM_ABOUT_REP;
		answer->reason = VB_CM_REJ_INVALID_COMM_ID;
		return true;
	case VB_CM_DREQ:
		answer->kind = VB_CM_DREP;
		return true;
	case VB_CM_SIDR_REQ:
		answer->kind = VB_CM_SIDR_REP;
		answer->reason = VB_SIDR_UNSUPPORTED;
		answer->service_id = stray->service_id;
		return true;
	default:
		return false;
	}
}

enum {
	IP_VERSION_AT = 1,
	IP_PORT_AT = 2,
	IP_SOURCE_AT = 4,
	IP_DESTINATION_AT = 20
};

static const uint8_t mapped_prefix[12] = { [10] = 0xff, [11] = 0xff };

int vb_cm_ip_header_decode(struct vb_cm_ip_header *header, const uint8_t *private_data)
{
	unsigned int ip_version = private_data[IP_VERSION_AT] >> 4;

	if (private_data[0] != 0 || (ip_version != 4 && ip_version != 6))
		return -EPROTONOSUPPORT;
	header->source_port =
		(uint16_t)(private_data[IP_PORT_AT] << 8 | private_data[IP_PORT_AT + 1]);
	memcpy(header->source, private_data + IP_SOURCE_AT, sizeof(header->source));
	memcpy(header->destination, private_data + IP_DESTINATION_AT, sizeof(header->destination));
	if (ip_version == 4) {
		memcpy(header->source, mapped_prefix, sizeof(mapped_prefix));
		memcpy(header->destination, mapped_prefix, sizeof(mapped_prefix));
	}
	return 0;
}

void vb_cm_ip_header_encode(const struct vb_cm_ip_header *header, uint8_t *private_data)
{
	bool ipv4 = !memcmp(header->destination, mapped_prefix, sizeof(mapped_prefix));

	private_data[0] = 0;
	private_data[IP_VERSION_AT] = (ipv4 ? 4 : 6) << 4;
	private_data[IP_PORT_AT] = (uint8_t)(header->source_port >> 8);
	private_data[IP_PORT_AT + 1] = (uint8_t)header->source_port;
	memcpy(private_data + IP_SOURCE_AT, header->source, sizeof(header->source));
	memcpy(private_data + IP_DESTINATION_AT, header->destination, sizeof(header->destination));
	if (ipv4) {
		memset(private_data + IP_SOURCE_AT, 0, sizeof(mapped_prefix));
		memset(private_data + IP_DESTINATION_AT, 0, sizeof(mapped_prefix));
	}
}
