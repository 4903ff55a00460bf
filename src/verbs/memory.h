/* Memory regions, device memory and memory windows: the owners of the entries in keys.h. */
#ifndef VB_VERBS_MEMORY_H
#define VB_VERBS_MEMORY_H

#include "verbs/pd.h"

struct vb_qp;
struct vb_send;

struct vb_dm {
	struct ibv_dm ibv;
	/* Later versions of the header read a handle and more operations from here. */
	uint64_t reserved[4];
	struct vb_object object;
	size_t length;
	uint8_t *bytes;
};

struct vb_region {
	struct ibv_mr ibv;
	struct vb_key *entry;
	struct vb_pin *pin; /* NULL if its memory is reached by address */
	struct vb_dm *dm;
	bool is_dmabuf;
	uint64_t locked;	 /* what it counts for against --memlock */
	struct vb_object object; /* its users are the windows bound to it */
};

struct vb_window {
	struct ibv_mw ibv;
	struct vb_key *entry;
	struct vb_region *region; /* while bound */
	struct vb_list in_qp;
	struct vb_object object;
};

static inline struct vb_dm *vb_dm_of(struct ibv_dm *dm)
{
	return vb_container_of(dm, struct vb_dm, ibv);
}

static inline struct vb_region *vb_region_of(struct ibv_mr *mr)
{
	return vb_container_of(mr, struct vb_region, ibv);
}

static inline struct vb_window *vb_window_of(struct ibv_mw *mw)
{
	return vb_container_of(mw, struct vb_window, ibv);
}

struct vb_extent {
	void *address;
	size_t length;
	uint64_t iova;
	uint32_t access;
	bool unpinned; /* it is not the program's memory */
	bool is_dmabuf;
	struct vb_pin *pin; /* made in advance for memory that is not the host's, until a region
			       takes it */
};

/*
 * Checks the flags and the range, and faults the pages in as pinning would. That can take long,
 * so call it without the lock, before vb_region_create or vb_region_change.
 */
int vb_extent_prepare(struct vb_extent *extent);
/* The same for the part of a dma-buf at `offset`, which gives the extent its address. */
int vb_extent_prepare_dmabuf(struct vb_extent *extent, int fd, uint64_t offset);
/* -EINVAL for flags that a region cannot have. */
int vb_access_check(uint32_t access);

int vb_region_create(struct vb_pd *pd, struct vb_extent *extent, struct vb_region **region);
int vb_region_create_null(struct vb_pd *pd, struct vb_region **region);
int vb_region_create_on_dm(struct vb_pd *pd, struct vb_dm *dm, uint64_t offset, size_t length,
			   uint32_t access, struct vb_region **region);
/* Unless it `moves`, the region keeps the pages that it has. */
int vb_region_change(struct vb_region *region, struct vb_pd *pd, struct vb_extent *extent,
		     bool moves);
int vb_region_destroy(struct vb_region *region);
/* The region whose key this is, valid or invalidated; or NULL. */
struct vb_region *vb_region_find(const struct vb_device *device, uint32_t key);
/* The memory behind an element of ibv_advise_mr, which must be on demand. */
int vb_region_advised_pages(const struct vb_pd *pd, const struct ibv_sge *sge, bool writable,
			    void **address);
/* The region whose memory a granting entry reaches: its own, or its window's. */
struct vb_region *vb_region_behind(const struct vb_device *device, const struct vb_key *entry);
/* Makes the entry grant nothing, to this process or any other. */
void vb_key_revoke(struct vb_device *device, struct vb_key *entry);

/* The bytes that a null region stands for: zeroes to read, and a sink to write. */
void *vb_null_bytes(bool writable);

int vb_dm_create(struct vb_context *context, const struct ibv_alloc_dm_attr *attr,
		 struct vb_dm **dm);
int vb_dm_destroy(struct vb_dm *dm);
/* NULL when the range is not inside. */
void *vb_dm_bytes(const struct vb_dm *dm, uint64_t offset, size_t length);

int vb_window_create(struct vb_pd *pd, enum ibv_mw_type type, struct vb_window **window);
int vb_window_destroy(struct vb_window *window);
/* Posts the bind of a type 1 window, and gives it its next key. */
int vb_window_post_bind(struct vb_qp *qp, struct vb_window *window, const struct ibv_mw_bind *bind);
/* A QP's type 2 windows do not outlive it. */
void vb_windows_unbind(struct vb_qp *qp);

#endif
