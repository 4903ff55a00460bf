/* What registration asks of the kernel about the program's pages. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "memory/guard.h"
#include "verbs/memory.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define KNOWN_ACCESS                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | VB_REMOTE_RIGHTS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |  \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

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
	vb_guard_install();
	vb_unlock();
	return vb_guarded(touch_each_page, &walk) ? 0 : -EFAULT;
}

int vb_access_check(uint32_t access)
{
	if (access & ~(uint32_t)KNOWN_ACCESS)
		return -EINVAL;
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return -EINVAL;
	return 0;
}

int vb_extent_prepare(const struct vb_extent *extent)
{
	uintptr_t start = (uintptr_t)extent->address;
	uint64_t page_size = (uint64_t)sysconf(_SC_PAGESIZE);

	if (vb_access_check(extent->access) || !extent->length || start + extent->length < start ||
	    extent->iova + (extent->length - 1) < extent->iova)
		return -EINVAL;
	if (extent->iova && (extent->iova - start) % page_size) {
		vb_warn("cannot register %p at iova %#llx: Linux requires the same offset in the "
			"page",
			extent->address, (unsigned long long)extent->iova);
		return -EINVAL;
	}
	if (extent->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return vb_pages_populate(extent->address, extent->length,
				 extent->access & IBV_ACCESS_LOCAL_WRITE);
}

void *vb_null_bytes(bool writable)
{
	static void *areas[2];

	if (!areas[writable]) {
		void *area = mmap(NULL, VB_MAX_MESSAGE, PROT_READ | (writable ? PROT_WRITE : 0),
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		areas[writable] = area == MAP_FAILED ? NULL : area;
	}
	return areas[writable];
}
