/* Where code is. libc's backtrace and dladdr allocate, and wait for any dlopen; these do not. */
#ifndef VB_BASE_STACK_H
#define VB_BASE_STACK_H

#include <link.h>

/* The calling thread's return addresses, innermost first. Returns how many it stored. */
int vb_backtrace(void **frames, int capacity);
/* The program or library that holds the address, or NULL. The program's l_name is empty. */
const struct link_map *vb_module_at(const void *address);

#endif
