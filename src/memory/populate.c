/* Faulting pages in, as pinning does. */
#include <unistd.h>

#include "base/lock.h"
#include "base/sys.h"
#include "memory/mman.h"
#include "memory/pin.h"

struct walk {
	uintptr_t start, end, page_size;
	bool writable;
};

static void touch_each_page(void *argument)
{
	const struct walk *walk = argument;

	for (uintptr_t at = walk->start; at < walk->end; at = (at | (walk->page_size - 1)) + 1) {
		volatile atomic_uchar *byte = vb_pointer(at);

		if (walk->writable)
			atomic_fetch_add_explicit(byte, 0, memory_order_relaxed);
		else
			(void)atomic_load_explicit(byte, memory_order_relaxed);
	}
}

int vb_pages_populate(void *address, size_t length, bool writable)
{
	struct walk walk = { (uintptr_t)address, (uintptr_t)address + length,
			     (uintptr_t)sysconf(_SC_PAGESIZE), writable };
	uintptr_t first_page = walk.start & ~(walk.page_size - 1);
	int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	long err = vb_sys(SYS_madvise, first_page, walk.end - first_page, advice);

	if (!err)
		return 0;
	/* Advice about no pages fails only where the kernel, before 5.14, does not know it. */
	if (vb_sys(SYS_madvise, first_page, 0, advice) == 0)
		return -EFAULT;
	vb_lock();
	vb_nofault_install();
	vb_unlock();
	return vb_nofault_call(touch_each_page, &walk) ? 0 : -EFAULT;
}
