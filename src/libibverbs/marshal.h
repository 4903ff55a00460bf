/* Conversions between the verbs structures and the kernel's layouts of the same things. */
#ifndef VB_LIBIBVERBS_MARSHAL_H
#define VB_LIBIBVERBS_MARSHAL_H

#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

/* Exported for librdmacm. */
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, const struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, const struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, const struct ib_user_path_rec *from);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, const struct ibv_sa_path_rec *from);

void vb_ah_attr_to_kernel(struct ib_uverbs_ah_attr *to, const struct ibv_ah_attr *from);
void vb_qp_attr_to_kernel(struct ib_uverbs_qp_attr *to, const struct ibv_qp_attr *from);

#endif
