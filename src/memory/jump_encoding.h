/* What jump.c needs to know of the processor. */
#ifndef VB_MEMORY_JUMP_ENCODING_H
#define VB_MEMORY_JUMP_ENCODING_H

#include "memory/jump.h"

#if defined(__x86_64__)
#define VB_JUMP_REACH ((UINT64_C(1) << 31) - 4096)
#elif defined(__aarch64__)
#define VB_JUMP_REACH ((UINT64_C(1) << 27) - 4096)
#else
#define VB_JUMP_REACH UINT64_C(0)
#endif
#define VB_FAR_JUMP_SIZE 16

/* With one store, so that a running thread sees all of it or none. */
void vb_encode_near_jump(uint8_t *code, uintptr_t target);
void vb_encode_far_jump(uint8_t *code, uintptr_t target);

/*
 * Where in a function a near jump is safest: in place of one instruction, so that no thread resumes
 * in the middle of it. It may put an adapter in front of the replacement.
 */
uint8_t *vb_diversion_point(uint8_t *function, uintptr_t *replacement);

#endif
