/*
 * Moves of 1, 4, 8 and 16 bytes that may fault, and then go on at the label `faulted`. They cost
 * nothing extra: each is listed in a section, where the signal handler looks it up.
 */
#ifndef VB_MEMORY_MOVE_H
#define VB_MEMORY_MOVE_H

#include <stdint.h>

/* Each member is an address, less the member's own. */
struct vb_move {
	int32_t begin, end, landing;
};

#define VB_LISTED(instructions)                                                                    \
	"1:" instructions "\n2:\n"                                                                 \
	".pushsection vb_moves, \"a\"\n"                                                           \
	".balign 4\n"                                                                              \
	".long 1b - ., 2b - ., %l[faulted] - .\n"                                                  \
	".popsection"

#if defined(__x86_64__)

#define VB_HAS_MOVES 1
/* NOLINTBEGIN(bugprone-macro-parentheses): a clobber is a bare string. */
#define VB_MOVE_BY(move, by, clobbered, to, from)                                                  \
	__asm__ goto(VB_LISTED(move " (%1), %%" by "\n" move " %%" by ", (%0)")                    \
		     :                                                                             \
		     : "r"(to), "r"(from)                                                          \
		     : clobbered, "memory"                                                         \
		     : faulted)
/* NOLINTEND(bugprone-macro-parentheses) */
#define VB_MOVE_1(to, from) VB_MOVE_BY("movb", "al", "rax", to, from)
#define VB_MOVE_4(to, from) VB_MOVE_BY("movl", "eax", "rax", to, from)
#define VB_MOVE_8(to, from) VB_MOVE_BY("movq", "xmm15", "xmm15", to, from)
#define VB_MOVE_16(to, from) VB_MOVE_BY("movups", "xmm15", "xmm15", to, from)
#define VB_PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])

#elif defined(__aarch64__)

#define VB_HAS_MOVES 1
#define VB_MOVE_BY(by, to, from)                                                                   \
	__asm__ goto(VB_LISTED("ldr " by ", [%1]\nstr " by ", [%0]")                               \
		     :                                                                             \
		     : "r"(to), "r"(from)                                                          \
		     : "v31", "memory"                                                             \
		     : faulted)
#define VB_MOVE_1(to, from) VB_MOVE_BY("b31", to, from)
#define VB_MOVE_4(to, from) VB_MOVE_BY("s31", to, from)
#define VB_MOVE_8(to, from) VB_MOVE_BY("d31", to, from)
#define VB_MOVE_16(to, from) VB_MOVE_BY("q31", to, from)
#define VB_PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)

#else

#define VB_HAS_MOVES 0

#endif

#endif
