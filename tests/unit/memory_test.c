/* The index of pinned pages, and our patches of libc beside those of others. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/random.h"
#include "memory/intervals.h"
#include "memory/jump.h"
#include "memory/pin.h"

#define INTERVALS 300
#define SPACE 2000
#define PATCH_SIZE 32

static struct vb_interval intervals[INTERVALS];
static bool is_in[INTERVALS];

static void compare_with_a_scan(const struct vb_intervals *set, uintptr_t start, uintptr_t end)
{
	struct vb_interval_walk walk = { start, end };
	uintptr_t previous = 0;
	int left = 0;

	for (int i = 0; i < INTERVALS; i++)
		left += is_in[i] && intervals[i].start < end && intervals[i].end > start;
	assert_int_equal(vb_intervals_may_overlap(set, start, end), left > 0);
	for (struct vb_interval *found; (found = vb_intervals_next(set, &walk)); left--) {
		assert_true(is_in[found - intervals] && found->start < end && found->end > start);
		assert_true(found->start >= previous);
		previous = found->start;
	}
	assert_int_equal(left, 0);
}

static void the_index_agrees_with_a_scan(void **state)
{
	struct vb_intervals set = { NULL };
	uint64_t seed = 1;

	for (int step = 0; step < 5000; step++) {
		size_t i = vb_random_step(&seed) % INTERVALS;
		uintptr_t start = vb_random_step(&seed) % SPACE;
		uintptr_t end = start + 1 + vb_random_step(&seed) % (step % 50 ? 8 : 300);

		compare_with_a_scan(&set, start, end);
		if (is_in[i]) {
			vb_intervals_remove(&set, &intervals[i]);
		} else {
			intervals[i].start = start;
			intervals[i].end = end;
			vb_intervals_add(&set, &intervals[i]);
		}
		is_in[i] = !is_in[i];
	}
}

static uint8_t *libc_function(const char *name)
{
	return dlsym(dlopen("libc.so.6", RTLD_LAZY), name);
}

static void protect_code(uint8_t *code, int protection)
{
	size_t offset = (uintptr_t)code % (uintptr_t)getpagesize();

	assert_int_equal(mprotect(code - offset, offset + PATCH_SIZE, protection), 0);
}

/* As UCX and libfabric do. */
static void overwrite(uint8_t *code, const void *bytes, size_t length)
{
	protect_code(code, PROT_READ | PROT_WRITE | PROT_EXEC);
	memcpy(code, bytes, length);
	__builtin___clear_cache((char *)code, (char *)code + length);
	protect_code(code, PROT_READ | PROT_EXEC);
}

static void divert_as_others_do(uint8_t *code, uintptr_t target)
{
#ifdef __x86_64__
	uint8_t jump[] = { 0x48, 0xb8, [10] = 0xff, 0xe0 }; /* movabs $target, %rax; jmp *%rax */

	memcpy(jump + 2, &target, sizeof(target));
#else
	uint32_t jump[] = { 0xd2e0000f, 0xf2c0000f, 0xf2a0000f, 0xf280000f,
			    0xd61f01e0 }; /* by x15 */

	for (int i = 0; i < 4; i++)
		jump[i] |= (uint32_t)(target >> 16 * (3 - i) & 0xffff) << 5;
#endif
	overwrite(code, jump, sizeof(jump));
}

static bool sees_munmap(void)
{
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct vb_pin *pin = vb_pin_create(page, 1, false);

	assert_int_equal(((int (*)(void *, size_t))libc_function("munmap"))(page, 1), 0);

	bool seen = vb_pin_staleness(pin, page, 1).call;

	vb_pin_destroy(pin);
	return seen;
}

static int their_calls;

__attribute__((no_sanitize("thread"))) static long their_munmap(void *address, size_t length)
{
	their_calls++;
	return syscall(SYS_munmap, address, length);
}

static void anothers_patch_may_come_and_go(void **state)
{
	uint8_t *code = libc_function("munmap"), pristine[PATCH_SIZE];

	memcpy(pristine, code, PATCH_SIZE);
	divert_as_others_do(code, (uintptr_t)their_munmap);
	vb_pins_prepare();
	assert_true(sees_munmap());
	assert_int_equal(their_calls, 1);
	overwrite(code, pristine, PATCH_SIZE);
	assert_true(sees_munmap());
	assert_int_equal(their_calls, 1);
	divert_as_others_do(code, (uintptr_t)their_munmap);
	assert_true(sees_munmap());
	assert_int_equal(their_calls, 2);
	overwrite(code, pristine, PATCH_SIZE);
}

static struct vb_pin *heap_pin;
static bool suspended_first;

static void *their_sbrk(intptr_t increment)
{
	suspended_first = !vb_pin_in_place(heap_pin);
	return vb_pointer(UINTPTR_MAX);
}

static void we_go_before_anothers_sbrk(void **state)
{
	uint8_t *code = libc_function("sbrk"), pristine[PATCH_SIZE];
	uint8_t *top = sbrk(0);
	const intptr_t grown = 2L * getpagesize();

	vb_pins_prepare();
	assert_ptr_equal(sbrk(grown), top);
	top[grown - 1] = 7;
	heap_pin = vb_pin_create(top + grown - 1, 1, false);
	memcpy(pristine, code, PATCH_SIZE);
	divert_as_others_do(code, (uintptr_t)their_sbrk);
	assert_int_not_equal(vb_jump_target(code), (uintptr_t)their_sbrk);
	((void *(*)(intptr_t))code)(-grown);
	overwrite(code, pristine, PATCH_SIZE);
	assert_true(suspended_first);
	assert_true(vb_pin_in_place(heap_pin));
	assert_int_equal(top[grown - 1], 7);
	vb_pin_destroy(heap_pin);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_index_agrees_with_a_scan),
		cmocka_unit_test(anothers_patch_may_come_and_go),
		cmocka_unit_test(we_go_before_anothers_sbrk),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
