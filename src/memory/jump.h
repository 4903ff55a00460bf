/* Reading and writing jumps in code that may be running. Private to this folder. */
#ifndef VB_MEMORY_JUMP_H
#define VB_MEMORY_JUMP_H

#include "base/base.h"

/*
 * Where the jump at `code` leads, if it is of a form that we or other patchers write; otherwise 0.
 * A breakpoint, and a patch that is half written, lead to themselves.
 */
uintptr_t vb_jump_target(const uint8_t *code);

/* Makes a jump at `code` lead to `target`. Returns 0 or a negative errno. */
int vb_jump_write(uint8_t *code, uintptr_t target);

/*
 * Makes calls of a function go to `replacement`, unless they are diverted already. Threads that are
 * inside the function finish it.
 */
int vb_function_divert(uint8_t *function, uintptr_t replacement);

#endif
