/* _exit runs no destructors, but the peers are still owed our acknowledgements. */
#include "abi/hook.h"

#include <unistd.h>

#include "base/loop.h"
#include "base/sys.h"

/* Found early, since _exit may be called where dlsym may not: in a handler, or after vfork. */
static void (*next_exit)(int);

__attribute__((constructor)) static void find_next_exit(void)
{
	next_exit = NEXT(_exit);
}

VB_EXPORT void _exit(int status)
{
	vb_work_finish();
	if (next_exit)
		next_exit(status);
	for (;;)
		vb_sys(SYS_exit_group, status);
}
ALSO_AS(_exit, _Exit);
