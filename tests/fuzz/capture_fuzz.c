/* A capture, as `verbatim trace` reads and draws it. */
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "lab/trace/ladder.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static FILE *nowhere;
	bool cut_short;

	if (!nowhere)
		nowhere = fopen("/dev/null", "we");
	if (!nowhere || vb_trace(nowhere, data, size, size % 2, &cut_short) == -ENOMEM)
		abort();
	return 0;
}
