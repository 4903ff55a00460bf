/* The subnet's agents and forwarding. Offsets are the specification's, not our codecs'. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/loop.h"
#include "support/subnet_rig.h"

enum {
	GET = 1,
	SET = 2,
	SILENCE = -1
};
enum {
	NODE_INFO = 0x11,
	GUIDS = 0x14,
	PORT_INFO = 0x15,
	PKEYS = 0x16,
	SL_TO_VL = 0x17
};
enum {
	ARBITRATION = 0x18,
	LINEAR = 0x19,
	MULTICAST = 0x1b,
	SM_INFO = 0x20
};

static struct subnet_rig rig;
static const uint8_t *const data = rig.mad + 64;
static uint64_t mkey;

static int open_managed(void **state)
{
	mkey = 0;
	subnet_rig_open(&rig, true);
	return 0;
}

static int open_unmanaged(void **state)
{
	subnet_rig_open(&rig, false);
	return 0;
}

static int close_rig(void **state)
{
	subnet_rig_close(&rig);
	return 0;
}

static int ask(uint8_t mgmt_class, uint16_t lid, uint8_t method, uint8_t attribute,
	       uint32_t modifier, const uint8_t *wanted)
{
	uint8_t mad[256] = { 1, mgmt_class, 1, method, [17] = attribute };

	vb_put_be32(mad + 20, modifier);
	vb_put_be64(mad + 24, mkey);
	if (wanted)
		memcpy(mad + 64, wanted, 64);
	if (!subnet_rig_send(&rig, rig.a, lid, mad) || rig.mad[3] != 0x81)
		return SILENCE;
	return vb_be16(rig.mad + 4);
}

static int smp(uint16_t lid, uint8_t method, uint8_t attribute, uint32_t modifier,
	       const uint8_t *wanted)
{
	return ask(0x01, lid, method, attribute, modifier, wanted);
}

/* PortInfo as it is, ready to be set: "no change" in both states. */
static void port_info(uint16_t lid, uint8_t port, uint8_t info[64])
{
	assert_int_equal(smp(lid, GET, PORT_INFO, port, NULL), 0);
	memcpy(info, data, 64);
	info[32] &= 0xf0;
	info[33] &= 0x0f;
}

static struct vb_subnet_port_status status_of(const struct vb_subnet_port *port)
{
	struct vb_subnet_port_status status;

	vb_subnet_port_status(port, &status);
	return status;
}

static void directed_routes_need_no_manager(void **state)
{
	uint8_t mad[256] = {
		1,    0x81, 1,	       GET, [7] = 3, [17] = NODE_INFO, [32] = 0xff, 0xff,
		0xff, 0xff, [129] = 1, 4,   1
	};

	assert_int_equal(status_of(rig.a).state, 2);
	assert_int_equal(status_of(rig.a).lid, 0);
	assert_int_equal(subnet_rig_send(&rig, rig.a, 0xffff, mad), 1);
	assert_memory_equal(rig.mad, "\x01\x81\x01\x81\x80\x00\x00\x03", 8);
	assert_memory_equal(rig.mad + 193, "\x01\x04\x01", 3);
	assert_memory_equal(data, "\x01\x01\x01\x01", 4);
	assert_int_equal(vb_be64(data + 12), 0xb0);
	assert_int_equal(vb_be64(data + 20), 0xb1);
	assert_int_equal(rig.port_guid, 0xa1);

	mad[7] = 4; /* an adapter does not forward */
	mad[132] = 1;
	assert_int_equal(subnet_rig_send(&rig, rig.a, 0xffff, mad), 0);
	mad[7] = 2; /* no cable */
	mad[130] = 2;
	assert_int_equal(subnet_rig_send(&rig, rig.a, 0xffff, mad), 0);
	mad[7] = 64;
	assert_int_equal(subnet_rig_send(&rig, rig.a, 0xffff, mad), 0);
}

static void a_directed_route_may_start_at_a_lid(void **state)
{
	uint8_t mad[256] = { 1,	   0x81, 1,	   GET, [7] = 1, [17] = NODE_INFO, [33] = LID_A,
			     0xff, 0xff, [129] = 2 };

	assert_int_equal(subnet_rig_send(&rig, rig.a, LID_RIGHT, mad), 1);
	assert_int_equal(vb_be64(data + 12), 0xc0);
}

static void tables_keep_what_is_set(void **state)
{
	static const struct {
		uint8_t attribute;
		uint32_t modifier, bad_modifier;
		size_t first, end;
	} tables[] = {
		{ GUIDS, 0, 1, 8, 64 },
		{ PKEYS, 3 << 16, 5 << 16, 0, 64 },
		{ SL_TO_VL, 0x0102, 0x0105, 0, 8 },
		{ ARBITRATION, 3 << 16 | 2, 5 << 16, 0, 16 },
		{ LINEAR, 700, 768, 0, 64 },
		{ MULTICAST, 31, 32, 0, 64 },
	};
	uint8_t block[64];

	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = (uint8_t)(i + 1);
	for (size_t i = 0; i < VB_COUNT(tables); i++) {
		uint8_t attribute = tables[i].attribute;

		assert_int_equal(smp(LID_TOP, SET, attribute, tables[i].modifier, block), 0);
		assert_int_equal(smp(LID_TOP, GET, attribute, tables[i].modifier, NULL), 0);
		assert_memory_equal(data + tables[i].first, block + tables[i].first,
				    tables[i].end - tables[i].first);
		assert_int_equal(smp(LID_TOP, SET, attribute, tables[i].bad_modifier, block), 0x1c);
	}
	assert_int_equal(smp(LID_B, GET, LINEAR, 0, NULL), 0x0c);
	assert_int_equal(smp(LID_B, SET, NODE_INFO, 0, block), 0x0c);
	assert_int_equal(smp(LID_B, GET, 0x77, 0, NULL), 0x0c);
}

static void a_bad_port_info_changes_nothing(void **state)
{
	uint8_t info[64];

	port_info(LID_B, 1, info);
	info[17] = 99;
	info[32] |= 3; /* Armed, from Active */
	assert_int_equal(smp(LID_B, SET, PORT_INFO, 1, info), 0x1c);
	assert_int_equal(status_of(rig.b).lid, LID_B);
	info[32] &= 0xf0;
	assert_int_equal(smp(LID_B, SET, PORT_INFO, 1, info), 0);
	assert_ptr_equal(vb_subnet_destination(rig.a, 99, 0xffff), rig.b);
}

static void the_mkey_protects_until_its_lease_ends(void **state)
{
	uint8_t info[64];

	port_info(LID_B, 1, info);
	info[7] = 0x55;
	info[27] = 2;	   /* seconds of lease */
	info[34] = 1 << 6; /* readable, but not the key */
	assert_int_equal(smp(LID_B, SET, PORT_INFO, 1, info), 0);
	assert_int_equal(smp(LID_B, GET, PORT_INFO, 1, NULL), 0);
	assert_int_equal(vb_be64(data), 0);
	assert_int_equal(smp(LID_B, SET, PORT_INFO, 1, info), SILENCE);

	mkey = 0x55;
	port_info(LID_B, 1, info);
	assert_int_equal(vb_be16(info + 44), 1);
	info[34] = 2 << 6;
	assert_int_equal(smp(LID_B, SET, PORT_INFO, 1, info), 0);

	mkey = 0;
	assert_int_equal(smp(LID_B, GET, NODE_INFO, 0, NULL), SILENCE);
	vb_clock_advance(vb_now() + 2 * VB_SECOND);
	assert_int_equal(smp(LID_B, GET, PORT_INFO, 1, NULL), 0);
	assert_int_equal(vb_be64(data), 0x55);
}

static void the_manager_reroutes_and_follows_a_split(void **state)
{
	subnet_rig_set_cable(&rig, "left", 4, false);
	assert_ptr_equal(vb_subnet_destination(rig.a, LID_B, 0xffff), rig.b);
	assert_int_equal(smp(LID_LEFT, GET, LINEAR, 0, NULL), 0);
	assert_memory_equal(data, "\xff\x00\x03\x03\x01\x03\x03\xff", 8);

	subnet_rig_set_cable(&rig, "top", 1, false);
	assert_null(vb_subnet_destination(rig.a, LID_B, 0xffff));
	assert_ptr_equal(vb_subnet_destination(rig.c, LID_B, 0xffff), rig.b);
	assert_int_equal(status_of(rig.b).sm_lid, LID_RIGHT);

	subnet_rig_set_cable(&rig, "right", 4, true);
	assert_ptr_equal(vb_subnet_destination(rig.a, LID_B, 0xffff), rig.b);
	assert_int_equal(status_of(rig.b).sm_lid, LID_LEFT);
	assert_int_equal(vb_subnet_set_cable(subnet_rig_port(&rig, "left", 2), false), -ENOLINK);
}

static void another_manager_gets_traps_until_it_represses_them(void **state)
{
	uint8_t info[64];
	uint8_t repress[256];

	assert_int_equal(smp(LID_LEFT, GET, SM_INFO, 0, NULL), 0);
	assert_int_equal(data[20] & 0xf, 3);
	assert_int_equal(vb_subnet_set_manager(rig.a, true), 0);
	assert_int_equal(vb_subnet_set_manager(rig.a, true), -EBUSY);
	assert_int_equal(smp(LID_LEFT, GET, SM_INFO, 0, NULL), 0);
	assert_int_equal(data[20] & 0xf, 0);
	port_info(LID_LEFT, 0, info);
	info[19] = LID_A;
	assert_int_equal(smp(LID_LEFT, SET, PORT_INFO, 0, info), 0);

	rig.deliveries = 0;
	subnet_rig_set_cable(&rig, "left", 4, false);
	assert_null(vb_subnet_destination(rig.a, LID_B, 0xffff)); /* nobody has rerouted */
	assert_int_equal(rig.deliveries, 1);
	assert_int_equal(rig.mad[3], 0x05);
	assert_memory_equal(data, "\x81\x00\x00\x02\x00\x80\x00\x01\x00\x00\x00\x01", 12);
	vb_clock_advance(vb_now() + 300 * VB_MILLISECOND);
	vb_work_run(true);
	assert_int_equal(rig.deliveries, 2);
	memcpy(repress, rig.mad, sizeof(repress));
	repress[3] = 0x07;
	subnet_rig_send(&rig, rig.a, LID_LEFT, repress);
	vb_clock_advance(vb_now() + 10 * VB_SECOND);
	assert_int_equal(rig.deliveries, 2);
	assert_int_equal(vb_timers_next(), VB_NEVER);
}

static void a_disabled_port_answers_first_and_retrains_later(void **state)
{
	uint8_t info[64];

	port_info(LID_RIGHT, 4, info);
	info[29] = 1; /* 1x only */
	info[33] |= 3 << 4;
	assert_int_equal(smp(LID_RIGHT, SET, PORT_INFO, 4, info), 0);
	assert_int_equal(status_of(subnet_rig_port(&rig, "left", 4)).state, 1);
	info[33] = 2 << 4;
	assert_int_equal(smp(LID_RIGHT, SET, PORT_INFO, 4, info), 0);
	assert_int_equal(status_of(subnet_rig_port(&rig, "left", 4)).state, 4);
	assert_int_equal(status_of(subnet_rig_port(&rig, "left", 4)).width, 1);
}

static void data_needs_a_shared_partition_and_no_loop(void **state)
{
	uint8_t block[64] = { 0xff, 0xff, 0x00, 0x05 };
	uint8_t info[64];

	assert_int_equal(smp(LID_B, SET, PKEYS, 0, block), 0);
	assert_ptr_equal(vb_subnet_destination(rig.a, LID_B, 0x8005), rig.b);
	assert_null(vb_subnet_destination(rig.a, LID_B, 0x0005)); /* both limited */
	assert_null(vb_subnet_destination(rig.a, LID_C, 0x8005));
	assert_null(vb_subnet_destination(rig.a, LID_B, 0x8000));

	port_info(LID_RIGHT, 1, info);
	info[43] |= 0x04; /* the switch enforces its own table, outbound */
	assert_int_equal(smp(LID_RIGHT, SET, PORT_INFO, 1, info), 0);
	assert_null(vb_subnet_destination(rig.a, LID_B, 0x8005));

	assert_int_equal(smp(LID_RIGHT, GET, LINEAR, 0, NULL), 0);
	memcpy(block, data, sizeof(block));
	block[LID_C] = 3;
	assert_int_equal(smp(LID_RIGHT, SET, LINEAR, 0, block), 0);
	assert_int_equal(smp(LID_TOP, GET, LINEAR, 0, NULL), 0);
	memcpy(block, data, sizeof(block));
	block[LID_C] = 2;
	assert_int_equal(smp(LID_TOP, SET, LINEAR, 0, block), 0);
	assert_null(vb_subnet_destination(rig.a, LID_C, 0xffff));
}

static void counters_follow_the_route_and_saturate(void **state)
{
	uint8_t port1[64] = { 0, 1, 0xff, 0xff };

	vb_subnet_count(rig.a, LID_B, 10, 1000);
	vb_subnet_count_fetched(rig.a, LID_B, 1, 400);
	assert_int_equal(ask(0x04, LID_RIGHT, GET, 0x12, 0, port1), 0);
	assert_int_equal(vb_be32(data + 24), (1000 + 28 + 11 * 12) / 4);
	assert_int_equal(vb_be32(data + 28), (400 + 12) / 4);
	assert_int_equal(vb_be32(data + 32), 11);

	assert_int_equal(ask(0x04, LID_RIGHT, SET, 0x1d, 0, port1), 0);
	vb_subnet_count(rig.a, LID_B, 1 << 24, UINT64_C(1) << 35);
	assert_int_equal(ask(0x04, LID_RIGHT, GET, 0x12, 0, port1), 0);
	assert_int_equal(vb_be32(data + 24), UINT32_MAX);
	assert_int_equal(ask(0x04, LID_RIGHT, GET, 0x1d, 0, port1), 0);
	assert_int_equal(vb_be64(data + 8), (UINT64_C(1) << 33) + (3 << 24));
	port1[1] = 5;
	assert_int_equal(ask(0x04, LID_RIGHT, GET, 0x12, 0, port1), 0x1c);
}

static void a_sweep_without_memory_is_made_up_for(void **state)
{
	vb_alloc_fail_after(0);
	subnet_rig_set_cable(&rig, "left", 4, false);
	vb_alloc_fail_after(-1);
	assert_null(vb_subnet_destination(rig.a, LID_B, 0xffff));
	vb_clock_advance(vb_now() + VB_SECOND);
	assert_ptr_equal(vb_subnet_destination(rig.a, LID_B, 0xffff), rig.b);
}

static void ignore(void *owner)
{
}

static void creation_survives_lack_of_memory(void **state)
{
	static const struct vb_subnet_ops ops = { .changed = ignore, .collect = ignore };
	struct vb_subnet *subnet = NULL;
	long successes = 0;

	for (; !subnet; successes++) {
		vb_alloc_fail_after(successes);
		subnet = vb_subnet_create(&rig.topology, true, &ops, NULL);
		vb_alloc_fail_after(-1);
	}
	assert_true(successes > 10);
	assert_non_null(vb_subnet_destination(vb_subnet_find_guid(subnet, 0xa1), LID_C, 0xffff));
	vb_subnet_destroy(subnet);
}

#define MANAGED(test) cmocka_unit_test_setup_teardown(test, open_managed, close_rig)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(directed_routes_need_no_manager, open_unmanaged,
						close_rig),
		MANAGED(a_directed_route_may_start_at_a_lid),
		MANAGED(tables_keep_what_is_set),
		MANAGED(a_bad_port_info_changes_nothing),
		MANAGED(the_mkey_protects_until_its_lease_ends),
		MANAGED(the_manager_reroutes_and_follows_a_split),
		MANAGED(another_manager_gets_traps_until_it_represses_them),
		MANAGED(a_disabled_port_answers_first_and_retrains_later),
		MANAGED(data_needs_a_shared_partition_and_no_loop),
		MANAGED(counters_follow_the_route_and_saturate),
		MANAGED(a_sweep_without_memory_is_made_up_for),
		MANAGED(creation_survives_lack_of_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
