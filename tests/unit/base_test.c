/* The containers, the timers, the settings and the key check. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/loop.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/timer.h"
#include "verbs/keys.h"

#define MANY 2000

static void check_hash(long allocations)
{
	static struct vb_hash_node nodes[MANY];
	struct vb_hash hash = { 0 };
	size_t visited = 0;

	vb_alloc_fail_after(allocations);
	for (uint64_t i = 0; i < MANY; i++)
		vb_hash_insert(&hash, &nodes[i], i / 2 << 40);
	vb_alloc_fail_after(-1);
	for (uint64_t i = 0; i < MANY; i += 2) {
		assert_non_null(vb_hash_find_next(vb_hash_find(&hash, i / 2 << 40)));
		vb_hash_remove(&hash, &nodes[i]);
		vb_hash_remove(&hash, &nodes[i]);
		assert_ptr_equal(vb_hash_find(&hash, i / 2 << 40), &nodes[i + 1]);
	}
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&hash, node));)
		visited++;
	assert_int_equal(visited, MANY / 2);
	assert_null(vb_hash_find(&hash, 1));
	vb_hash_clear(&hash);
}

static void a_hash_works_with_or_without_memory(void **state)
{
	check_hash(-1);
	check_hash(0);
	check_hash(2);
}

static uint64_t last_expiry;
static int expiries;

static void note_expiry(struct vb_timer *timer)
{
	assert_int_equal(vb_now(), timer->deadline);
	assert_true(timer->deadline >= last_expiry);
	assert_false(vb_timer_armed(timer));
	last_expiry = timer->deadline;
	expiries++;
}

static void timers_expire_in_order_however_they_were_moved(void **state)
{
	static struct vb_timer timers[MANY];
	uint64_t seed = 1;
	int armed = 0;

	vb_lock();
	for (int step = 0; step < 20 * MANY; step++) {
		struct vb_timer *timer = &timers[vb_random_step(&seed) % MANY];

		armed -= vb_timer_armed(timer);
		timer->expired = note_expiry;
		if (step % 3)
			vb_timer_after(timer, vb_random_step(&seed) % 100000);
		else
			vb_timer_cancel(timer);
		armed += vb_timer_armed(timer);
		vb_clock_advance(vb_now() + 7);
	}
	vb_clock_advance(VB_NEVER);
	vb_unlock();
	assert_int_equal(expiries, armed);
	assert_int_equal(vb_timers_next(), VB_NEVER);
}

static int runs;

static void count_run(struct vb_work *work)
{
	runs++;
}

static void deferred_work_runs_on_unlock_and_lazy_work_on_progress(void **state)
{
	struct vb_work work = { .run = count_run };

	vb_lock();
	vb_work_defer_lazily(&work);
	vb_work_defer(&work);
	vb_work_defer(&work);
	vb_unlock();
	assert_int_equal(runs, 1);
	vb_lock();
	vb_work_defer_lazily(&work);
	vb_unlock();
	assert_int_equal(runs, 1);
	vb_lock();
	vb_loop_progress(vb_thread.held);
	vb_unlock();
	assert_int_equal(runs, 2);
}

static void a_bad_setting_is_named_with_its_choices(void **state)
{
	char complaint[256];

	assert_false(vb_setting_check(VB_SET_DEVICE, "mlx5", complaint, sizeof(complaint)));
	assert_string_equal(complaint, "--device cannot be 'mlx5': it takes roce, iwarp or ib");
	setenv("VERBATIM_MPA_CRC", "maybe", 1);
	assert_false(vb_settings_check_environment(complaint, sizeof(complaint)));
	assert_string_equal(complaint, "VERBATIM_MPA_CRC cannot be 'maybe': it takes on or off");
	setenv("VERBATIM_MPA_CRC", "No", 1);
	assert_false(vb_setting_on(VB_SET_MPA_CRC));
	setenv("VERBATIM_MPA_CRC", "", 1);
	assert_true(vb_setting_on(VB_SET_MPA_CRC));
}

static void the_key_check_names_the_first_thing_wrong(void **state)
{
	enum {
		READ = IBV_ACCESS_REMOTE_READ,
		WRITE = IBV_ACCESS_REMOTE_WRITE
	};
	const struct vb_key window = { .key = 0x1200, VB_KEY_WINDOW, 9, 7, READ, .iova = 100, 50 };
	const struct {
		struct vb_access access;
		enum vb_denial expected;
	} cases[] = {
		{ { 0x1200, 7, 9, READ, 100, 50 }, VB_GRANTED },
		{ { 0x1201, 7, 9, READ, 100, 50 }, VB_DENIED_KEY },
		{ { 0x1200, 7, 9, 0, 100, 50 }, VB_DENIED_KEY }, /* a window is no lkey */
		{ { 0x1200, 8, 9, WRITE, 100, 50 }, VB_DENIED_PD },
		{ { 0x1200, 7, 8, READ, 100, 50 }, VB_DENIED_PD },
		{ { 0x1200, 7, 9, WRITE, 99, 50 }, VB_DENIED_RIGHTS },
		{ { 0x1200, 7, 9, READ, 120, UINT64_MAX }, VB_DENIED_WRAP },
		{ { 0x1200, 7, 9, READ, 99, 1 }, VB_DENIED_BOUNDS },
		{ { 0x1200, 7, 9, READ, 101, 50 }, VB_DENIED_BOUNDS },
		{ { 0x1200, 7, 9, READ, UINT64_MAX, 1 }, VB_DENIED_BOUNDS },
	};

	for (size_t i = 0; i < VB_COUNT(cases); i++)
		assert_int_equal(vb_key_check(&window, &cases[i].access), cases[i].expected);
}

static void the_key_table_fills_up_and_reuses_slots_under_new_keys(void **state)
{
	struct vb_keys keys;
	struct vb_key *entry = NULL;
	uint32_t old_key;

	assert_int_equal(vb_keys_init(&keys), 0);
	for (uint32_t i = 0; i < VB_KEY_SLOTS; i++) {
		entry = vb_key_claim(&keys, NULL);
		assert_true(entry && vb_key_entry(&keys, entry->key) == entry);
	}
	assert_null(vb_key_claim(&keys, NULL));
	old_key = entry->key;
	vb_key_release(&keys, entry);
	assert_ptr_equal(vb_key_claim(&keys, NULL), entry);
	assert_int_not_equal(entry->key >> 8, old_key >> 8);
	vb_keys_fini(&keys);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_hash_works_with_or_without_memory),
		cmocka_unit_test(timers_expire_in_order_however_they_were_moved),
		cmocka_unit_test(deferred_work_runs_on_unlock_and_lazy_work_on_progress),
		cmocka_unit_test(a_bad_setting_is_named_with_its_choices),
		cmocka_unit_test(the_key_check_names_the_first_thing_wrong),
		cmocka_unit_test(the_key_table_fills_up_and_reuses_slots_under_new_keys),
	};

	vb_clock_make_virtual();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
