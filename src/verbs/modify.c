/* ibv_modify_qp: every value is checked before any is stored. */
#include <string.h>

#include "base/log.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/queue.h"
#include "verbs/transport.h"

#define PSN_MASK 0xffffffU
#define LONGEST_TIMER 31
#define MOST_RETRIES 7

#define FIELD(bit, name)                                                                           \
	{                                                                                          \
		bit, offsetof(struct ibv_qp_attr, name), sizeof(((struct ibv_qp_attr *)0)->name)   \
	}

static const struct {
	int bit;
	size_t offset, size;
} fields[] = {
	FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify),
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_QKEY, qkey),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_TIMEOUT, timeout),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_RQ_PSN, rq_psn),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_SQ_PSN, sq_psn),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
};

/* The attributes, named by their mask bits, whose values are out of range. */
static int bad_values(const struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct vb_device *device = qp->device;
	const struct vb_device *port_device = vb_qp_next_port(qp, attr, mask);
	int bad = 0;

	if (!port_device)
		return IBV_QP_PORT;

	const struct ibv_port_attr *port = &port_device->port.attr;

#define REFUSE(bit, condition) (bad |= mask & (bit) && (condition) ? (bit) : 0)
	REFUSE(IBV_QP_CUR_STATE, attr->cur_qp_state != qp->state);
	REFUSE(IBV_QP_PKEY_INDEX, attr->pkey_index >= port->pkey_tbl_len);
	REFUSE(IBV_QP_AV, attr->ah_attr.port_num != port_device->port_num ||
				  vb_device_check_address(device, &attr->ah_attr));
	REFUSE(IBV_QP_PATH_MTU, attr->path_mtu < IBV_MTU_256 || attr->path_mtu > port->max_mtu);
	REFUSE(IBV_QP_TIMEOUT, attr->timeout > LONGEST_TIMER);
	REFUSE(IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer > LONGEST_TIMER);
	REFUSE(IBV_QP_RETRY_CNT, attr->retry_cnt > MOST_RETRIES);
	REFUSE(IBV_QP_RNR_RETRY, attr->rnr_retry > MOST_RETRIES);
	REFUSE(IBV_QP_MAX_QP_RD_ATOMIC,
	       VB_LIMIT_SIZE(device, max_qp_init_rd_atom, attr->max_rd_atomic));
	REFUSE(IBV_QP_MAX_DEST_RD_ATOMIC,
	       VB_LIMIT_SIZE(device, max_qp_rd_atom, attr->max_dest_rd_atomic));
	REFUSE(IBV_QP_DEST_QPN, attr->dest_qp_num > VB_QPN_MASK);
	REFUSE(IBV_QP_PATH_MIG_STATE, attr->path_mig_state != IBV_MIG_MIGRATED);
	REFUSE(IBV_QP_CAP, true);
#undef REFUSE
	return bad;
}

static int refuse_values(const struct vb_qp *qp, int mask)
{
	struct vb_text names = { 0 };

	vb_qp_name_attributes(&names, mask);
	return vb_refuse(-EINVAL, "QP %#x cannot have that value for %s", qp->ibv.qp_num,
			 names.chars);
}

static int check(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state to)
{
	const struct vb_transport *transport = qp->device->transport;

	int bad, err;

	if (to > IBV_QPS_ERR)
		return vb_refuse(-EINVAL, "%u is no qp_state", to);
	if (!transport->transition_allowed(qp->ibv.qp_type, qp->state, to, mask))
		return -EINVAL;
	bad = bad_values(qp, attr, mask);
	if (bad)
		return refuse_values(qp, bad);
	if (mask & (IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT))
		return -EOPNOTSUPP;
	if (vb_qp_inherited(qp))
		return to == IBV_QPS_ERR || to == IBV_QPS_SQD ? 0 : -EACCES;
	err = mask & IBV_QP_AV && !vb_device_is_iwarp(qp->device)
		      ? vb_device_check_destination(qp->device, &attr->ah_attr)
		      : 0;
	if (err)
		return err;
	return transport->qp_prepare ? transport->qp_prepare(qp, attr, mask) : 0;
}

/* Programs set both halves of XRC up as they would an RC QP, and Linux lets them. */
static int ignored_attributes(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (type == IBV_QPT_XRC_RECV)
		return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	return 0;
}

int vb_qp_modify(struct vb_qp *handle, const struct ibv_qp_attr *attr, int mask)
{
	struct vb_qp *qp = handle->target ? handle->target : handle;
	enum ibv_qp_state to;
	int err;

	vb_placement_claim(&qp->placement);
	to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
	mask &= ~ignored_attributes(qp->ibv.qp_type);
	err = check(qp, attr, mask, to);
	if (err == -EINVAL && vb_device_is_iwarp(qp->device) &&
	    mask & (IBV_QP_DEST_QPN | IBV_QP_SQ_PSN))
		vb_warn("iWARP QPs connect only through rdma_cm (perftest's -R). To connect them "
			"by hand, use --device roce");
	if (err || !mask)
		return err;
	/* With no connection to close gracefully, only the flush is left. */
	if (to == IBV_QPS_SQD && qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD)
		to = IBV_QPS_ERR;
	if (to == IBV_QPS_SQD && qp->state == IBV_QPS_RTS)
		qp->attr.en_sqd_async_notify = 0;
	for (size_t i = 0; i < VB_COUNT(fields); i++)
		if (mask & fields[i].bit)
			memcpy((uint8_t *)&qp->attr + fields[i].offset,
			       (const uint8_t *)attr + fields[i].offset, fields[i].size);
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;
	if (mask & IBV_QP_PORT)
		vb_qp_set_port(qp, vb_qp_next_port(qp, attr, mask));
	vb_qp_change(qp, to, mask);
	if (mask & IBV_QP_STATE)
		handle->ibv.state = to;
	return 0;
}
