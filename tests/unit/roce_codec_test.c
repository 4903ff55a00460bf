/* The transport headers and the ICRC, against packets that Linux rxe sent. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/bytes.h"
#include "support/pcap.h"
#include "wire/roce.h"
#include "wire/transport.h"

#define MAX_PACKETS 64

struct captured {
	struct vb_ib_headers headers;
	struct vb_roce_flow flow;
	struct vb_ib_path path;
	uint8_t ip[VB_IPV6_LEN];
	uint16_t ip_id;
	size_t len; /* without the ICRC */
	size_t payload_len;
	uint8_t bytes[1200];
};

static const char *const captures[] = {
	"rxe-rping-ipv4.pcap", "rxe-rping-ipv6.pcap", "rxe-multi-packet.pcap", "rxe-atomics.pcap",
	"rxe-immediate.pcap",  "rxe-rnr-nak.pcap",    "rxe-access-nak.pcap",   "rxe-ud-sidr.pcap",
};

static struct captured packets[MAX_PACKETS];

static void read_ip_header(struct captured *packet, const struct pcap_packet *raw)
{
	struct vb_ib_path *path = &packet->path;

	memcpy(packet->ip, raw->ip, VB_IPV6_LEN);
	if (raw->ip_version == 6) {
		memcpy(path->sgid, raw->ip + 8, VB_GID_LEN);
		memcpy(path->dgid, raw->ip + 24, VB_GID_LEN);
		path->hop_limit = raw->ip[7];
		path->traffic_class = (uint8_t)(vb_be16(raw->ip) >> 4);
		path->flow_label = vb_be32(raw->ip) & 0xfffff;
		return;
	}
	*path = (struct vb_ib_path){ .sgid = { [10] = 0xff, 0xff },
				     .dgid = { [10] = 0xff, 0xff },
				     .traffic_class = raw->ip[1],
				     .hop_limit = raw->ip[8] };
	memcpy(path->sgid + 12, raw->ip + 12, 4);
	memcpy(path->dgid + 12, raw->ip + 16, 4);
	packet->ip_id = vb_be16(raw->ip + 4);
}

static size_t load(const char *name)
{
	struct pcap_file file;
	struct pcap_packet raw;
	size_t count = 0;

	memset(packets, 0, sizeof(packets));
	assert_int_equal(pcap_load(&file, name), 0);
	while (pcap_next(&file, &raw) == 1) {
		if (raw.dest_port != 4791)
			continue;
		assert_in_range(count, 0, MAX_PACKETS - 1);

		struct captured *packet = &packets[count++];

		assert_in_range(raw.len, VB_BTH_LEN, sizeof(packet->bytes));
		memcpy(packet->bytes, raw.payload, raw.len);
		packet->len = raw.len - VB_ICRC_LEN;
		read_ip_header(packet, &raw);
		vb_roce_flow_init(&packet->flow, &packet->path, raw.source_port, raw.dest_port);

		int headers_len =
			vb_ib_headers_decode(&packet->headers, packet->bytes, packet->len);

		assert_true(headers_len >= VB_BTH_LEN);
		packet->payload_len = packet->len - (size_t)headers_len - packet->headers.pad;
	}
	pcap_unload(&file);
	assert_true(count >= 4);
	return count;
}

static struct captured *find(const char *name, uint8_t opcode)
{
	for (size_t i = 0, count = load(name); i < count; i++) {
		if (packets[i].headers.opcode == opcode && packets[i].headers.dest_qpn > 1)
			return &packets[i];
	}
	fail_msg("%s has no opcode %#x", name, opcode);
	return packets;
}

static void every_packet_encodes_to_the_same_bytes(void **state)
{
	for (size_t i = 0; i < VB_COUNT(captures); i++) {
		for (struct captured *p = packets, *end = p + load(captures[i]); p < end; p++) {
			uint8_t ours[sizeof(p->bytes)];

			memcpy(ours, p->bytes, p->len);
			vb_icrc_append(&p->flow, p->ip_id, ours, p->len);
			assert_memory_equal(ours, p->bytes, p->len + VB_ICRC_LEN);

			memset(ours, 0xee, sizeof(ours));
			vb_ib_headers_encode(ours, &p->headers);
			ours[1] &= ~0x40; /* rxe leaves the migration bit clear */
			assert_memory_equal(ours, p->bytes,
					    vb_ib_opcodes[p->headers.opcode].headers_len);
		}
	}
}

static void the_ip_id_is_recovered_from_the_icrc(void **state)
{
	struct vb_icrc_solver solver = { 0 };

	for (size_t i = 0; i < VB_COUNT(captures); i++) {
		for (struct captured *p = packets, *end = p + load(captures[i]); p < end; p++)
			assert_int_equal(vb_icrc_check(&p->flow, &solver, 0, p->bytes, p->len),
					 p->ip_id);
	}
}

static void any_flipped_bit_is_caught_but_for_the_congestion_byte(void **state)
{
	struct captured *p = find("rxe-multi-packet.pcap", VB_OP_WRITE_MIDDLE);
	struct vb_icrc_solver solver = { 0 };

	for (size_t bit = 0; bit < 8 * (p->len + VB_ICRC_LEN); bit++) {
		p->bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(vb_icrc_check(&p->flow, &solver, 7, p->bytes, p->len),
				 bit / 8 == 4 ? p->ip_id : -EBADMSG);
		p->bytes[bit / 8] ^= 1 << bit % 8;
	}
}

static void fields_mean_what_the_programs_did(void **state)
{
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_WRITE_FIRST)->headers.dma_len, 4099);
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_WRITE_LAST)->payload_len, 3);
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_READ_REQUEST)->headers.dma_len, 4099);
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_READ_FIRST)->payload_len, 1024);
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_READ_MIDDLE)->payload_len, 1024);
	assert_int_equal(find("rxe-multi-packet.pcap", VB_OP_SEND_LAST)->payload_len, 2501 - 2048);
	assert_int_equal(find("rxe-immediate.pcap", VB_OP_SEND_ONLY_IMM)->payload_len, 13);
	assert_int_equal(find("rxe-immediate.pcap", VB_OP_WRITE_ONLY_IMM)->headers.immediate,
			 0x11223344);
	assert_int_equal(find("rxe-atomics.pcap", VB_OP_FETCH_ADD)->payload_len, 0);
	assert_int_equal(find("rxe-atomics.pcap", VB_OP_ATOMIC_ACK)->payload_len, 0);
	assert_int_equal(find("rxe-rnr-nak.pcap", VB_OP_ACK)->headers.syndrome, VB_AETH_RNR);
	assert_int_equal(find("rxe-access-nak.pcap", VB_OP_ACK)->headers.syndrome,
			 VB_NAK_REMOTE_ACCESS);
	assert_int_equal(find("rxe-ud-sidr.pcap", VB_IB_UD | VB_OP_SEND_ONLY_IMM)->headers.qkey,
			 0x01234567);
}

static void truncated_and_unknown_headers_are_refused(void **state)
{
	uint8_t wire[64] = { VB_OP_COMPARE_SWAP, [15] = 1, [23] = 2, [31] = 3, [39] = 4 };
	struct vb_ib_headers headers;

	assert_int_equal(vb_ib_headers_decode(&headers, wire, 40), 40);
	assert_true(headers.addr == 1ULL << 32 && headers.rkey == 2 && headers.swap_add == 3 &&
		    headers.compare == 4);
	for (size_t len = 0; len < 40; len++)
		assert_int_equal(vb_ib_headers_decode(&headers, wire, len), -EMSGSIZE);
	wire[1] = 0x30; /* three bytes of padding */
	assert_int_equal(vb_ib_headers_decode(&headers, wire, 42), -EMSGSIZE);
	wire[1] = 0x01;
	assert_int_equal(vb_ib_headers_decode(&headers, wire, 40), -EPROTO);
	wire[0] = VB_IB_UC | VB_OP_READ_REQUEST;
	wire[1] = 0;
	assert_int_equal(vb_ib_headers_decode(&headers, wire, 40), -EOPNOTSUPP);
}

static void the_grh_is_the_ip_header(void **state)
{
	struct captured *p = find("rxe-rping-ipv6.pcap", VB_OP_SEND_ONLY);
	uint8_t grh[VB_GRH_LEN];
	uint32_t sum = 0;

	vb_grh_encode(grh, &p->path, p->len, true);
	assert_memory_equal(grh, p->ip, VB_IPV6_LEN);

	p = find("rxe-rping-ipv4.pcap", VB_OP_SEND_ONLY);
	vb_grh_encode(grh, &p->path, p->len, true);
	for (size_t i = 20; i < VB_GRH_LEN; i += 2)
		sum += vb_be16(grh + i);
	assert_int_equal(sum % 0xffff, 0);
	/* All but the ID and the checksum. */
	assert_memory_equal(grh + 20, p->ip, 4);
	assert_memory_equal(grh + 26, p->ip + 6, 4);
	assert_memory_equal(grh + 32, p->ip + 12, 8);
}

static void rnr_timers_follow_the_table(void **state)
{
	static const uint32_t microseconds[32] = {
		655360, 10,    20,    30,    40,    60,	    80,	    120,    160,    240,    320,
		480,	640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240,  15360,
		20480,	30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	};

	for (uint8_t code = 0; code < 32; code++)
		assert_int_equal(vb_rnr_timer_ns(code), microseconds[code] * 1000ULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_packet_encodes_to_the_same_bytes),
		cmocka_unit_test(the_ip_id_is_recovered_from_the_icrc),
		cmocka_unit_test(any_flipped_bit_is_caught_but_for_the_congestion_byte),
		cmocka_unit_test(fields_mean_what_the_programs_did),
		cmocka_unit_test(truncated_and_unknown_headers_are_refused),
		cmocka_unit_test(the_grh_is_the_ip_header),
		cmocka_unit_test(rnr_timers_follow_the_table),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
