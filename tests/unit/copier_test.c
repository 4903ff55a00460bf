/* Copies that bypass the cache, and the choice between them and ordinary ones. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/copier.h"
#include "support/qp_end.h"

#define PIECE 32768
#define PIECES_OF_A_WHILE 16384
#define UNTOUCHED 0xa5

static void every_alignment_and_length_is_copied_exactly(void **state)
{
	static uint8_t from[512], to[512], expected[512];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(i * 7 + i / 256);
	for (size_t offset = 0; offset < 2 * (size_t)VB_CACHE_LINE; offset++) {
		for (size_t length = 0; length < 300; length++) {
			memset(to, UNTOUCHED, sizeof(to));
			memset(expected, UNTOUCHED, sizeof(expected));
			memcpy(expected + offset, from + length % 17, length);
			assert_true(vb_copy_bypassing(to + offset, from + length % 17, length));
			assert_memory_equal(to, expected, sizeof(to));
		}
	}
}

static void a_missing_page_fails_the_copy(void **state)
{
	size_t page = (size_t)getpagesize();
	uint8_t *pages =
		mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_equal(mprotect(pages + 3 * page, page, PROT_NONE), 0);
	vb_nofault_install();
	assert_true(vb_copy_bypassing(pages, pages + 2 * page, page));
	assert_false(vb_copy_bypassing(pages, pages + 2 * page, 2 * page));
	munmap(pages, 4 * page);
}

/* Every seventh copy is interrupted. Returns the percentage that bypassed, in the second half. */
static int run_for_a_while(struct vb_copier *copier, uint64_t ordinary_ns, uint64_t bypassing_ns)
{
	int bypassed = 0;

	for (int i = 0; i < PIECES_OF_A_WHILE; i++) {
		bool bypasses = vb_copier_bypasses(copier);

		vb_copier_account(copier, PIECE,
				  (bypasses ? bypassing_ns : ordinary_ns) + (i % 7 ? 0 : 1000000));
		bypassed += bypasses && i >= PIECES_OF_A_WHILE / 2;
	}
	return bypassed * 100 / (PIECES_OF_A_WHILE / 2);
}

static void the_choice_follows_what_is_clearly_faster(void **state)
{
	struct vb_copier copier = { .ring_size = 256 << 10 };

	assert_false(vb_copier_bypasses(&copier));
	assert_int_equal(run_for_a_while(&copier, 800, 2500), 0);
	assert_int_equal(run_for_a_while(&copier, 19000, 2500), 99);
	assert_int_equal(run_for_a_while(&copier, 2600, 2500), 0);
	assert_int_equal(run_for_a_while(&copier, 4700, 2500), 99);
	assert_int_equal(run_for_a_while(&copier, 800, 2500), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_alignment_and_length_is_copied_exactly),
		cmocka_unit_test(a_missing_page_fails_the_copy),
		cmocka_unit_test(the_choice_follows_what_is_clearly_faster),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
