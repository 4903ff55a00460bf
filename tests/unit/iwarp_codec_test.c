/* The iWARP codecs against captures of Linux siw, and against bytes laid out from the RFCs. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/bytes.h"
#include "support/pcap.h"
#include "wire/mpa.h"
#include "wire/terminate.h"

/* One direction of a captured connection. */
struct flow {
	uint8_t bytes[16384];
	size_t len;
	size_t at;
	struct vb_mpa_frame frame;
};

struct fpdu {
	struct vb_ddp_header header;
	const uint8_t *payload;
	size_t len;
	bool crc_good;
};

static struct flow client, server;

/* Every frame in a capture must also come out of the encoder byte for byte. */
static void take_frame(struct flow *flow, bool reply)
{
	uint8_t again[VB_MPA_MAX_FRAME];
	int len = vb_mpa_frame_decode(&flow->frame, flow->bytes, flow->len, reply);

	assert_true(len > 0);
	assert_int_equal(vb_mpa_frame_encode(again, &flow->frame), len);
	assert_memory_equal(again, flow->bytes, len);
	flow->at = (size_t)len;
}

static void load(const char *name)
{
	struct pcap_file file;
	struct pcap_packet packet;
	uint16_t client_port = 0;

	client.len = server.len = 0;
	assert_int_equal(pcap_load(&file, name), 0);
	while (pcap_next(&file, &packet) > 0) {
		if (!client_port)
			client_port = packet.source_port;

		struct flow *flow = packet.source_port == client_port ? &client : &server;

		assert_true(flow->len + packet.len <= sizeof(flow->bytes));
		memcpy(flow->bytes + flow->len, packet.payload, packet.len);
		flow->len += packet.len;
	}
	pcap_unload(&file);
	take_frame(&client, false);
	take_frame(&server, true);
}

static struct fpdu next_fpdu(struct flow *flow)
{
	const uint8_t *p = flow->bytes + flow->at;
	size_t summed = vb_mpa_fpdu_len(vb_be16(p)) - VB_MPA_CRC_LEN;
	uint8_t again[VB_DDP_UNTAGGED_LEN];
	struct fpdu fpdu;

	flow->at += summed + VB_MPA_CRC_LEN;
	assert_true(flow->at <= flow->len);

	int header_len = vb_ddp_decode(&fpdu.header, p + VB_MPA_LENGTH_LEN, vb_be16(p));

	assert_true(header_len > 0);
	assert_int_equal(vb_ddp_encode(again, &fpdu.header), header_len);
	assert_memory_equal(again, p + VB_MPA_LENGTH_LEN, header_len);
	fpdu.payload = p + VB_MPA_LENGTH_LEN + header_len;
	fpdu.len = vb_be16(p) - (size_t)header_len;
	fpdu.crc_good = vb_mpa_crc_matches(p + summed, vb_mpa_crc(VB_MPA_CRC_START, p, summed));
	return fpdu;
}

static void rping_decodes(void **state)
{
	struct vb_rdmap_read read;
	uint8_t again[VB_RDMAP_READ_LEN];

	load("siw-rping.pcap");
	assert_true(client.frame.enhanced && !client.frame.crc && !client.frame.peer_to_peer);
	assert_true(client.frame.revision == 2 && client.frame.ird == 1 && client.frame.ord == 1);

	struct fpdu send = next_fpdu(&client);
	struct fpdu request = next_fpdu(&server);
	struct fpdu response = next_fpdu(&client);

	assert_true(send.header.opcode == VB_RDMAP_SEND && send.header.msn == 1 && send.len == 16);
	assert_int_equal(request.header.queue, VB_RDMAP_QUEUE_REQUEST);
	assert_int_equal(vb_rdmap_read_decode(&read, request.payload, request.len), 28);
	/* rping sends the address, key and size of the buffer that is to be read. */
	assert_int_equal(read.source_offset, vb_be64(send.payload));
	assert_int_equal(read.source_stag, vb_be32(send.payload + 8));
	assert_int_equal(read.len, vb_be32(send.payload + 12));
	assert_int_equal(response.header.stag, read.sink_stag);
	assert_int_equal(response.header.offset, read.sink_offset);
	assert_memory_equal(response.payload, "rdma-ping-0", 11);
	vb_rdmap_read_encode(again, &read);
	assert_memory_equal(again, request.payload, sizeof(again));
}

static size_t message_len(struct flow *flow, enum vb_rdmap_opcode opcode)
{
	struct fpdu fpdu = next_fpdu(flow);
	uint64_t start = fpdu.header.offset;
	size_t len = fpdu.len;

	while (!fpdu.header.last) {
		fpdu = next_fpdu(flow);
		assert_int_equal(fpdu.header.offset, start + len);
		len += fpdu.len;
	}
	assert_int_equal(fpdu.header.opcode, opcode);
	assert_int_equal(fpdu.header.tagged, vb_rdmap_opcodes[opcode].tagged);
	return len;
}

static void segments_add_up(void **state)
{
	load("siw-multi-segment.pcap");
	assert_int_equal(message_len(&client, VB_RDMAP_WRITE), 4099);
	assert_int_equal(message_len(&client, VB_RDMAP_READ_REQUEST), VB_RDMAP_READ_LEN);
	assert_int_equal(message_len(&server, VB_RDMAP_READ_RESPONSE), 4099);
	assert_int_equal(message_len(&client, VB_RDMAP_SEND), 2501);
}

static void crc_agrees_with_siw(void **state)
{
	load("siw-socket-rev1-crc.pcap");
	assert_true(server.frame.crc && server.frame.revision == 1 && !server.frame.enhanced);
	assert_true(next_fpdu(&server).crc_good);
	load("siw-socket-rev1.pcap");
	assert_false(server.frame.crc || next_fpdu(&server).crc_good);
}

static void replies_decode(void **state)
{
	load("siw-socket-rtr-write.pcap");
	assert_int_equal(client.frame.rtr, VB_MPA_RTR_WRITE | VB_MPA_RTR_READ);
	assert_true(server.frame.peer_to_peer && server.frame.rtr == VB_MPA_RTR_WRITE);
	load("siw-socket-rtr-read.pcap");
	assert_int_equal(server.frame.rtr, VB_MPA_RTR_READ);
	load("siw-socket-markers.pcap");
	assert_true(client.frame.markers && server.frame.reject);
	load("siw-reject-private-data.pcap");
	assert_true(server.frame.reject && server.frame.private_len == 16);
	assert_memory_equal(server.frame.private_data, "no thank you", 12);
}

static void bad_frames_are_refused(void **state)
{
	uint8_t wire[] = "MPA ID Req Frame\x10\x02\x00\x05\x00\x04\x00\x08x";
	struct vb_mpa_frame frame;
	uint8_t out[VB_MPA_MAX_FRAME];

	assert_int_equal(vb_mpa_frame_decode(&frame, wire, 25, false), 25);
	assert_true(frame.ird == 4 && frame.ord == 8 && frame.private_len == 1);
	frame.private_len = 509;
	assert_int_equal(vb_mpa_frame_encode(out, &frame), -EMSGSIZE);
	for (size_t len = 0; len < 25; len++)
		assert_int_equal(vb_mpa_frame_decode(&frame, wire, len, false), -EMSGSIZE);
	assert_int_equal(vb_mpa_frame_decode(&frame, wire, 25, true), -EPROTO);
	assert_int_equal(vb_mpa_frame_len((const uint8_t *)"G", 1, false), -EPROTO);
	wire[19] = 3;
	assert_int_equal(vb_mpa_frame_decode(&frame, wire, 25, false), -EPROTO);
	wire[18] = 2;
	assert_int_equal(vb_mpa_frame_decode(&frame, wire, 25, false), -EPROTO);
}

static struct vb_terminate captured_terminate(const char *name)
{
	struct vb_terminate terminate;

	load(name);

	struct fpdu fpdu = next_fpdu(&server);

	assert_int_equal(fpdu.header.opcode, VB_RDMAP_TERMINATE);
	assert_int_equal(vb_terminate_decode(&terminate, fpdu.payload, fpdu.len), 0);
	return terminate;
}

static void siw_terminates_are_understood(void **state)
{
	struct vb_terminate t = captured_terminate("siw-terminate-bad-rkey.pcap");

	assert_true(t.cause == VB_TERM_TAGGED_STAG && t.has_segment && !t.has_read);
	assert_int_equal(t.segment.stag, 0x6e3c1500);
	t = captured_terminate("siw-terminate-bad-read-rkey.pcap");
	assert_true(t.cause == VB_TERM_RDMAP_STAG && t.has_read && t.read.len == 32);
	t = captured_terminate("siw-terminate-no-buffer.pcap");
	assert_int_equal(t.cause, VB_TERM_UNTAGGED_NO_BUFFER);
	t = captured_terminate("siw-socket-bad-crc.pcap");
	assert_true(t.cause == VB_TERM_MPA_CRC && !t.has_segment);
}

static void terminates_are_sent_as_the_rfc_says(void **state)
{
	static const uint8_t wire[] = { 0x12, 0x02, 0xc0, 0, 0, 50, 0x41, 0x43, 0, 0, 0, 0,
					0,    0,    0,	  0, 0, 0,  0,	  7,	0, 0, 0, 0 };
	struct vb_terminate t;
	uint8_t again[VB_TERMINATE_MAX_LEN];

	for (size_t len = 0; len < sizeof(wire); len++) {
		assert_int_equal(vb_terminate_decode(&t, wire, len), len < 4 ? -EMSGSIZE : 0);
		assert_true(len < 4 || !t.has_segment);
	}
	assert_int_equal(vb_terminate_decode(&t, wire, sizeof(wire)), 0);
	assert_true(t.cause == VB_TERM_UNTAGGED_NO_BUFFER && t.segment.msn == 7);
	assert_int_equal(vb_terminate_encode(again, &t), sizeof(wire));
	assert_memory_equal(again, wire, sizeof(wire));
}

static void expect_marked(const uint8_t *wire, size_t len, uint32_t position, uint8_t msn)
{
	const uint8_t plain[48] = { 0x00, 0x2a, 0x41, 0x43, [15] = msn };
	uint8_t p[52];

	assert_int_equal(vb_mpa_marked_len(position, sizeof(plain)), len);
	memcpy(p, plain, sizeof(plain));
	vb_mpa_markers_insert(p, position, sizeof(plain));
	vb_mpa_crc_put(p + len - 4, vb_mpa_crc(VB_MPA_CRC_START, p, len - 4));
	assert_memory_equal(p, wire, len);
	assert_int_equal(vb_mpa_markers_remove(p, position, sizeof(plain)), 0);
	assert_memory_equal(p, plain, sizeof(plain) - 4);
}

/* The two annotated FPDUs of RFC 5044, section 4.4. */
static void markers_match_the_rfc(void **state)
{
	static const uint8_t first[] = {
		[5] = 0x2a, 0x41, 0x43, [19] = 1, [48] = 0x52, 0x23, 0x99, 0x83
	};
	static const uint8_t second[] = {
		[1] = 0x2a, 0x41, 0x43, [15] = 2, [23] = 0x14, [48] = 0x84, 0x92, 0x58, 0x98
	};

	expect_marked(first, sizeof(first), 0, 1);
	expect_marked(second, sizeof(second), 0x1ec, 2);
}

static void markers_come_out_wherever_they_fall(void **state)
{
	static uint8_t plain[VB_MPA_MAX_FPDU], p[VB_MPA_MAX_FPDU];

	for (size_t i = 0; i < sizeof(plain); i++)
		plain[i] = (uint8_t)(i % 251);
	for (uint32_t position = 0; position < 512; position += 4) {
		assert_true(vb_mpa_marked_len(position, vb_mpa_fpdu_len(65535)) <= sizeof(p));
		for (size_t len = 8; len < 1600; len += 4) {
			memcpy(p, plain, len);
			vb_mpa_markers_insert(p, position, len);
			assert_int_equal(vb_mpa_markers_remove(p, position, len), 0);
			assert_int_equal(memcmp(p, plain, len), 0);
		}
	}
	assert_int_equal(vb_mpa_markers_remove(plain, 0, 64), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rping_decodes),
		cmocka_unit_test(segments_add_up),
		cmocka_unit_test(crc_agrees_with_siw),
		cmocka_unit_test(replies_decode),
		cmocka_unit_test(bad_frames_are_refused),
		cmocka_unit_test(siw_terminates_are_understood),
		cmocka_unit_test(terminates_are_sent_as_the_rfc_says),
		cmocka_unit_test(markers_match_the_rfc),
		cmocka_unit_test(markers_come_out_wherever_they_fall),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
