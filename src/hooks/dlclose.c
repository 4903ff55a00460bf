/* The loader unmaps a library without libc's munmap, and its data may be registered. */
#include "hooks/hook.h"

#include "memory/system_calls.h"

VB_EXPORT int dlclose(void *library)
{
	int result = NEXT(dlclose)(library);

	vb_pins_notice_unmapped("dlclose");
	return result;
}
