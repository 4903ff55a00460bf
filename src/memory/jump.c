#include "memory/jump.h"

#include "base/kernel.h"
#include "memory/jump_encoding.h"
#include "memory/mman.h"

#define PLACES_TO_TRY 1024

static bool is_in_reach(uintptr_t from, uintptr_t to)
{
	return to - from + VB_JUMP_REACH < 2 * VB_JUMP_REACH;
}

static uint8_t *map_page_near(uintptr_t code, size_t page)
{
	for (uintptr_t i = 2; i < PLACES_TO_TRY; i++) {
		uintptr_t distance = i / 2 * (2 * VB_JUMP_REACH / PLACES_TO_TRY);
		uintptr_t hint = (i % 2 ? code + distance : code - distance) / page * page;
		long near = vb_kernel(SYS_mmap, hint, page, PROT_READ | PROT_EXEC,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1);

		if (vb_kernel_failed(near))
			continue;
		if (is_in_reach(code, (uintptr_t)near))
			return vb_pointer((uint64_t)near);
		vb_kernel(SYS_munmap, near, page);
	}
	return NULL;
}

/* A page that is writable already is being patched by another thread, and must stay so. */
static int write_code(uint8_t *code, void (*encode)(uint8_t *, uintptr_t), uintptr_t target)
{
	size_t page = (size_t)getpagesize();
	uintptr_t start = (uintptr_t)code / page * page;
	size_t length = (uintptr_t)code + VB_FAR_JUMP_SIZE - start;
	bool was_writable = !vb_kernel(SYS_madvise, start, length, MADV_POPULATE_WRITE);
	long err = vb_kernel(SYS_mprotect, start, length, PROT_READ | PROT_WRITE | PROT_EXEC);

	if (err)
		return (int)err;
	encode(code, target);
	__builtin___clear_cache((char *)code, (char *)code + VB_FAR_JUMP_SIZE);
	if (!was_writable)
		vb_kernel(SYS_mprotect, start, length, PROT_READ | PROT_EXEC);
	return 0;
}

/* A far jump, within reach of `code`. */
static uint8_t *next_veneer(uintptr_t code)
{
	static uint8_t *next;
	size_t page = (size_t)getpagesize();

	if ((uintptr_t)next % page == 0 || !is_in_reach(code, (uintptr_t)next))
		next = map_page_near(code, page);
	if (!next)
		return NULL;
	next += VB_FAR_JUMP_SIZE;
	return next - VB_FAR_JUMP_SIZE;
}

int vb_jump_write(uint8_t *code, uintptr_t target)
{
	if (!VB_JUMP_REACH)
		return -ENOSYS;
	if (!is_in_reach((uintptr_t)code, target)) {
		uint8_t *veneer = next_veneer((uintptr_t)code);
		int err = veneer ? write_code(veneer, vb_encode_far_jump, target) : -ENOMEM;

		if (err)
			return err;
		target = (uintptr_t)veneer;
	}
	return write_code(code, vb_encode_near_jump, target);
}

int vb_function_divert(uint8_t *function, uintptr_t replacement)
{
	if (vb_jump_target(function))
		return 0;

	uint8_t *code = vb_diversion_point(function, &replacement);

	return vb_jump_target(code) ? 0 : vb_jump_write(code, replacement);
}
