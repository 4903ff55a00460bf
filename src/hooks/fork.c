/*
 * Keeps our fork handlers the innermost, by registering them before any other. A library that is
 * initialised before us, or an allocator's first call, would otherwise get ahead of our
 * constructor.
 */
#include "hooks/hook.h"

#include "base/fork.h"
#include "base/stack.h"

/* What pthread_atfork calls. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
		      void *library);

size_t sanitizers_size_of(const void *block) __asm__("__sanitizer_get_allocated_size")
	__attribute__((weak));

/* Its handlers lock its malloc, which we do call under our locks (alloc.c), so they go inside. */
static bool is_sanitizers(void (*handler)(void))
{
	return sanitizers_size_of &&
	       vb_module_at((void *)handler) == vb_module_at((void *)sanitizers_size_of);
}

VB_EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
				void *library)
{
	if (!is_sanitizers(prepare))
		vb_fork_register();
	return NEXT(__register_atfork)(prepare, parent, child, library);
}
