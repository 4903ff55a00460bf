/* gcc's AddressSanitizer refuses to start behind a preloaded library, unless it is told not to. */
#include "base/base.h"

const char *__asan_default_options(void);

/* Unlike ASAN_OPTIONS, a script cannot replace this by setting its own. */
VB_EXPORT __attribute__((no_sanitize("address", "thread"))) const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
