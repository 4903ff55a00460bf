/* The ways for a process to end that do not go through exit. */
#include "hooks/hook.h"

#include <pthread.h>
#include <unistd.h>

#include "base/loop.h"
#include "process/process.h"

static void thread_ends(void *unused)
{
	if (gettid() == getpid())
		vb_loop_note_end_of_main();
}

/* librdmacm never closes its device, and our thread must not outlast the program's own. */
__attribute__((constructor)) static void watch_main_thread(void)
{
	pthread_key_t key;

	if (!pthread_key_create(&key, thread_ends))
		pthread_setspecific(key, "main");
}

/* It runs no destructors, but the peers are still owed our acknowledgements. */
VB_EXPORT void _exit(int status)
{
	vb_process_finish();
	NEXT(_exit)(status);
	__builtin_unreachable();
}
ALSO_AS(_exit, _Exit);
