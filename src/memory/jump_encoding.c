#include "memory/jump_encoding.h"

typedef uint64_t __attribute__((aligned(1), may_alias)) unaligned_64;
typedef int32_t __attribute__((aligned(1), may_alias)) unaligned_32;

#if defined(__x86_64__)

#define JMP_REL32 0xe9
#define JMP_REL32_SIZE 5
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define MOV_ECX_TO_R10D "\x41\x89\xca"
/* How syscall() begins: it moves its arguments to where the kernel wants them. */
#define SYSCALL_MOVES "\x48\x89\xf8\x48\x89\xf7\x48\x89\xd6\x48\x89\xca\x4d\x89\xc2\x4d\x89\xc8"

/* Not memcmp: a sanitizer's cannot run in every thread that libc calls us on. */
static size_t matched(const uint8_t *code, const char *bytes)
{
	size_t length = 0;

	for (; bytes[length]; length++)
		if (code[length] != (uint8_t)bytes[length])
			return 0;
	return length;
}

uintptr_t vb_jump_target(const uint8_t *code)
{
	if (code[0] == JMP_REL32)
		return (uintptr_t)code + JMP_REL32_SIZE + (uintptr_t) * (unaligned_32 *)(code + 1);
	if (matched(code, "\xff\x25")) /* jmp *offset(%rip) */
		return *(unaligned_64 *)(code + 6 + *(unaligned_32 *)(code + 2));
	if ((matched(code, "\x48\xb8") && matched(code + 10, "\xff\xe0")) ||   /* by %rax */
	    (matched(code, "\x49\xbb") && matched(code + 10, "\x41\xff\xe3"))) /* by %r11 */
		return *(unaligned_64 *)(code + 2);
	return matched(code, "\xcc") || matched(code, "\xeb\xfe") ? (uintptr_t)code : 0;
}

/* Functions are aligned to 16 bytes, so these 8 lie in one cache line. */
void vb_encode_near_jump(uint8_t *code, uintptr_t target)
{
	uint32_t offset = (uint32_t)(target - (uintptr_t)code - JMP_REL32_SIZE);
	volatile unaligned_64 *word = (unaligned_64 *)code;

	*word = *word >> 40 << 40 | (uint64_t)offset << 8 | JMP_REL32;
}

void vb_encode_far_jump(uint8_t *code, uintptr_t target)
{
	*(unaligned_64 *)code = 0x25ff; /* jmp *0(%rip) */
	*(unaligned_64 *)(code + 6) = target;
}

__attribute__((used)) static uintptr_t syscall_replacement;

__attribute__((naked)) static void undo_syscall_moves(void)
{
	__asm__("endbr64\n"
		"mov %r8, %r9\n"
		"mov %r10, %r8\n"
		"mov %rdx, %rcx\n"
		"mov %rsi, %rdx\n"
		"mov %rdi, %rsi\n"
		"mov %rax, %rdi\n"
		"jmp *syscall_replacement(%rip)");
}

uint8_t *vb_diversion_point(uint8_t *function, uintptr_t *replacement)
{
	uint8_t *code = function + matched(function, ENDBR64);
	size_t moves = matched(code, SYSCALL_MOVES);

	if (!moves)
		return code + matched(code, MOV_ECX_TO_R10D);
	syscall_replacement = *replacement;
	*replacement = (uintptr_t)undo_syscall_moves;
	return code + moves;
}

#elif defined(__aarch64__)

#define IS_B(word) ((word) >> 26 == 0x05)
#define IS_BR(word) (((word)&0xfffffc1f) == 0xd61f0000)
#define IS_BRK(word) (((word)&0xffe0001f) == 0xd4200000)
#define IS_LDR_LITERAL(word) ((word) >> 24 == 0x58)
#define IS_MOVZ_OR_MOVK(word) (((word)&0xdf800000) == 0xd2800000)

static intptr_t offset_in(uint32_t word, int lowest_bit, int bits)
{
	return (intptr_t)((int32_t)(word << (32 - lowest_bit - bits)) >> (32 - bits)) * 4;
}

uintptr_t vb_jump_target(const uint8_t *code)
{
	const uint32_t *words = (const void *)code;
	uintptr_t target = 0;
	int moves = 0;

	if (IS_B(words[0]))
		return (uintptr_t)(code + offset_in(words[0], 0, 26));
	if (IS_LDR_LITERAL(words[0]) && IS_BR(words[1]))
		return *(unaligned_64 *)(code + offset_in(words[0], 5, 19));
	for (; moves < 4 && IS_MOVZ_OR_MOVK(words[moves]); moves++)
		target |= (uintptr_t)(words[moves] >> 5 & 0xffff) << 16 * (words[moves] >> 21 & 3);
	if (moves == 4 && IS_BR(words[4]))
		return target;
	return IS_BRK(words[0]) ? (uintptr_t)code : 0;
}

void vb_encode_near_jump(uint8_t *code, uintptr_t target)
{
	*(volatile uint32_t *)(void *)code =
		0x14000000 | ((target - (uintptr_t)code) / 4 & 0x03ffffff);
}

void vb_encode_far_jump(uint8_t *code, uintptr_t target)
{
	*(unaligned_32 *)code = 0x58000050;		   /* ldr x16, .+8 */
	*(unaligned_32 *)(code + 4) = (int32_t)0xd61f0200; /* br x16 */
	*(unaligned_64 *)(code + 8) = target;
}

uint8_t *vb_diversion_point(uint8_t *function, uintptr_t *replacement)
{
	return function;
}

#else /* vb_jump_write refuses */

uintptr_t vb_jump_target(const uint8_t *code)
{
	return 0;
}

void vb_encode_near_jump(uint8_t *code, uintptr_t target)
{
}

void vb_encode_far_jump(uint8_t *code, uintptr_t target)
{
}

uint8_t *vb_diversion_point(uint8_t *function, uintptr_t *replacement)
{
	return function;
}

#endif
