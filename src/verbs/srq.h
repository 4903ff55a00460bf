/* Shared receive queues, and the XRC domains that let any QP of theirs reach one. */
#ifndef VB_VERBS_SRQ_H
#define VB_VERBS_SRQ_H

#include <sys/types.h>

#include "verbs/qp.h"

/* One for each file that names a domain, and for each domain with no file. */
struct vb_xrc_domain {
	dev_t file_device;
	ino_t file_inode; /* 0 with no file */
	uint32_t opens;
	struct vb_list node;
};

struct vb_xrcd {
	struct ibv_xrcd ibv;
	struct vb_xrc_domain *domain;
	struct vb_object object;
};

struct vb_srq {
	struct ibv_srq ibv;
	struct vb_placement placement;
	struct vb_queue queue;
	uint32_t pd;
	uint32_t max_sge;

	struct vb_xrcd *xrcd; /* the rest is for XRC */
	struct vb_cq *cq;
	struct vb_hash_node by_number;
	struct vb_object object;
};

static inline struct vb_srq *vb_srq_of(struct ibv_srq *srq)
{
	return vb_container_of(srq, struct vb_srq, ibv);
}

static inline struct vb_xrcd *vb_xrcd_of(struct ibv_xrcd *xrcd)
{
	return vb_container_of(xrcd, struct vb_xrcd, ibv);
}

int vb_srq_create(struct vb_context *context, struct ibv_srq_init_attr_ex *init,
		  struct vb_srq **srq);
int vb_srq_destroy(struct vb_srq *srq);
int vb_srq_modify(struct vb_srq *srq, const struct ibv_srq_attr *attr, int mask);
int vb_srq_query(const struct vb_srq *srq, struct ibv_srq_attr *attr);
/* Moves the oldest request to `to`; false when there is none. */
bool vb_srq_take(struct vb_srq *srq, struct vb_recv *to);

int vb_xrcd_open(struct vb_context *context, const struct ibv_xrcd_init_attr *init,
		 struct vb_xrcd **xrcd);
int vb_xrcd_close(struct vb_xrcd *xrcd);

#endif
