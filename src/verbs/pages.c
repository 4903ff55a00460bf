/* The memory that a region may have. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "memory/cuda.h"
#include "memory/dmabuf.h"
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

static int prepare_on_gpu(struct vb_extent *extent)
{
	if (!vb_setting_on(VB_SET_GPU_DIRECT)) {
		vb_warn("%p is a GPU's memory, and registering that needs --gpu-direct",
			extent->address);
		return -EFAULT;
	}
	extent->unpinned = true;

	int err = vb_cuda_pin(extent->address, extent->length, &extent->pin);

	return err == -EFAULT
		       ? vb_refuse(err, "not all of the %zu bytes at %p are allocated on the GPU",
				   extent->length, extent->address)
		       : err;
}

int vb_extent_prepare(struct vb_extent *extent)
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
	if (!vb_pages_populate(extent->address, extent->length,
			       extent->access & IBV_ACCESS_LOCAL_WRITE))
		return 0;
	if (vb_cuda_has(extent->address))
		return prepare_on_gpu(extent);
	return vb_refuse(-EFAULT,
			 "some of the %zu bytes at %p are not mapped, or cannot be written",
			 extent->length, extent->address);
}

/* NVIDIA's cannot be mapped, and its driver takes none back. But programs give the GPU's address as
 * the iova. */
int vb_extent_prepare_dmabuf(struct vb_extent *extent, int fd, uint64_t offset)
{
	const uint32_t allowed =
		IBV_ACCESS_LOCAL_WRITE | VB_REMOTE_RIGHTS | IBV_ACCESS_OPTIONAL_RANGE;
	struct vb_span span;
	int err;

	/* This is how libraries ask whether they may give us a GPU's memory. */
	if (fd == -1 && !vb_setting_on(VB_SET_GPU_DIRECT))
		return vb_refuse(-EOPNOTSUPP,
				 "descriptor -1 asks for GPUDirect, which needs --gpu-direct");
	if (vb_access_check(extent->access))
		return -EINVAL;
	if (extent->access & ~allowed ||
	    (extent->iova - offset) % (uint64_t)sysconf(_SC_PAGESIZE) ||
	    extent->iova + extent->length - 1 + !extent->length < extent->iova)
		return vb_refuse(-EINVAL, "a dma-buf takes only rights to read and write, and an "
					  "iova with its offset's place in the page");
	err = vb_dmabuf_check(fd, offset, extent->length);
	if (err)
		return vb_refuse(err, "descriptor %d is no dma-buf that has those %zu bytes", fd,
				 extent->length);
	extent->is_dmabuf = extent->unpinned = true;
	err = vb_dmabuf_pin(fd, offset, extent->length, extent->access & IBV_ACCESS_LOCAL_WRITE,
			    &span);
	if (!err) {
		extent->address = span.at;
		extent->pin = (struct vb_pin *)span.pin;
	}
	if (err != -EOPNOTSUPP)
		return err;
	extent->address = vb_pointer(extent->iova);
	if (vb_cuda_has(extent->address))
		return prepare_on_gpu(extent);
	vb_warn("cannot register a dma-buf that cannot be mapped, unless its iova is its address "
		"on the GPU");
	return err;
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
