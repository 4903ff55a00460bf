#include "memory/cuda.h"

#include <errno.h>
#include <string.h>

#include "base/alloc.h"
#include "memory/cuda_driver.h"

#define STAGE_SIZE (256 << 10)

/*
 * Our way into a context: a stream that waits for no other, and pinned memory, without which a copy
 * is not asynchronous. It is never given back, since that would wait for the program's kernels.
 */
struct stage {
	struct stage *next;
	void *context, *stream;
	uint8_t *bytes;
	uint64_t id; /* of `bytes`: a later context may have the same address */
};

/* No later allocation has an earlier one's ID. */
struct allocation {
	uint64_t end, id;
};

struct cuda_pin {
	struct vb_pin pin;
	uint64_t start, end;
	const struct stage *stage;
	int retained_device; /* or -1 */
	struct allocation *allocations;
	size_t count;
};

/* Only the driver's thread runs the jobs below, and has these. */
static struct stage *stages;

static uint64_t id_at(uint64_t address)
{
	uint64_t id;

	return vb_cuda.cuPointerGetAttribute(&id, VB_CUDA_BUFFER_ID_OF, address) ? UINT64_MAX : id;
}

static bool is_device_memory(uint64_t address)
{
	unsigned type;

	return !vb_cuda.cuPointerGetAttribute(&type, VB_CUDA_MEMORY_TYPE_OF, address) &&
	       type == VB_CUDA_DEVICE_MEMORY;
}

bool vb_cuda_has(const void *address)
{
	return vb_cuda_find() && is_device_memory((uintptr_t)address);
}

static const struct stage *stage_in(void *context)
{
	struct stage *stage;
	void *bytes;

	for (stage = stages; stage; stage = stage->next)
		if (stage->context == context && id_at((uintptr_t)stage->bytes) == stage->id)
			return stage;
	stage = vb_alloc(sizeof(*stage));
	if (!stage || vb_cuda.cuStreamCreate(&stage->stream, VB_CUDA_NON_BLOCKING) ||
	    vb_cuda.cuMemAllocHost_v2(&bytes, STAGE_SIZE)) {
		vb_free(stage);
		return NULL;
	}
	*stage = (struct stage){ stages, context, stage->stream, bytes, id_at((uintptr_t)bytes) };
	return stages = stage;
}

/* Memory of the virtual-memory API belongs to no context, so it gets its device's primary one. */
static void *context_for(struct cuda_pin *pin)
{
	void *context = NULL;
	int ordinal, device;

	if (!vb_cuda.cuPointerGetAttribute(&context, VB_CUDA_CONTEXT_OF, pin->start) && context)
		return context;
	if (vb_cuda.cuPointerGetAttribute(&ordinal, VB_CUDA_ORDINAL_OF, pin->start) ||
	    vb_cuda.cuDeviceGet(&device, ordinal) ||
	    vb_cuda.cuDevicePrimaryCtxRetain(&context, device))
		return NULL;
	pin->retained_device = device;
	return context;
}

static bool survey(void *argument)
{
	struct cuda_pin *pin = argument;
	void *context = context_for(pin);

	if (!context || vb_cuda.cuCtxSetCurrent(context))
		return false;
	for (uint64_t at = pin->start, start; at < pin->end;
	     at = pin->allocations[pin->count++].end) {
		struct allocation *more;
		size_t size;

		if (!is_device_memory(at) || vb_cuda.cuMemGetAddressRange_v2(&start, &size, at) ||
		    start + size <= at)
			return false;
		more = vb_resize(pin->allocations, (pin->count + 1) * sizeof(*more));
		if (!more)
			return false;
		pin->allocations = more;
		more[pin->count] = (struct allocation){ start + size, id_at(at) };
	}
	pin->stage = stage_in(context);
	return pin->stage;
}

struct job {
	const struct cuda_pin *pin;
	struct vb_memory_copy copy;
};

static bool finds_it_current(void *argument)
{
	const struct job *job = argument;
	const struct allocation *allocation = job->pin->allocations;

	for (uint64_t at = job->copy.at; at < job->copy.at + job->copy.length;
	     at = allocation->end) {
		while (allocation->end <= at)
			allocation++;
		if (id_at(at) != allocation->id)
			return false;
	}
	return true;
}

static bool fetch(const struct stage *stage, uint8_t *to, uint64_t from, size_t length)
{
	if (vb_cuda.cuMemcpyDtoHAsync_v2(stage->bytes, from, length, stage->stream) ||
	    vb_cuda.cuStreamSynchronize(stage->stream))
		return false;
	memcpy(to, stage->bytes, length);
	return true;
}

/* A stream keeps the order of its copies, though not that of one copy's bytes. */
static bool store(const struct stage *stage, uint64_t to, const uint8_t *from, size_t length)
{
	size_t head = length - VB_MIN(length, VB_LAST_BYTES);

	memcpy(stage->bytes, from, length);

	int failed =
		(head && vb_cuda.cuMemcpyHtoDAsync_v2(to, stage->bytes, head, stage->stream)) ||
		vb_cuda.cuMemcpyHtoDAsync_v2(to + head, stage->bytes + head, length - head,
					     stage->stream);

	return !vb_cuda.cuStreamSynchronize(stage->stream) && !failed;
}

static bool carry_out(void *argument)
{
	const struct job *job = argument;
	const struct vb_memory_copy *copy = &job->copy;
	const struct stage *stage = job->pin->stage;

	if (!finds_it_current(argument) || vb_cuda.cuCtxSetCurrent(stage->context))
		return false;
	for (size_t done = 0, part; done < copy->length; done += part) {
		part = copy->length - done > STAGE_SIZE ? STAGE_SIZE / 2 : copy->length - done;
		if (copy->to ? !fetch(stage, (uint8_t *)copy->to + done, copy->at + done, part)
			     : !store(stage, copy->at + done, (const uint8_t *)copy->from + done,
				      part))
			return false;
	}
	if (!copy->change || !copy->to)
		return true;

	uint64_t original = *(uint64_t *)copy->to, changed = copy->change(copy->how, original);

	return changed == original ||
	       store(stage, copy->at, (const uint8_t *)&changed, sizeof(changed));
}

static const struct cuda_pin *cuda_pin_of(const struct vb_pin *pin)
{
	return vb_container_of(pin, const struct cuda_pin, pin);
}

/* It has landed when this returns, so whatever follows it is seen later. */
static bool copy_through_driver(const struct vb_pin *pin, const struct vb_memory_copy *copy)
{
	return vb_cuda_run(carry_out, &(struct job){ cuda_pin_of(pin), *copy });
}

static bool is_current(const struct vb_pin *pin, uintptr_t at, size_t length)
{
	return vb_cuda_run(finds_it_current, &(struct job){ cuda_pin_of(pin), { at, length } });
}

static bool let_context_go(void *argument)
{
	return !vb_cuda.cuDevicePrimaryCtxRelease_v2(
		((const struct cuda_pin *)argument)->retained_device);
}

static void destroy(struct vb_postponed *release)
{
	struct cuda_pin *pin = vb_container_of(release, struct cuda_pin, pin.release);

	if (pin->retained_device >= 0)
		vb_cuda_run(let_context_go, pin);
	vb_cuda_release();
	vb_free(pin->allocations);
	vb_free(pin);
}

static const struct vb_memory_kind cuda_kind = { copy_through_driver, is_current,
						 "cudaFree or cuMemUnmap", destroy };

int vb_cuda_pin(const void *address, size_t length, struct vb_pin **pin)
{
	struct cuda_pin *created = vb_alloc(sizeof(*created));

	if (!created || vb_cuda_hold()) {
		vb_free(created);
		return -ENOMEM;
	}
	*created = (struct cuda_pin){ { .displaced = 1, .kind = &cuda_kind },
				      (uintptr_t)address,
				      (uintptr_t)address + length,
				      .retained_device = -1 };
	if (!vb_cuda_run(survey, created)) {
		destroy(&created->pin.release);
		return -EFAULT;
	}
	*pin = &created->pin;
	return 0;
}
