/* RC connections made through rdma_cm on loopback, which every kind of device has. */
#ifndef VB_BENCH_CONNECTION_H
#define VB_BENCH_CONNECTION_H

#include <rdma/rdma_cma.h>

enum {
	CONNECTION_DEPTH = 256
};

/* What all the connections of a process share. Zero it, and set the buffer. */
struct connector {
	void *buffer;
	size_t buffer_size;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct rdma_event_channel *active, *passive;
};

/* Returns the port, in network order. */
uint16_t connector_listen(struct connector *connector);

/* The steps of one connection, in order. Each QP has a CQ of its own. */
struct ibv_qp *connector_request(struct connector *connector, uint16_t port);
struct ibv_qp *connector_accept(struct connector *connector);
void connector_await_reply(const struct connector *connector);
void connector_await_established(const struct connector *connector);

#endif
