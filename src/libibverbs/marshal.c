#include "libibverbs/marshal.h"

#include <string.h>

#include "base/base.h"

/* Both layouts name their members alike, so one list serves each direction. */
#define COPY_AH_ATTR(to, from)                                                                     \
	do {                                                                                       \
		memcpy(&(to)->grh.dgid, &(from)->grh.dgid, sizeof((to)->grh.dgid));                \
		(to)->grh.flow_label = (from)->grh.flow_label;                                     \
		(to)->grh.sgid_index = (from)->grh.sgid_index;                                     \
		(to)->grh.hop_limit = (from)->grh.hop_limit;                                       \
		(to)->grh.traffic_class = (from)->grh.traffic_class;                               \
		(to)->dlid = (from)->dlid;                                                         \
		(to)->sl = (from)->sl;                                                             \
		(to)->src_path_bits = (from)->src_path_bits;                                       \
		(to)->static_rate = (from)->static_rate;                                           \
		(to)->is_global = (from)->is_global;                                               \
		(to)->port_num = (from)->port_num;                                                 \
	} while (0)

/* Leaves qp_state alone: librdmacm sets it beforehand, and relies on finding it unchanged. */
#define COPY_QP_ATTR(to, from)                                                                     \
	do {                                                                                       \
		(to)->cur_qp_state = (from)->cur_qp_state;                                         \
		(to)->path_mtu = (from)->path_mtu;                                                 \
		(to)->path_mig_state = (from)->path_mig_state;                                     \
		(to)->qkey = (from)->qkey;                                                         \
		(to)->rq_psn = (from)->rq_psn;                                                     \
		(to)->sq_psn = (from)->sq_psn;                                                     \
		(to)->dest_qp_num = (from)->dest_qp_num;                                           \
		(to)->qp_access_flags = (from)->qp_access_flags;                                   \
		(to)->pkey_index = (from)->pkey_index;                                             \
		(to)->alt_pkey_index = (from)->alt_pkey_index;                                     \
		(to)->en_sqd_async_notify = (from)->en_sqd_async_notify;                           \
		(to)->sq_draining = (from)->sq_draining;                                           \
		(to)->max_rd_atomic = (from)->max_rd_atomic;                                       \
		(to)->max_dest_rd_atomic = (from)->max_dest_rd_atomic;                             \
		(to)->min_rnr_timer = (from)->min_rnr_timer;                                       \
		(to)->port_num = (from)->port_num;                                                 \
		(to)->timeout = (from)->timeout;                                                   \
		(to)->retry_cnt = (from)->retry_cnt;                                               \
		(to)->rnr_retry = (from)->rnr_retry;                                               \
		(to)->alt_port_num = (from)->alt_port_num;                                         \
		(to)->alt_timeout = (from)->alt_timeout;                                           \
	} while (0)

#define COPY_QP_CAP(to, from)                                                                      \
	do {                                                                                       \
		(to)->max_send_wr = (from)->max_send_wr;                                           \
		(to)->max_recv_wr = (from)->max_recv_wr;                                           \
		(to)->max_send_sge = (from)->max_send_sge;                                         \
		(to)->max_recv_sge = (from)->max_recv_sge;                                         \
		(to)->max_inline_data = (from)->max_inline_data;                                   \
	} while (0)

#define COPY_PATH(to, from)                                                                        \
	do {                                                                                       \
		memcpy(&(to)->dgid, &(from)->dgid, sizeof((to)->dgid));                            \
		memcpy(&(to)->sgid, &(from)->sgid, sizeof((to)->sgid));                            \
		(to)->dlid = (from)->dlid;                                                         \
		(to)->slid = (from)->slid;                                                         \
		(to)->raw_traffic = (from)->raw_traffic;                                           \
		(to)->flow_label = (from)->flow_label;                                             \
		(to)->reversible = (from)->reversible;                                             \
		(to)->mtu = (from)->mtu;                                                           \
		(to)->pkey = (from)->pkey;                                                         \
		(to)->hop_limit = (from)->hop_limit;                                               \
		(to)->traffic_class = (from)->traffic_class;                                       \
		(to)->numb_path = (from)->numb_path;                                               \
		(to)->sl = (from)->sl;                                                             \
		(to)->mtu_selector = (from)->mtu_selector;                                         \
		(to)->rate_selector = (from)->rate_selector;                                       \
		(to)->rate = (from)->rate;                                                         \
		(to)->packet_life_time_selector = (from)->packet_life_time_selector;               \
		(to)->packet_life_time = (from)->packet_life_time;                                 \
		(to)->preference = (from)->preference;                                             \
	} while (0)

VB_EXPORT void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to,
					  const struct ib_uverbs_ah_attr *from)
{
	COPY_AH_ATTR(to, from);
}

void vb_ah_attr_to_kernel(struct ib_uverbs_ah_attr *to, const struct ibv_ah_attr *from)
{
	COPY_AH_ATTR(to, from);
}

VB_EXPORT void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to,
					  const struct ib_uverbs_qp_attr *from)
{
	COPY_QP_ATTR(to, from);
	COPY_QP_CAP(&to->cap, from);
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
}

void vb_qp_attr_to_kernel(struct ib_uverbs_qp_attr *to, const struct ibv_qp_attr *from)
{
	to->qp_state = from->qp_state;
	COPY_QP_ATTR(to, from);
	COPY_QP_CAP(to, &from->cap);
	vb_ah_attr_to_kernel(&to->ah_attr, &from->ah_attr);
	vb_ah_attr_to_kernel(&to->alt_ah_attr, &from->alt_ah_attr);
}

VB_EXPORT void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to,
					   const struct ib_user_path_rec *from)
{
	COPY_PATH(to, from);
}

VB_EXPORT void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to,
					 const struct ibv_sa_path_rec *from)
{
	COPY_PATH(to, from);
}
