/*
 * Buffers from the provider, and ibv_reg_mr_ex. Older headers lack these calls, so each is defined
 * under a name of our own, with the layouts that it needs.
 */
#include <stdlib.h>
#include <unistd.h>

#include "libibverbs/calls.h"

struct buffer {
	struct ibv_pd *pd;
	uint8_t *bytes; /* page-aligned, in the same allocation */
	size_t size;
};

/* struct ibv_mr_init_attr */
struct registration {
	size_t length;
	int access;
	uint64_t fields;
	uint64_t iova;
	void *address;
	int fd;
	uint64_t fd_offset;
	void *dma_hint;
	const struct buffer *buffer;
};

enum {
	HAS_IOVA = 1 << 0,
	HAS_ADDRESS = 1 << 1,
	HAS_BUFFER = 1 << 5
};

VB_EXPORT void *alloc_buf(struct ibv_pd *pd, size_t size,
			  struct buffer **buffer) __asm__("ibv_alloc_buf");
VB_EXPORT void free_buf(struct buffer *buffer) __asm__("ibv_free_buf");
VB_EXPORT struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, const struct buffer *buffer, void *address,
				    size_t length, int access) __asm__("ibv_reg_buf_mr");
VB_EXPORT int export_buf(const struct buffer *buffer) __asm__("ibv_export_buf_dmabuf_fd");
VB_EXPORT struct ibv_mr *reg_mr_ex(struct ibv_pd *pd,
				   const struct registration *attr) __asm__("ibv_reg_mr_ex");

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

void *alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **buffer)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	struct buffer *made;

	if (!size)
		return refuse(EINVAL);
	/* It will be registered, and pins see only libc's unmapping. */
	made = size < SIZE_MAX / 2 ? calloc(1, sizeof(*made) + page + size) : NULL;
	if (!made)
		return refuse(ENOMEM);
	*made = (struct buffer){ pd, vb_pointer(VB_ALIGN((uintptr_t)(made + 1), page)), size };
	*buffer = made;
	return made->bytes;
}

void free_buf(struct buffer *buffer)
{
	free(buffer);
}

/* No buffer of ours is backed by a dma-buf. */
int export_buf(const struct buffer *buffer)
{
	return vb_minus_one(-ENODATA);
}

static bool lies_in_buffer(const struct ibv_pd *pd, const struct registration *attr)
{
	const struct buffer *buffer = attr->buffer;
	uintptr_t offset;

	if (!buffer || buffer->pd != pd)
		return false;
	offset = (uintptr_t)attr->address - (uintptr_t)buffer->bytes;
	return offset <= buffer->size && attr->length <= buffer->size - offset;
}

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct registration *attr)
{
	uint64_t iova = attr->fields & HAS_IOVA ? attr->iova : (uintptr_t)attr->address;

	if (attr->fields & ~(uint64_t)(HAS_IOVA | HAS_ADDRESS | HAS_BUFFER))
		return refuse(EOPNOTSUPP);
	if (!(attr->fields & HAS_ADDRESS) ||
	    (attr->fields & HAS_BUFFER && !lies_in_buffer(pd, attr)))
		return refuse(EINVAL);
	return ibv_reg_mr_iova2(pd, attr->address, attr->length, iova, (unsigned int)attr->access);
}

struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, const struct buffer *buffer, void *address,
			  size_t length, int access)
{
	const struct registration attr = { length, access, HAS_ADDRESS | HAS_BUFFER,
					   .address = address, .buffer = buffer };

	return reg_mr_ex(pd, &attr);
}
