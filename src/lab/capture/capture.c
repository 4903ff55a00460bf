#include "lab/capture/capture.h"

#include <time.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/device_config.h"
#include "base/random.h"
#include "base/timer.h"
#include "lab/lab.h"
#include "memory/nofault.h"
#include "wire/mad.h"
#include "wire/pcap.h"
#include "wire/roce.h"
#include "wire/transport.h"

enum {
	HEADROOM = 128,
	MAX_PAYLOAD = 65488, /* what an IPv4 packet holds beside a TCP header, in whole words */
	TAILROOM = VB_ICRC_LEN + VB_VCRC_LEN,
	HOP_LIMIT = 64,
	ROCE_SOURCE_PORT = 49152,
	GRH_NEXT_IS_BTH = 0x1b,
	MANAGEMENT_LANE = 15,
	LRH_MOST_WORDS = 0x7ff,
	DEST_QPN_AT = 5,
	MAD_AT = VB_BTH_LEN + VB_DETH_LEN,
};

static struct framing {
	uint8_t *payload; /* with room round it for headers and checksums */
	bool in_erf;	  /* whose records hold Ethernet as well as InfiniBand */
} framing;

uint32_t vb_capture_link_type(void)
{
	return vb_setting_has_device(VB_DEVICE_IB) ? VB_LINK_TYPE_ERF : VB_LINK_TYPE_ETHERNET;
}

static int explain(int err, const char *path, struct vb_text *complaint)
{
	if (err == -EPROTO)
		vb_text_add(complaint,
			    "cannot add to %s: it is not a capture of this kind of device", path);
	else if (err)
		vb_text_add(complaint, "cannot write the capture %s: %s", path, strerror(-err));
	return err;
}

bool vb_capture_create(const char *path, struct vb_text *complaint)
{
	return !explain(vb_capture_file_create(path, vb_capture_link_type()), path, complaint);
}

int vb_capture_start(const char *path, struct vb_text *complaint)
{
	const struct vb_run *run = vb_lab_process.run;
	/* A process may have other devices than its launcher, and ERF holds every kind. */
	uint32_t link_type = run && *run->capture && run->capture_link_type == VB_LINK_TYPE_ERF
				     ? VB_LINK_TYPE_ERF
				     : vb_capture_link_type();
	uint8_t *buffer = vb_alloc(HEADROOM + MAX_PAYLOAD + TAILROOM);
	int err = buffer ? vb_capture_file_open(path, link_type) : -ENOMEM;

	if (err) {
		vb_free(buffer);
		return explain(err, path, complaint);
	}
	framing.payload = buffer + HEADROOM;
	framing.in_erf = link_type == VB_LINK_TYPE_ERF;
	return 0;
}

static uint64_t mix(uint64_t state, const void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		state = (state ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
	return vb_random_step(&state);
}

/* Two flows that share a slot can only make a packet appear twice. */
static bool is_ours_to_record(uint64_t flow, bool sent)
{
	_Atomic uint64_t *slot =
		vb_lab_process.run ? &vb_lab_process.run->flows[flow % VB_RUN_FLOWS] : NULL;

	if (slot && sent)
		atomic_store(slot, flow);
	return sent || (slot && atomic_load(slot) != flow);
}

static uint32_t add_words(uint32_t sum, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		sum += (uint32_t)bytes[i] << (i % 2 ? 0 : 8);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

static void append_erf(uint8_t type, uint8_t *packet, const uint8_t *end)
{
	size_t header_len = VB_ERF_LEN + (type == VB_ERF_ETHERNET ? VB_ERF_ETHERNET_PAD : 0);
	uint8_t *erf = memset(packet - header_len, 0, header_len);
	struct timespec now;
	uint64_t stamp;

	clock_gettime(CLOCK_REALTIME, &now);
	stamp = htole64((uint64_t)now.tv_sec << 32 | ((uint64_t)now.tv_nsec << 32) / VB_SECOND);
	memcpy(erf, &stamp, sizeof(stamp));
	erf[8] = type;
	erf[9] = VB_ERF_VARYING_LENGTH;
	vb_put_be16(erf + 10, (uint16_t)(end - erf));
	vb_put_be16(erf + 14, (uint16_t)(end - packet));
	vb_capture_file_append(erf, end);
}

/* Puts IP and Ethernet before a UDP or TCP packet, and fills in its checksum. */
static void append_ip(const struct vb_ib_path *path, uint8_t protocol, uint8_t *packet, size_t len)
{
	bool ipv4 = vb_gid_is_ipv4(path->dgid);
	size_t address_len = ipv4 ? 4 : VB_GID_LEN;
	uint8_t *ip = packet - (ipv4 ? VB_IPV4_LEN : VB_IPV6_LEN);
	uint8_t *frame = ip - VB_ETHERNET_LEN;
	uint32_t sum;

	if (ipv4) {
		vb_ipv4_encode(ip, path, len);
		ip[9] = protocol;
		vb_put_be16(ip + 10, 0);
		vb_put_be16(ip + 10, (uint16_t)~add_words(0, ip, VB_IPV4_LEN));
	} else {
		vb_ipv6_encode(ip, path, len, protocol);
	}
	/* Either header ends with the two addresses. */
	sum = add_words(protocol + len, packet - 2 * address_len, 2 * address_len + len);
	vb_put_be16(packet + (protocol == IPPROTO_UDP ? 6 : 16), sum == 0xffff ? sum : ~sum);
	vb_put_be16(frame, 0x0200);
	memcpy(frame + 2, path->dgid + 12, 4);
	vb_put_be16(frame + 6, 0x0200);
	memcpy(frame + 8, path->sgid + 12, 4);
	vb_put_be16(frame + 12, ipv4 ? VB_ETHERTYPE_IPV4 : VB_ETHERTYPE_IPV6);
	if (framing.in_erf)
		append_erf(VB_ERF_ETHERNET, frame, packet + len);
	else
		vb_capture_file_append(frame, packet + len);
}

static void append_roce(struct vb_ib_path path, size_t len)
{
	uint8_t *udp = framing.payload - VB_UDP_LEN;
	struct vb_roce_flow flow;

	path.hop_limit = path.hop_limit ? path.hop_limit : HOP_LIMIT;
	vb_roce_flow_init(&flow, &path, ROCE_SOURCE_PORT, VB_ROCE_UDP_PORT);
	vb_icrc_append(&flow, 0, framing.payload, len);
	len += VB_UDP_LEN + VB_ICRC_LEN;
	vb_put_be16(udp, ROCE_SOURCE_PORT);
	vb_put_be16(udp + 2, VB_ROCE_UDP_PORT);
	vb_put_be16(udp + 4, (uint16_t)len);
	vb_put_be16(udp + 6, 0);
	append_ip(&path, IPPROTO_UDP, udp, len);
}

static void append_native(const struct vb_ib_path *path, size_t len)
{
	uint8_t *lrh = framing.payload - (path->global ? VB_GRH_LEN : 0) - VB_LRH_LEN;
	size_t words = ((size_t)(framing.payload - lrh) + len + VB_ICRC_LEN) / 4;

	if (path->global)
		vb_ipv6_encode(lrh + VB_LRH_LEN, path, len + VB_ICRC_LEN, GRH_NEXT_IS_BTH);
	lrh[0] = vb_be24(framing.payload + DEST_QPN_AT) == VB_QPN_SMI ? MANAGEMENT_LANE << 4 : 0;
	lrh[1] = path->sl << 4 | (path->global ? VB_LRH_NEXT_IS_GRH : VB_LRH_NEXT_IS_BTH);
	vb_put_be16(lrh + 2, path->dlid);
	vb_put_be16(lrh + 4, VB_MIN(words, LRH_MOST_WORDS));
	vb_put_be16(lrh + 6, path->slid);
	memset(framing.payload + len, 0, TAILROOM);
	append_erf(VB_ERF_INFINIBAND, lrh, framing.payload + len + TAILROOM);
}

/* What both ends know of a packet. The hub answers for many, so each MAD is a flow of its own. */
static uint64_t flow_of(const struct vb_ib_path *path, bool infiniband, const uint8_t *data,
			size_t len)
{
	uint64_t flow = mix(1, data + DEST_QPN_AT, 3);

	if (vb_be24(data + DEST_QPN_AT) <= VB_QPN_GSI && len >= MAD_AT + VB_MAD_LEN) {
		struct vb_mad_header header;

		vb_mad_header_decode(&header, data + MAD_AT);
		return mix(header.tid + header.method, &header.attribute, sizeof(header.attribute));
	}
	if (vb_ib_opcodes[data[0]].traits & VB_HAS_DETH && len >= MAD_AT)
		flow = mix(flow, data + VB_BTH_LEN, VB_DETH_LEN);
	return infiniband ? flow : mix(flow, path->sgid, VB_GID_LEN);
}

void vb_capture_packet(const struct vb_ib_path *path, bool infiniband, const uint8_t *data,
		       size_t len, size_t private_len, bool sent)
{
	if (!vb_capture_is_on() || len < VB_BTH_LEN || len > MAX_PAYLOAD)
		return;

	size_t headers_len = private_len ? vb_ib_opcodes[data[0]].headers_len : 0;

	if (headers_len + private_len > len ||
	    !is_ours_to_record(flow_of(path, infiniband, data, len), sent))
		return;
	len -= private_len;
	memcpy(framing.payload, data, headers_len);
	memcpy(framing.payload + headers_len, data + headers_len + private_len, len - headers_len);
	if (infiniband)
		append_native(path, len);
	else
		append_roce(*path, len);
}

static uint64_t stream_flow(const struct vb_stream_capture *stream, bool sent)
{
	const union vb_address *from = sent ? &stream->local : &stream->remote;
	const union vb_address *to = sent ? &stream->remote : &stream->local;
	uint8_t gid[VB_GID_LEN];

	vb_address_to_gid(from, gid);
	return mix((uint64_t)vb_address_port(from) << 16 | vb_address_port(to), gid, sizeof(gid));
}

/* Its `len` bytes are in framing.payload. */
static void append_segment(struct vb_stream_capture *stream, uint8_t flags, size_t len, bool sent)
{
	const union vb_address *from = sent ? &stream->local : &stream->remote;
	const union vb_address *to = sent ? &stream->remote : &stream->local;
	struct vb_ib_path path = { .hop_limit = HOP_LIMIT };
	uint8_t *tcp = memset(framing.payload - VB_TCP_LEN, 0, VB_TCP_LEN);

	vb_address_to_gid(from, path.sgid);
	vb_address_to_gid(to, path.dgid);
	vb_put_be16(tcp, vb_address_port(from));
	vb_put_be16(tcp + 2, vb_address_port(to));
	vb_put_be32(tcp + 4, sent ? stream->sent : stream->received);
	vb_put_be32(tcp + 8, sent ? stream->received : stream->sent);
	tcp[12] = VB_TCP_LEN / 4 << 4;
	tcp[13] = flags;
	vb_put_be16(tcp + 14, UINT16_MAX);
	append_ip(&path, IPPROTO_TCP, tcp, VB_TCP_LEN + len);
}

/* The side that speaks first is the one that connected. */
static void open_stream(struct vb_stream_capture *stream, bool initiator, bool recording)
{
	for (int step = 0; step < 2; step++) {
		bool sent = initiator == (step == 0);

		if (recording)
			append_segment(stream, VB_TCP_SYN | (step ? VB_TCP_ACK : 0), 0, sent);
		*(sent ? &stream->sent : &stream->received) = 1;
	}
	stream->open = true;
}

/* The bytes may be the program's, and gone. */
static void gather(const struct iovec *iov, size_t skip, size_t len)
{
	for (uint8_t *to = framing.payload; len; iov++) {
		size_t start = VB_MIN(skip, iov->iov_len);
		size_t part = VB_MIN(len, iov->iov_len - start);

		if (!vb_copy(to, (const uint8_t *)iov->iov_base + start, part))
			memset(to, 0, part);
		skip -= start;
		to += part;
		len -= part;
	}
}

void vb_capture_bytes(struct vb_stream_capture *stream, const struct iovec *iov, size_t skip,
		      size_t len, bool sent)
{
	bool recording = vb_capture_is_on() && is_ours_to_record(stream_flow(stream, sent), sent);

	if (!stream->open)
		open_stream(stream, sent, recording);
	for (size_t part; len; skip += part, len -= part) {
		part = VB_MIN(len, MAX_PAYLOAD);
		if (recording) {
			gather(iov, skip, part);
			append_segment(stream, VB_TCP_ACK, part, sent);
		}
		*(sent ? &stream->sent : &stream->received) += part;
	}
}

void vb_capture_end(struct vb_stream_capture *stream, uint8_t flag, bool sent)
{
	if (!vb_capture_is_on() || !stream->open || stream->was_reset)
		return;
	if (is_ours_to_record(stream_flow(stream, sent), sent))
		append_segment(stream, flag | VB_TCP_ACK, 0, sent);
	*(sent ? &stream->sent : &stream->received) += flag == VB_TCP_FIN;
	stream->was_reset = flag == VB_TCP_RST;
}

static bool record(const struct vb_observed_packet *packet, bool sent)
{
	bool infiniband = vb_device_is_infiniband(packet->device);

	vb_capture_packet(&packet->path, infiniband, packet->data, packet->len, packet->private_len,
			  sent);
	return true;
}

static bool packet_leaves(struct vb_observed_packet *packet)
{
	return record(packet, true);
}

static bool packet_arrives(struct vb_observed_packet *packet)
{
	return record(packet, false);
}

const struct vb_observer vb_capture_observer = {
	.packet_leaves = packet_leaves,
	.packet_arrives = packet_arrives,
	.stream_bytes = vb_capture_bytes,
	.stream_ended = vb_capture_end,
};
