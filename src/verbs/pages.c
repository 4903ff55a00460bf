/* The memory that a region may have. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "observe/observe.h"
#include "verbs/memory.h"

#define KNOWN_ACCESS                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | VB_REMOTE_RIGHTS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |  \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

int vb_access_check(uint32_t access)
{
	if (access & ~(uint32_t)KNOWN_ACCESS)
		return vb_refuse(-EINVAL, "the access flags %#x have unknown bits", access);
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return vb_refuse(-EINVAL,
				 "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too");
	return 0;
}

int vb_extent_prepare(const struct vb_extent *extent)
{
	uintptr_t start = (uintptr_t)extent->address;
	uint64_t page_size = (uint64_t)sysconf(_SC_PAGESIZE);

	if (vb_access_check(extent->access))
		return -EINVAL;
	if (extent->access & IBV_ACCESS_ZERO_BASED)
		return vb_refuse(-EOPNOTSUPP, "only device memory can be IBV_ACCESS_ZERO_BASED; "
					      "give whole pages an iova of 0");
	if (!extent->length || start + extent->length < start ||
	    extent->iova + (extent->length - 1) < extent->iova)
		return vb_refuse(-EINVAL, "a region of %zu bytes is empty, or wraps around",
				 extent->length);
	if ((extent->iova - start) % page_size) {
		vb_warn("cannot register %p at iova %#llx: Linux requires the same offset in the "
			"page",
			extent->address, (unsigned long long)extent->iova);
		return -EINVAL;
	}
	if (extent->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	vb_pins_prepare();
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
