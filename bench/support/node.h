/* One process's device, buffer and completion queue, with RC QPs connected by hand. */
#ifndef VB_BENCH_NODE_H
#define VB_BENCH_NODE_H

#include <infiniband/verbs.h>

enum {
	NODE_QKEY = 0x1111
};

struct node {
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	union ibv_gid gid;
	uint16_t lid;
};

/* What a peer needs in order to connect to a QP. */
struct qp_name {
	union ibv_gid gid;
	uint16_t lid;
	uint32_t number;
};

void node_open(struct node *node, size_t buffer_size);
struct ibv_qp *node_create_qp(const struct node *node, struct qp_name *name);
/* Takes a UD QP to RTS too, whatever the peer. */
void node_connect(struct ibv_qp *qp, const struct qp_name *peer);
struct ibv_ah *node_create_ah(const struct node *node, const struct qp_name *peer);

/* Both use the node's whole buffer. */
void node_send(const struct node *node, struct ibv_qp *qp);
void node_receive(const struct node *node, struct ibv_qp *qp);

/* Wait for `count` successful completions. */
void node_spin(const struct node *node, int count);
void node_sleep(const struct node *node, int count);

#endif
