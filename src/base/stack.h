/* The call stack and its code, without backtrace and dladdr, which allocate and wait for dlopen. */
#ifndef VB_BASE_STACK_H
#define VB_BASE_STACK_H

#include <link.h>

/* The calling thread's return addresses, innermost first. Returns how many it stored. */
int vb_backtrace(void **frames, int capacity);
/* The program or library that holds the address, or NULL. The program's l_name is empty. */
const struct link_map *vb_module_at(const void *address);

/* Calls `function` on the stack that ends at `top`; on this one, where we cannot switch. */
void vb_call_on_stack(void *argument, void (*function)(void *argument), void *top);

#endif
