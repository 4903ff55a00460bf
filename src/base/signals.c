#include "base/lock.h"

void vb_signals_resume(void)
{
	vb_thread.signals_postponed = false;
}
