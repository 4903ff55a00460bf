#include "connection.h"

#include <arpa/inet.h>

#include "team.h"

enum {
	RESOLVE_MS = 2000
};

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = port,
				     .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	MUST(rdma_get_cm_event(channel, &event) == 0);
	if (event->event != type)
		errx(1, "%s in place of %s", rdma_event_str(event->event), rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct ibv_qp *create_qp(struct connector *connector, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .cap = { CONNECTION_DEPTH, CONNECTION_DEPTH, 1, 1 } };

	if (!connector->pd) {
		MUST(connector->pd = ibv_alloc_pd(id->verbs));
		MUST(connector->mr = ibv_reg_mr(connector->pd, connector->buffer,
						connector->buffer_size, IBV_ACCESS_LOCAL_WRITE));
	}
	MUST(init.send_cq = ibv_create_cq(id->verbs, 2 * CONNECTION_DEPTH, NULL, NULL, 0));
	init.recv_cq = init.send_cq;
	MUST(rdma_create_qp(id, connector->pd, &init) == 0);
	return id->qp;
}

uint16_t connector_listen(struct connector *connector)
{
	struct sockaddr_in address = loopback(0);
	struct rdma_cm_id *id;

	MUST(connector->passive = rdma_create_event_channel());
	MUST(rdma_create_id(connector->passive, &id, NULL, RDMA_PS_TCP) == 0);
	MUST(rdma_bind_addr(id, (struct sockaddr *)&address) == 0);
	MUST(rdma_listen(id, 1) == 0);
	return rdma_get_src_port(id);
}

struct ibv_qp *connector_request(struct connector *connector, uint16_t port)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };
	struct sockaddr_in address = loopback(port);
	struct rdma_cm_id *id;
	struct ibv_qp *qp;

	if (!connector->active)
		MUST(connector->active = rdma_create_event_channel());
	MUST(rdma_create_id(connector->active, &id, NULL, RDMA_PS_TCP) == 0);
	MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS) == 0);
	await(connector->active, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(rdma_resolve_route(id, RESOLVE_MS) == 0);
	await(connector->active, RDMA_CM_EVENT_ROUTE_RESOLVED);
	qp = create_qp(connector, id);
	MUST(rdma_connect(id, &param) == 0);
	return qp;
}

struct ibv_qp *connector_accept(struct connector *connector)
{
	struct rdma_cm_id *id = await(connector->passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_conn_param param = { .rnr_retry_count = 7 };
	struct ibv_qp *qp = create_qp(connector, id);

	MUST(rdma_accept(id, &param) == 0);
	return qp;
}

void connector_await_reply(const struct connector *connector)
{
	await(connector->active, RDMA_CM_EVENT_ESTABLISHED);
}

void connector_await_established(const struct connector *connector)
{
	await(connector->passive, RDMA_CM_EVENT_ESTABLISHED);
}
