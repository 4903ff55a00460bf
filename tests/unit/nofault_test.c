/* Copies of every short length, whole and at the edge of a page that is missing. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/nofault.h"
#include "support/qp_end.h"

#define LONGEST 300

static bool copy(void *to, const void *from, size_t length, bool placing)
{
	return placing ? vb_place(to, from, length) : vb_copy(to, from, length);
}

static void a_copy_touches_just_its_bytes(void **state)
{
	uint8_t from[LONGEST + 2], to[LONGEST + 2];

	for (size_t length = 0; length <= LONGEST; length++) {
		for (int placing = 0; placing < 2; placing++) {
			fill_pattern(from, sizeof(from), (uint32_t)length);
			memset(to, 0, sizeof(to));
			assert_true(copy(to + 1, from + 1, length, placing));
			assert_memory_equal(to + 1, from + 1, length);
			assert_true(!to[0] && all_zero(to + 1 + length, LONGEST + 1 - length));
		}
	}
}

static void one_missing_byte_fails_it(void **state)
{
	size_t page = (size_t)getpagesize();
	uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t *start = pages + page, *end = start + page, bytes[LONGEST] = { 0 };

	assert_int_equal(mprotect(start, page, PROT_READ | PROT_WRITE), 0);
	vb_nofault_install();
	for (size_t length = 1; length <= LONGEST; length++) {
		for (int placing = 0; placing < 2; placing++) {
			assert_true(copy(end - length, bytes, length, placing));
			assert_true(copy(bytes, end - length, length, placing));
			assert_false(copy(end - length + 1, bytes, length, placing));
			assert_false(copy(bytes, end - length + 1, length, placing));
			assert_false(copy(start - 1, bytes, length, placing));
			assert_false(copy(bytes, start - 1, length, placing));
		}
	}
	assert_int_equal(munmap(pages, 3 * page), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_copy_touches_just_its_bytes),
		cmocka_unit_test(one_missing_byte_fails_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
