/* What --device and its variable may say. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/settings.h"
#include "base/text.h"

static void devices_are_numbered_within_their_kind(void **state)
{
	static const char *const names[] = { "vb_roce0", "vb_iwarp0", "vb_roce1", "vb_ib0" };
	struct vb_device_configs configs;

	assert_int_equal(vb_device_configs_parse(&configs, "roce\niwarp  RoCE\nib\n"), 0);
	assert_int_equal(configs.count, VB_COUNT(names));
	for (unsigned i = 0; i < configs.count; i++)
		assert_string_equal(configs.at[i].name, names[i]);
	assert_int_equal(configs.at[2].kind, VB_DEVICE_ROCE);
	assert_int_equal(configs.at[2].index, 1);
}

static void bad_descriptions_are_refused(void **state)
{
	static const char *const texts[] = { "", " \n", "roc", "roce0", "roce mlx5", "roce,ib" };
	struct vb_device_configs configs;

	for (size_t i = 0; i < VB_COUNT(texts); i++)
		assert_int_equal(vb_device_configs_parse(&configs, texts[i]), -EINVAL);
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
	assert_string_equal(complaint,
			    "VERBATIM_DEVICE names too many devices: a process can have 32");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(devices_are_numbered_within_their_kind),
		cmocka_unit_test(bad_descriptions_are_refused),
		cmocka_unit_test(the_thirty_third_is_one_too_many),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
