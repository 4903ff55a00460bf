/* The subnet administrator, also under floods. Offsets are the specification's, not our codecs'. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/loop.h"
#include "support/subnet_rig.h"

enum {
	GET = 1,
	SET = 2,
	GET_TABLE = 0x12,
	BUSY = 1,
	NO_RESOURCES = 0x100,
	NO_ANSWER = -1,
	FLOODER = 7,
	HONEST = 8
};

static struct subnet_rig rig;
static uint16_t process; /* that asks */
static uint32_t transactions;
static uint8_t request[256];
static const uint8_t anything[64];

static int open_rig(void **state)
{
	process = FLOODER;
	subnet_rig_open(&rig, true);
	return 0;
}

static int close_rig(void **state)
{
	subnet_rig_close(&rig);
	return vb_timers_next() == VB_NEVER ? 0 : -1;
}

/* A chain of switches with `hosts` adapters besides a, b and c. Adapter n has GUID n << 8 | 1. */
static void open_large(unsigned hosts)
{
	char *text = NULL;
	size_t len = 0;
	FILE *file = open_memstream(&text, &len);

	fprintf(file, "Switch 254 \"s0\"\n[251] \"a\"\n[252] \"b\"\n[253] \"c\"\n");
	fprintf(file, "caguid=0xa0\nCa 1 \"a\"\nCa 1 \"b\"\nCa 1 \"c\"\n");
	for (unsigned i = 1; i <= hosts / 200; i++)
		fprintf(file, "Switch 254 \"s%u\"\n[249] \"s%u\"[250]\n", i, i - 1);
	for (unsigned i = 1; i <= hosts; i++)
		fprintf(file, "caguid=%x00\nCa 1 \"h%u\"\n[1] \"s%u\"[%u]\n", i, i, i / 200,
			i % 200 + 1);
	fclose(file);
	subnet_rig_close(&rig);
	subnet_rig_open_topology(&rig, text, true);
	free(text);
}

/* Returns the status of the answer, if one comes at once. */
static int query(struct vb_subnet_port *from, uint8_t method, uint8_t attribute,
		 uint64_t components, const uint8_t record[64])
{
	memcpy(request, (uint8_t[256]){ 1, 0x03, 2, method, [17] = attribute }, sizeof(request));
	vb_put_be64(request + 8, (uint64_t)process << 48 | ++transactions);
	vb_put_be64(request + 48, components);
	memcpy(request + 56, record, 64);
	return subnet_rig_send(&rig, from, LID_LEFT, request) ? vb_be16(rig.mad + 4) : NO_ANSWER;
}

static void pass_one_turn(void)
{
	vb_clock_advance(vb_timers_next());
}

static void a_path_has_its_slowest_link(void **state)
{
	uint8_t wanted[64] = { [8] = 0xfe, 0x80, [23] = 0xc1, 0xfe, 0x80, [39] = 0xa1 };
	const uint8_t *path = rig.mad + 56;

	assert_int_equal(query(rig.a, GET, 0x35, 0x0c, wanted), 0);
	assert_memory_equal(path + 40, "\x00\x06\x00\x04", 4);
	assert_memory_equal(path + 49, "\x80\xff\xff\x00\x00\x85\x82", 7); /* 4096, 2.5 Gb/s */
	wanted[23] = 0xb1;
	wanted[54] = 1 << 6 | 4; /* an MTU below 2048 */
	assert_int_equal(query(rig.a, GET, 0x35, 0x3000c, wanted), 0);
	assert_memory_equal(path + 54, "\x83\x90", 2); /* 1024, 100 Gb/s */
	wanted[54] = 5;				       /* above 4096 */
	assert_int_equal(query(rig.a, GET, 0x35, 0x3000c, wanted), 0x0300);
	assert_int_equal(query(rig.a, GET, 0x35, 0x08, wanted), 0x0400);
	subnet_rig_set_cable(&rig, "b", 1, false);
	assert_int_equal(query(rig.a, GET, 0x35, 0x0c, wanted), 0x0500);
}

static void a_group_reaches_its_members_only(void **state)
{
	const uint64_t join = 0x10003;
	const uint64_t create = join | 0x30c4;
	uint8_t record[64] = {
		0xff, 0x12, [15] = 7, 0xfe, 0x80, [31] = 0xb1, [35] = 9, [40] = 0xff, 0xff, [48] = 1
	};

	assert_int_equal(query(rig.b, SET, 0x38, join, record), 0x0600);
	assert_int_equal(query(rig.b, SET, 0x38, create, record), 0);
	uint16_t mlid = vb_be16(rig.mad + 56 + 36);

	assert_int_equal(mlid, 0xc001);
	record[31] = 0xa1;
	record[35] = 8; /* another Q_Key */
	assert_int_equal(query(rig.a, SET, 0x38, create, record), 0x0200);
	record[48] = 4; /* only sends */
	assert_int_equal(query(rig.a, SET, 0x38, join, record), 0);
	assert_true(vb_subnet_multicast_reaches(rig.a, mlid, 0xffff, rig.b));
	assert_false(vb_subnet_multicast_reaches(rig.a, mlid, 0xffff, rig.c));
	assert_false(vb_subnet_multicast_reaches(rig.b, mlid, 0xffff, rig.a));
	subnet_rig_set_cable(&rig, "left", 4, false);
	assert_true(vb_subnet_multicast_reaches(rig.a, mlid, 0xffff, rig.b));

	record[31] = 0xb1;
	record[48] = 1;
	assert_int_equal(query(rig.b, 0x15, 0x38, join, record), 0);
	assert_false(vb_subnet_multicast_reaches(rig.a, mlid, 0xffff, rig.b));
	assert_int_equal(query(rig.b, GET, 0x38, 1, record), 0x0300);
}

static void a_port_with_no_switch_hears_its_own_administrator(void **state)
{
	const uint8_t wanted[64] = { [41] = 2, [43] = 1 };

	subnet_rig_close(&rig);
	subnet_rig_open_topology(&rig, "Ca 1 \"a\"\n[1] \"b\"\nCa 1 \"b\"\nCa 1 \"c\"", true);
	assert_int_equal(query(rig.a, GET, 0x35, 0x30, wanted), 0);
	assert_int_equal(query(rig.b, GET, 0x35, 0x30, wanted), 0);
}

static void a_path_query_may_come_between_a_change_and_its_sweep(void **state)
{
	uint8_t set[256] = { 1, 0x01, 1, SET, [17] = 0x15, [64 + 17] = 100, [64 + 19] = 1 };

	/* This leaves LID 5 unused, and then a, at LID 4, claims it through its LMC. */
	assert_int_equal(subnet_rig_send(&rig, rig.a, LID_B, set), 1);
	set[64 + 17] = LID_A;
	set[64 + 34] = 1;
	subnet_rig_queue(rig.a, LID_A, set);
	assert_int_equal(query(rig.a, GET_TABLE, 0x35, 0, anything), 0);
	assert_int_equal(rig.mad[3], 0x92);
}

static void subscriptions_are_refused(void **state)
{
	assert_int_equal(query(rig.a, SET, 0x03, 0, anything), 0x0c);
}

static void a_flood_of_table_requests_waits_its_turn(void **state)
{
	int taken = 0;

	for (int i = 0; i < 1000; i++)
		taken += query(rig.a, GET_TABLE, 0x11, 0, anything) != BUSY;
	assert_int_equal(taken, 128);
	process = HONEST;
	assert_int_equal(query(rig.a, GET, 0x01, 0, anything), 0);
	assert_int_equal(query(rig.a, GET_TABLE, 0x11, 0, anything), NO_ANSWER);
	pass_one_turn();
	pass_one_turn();
	assert_int_equal(vb_be16(rig.mad + 8), HONEST);
	assert_int_equal(vb_be16(rig.mad + 4), 0);

	/* Answers count until they are acknowledged, or given up. */
	process = FLOODER;
	vb_clock_advance(vb_now() + VB_SECOND);
	assert_int_equal(query(rig.a, GET_TABLE, 0x11, 0, anything), BUSY);
	vb_clock_advance(vb_now() + 10 * VB_SECOND);
	assert_int_equal(query(rig.a, GET_TABLE, 0x11, 0, anything), 0);
}

static void many_processes_together_are_bounded_too(void **state)
{
	int taken = 0;

	for (process = 1; process <= 2100; process++)
		taken += query(rig.a, GET_TABLE, 0x11, 0, anything) != BUSY;
	assert_int_equal(taken, 2048);
}

static void large_tables_are_bounded_in_bytes(void **state)
{
	int taken = 0;

	open_large(1100);
	assert_int_equal(query(rig.a, GET_TABLE, 0x35, 0, anything), NO_RESOURCES);
	do
		pass_one_turn();
	while (!query(rig.a, GET_TABLE, 0x12, 0, anything) && ++taken);
	/* A record of 72 bytes for each adapter, and for each of the 6 switches' 255 ports. */
	assert_int_equal(taken, (16 << 20) / (56 + 72 * (1103 + 6 * 255)) + 1);
	assert_int_equal(vb_be16(rig.mad + 4), BUSY);
}

static int join_group(uint16_t number, uint64_t guid)
{
	uint8_t record[64] = { 0xff, 0x12, [16] = 0xfe, 0x80, [40] = 0xff, 0xff, [48] = 1 };

	vb_put_be16(record + 14, number);
	vb_put_be64(record + 24, guid);
	return query(rig.a, SET, 0x38, 0x130c7, record);
}

static void one_process_cannot_take_every_group(void **state)
{
	uint16_t groups = 0;

	while (!join_group(groups, 0xa1))
		groups++;
	assert_int_equal(groups, 768);
	assert_int_equal(vb_be16(rig.mad + 4), NO_RESOURCES);
	process = HONEST;
	while (!join_group(groups, 0xa1))
		groups++;
	assert_int_equal(groups, 1023);
	assert_int_equal(vb_be16(rig.mad + 4), NO_RESOURCES);
}

static void joins_for_other_ports_are_bounded(void **state)
{
	unsigned joins = 0;

	open_large(24);
	for (; !join_group((uint16_t)(joins / 24), (joins % 24 + 1) << 8 | 1); joins++)
		process = (uint16_t)(joins / 24);
	assert_int_equal(joins, 16384);
	assert_int_equal(vb_be16(rig.mad + 4), NO_RESOURCES);
	assert_int_equal(join_group(0, 0xa1), 0);
}

static void a_query_without_memory_succeeds_later(void **state)
{
	int status = NO_ANSWER;

	for (long successes = 0; status; successes++) {
		vb_alloc_fail_after(successes);
		status = query(rig.a, GET_TABLE, 0x11, 0, anything);
		vb_alloc_fail_after(-1);
		assert_true(status <= BUSY || status == NO_RESOURCES);
		vb_clock_advance(vb_now() + 10 * VB_SECOND);
	}
	for (long successes = 0; !vb_subnet_multicast_reaches(rig.a, 0xc001, 0xffff, rig.b);
	     successes++) {
		assert_true(successes < 20);
		assert_int_equal(join_group(1, 0xa1), 0);
		vb_alloc_fail_after(successes);
		status = join_group(1, 0xb1);
		vb_alloc_fail_after(-1);
		vb_clock_advance(vb_now() + VB_SECOND);
		assert_true(status || vb_subnet_multicast_reaches(rig.a, 0xc001, 0xffff, rig.b));
	}
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_path_has_its_slowest_link),
		TEST(a_group_reaches_its_members_only),
		TEST(a_port_with_no_switch_hears_its_own_administrator),
		TEST(a_path_query_may_come_between_a_change_and_its_sweep),
		TEST(subscriptions_are_refused),
		TEST(a_flood_of_table_requests_waits_its_turn),
		TEST(many_processes_together_are_bounded_too),
		TEST(large_tables_are_bounded_in_bytes),
		TEST(one_process_cannot_take_every_group),
		TEST(joins_for_other_ports_are_bounded),
		TEST(a_query_without_memory_succeeds_later),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
