/* The exports that touch no device must answer as the system's libibverbs does. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>
#include <infiniband/verbs.h>

static void *stock, *ours;

/* The stock library lies beside the stock librdmacm. */
static int load_both(void **state)
{
	char path[4096];
	Dl_info where;

	if (!dladdr(dlsym(dlopen("librdmacm.so.1", RTLD_NOW), "rdma_event_str"), &where))
		return 1;
	snprintf(path, sizeof(path), "%.*s/libibverbs.so.1",
		 (int)(strrchr(where.dli_fname, '/') - where.dli_fname), where.dli_fname);
	stock = dlopen(path, RTLD_NOW);
	ours = dlopen("libibverbs.so.1", RTLD_NOW);
	return !stock || !ours || stock == ours;
}

static void both_names_load_our_library(void **state)
{
	void *alias = dlopen("libibverbs.so", RTLD_NOW);

	assert_non_null(alias);
	assert_non_null(dlsym(ours, "verbatim_strerror"));
	assert_ptr_equal(dlvsym(alias, "ibv_fork_init", "IBVERBS_1.1"),
			 dlsym(ours, "ibv_fork_init"));
	assert_ptr_not_equal(dlsym(stock, "ibv_fork_init"), dlsym(ours, "ibv_fork_init"));
}

static void names_match(void **state)
{
	static const struct {
		const char *function;
		int last;
	} kinds[] = {
		{ "ibv_node_type_str", IBV_NODE_UNSPECIFIED },
		{ "ibv_port_state_str", IBV_PORT_ACTIVE_DEFER },
		{ "ibv_event_type_str", IBV_EVENT_WQ_FATAL },
		{ "ibv_wc_status_str", IBV_WC_TM_RNDV_INCOMPLETE },
	};

	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		const char *(*expected)(int) = dlsym(stock, kinds[i].function);
		const char *(*actual)(int) = dlsym(ours, kinds[i].function);

		for (int value = -1; value <= kinds[i].last; value++)
			assert_string_equal(actual(value), expected(value));
		assert_string_equal(actual(1000), expected(1000));
	}
}

static int convert(void *library, const char *function, int value)
{
	return ((int (*)(int))dlsym(library, function))(value);
}

static void rates_match(void **state)
{
	for (int rate = -1; rate <= IBV_RATE_600_GBPS; rate++) {
		int mbps = convert(stock, "ibv_rate_to_mbps", rate);
		int multiple = convert(stock, "ibv_rate_to_mult", rate);

		assert_int_equal(convert(ours, "ibv_rate_to_mbps", rate), mbps);
		assert_int_equal(convert(ours, "ibv_rate_to_mult", rate), multiple);
		assert_int_equal(convert(ours, "mbps_to_ibv_rate", mbps),
				 convert(stock, "mbps_to_ibv_rate", mbps));
		assert_int_equal(convert(ours, "mult_to_ibv_rate", multiple),
				 convert(stock, "mult_to_ibv_rate", multiple));
	}
}

static void kernel_layouts_match(void **state)
{
	static const char *const functions[] = {
		"ibv_copy_ah_attr_from_kern",
		"ibv_copy_qp_attr_from_kern",
		"ibv_copy_path_rec_from_kern",
		"ibv_copy_path_rec_to_kern",
	};
	_Alignas(8) uint8_t from[256];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(i + 1);
	for (size_t i = 0; i < sizeof(functions) / sizeof(functions[0]); i++) {
		_Alignas(8) uint8_t expected[256] = { 0 }, actual[256] = { 0 };

		((void (*)(void *, void *))dlsym(stock, functions[i]))(expected, from);
		((void (*)(void *, void *))dlsym(ours, functions[i]))(actual, from);
		assert_memory_equal(actual, expected, sizeof(actual));
	}
}

static void vendor_libraries_load(void **state)
{
	assert_non_null(dlopen("libmlx5.so.1", RTLD_NOW));
	assert_non_null(dlopen("libefa.so.1", RTLD_NOW));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_names_load_our_library),
		cmocka_unit_test(names_match),
		cmocka_unit_test(rates_match),
		cmocka_unit_test(kernel_layouts_match),
		cmocka_unit_test(vendor_libraries_load),
	};

	return cmocka_run_group_tests(tests, load_both, NULL);
}
