/* Protection domains, the parent and thread domains that wrap them, and address handles. */
#ifndef VB_VERBS_PD_H
#define VB_VERBS_PD_H

#include "verbs/object.h"

struct vb_td {
	struct ibv_td ibv;
	struct vb_object object;
};

struct vb_pd {
	struct ibv_pd ibv;
	uint32_t number; /* a parent domain shares that of the domain it wraps */
	struct ibv_parent_domain_init_attr parent; /* zero in an ordinary one */
	struct vb_object object;
};

struct vb_ah {
	struct ibv_ah ibv;
	struct ibv_ah_attr attr;
	uint32_t pd;
	struct vb_object object;
};

static inline struct vb_pd *vb_pd_of(struct ibv_pd *pd)
{
	return vb_container_of(pd, struct vb_pd, ibv);
}

static inline struct vb_td *vb_td_of(struct ibv_td *td)
{
	return vb_container_of(td, struct vb_td, ibv);
}

static inline struct vb_ah *vb_ah_of(struct ibv_ah *ah)
{
	return vb_container_of(ah, struct vb_ah, ibv);
}

int vb_pd_create(struct vb_context *context, struct vb_pd **pd);
int vb_pd_create_parent(struct vb_context *context, const struct ibv_parent_domain_init_attr *attr,
			struct vb_pd **pd);
int vb_pd_destroy(struct vb_pd *pd);

int vb_td_create(struct vb_context *context, struct vb_td **td);
int vb_td_destroy(struct vb_td *td);

int vb_ah_create(struct vb_pd *pd, const struct ibv_ah_attr *attr, struct vb_ah **ah);
int vb_ah_destroy(struct vb_ah *ah);
/* The address that answers a received datagram. */
int vb_ah_attr_for_reply(const struct vb_device *device, const struct ibv_wc *wc,
			 const struct ibv_grh *grh, struct ibv_ah_attr *attr);

/* A queue's memory, which a parent domain's own allocator may supply. */
struct vb_buffer {
	void *at;
	struct vb_supplied *supplied; /* NULL for our own */
};

/* `pd` may be NULL. A call of its allocator releases the lock for a while. */
int vb_buffer_alloc(struct vb_buffer *buffer, struct vb_pd *pd, size_t size);
void vb_buffer_free(struct vb_buffer *buffer);

#endif
