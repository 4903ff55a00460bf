#include "node.h"

#include <errno.h>
#include <stdlib.h>

#include "team.h"

enum {
	PORT = 1,
	QUEUE_DEPTH = 2,
	CQ_DEPTH = 1024
};

void node_open(struct node *node, size_t buffer_size)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	void *buffer = calloc(1, buffer_size);
	struct ibv_context *context;
	struct ibv_port_attr port;

	MUST(buffer && devices && devices[0]);
	MUST(context = ibv_open_device(devices[0]));
	MUST(ibv_query_port(context, PORT, &port) == 0);
	MUST(ibv_query_gid(context, PORT, 0, &node->gid) == 0);
	node->lid = port.lid;
	MUST(node->pd = ibv_alloc_pd(context));
	MUST(node->channel = ibv_create_comp_channel(context));
	MUST(node->cq = ibv_create_cq(context, CQ_DEPTH, NULL, node->channel, 0));
	MUST(node->mr = ibv_reg_mr(node->pd, buffer, buffer_size,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	ibv_free_device_list(devices);
}

struct ibv_qp *node_create_qp(const struct node *node, struct qp_name *name)
{
	struct ibv_qp_init_attr init = {
		.send_cq = node->cq,
		.recv_cq = node->cq,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(node->pd, &init);

	MUST(qp);
	*name = (struct qp_name){ node->gid, node->lid, qp->qp_num };
	return qp;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	MUST((errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask)) == 0);
}

static struct ibv_ah_attr address_of(const struct qp_name *peer)
{
	return (struct ibv_ah_attr){ .grh = { .dgid = peer->gid, .hop_limit = 1 },
				     .is_global = 1,
				     .dlid = peer->lid,
				     .port_num = PORT };
}

struct ibv_ah *node_create_ah(const struct node *node, const struct qp_name *peer)
{
	struct ibv_ah_attr address = address_of(peer);
	struct ibv_ah *ah = ibv_create_ah(node->pd, &address);

	MUST(ah);
	return ah;
}

void node_connect(struct ibv_qp *qp, const struct qp_name *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer->number,
		.ah_attr = address_of(peer),
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.qkey = NODE_QKEY,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	if (qp->qp_type == IBV_QPT_UD) {
		move(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
		move(qp, &attr, IBV_QPS_RTR, 0);
		move(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
		return;
	}
	move(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, &attr, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, &attr, IBV_QPS_RTS,
	     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

static struct ibv_sge whole_buffer(const struct node *node)
{
	return (struct ibv_sge){ (uintptr_t)node->mr->addr, node->mr->length, node->mr->lkey };
}

void node_send(const struct node *node, struct ibv_qp *qp)
{
	struct ibv_sge sge = whole_buffer(node);
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	MUST(ibv_post_send(qp, &wr, &bad) == 0);
}

void node_receive(const struct node *node, struct ibv_qp *qp)
{
	struct ibv_sge sge = whole_buffer(node);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(ibv_post_recv(qp, &wr, &bad) == 0);
}

static int poll_one(const struct node *node)
{
	struct ibv_wc wc;
	int found = ibv_poll_cq(node->cq, 1, &wc);

	MUST(found >= 0);
	if (found && wc.status != IBV_WC_SUCCESS)
		errx(1, "completion: %s", ibv_wc_status_str(wc.status));
	return found;
}

void node_spin(const struct node *node, int count)
{
	while (count > 0)
		count -= poll_one(node);
}

void node_sleep(const struct node *node, int count)
{
	struct ibv_cq *cq;
	void *context;

	for (; count > 0; count--) {
		MUST(ibv_req_notify_cq(node->cq, 0) == 0);
		while (!poll_one(node)) {
			MUST(ibv_get_cq_event(node->channel, &cq, &context) == 0);
			ibv_ack_cq_events(cq, 1);
			MUST(ibv_req_notify_cq(node->cq, 0) == 0);
		}
	}
}
