#include "verbs/limit.h"

#include <inttypes.h>

#include "base/log.h"
#include "observe/observe.h"

int vb_limit_count(int in_use, int most, const char *name)
{
	if (in_use < most)
		return 0;
	vb_warn("the process has reached the device's %s, which is %d", name, most);
	return vb_refusal_is_told(-ENOMEM);
}

int vb_limit_size(uint64_t asked, uint64_t most, const char *name)
{
	if (asked <= most)
		return 0;
	return vb_refuse(-EINVAL, "%" PRIu64 " is more than the device's %s, which is %" PRIu64,
			 asked, name, most);
}
