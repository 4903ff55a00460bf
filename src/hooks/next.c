/*
 * Finds the functions that the hooks hide as the library loads. A hook's first call is too late:
 * dlsym clears what dlerror has to tell, waits for any dlopen, and is unsafe in a signal handler.
 */
#include "hooks/hook.h"

/* The linker gathers every use of NEXT between these. */
extern struct vb_hook_next first_next[] __asm__("__start_vb_hook_nexts")
	__attribute__((visibility("hidden")));
extern struct vb_hook_next end_of_nexts[] __asm__("__stop_vb_hook_nexts")
	__attribute__((visibility("hidden")));

/* Other libraries' constructors may call a hook before ours has run. */
void *vb_hook_find_next(struct vb_hook_next *next)
{
	int saved_errno = errno;
	void *function = dlsym(RTLD_NEXT, next->name);

	atomic_store_explicit(&next->function, function, memory_order_relaxed);
	errno = saved_errno;
	return function;
}

__attribute__((constructor)) static void find_all(void)
{
	for (struct vb_hook_next *next = first_next; next < end_of_nexts; next++)
		if (!vb_hook_find_next(next))
			dlerror(); /* an older libc lacks it, which is not the program's error */
}
