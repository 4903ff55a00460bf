/* The CM and SA codecs against what Linux sent, and against rdma-core's structs. */
#include "base/base.h"
#include "support/pcap.h"
#include "wire/cm.h"
#include "wire/mcmember.h"
#include "wire/path_record.h"

#include <arpa/inet.h>
#include <infiniband/sa.h>
#include <infiniband/umad_sa_mcm.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define MAD_AT 20 /* behind the BTH and the DETH */
#define MAD_PACKET_LEN (MAD_AT + VB_MAD_LEN + 4)

static struct vb_cm_message messages[8];

/* Encoding each message again must give Linux's bytes, so no field that it sets is missed. */
static size_t load(const char *name)
{
	struct pcap_packet packet;
	struct pcap_file file;
	size_t count = 0;

	assert_int_equal(pcap_load(&file, name), 0);
	while (pcap_next(&file, &packet) == 1 && count < VB_COUNT(messages)) {
		uint8_t again[VB_MAD_LEN];

		if (packet.len != MAD_PACKET_LEN || packet.payload[7] != VB_QPN_GSI)
			continue;
		assert_int_equal(vb_cm_decode(&messages[count], packet.payload + MAD_AT), 0);
		vb_cm_encode(&messages[count++], again);
		assert_memory_equal(again, packet.payload + MAD_AT, VB_MAD_LEN);
	}
	pcap_unload(&file);
	return count;
}

static void expect_address(const uint8_t gid[16], const char *text)
{
	uint8_t expected[16];

	assert_int_equal(inet_pton(AF_INET6, text, expected), 1);
	assert_memory_equal(gid, expected, sizeof(expected));
}

static void expect_ip_header(const char *source, uint16_t port, const char *destination)
{
	uint8_t again[VB_CM_IP_HEADER_LEN];
	struct vb_cm_ip_header ip;

	assert_int_equal(vb_cm_ip_header_decode(&ip, messages[0].private_data), 0);
	expect_address(ip.source, source);
	expect_address(ip.destination, destination);
	assert_int_equal(ip.source_port, port);
	vb_cm_ip_header_encode(&ip, again);
	assert_memory_equal(again, messages[0].private_data, sizeof(again));
}

/* The values are those that Wireshark shows, but for the flow label, which it misreads. */
static void a_connection_decodes(void **state)
{
	const struct vb_cm_message *req = &messages[0], *rep = &messages[1], *dreq = &messages[3];

	(void)state;
	assert_true(load("rxe-rping-ipv4.pcap") >= 5);
	assert_int_equal(req->kind, VB_CM_REQ);
	assert_int_equal(req->tid, 0x4dbde6f76);
	assert_int_equal(req->local_id, 0x766fdedb);
	assert_int_equal(req->service_id, vb_cm_ip_service(0x106, 7174));
	assert_int_equal(req->ca_guid, 0xfffe000003);
	assert_int_equal(req->qpn, 0x11);
	assert_int_equal(req->starting_psn, 0x153ed5);
	assert_int_equal(req->local_response_time, 20);
	assert_int_equal(req->retry_count, 7);
	assert_int_equal(req->mtu, 3);
	assert_int_equal(req->max_retries, 15);
	assert_int_equal(req->path.flow_label, 0x80c6 * 31 + 7174); /* from the two ports */
	assert_int_equal(req->path.hop_limit, 64);
	assert_int_equal(req->path.ack_timeout, 17);
	expect_address(req->path.remote_gid, "::ffff:10.77.0.2");
	expect_ip_header("::ffff:10.77.0.3", 0x80c6, "::ffff:10.77.0.2");

	assert_int_equal(rep->remote_id, req->local_id);
	assert_int_equal(rep->qpn, 0x12);
	assert_int_equal(rep->starting_psn, 0xb3b772);
	assert_int_equal(rep->ack_delay, 15);
	assert_int_equal(rep->rnr_retry_count, 7);
	assert_int_equal(rep->ca_guid, 0xfffe000002);
	assert_int_equal(messages[2].kind, VB_CM_RTU);
	assert_int_equal(dreq->kind, VB_CM_DREQ);
	assert_int_equal(dreq->qpn, dreq->local_id == req->local_id ? rep->qpn : req->qpn);
}

static void ipv6_addresses_decode(void **state)
{
	(void)state;
	assert_true(load("rxe-rping-ipv6.pcap") >= 5);
	expect_ip_header("fd77::3", 0xdfd2, "fd77::2");
}

static void rejections_decode_and_ours_is_like_linuxs(void **state)
{
	struct vb_cm_message ours;

	(void)state;
	assert_int_equal(load("rxe-reject-private-data.pcap"), 2);
	assert_int_equal(messages[1].reason, VB_CM_REJ_CONSUMER);
	assert_string_equal(messages[1].private_data, "no thank you....");
	assert_int_equal(load("rxe-reject-dead-port.pcap"), 2);
	assert_true(vb_cm_answer_stray(&ours, &messages[0]));
	assert_int_equal(ours.tid, messages[1].tid);
	assert_int_equal(ours.remote_id, messages[1].remote_id);
	assert_int_equal(ours.subject, messages[1].subject);
	assert_int_equal(ours.reason, messages[1].reason);
}

static void a_service_lookup_decodes(void **state)
{
	(void)state;
	assert_int_equal(load("rxe-ud-sidr.pcap"), 2);
	assert_int_equal(messages[0].service_id, vb_cm_ip_service(0x111, 7174));
	assert_int_equal(messages[1].kind, VB_CM_SIDR_REP);
	assert_int_equal(messages[1].remote_id, messages[0].local_id);
	assert_int_equal(messages[1].qpn, 0x19);
	assert_int_equal(messages[1].qkey, 0x01234567);
}

static void other_datagrams_are_not_cm_messages(void **state)
{
	struct vb_cm_message message = { .kind = VB_CM_RTU };
	uint8_t mad[VB_MAD_LEN];

	(void)state;
	for (size_t byte = 0; byte < 4; byte++) {
		vb_cm_encode(&message, mad);
		mad[byte]++;
		assert_int_equal(vb_cm_decode(&message, mad), -EPROTONOSUPPORT);
	}
	vb_cm_encode(&message, mad);
	mad[17] = VB_CM_SIDR_REP + 1;
	assert_int_equal(vb_cm_decode(&message, mad), -ENOMSG);
}

static void a_path_record_matches_rdma_cores(void **state)
{
	const struct ibv_path_record theirs = { .service_id = htobe64(0x0102030405060708),
						.dgid.raw = { 0xfe, [15] = 1 },
						.sgid.raw = { 0xfe, [15] = 2 },
						.dlid = htobe16(3),
						.slid = htobe16(4),
						.flowlabel_hoplimit = htobe32(0xabcde << 8 | 5),
						.tclass = 6,
						.reversible_numpath =
							IBV_PATH_RECORD_REVERSIBLE | 7,
						.pkey = htobe16(0x8001),
						.qosclass_sl = htobe16(0x123 << 4 | 9),
						.mtu = 2 << 6 | 4,
						.rate = 1 << 6 | 16,
						.packetlifetime = 3 << 6 | 18,
						.preference = 11 };
	uint8_t again[VB_PATH_RECORD_LEN];
	struct vb_path_record path;

	(void)state;
	vb_path_record_decode(&path, (const uint8_t *)&theirs);
	assert_true(path.dgid[15] == 1 && path.sgid[15] == 2 && path.dlid == 3 && path.slid == 4);
	assert_true(path.flow_label == 0xabcde && path.hop_limit == 5 && path.traffic_class == 6);
	assert_true(path.reversible && path.path_count == 7 && path.pkey == 0x8001 && path.sl == 9);
	assert_true(path.mtu == 4 && path.rate == 16 && path.lifetime == 18);
	vb_path_record_encode(&path, again);
	assert_memory_equal(again, &theirs, sizeof(again));
}

static void a_member_record_matches_rdma_cores(void **state)
{
	const struct umad_sa_mcmember_record theirs = {
		.mgid = { 0xff, [15] = 1 },
		.portgid = { 0xfe, [15] = 2 },
		.qkey = htobe32(0xb1b),
		.mlid = htobe16(0xc001),
		.mtu = 2 << 6 | 4,
		.tclass = 6,
		.pkey = htobe16(0x8001),
		.rate = 1 << 6 | 16,
		.pkt_life = 3 << 6 | 18,
		.sl_flow_hop = umad_sa_mcm_set_sl_flow_hop(5, 0xabcde, 7),
		.scope_state = 0x28,
		.proxy_join = 0x80,
	};
	uint8_t again[VB_MCMEMBER_LEN];
	struct vb_mcmember member;

	(void)state;
	vb_mcmember_decode(&member, (const uint8_t *)&theirs);
	assert_true(member.qkey == 0xb1b && member.mlid == 0xc001 && member.rate == 16);
	assert_true(member.sl == 5 && member.flow_label == 0xabcde && member.hop_limit == 7);
	assert_true(member.scope == 2 && member.join_state == 8 && member.proxy_join);
	vb_mcmember_encode(&member, again);
	assert_memory_equal(again, &theirs, sizeof(again));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_connection_decodes),
		cmocka_unit_test(ipv6_addresses_decode),
		cmocka_unit_test(rejections_decode_and_ours_is_like_linuxs),
		cmocka_unit_test(a_service_lookup_decodes),
		cmocka_unit_test(other_datagrams_are_not_cm_messages),
		cmocka_unit_test(a_path_record_matches_rdma_cores),
		cmocka_unit_test(a_member_record_matches_rdma_cores),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
