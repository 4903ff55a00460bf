/* What --device and its variable may say. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/settings.h"
#include "base/text.h"

static void devices_are_numbered_within_their_kind(void **state)
{
	static const char *const names[] = { "vb_roce0", "vb_iwarp0", "vb_roce1", "vb_ib0" };
	struct vb_device_configs configs;

	assert_int_equal(vb_device_configs_parse(&configs, "roce\niwarp  RoCE\nib\n", NULL), 0);
	assert_int_equal(configs.count, VB_COUNT(names));
	for (unsigned i = 0; i < configs.count; i++)
		assert_string_equal(configs.at[i].name, names[i]);
	assert_int_equal(configs.at[2].kind, VB_DEVICE_ROCE);
	assert_int_equal(configs.at[2].index, 1);
}

static void bad_descriptions_are_refused(void **state)
{
	static const char *const texts[] = { "", " \n", "roc", "roce0", "roce mlx5", ",count=2" };
	struct vb_device_configs configs;

	for (size_t i = 0; i < VB_COUNT(texts); i++)
		assert_int_equal(vb_device_configs_parse(&configs, texts[i], NULL), -EINVAL);
}

static void a_description_may_count_and_name(void **state)
{
	static const char *const names[] = { "vb_roce0", "vb_roce1", "rail0",	"rail1",
					     "mlx5_0",	 "one0",     "vb_roce5" };
	struct vb_device_configs configs;

	assert_int_equal(
		vb_device_configs_parse(&configs,
					"roce,count=2 roce,NAME=rail,count=2 ib,name=mlx5_0 "
					"roce,count=1,name=one roce",
					NULL),
		0);
	assert_int_equal(configs.count, VB_COUNT(names));
	for (unsigned i = 0; i < configs.count; i++)
		assert_string_equal(configs.at[i].name, names[i]);
}

static void a_bad_option_is_named(void **state)
{
	static const char *const cases[][2] = {
		{ "roce,ib", "cannot have 'ib' after a comma" },
		{ "roce,", "cannot have '' after a comma" },
		{ "roce,count=2,count=3", "once each" },
		{ "roce,count=0", "cannot have count=0" },
		{ "roce,count=two", "cannot have count=two" },
		{ "roce,count=4294967297", "too many devices" },
		{ "roce,name=", "cannot have name=:" },
		{ "roce,name=a/b", "cannot have name=a/b" },
		{ "roce,name=..", "cannot have name=.." },
		{ "roce,name=abcdefghijklmnopqrstuvwxyzabcd", "29 in all at most" },
		{ "roce,name=Rail iwarp,name=rail", "names two devices rail" },
		{ "iwarp,name=vb_roce0 roce", "names two devices vb_roce0" },
	};
	char complaint[256];

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		assert_false(
			vb_setting_check(VB_SET_DEVICE, cases[i][0], complaint, sizeof(complaint)));
		assert_non_null(strstr(complaint, cases[i][1]));
	}
}

static void the_thirty_third_is_one_too_many(void **state)
{
	struct vb_text text = { 0 };
	char complaint[256];

	for (int i = 0; i < 32; i++)
		vb_text_add(&text, "iwarp\n");
	assert_true(vb_setting_check(VB_SET_DEVICE, text.chars, complaint, sizeof(complaint)));
	vb_text_add(&text, "roce");
	setenv("VERBATIM_DEVICE", text.chars, true);
	assert_false(vb_settings_check_environment(complaint, sizeof(complaint)));
	assert_string_equal(complaint, "VERBATIM_DEVICE names too many devices: a process can have "
				       "32, counting each port");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(devices_are_numbered_within_their_kind),
		cmocka_unit_test(bad_descriptions_are_refused),
		cmocka_unit_test(a_description_may_count_and_name),
		cmocka_unit_test(a_bad_option_is_named),
		cmocka_unit_test(the_thirty_third_is_one_too_many),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
